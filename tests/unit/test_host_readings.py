"""What the agent reads of the host, from fixture trees and from processes that the tests start."""

import contextlib
import hashlib
import os
import subprocess
import sys
import threading
import time

import pytest

from kubectl_gpudebug.agent.cgroup import CpuThrottling, find_cgroup
from kubectl_gpudebug.agent.discovery import read_status
from kubectl_gpudebug.agent.host import file_reader, network, threads
from kubectl_gpudebug.agent.host.digests import Digests
from kubectl_gpudebug.agent.host.origin import transports
from kubectl_gpudebug.agent.host.process_tree import Inherited, Member, ProcessTree
from kubectl_gpudebug.agent.host.quota import Quota, QuotaUse, locate
from kubectl_gpudebug.agent.host.sampler import HostSampler
from kubectl_gpudebug.records.host import Connection, HostSample
from kubectl_gpudebug.records.totals import Interval
from tests.bed.host import wait_for

POD, MAIN, DEBUGGER = "kubepods/pod1", "kubepods/pod1/main", "kubepods/pod1/debugger"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and O_PATH")


class Node:
    def __init__(self, root, version):
        self.root, self.version = root, version
        for name in (POD, MAIN, DEBUGGER):
            self.set(name)
        self.process("self", f"/{DEBUGGER}", "/")
        self.process("7", f"/{MAIN}", f"/{MAIN}")

    def process(self, pid, cgroup, mounted):
        directory = self.root / "proc" / pid
        directory.mkdir(parents=True, exist_ok=True)
        hierarchy, kind = (
            ("3:cpu,cpuacct", "cgroup cgroup rw,cpu,cpuacct") if self.version == 1 else ("0:", "cgroup2 c rw")
        )
        (directory / "cgroup").write_text(f"{hierarchy}:{cgroup}\n")
        (directory / "mountinfo").write_text(f"30 20 0:26 {mounted} /cgroup rw - {kind}\n")

    def set(self, name, cores=None, used_ms=0, periods=0, throttled=0, throttled_ms=0):
        stat = f"nr_periods {periods}\nnr_throttled {throttled}\n"
        if self.version == 1:
            files = {"cpu.cfs_quota_us": int(cores * 50_000) if cores else -1, "cpu.cfs_period_us": 50_000}
            files |= {"cpuacct.usage": used_ms * 10**6, "cpu.stat": f"{stat}throttled_time {throttled_ms * 10**6}\n"}
        else:
            files = {"cpu.max": f"{int(cores * 50_000) if cores else 'max'} 50000"}
            files["cpu.stat"] = f"usage_usec {used_ms * 1000}\n{stat}throttled_usec {throttled_ms * 1000}\n"
        directory = self.root / "cgroup" / name
        directory.mkdir(parents=True, exist_ok=True)
        for file, value in files.items():
            (directory / file).write_text(f"{value}\n")

    def quota(self):
        def own(controller):
            return find_cgroup(controller, self.root / "proc/self", self.root)

        return Quota(*(locate(name, self.root / "proc/7", own) for name in ("cpu", "cpuacct")), own("cpu"))


@pytest.fixture(params=[1, 2], ids=["v1", "v2"])
def node(request, tmp_path):
    return Node(tmp_path, request.param)


def test_the_quota_is_the_targets_and_not_the_agents(node):
    node.set(DEBUGGER, 0.1, 5, 10, 10, 900)
    node.set(POD, 3)
    node.set(MAIN, 2, 1000, 100, 40, 70)
    quota = node.quota()
    node.set(DEBUGGER, 0.1, 55, 15, 15, 1900)
    node.set(MAIN, 2, 1900, 105, 43, 270)
    assert quota.read() == QuotaUse(2, 900_000_000, CpuThrottling(5, 3, 200_000_000), shared_ran_out=False)


def test_a_pod_that_runs_out_first_is_seen_and_the_agent_owns_up_to_its_part(node):
    node.set(POD, 2)
    node.set(MAIN, 4)
    quota = node.quota()
    node.set(POD, 2, 1000, 5, 4, 80)
    node.set(MAIN, 4, 950, 5)
    assert quota.read() == QuotaUse(2, 950_000_000, CpuThrottling(5, 4, 80_000_000), shared_ran_out=True)


def test_without_a_limit_throttling_is_unknown_until_the_pod_is_resized(node):
    quota = node.quota()
    node.set(MAIN, None, 30)
    assert quota.read() == QuotaUse(None, 30_000_000, None)
    node.set(MAIN, 1.5, 30)
    assert quota.read().limit_cores == 1.5


def test_from_a_cgroup_namespace_the_target_is_found_through_its_own_mounts(node):
    node.process("self", "/", "/")
    node.process("7", "/../main", "/../main")
    (node.root / "proc/7/root").mkdir()
    (node.root / "proc/7/root/cgroup").symlink_to(node.root / "cgroup" / MAIN)
    node.set(MAIN, 2.5)
    assert node.quota().read().limit_cores == 2.5


def test_a_container_that_has_gone_gives_no_figures(node):
    node.set(MAIN, 2)
    quota = node.quota()
    for file in (node.root / "cgroup" / MAIN).iterdir():
        file.unlink()
    assert quota.read() == QuotaUse()


def member(parent, cpu_ns=0, children_cpu_ns=0, written_bytes=0, started=1):
    return Member("name", parent, started, 1, cpu_ns, Inherited(children_cpu_ns, 0, written_bytes))


def test_a_child_is_not_counted_again_when_it_is_reaped():
    tree = ProcessTree({1: member(0), 2: member(1, 50, written_bytes=700), 3: member(2, 20)})
    assert tree.changes({1: member(0)})[1].inherited == Inherited(), "dead, and not yet reaped"
    assert tree.changes({1: member(0, 0, 75, 1000)})[1].inherited == Inherited(5, 0, 300)
    assert tree.changes({1: member(0, 0, 85, 1000)})[1].inherited == Inherited(10, 0, 0)


def test_a_reused_pid_starts_from_nothing():
    assert ProcessTree({5: member(0, 900)}).changes({5: member(0, 30, started=2)})[5].cpu_ns == 30


def test_traffic_leaves_out_the_loopback():
    table = b"Inter-| Receive\n face |bytes\n    lo: 9 1 0 0 0 0 0 0 9 1\n  eth0:123456789012 1 0 0 0 0 0 0 77 1\n"
    assert network.parse_traffic(table) == {b"eth0": (123456789012, 77)}


def sockets(*rows):
    lines = (
        f"0: {local} {peer} {state} 0:0 0:0 0 0 0 {inode} 1 0" for inode, (local, peer, state) in enumerate(rows, 1)
    )
    return dict(network.parse_sockets("\n".join(["heading", *lines, "9: cut sho"]).encode()))


def test_a_servers_clients_do_not_crowd_out_its_own_connections():
    table = sockets(
        ("00000000:1F40", "00000000:0000", "0A"),
        *(("0200000A:1F40", f"{client:04X}010A:C000", "01") for client in range(2000)),
        ("0200000A:D001", "057100CB:0D05", "01"),
        ("0200000A:D002", "057100CB:0D05", "01"),
        ("0200000A:D003", "067100CB:0D05", "06"),
        ("0" * 32 + ":D004", "0000000000000000FFFF0000077100CB:01BB", "01"),
        ("0" * 32 + ":D005", "B80D0120000000000000000001000000:01BB", "01"),
    )
    found = network.connections(table.values(), table)
    assert found[:4] == (
        Connection("203.0.113.5", 3333, 2),
        Connection("203.0.113.7", 443),
        Connection("2001:db8::1", 443),
        Connection("10.1.0.0", 8000, inbound=True),
    )
    assert (len(found), network.listening_ports(table.values())) == (network.MAX_LISTED, (8000,))


def test_ranks_of_one_pod_do_not_reach_another_host():
    own = [("0200000A:D001", "0200000A:733C", "01"), ("0100007F:D001", "0200007F:733C", "01")]
    assert not network.reaches_another_host(sockets(*own).values())
    assert network.reaches_another_host(sockets(*own, ("0200000A:D001", "0300000A:733C", "01")).values())


NCCL, SHM = b"7f-80 r-xp 0 0:1 5 /lib/libnccl.so.2\n", b"7f-80 rw-s 0 0:1 5 /dev/shm/nccl-a1b2 (deleted)\n"


@pytest.mark.parametrize(
    ("device", "maps", "remote", "expected"),
    [
        ("uverbs0", NCCL + SHM, True, ("infiniband", "shared-memory")),
        ("uverbs1", NCCL, True, ("efa",)),
        ("uverbs9", b" /opt/libfabric.so.1\n /lib/libefa.so.1\n", True, ("efa",)),
        ("rdma_cm", NCCL, True, ("socket",)),
        ("rdma_cm", NCCL + SHM, False, ("shared-memory",)),
        ("rdma_cm", b"", True, ()),
    ],
)
def test_transports_follow_from_what_is_open_and_mapped(tmp_path, device, maps, remote, expected):
    for name, driver in (("uverbs0", "mlx5_core"), ("uverbs1", "efa")):
        (tmp_path / name / "device").mkdir(parents=True)
        (tmp_path / name / "device/driver").symlink_to(f"../../bus/pci/drivers/{driver}")
    assert transports([f"/dev/infiniband/{device}"], maps, remote, tmp_path) == expected


@on_linux
def test_a_file_is_hashed_within_an_allowance_and_only_once(tmp_path):
    content = os.urandom(3 << 19)
    (tmp_path / "program").write_bytes(content)
    digests, results = Digests(), []
    for allowance_bytes in (1 << 20, 1 << 20, 0):
        digests.allowance_bytes = allowance_bytes
        results.append(digests.of(str(tmp_path / "program")))
    assert results == [None, *[hashlib.sha256(content).hexdigest()] * 2]


@on_linux
def test_only_regular_files_are_hashed(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    digests = Digests()
    digests.allowance_bytes = 1 << 20
    assert [digests.of(str(path)) for path in (tmp_path / "pipe", tmp_path, tmp_path / "gone")] == [None] * 3


@contextlib.contextmanager
def sleeper(thread_count):
    script = f"""
import _thread, time
for _ in range({thread_count - 1}):
    _thread.start_new_thread(time.sleep, (600,))
print("ready", flush=True)
time.sleep(600)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            yield process
        finally:
            process.kill()


def started_sampler(pid):
    """It, and a function that takes a sample."""
    status = read_status(pid)
    sampler = HostSampler([status], container=False)
    sampler.start([status], {1: status}, time.monotonic_ns())
    return sampler, lambda: list(sampler.sample([status], {1: status}, Interval(0, 0), time.monotonic_ns()))


@on_linux
def test_a_sample_reads_a_fixed_number_of_threads_and_samplers_do_not_mix(monkeypatch):
    reads, read_times = [], threads._read_times
    monkeypatch.setattr(threads, "_read_times", lambda *ids: reads.append(ids) or read_times(*ids))
    with sleeper(3 * threads.VISITS_PER_SAMPLE) as large, sleeper(2) as small:
        (first, sample_large), (second, sample_small) = started_sampler(large.pid), started_sampler(small.pid)
        reads.clear()
        samples = [sample_large()[-1] for _ in range(3)]
        assert len(reads) <= 3 * (threads.VISITS_PER_SAMPLE + 8)
        assert [sample.run_queue_ns is None for sample in samples] == [True, True, False]
        assert (samples[0].thread_count, sample_small()[-1].thread_count) == (3 * threads.VISITS_PER_SAMPLE, 2)
        first.close()
        second.close()
    assert not any(isinstance(record, HostSample) for record in sample_small())


@on_linux
def test_a_filesystem_that_stops_answering_costs_only_its_own_figure(monkeypatch):
    answering, stuck = threading.Event(), threading.Event()
    with sleeper(1) as program:
        sampler, sample = started_sampler(program.pid)
        wait_for(lambda: sample()[-1].shm_total_bytes, "the size of /dev/shm")
        monkeypatch.setattr(file_reader, "_read_shm_bytes", lambda _: stuck.set() or (answering.wait(60) and None))
        wait_for(lambda: sample() and stuck.is_set(), "the thread to stick")
        last = [sample()[-1] for _ in range(12)][-1]
        assert (last.shm_total_bytes, last.thread_count) == (None, 1)
        answering.set()
        sampler.close()
