"""However a trace ends, the workload is as it was and nothing of ours goes on running."""

import contextlib
import os
import select
import signal
import socket
import termios
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from tests.bed.host import run, wait_for
from tests.cluster.attaching import (
    await_no_breakpoints,
    counts,
    cue,
    debug_containers,
    exit_once_counted,
    finish,
    has_breakpoints,
    simulator_counts,
    start_cued_pod,
    started,
    tracing,
)


class Relay:
    """Forwards loopback connections until it is told to stall. From then on it keeps them open and says nothing."""

    def __init__(self, upstream):
        self._upstream = upstream
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._peers = {}
        self._stalled = threading.Event()
        self._thread = threading.Thread(target=self._forward, daemon=True)
        self._thread.start()
        self.port = self._listener.getsockname()[1]

    def stall(self):
        self._stalled.set()
        self._thread.join()

    def close(self):
        self.stall()
        for each in (self._listener, *self._peers):
            each.close()

    def _forward(self):
        while not self._stalled.is_set():
            for ready in select.select([self._listener, *self._peers], [], [], 0.1)[0]:
                if ready is self._listener:
                    near, far = ready.accept()[0], socket.create_connection(self._upstream)
                    self._peers |= {near: far, far: near}
                elif ready in self._peers and not self._pass_on(ready):
                    self._peers.pop(peer := self._peers.pop(ready)).close()
                    peer.close()

    def _pass_on(self, source):
        with contextlib.suppress(OSError):
            self._peers[source].sendall(data := source.recv(1 << 16))
            return bool(data)
        return False


@contextlib.contextmanager
def quit_key(pod, _):
    keyboard, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    with started(pod, env={"TERM": "xterm-256color"}, **streams) as client, open(keyboard, "r+b", 0) as user:
        os.close(terminal)
        screen = b""
        while b"\x1b[?1049h" not in screen:  # the alternate screen
            screen += user.read(1 << 16)
        assert has_breakpoints(pod.pids()[0])
        user.write(b"q")
        with contextlib.suppress(OSError):  # how a terminal says that its last user has gone
            while output := user.read(1 << 16):
                screen += output
        assert client.wait() == 0, screen[-2000:]
    assert b"exits by itself" in screen.rpartition(b"\x1b[?1049l")[2]
    yield


@contextlib.contextmanager
def ctrl_c(pod, _):
    with tracing(pod) as client:
        assert has_breakpoints(pod.pids()[0])
        assert finish(client, signal.SIGINT)[0]["end"]["reason"] == "stopped"
    yield


@contextlib.contextmanager
def killed_client(pod, _):
    with tracing(pod) as client:
        assert has_breakpoints(pod.pids()[0])
        client.kill()
    yield


@contextlib.contextmanager
def stalled_connection(pod, folder):
    config = yaml.safe_load(pod.namespace.cluster.kubeconfig.read_text())
    cluster = config["clusters"][0]["cluster"]
    with contextlib.closing(Relay(("127.0.0.1", urlsplit(cluster["server"]).port))) as relay:
        cluster["server"] = f"https://127.0.0.1:{relay.port}"
        (folder / "kubeconfig").write_text(yaml.safe_dump(config))
        with tracing(pod, "--kubeconfig", folder / "kubeconfig") as client:
            assert has_breakpoints(pod.pids()[0])
            relay.stall()
            summary, said = finish(client, exit_code=1)
        assert summary["end"]["reason"] == "connection-lost"
        assert "error: the connection to the agent was lost" in said
        yield  # with the relay still open, so that the agent never sees its input end


@contextlib.contextmanager
def killed_agent(pod, _):
    with tracing(pod) as client:
        assert has_breakpoints(pod.pids()[0])
        ours = pod.pids(debug_containers(pod)[0])
        agent = next(pid for pid in ours if b"kubectl_gpudebug.agent\0" in Path(f"/proc/{pid}/cmdline").read_bytes())
        os.kill(agent, signal.SIGKILL)
        summary, said = finish(client, exit_code=1)
    assert summary["end"]["reason"] == "agent-failed"
    assert "137" in said
    yield


def files_of(pid):
    root = f"/proc/{pid}/root/"
    listing = run("find", root, "-xdev", "-printf", "%P %s %C@\n").stdout.splitlines()
    # The kubelet rewrites the first, with the same text, when any container starts. The second is the node's GPUs.
    not_the_workloads = ("etc/hosts ", "run/gpusim/state ")
    return {line for line in listing if not line.startswith(not_the_workloads)} | {Path(root, "etc/hosts").read_text()}


def processes_beside(pid):
    """The PIDs in its namespace, zombies included."""
    return [entry.name for entry in Path(f"/proc/{pid}/root/proc").iterdir() if entry.name.isdigit()]


def assert_harmless(ending, namespace, folder):
    pod = start_cued_pod(namespace, ending.__name__.replace("_", "-"), spec={"restartPolicy": "Always"})
    (pid,) = pod.pids()
    files = files_of(pid)

    with ending(pod, folder):
        await_no_breakpoints(pid)
        (debugger,) = debug_containers(pod)
        ended = wait_for(
            lambda: pod.status(debugger)["state"].get("terminated"), "the debugger to end", timeout_s=180, interval_s=3
        )

    assert ended["exitCode"] == 0
    assert (pod.pids(), pod.status()["restartCount"]) == ([pid], 0)
    assert processes_beside(pid) == ["1"]
    assert files_of(pid) == files
    assert not any(totals["errors"] for totals in cue(pod).values())


@pytest.mark.timeout(400)
def test_no_ending_harms_the_workload_or_leaves_anything_running(namespace, tmp_path, subtests):
    """One test, because each ending takes over a minute of waiting, which they can share."""
    endings = (stalled_connection, killed_agent, killed_client, ctrl_c, quit_key)
    with ThreadPoolExecutor(len(endings)) as pool:
        outcomes = [pool.submit(assert_harmless, ending, namespace, tmp_path) for ending in endings]
    for ending, outcome in zip(endings, outcomes, strict=True):
        with subtests.test(ending.__name__):
            outcome.result()


@pytest.mark.parametrize(
    "spec",
    [{}, {"restartPolicy": "Always"}, {"restartPolicy": "Always", "shareProcessNamespace": True}],
    ids=["exits", "restarts", "restarts-beside-the-agent"],
)
def test_a_target_that_exits_ends_the_trace_with_the_summary_so_far(namespace, spec):
    pod = start_cued_pod(namespace, spec=spec)
    with tracing(pod, output="ndjson") as client:
        truth = simulator_counts(cue(pod))
        summary = exit_once_counted(pod, client, truth)
        said = client.stderr.read()
        assert client.wait() == 0, said
    assert summary["end"]["reason"] == "target-exited"
    assert counts(summary) == truth
    assert "the target exited" in said


def test_a_pod_that_is_deleted_ends_the_trace(namespace):
    pod = start_cued_pod(namespace)
    with tracing(pod) as client:
        namespace.kubectl("delete", "pod", pod.name, "--wait=false")
        assert finish(client)[0]["end"]["reason"] == "target-exited"
