"""Whom ranks wait for, judged from their summaries."""

import pytest
from msgspec.structs import replace

from kubectl_gpudebug.analysis.job.verdict import is_lone_rank
from kubectl_gpudebug.analysis.model.evidence import Evidence
from kubectl_gpudebug.analysis.model.time_split import ProcessPace
from kubectl_gpudebug.analysis.rules.faults.collective_wait import check
from tests.unit.jobs import blocked, calls, pod, rank, stuck

SOCKET = {"transports": ("socket",)}


def wait_in(*ranks, **host):
    return next(check(Evidence(pod(0, *ranks, **host))), None)


def test_the_rank_outside_cuda_is_named_with_its_line_and_the_transport():
    finding = wait_in(blocked(0, transports=("infiniband",)), stuck(1), blocked(2))

    assert (finding.severity, finding.title) == ("critical", "2 ranks wait for rank 1 (pod worker-0, node node-0)")
    assert "train.py:88 (load_batch)" in finding.evidence[0]
    assert finding.evidence[1].endswith("Transport: infiniband")


@pytest.mark.parametrize(("quiet_s", "severity"), [(4, None), (6, "warning"), (11, "critical")])
def test_a_short_pause_is_nothing_and_a_long_one_is_critical(quiet_s, severity):
    finding = wait_in(rank(0, quiet_s=quiet_s, waiting_in="cuStreamSynchronize"), rank(1, 88, quiet_s=quiet_s))
    assert (finding and finding.severity) == severity


@pytest.mark.parametrize(
    ("duration_s", "traced_s", "quiet_s", "found"),
    [(6, 4, 4, True), (6, 6, 4, False), (6, 4, 3, False), (30, 4, 4, False)],
)
def test_the_time_that_attaching_took_does_not_hide_a_stuck_rank(duration_s, traced_s, quiet_s, found):
    seen = {"quiet_s": quiet_s, "calls": (), "pace": ProcessPace(traced_s=traced_s)}
    summary = replace(pod(0, rank(0, 100, **seen), rank(1, 0, **seen)), duration_s=duration_s)

    assert [each.subject.rank for each in check(Evidence(summary))] == ([1] if found else [])


def test_without_nvml_the_stacks_tell_who_waits():
    finding = wait_in(rank(0, None, quiet_s=15, at="synchronize"), rank(1, None, quiet_s=15, at="load_batch"))
    assert "for rank 1" in finding.title


def test_waiting_for_a_checkpoint_is_information():
    assert wait_in(stuck(0, "save"), blocked(1), disk_written_bytes_per_s=400e6).severity == "info"


def test_a_rank_that_exited_is_named_unless_it_was_restarted():
    assert "exited" in wait_in(blocked(0), rank(1, 0, exited=True)).evidence[0]
    assert wait_in(blocked(0), rank(1, 0, exited=True), blocked(1)) is None


def test_the_one_rank_that_waits_elsewhere_is_named():
    assert "rank 2" in wait_in(blocked(0), blocked(1), blocked(2, at="barrier")).title


def test_a_slow_rank_costs_the_gap_to_its_peers():
    finding = wait_in(rank(0), rank(1, 99), rank(2, 58, at="load_batch"))
    assert (finding.cost_pct, "for rank 2" in finding.title) == (40, True)
    assert "(load_batch)" in finding.fix


def test_ranks_on_one_gpu_are_compared_by_their_time_in_calls():
    finding = wait_in(rank(0, gpu="GPU-0"), rank(1, gpu="GPU-0", calls=calls(in_cuda_pct=30)))
    assert (finding.cost_pct, "for rank 1" in finding.title) == (pytest.approx(60), True)


def test_a_statically_linked_nccl_is_known_by_its_kernels():
    kernel = replace(pod(0, rank(0)).kernels[0], name="ncclDevKernel_AllReduce_Sum_f32_RING_LL", per_s=10.0)
    static = {"calls": calls(0), "kernels": (kernel,)}
    assert "for rank 1" in wait_in(rank(0, **static), rank(1, 50, **static)).title


def test_alike_ranks_whose_collectives_fill_a_link_wait_for_the_network():
    finding = wait_in(rank(0, **SOCKET), rank(1, **SOCKET), network_sent_bytes_per_s=1.15e9)
    assert "TCP sockets" in finding.title
    assert "10 Gbit/s" in finding.evidence[0]


@pytest.mark.parametrize(
    ("fields", "sent"),
    [
        (SOCKET, 600e6),
        (SOCKET, None),
        ({"transports": ("infiniband",)}, 1.15e9),
        (SOCKET | {"calls": calls(bytes_per_s=1e6)}, 1.15e9),
        (SOCKET | {"calls": calls(in_cuda_pct=20)}, 1.15e9),
    ],
    ids=["room on the link", "traffic unknown", "RDMA", "other traffic", "not waiting"],
)
def test_the_network_is_not_blamed_without_every_sign(fields, sent):
    assert wait_in(rank(0, **fields), rank(1, **fields), network_sent_bytes_per_s=sent) is None


NOBODY_WAITS = {
    "healthy": [rank(0), rank(1, 97), rank(2, 90)],
    "rank 0 logs while its GPU works": [rank(0, calls=calls(in_cuda_pct=30)), rank(1)],
    "all are starved": [rank(0, 60), rank(1, 40)],
    "most are starved": [rank(0, 40), rank(1, 42), rank(2, 95)],
    "not in step": [rank(0), rank(1, 40, calls=calls(4))],
    "no collectives": [rank(0, calls=calls(0)), rank(1, 40, calls=calls(0))],
    "all hung alike": [blocked(0), blocked(1)],
    "alone": [blocked(0)],
    "a quiet server": [stuck(0, "select"), stuck(1, "dequeue")],
    "a server whose workers wait in a broadcast": [stuck(0, "/usr/lib/python3/asyncio/base_events.py:run"), blocked(1)],
    "unrelated processes": [blocked(None, gpu="a"), stuck(None, gpu="b")],
    "not traced": [blocked(0), stuck(1, calls=None)],
    "a loader's worker": [blocked(0), blocked(1), stuck(1, gpu_uuids=(), gpu="none")],
    "a helper with a context": [blocked(0), stuck(1, gpu_memory_used_bytes=300 << 20), blocked(1)],
    "a launcher": [blocked(8), blocked(9), stuck(1, gpu_uuids=(), command="python /usr/bin/torchrun train.py")],
}


@pytest.mark.parametrize("case", NOBODY_WAITS)
def test_no_straggler_is_made_up(case):
    assert wait_in(*NOBODY_WAITS[case]) is None


def test_only_a_pod_whose_peers_are_elsewhere_gets_the_hint():
    assert is_lone_rank(pod(0, rank(0)))
    assert is_lone_rank(pod(1, blocked(8), blocked(9)))
    assert not is_lone_rank(pod(0, rank(0), rank(1)))
    assert not is_lone_rank(pod(0, rank(0, calls=calls(0))))


def test_a_neighbours_load_does_not_make_a_stuck_rank_look_as_if_it_waited():
    process, gpu = stuck(1)
    shared = replace(gpu, utilization_pct=100, others_utilization_pct=100)

    assert "for rank 1" in wait_in(blocked(0), (process, shared)).title
