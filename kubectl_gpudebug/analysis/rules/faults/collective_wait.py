"""Whom a job's ranks wait for, within one pod or across many.

A collective returns at once, and its kernel counts as utilisation while it waits. So a rank by itself shows nothing:
only a rank that differs from its peers does, or traffic that fills a link.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median, median_high

from msgspec.structs import replace

from kubectl_gpudebug.analysis.causes.ranks import Rank, ranges, ranks_of
from kubectl_gpudebug.analysis.model.evidence import Evidence
from kubectl_gpudebug.analysis.model.finding import Finding, Severity, Subject
from kubectl_gpudebug.analysis.model.queries import is_long_enough
from kubectl_gpudebug.analysis.model.rule import Kind, Loss, Rule
from kubectl_gpudebug.analysis.model.summary import Summary
from kubectl_gpudebug.analysis.rules.faults import hung
from kubectl_gpudebug.analysis.rules.risks import under_loaded
from kubectl_gpudebug.analysis.rules.slowdowns import idle, sync_bound
from kubectl_gpudebug.text import units
from kubectl_gpudebug.text.units import listed

CRITICAL_QUIET_S = 10.0
LEAST_BUSY_GAP_PCT = 15
LEAST_IN_CUDA_GAP_PCT = 25
LEAST_PEER_BUSY_PCT = 80
LEAST_PEER_IN_CUDA_PCT = 50
LOCK_STEP_RATIO = 1.25
LEAST_COLLECTIVES_PER_S = 0.5
CHECKPOINT_BYTES_PER_S = 10 << 20
LINKS_GBIT = (1, 10, 25)
FULL_LINK = 0.8

# In a profile, of the time in which only NCCL runs:
LEAST_NOTED_PCT = 15
LEAST_EXPOSED_PCT = 30
LEAST_NCCL_GAP_PCT = 15
CLEAR_NCCL_GAP_PCT = 40
SURE_AFTER_S = 1.0
SURE_AFTER_STEPS = 8

_LARGEST_WORLD = 1 << 20
_SERVING = ("/asyncio/", "/uvicorn/", "/zmq/")


@dataclass(frozen=True)
class Wait:
    finding: Finding
    stragglers: Sequence[Rank]
    waiters: Sequence[Rank]


def check(evidence: Evidence) -> Iterator[Finding]:
    summary = evidence.summary
    if not is_long_enough(summary):
        return
    ranks = ranks_of(summary)
    if wait := _measured_wait(ranks, summary) if summary.time.measured else find_wait(ranks):
        yield wait.finding


def find_wait(ranks: Sequence[Rank], absent: Sequence[str] = ()) -> Wait | None:
    """`absent` names the job's pods or ranks that could not be traced."""
    peers = [rank for rank in ranks if rank.uses_nccl and rank.activity != "unknown"]
    if len(peers) + len(absent) < 2:
        return None
    if blocked := [rank for rank in peers if rank.activity == "blocked"]:
        return _for_a_stopped_rank(peers, blocked) or _for_an_absent_rank(peers, blocked, absent) or _out_of_step(peers)
    working = [rank for rank in peers if rank.activity == "working"]
    if len(working) < 2 or not _in_lock_step(working):
        return None
    return _for_a_slow_rank(working) or _for_the_network(working)


def _for_a_stopped_rank(peers: Sequence[Rank], blocked: Sequence[Rank]) -> Wait | None:
    stragglers = [rank for rank in peers if rank.activity in ("stopped", "exited") and not _awaits_requests(rank)]
    if not stragglers:
        return None
    first = stragglers[0]
    title = f"{_wait_for(blocked)} {_names(stragglers)}"
    if first.activity == "exited":
        why = [f"{first.name} exited during the trace"]
        fix = "Read why in its log. The others wait until NCCL times out, so restart the job."
        return _wait("exited", _severity(blocked), title, why + _blocked(blocked), fix, stragglers, blocked)
    where = f", and is in {first.place}" if first.place else ", and is outside CUDA"
    why = [f"{first.name} made no CUDA call for {first.quiet_s:.0f} s{where}", *_blocked(blocked)]
    written = first.host.disk_written_bytes_per_s if first.host else None
    if written and written >= CHECKPOINT_BYTES_PER_S:
        title += f", which writes {units.throughput(written)}, perhaps a checkpoint"
        return _wait(
            "checkpoint",
            "info",
            title,
            why,
            "If this is frequent, save asynchronously or in shards.",
            stragglers,
            blocked,
        )
    fix = (
        f"Find what {first.name} waits for{f' in {first.place}' if first.place else ''}: check the storage and the "
        "data loader's workers on its node. The others need no fix."
    )
    return _wait("straggler", _severity(blocked), title, why, fix, stragglers, blocked)


def _for_an_absent_rank(peers: Sequence[Rank], blocked: Sequence[Rank], absent: Sequence[str]) -> Wait | None:
    if not absent or len(blocked) < len(peers):
        return None
    why = ["Every rank that was traced is waiting, so the one they wait for is likely to be among the others"]
    title = f"{_wait_for(blocked)} a peer, probably {listed(absent)}"
    fix = "Look at that pod and its node first. The others wait until NCCL times out, so restart the job."
    return _wait(None, _severity(blocked), title, why + _blocked(blocked), fix, (), blocked)


def _out_of_step(peers: Sequence[Rank]) -> Wait | None:
    if any(rank.activity != "blocked" or not rank.place for rank in peers):
        return None
    usual = _usual_place(peers)
    odd, others = ([rank for rank in peers if (rank.place == usual) is same] for same in (False, True))
    if not odd or len(others) < 2 * len(odd):
        return None
    title = f"All {len(peers)} ranks wait, and {_names(odd)} in another place than the rest"
    why = [f"{odd[0].name} is in {odd[0].place}", *_blocked(others)]
    fix = (
        "Make every rank call the same collectives in the same order; look for a branch on the rank or its data. "
        "TORCH_DISTRIBUTED_DEBUG=DETAIL reports a mismatch."
    )
    return _wait("mismatch", _severity(peers), title, why, fix, odd, others)


def _for_a_slow_rank(ranks: Sequence[Rank]) -> Wait | None:
    shares, least_gap, least_usual = _known([r.gpu_busy_pct for r in ranks]), LEAST_BUSY_GAP_PCT, LEAST_PEER_BUSY_PCT
    by_gpu = bool(shares)
    if not by_gpu:
        shares = _known([rank.in_cuda_pct for rank in ranks])
        least_gap, least_usual = LEAST_IN_CUDA_GAP_PCT, LEAST_PEER_IN_CUDA_PCT
    if not shares or (usual := median_high(shares)) < least_usual or usual - min(shares) < least_gap:
        return None
    by_share = sorted(zip(shares, ranks, strict=True), key=lambda pair: pair[0])
    stragglers = [rank for share, rank in by_share if usual - share >= least_gap]
    waiters = [rank for _, rank in by_share[len(stragglers) :]]
    first, cost_pct = stragglers[0], usual - min(shares)
    own, theirs = units.percent(min(shares)), units.percent(usual)
    measure = f"keeps its GPU busy {own} of the time" if by_gpu else f"is in CUDA calls {own} of the time"
    why = [
        f"{first.name} {measure}" + (f" and stalls in {first.place}" if first.place else ""),
        f"The others show {theirs} at the same {units.rate(first.collectives_per_s)} collectives a second; "
        f"a waiting collective counts as busy{_over(ranks)}",
    ]
    title = f"{_wait_for(waiters)} {_names(stragglers)} about {units.percent(cost_pct)} of the time"
    fix = (
        f"Speed up the host side of {first.name}{f' at {first.place}' if first.place else ''}: compare its share of "
        "the data, and its node's CPU and storage, with its peers'."
    )
    return _wait("straggler", "warning", title, why, fix, stragglers, waiters, cost_pct)


def _for_the_network(ranks: Sequence[Rank]) -> Wait | None:
    transports = {transport for rank in ranks for transport in rank.transports}
    sent = _known([rank.host.network_sent_bytes_per_s if rank.host else None for rank in ranks])
    in_cuda = _known([rank.in_cuda_pct for rank in ranks])
    if transports - {"shared-memory"} != {"socket"} or not sent or not in_cuda or min(in_cuda) < LEAST_PEER_IN_CUDA_PCT:
        return None
    wire, reduced = median(sent), median(rank.collective_bytes_per_s for rank in ranks)
    link = next((gbit for gbit in LINKS_GBIT if FULL_LINK <= wire * 8 / (gbit * 1e9) <= 1), None)
    # A ring sends up to twice what is reduced; an all-gather sends each rank's part to every other.
    if link is None or not reduced / 2 <= wire <= 1.25 * reduced * len(ranks):
        return None
    why = [
        f"Each pod sends {units.throughput(wire)}, which would fill a {link} Gbit/s link, for "
        f"{units.throughput(reduced)} of collectives a rank",
        f"All {len(ranks)} ranks behave alike, and wait in CUDA calls {units.percent(median(in_cuda))} of the time. "
        "None has an InfiniBand or EFA device open",
    ]
    fix = (
        "Check the link's speed, and with NCCL_DEBUG=INFO why NCCL uses sockets: give the pods an RDMA device, or "
        "point NCCL_SOCKET_IFNAME at a faster interface. Or send less, by accumulating gradients."
    )
    return _wait(
        "network", "warning", "The ranks seem to wait for the network: NCCL runs over TCP sockets", why, fix, (), ranks
    )


def _measured_wait(ranks: Sequence[Rank], summary: Summary) -> Wait | None:
    """A profile shows for how long each GPU ran nothing but NCCL. The rank that comes last waits least."""
    peers = sorted((rank for rank in ranks if rank.uses_nccl), key=lambda rank: rank.nccl_only_pct or 0)
    shares = [rank.nccl_only_pct or 0 for rank in peers]
    if not peers or shares[-1] < LEAST_NOTED_PCT:
        return None
    first, usual = peers[0], median_high(shares)
    usual = usual if usual - shares[0] >= LEAST_NCCL_GAP_PCT else shares[-1]  # most of them may be late
    gap = usual - shares[0]
    stragglers = [rank for rank, share in zip(peers, shares, strict=True) if share <= usual - 0.75 * gap]
    waiters = peers[len(stragglers) :]
    contrast = f"{first.name} runs only NCCL {units.percent(shares[0])} of the time, against {units.percent(usual)}"
    # Profilers start at different instants, and in a short trace that alone makes one rank wait for another.
    lasts = summary.duration_s >= SURE_AFTER_S or first.steps >= (SURE_AFTER_STEPS if gap < CLEAR_NCCL_GAP_PCT else 1.5)
    if gap >= LEAST_NCCL_GAP_PCT and lasts:
        where = f", and stalls in {first.place}" if first.place else ""
        why = [f"{contrast} for the others, whose NCCL kernels wait for it"]
        why.append(f"Its GPU is busy {units.percent(first.gpu_busy_pct)} of the time{where}")
        title = f"{_wait_for(waiters)} {_names(stragglers)} about {units.percent(gap)} of the time"
        if (first.gpu_busy_pct or 0) >= LEAST_PEER_BUSY_PCT:
            fix = f"The GPU of {_names(stragglers)} has more work or is slower: compare the ranks' kernels and data."
        else:
            fix = f"Speed up the host side of {_names(stragglers)}."
        return _wait("straggler", "warning", title, why, f"{fix} The others need no fix.", stragglers, waiters, gap)
    title = f"The GPU runs nothing but NCCL {units.percent(usual)} of the time"
    why = ["An NCCL kernel counts as busy whether it moves data or waits for a peer"]
    if len(peers) == 1:
        fix = "Profile every rank, and name the folder of their traces: that shows who waits for whom."
    elif gap >= LEAST_NCCL_GAP_PCT / 2:
        why = [f"{first.name} waits least, but the trace is too short or too close to blame it: {contrast}", *why]
        fix = "Profile all ranks for a few seconds, to see whether the same one is always last."
    elif (
        sum(rank.stall_pct for rank in peers) >= 0.75 * usual
        and min(rank.stall_pct for rank in peers) >= usual / len(peers) / 2
    ):
        why = ["The ranks stall on the host for about as long in all, so each may wait for another in turn", *why]
        fix = "Remove the ranks' host stalls first."
    elif absent := _absent(summary):
        why = [
            f"All {len(peers)} ranks here wait alike, so they may wait for rank {ranges(absent)}, which has no trace",
            *why,
        ]
        fix = "Add the missing ranks' traces to the folder."
    else:
        why = [f"All {len(peers)} ranks in the trace wait alike, so none of them is the straggler", *why]
        fix = "Overlap communication with compute, or accumulate gradients. NCCL_DEBUG=INFO shows the links in use."
    severity: Severity = "warning" if shares[0] >= LEAST_EXPOSED_PCT else "info"
    wait = _wait(None, severity, title, why, fix, (), peers, usual)
    return wait if peers[1:] else Wait(replace(wait.finding, subject=first.subject, affected=()), (), peers)


def _absent(summary: Summary) -> list[int]:
    world_size = min(_LARGEST_WORLD, max(process.world_size or 0 for process in summary.processes))
    return sorted(set(range(world_size)) - {process.rank for process in summary.processes})


def _wait(
    cause: str | None,
    severity: Severity,
    title: str,
    why: Sequence[str],
    fix: str,
    stragglers: Sequence[Rank],
    waiters: Sequence[Rank],
    cost_pct: float | None = None,
) -> Wait:
    evidence = tuple(map(units.capitalized, why))
    ranks = [rank.subject for rank in (*stragglers, *waiters)]
    finding = Finding(
        id=RULE.id,
        severity=severity,
        title=title,
        evidence=evidence,
        fix=fix,
        cost_pct=cost_pct and round(cost_pct, 2),
        subject=ranks.pop(0) if stragglers else Subject(),
        cause=cause,
        affected=tuple(ranks),
    )
    return Wait(finding, stragglers, waiters)


def _in_lock_step(ranks: Sequence[Rank]) -> bool:
    rates = [rank.collectives_per_s for rank in ranks]
    return min(rates) >= LEAST_COLLECTIVES_PER_S and max(rates) <= LOCK_STEP_RATIO * min(rates)


def _awaits_requests(rank: Rank) -> bool:
    """Some servers' workers wait in a broadcast for the rank that takes requests."""
    return rank.site is not None and any(part in frame.file for frame in rank.site.stack for part in _SERVING)


def _known(values: Sequence[float | None]) -> list[float]:
    """All of them, or none."""
    return [] if None in values else [value for value in values if value is not None]


def _severity(blocked: Sequence[Rank]) -> Severity:
    return "critical" if max(rank.quiet_s for rank in blocked) >= CRITICAL_QUIET_S else "warning"


def _usual_place(ranks: Sequence[Rank]) -> str | None:
    return Counter(rank.place for rank in ranks).most_common(1)[0][0]


def _blocked(ranks: Sequence[Rank]) -> list[str]:
    place = _usual_place(ranks)
    busy = _known([rank.gpu_busy_pct for rank in ranks])
    return [
        f"{'The other has' if len(ranks) == 1 else f'{len(ranks)} others have'} waited for the GPU for at least "
        f"{min(rank.quiet_s for rank in ranks):.0f} s"
        + (f" in {place}" if place else "")
        + (f", at {units.percent(median(busy))} utilisation, as a waiting collective shows" if busy else "")
        + _over(ranks)
    ]


def _over(ranks: Sequence[Rank]) -> str:
    transports = sorted({transport for rank in ranks for transport in rank.transports})
    return f". Transport: {', '.join(transports) or 'unknown'}"


def _wait_for(waiters: Sequence[Rank]) -> str:
    return "1 rank waits for" if len(waiters) == 1 else f"{len(waiters):,} ranks wait for"


def _names(ranks: Sequence[Rank]) -> str:
    if ranks[1:] and len({rank.pod for rank in ranks}) == 1:
        return ranks[0].whereabouts.replace(ranks[0].name, listed([rank.name for rank in ranks]), 1)
    return listed([rank.whereabouts for rank in ranks])


RULE = Rule(
    "collective-wait",
    Kind.FAULT,
    check,
    supersedes=(hung.RULE.id, sync_bound.RULE.id, idle.RULE.id, under_loaded.RULE.id),
    excuses=True,
    loss=Loss("waits for its peers", ("stalls", "busy")),
)
