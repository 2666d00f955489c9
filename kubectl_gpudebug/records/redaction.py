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

# In code a secret is a string, so only strings that are plainly harmless are kept.
_STRING_OR_COMMENT = re.compile(r"""(["'])((?:\\.|(?!\1).)*)\1?|#.*""")
_HARMLESS = re.compile(r"[A-Za-z_./ -]{0,24}|[\d.]{1,6}|(?:cuda:|b?float|u?int|utf-)\d\d?")
_ABOUT_SECRETS = re.compile(r"(?i)token(?!i[sz])|secret|pass|pw|key|credential|auth|cookie|login|connect|sign|hook")


def hide_secrets_in_code(line: str) -> str:
    """Comments go too."""
    code = _STRING_OR_COMMENT.sub(lambda match: match[0] if match[1] else "", line).rstrip()
    wary = _ABOUT_SECRETS.search(code)

    def masked(string: re.Match[str]) -> str:
        return string[0] if _HARMLESS.fullmatch(string[2]) and not wary else f"{string[1]}***{string[1]}"

    return _STRING_OR_COMMENT.sub(masked, code)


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
