"""Stdout on a full disk. Each case needs a process of its own, for the flush at exit."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")

# A trace that goes on until it is stopped.
_LIVE = """
from kubectl_gpudebug.commands import main, tracing
from kubectl_gpudebug.records.trace import TraceEnd
from tests.unit.traces import training

class Session:
    stopped = False
    def __init__(self, *_, **__): pass
    def __enter__(self): return self
    def __exit__(self, *_): pass
    def is_overdue(self): return False
    def stop(self): self.stopped = True
    def __iter__(self):
        yield from training(3)
        yield TraceEnd("stopped" if self.stopped else "duration")

tracing.Session, tracing.start_local_agent = Session, lambda: None
main.main()
"""


def to_a_full_disk(*arguments):
    with open("/dev/full", "w") as full:
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
        done = subprocess.run([sys.executable, *arguments], stdout=full, stderr=subprocess.PIPE, env=environment)
    said = done.stderr.decode()
    assert done.returncode == 1, said
    assert said.splitlines()[-2] == "error: cannot write to stdout: No space left on device"
    return said


@pytest.mark.parametrize("arguments", ["--version", "--help", "monitor dashboard"])
def test_a_command_says_that_stdout_is_full(arguments):
    assert len(to_a_full_disk("-m", "kubectl_gpudebug", *arguments.split()).splitlines()) == 2


@pytest.mark.parametrize(("output", "kept"), [("json", '"verdict":'), ("ndjson", '"end":{"reason":"stopped"')])
def test_a_live_trace_ends_in_order_and_its_results_go_to_stderr(output, kept, tmp_path):
    said = to_a_full_disk("-c", _LIVE, "attach", "--pid", "1", "-o", output, "--record", tmp_path / "run")

    assert kept in said
    assert "Recorded to" in said
