"""`completion`: put the executable that kubectl asks for completions on PATH, or take it away."""

import os
import shlex
import shutil
from pathlib import Path
from typing import Annotated

import typer

from kubectl_gpudebug.commands import options
from kubectl_gpudebug.errors import GpuDebugError

HIDDEN_VERB = "__complete"
_PLUGIN = "kubectl-gpu_debug"
_COMPLETER = "kubectl_complete-gpu_debug"
_MARK = b"# Written by: kubectl gpu-debug completion install\n"
# The plugin by name, as kubectl finds it: its real path changes with each krew upgrade.
_SCRIPT = b"#!/bin/sh\n" + _MARK + f'exec {_PLUGIN} {HIDDEN_VERB} "$@"\n'.encode()
_IN_CONSOLE_SCRIPT = b"from kubectl_gpudebug."
_NEEDS_KUBECTL = "It needs kubectl's own completion in your shell. See: kubectl completion --help"

completion = typer.Typer(name="completion", no_args_is_help=True, help="Set up Tab completion, pod names included.")

Folder = Annotated[
    Path | None,
    typer.Option("--dir", metavar="DIR", help="Default: beside the plugin if you may write there, or ~/.local/bin."),
]


@completion.command()
def install(folder: Folder = None, debug: options.Debug = False) -> None:
    """Put kubectl_complete-gpu_debug on PATH.

    kubectl runs that small script when you press Tab, in bash, zsh or fish. It outlasts upgrades of the plugin, and
    no shell start-up file is changed.
    """
    from kubectl_gpudebug.commands.progress import say

    path = _place(folder)
    if _holds(path, _MARK) or _holds(path, _IN_CONSOLE_SCRIPT):
        say(f"Completion is already installed, as {path}")
    else:
        _write(path)
        say(f"Wrote {path}")
    found = shutil.which(_COMPLETER)
    if found is None:
        say(f"warning: {path.parent} is not on PATH. Add this to your shell's start-up file:")
        say(f'  export PATH={shlex.quote(str(path.parent))}:"$PATH"')
    elif not path.samefile(found):
        say(f"warning: kubectl will run {found} instead, which comes first on PATH")
    say(_NEEDS_KUBECTL)


@completion.command()
def uninstall(folder: Folder = None, debug: options.Debug = False) -> None:
    """Remove what install wrote."""
    from kubectl_gpudebug.commands.progress import say

    path = _place(folder)
    if _holds(path, _MARK):
        try:
            path.unlink()
        except OSError as error:
            raise GpuDebugError(f"cannot remove {path}: {error.strerror}", "Remove it as its owner.") from error
        say(f"Removed {path}")
    elif _holds(path, _IN_CONSOLE_SCRIPT):
        say(f"{path} came with the Python package, and goes when you uninstall that")
    elif os.path.lexists(path):
        raise GpuDebugError(f"{path} was not written by gpu-debug, so it is left alone", "Remove it yourself.")
    else:
        say(f"Completion is not installed in {path.parent}")


def _place(folder: Path | None) -> Path:
    if folder:
        return folder.expanduser().absolute() / _COMPLETER
    if found := shutil.which(_COMPLETER):
        return Path(found).absolute()
    plugin = shutil.which(_PLUGIN)
    if plugin and os.access(Path(plugin).parent, os.W_OK):
        return Path(plugin).absolute().with_name(_COMPLETER)
    return Path.home() / ".local" / "bin" / _COMPLETER


def _holds(path: Path, sign: bytes) -> bool:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return sign in file.read(4096)


def _write(path: Path) -> None:
    if os.path.lexists(path):
        raise GpuDebugError(
            f"{path} exists, and was not written by gpu-debug", "Move it away, or choose another folder with --dir."
        )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(_SCRIPT)
        path.chmod(0o755)
    except OSError as error:
        raise GpuDebugError(f"cannot write {path}: {error.strerror}", "Choose a folder on PATH with --dir.") from error
