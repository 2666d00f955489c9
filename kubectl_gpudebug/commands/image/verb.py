"""`image`: build the debug image, and see or change the one that is saved for a kube context."""

from dataclasses import dataclass
from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated

import typer

from kubectl_gpudebug.commands import options
from kubectl_gpudebug.commands.option_groups import Access, with_groups

image = typer.Typer(name="image", no_args_is_help=True, help="Build the debug image, and choose which one is used.")


class Builder(StrEnum):
    docker = auto()
    podman = auto()
    buildah = auto()


class Loader(StrEnum):
    kind = auto()
    minikube = auto()


@dataclass(frozen=True)
class BuildFlags:
    push: Annotated[
        str | None, typer.Option("--push", metavar="REF", help="Push it to REGISTRY/NAME[:TAG], and save its digest.")
    ] = None
    load: Annotated[Loader | None, typer.Option("--load", help="Load it into a local cluster, and save it.")] = None
    builder: Annotated[Builder | None, typer.Option("--builder", help="Default: the first that works.")] = None
    platforms: Annotated[
        list[str] | None,
        typer.Option("--platform", metavar="LIST", help="linux/amd64, linux/arm64 or both. Default: the GPU nodes'."),
    ] = None
    base_image: Annotated[
        str | None, typer.Option("--base-image", metavar="IMAGE", help="A mirror's copy of debian:trixie-slim.")
    ] = None
    ca_file: Annotated[
        Path | None,
        typer.Option(
            "--ca-file",
            envvar="PIP_CERT",
            metavar="FILE",
            exists=True,
            dir_okay=False,
            resolve_path=True,
            help="Certificates for pip, behind a proxy that re-signs TLS.",
        ),
    ] = None
    insecure: Annotated[
        bool, typer.Option("--insecure", help="Push over plain HTTP or unverified TLS, with podman or buildah.")
    ] = False

    def __post_init__(self) -> None:
        if self.push is not None and self.load:
            raise typer.BadParameter("give either --push or --load")
        if self.insecure and self.push is None:
            raise typer.BadParameter("--insecure needs --push")


@image.command()
@with_groups
def build(flags: BuildFlags, access: Access, debug: options.Debug = False) -> None:
    """Build the debug image for the GPU nodes, and use it from now on.

    It is saved for the kube context once it has been pushed or loaded. Prints its name.

    \b
    Examples:
      kubectl gpu-debug image build --push registry.example.com/ml/gpu-debug
      kubectl gpu-debug image build --load kind
    """
    from kubectl_gpudebug.commands.image.build import run_build

    run_build(flags, access.cluster())


@image.command()
@with_groups
def show(access: Access, debug: options.Debug = False) -> None:
    """Print the image that this context uses, and say why."""
    from kubectl_gpudebug.commands.image.saved import run_show

    run_show(access.cluster())


@image.command("set")
@with_groups
def set_(
    name: Annotated[str, typer.Argument(metavar="IMAGE", show_default=False, help="Best named by its digest.")],
    access: Access,
    debug: options.Debug = False,
) -> None:
    """Save an image that was built elsewhere for this context."""
    from kubectl_gpudebug.commands.image.saved import run_set

    run_set(name, access.cluster())


@image.command()
@with_groups
def forget(access: Access, debug: options.Debug = False) -> None:
    """Forget the image that is saved for this context."""
    from kubectl_gpudebug.commands.image.saved import run_forget

    run_forget(access.cluster())
