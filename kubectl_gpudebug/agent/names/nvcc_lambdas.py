"""nvcc's private mangling of device lambdas, which half of PyTorch's launch stubs use and no demangler knows.

    Unvhdl <three flags>_ <captures>_ <enclosing type> <enclosing name> <tag>_ <result> <parameters> E <captured types>
    Unvdl <captures>_ <enclosing type> <enclosing name> <tag>_ <captured types>
    Unvdtl <captures>_ <enclosing type> <enclosing name> <result> <tag>_ <captured types>

The rest of a symbol refers to these types by their position, so they cannot be dropped. They all become parameters of
an ordinary lambda, and the false ones are bracketed by two types that no GPU has, to be cut from the demangled text.
"""

import re

_LAMBDA = re.compile(r"Unv(?:(?P<host>hdl\d_\d_\d_)|(?P<result>dtl)|dl)(?P<captures>\d{1,2})_")
_OPEN, _CLOSE = "Dd", "De"
_BRACKETED = re.compile(r"(, )?decimal64(?:(?!decimal64).)*?decimal128(?:, |(\))#1(?=\}))?")
_MOST_LAMBDAS = 16

_NUMBER = re.compile(r"\d{1,4}")
_TAG = re.compile(r"\d*_")
_QUALIFIERS = re.compile(r"(?:[PROKVr]|A\d*_|Dp|St)*")
_ATOM = re.compile(r"S[0-9A-Z]*_|(?:T|Ut)\d*_|[SD][a-z]|[CD][0-3]|DF\d+[_b]|[a-z]")
_VALUE = re.compile(r"n?[0-9a-f]*E")


def to_standard(symbol: str) -> str:
    """A symbol that a demangler can read, whose result goes to `tidy`. What cannot be converted stays as it is."""
    converted = symbol
    try:
        # Last first, so that the lambdas within a lambda's types are ordinary by then.
        for match in list(_LAMBDA.finditer(symbol))[:_MOST_LAMBDAS][::-1]:
            converted = _convert(converted, match)
    except (ValueError, RecursionError):
        return symbol
    return converted


def tidy(name: str) -> str:
    """Also drops each converted lambda's number, since the symbol does not hold it."""
    for _ in range(_MOST_LAMBDAS):  # innermost first
        name = _BRACKETED.sub(lambda match: match[2] or "", name)
    return name


def _convert(symbol: str, match: re.Match[str]) -> str:
    name_at = _skip_type(symbol, match.end())
    hidden, parameters = symbol[match.end() : name_at], ""
    if hidden.startswith("PF"):
        # GNU would print the lambda's own "const&" inside a function pointer. A template takes as many positions.
        hidden = f"SaI{hidden[1:]}E"
    # The enclosing function was named earlier in the symbol, so its name can go without shifting any position.
    at = _skip_type(symbol, name_at)
    if match["result"]:
        hidden += symbol[at : (at := _skip_type(symbol, at))]
    at = _skip(_TAG, symbol, at)
    if match["host"]:
        hidden += symbol[at : (at := _skip_type(symbol, at))]
        parameters = symbol[at : (at := _skip_list(symbol, at)) - 1]
    captures_at = at
    for _ in range(int(match["captures"])):
        at = _skip_type(symbol, at)
    shown = "" if parameters == "v" else parameters or "z"  # "z" is "...": device-only lambdas do not state theirs
    types = f"{_OPEN}{hidden}{_CLOSE}{shown}{_OPEN}{symbol[captures_at:at]}{_CLOSE}"
    return f"{symbol[: match.start()]}Ul{types}E_{symbol[at:]}"


def _skip(pattern: re.Pattern[str], symbol: str, at: int) -> int:
    if not (match := pattern.match(symbol, at)):
        raise ValueError(f"unknown mangling at {at}")
    return match.end()


def _skip_list(symbol: str, at: int, *, of_names: bool = False) -> int:
    while not symbol.startswith("E", at):
        # Before a name, "L" only says that its linkage is internal.
        at = _skip_type(symbol, at + (of_names and symbol.startswith("L", at)))
    return at + 1


def _skip_type(symbol: str, at: int) -> int:
    """Where the type, name or template argument that starts here ends."""
    at = _skip(_QUALIFIERS, symbol, at)
    if length := _NUMBER.match(symbol, at):
        at = length.end() + int(length[0])
    elif symbol.startswith("Ul", at):
        at = _skip(_TAG, symbol, _skip_list(symbol, at + 2))
    elif symbol.startswith("L_Z", at):
        at = _skip_list(symbol, at + 3, of_names=True)
    elif symbol.startswith("L", at):
        at = _skip(_VALUE, symbol, _skip_type(symbol, at + 1))
    elif symbol.startswith("Z", at):
        at = _skip_type(symbol, _skip_list(symbol, at + 1, of_names=True))
    elif symbol.startswith("M", at):
        at = _skip_type(symbol, _skip_type(symbol, at + 1))
    elif symbol.startswith(("N", "F", "J", "X"), at):
        at = _skip_list(symbol, at + 1, of_names=symbol[at] == "N")
    else:
        at = _skip(_ATOM, symbol, at)
    return _skip_list(symbol, at + 1) if symbol.startswith("I", at) else at
