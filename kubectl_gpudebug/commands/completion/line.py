"""A half-typed command line, read against the commands that typer built."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from typer.core import TyperArgument, TyperGroup, TyperOption


@dataclass(frozen=True)
class Line:
    command: Any  # typer gives the base of its commands and groups no public name
    flags: dict[str, list[str]]  # the values so far, by each flag's first spelling
    arguments: tuple[str, ...]
    awaited: TyperOption | None  # the flag whose value is being typed
    typed: str

    def value(self, flag: str) -> str | None:
        return self.flags[flag][-1] if flag in self.flags else None

    @property
    def next_argument(self) -> TyperArgument | None:
        declared = [each for each in self.command.params if isinstance(each, TyperArgument)]
        return next(iter(declared[len(self.arguments) :]), None)


def options_of(command: Any) -> list[TyperOption]:
    return [each for each in command.params if isinstance(each, TyperOption) and not each.hidden]


def read_line(root: Any, finished: Sequence[str], typed: str) -> Line | None:
    """None if it names no command of ours."""
    command, words = root, list(finished)
    after_flag = False
    while isinstance(command, TyperGroup) and words:
        word = words.pop(0)
        if word in command.commands:
            command = command.commands[word]
        elif not (after_flag or word.startswith("-")):
            return None
        after_flag = word.startswith("-")

    valued = {spelling: option for option in options_of(command) if not option.is_flag for spelling in option.opts}
    flags: dict[str, list[str]] = {}
    arguments = []
    awaited = None
    for word in words:
        flag, value = _split(word)
        if awaited:
            flags.setdefault(awaited.opts[0], []).append(word)
            awaited = None
        elif not word.startswith("-"):
            arguments.append(word)
        elif flag in valued and value is None:
            awaited = valued[flag]
        elif flag in valued and value:
            flags.setdefault(valued[flag].opts[0], []).append(value)
    if not awaited and typed.startswith("-") and "=" in typed:
        flag, _, value = typed.partition("=")
        if flag not in valued:
            return None
        awaited, typed = valued[flag], value
    return Line(command, flags, tuple(arguments), awaited, typed)


def _split(word: str) -> tuple[str, str | None]:
    """--namespace=ml and -nml both bring their value."""
    if word.startswith("--"):
        flag, equals, value = word.partition("=")
        return flag, value if equals else None
    return word[:2], word[2:] or None
