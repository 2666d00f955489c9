"""`image build`. All that can be refused is refused before the build, which takes minutes."""

import contextlib
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import typer

from kubectl_gpudebug import __version__
from kubectl_gpudebug.builder.context import BASE_IMAGE, assemble
from kubectl_gpudebug.builder.local_cluster import LocalCluster
from kubectl_gpudebug.builder.steps import Steps
from kubectl_gpudebug.builder.tools import Destination, Tool, find_tool
from kubectl_gpudebug.cluster.attach.image import build_command, context_if_any
from kubectl_gpudebug.cluster.attach.image_name import LOCAL_REPOSITORY, parse_image
from kubectl_gpudebug.cluster.attach.image_platforms import PLATFORMS, node_platforms
from kubectl_gpudebug.cluster.client.api import Api
from kubectl_gpudebug.cluster.client.kubeconfig import ClusterFlags, Context, load_context
from kubectl_gpudebug.commands.image.config_edit import check_config
from kubectl_gpudebug.commands.image.saved import remember
from kubectl_gpudebug.commands.image.verb import BuildFlags
from kubectl_gpudebug.commands.progress import say
from kubectl_gpudebug.commands.signals import interrupted_by_sigterm
from kubectl_gpudebug.config import SavedImage
from kubectl_gpudebug.errors import GpuDebugError

_USUAL_PLATFORM = "linux/amd64"
_UNCHANGED = "The saved image was not changed."


def run_build(flags: BuildFlags, cluster: ClusterFlags) -> None:
    # A tag of its own: a node never pulls a tag that it has, and a registry may collect a digest that lost its tag.
    tag = f"{__version__.replace('+', '-')}-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}"
    destination = None if flags.push is None else _destination(flags.push, tag, insecure=flags.insecure)
    asked = _asked_platforms(flags.platforms or [])
    parse_image(base_image := flags.base_image or BASE_IMAGE, "--base-image")
    context = load_context(cluster) if flags.load else context_if_any(cluster)
    local = LocalCluster(flags.load, context.name) if flags.load and context else None
    if context and (destination or local):
        check_config()

    with _scratch() as scratch:
        tool = find_tool(flags.builder, Steps(say), scratch)
        platforms = asked or _platforms(context, tool.platform if local else _USUAL_PLATFORM)
        if local and platforms[1:]:
            raise typer.BadParameter("--load takes one platform", param_hint="--platform")
        assemble(scratch / "context", base_image)
        built = _build(tool, platforms, tag, flags.ca_file)
        names = list(built.values())
        if destination:
            names = [f"{destination.repository}@{tool.push(built, destination)}"]
        elif local:
            tool.save(names[0], scratch / "image.tar")
            local.load(scratch / "image.tar", tool.steps)

    print("\n".join(names), flush=True)
    if not (destination or local):
        say(f"It is built, but only {tool.program} has it. To get it to your nodes:\n  {build_command(context)}")
    elif context:
        remember(SavedImage(context.name, context.cluster.server, names[0], __version__, platforms))
    else:
        say(f"There is no kube context to save it for. Where you have one:\n  kubectl gpu-debug image set {names[0]}")


def _destination(text: str, tag: str, *, insecure: bool) -> Destination:
    try:
        name = parse_image(text, "it")
    except GpuDebugError as error:
        raise typer.BadParameter(f"{error.cause}. {error.next_step}", param_hint="--push") from error
    if name.digest:
        raise typer.BadParameter("a digest is known only after the push; leave it out", param_hint="--push")
    if not name.registry:  # each builder, and each node, would assume its own
        problem = "start it with your registry's host, as in registry.example.com/ml/gpu-debug"
        raise typer.BadParameter(problem, param_hint="--push")
    return Destination(name.registry, name.repository, name.tag or tag, insecure)


def _asked_platforms(lists: list[str]) -> tuple[str, ...]:
    asked = {f"linux/{word.strip().removeprefix('linux/').removesuffix('/v8')}" for word in ",".join(lists).split(",")}
    if lists and not asked <= set(PLATFORMS):
        raise typer.BadParameter(f"the image runs on {' and '.join(PLATFORMS)}", param_hint="--platform")
    return tuple(sorted(asked)) if lists else ()


def _platforms(context: Context | None, guess: str) -> tuple[str, ...]:
    why = "there is no kube context"
    if context:
        try:
            found = node_platforms(Api(context))
        except GpuDebugError as error:
            why = error.cause
        else:
            if found.platforms:
                say(f'Context "{context.name}" has {" and ".join(found.platforms)} on {found.whose}.')
                return found.platforms
            why = f"no node is {' or '.join(PLATFORMS)}"
    say(f"warning: the nodes' architecture is unknown: {why}\nAssuming {guess}; --platform chooses another.")
    return (guess,)


def _build(tool: Tool, platforms: tuple[str, ...], tag: str, ca_file: Path | None) -> dict[str, str]:
    built = {}
    # An emulated one first, as the likelier to fail.
    for platform in sorted(platforms, key=lambda each: each == tool.platform):
        emulated = f" It runs on {tool.platform}, so this needs emulation and is slow." * (platform != tool.platform)
        say(f"Building for {platform} with {tool.program}.{emulated}")
        built[platform] = f"{LOCAL_REPOSITORY}:{tag}-{platform.removeprefix('linux/')}"
        tool.build(tool.scratch / "context", built[platform], platform, ca_file)
    return built


@contextlib.contextmanager
def _scratch() -> Iterator[Path]:
    try:
        with interrupted_by_sigterm(), tempfile.TemporaryDirectory(prefix="gpu-debug-image-") as folder:
            yield Path(folder)
    except GpuDebugError as error:
        raise GpuDebugError(error.cause, f"{_UNCHANGED}\n{error.next_step}") from error
    except OSError as error:
        raise GpuDebugError(f"cannot prepare the build: {error}", "Set TMPDIR to a folder that has room.") from error
    except KeyboardInterrupt:
        raise GpuDebugError("interrupted", _UNCHANGED) from None
