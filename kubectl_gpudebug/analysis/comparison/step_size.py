"""Whether two traces' steps are of one size. If they are not, counting steps or launches does not measure work."""

import math
from typing import Literal

from kubectl_gpudebug.analysis.causes.serving import is_known_server
from kubectl_gpudebug.analysis.comparison.side import Side, do_the_same_work, run_the_same_program

CLEARLY_MORE = 1.25
_ALIKE = 1.1

# "inputs": one uploads more for each step, and its GPU does more with it. "kernels": only its launches are larger.
StepSizes = Literal["same", "inputs", "kernels", "unknown"]


def step_sizes(one: Side, other: Side) -> StepSizes:
    """An upload alone proves nothing, since sending uint8 in place of float32 shrinks it too."""
    if not run_the_same_program(one, other):
        return "unknown"
    uploads = upload_ratio(one, other)
    if uploads and is_alike(uploads):
        return "same"
    if any(is_known_server(process) for side in (one, other) for process in side.summary.processes):
        return "unknown"  # a server's batches grow because it is slow
    if uploads and uploads < 1:
        one, other, uploads = other, one, 1 / uploads
    same_kernels = do_the_same_work(one, other)
    launches = ratio(one.load.launches_per_step, other.load.launches_per_step)
    same_calls = same_kernels or (launches and is_alike(launches, CLEARLY_MORE if uploads else _ALIKE))
    threads = (same_calls and ratio(one.load.threads_per_launch, other.load.threads_per_launch)) or 1.0
    if uploads is None:
        return "unknown" if is_alike(threads, CLEARLY_MORE) else "kernels"
    # GPU time grows more slowly than the batch, since larger kernels use the GPU better.
    gpu_time = (same_kernels and _per_step(one, other, _kernels_pct(one), _kernels_pct(other))) or 1.0
    does_more = threads >= CLEARLY_MORE or gpu_time >= max(CLEARLY_MORE, math.cbrt(uploads))
    return "inputs" if uploads >= CLEARLY_MORE and does_more else "unknown"


def upload_ratio(one: Side, other: Side) -> float | None:
    """What the first uploads for a step, as a multiple of the other's."""
    return _per_step(one, other, one.load.upload_bytes_per_s, other.load.upload_bytes_per_s)


def ratio(first: float | None, second: float | None) -> float | None:
    return first / second if first and second and min(first, second) > 0 else None


def is_alike(factor: float, within: float = _ALIKE) -> bool:
    return 1 / within < factor < within


def _per_step(one: Side, other: Side, first_per_s: float | None, second_per_s: float | None) -> float | None:
    steps = ratio(one.load.steps_per_s, other.load.steps_per_s)
    if steps is None and do_the_same_work(one, other):
        steps = ratio(one.load.submissions_per_s, other.load.submissions_per_s)
    if one.load.working_processes != other.load.working_processes:
        return None
    return ratio(ratio(first_per_s, second_per_s), steps)


def _kernels_pct(side: Side) -> float | None:
    """A profile counts copies as busy time."""
    copies_pct = sum(row.share_pct for row in side.summary.kernel_classes or () if row.name == "copies")
    return side.busy_pct and side.busy_pct * (1 - copies_pct / 100)
