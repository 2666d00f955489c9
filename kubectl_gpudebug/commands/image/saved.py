"""`image show`, `set` and `forget`."""

import os

from kubectl_gpudebug import __version__
from kubectl_gpudebug.cluster.attach.image import VARIABLE, context_if_any, resolve_image
from kubectl_gpudebug.cluster.attach.image_name import parse_image
from kubectl_gpudebug.cluster.client.kubeconfig import ClusterFlags, load_context
from kubectl_gpudebug.commands.image.config_edit import forget_image, save_image
from kubectl_gpudebug.commands.progress import say
from kubectl_gpudebug.config import SavedImage, config_path, saved_images


def run_show(cluster: ClusterFlags) -> None:
    chosen = resolve_image(None, context_if_any(cluster))
    print(chosen.name, flush=True)
    say(f"It is {chosen.origin}" + (f", in {config_path()}." if chosen.source == "saved" else "."))
    if chosen.release:
        say(
            f"Release {chosen.release} built it" + (f" for {', '.join(chosen.platforms)}." if chosen.platforms else ".")
        )
    if chosen.release not in (None, __version__):
        say(f"This is release {__version__}. To bring the image up to date:\n  {chosen.rebuild}")


def run_set(image: str, cluster: ClusterFlags) -> None:
    name = parse_image(image, "IMAGE")
    context = load_context(cluster)
    remember(SavedImage(context.name, context.cluster.server, image))
    if not name.digest:
        say("warning: it runs privileged, and whoever may push to its tag can replace it. Prefer NAME@sha256:DIGEST.")


def run_forget(cluster: ClusterFlags) -> None:
    context = load_context(cluster)
    saved = next((each for each in saved_images() if each.is_for(context.name, context.cluster.server)), None)
    if saved is None:
        say(f'No image is saved for context "{context.name}" at {context.cluster.server}.')
        return
    forget_image(saved.context, saved.server)
    say(f'Forgot {saved.image} for context "{context.name}".')


def remember(image: SavedImage) -> None:
    save_image(image)
    say(f'Saved for context "{image.context}" in {config_path()}.')
    if os.environ.get(VARIABLE) not in (None, "", image.image):
        say(f"warning: {VARIABLE} is set and comes first. To use the saved image: unset {VARIABLE}")
    say("Next, check that a pod can be traced:\n  kubectl gpu-debug doctor POD -n NAMESPACE")
