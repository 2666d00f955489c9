"""Changing the config file in one step, with the user's comments kept."""

import contextlib
import fcntl
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from kubectl_gpudebug.commands.files.output import OutputFile
from kubectl_gpudebug.config import VERSION, SavedImage, config_path, saved_images
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.input_file import open_text

_HEADING = "# The debug image of each kube context. See: kubectl gpu-debug image --help\n"


def check_config() -> OutputFile:
    """Raises now if the config could not be changed."""
    saved_images()
    path = Path(os.path.realpath(config_path()))  # it may be a link into a repository of dotfiles
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise GpuDebugError(
            f"cannot create {path.parent}: {error.strerror}", "Set XDG_CONFIG_HOME to a folder that you may write to."
        ) from error
    return OutputFile(path, overwrite=True)


def save_image(image: SavedImage) -> None:
    fields = msgspec.to_builtins(image)
    with _editing(image.context, image.server) as (entries, found):
        if not found:
            entries.append(fields)
            return
        entry = entries[found[0]]
        for key in set(entry) - set(fields):
            del entry[key]
        entry.update(fields)


def forget_image(context: str, server: str) -> None:
    with _editing(context, server) as (entries, found):
        for index in reversed(found):
            del entries[index]


@contextlib.contextmanager
def _editing(context: str, server: str) -> Iterator[tuple[list[Any], list[int]]]:
    """The entries, and the places of the context's own."""
    output = check_config()
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 1000
    yaml.indent(sequence=4, offset=2)
    with _locked(output.path.parent):
        found = [index for index, saved in enumerate(saved_images()) if saved.is_for(context, server)]
        text = _HEADING
        if output.path.exists():
            with open_text(output.path) as old:
                text = old.read()
        try:
            document = yaml.load(text) or yaml.load(f"{text.rstrip()}\nversion: {VERSION}\n")
        except (YAMLError, ValueError) as error:
            raise GpuDebugError(f"cannot update {output.path}: {error}", "Correct that line.") from error
        if not document.get("images"):
            document["images"] = []
        yield document["images"], found
        yaml.dump(document, changed := io.StringIO())
        with output.writing() as file:
            file.write(_with_comments_of(text, changed.getvalue()).encode())


def _with_comments_of(old: str, new: str) -> str:
    """ruamel.yaml ties a comment to the value above it and drops the two together. People write it for what follows."""
    lines = new.splitlines()
    place = len(lines)
    for line in reversed(old.splitlines()):
        places = [index for index, kept in enumerate(lines[:place]) if kept.strip() == line.strip()]
        if places and line.strip():
            place = places[-1]
        elif line.lstrip().startswith("#") and line.strip() not in map(str.strip, lines):
            lines.insert(place, line)
    return "".join(f"{line}\n" for line in lines)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Builds for two contexts may end together."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # NFS cannot lock a folder
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
