"""The GPU runs out of work while the host does something else. There is a finding for each costly cause."""

from collections.abc import Iterator

from msgspec.structs import replace

from kubectl_gpudebug.analysis.breakdown.losses import Feeder, losing_feeders
from kubectl_gpudebug.analysis.causes.framework import framework_of
from kubectl_gpudebug.analysis.causes.serving import decodes, pauses_to_schedule
from kubectl_gpudebug.analysis.causes.stalls import sentences
from kubectl_gpudebug.analysis.causes.stalls.loading import Loading, cpu_use, traffic
from kubectl_gpudebug.analysis.causes.stopped.no_progress import no_progress
from kubectl_gpudebug.analysis.model.evidence import Evidence
from kubectl_gpudebug.analysis.model.finding import Finding
from kubectl_gpudebug.analysis.model.host import HostSummary, ProcessHost
from kubectl_gpudebug.analysis.model.rule import Kind, Loss, Rule
from kubectl_gpudebug.analysis.model.stacks import StallCause, StallKind, is_python
from kubectl_gpudebug.analysis.model.summary import Summary
from kubectl_gpudebug.text import units

LEAST_STALL_PCT = 10.0
LEAST_STALL_WITHOUT_UPLOAD_PCT = 20.0
LEAST_STALLS = 1.5  # two, allowing for the estimate
LEAST_STALLS_WITHOUT_UPLOAD = 3.5
LEAST_SAMPLES = 4
LEAST_SHARE_PCT = 50.0  # of the stalled time, for a cause that costs less than LEAST_STALL_PCT
LEAST_HOST_WORK_NS = 20_000_000
LEAST_LONE_STALL_NS = 500_000_000

# What the GPU waits for, and how `compare` says it.
_CAUSES: dict[StallKind, tuple[str, str]] = {
    "loader": ("input", "stalls waiting for input"),
    "gc": ("garbage collection", "stalls to collect garbage"),
    "gil": ("Python's GIL", "stalls waiting for the GIL"),
    "lock": ("a lock or another thread", "stalls waiting for a lock"),
    "blocking-call": ("a blocking call", "stalls in a blocking call"),
    "tokenizer": ("tokenising", "stalls to tokenise"),
    "host-work": ("computing on the host", "stalls to compute on the host"),
    "checkpoint": ("checkpoints", "stalls to save checkpoints"),
    "evaluation": ("the host during evaluation", "stalls to evaluate"),
    "compile": ("compiling", "stalls to compile"),
}
_ONCE = "Only one was seen, so what they cost a whole run is not known. If they recur:"
_UNENDED = "It had not ended when the trace did. Trace again, to tell a pause from a hang."


def check(evidence: Evidence) -> Iterator[Finding]:
    summary = evidence.summary
    feeders = losing_feeders(summary, _lost_pct, LEAST_STALL_PCT)
    found = [finding for feeder in feeders for finding in _findings(feeder, summary)]
    # A pause that has not ended is for `idle` or `hung` to report.
    yield from (finding for finding in found if finding.severity != "info" or not no_progress(evidence))
    if not found:
        yield from map(_only_batch, losing_feeders(summary, _load_before_pct, LEAST_STALL_WITHOUT_UPLOAD_PCT))


def _lost_pct(feeder: Feeder) -> float:
    """With a single long pause, which only its stacks can tell from a wait for the job to start."""
    pause_pct = 0 if feeder.measured else min(feeder.pace.pause_pct, feeder.pace.time.host_stall_pct or 0)
    return 0.0 if _serves_requests(feeder) else feeder.stall_pct + pause_pct


def _findings(feeder: Feeder, summary: Summary) -> Iterator[Finding]:
    habit = _stalls_by_habit(feeder)
    causes = [stalls for stalls in feeder.process.stall_causes if stalls.cause and _counts(stalls, feeder, habit)]
    yield from (_with_cause(feeder, stalls, summary) for stalls in causes)
    named_pct = sum(_cost_pct(stalls, feeder) for stalls in causes)
    if habit and not any(stalls.recurs for stalls in causes) and _lost_pct(feeder) - named_pct >= LEAST_STALL_PCT:
        yield _without_cause(feeder, summary)


def _cost_pct(stalls: StallCause, feeder: Feeder) -> float:
    return _lost_pct(feeder) * stalls.share_pct / 100


def _counts(stalls: StallCause, feeder: Feeder, habit: bool) -> bool:
    if stalls.samples < LEAST_SAMPLES or not (
        stalls.recurs or feeder.measured or stalls.typical_ns >= LEAST_LONE_STALL_NS
    ):
        return False
    if stalls.cause == "host-work" and stalls.typical_ns < LEAST_HOST_WORK_NS and not habit:
        return False
    return _cost_pct(stalls, feeder) >= LEAST_STALL_PCT or (habit and stalls.share_pct >= LEAST_SHARE_PCT)


def _stalls_by_habit(feeder: Feeder) -> bool:
    """The calls alone show that stalls recur, and cost enough."""
    stalls = (feeder.pace.stalls_per_s or 0) * feeder.pace.traced_s
    # A profile may hold a single step, and what is done only once in it has been set aside as warm-up.
    if feeder.stall_pct < LEAST_STALL_PCT or not stalls or (stalls < LEAST_STALLS and not feeder.measured):
        return False
    # Among many short gaps between launches, the longer ones are the same slow host code.
    outweighs = feeder.stall_pct >= max(LEAST_STALL_WITHOUT_UPLOAD_PCT, feeder.launch_pct, feeder.sync_pct)
    if feeder.measured:
        loads = any(
            each.cause == "loader" and each.share_pct >= LEAST_SHARE_PCT for each in feeder.process.stall_causes
        )
        return loads or outweighs or not pauses_to_schedule(feeder)
    return _is_fed(feeder) or (outweighs and stalls >= LEAST_STALLS_WITHOUT_UPLOAD)


def _is_fed(feeder: Feeder) -> bool:
    """Totals cannot say that an upload follows each stall, only that there are enough of them."""
    uploads = feeder.copies("HtoD")
    if uploads is None or feeder.pace.from_events:
        return bool(uploads and feeder.pace.upload_after_stall_bytes)
    return (uploads.per_s or 0) >= (feeder.pace.stalls_per_s or 0) / 4


def _serves_requests(feeder: Feeder) -> bool:
    """A decoder pauses briefly to schedule, or at length between answers. Only a loader makes every step wait long."""
    pace = feeder.pace
    long = not pauses_to_schedule(feeder)
    reads_per_s = (feeder.tiny_reads and feeder.tiny_reads.per_s) or 0
    return decodes(feeder.process) and not (long and (pace.stalls_per_s or 0) * 2 > (pace.steps_per_s or reads_per_s))


def _with_cause(feeder: Feeder, stalls: StallCause, summary: Summary) -> Finding:
    assert stalls.cause
    cost_pct, lone = _cost_pct(stalls, feeder), not (stalls.recurs or feeder.measured)
    rhythm = sentences.rhythm(replace(stalls, recurs=not lone), cost_pct, feeder.pace)
    if stalls.cause == "loader":
        loading = _loading(feeder, stalls, summary)
        rhythm += _upload(feeder)
        details, fix = [*loading.evidence()], loading.fix()
    else:
        details, fix = [], sentences.fix_for(stalls, framework_of(feeder.process))
    lines = [*sentences.whereabouts(stalls), rhythm, *sentences.idle_part(stalls), *details]
    title = _title(_CAUSES[stalls.cause][0], cost_pct, feeder)
    finding = feeder.finding(RULE.id, title, lines, fix, cost_pct, stalls.cause)
    finding = replace(finding, place=sentences.line_to_look_at(stalls))
    if lone:
        title = finding.title.replace("waits", "waited", 1).replace("of the time", "of this trace", 1)
        unended = feeder.process.activity.quiet_s * 1e9 >= stalls.typical_ns / 2
        fix = _UNENDED if unended and stalls.cause in ("lock", "blocking-call", "loader") else f"{_ONCE} {fix}"
        return replace(finding, severity="info", title=title, fix=fix)
    return feeder.noting_cpu_waits(finding, summary.host)


def _without_cause(feeder: Feeder, summary: Summary) -> Finding:
    python, cost_pct = feeder.process.python, feeder.stall_pct
    sites = python.stalls if python else ()
    loading = _loading(feeder, None, summary)
    if not sites and _is_fed(feeder) and loading.shows_without_stacks:
        lines = [_stalls(feeder), *loading.evidence()]
        finding = feeder.finding(RULE.id, _title("input", cost_pct, feeder), lines, loading.fix(), cost_pct, "loader")
        return feeder.noting_cpu_waits(finding, summary.host)
    lines = (
        [f"The thread was {sentences.at_sites(sites, round(100 * sites[0].samples / sites[0].share_pct))}"]
        if sites
        else []
    )
    lines += [
        _stalls(feeder),
        units.capitalized("; ".join(filter(None, (cpu_use(loading.own, loading.own.workers), *traffic(loading.host))))),
    ]
    fix = f"The cause is not known. {_what_would_tell(feeder)}"
    small = [each for each in feeder.process.stall_causes if each.cause and each.samples >= LEAST_SAMPLES]
    if small[1:] and sum(each.share_pct for each in small) >= LEAST_SHARE_PCT:
        costs = (f"{each.cause} ({units.percent(_cost_pct(each, feeder))})" for each in small)
        lines.insert(0, f"It divides among {', '.join(costs)}")
        fix = "No one cause stands out. The flame graph of export --format html shows the lines of each."
    finding = feeder.finding(RULE.id, _title("the host", cost_pct, feeder), lines, fix, cost_pct, None)
    return feeder.noting_cpu_waits(replace(finding, place=sites[0].quoted if sites else None), summary.host)


def _what_would_tell(feeder: Feeder) -> str:
    python = feeder.process.python
    if feeder.measured:
        if python and any(is_python(site.frame) for site in python.stalls):
            return "To see whether that line computes or waits, run explain on the job while it runs."
        return "To see which line that is, profile again with with_stack=True."
    if framework_of(feeder.process) == "native":
        return "A native profiler would show the code: perf record -g -p PID."
    if python is None:
        return "Python stacks would tell more: run explain without --no-stacks, and see its blind spots."
    return "More samples would tell more: trace for longer, and see the flame graph of export --format html."


def _loading(feeder: Feeder, stalls: StallCause | None, summary: Summary) -> Loading:
    ranks = sum(bool(process.calls) and not process.exited for process in summary.processes)
    own, framework = feeder.process.host or ProcessHost(), framework_of(feeder.process)
    return Loading(stalls, summary.host or HostSummary(), own, framework, max(1, ranks))


def _title(what: str, cost_pct: float, feeder: Feeder) -> str:
    bound = "at least " * (feeder.pace.time.host_stall_pct is None)
    return f"The GPU waits for {what} {bound}{units.percent(cost_pct)} of the time"


def _stalls(feeder: Feeder) -> str:
    pace = feeder.pace
    stalls = StallCause(
        cause=None, share_pct=100, samples=0, typical_ns=pace.typical_stall_ns or 0, recurs=True, state=None, sites=()
    )
    return sentences.rhythm(stalls, (pace.stalls_per_s or 0) * stalls.typical_ns / 1e7, pace) + _upload(feeder)


def _upload(feeder: Feeder) -> str:
    size_bytes = feeder.pace.upload_after_stall_bytes
    return f", ending in an upload of {units.size(size_bytes)}" if size_bytes else ""


def _load_before_pct(feeder: Feeder) -> float:
    return 100 * feeder.pace.load_before_ns / (feeder.pace.load_before_ns + feeder.pace.traced_s * 1e9)


def _only_batch(feeder: Feeder) -> Finding:
    cost_pct = _load_before_pct(feeder)
    why = (
        f"The DataLoader took {units.duration(feeder.pace.load_before_ns)} for the only batch in the trace. That was "
        "before the first CUDA call, so the time split leaves it out"
    )
    fix = "Profile a few steps, since a first batch is often slow. If all are, raise the loader's num_workers."
    title = f"The GPU waits for input {units.percent(cost_pct)} of the step"
    return feeder.finding(RULE.id, title, [why], fix, cost_pct, "loader")


RULE = Rule(
    "input-starved",
    Kind.SLOWDOWN,
    check,
    counters=("activity",),
    loss=Loss(
        "stalls waiting for the host",
        ("stalls",),
        symptom=True,
        by_cause={cause: headline for cause, (_, headline) in _CAUSES.items()},
    ),
)
