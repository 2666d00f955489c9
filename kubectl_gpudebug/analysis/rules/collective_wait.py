"""The ranks in one pod wait for one of them, or for the network."""

from collections.abc import Iterator

from kubectl_gpudebug.analysis.diagnosis import LEAST_DURATION_S
from kubectl_gpudebug.analysis.evidence import Evidence, Kind, Rule
from kubectl_gpudebug.analysis.job import wait as job_wait
from kubectl_gpudebug.analysis.job.ranks import ranks_of
from kubectl_gpudebug.analysis.summary import Finding


def check(evidence: Evidence) -> Iterator[Finding]:
    summary = evidence.summary
    if summary.duration_s >= LEAST_DURATION_S and (wait := job_wait.find_wait(ranks_of(summary))):
        yield wait.finding


RULE = Rule(job_wait.ID, Kind.FAULT, check, supersedes=job_wait.SYMPTOMS, excuses=True)
