"""Masks what looks like a secret or an environment variable in command lines and logs, before they are saved."""

import re
from typing import TypeVar

from msgspec.structs import asdict, replace

from kubectl_gpudebug.records.base import Part, Record
from kubectl_gpudebug.records.host import Origin
from kubectl_gpudebug.records.pod import PodHistory
from kubectl_gpudebug.records.security import Sightings
from kubectl_gpudebug.records.trace import Process, TraceEnd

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
        r"(://)[^\s/]{1,512}(?=@)",
        r"(://[^\s?]{1,512}\?)\S+",
        r"(\b)(?:hf_|sk-|gh[opsu]_|github_pat_|glpat-|nvapi-|xox[abp]-|AKIA|ASIA|eyJ)[\w.-]{16,}",
    )
)


def redacted(record: Record) -> Record:
    return _masked(record) if isinstance(record, Process | Origin | PodHistory | Sightings | TraceEnd) else record


def _masked(value: _T) -> _T:
    masked: object = value
    if isinstance(value, str):
        text: str = value
        for pattern in _PATTERNS:
            text = pattern.sub(r"\1***", text)
        masked = text
    elif isinstance(value, tuple):
        masked = tuple(map(_masked, value))
    elif isinstance(value, Part):
        masked = replace(value, **{name: _masked(field) for name, field in asdict(value).items()})
    return masked  # type: ignore[return-value]
