"""A job as JSON: a summary of the whole, with its roster, its groups and each pod's own summary."""

import json
from typing import Any, TextIO

import msgspec

from kubectl_gpudebug.analysis.job.verdict import Job
from kubectl_gpudebug.views.json import summary_document


def print_job_json(job: Job, out: TextIO) -> None:
    document = _whole(job) | {"pods": [summary_document(pod) for pod in job.pods]}
    out.write(json.dumps(document, indent=2) + "\n")
    out.flush()


def print_job_ndjson(job: Job, out: TextIO) -> None:
    lines = [*(("pod", summary_document(pod)) for pod in job.pods), ("summary", _whole(job))]
    out.writelines(json.dumps({"schema": fields["schema"], "type": kind} | fields) + "\n" for kind, fields in lines)
    out.flush()


def _whole(job: Job) -> dict[str, Any]:
    extras: dict[str, Any] = msgspec.to_builtins({"job": job.roster, "groups": job.groups})
    return summary_document(job.summary) | extras
