"""The Python lines of a report: where the stalls and syncs are, or where every thread of a stopped job is."""

from collections.abc import Iterator

from rich.text import Text

from kubectl_gpudebug.analysis.catalog.user_code import users_frames
from kubectl_gpudebug.analysis.causes.ranks import ranges
from kubectl_gpudebug.analysis.causes.stalls.sentences import STATES
from kubectl_gpudebug.analysis.causes.stopped.still_threads import Group, group_threads
from kubectl_gpudebug.analysis.model.stacks import place_of
from kubectl_gpudebug.analysis.model.summary import Summary
from kubectl_gpudebug.text import units
from kubectl_gpudebug.views import wording
from kubectl_gpudebug.views.noise import stalls_matter
from kubectl_gpudebug.views.page import Section, entry, labelled, titled

_TOP_SITES = 3
_TOP_GROUPS = 10
_TOP_CALLERS = 3
_LEAST_SITE_PCT = 10
_LEAST_PROFILED_SAMPLES = 30


def python_section(summary: Summary, width: int) -> Section:
    if not stalls_matter(summary):
        return []
    return stacks_section(summary, width) or titled("PYTHON", _sites(summary, width))


def stacks_section(summary: Summary, width: int) -> Section:
    groups = group_threads(summary.processes) if summary.verdict != "healthy" else []
    lines = [line for group in groups[:_TOP_GROUPS] for line in _group(group, len(summary.processes) > 1, width)]
    if groups[_TOP_GROUPS:]:
        lines.append(Text(f"  {wording.left_out(len(groups) - _TOP_GROUPS)}", "dim"))
    return titled("STACKS", lines, f"of the threads that make no calls{_unread(summary)}; equal ones are grouped")


def _unread(summary: Summary) -> str:
    stopped = [(each.python.threads, each.host) for each in summary.processes if each.python and each.python.threads]
    read = sum(len({thread.worker_pid for thread in threads} - {None}) for threads, _ in stopped)
    workers = sum(host.workers or 0 for _, host in stopped if host)
    return f", with {read} of {workers} workers read" if read < workers else ""


def _group(group: Group, several_processes: bool, width: int) -> Iterator[Text]:
    first, count = group.first, len(group.threads)
    names = units.listed(list(dict.fromkeys(each.name or f"thread {each.tid or 'n/a'}" for each in group.threads)))
    who = names if count == 1 else f"{count} threads: {names}"
    if first.worker_pid:
        pids = dict.fromkeys(str(each.worker_pid) for each in group.threads)
        who = f"{units.counted(len(pids), 'worker')} (PID {units.listed(list(pids))}): {names}"
    if several_processes:
        ranks = [process.rank for process in group.processes if process.rank is not None]
        owners = units.listed([wording.process_name(process) for process in group.processes])
        who += (
            f", in rank{'s' * (len(ranks) > 1)} {ranges(ranks)}"
            if len(ranks) == len(group.processes)
            else f", in {owners}"
        )
    states = ("holding the GIL" * first.holds_gil, STATES.get(first.state))
    yield from labelled(
        "  ", "; ".join(filter(None, (who, *states))), width, style="" if group.in_users_code else "dim"
    )
    yield from labelled("    at   ", first.site.quoted, width)
    stack = first.site.stack
    callers = [frame for frame in stack[stack.index(first.site.frame) + 1 :] if frame in users_frames(stack)]
    if callers:
        yield from labelled("    from ", ", ".join(map(place_of, callers[:_TOP_CALLERS])), width)


def _sites(summary: Summary, width: int) -> Iterator[Text]:
    sampled = [process.python for process in summary.steady.processes if process.python]
    kinds = {"Stalls": [each.stalls for each in sampled], "Syncs": [each.syncs for each in sampled]}
    if summary.time.measured:  # of hundreds of samples, a few always fall into a stall
        kinds = {
            label: [sites for sites in each if sum(site.samples for site in sites) >= _LEAST_PROFILED_SAMPLES]
            for label, each in kinds.items()
        }
    elif not any(map(any, kinds.values())):
        kinds = {"Lately": [each.lately for each in sampled]}
    for label, by_process in kinds.items():
        # Ranks run the same code, so a line is told once, with its mean share.
        with_sites = [sites for sites in by_process if sites]
        shares: dict[str, float] = {}
        for site in (site for sites in with_sites for site in sites):
            shares[site.place] = shares.get(site.place, 0) + site.share_pct / len(with_sites)
        for at, place in enumerate(sorted(shares, key=lambda place: -shares[place])[:_TOP_SITES]):
            if not at or shares[place] >= _LEAST_SITE_PCT:
                yield from entry("" if at else label, f"{place}, {units.percent(shares[place])} of samples", width)
