"""Reads a YAML file that people edit into a msgspec struct. Every error names its line.

A field is a struct, a `tuple[T, ...]` or a scalar, and may be optional. A scalar is read as its field's type, so
`no` and `1.10` stay text where text is wanted. A class of our own is called with the text, and refuses it with a
`ValueError` that the user will read.
"""

import difflib
import types
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

import msgspec
import yaml

from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.input_file import READ_ERRORS, open_text
from kubectl_gpudebug.yaml_limits import check_limits

MAX_CHARACTERS = 4 << 20

Shape = TypeVar("Shape", bound=msgspec.Struct)

_MAX_VALUES = 100_000
_NULLS = ("", "~", "null", "Null", "NULL")
_MAX_QUOTED = 60
_QUOTE = "Put text in 'single quotes' if it starts with * or [, or holds \": \" or a backslash. Indent with spaces."
_PASTED = {
    "```": "Remove the lines of ``` that came with it from Markdown.",
    "\N{NO-BREAK SPACE}": "It holds a no-break space, as text copied from a web page does. Type an ordinary one.",
}


class _MistakeError(Exception):
    def __init__(self, node: yaml.Node, cause: str, next_step: str) -> None:
        self.line, self.cause, self.next_step = node.start_mark.line + 1, cause, next_step


def read_yaml(path: Path, shape: type[Shape], what: str, *, if_empty: Shape | None = None) -> Shape:
    """`what` is the kind of file, with its article: "a baseline"."""
    root = _parse(path, what)
    if if_empty is not None and (root is None or not root.value):
        return if_empty
    if not isinstance(root, yaml.MappingNode):
        problem = "is empty" if root is None else f"is not {what}"
        raise GpuDebugError(f"{path} {problem}", f"{what.capitalize()} is YAML with the keys {_keys(shape)}.")
    try:
        return _struct(root, shape)
    except _MistakeError as mistake:
        raise GpuDebugError(f"{path}, line {mistake.line}: {mistake.cause}", mistake.next_step) from None


def _parse(path: Path, what: str) -> yaml.Node | None:
    try:
        with open_text(path) as file:
            text = file.read(MAX_CHARACTERS + 1)
        if len(text) > MAX_CHARACTERS:
            raise GpuDebugError(f"{path} is over {MAX_CHARACTERS >> 20} MiB, too large for {what}", "Check the path.")
        check_limits(path, text, yaml.BaseLoader, _MAX_VALUES)
        # Only composed: nothing is constructed from a tag, and aliases are not expanded. The C loader can crash.
        root: yaml.Node | None = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        said = ", ".join(filter(None, (error.context, error.problem)))
        raise GpuDebugError(f"{path}{line}: not valid YAML: {said[:200]}", _advice(text)) from None
    except (UnicodeError, yaml.YAMLError):
        raise GpuDebugError(f"{path} is not UTF-8 text", f"Name {what}, saved as UTF-8.") from None
    except (RecursionError, ValueError, OverflowError):  # the last two from an escape beyond Unicode
        raise GpuDebugError(f"{path} is not {what}: its YAML cannot be read", "Check the path.") from None
    except READ_ERRORS as error:
        raise GpuDebugError(f"cannot read {path}: {error}", "Copy it again from where it was made.") from None
    return root


def _advice(text: str) -> str:
    return next((advice for mark, advice in _PASTED.items() if mark in text), _QUOTE)


def _struct(node: yaml.MappingNode, shape: type[Shape]) -> Shape:
    fields = {field.encode_name: field for field in msgspec.structs.fields(shape)}
    given: dict[str, tuple[yaml.Node, yaml.Node]] = {}
    for key, value in node.value:
        name = _scalar(key, str, "a key")
        if name in given:
            raise _MistakeError(key, f"{_quoted(name)} is given twice", "Merge the two.")
        given[name] = key, value
    # In the struct's order and before unknown keys, so that a leading version can refuse a later format first.
    values = {field.name: _value(given[name][1], field.type, name) for name, field in fields.items() if name in given}
    for name, (key, _) in given.items():
        if name not in fields:
            by_lower_case = {known.lower(): known for known in fields}
            close = difflib.get_close_matches(name[:_MAX_QUOTED].lower(), by_lower_case, n=1)
            guess = f"Did you mean {_quoted(by_lower_case[close[0]])}? " if close else ""
            raise _MistakeError(key, f"unknown key {_quoted(name)}", f"{guess}The keys here are {_keys(shape)}.")
    for name, field in fields.items():
        if field.required and name not in given:
            raise _MistakeError(node, f"{_quoted(name)} is missing", "Add it.")
    return shape(**values)


def _value(node: yaml.Node, kind: Any, name: str) -> Any:
    optional = isinstance(kind, types.UnionType)
    if optional:
        (kind,) = (member for member in get_args(kind) if member is not types.NoneType)
    blank = isinstance(node, yaml.ScalarNode) and not node.style and node.value in _NULLS
    if get_origin(kind) is tuple:
        if blank:  # its last entry was deleted
            return ()
        if not isinstance(node, yaml.SequenceNode):
            raise _MistakeError(node, f"{name} must be a list", 'Put each entry on a line of its own, after "- ".')
        return tuple(_scalar_or_struct(entry, get_args(kind)[0], f"an entry of {name}") for entry in node.value)
    return None if blank and optional else _scalar_or_struct(node, kind, name)


def _scalar_or_struct(node: yaml.Node, kind: Any, name: str) -> Any:
    if not (isinstance(kind, type) and issubclass(kind, msgspec.Struct)):
        return _scalar(node, kind, name)
    if not isinstance(node, yaml.MappingNode):
        raise _MistakeError(node, f"{name} must hold keys with values", f"Its keys are {_keys(kind)}, indented.")
    return _struct(node, kind)


def _scalar(node: yaml.Node, kind: Any, name: str) -> Any:
    if not isinstance(node, yaml.ScalarNode):
        raise _MistakeError(node, f"{name} must be a single value", _QUOTE)
    try:
        return msgspec.convert(node.value, kind, strict=False, dec_hook=lambda own, text: own(text))
    except (msgspec.ValidationError, UnicodeError) as error:
        raise _MistakeError(node, f"{name} cannot be {_quoted(node.value)}", str(error)) from None


def _keys(shape: type[msgspec.Struct]) -> str:
    return ", ".join(shape.__struct_encode_fields__)


def _quoted(text: str) -> str:
    return f'"{text}"' if len(text) <= _MAX_QUOTED else f'"{text[:_MAX_QUOTED]}…"'
