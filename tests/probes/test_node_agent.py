"""The node's agent on real probes. Its "containers" are processes that the test starts, so it sees no others."""

import threading
from collections import defaultdict
from pathlib import Path

import pytest

from kubectl_gpudebug.agent.node import agent
from kubectl_gpudebug.agent.node.containers import Container, Names
from kubectl_gpudebug.agent.nvml.messages import DeviceNode
from kubectl_gpudebug.agent.survey import surveyor
from kubectl_gpudebug.analysis.catalog.cuda_functions import APIS
from kubectl_gpudebug.records.totals import Interval
from kubectl_gpudebug.records.trace import BlindSpot, Process, TraceStart
from tests.bed.host import wait_for
from tests.gpusim.workload import Workload


class Sink(list):
    closed = broken = False

    def add(self, record):
        if self.broken:
            raise ValueError("a fault in one container's figures")
        self.append(record)

    def close(self):
        self.closed = True

    def all(self, kind):
        return [record for record in self if isinstance(record, kind)]

    @property
    def launches(self):
        calls = (call for each in self.all(Interval) for process in each.processes for call in process.calls)
        return sum(call.count for call in calls if APIS[call.api].name == "cuLaunchKernel")


class Node:
    def __init__(self, **options):
        self.running = {}
        self.sinks = defaultdict(list)
        self.agent = agent.NodeAgent(agent.NodeOptions(**options), self.running.copy, self._open)

    def _open(self, target):
        self.sinks[target.pod].append(sink := Sink())
        return sink

    def add(self, pod, workload, namespace="ml"):
        self.running[pod] = Container(pod, Names(namespace, pod, "uid", "main"), (workload.pid,))

    def traced(self, pod):
        def live():
            return next((sink for sink in self.sinks[pod] if sink.all(TraceStart) and not sink.closed), None)

        return wait_for(live, f"{pod} to be traced")


@pytest.fixture
def node(monkeypatch, tmp_path):
    monkeypatch.setattr(agent, "_devices_of", lambda _: (DeviceNode("nvidiactl", 195, 255),))
    node, stopped = Node(skip_namespaces={"skipped"}, nvml_directory=str(tmp_path)), threading.Event()
    thread = threading.Thread(target=node.agent.run, args=(stopped,))
    thread.start()
    yield node
    stopped.set()
    thread.join()


def test_a_container_that_fails_or_is_stuck_costs_the_others_nothing(node, monkeypatch):
    with Workload() as good, Workload() as bad, Workload() as skipped:
        node.add("good", good)
        node.add("bad", bad)
        node.add("skipped", skipped, namespace="skipped")
        kept, failing = node.traced("good"), node.traced("bad")

        failing.broken = True
        good.call("cuLaunchKernel", 100)
        wait_for(lambda: failing.closed, "the failing sink to be closed")
        again = node.traced("bad")
        bad.call("cuLaunchKernel", 7)
        wait_for(lambda: (kept.launches, again.launches) == (100, 7), "each container's own calls")
        assert "skipped" not in node.sinks
        wait_for(lambda: any("--nvml-directory" in spot.text for spot in kept.all(BlindSpot)), "word of NVML")

        freed, stuck_pids, read_status = threading.Event(), {bad.pid}, surveyor.read_status
        monkeypatch.setattr(
            surveyor, "read_status", lambda pid, _: (pid not in stuck_pids or freed.wait()) and read_status(pid)
        )
        clock = agent.time.monotonic
        try:
            (stuck,) = (each for each in node.agent._traces() if each.container.id == "bad")
            wait_for(lambda: clock() - stuck.beat_s > 1.5, "it to be stuck")
            wait_for(lambda: setattr(stuck, "beat_s", clock() - agent.STUCK_S) or again.closed, "its sink to be closed")
            good.call("cuLaunchKernel", 50)
            wait_for(lambda: kept.launches == 150, "the other to count on")
            assert node.agent.healthy()

            stuck_pids.add(good.pid)
            monkeypatch.setattr(agent, "STUCK_S", 1.0)
            wait_for(lambda: not node.agent.healthy(), "ill health once all are stuck")
        finally:
            freed.set()

    node.running.clear()
    probes = node.agent._shared.probes
    maps = probes.program.totals, probes.program.details, probes.program.threads

    def left_in_maps():
        with probes.slots.totals._lock, probes.slots.details._lock, probes.slots.threads._lock:
            return [key for each in maps for key, _ in each.items() if any(key[:2])]  # slot 0 is the calibration's

    wait_for(lambda: not left_in_maps(), "the maps to be emptied")
    assert probes.program.events.drain() == b""


def test_the_monitor_probes_no_worker_and_heeds_a_ban_on_return_probes(node):
    with Workload() as parent:
        worker, rank = parent.fork(), parent.fork()
        rank.initialise()
        pids = parent.pid, worker.pid, rank.pid
        node.running["pod"] = Container("pod", Names("ml", "pod", "uid", "main"), pids, return_probes=False)
        sink = node.traced("pod")
        rank.call("cuLaunchKernel", 4)
        wait_for(lambda: sink.launches == 4, "the rank's calls")
        assert "[uprobes" not in Path(f"/proc/{rank.pid}/maps").read_text()  # a return probe needs that page
        for child in (worker, rank):
            child.exit()

    assert {process.pid for process in sink.all(Process)} == {parent.pid, rank.pid}
    assert not sink.all(TraceStart)[0].return_probes
