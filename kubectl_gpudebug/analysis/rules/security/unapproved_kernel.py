"""The workload departs from its baseline. Copies to the host are d2h-spike's."""

from collections.abc import Iterator

from kubectl_gpudebug.analysis.model.evidence import Evidence
from kubectl_gpudebug.analysis.model.finding import Finding, Subject
from kubectl_gpudebug.analysis.model.queries import origin_of, process_label, subject_of
from kubectl_gpudebug.analysis.model.rule import Kind, Rule
from kubectl_gpudebug.analysis.model.summary import ProcessSummary, Summary
from kubectl_gpudebug.analysis.security.approval import approver
from kubectl_gpudebug.analysis.security.downloads import FACTOR, LEAST_BYTES
from kubectl_gpudebug.analysis.security.provenance import kernel_labels, listed_once, provenance
from kubectl_gpudebug.records.security import Baseline
from kubectl_gpudebug.text import units
from kubectl_gpudebug.text.units import clipped


def check(evidence: Evidence) -> Iterator[Finding]:
    if baseline := evidence.latest(Baseline):
        yield from _strangers(evidence, baseline)
        yield from _faster_copies(evidence.summary, dict(baseline.bytes_per_s))
        yield from _unchecked(evidence.summary, baseline)


def _strangers(evidence: Evidence, baseline: Baseline) -> Iterator[Finding]:
    summary = evidence.summary
    kernel_approved = approver(("*",) if baseline.kernels is None else baseline.kernels)
    program_approved = approver(("*",) if baseline.programs is None else baseline.programs)
    kernels = [kernel for kernel in summary.kernels or () if kernel.named and not kernel_approved(kernel.name)]
    paths = ((origin_of(process).executable, process) for process in summary.processes if process.calls)
    programs = {path: process for path, process in paths if path and not program_approved(path)}
    if not kernels and not programs:
        return

    counts, facts = [], []
    if kernels:
        counts.append(units.counted(len(kernels), "kernel"))
        launches = units.counted(sum(kernel.count + kernel.captured for kernel in kernels), "launch", "launches")
        facts.append(f"{launches} of {kernel_labels(kernels)}")
    if programs:
        counts.append(units.counted(len(programs), "program"))
        facts.append(f"CUDA calls from {listed_once(map(clipped, programs))}")
    culprit = next(iter(programs.values())) if programs else _launcher(kernels[0].name, summary)
    why = "; ".join(facts)
    yield Finding(
        id=RULE.id,
        severity="warning",
        title=f"{' and '.join(counts)} {'is' if len(kernels) + len(programs) == 1 else 'are'} not in the baseline",
        evidence=(f"{why}; see {process_label(culprit)}", *provenance(culprit, evidence)) if culprit else (why,),
        fix="If the workload has changed on purpose, add these to the baseline file, where * stands for any text, or "
        "learn it again with --save-baseline. If not, find out who started the process.",
        subject=subject_of(culprit) if culprit else Subject(),
    )


def _launcher(name: str, summary: Summary) -> ProcessSummary | None:
    return next((p for p in summary.processes if any(kernel.name == name for kernel in p.kernels or ())), None)


def _faster_copies(summary: Summary, usual: dict[str, float]) -> Iterator[Finding]:
    for copy in summary.copies or ():
        expected = usual.get(copy.direction)
        if copy.direction == "DtoH" or expected is None or copy.bytes < LEAST_BYTES:
            continue
        if (copy.bytes_per_s or 0) > FACTOR * expected:
            yield Finding(
                id=RULE.id,
                severity="info",
                title=f"{copy.direction} copies run at {units.throughput(copy.bytes_per_s)}, far above the baseline",
                evidence=(f"The baseline has {units.throughput(expected)}",),
                fix=f"Loading a model does this. If it is the new normal, raise {copy.direction} in the baseline file.",
            )


def _unchecked(summary: Summary, baseline: Baseline) -> Iterator[Finding]:
    """Silence would read as approval."""
    kernels = summary.kernels or ()
    unnamed = [kernel for kernel in kernels if not kernel.named]
    hidden, launches = (sum(kernel.count for kernel in rows) for rows in (unnamed, kernels))
    if baseline.kernels is not None and hidden * 2 > launches:
        yield Finding(
            id=RULE.id,
            severity="info",
            title=f"{units.percent(100 * hidden / launches)} of launches could not be checked against the baseline",
            evidence=(f"Their kernels have no name: {kernel_labels(unnamed)}",),
            fix="Check that you know the files that launch them.",
        )


RULE = Rule("unapproved-kernel", Kind.RISK, check, security=True)
