"""A trace, or a folder with one for each rank, as one stream of records in which each rank is a process."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from msgspec.structs import replace

from kubectl_gpudebug.analysis.catalog.cuda_functions import APIS
from kubectl_gpudebug.analysis.model.limits import MAX_CALLERS
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.profiles.chrome_json import NoGpuTraceError, looks_like_a_trace
from kubectl_gpudebug.profiles.process_records import LoadedProfile, ProcessRecords
from kubectl_gpudebug.records.base import Record
from kubectl_gpudebug.records.totals import Interval
from kubectl_gpudebug.records.trace import BlindSpot, Target, TraceEnd, TraceStart
from kubectl_gpudebug.text import units

INTERVALS = 50

_START_NS = 10**9
_SLOWED = (
    "The profiler slows the host, the more so with with_stack or record_shapes, so the GPU waits longer here than it "
    "does without it."
)


def traces_in(folder: Path) -> list[Path]:
    """Those in it, or else those in its folders, as in rank0/trace.json."""
    try:
        for pattern in ("*", "*/*"):
            found = (path for path in folder.glob(pattern) if path.name.lower().endswith((".json", ".gz")))
            if paths := sorted(path for path in found if path.is_file() and not path.name.startswith(".")):
                return paths
        return []
    except OSError as error:
        raise GpuDebugError(f"cannot read {folder}: {error.strerror}", "Check the path and its mode.") from error


def holds_traces(folder: Path) -> bool:
    return any(map(looks_like_a_trace, traces_in(folder)[:MAX_CALLERS]))


def open_profile(path: Path, warn: Callable[[str], None]) -> "ProfileSource":
    """Reads it now, so that a bad file fails before anything is shown or written."""
    return ProfileSource(path, _read_folder(path, warn) if path.is_dir() else [LoadedProfile(path)])


class ProfileSource:
    """A `RecordSource` that can be read any number of times."""

    def __init__(self, path: Path, ranks: Sequence[LoadedProfile]) -> None:
        self._path, self._ranks = path, ranks
        self._share_a_clock = _overlap(ranks)
        first_ns = min(rank.profile.clock_ns for rank in ranks)
        self._offsets_ns = [_START_NS + (rank.profile.clock_ns - first_ns) * self._share_a_clock for rank in ranks]

    def __iter__(self) -> Iterator[Record]:
        placed = list(zip(self._ranks, self._offsets_ns, strict=True))
        readers = [ProcessRecords(rank, id, at_ns) for id, (rank, at_ns) in enumerate(placed, 1)]
        end_ns = max(at_ns + rank.profile.duration_ns for rank, at_ns in placed)
        edges_ns = {_START_NS + (end_ns - _START_NS) * part // INTERVALS for part in range(INTERVALS + 1)}
        yield Target(profile=str(self._path))
        warm_ups = [replace(rank.warm_up, end_ns=at_ns + rank.warm_up.end_ns) for rank, at_ns in placed if rank.warm_up]
        if warm_up := max(warm_ups, key=lambda each: each.end_ns, default=None):
            edges_ns.add(warm_up.end_ns)
            yield warm_up
        for reader in readers:
            yield from reader.facts()
        unix_ns = min(rank.profile.unix_ns for rank in self._ranks)
        yield TraceStart(_START_NS, unix_ns, "", "", "", "profiler", return_probes=False, apis=APIS)
        yield from (BlindSpot(key, text) for key, text in self._blind_spots())
        for from_ns, to_ns in pairwise(sorted(edges_ns)):
            totals = []
            for reader in readers:
                records, its_totals = reader.interval(from_ns, to_ns, last=to_ns == end_ns)
                totals.append(its_totals)
                yield from records
            yield Interval(from_ns, to_ns, tuple(totals))
        yield TraceEnd("duration")

    def stop(self) -> None:
        pass

    def _blind_spots(self) -> Iterator[tuple[str, str]]:
        profiles = [rank.profile for rank in self._ranks]
        yield "profiler", _SLOWED
        if (world_size := max(profile.world_size or 0 for profile in profiles)) > len(profiles):
            held = f"This holds {len(profiles):,} of the job's {world_size:,} ranks"
            yield "ranks", f"{held}. To see who waits for whom, name a folder with a trace from each."
        if not self._share_a_clock:
            yield "clocks", "The ranks' traces do not overlap by their own clocks, so each is shown from its start."
        if misdated := sum(profile.misdated for profile in profiles):
            yield "misdated", f"{units.counted(misdated, 'event')} with an impossible time had to be left out."


def _read_folder(folder: Path, warn: Callable[[str], None]) -> list[LoadedProfile]:
    paths = traces_in(folder)
    if len(paths) > MAX_CALLERS:
        raise GpuDebugError(
            f"{folder} holds {len(paths):,} files, and the limit is {MAX_CALLERS}",
            "Put the traces of one profiling run, or of some of its ranks, in a folder of their own.",
        )
    latest: list[LoadedProfile] = []
    refusals = []
    for path in paths:
        try:
            rank = LoadedProfile(path)
        except NoGpuTraceError as refusal:
            refusals.append(refusal)
            continue
        if twin := next((each for each in latest if _same_rank(each, rank)), None):
            latest.remove(twin)
            older, rank = sorted((twin, rank), key=lambda each: each.profile.clock_ns)
            warn(f"{older.profile.path} is left out, as {rank.profile.path} is a later trace of the same rank")
        latest.append(rank)
    if not latest:
        raise (
            refusals[0]
            if refusals
            else GpuDebugError(
                f"{folder} holds no profiler trace (.json or .json.gz), and is not a job's recording",
                "Name a file, or the folder that the traces lie in.",
            )
        )
    for each in refusals:
        warn(f"{each.cause}. It is left out.")
    ranks = sorted(latest, key=lambda rank: (rank.profile.rank or 0, rank.profile.path))
    numbered = all(rank.profile.rank is not None for rank in ranks)
    if len({rank.profile.world_size for rank in ranks}) > 1 or not (numbered or _overlap(ranks)):
        raise GpuDebugError(
            f"the traces in {folder} are not the ranks of one run: their times or their numbers of ranks differ",
            "Name one of the files, or compare two of them.",
        )
    return ranks


def _same_rank(one: LoadedProfile, other: LoadedProfile) -> bool:
    """Ranks in different pods may all have PID 1, but then they run at the same time."""
    first, second = one.profile, other.profile
    if first.rank is not None or second.rank is not None:
        return first.rank == second.rank
    return first.pid == second.pid and (first.clock_ns == second.clock_ns or not _overlap((one, other)))


def _overlap(ranks: Sequence[LoadedProfile]) -> bool:
    profiles = [rank.profile for rank in ranks]
    return max(each.clock_ns for each in profiles) < min(each.clock_ns + each.duration_ns for each in profiles)
