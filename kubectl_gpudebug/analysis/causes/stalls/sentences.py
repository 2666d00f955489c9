"""The evidence for a stall's cause, and its fix, in words."""

import re
from collections.abc import Iterator, Sequence

from kubectl_gpudebug.analysis.catalog.stall_fixes import FIXES, Framework
from kubectl_gpudebug.analysis.causes.stack_meaning import line_of
from kubectl_gpudebug.analysis.causes.stalls.judge import LEAST_DATA_BYTES_PER_S, LONG_STALL_NS, PHASES
from kubectl_gpudebug.analysis.model.stacks import Site, StallCause
from kubectl_gpudebug.analysis.model.time_split import ProcessPace
from kubectl_gpudebug.text import units

_LEAST_SECOND_SITE_PCT = 20.0
_EACH_STEP = (0.6, 1.7)  # stalls in a step
_WHOLE_PHASE_NS = 1_000_000_000
_MOST_ROUGH_STEPS = 20
_NEARLY_ALL = 0.75

STATES: dict[str | None, str] = {
    "running": "computing",
    "gil": "waiting for the GIL",
    "lock": "blocked",
    "sleep": "asleep",
    "socket": "waiting on a socket",
    "pipe": "waiting on a pipe",
    "child": "waiting for a child process",
    "reading": "waiting for storage",
    "writing": "writing a file",
    "events": "waiting in an event loop",
}


def rhythm(stalls: StallCause, cost_pct: float, pace: ProcessPace) -> str:
    length = units.duration(stalls.typical_ns)
    if not stalls.recurs:
        return f"It happened once in the trace, and the GPU waited {units.duration(cost_pct * pace.traced_s * 1e7)}"
    per_s = cost_pct * 1e7 / max(1, stalls.typical_ns * stalls.idle_share)
    if pace.time.measured:
        return f"{units.counted(max(1, round(per_s * pace.traced_s)), 'stall')} of about {length}"
    if stalls.cause in PHASES and stalls.typical_ns < _WHOLE_PHASE_NS:  # its own calls cut it into several stalls
        return f"It happened at least {units.counted(stalls.times, 'time')}, in stalls of about {length}"
    line = f"{units.rate(per_s)} stalls a second of about {length}"
    if per_s < 1:
        line = f"A stall of about {length} every {1 / per_s:.1f} s"
    if not pace.steps_per_s:
        return line
    if (in_a_step := per_s / pace.steps_per_s) < _EACH_STEP[0]:
        steps = 1 / in_a_step
        return (
            f"{line}, once in about {round(steps) if steps < _MOST_ROUGH_STEPS else float(f'{steps:.2g}'):,.0f} steps"
        )
    return f"{line}, {'one' if in_a_step <= _EACH_STEP[1] else 'several'} in each step"


def idle_part(stalls: StallCause) -> Iterator[str]:
    """Says why the stalls of `rhythm` add up to more than the finding's cost."""
    if stalls.recurs and stalls.idle_share < _NEARLY_ALL:
        yield f"The GPU waits for this in about {100 * stalls.idle_share:.0f}% of those stalls' time"


def whereabouts(stalls: StallCause) -> Iterator[str]:
    """The line to look at comes first."""
    state, awaited = STATES.get(stalls.state), stalls.awaited
    if stalls.cause == "gc":
        yield f"Python was collecting garbage in {units.counted(stalls.samples, 'sample')}"
        if place := line_to_look_at(stalls):
            yield f"The collection was {'called' if 'gc.collect' in place else 'set off'} at {place}"
    elif awaited and stalls.cause == "gil":
        yield f'The thread "{awaited.thread}" held the GIL {at_sites(awaited.sites, awaited.samples)}'
        yield f"The launching thread was waiting for it in {units.counted(stalls.samples, 'sample')}"
    elif awaited:
        who = f'The thread "{awaited.thread}" was' if awaited.thread else "Its workers were"
        yield f"{who} {at_sites(awaited.sites, awaited.samples)}{_mostly(awaited.state)}"
        yield f"Meanwhile the launching thread waited {at_sites(stalls.sites, stalls.samples)}"
    elif stalls.sites:
        yield f"The thread was {at_sites(stalls.sites, stalls.samples)}{_mostly(stalls.state)}"
    elif state:
        yield f"The thread was {state} in most of {units.counted(stalls.samples, 'sample')}"
    if stalls.typical_ns >= LONG_STALL_NS and (stalls.written_bytes_per_s or 0) >= LEAST_DATA_BYTES_PER_S:
        yield f"During these stalls the job wrote {units.throughput(stalls.written_bytes_per_s)} to disk"


def line_to_look_at(stalls: StallCause) -> str | None:
    sites = stalls.awaited.sites if stalls.awaited else stalls.sites
    thread = f'thread "{stalls.awaited.thread}", ' if stalls.awaited and stalls.awaited.thread else ""
    return thread + sites[0].quoted if sites else None


def fix_for(stalls: StallCause, framework: Framework) -> str:
    site = stalls.sites[0] if stalls.sites else None
    lines = [*map(line_of, site.stack if site else ()), f"line:{site and site.source}", f"framework:{framework}"]
    text = "\n".join(lines)
    return next(fix for cause, sign, fix in FIXES if cause == stalls.cause and re.search(sign, text, re.MULTILINE))


def _mostly(state: str | None) -> str:
    """A library that computes in its own threads leaves its caller blocked, so that says little."""
    return f", mostly {STATES[state]}" if state in STATES and state != "lock" else ""


def at_sites(sites: Sequence[Site], samples: int) -> str:
    shown = [site for at, site in enumerate(sites[:2]) if not at or site.share_pct >= _LEAST_SECOND_SITE_PCT]
    return ", and ".join(f"at {site.quoted} ({site.samples} of {units.counted(samples, 'sample')})" for site in shown)
