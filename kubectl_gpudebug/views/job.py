"""A job as text: the verdict, then its ranks in groups."""

from collections.abc import Iterator, Sequence
from typing import TextIO

from rich.text import Text

from kubectl_gpudebug.analysis.causes.ranks import ranges
from kubectl_gpudebug.analysis.job.groups import Group
from kubectl_gpudebug.analysis.job.roster import Roster
from kubectl_gpudebug.analysis.job.verdict import Job
from kubectl_gpudebug.text import units
from kubectl_gpudebug.text.units import listed
from kubectl_gpudebug.views import wording
from kubectl_gpudebug.views.findings import verdict_lines
from kubectl_gpudebug.views.grid import Cell, Column, Grid, elide, lay_out
from kubectl_gpudebug.views.noise import notable_blind_spots
from kubectl_gpudebug.views.page import Section, bullets, labelled, print_page, titled
from kubectl_gpudebug.views.stacks import stacks_section

_TOP_GROUPS = 12
_TOP_BLIND_SPOTS = 6
_PODS_ONE_A_LINE = 16
_LIST_WIDTH = 120
_FOLLOWERS = ("blocked", "waiting", "working", "finished")
_COLUMNS = (
    Column("RANKS", left=True),
    Column("BEHAVIOUR", left=True),
    Column("PODS", left=True, stretch=18),
    Column("NODES", left=True, stretch=12),
    Column("GPU", optional=1),
    Column("IN CUDA", optional=3),
    Column("COLLECTIVES/S", optional=4),
    Column("FINDING", left=True, optional=2),
)


def print_job(job: Job, out: TextIO) -> None:
    print_page(lambda width: _sections(job, width), out)


def roster_lines(roster: Roster) -> Iterator[str]:
    """Every pod by name, since the user is about to agree to changing them."""
    members = roster.members
    yield f'{roster.name} has {units.counted(len(members), "pod")} in namespace "{roster.namespace}":'
    room = max(len(member.pod) for member in members)
    few = len(members) <= _PODS_ONE_A_LINE
    names = [] if few else [member.pod.ljust(room) for member in members if member.state == "running"]
    across = max(1, _LIST_WIDTH // (room + 2))
    for first in range(0, len(names), across):
        yield "  " + "  ".join(names[first : first + across]).rstrip()
    for member in members:
        if member.state != "running":
            yield f"  {member.pod:{room}}  {member.node or '-'}  {member.state}, so only its history is read"
        elif few:
            yield f"  {member.pod:{room}}  {member.node}"
    if roster.left_out:
        yield f"Left out, as finished, replaced or without a GPU: {listed(roster.left_out)}"


def _sections(job: Job, width: int) -> Iterator[Section]:
    summary, roster = job.summary, job.roster
    traced = sum(bool(pod.duration_s) for pod in job.pods)
    heading = f"Traced {traced} of {units.counted(len(job.pods), 'pod')} of {roster.name} in {roster.namespace}"
    if traced:
        ranks = units.counted(sum(group.size for group in job.groups), "rank")
        heading += f", with {ranks}, for {summary.duration_s:,.1f} s"
    yield labelled("", heading, width, style="bold")
    yield verdict_lines(summary, width)
    yield [*_table(job.groups[:_TOP_GROUPS], width), *_more(len(job.groups) - _TOP_GROUPS)]
    yield stacks_section(summary, width)
    spots = notable_blind_spots(summary.blind_spots)
    yield titled("BLIND SPOTS", [*bullets(spots[:_TOP_BLIND_SPOTS], width), *_more(len(spots) - _TOP_BLIND_SPOTS)])


def _table(groups: Sequence[Group], width: int) -> Iterator[Text]:
    heading, *rows = lay_out(Grid(_COLUMNS, [_row(group) for group in groups]), width, fill=False)
    yield heading
    for group, row in zip(groups, rows, strict=True):
        yield row
        if group.place:
            yield from labelled("  in ", group.place, width)


def _row(group: Group) -> Sequence[Cell]:
    numbered = group.ranks and len(set(group.ranks)) == group.size
    unnumbered = units.counted(group.size, "process", "processes") if group.size else "-"
    figures = units.percent(group.gpu_busy_pct), units.percent(group.in_cuda_pct), units.rate(group.collectives_per_s)
    return (
        Cell(elide(ranges(group.ranks), 20) if numbered else unnumbered),
        Cell(group.behaviour, "" if group.behaviour in _FOLLOWERS else "bold yellow"),
        Cell(_some(group.pods)),
        Cell(_some(group.nodes)),
        *(Cell(figure if group.size else "") for figure in figures),
        Cell(group.finding or ""),
    )


def _some(names: Sequence[str]) -> str:
    return f"{names[0]} +{len(names) - 1}" if names[1:] else "".join(names)


def _more(count: int) -> list[Text]:
    return [Text(f"  {wording.left_out(count)}", "dim")] if count > 0 else []
