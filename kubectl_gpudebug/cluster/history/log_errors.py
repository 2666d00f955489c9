"""Picks the GPU errors out of a container's log. Recordings hold what it keeps, so it keeps nothing else."""

import re
from collections.abc import Callable, Iterable

from kubectl_gpudebug.records.pod import LogError, LogErrorKind

MAX_ERRORS = 12
MAX_TEXT = 300

# The first kind that matches wins. Each pattern is a library's own wording, not a mere mention of an error.
_PATTERNS: dict[LogErrorKind, str] = {
    "out-of-memory": r"CUDA out of memory\.|(?:CUDA|Cuda) (?:error|failure)[: \d']{1,8}out of memory"
    r"|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|CU(?:BLAS|DNN)_STATUS_ALLOC_FAILED"
    r"|RESOURCE_EXHAUSTED: Out of memory|OOM when allocating tensor(?=.{0,200}GPU)",
    "xid": r"NVRM: Xid \(|\bXid(?: error)?[ :=]{1,2}\d",
    "shared-memory": r"DataLoader worker \(pid \d+\) is killed by signal: Bus error"
    r"|Unexpected bus error encountered in worker|unable to (?:write to file </torch_|allocate shared memory)"
    r"|Error while creating shared memory segment",
    "cuda": r"CUDA (?:error|failure)(?::| \d)|Cuda failure |Triton Error \[CUDA\]|CUDA_ERROR_[A-Z]|\bcudaError[A-Z]"
    r"|CU(?:BLAS|DNN|SOLVER|SPARSE)_STATUS_(?!SUCCESS)[A-Z]|CUDA driver version is insufficient"
    r"|The NVIDIA driver on your system is too old|Found no NVIDIA driver|No CUDA GPUs are available"
    r"|Failed to initialize NVML: ",
    "nccl": r"NCCL (?:error|failure)(?::| in| \d)|\bnccl(?:UnhandledCuda|System|Internal|Remote)Error"
    r"|\bncclInvalid(?:Usage|Argument)|Watchdog caught collective operation timeout|NCCL communicator was aborted",
}
_MATCHERS = {kind: re.compile(pattern) for kind, pattern in _PATTERNS.items()}
_CLUES = (
    "CUDA",
    "uda",
    "STATUS_",
    "RESOURCE_",
    "OOM",
    "Xid",
    "orker",
    "unable",
    "shared",
    "NV",
    "NCCL",
    "nccl",
    "Watch",
)
_NUMBERS = re.compile(r"\d+")


def find_errors(lines: Iterable[str], age_of: Callable[[str], float | None], *, previous: bool) -> list[LogError]:
    """Each line starts with its timestamp. The first errors are kept as the likely cause, and the latest as the end."""
    found: dict[str, LogError] = {}
    for line in lines:
        stamp, _, message = line.partition(" ")
        if (error := _error_in(message)) is None:
            continue
        kind, text = error
        key = text if kind == "xid" else _NUMBERS.sub("0", text)
        if key not in found and len(found) >= MAX_ERRORS:
            del found[list(found)[MAX_ERRORS // 2]]
        count = found[key].count + 1 if key in found else 1
        found[key] = LogError(kind, text, count, age_of(stamp), previous)
    return list(found.values())


def _error_in(message: str) -> tuple[LogErrorKind, str] | None:
    if not any(clue in message for clue in _CLUES):  # many times faster than the patterns
        return None
    for kind, matcher in _MATCHERS.items():
        if match := matcher.search(message):
            # A progress bar follows a carriage return, and a JSON logger puts its other fields after a quote.
            return kind, re.split(r'\r|\\n|", ?"', message[match.start() : match.start() + MAX_TEXT])[0].strip()
    return None
