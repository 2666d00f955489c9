"""--dry-run: the checks, and the container or Job that would be added."""

import json

import msgspec
import typer
import yaml

from kubectl_gpudebug.commands.options import OutputFormat
from kubectl_gpudebug.commands.progress import StderrProgress, say
from kubectl_gpudebug.commands.tracing import PodChoice, find_pod, saying_what_remains
from kubectl_gpudebug.records.control import TraceRequest


def print_dry_run(subject: PodChoice | int, request: TraceRequest, output: OutputFormat) -> None:
    if isinstance(subject, int):
        raise typer.BadParameter("--dry-run shows what would be added to a pod, and --pid adds nothing")
    found = find_pod(subject)
    trace = found.plan(request, StderrProgress())
    with saying_what_remains(trace, found.advise):
        trace.check()
    action, made = trace.preview()
    say(f"The checks passed. {action}:")
    fields = msgspec.to_builtins(made)
    if output is OutputFormat.text:
        print(yaml.safe_dump(fields, sort_keys=False), end="", flush=True)
    else:
        print(json.dumps(fields, indent=2 if output is OutputFormat.json else None), flush=True)
    say(trace.remains())
