"""How long a kernel runs, compared with the others. That is not seen, so it is guessed from its threads and name."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal

from kubectl_gpudebug.analysis.catalog.kernel_classes import class_of, is_nccl
from kubectl_gpudebug.records.trace import KernelName

Family = Literal["matrix", "collective"]
Families = Mapping[tuple[int, int], Family]  # by process and handle
Kernel = tuple[int, int]  # a handle and its threads

GRAPH_WORK = 30.0
MEMSET_WORK = 0.02

_EXPONENT = 0.75  # small kernels do not fill the GPU
_MATRIX_EXPONENT = 0.25  # their grids say little: see below
_USUAL_THREADS = 1000 * 256
# A matrix kernel's threads loop over whole tiles, and a persistent one has the same small grid for any problem.
_LEAST_MATRIX_FACTOR, _MOST_MATRIX_FACTOR = 10, 1000
_MATRIX_ODDS = 1.5  # their time against that of the other kernels, in a usual network
_COLLECTIVE_WORK = 200.0  # a few blocks, however much they send and however long they wait for a peer


def family_of(kernel: KernelName) -> Family | None:
    if is_nccl(kernel.name):
        return "collective"
    return "matrix" if kernel.named and class_of(kernel.name) in ("matrix", "attention") else None


def kernel_works(launches: Counter[Kernel], process: int, families: Families) -> dict[Kernel, float]:
    """In usual kernels. One whose shape is unknown counts as usual."""
    family = {kernel: families.get((process, kernel[0])) for kernel in launches}
    by_shape = {
        kernel: ((kernel[1] or _USUAL_THREADS) / _USUAL_THREADS) ** (_MATRIX_EXPONENT if family[kernel] else _EXPONENT)
        for kernel in launches
    }
    matrix, plain = (
        sum(by_shape[kernel] * count for kernel, count in launches.items() if family[kernel] == wanted)
        for wanted in ("matrix", None)
    )
    factor = min(_MOST_MATRIX_FACTOR, max(_LEAST_MATRIX_FACTOR, _MATRIX_ODDS * plain / (matrix or 1)))
    return {
        kernel: _COLLECTIVE_WORK if family[kernel] == "collective" else work * (factor if family[kernel] else 1)
        for kernel, work in by_shape.items()
    }
