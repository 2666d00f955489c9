"""Masks what looks like a secret or an environment variable in command lines, logs and lines of code."""

import re
from typing import TypeVar

from msgspec.structs import asdict, replace

from kubectl_gpudebug.records.base import Part, Record

_T = TypeVar("_T")

_SECRET_WORD = r"(?:token|secret|password|passwd|passphrase|pass|pwd|key|credentials?|auth|authorization|cookie)"
_VALUE = r"""(?:"[^"]*"?|'[^']*'?|\S+)"""
# The first group of each stays; the rest is masked.
_PATTERNS = tuple(
    re.compile(pattern)
    for pattern in (
        r"(?i)(\b(?:bearer|authorization: *basic) +)\S+",
        rf"((?<![\w.-])[A-Z_][A-Z0-9_]+=){_VALUE}",
        rf"""(?i)({_SECRET_WORD}(?:=|["']?: *)){_VALUE}""",
        rf"(?i)((?<!\S)--?[\w.-]{{0,64}}{_SECRET_WORD} +)(?!-){_VALUE}",
        r"(?i)((?<![a-z])(?:password|passwd) )(?!-)\S+",
        r"(://)[^\s/]{1,512}(?=@)",
        r"(://[^\s?]{1,512}\?)\S+",
        r"(\b)(?:hf_|sk-|gh[opsu]_|github_pat_|glpat-|nvapi-|xox[abp]-|AKIA|ASIA|eyJ)[\w.-]{16,}",
    )
)

_STRING = r"""[bfr]*(?:"[^"]*"?|'[^']*'?)"""
_IN_CODE = tuple(
    re.compile(pattern)
    for pattern in (
        # A string that is assigned to a secret's name, or follows it as an argument, or a pair of them.
        rf"""(?i)({_SECRET_WORD}["'\]]*(?: *: *\w+)? *(?:==?|,|\() *)\(?{_STRING}(?:, *{_STRING})?""",
        # A long string of letters and digits, as keys are.
        r"""(["'])(?=[\w+=/-]*\d)(?=[\w+=/-]*[A-Za-z])(?!/)[\w+=/-]{24,}(?=["']|$)""",
    )
)


def hide_secrets_in_code(line: str) -> str:
    for pattern in _IN_CODE:
        line = pattern.sub(r"\1***", line)
    return hide_secrets(line)


def hide_secrets(text: str) -> str:
    for pattern in _PATTERNS:
        text = pattern.sub(r"\1***", text)
    return text


def redacted(record: Record) -> Record:
    """The agent masks command lines, but logs and other tools' events do not pass through it."""
    return _masked(record) if record.may_hold_secrets else record


def _masked(value: _T) -> _T:
    masked: object = value
    if isinstance(value, str):
        masked = hide_secrets(value)
    elif isinstance(value, tuple):
        masked = tuple(map(_masked, value))
    elif isinstance(value, Part):
        masked = replace(value, **{name: _masked(field) for name, field in asdict(value).items()})
    return masked  # type: ignore[return-value]
