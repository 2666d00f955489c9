"""Demangles C++ names in a child process: they come from the target, and demanglers can be made to crash or hang."""

import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from kubectl_gpudebug.agent.address_space import AddressSpace
from kubectl_gpudebug.agent.names import nvcc_lambdas

_TIME_LIMIT_S = 10.0
_ATTEMPTS = 4
_MAX_NAME_CHARACTERS = 8192
_CHILD = str(Path(__file__).with_name("demangle_child.py"))


def demangle(symbols: Iterable[str]) -> dict[str, str]:
    """The symbols that demangle, with their names."""
    waiting = sorted({symbol for symbol in symbols if symbol.startswith("_Z") and symbol.isprintable()})
    names: dict[str, str] = {}
    for _ in range(_ATTEMPTS):
        if not waiting:
            break
        asked = [nvcc_lambdas.to_standard(symbol) for symbol in waiting]
        answers = _ask(asked)
        for symbol, standard, name in zip(waiting, asked, answers, strict=False):
            if name:
                names[symbol] = (name if standard == symbol else nvcc_lambdas.tidy(name))[:_MAX_NAME_CHARACTERS]
        waiting = waiting[len(answers) + 1 :]  # past the one that it died on
    return names


def _ask(symbols: list[str]) -> list[str]:
    # BCC has loaded LLVM, whose demangler copes with longer names than the C++ runtime's.
    llvm = [file.path for file in AddressSpace(os.getpid()).code_files() if file.file_name.startswith("libLLVM")]
    try:
        output = subprocess.run(
            [sys.executable, "-IS", _CHILD, *llvm],
            input="\n".join(symbols).encode(),
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            timeout=_TIME_LIMIT_S,
            check=False,
        ).stdout
    except subprocess.TimeoutExpired as expired:
        output = expired.stdout or b""
    except OSError:
        output = b""
    return output.decode(errors="replace").split("\n")[:-1]
