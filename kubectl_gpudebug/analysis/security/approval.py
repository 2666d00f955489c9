"""A baseline's patterns: `*` is any text, `?` any character, and a backslash makes either stand for itself."""

import fnmatch
import glob
import re
from collections.abc import Callable
from functools import lru_cache

from kubectl_gpudebug.text.kernel_names import short_name

_SPECIAL = re.compile(r"[\\*?]")
_ESCAPED = re.compile(r"\\([\\*?])")
_PIECE = re.compile(r"\\([\\*?])|([*?])|(.)", re.DOTALL)


def exactly(name: str) -> str:
    """The pattern for this name alone. A kernel that calls itself `*` must not approve all others."""
    return _SPECIAL.sub(r"\\\g<0>", name)


@lru_cache(maxsize=4)
def approver(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    exact, wild = set(), []
    for pattern in patterns:
        if {"*", "?"}.isdisjoint(_ESCAPED.sub("", pattern)):
            exact.add(_ESCAPED.sub(r"\1", pattern))
        else:
            # fnmatch's expressions do not backtrack, whatever name a target makes up.
            as_glob = _PIECE.sub(lambda piece: piece[2] or glob.escape(piece[1] or piece[3]), pattern)
            wild.append(re.compile(fnmatch.translate(as_glob)))

    @lru_cache(maxsize=8192)
    def approves(name: str) -> bool:
        if name in exact:
            return True
        spellings = {name, name.removeprefix("void "), short_name(name)}
        return any(text in exact or any(pattern.match(text) for pattern in wild) for text in spellings)

    return approves
