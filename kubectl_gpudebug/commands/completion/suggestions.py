"""What may come next on a line. A value's kind follows from its flag or metavar, so a new verb needs nothing here."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from enum import IntFlag
from typing import NamedTuple

import typer
from typer.core import TyperArgument, TyperGroup, TyperOption

from kubectl_gpudebug.commands.completion.line import Line, options_of

# bash expands what is offered, so a name with $( in it would run.
_SAFE = re.compile(r"[\w./~-][\w.:@/+=,-]*", re.ASCII)
_RECORDING_EXTENSION = "gpudebug"
_SIDES = {"BEFORE": "TARGET|FILE", "AFTER": "TARGET|FILE"}


class Directive(IntFlag):
    """cobra's ShellCompDirective."""

    FILES = 0
    NO_SPACE = 2
    NO_FILES = 4
    FILES_BY_EXTENSION = 8
    FOLDERS = 16


class Candidate(NamedTuple):
    word: str
    about: str = ""


def offer(line: Line | None) -> list[str]:
    """The lines to print for kubectl."""
    if line is None:
        return _listed((), "")
    if line.awaited:
        return _values(line, line.awaited)
    if line.typed.startswith("-"):
        return _listed(_flags(line), line.typed)
    if isinstance(line.command, TyperGroup):
        verbs = {name: verb for name, verb in line.command.commands.items() if not verb.hidden}
        return _listed((Candidate(name, verb.get_short_help_str(120)) for name, verb in verbs.items()), line.typed)
    if argument := line.next_argument:
        return _values(line, argument)
    return _listed(_flags(line), line.typed)


def _listed(candidates: Iterable[Candidate], typed: str) -> list[str]:
    kept = [each for each in candidates if each.word.startswith(typed) and _SAFE.fullmatch(each.word)]
    goes_on = any(each.word.endswith("/") for each in kept)
    directive = Directive.NO_FILES | (Directive.NO_SPACE if goes_on else 0)
    return [*(f"{each.word}\t{each.about}".rstrip() for each in kept), f":{directive:d}"]


def _flags(line: Line) -> Iterator[Candidate]:
    for option in options_of(line.command):
        for spelling in (*option.opts, *option.secondary_opts):
            yield Candidate(spelling, " ".join((option.help or "").split()))
    yield Candidate("--help", "Show the help and exit.")


def _values(line: Line, parameter: TyperOption | TyperArgument) -> list[str]:
    metavar = (parameter.metavar or "").strip("[]")
    kinds = _SIDES.get(metavar, metavar).split("|")
    if kinds == ["FILE"] and isinstance(parameter, TyperArgument):
        return [_RECORDING_EXTENSION, f":{Directive.FILES_BY_EXTENSION:d}"]
    if "FILE" in kinds and isinstance(parameter, TyperOption):
        return [f":{Directive.FILES:d}"]
    if kinds == ["DIR"] and parameter.opts[0] != "--nvml-directory":  # that one is on the nodes
        return [f":{Directive.FOLDERS:d}"]
    words = [str(item.value) for item in parameter.shell_complete(typer.Context(line.command), line.typed)]
    if "FILE" in kinds:
        words += _recordings(line.typed)
    if not words or "TARGET" in kinds:
        from kubectl_gpudebug.commands.completion.cluster_names import cluster_names

        words = cluster_names(line, "TARGET" if "TARGET" in kinds else parameter.opts[0]) + words
    return _listed(map(Candidate, words), line.typed)


def _recordings(typed: str) -> list[str]:
    """Folders only once something is typed, or they would bury the pods."""
    folder, start = typed[: typed.rfind("/") + 1], typed.rpartition("/")[2]
    found = []
    with contextlib.suppress(OSError), os.scandir(os.path.expanduser(folder or ".")) as entries:
        for entry in entries:
            if entry.name.endswith(f".{_RECORDING_EXTENSION}"):
                found.append(folder + entry.name)
            elif typed and entry.is_dir() and (start or not entry.name.startswith(".")):
                found.append(f"{folder}{entry.name}/")
    return sorted(found)
