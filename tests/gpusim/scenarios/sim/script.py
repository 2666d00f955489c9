"""The scripted workload's commands. Each `do_` method is one, and returns its reply."""

import dataclasses
import itertools
import json
import os
import threading
import time
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TextIO
from urllib.parse import unquote

from .arguments import Call, arguments_for, differs_each_time, pool_filled_by
from .counts import counts_since, read_counts
from .library import LIB, Library, widen
from .session import DriverSession, NcclSession, Options, RuntimeSession, Session

LAYERS = {
    "driver": (DriverSession, "libcuda.so.1"),
    "runtime": (RuntimeSession, LIB / "libcudart.so.13"),
    "nccl": (NcclSession, LIB / "libnccl.so.2"),
}


def parse_options(given: dict[str, str]) -> Options:
    def convert(default: object, text: str) -> object:
        return tuple(map(int, text.split(","))) if isinstance(default, tuple) else type(default)(text)

    return dataclasses.replace(Options(), **{key: convert(getattr(Options, key), text) for key, text in given.items()})


class Script:
    def __init__(self) -> None:
        self.ended = False
        self._sessions: dict[str, Session] = {}
        self._children: dict[int, tuple[TextIO, TextIO]] = {}
        self._memory: list[bytes] = []
        self._stopping = threading.Event()
        self._background: list[threading.Thread] = []
        self._baseline = read_counts()

    def answer(self, line: str) -> str:
        """One line of JSON. A command that fails gives {"error": ...} and the workload carries on."""
        try:
            verb, *rest = line.split()
            if verb == "to":
                return self._ask_child(int(rest[0]), " ".join(rest[1:]))
            positional = [unquote(word) for word in rest if "=" not in word]
            named = {key: unquote(value) for key, _, value in (word.partition("=") for word in rest if "=" in word)}
            return json.dumps(getattr(self, f"do_{verb}")(*positional, **named) or {})
        except Exception as error:
            return json.dumps({"error": f"{line.strip()}: {error!r}"})

    def serve(self, lines: Iterable[str], replies: TextIO) -> None:
        for line in filter(str.strip, lines):
            print(self.answer(line), file=replies, flush=True)
            if self.ended:
                return

    def do_load(self, layer: str, path: str = "") -> None:
        kind, default = LAYERS[layer]
        self._sessions[layer] = kind(Library(path or default))

    def do_call(self, symbol: str, count: str = "1", **given: str) -> dict[str, Any]:
        options, session = parse_options(given), self._session_of(symbol)
        start_ns = time.monotonic_ns()
        if options.threads == 1:
            codes = self._repeat(symbol, options, range(int(count)))
        else:
            with ThreadPoolExecutor(options.threads) as pool:
                runs = [pool.submit(self._repeat, symbol, options, range(int(count))) for _ in range(options.threads)]
            codes = sum((run.result() for run in runs), Counter())
        elapsed_ns = time.monotonic_ns() - start_ns
        return {"codes": codes, "elapsed_ns": elapsed_ns, "stream": Call(symbol, session, options).stream}

    def do_start(self, symbol: str, **given: str) -> None:
        options = parse_options({"pause_us": "1000", **given})
        self._repeat(symbol, options, range(1))
        until_stopped = itertools.takewhile(lambda _: not self._stopping.is_set(), itertools.count())
        self._background.append(
            threading.Thread(target=self._repeat, args=(symbol, options, until_stopped), daemon=True)
        )
        self._background[-1].start()

    def do_stop(self) -> None:
        self._stopping.set()
        while self._background:
            self._background.pop().join()
        self._stopping.clear()

    def do_fail(self, symbol: str, code: str, count: str = "1") -> None:
        if self._session_of(symbol).library.gpusimFail(symbol.encode(), int(code), int(count)):
            raise LookupError(f"the simulator has no {symbol}")

    def do_host_time(self, duration_ns: str) -> None:
        Library("libcuda.so.1").gpusimSetHostTime(int(duration_ns))

    def do_initialise(self) -> None:
        Library("libcuda.so.1").cuInit(0)

    def do_hold(self, megabytes: str) -> None:
        self._memory = []
        self._memory = [b"\1" * (1 << 20) for _ in range(int(megabytes))]

    def do_counts(self) -> dict[str, Any]:
        return counts_since(self._baseline)

    def do_reset(self) -> None:
        self._baseline = read_counts()

    def do_pid(self) -> dict[str, int]:
        return {"pid": os.getpid()}

    def do_exit(self) -> None:
        self.ended = True

    def do_fork(self) -> dict[str, int]:
        commands, replies = os.pipe(), os.pipe()
        if pid := os.fork():
            os.close(commands[0])
            os.close(replies[1])
            self._children[pid] = (os.fdopen(commands[1], "w"), os.fdopen(replies[0]))
            return {"pid": pid}
        try:
            os.close(commands[1])
            os.close(replies[0])
            for pipe in itertools.chain(*self._children.values()):
                pipe.close()
            self._children, self._background = {}, []
            self.do_reset()
            self.serve(os.fdopen(commands[0]), os.fdopen(replies[1], "w"))
        finally:
            os._exit(0)

    def _ask_child(self, pid: int, line: str) -> str:
        commands, replies = self._children[pid]
        print(line, file=commands, flush=True)
        reply = replies.readline().strip()
        if line == "exit" or not reply:
            for pipe in self._children.pop(pid):
                pipe.close()
            os.waitpid(pid, 0)
        return reply or json.dumps({"error": f"process {pid} died"})

    def _session_of(self, symbol: str) -> Session:
        layer = "nccl" if symbol.startswith("nccl") else "runtime" if "cuda" in symbol else "driver"
        if layer not in self._sessions:
            raise LookupError(f"first: load {layer}")
        return self._sessions[layer]

    def _repeat(self, symbol: str, options: Options, turns: Iterable[int]) -> Counter[int]:
        session = self._session_of(symbol)
        function, call = getattr(session.library.handle, symbol), Call(symbol, session, options)
        fixed = None if differs_each_time(symbol) else widen(*arguments_for(symbol, call))
        pool = pool_filled_by(symbol)
        codes: Counter[int] = Counter()
        for _ in turns:
            code = function(*(widen(*arguments_for(symbol, call)) if fixed is None else fixed))
            codes[code] += 1
            if pool and not code:
                session.held[pool].append(call.result.value)
            if options.pause_us:
                time.sleep(options.pause_us / 1e6)
        return codes
