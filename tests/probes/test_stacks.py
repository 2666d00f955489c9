"""The stack watcher, with the real py-spy on real processes, and with stand-ins for a py-spy that misbehaves."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest

from kubectl_gpudebug.agent.discovery import read_status
from kubectl_gpudebug.agent.stacks import watcher
from kubectl_gpudebug.agent.stacks.parsing import parse
from kubectl_gpudebug.agent.stacks.spy import Spy, SpyError, find_py_spy
from kubectl_gpudebug.records.framing import encode
from kubectl_gpudebug.records.stacks import MAX_FRAMES, MAX_TEXT, MAX_THREADS, StackSamples
from kubectl_gpudebug.records.trace import BlindSpot
from tests.bed.host import wait_for

ASLEEP = """import time
def wait(password):
    print(flush=True); time.sleep(600)
wait("hunter" + str(2))
"""
SPRAWLING = """import threading, time
def down(depth, then): down(depth - 1, then) if depth else then()
down.__code__ = down.__code__.replace(co_filename="/" + "x" * 300, co_name="y" * 300, co_qualname="y" * 300)
for _ in range(260): threading.Thread(target=down, args=(1, lambda: time.sleep(600)), daemon=True).start()
down(500, lambda: (print(flush=True), time.sleep(600)))
"""


@pytest.fixture
def start():
    with ExitStack() as children:

        def start(script, program=sys.executable):
            child = children.enter_context(subprocess.Popen([program, "-c", script], stdout=subprocess.PIPE))
            children.callback(child.kill)
            child.stdout.readline()
            wait_for(lambda: "State:\tS" in Path(f"/proc/{child.pid}/status").read_text(), "it to sleep")
            return child.pid

        yield start


def watch(pids, until):
    records = []
    with closing(watcher.StackWatcher(records.append)) as stacks:
        stacks.watch({id: read_status(pid) for id, pid in enumerate(pids, 1)})
        wait_for(lambda: until(records[:]), "the stacks", timeout_s=60, interval_s=0.05)
    return records


def stand_in(tmp_path, script):
    (program := tmp_path / "py-spy").write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    return str(program)


def wakeups(pid):
    return re.findall(r"ctxt_switches:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())


def test_the_target_is_never_woken_or_stopped_and_its_variables_are_not_read(start):
    pid = start(ASLEEP)
    time.sleep(0.1)
    before, began_ns = wakeups(pid), time.monotonic_ns()
    records = watch([pid], lambda records: len(records) >= 3)

    assert wakeups(pid) == before
    [thread] = records[0].threads
    assert (thread.tid, [(frame.line, frame.function) for frame in thread.frames]) == (
        pid,
        [(3, "wait"), (4, "<module>")],
    )
    assert began_ns < thread.at_ns < time.monotonic_ns()
    assert b"hunter2" not in encode(records[0])
    # A stop would have shown.
    subprocess.run([find_py_spy(), "dump", "--pid", str(pid)], check=True, capture_output=True)
    assert wakeups(pid) != before


def test_python_processes_take_turns_and_another_program_is_no_blind_spot(start):
    pids = [start("echo; exec sleep 600", "sh"), start(ASLEEP), start(ASLEEP)]
    records = watch(pids, lambda records: len(records) >= 4)

    assert all(isinstance(record, StackSamples) for record in records)
    assert [record.process for record in records[:4]] == [2, 3, 2, 3]


def test_a_sprawling_process_gives_a_bounded_record_that_keeps_both_ends_of_the_stack(start):
    pid = start(SPRAWLING)
    sample = parse(Spy(find_py_spy(), time_limit_s=60).dump(pid), 1, pid)

    main = sample.threads[0]
    assert (len(sample.threads), main.tid, len(main.frames)) == (MAX_THREADS, pid, MAX_FRAMES)
    assert (main.frames[0].function, main.frames[-1].function) == ("<lambda>", "<module>")
    assert (len(main.frames[1].file), len(main.frames[1].function)) == (MAX_TEXT, MAX_TEXT)
    assert {thread.tid for thread in sample.threads} <= set(map(int, os.listdir(f"/proc/{pid}/task")))


@pytest.mark.parametrize(
    ("script", "words"),
    [(None, "py-spy is not installed"), ("echo 'Error: Unsupported version of Python: 3.99' >&2", "3.99")],
)
def test_stacks_that_cannot_be_read_are_a_blind_spot(start, tmp_path, monkeypatch, script, words):
    monkeypatch.setattr(watcher, "find_py_spy", lambda: script and stand_in(tmp_path, script))
    [spot] = watch([start(ASLEEP)], bool)

    assert isinstance(spot, BlindSpot)
    assert words in spot.text


@pytest.mark.parametrize(
    ("script", "limit_s", "words"),
    [
        ("exec /bin/sleep 600", 1, "no answer"),
        ("exec /usr/bin/yes", 60, "more than 2 MiB"),
        ("""printf '[{"frames": 3}]'""", 60, "no stacks"),
        ("""printf '[{"frames": [{"name": "\\377", "filename": "", "line": 1}]}]'""", 60, "no stacks"),
        (f"echo '{json.dumps([{'frames': []}])}'", 60, "no thread"),
    ],
)
def test_a_py_spy_that_hangs_floods_or_babbles_is_ended_and_reported(tmp_path, script, limit_s, words):
    spy = Spy(stand_in(tmp_path, f"echo $$ > {tmp_path}/pid; {script}"), limit_s)
    with pytest.raises(SpyError, match=words):
        parse(spy.dump(os.getpid()), 1, 1)

    assert not Path("/proc", (tmp_path / "pid").read_text().strip()).exists()


def test_a_py_spy_that_cannot_be_killed_gets_no_company(tmp_path, monkeypatch):
    spy = Spy(stand_in(tmp_path, 'test "$5" = 1 && exec /bin/sleep 600'), 0.1)
    stuck = []
    with monkeypatch.context() as patch:
        patch.setattr(subprocess.Popen, "kill", lambda child: stuck.append(child))
        try:
            for words in ("no answer", "stuck in the kernel"):
                with pytest.raises(SpyError, match=words):
                    spy.dump(1)
            with suppress(SpyError):
                spy.dump(2)
        finally:
            for child in stuck:
                child.terminate()
                child.wait()

    assert [child.args[-1] for child in stuck] == ["1", "2"]
    with pytest.raises(SpyError, match="no answer"):
        spy.dump(1)
