"""--dry-run: the checks, and the container that would be added."""

import json

import msgspec
import typer
import yaml

from kubectl_gpudebug.commands.options import OutputFormat
from kubectl_gpudebug.commands.progress import say
from kubectl_gpudebug.commands.tracing import PodChoice, plan_pod_trace, saying_what_remains
from kubectl_gpudebug.records.control import TraceRequest


def print_dry_run(subject: PodChoice | int, request: TraceRequest, output: OutputFormat) -> None:
    if isinstance(subject, int):
        raise typer.BadParameter("--dry-run shows what would be added to a pod, and --pid adds nothing")
    trace = plan_pod_trace(subject, request)
    with saying_what_remains(trace):
        trace.check()
    action = "reused in" if trace.plan.reuses else "added to"
    say(f'The checks passed. This ephemeral container would be {action} pod "{trace.plan.pod.name}":')
    container = msgspec.to_builtins(trace.plan.debugger)
    if output is OutputFormat.text:
        print(yaml.safe_dump(container, sort_keys=False), end="", flush=True)
    else:
        print(json.dumps(container, indent=2 if output is OutputFormat.json else None), flush=True)
    say(trace.remains())
