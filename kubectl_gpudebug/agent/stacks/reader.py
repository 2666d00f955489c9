"""One look at one process: its Python stacks, and then what each thread is waiting for."""

import time
from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from kubectl_gpudebug.agent.discovery import ProcessStatus, own_tids
from kubectl_gpudebug.agent.stacks.interpreter import Interpreter
from kubectl_gpudebug.agent.stacks.parsing import parse
from kubectl_gpudebug.agent.stacks.spy import Spy
from kubectl_gpudebug.agent.stacks.thread_states import read_state
from kubectl_gpudebug.records.stacks import StackSamples, ThreadStack


class Reader:
    """One for each process."""

    def __init__(self, process: int, status: ProcessStatus) -> None:
        self._process, self._status = process, status
        self._tids: dict[int, int | None] = {status.own_pid: status.pid}  # from its namespace to ours

    def read_python(self, spy: Spy, callers: Collection[int] = ()) -> StackSamples:
        dump = spy.dump(self._status.pid)
        sample = parse(dump, self._process, self._status.own_pid, callers)
        interpreter, at_ns = Interpreter.from_log(dump.log), time.monotonic_ns()
        collecting = interpreter.is_collecting(self._status.pid) if interpreter else None
        threads = self._with_states(sample.threads, interpreter.gil if interpreter else ())
        if interpreter is None:  # then a wait for the GIL would pass for a wait for a lock
            threads = tuple(replace(each, state=None, lock=None) if each.state == "lock" else each for each in threads)
        return replace(sample, threads=threads, collecting=collecting, states_at_ns=at_ns)

    def read_native(self, callers: Iterable[int]) -> StackSamples:
        at_ns, tids = time.monotonic_ns(), dict.fromkeys((self._status.own_pid, *callers))
        threads = self._with_states([ThreadStack(tid, (), at_ns) for tid in tids])
        return StackSamples(self._process, at_ns, threads, states_at_ns=at_ns)

    def _with_states(self, threads: Sequence[ThreadStack], gil: Sequence[range] = ()) -> tuple[ThreadStack, ...]:
        tids = {thread.tid for thread in threads if thread.tid}
        if self._status.pid == self._status.own_pid:
            self._tids = {tid: tid for tid in tids}
        elif not tids <= self._tids.keys():
            self._tids = dict.fromkeys(tids) | own_tids(self._status.pid)
        locks: dict[int, int] = {}
        read = []
        for thread in threads:
            if tid := self._tids.get(thread.tid or 0):
                state, address = read_state(self._status.pid, tid, gil)
                thread = replace(thread, state=state, lock=address and locks.setdefault(address, len(locks) + 1))
            read.append(thread)
        return tuple(read)
