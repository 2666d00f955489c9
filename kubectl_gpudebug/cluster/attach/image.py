"""Which debug image to use in a kube context, and where that choice came from."""

import os
import shlex
from dataclasses import dataclass
from typing import Literal

from kubectl_gpudebug import release
from kubectl_gpudebug.cluster.attach.image_name import LOCAL_REPOSITORY, parse_image
from kubectl_gpudebug.cluster.client.kubeconfig import ClusterFlags, Context, load_context
from kubectl_gpudebug.config import SavedImage, config_path, saved_images
from kubectl_gpudebug.errors import GpuDebugError

VARIABLE = "GPU_DEBUG_IMAGE"
NO_IMAGE = "no-image"  # the reason of the error when there is none
BUILD = "kubectl gpu-debug image build"
PUSH_SOMEWHERE = "--push REGISTRY/gpu-debug"


@dataclass(frozen=True)
class ChosenImage:
    name: str
    source: Literal["flag", "environment", "saved", "default"]
    origin: str  # the source in words, such as "from --image"
    rebuild: str  # the command that builds this release's image in its place
    release: str | None = None  # these two are known only of what `image build` saved
    platforms: tuple[str, ...] = ()


def resolve_image(given: str | None, context: Context | None) -> ChosenImage:
    """`given` is --image. After it come GPU_DEBUG_IMAGE, what is saved for the context, and the release's default."""
    variable = os.environ.get(VARIABLE)
    if given and given != variable:  # the flag's parser has already fallen back on the variable
        return ChosenImage(given, "flag", "from --image", _rebuild(given, "--image", context))
    if variable:
        return ChosenImage(variable, "environment", f"from {VARIABLE}", _rebuild(variable, VARIABLE, context))
    namesakes = [each for each in saved_images() if each.context == context.name] if context else []
    for saved in namesakes:
        if context and saved.is_for(context.name, context.cluster.server):
            rebuild = _rebuild(saved.image, f"the image in {config_path()}", context)
            origin = f'saved for context "{context.name}"'
            return ChosenImage(saved.image, "saved", origin, rebuild, saved.release, saved.platforms)
    if release.DEFAULT_IMAGE:
        return ChosenImage(release.DEFAULT_IMAGE, "default", "this release's default", build_command(context))
    raise _no_image(context, namesakes)


def has_image(given: str | None, context: Context | None) -> bool:
    """Also true of one that is wrongly named, which its use will report."""
    try:
        resolve_image(given, context)
    except GpuDebugError as error:
        return error.reason != NO_IMAGE
    return True


def context_if_any(flags: ClusterFlags) -> Context | None:
    """For a command that can do without a cluster, unless the flags name one."""
    try:
        return load_context(flags)
    except GpuDebugError:
        if flags.context or flags.kubeconfig:
            raise
        return None


def _local_cluster(context: Context | None) -> Literal["kind", "minikube"] | None:
    """The tool that made the cluster, by the names that it gives to contexts."""
    name = context.name if context else ""
    return "kind" if name.startswith("kind-") else "minikube" if name == "minikube" else None


def build_command(context: Context | None, delivery: str | None = None) -> str:
    tool = _local_cluster(context)
    where = f" --context {shlex.quote(context.name)}" if context and context.files else ""
    return f"{BUILD} {delivery or (f'--load {tool}' if tool else PUSH_SOMEWHERE)}{where}"


def _rebuild(image: str, where: str, context: Context | None) -> str:
    """Raises if `image` is not a valid name."""
    name = parse_image(image, where)
    pushed = name.registry and name.repository != LOCAL_REPOSITORY
    return build_command(context, f"--push {shlex.quote(name.repository)}" if pushed else None)


def _no_image(context: Context | None, namesakes: list[SavedImage]) -> GpuDebugError:
    steps = [
        f'The image saved for a context "{each.context}" at {each.server} is not used, as this one has another server: '
        f"{each.image}"
        for each in namesakes[-1:]
    ]
    steps += [f"Build it once with:\n  {build_command(context)}", f"Or name one with --image or {VARIABLE}."]
    return GpuDebugError(
        "no debug image is configured, and there is no default because it runs privileged",
        "\n".join(steps),
        reason=NO_IMAGE,
    )
