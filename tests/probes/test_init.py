"""debug-image/gpu-debug.c, built to run a stand-in agent that does whatever the test's argument says."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.bed.host import ROOT, run, wait_for

TOO_LATE = 75
PR_SET_CHILD_SUBREAPER = 36
HOLD_ON = "print(os.getpid(), flush=True); sys.stdin.read()"
STAND_IN = f"""#!{sys.executable} -IS
import os, signal, sys
exec(sys.argv[-1])
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """Its paths are relative, so that each test has its own socket in its own folder."""
    program = tmp_path_factory.mktemp("init") / "gpu-debug"
    paths = ['-DSOCKET_PATH="socket"', '-DPYTHON="./python"']
    run("gcc", "-Os", "-static", "-Wall", "-Wextra", "-Werror", *paths, "-o", program, ROOT / "debug-image/gpu-debug.c")
    return program


@pytest.fixture
def start(program, tmp_path):
    (tmp_path / "python").write_text(STAND_IN)
    (tmp_path / "python").chmod(0o755)
    started = []

    def start(*arguments):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        started.append(subprocess.Popen([program, *arguments], cwd=tmp_path, text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.terminate()


@pytest.fixture
def waiter(start):
    return start("wait", "--idle", "1000")


@pytest.fixture
def adopt_orphans():
    """Stand where the workload would: an orphan becomes our child, and stays in /proc until we reap it."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    yield
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 0)


def test_the_waiter_ends_by_itself_when_no_agent_comes(start):
    assert start("wait", "--idle", "0.1").wait() == 0


def test_the_waiter_ends_cleanly_on_sigterm(start, tmp_path):
    waiter = start("wait", "--idle", "1000")
    wait_for((tmp_path / "socket").exists, "the waiter to start")
    waiter.terminate()
    assert waiter.wait() == 0


def test_the_waiter_stays_until_the_last_agent_has_gone(start):
    first, second = start("agent", HOLD_ON), start("agent", HOLD_ON)
    waiter = start("wait", "--idle", "0.5")
    assert first.stdout.readline()
    assert second.stdout.readline()

    first.communicate()
    with pytest.raises(subprocess.TimeoutExpired):
        waiter.wait(1.5)
    second.communicate()
    assert waiter.wait() == 0


def test_an_agent_that_comes_too_late_is_turned_away(start):
    start("wait", "--idle", "0.1").wait()
    agent = start("agent", "print('ran')")
    output, complaint = agent.communicate()
    assert (agent.returncode, output) == (TOO_LATE, "")
    assert "attach again" in complaint


@pytest.mark.parametrize("delay_s", [0.09, 0.097, 0.1, 0.103])
def test_an_agent_that_races_the_timeout_either_keeps_the_waiter_or_never_runs(start, tmp_path, delay_s):
    waiter = start("wait", "--idle", "0.1")
    wait_for((tmp_path / "socket").exists, "the waiter to start", interval_s=0.001)
    time.sleep(delay_s)  # aims at the end of the wait; a miss still has to pass
    agent = start("agent", HOLD_ON)

    if agent.stdout.readline():
        with pytest.raises(subprocess.TimeoutExpired):
            waiter.wait(0.5)
    else:
        assert (agent.wait(), waiter.wait()) == (TOO_LATE, 0)


@pytest.mark.usefixtures("waiter")
def test_the_agent_gets_its_arguments_and_streams_and_gives_its_status(start):
    code = "print(sys.argv[1:-1], input()); sys.exit(7)"
    agent = start("agent", "--flag", "two words", code)
    output, _ = agent.communicate("hello\n")
    assert output == "['-I', '-m', 'kubectl_gpudebug.agent', '--flag', 'two words'] hello\n"
    assert agent.returncode == 7


@pytest.mark.usefixtures("waiter")
def test_the_agent_is_the_first_oom_victim(start):
    assert start("agent", "print(open('/proc/self/oom_score_adj').read())").communicate()[0].strip() == "1000"


@pytest.mark.usefixtures("waiter")
def test_sigterm_reaches_the_agent(start):
    agent = start("agent", f"signal.signal(signal.SIGTERM, lambda *_: os._exit(9)); {HOLD_ON}")
    agent.stdout.readline()
    agent.terminate()
    assert agent.wait() == 9


@pytest.mark.usefixtures("adopt_orphans", "waiter")
@pytest.mark.parametrize("victims", ["agent", "caller", "caller agent"])
def test_no_descendant_outlives_a_killed_agent_or_is_left_to_the_workload(start, victims):
    code = """
for generation in range(4):
    open("/proc/self/comm", "w").write("a) S 1 (b")
    print(os.getpid(), flush=True)
    if generation == 3 or os.fork():
        signal.pause()
    os.setsid()
"""
    caller = start("agent", code)
    descendants = [int(caller.stdout.readline()) for _ in range(4)]

    for victim in victims.split():
        with contextlib.suppress(ProcessLookupError):
            os.kill(caller.pid if victim == "caller" else descendants[0], signal.SIGKILL)

    assert caller.wait() in (128 + signal.SIGKILL, -signal.SIGKILL)
    wait_for(lambda: not any(Path(f"/proc/{pid}").exists() for pid in descendants), "them to be reaped", timeout_s=20)


@pytest.mark.usefixtures("adopt_orphans", "waiter")
def test_the_waiter_reaps_the_agent_of_a_killed_supervisor(start):
    caller = start("agent", f"print(os.getppid()); {HOLD_ON}")
    supervisor, agent = int(caller.stdout.readline()), int(caller.stdout.readline())

    os.kill(supervisor, signal.SIGKILL)

    assert caller.wait() == 128 + signal.SIGKILL
    wait_for(lambda: not Path(f"/proc/{agent}").exists(), "the agent to be reaped", timeout_s=20)


@pytest.mark.parametrize("arguments", [[], ["sleep"], ["wait", "--idle"], ["wait", "--idle", "5m"], ["wait", "-1"]])
def test_wrong_usage_is_explained(start, arguments):
    process = start(*arguments)
    assert process.communicate()[1].startswith("usage:")
    assert process.returncode == 2
