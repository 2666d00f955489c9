"""What the threads and workers of a job that has stopped are waiting for."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from kubectl_gpudebug.analysis.catalog.stack_signs import LINE_SIGNS
from kubectl_gpudebug.analysis.catalog.user_code import users_frames
from kubectl_gpudebug.analysis.causes.stack_meaning import meaning_of
from kubectl_gpudebug.analysis.causes.stalls.awaited import is_out_of_work
from kubectl_gpudebug.analysis.causes.stalls.sentences import STATES
from kubectl_gpudebug.analysis.model.stacks import ThreadPlace
from kubectl_gpudebug.analysis.model.summary import ProcessSummary
from kubectl_gpudebug.text import units

LEAST_STILL_S = 1.0

_AT_IO, _RESTING = ("socket", "reading", "writing", "child"), ("sleep", "pipe", "events")
_TAKES_A_LOCK = re.compile(next(pattern for meaning, pattern in LINE_SIGNS if meaning == "lock"))


@dataclass(frozen=True)
class Group:
    """Threads with the same stack, in any number of processes."""

    threads: tuple[ThreadPlace, ...]
    processes: tuple[ProcessSummary, ...]  # that they, or their workers, belong to

    @property
    def first(self) -> ThreadPlace:
        return self.threads[0]

    @property
    def in_users_code(self) -> bool:
        return _is_users(self.first)


def group_threads(processes: Iterable[ProcessSummary]) -> list[Group]:
    """Those in the user's code come first, and of those the rarest, since the odd one out is usually the cause."""
    alike: defaultdict[object, list[tuple[ThreadPlace, ProcessSummary]]] = defaultdict(list)
    for process in (each for each in processes if each.python and not each.exited):
        for thread in process.python.threads if process.python else ():
            alike[thread.site.stack, thread.worker_pid is None].append((thread, process))
    groups = (
        Group(tuple(thread for thread, _ in each), tuple({id(process): process for _, process in each}.values()))
        for each in alike.values()
    )
    return sorted(groups, key=lambda group: (not group.in_users_code, len(group.processes), len(group.threads)))


def deadlocked(process: ProcessSummary) -> list[ThreadPlace]:
    """Threads that stay at the user's lines which take different locks, if the launching thread is among them.

    A lock does not tell who holds it, so this is likely rather than proven.
    """
    if not (python := process.python) or not python.lately:
        return []
    waiting = [thread for thread in python.threads if thread.worker_pid is None and _waits_for_a_lock(thread)]
    launches = any(thread.site.stack == python.lately[0].stack for thread in waiting)
    different = {thread.lock or thread.site.frame for thread in waiting}
    return waiting if launches and len(different) > 1 else []


def stuck_workers(process: ProcessSummary) -> list[ThreadPlace]:
    """Those that have work in hand, at the place that most of them share."""
    workers = {each.worker_pid: each for each in reversed(process.python.threads)} if process.python else {}
    busy = [each for pid, each in workers.items() if pid and not is_out_of_work(each.site.stack)]
    by_line: defaultdict[object, list[ThreadPlace]] = defaultdict(list)
    for worker in (each for each in busy if meaning_of(each.site.stack) != "requests"):
        by_line[worker.site.frame].append(worker)
    return max(by_line.values(), key=lambda each: (_is_users(each[0]), len(each)), default=[])


def other_threads(process: ProcessSummary) -> list[ThreadPlace]:
    """Those in the user's code, apart from the launching one. One that may just be resting comes last."""
    if not (python := process.python) or not python.lately:
        return []
    own = (each for each in python.threads if each.worker_pid is None and each.site.stack != python.lately[0].stack)
    return sorted(filter(_is_users, own), key=lambda each: (each.state not in _AT_IO, each.state in _RESTING))


def stuck_thread(process: ProcessSummary) -> ThreadPlace | None:
    """One that stays in I/O, while the launching thread waits for a queue, a lock or a thread."""
    python, others = process.python, other_threads(process)
    waits = (
        python
        and others
        and any(each.state == "lock" for each in python.threads if each.site.stack == python.lately[0].stack)
    )
    stuck = (each for each in others if each.state in _AT_IO and each.unchanged_s >= LEAST_STILL_S)
    return next((each for each in stuck if meaning_of(each.site.stack) != "requests"), None) if waits else None


def describe(thread: ThreadPlace) -> str:
    who = f'The thread "{thread.name}"' if thread.name else f"Thread {thread.tid or 'n/a'}"
    return " ".join(filter(None, (who, "is", STATES.get(thread.state), "at", thread.site.quoted)))


def describe_workers(workers: list[ThreadPlace]) -> str:
    first, pids = workers[0], units.listed(sorted(str(each.worker_pid) for each in workers))
    who = f"{len(workers)} workers (PIDs {pids}) are" if workers[1:] else f"A worker (PID {pids}) is"
    states = (
        "stuck" * (first.unchanged_s >= LEAST_STILL_S),
        None if first.state == "lock" else STATES.get(first.state),
    )
    return " ".join(filter(None, (who, ", ".join(filter(None, states)), "at", first.site.quoted)))


def _waits_for_a_lock(thread: ThreadPlace) -> bool:
    site = thread.site
    at_the_users_line = _is_users(thread) and site.stack[0] == site.frame
    if not at_the_users_line or thread.unchanged_s < LEAST_STILL_S or thread.state not in ("lock", None):
        return False
    return bool(_TAKES_A_LOCK.search(site.source)) if site.source else thread.state == "lock"


def _is_users(thread: ThreadPlace) -> bool:
    return bool(users_frames(thread.site.stack))
