"""A profile begins with work that is done only once. That is named, and no slowdown is judged on it."""

from collections.abc import Iterator

from kubectl_gpudebug.analysis.model.evidence import Evidence
from kubectl_gpudebug.analysis.model.finding import Finding
from kubectl_gpudebug.analysis.model.rule import Kind, Rule
from kubectl_gpudebug.records.profile import WarmUpCause
from kubectl_gpudebug.text import units

_LATER = "Run a few steps before the profiler starts, or give it schedule(wait=1, warmup=3, active=5)."
_WORDS: dict[WarmUpCause, tuple[str, str]] = {
    "start-up": ("warm-up", _LATER),
    "compile": ("compilation", f"{_LATER} If later steps compile too, TORCH_LOGS=recompiles says why."),
}


def check(evidence: Evidence) -> Iterator[Finding]:
    summary = evidence.summary
    if not (warm_up := summary.warm_up) or not summary.duration_s:
        return
    what, fix = _WORDS[warm_up.cause]
    share = units.percent(min(100, 100 * warm_up.duration_s / summary.duration_s))
    signs = ", ".join(f"{units.duration(waited_ns)} for {sign}" for sign, waited_ns in warm_up.signs)
    rest = f"The verdict is on the {units.duration(summary.steady.duration_s * 1e9)} after it"
    yield Finding(
        id=RULE.id,
        severity="info",
        title=f"The first {units.duration(warm_up.duration_s * 1e9)}, or {share} of the trace, is {what}",
        evidence=(f"The GPU waited {signs}", rest if warm_up.time_after else "Too little follows it to judge"),
        fix=fix,
        cause=warm_up.cause,
    )


RULE = Rule("warm-up", Kind.RISK, check)
