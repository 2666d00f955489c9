"""Keeps a fleet up to date in the background: one watch on the pods, and scrapes that spare the API server."""

import math
import threading
import time
from collections.abc import Callable, Set
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from kubectl_gpudebug.analysis.fleet.snapshot import Fleet
from kubectl_gpudebug.cluster.client.api import Api
from kubectl_gpudebug.cluster.top.cluster_state import ClusterState
from kubectl_gpudebug.cluster.top.reader import Reader
from kubectl_gpudebug.cluster.top.scope import Scope
from kubectl_gpudebug.cluster.top.scrapes.exporters import Exporter
from kubectl_gpudebug.cluster.top.scrapes.fetch import CONCURRENCY

_SCRAPES_PER_S = 50
_RETRY_S = 10.0
_RELIST_S = 30.0
_TICK_S = 0.25
_LONGEST_PAUSE_S = 15.0


class Feed:
    def __init__(self, api: Api, scope: Scope, dcgm: str | None = None, interval_s: float = 2.0) -> None:
        self._reader = Reader(api)
        self._state = ClusterState(self._reader, scope, dcgm)
        self._interval_s = interval_s
        self._stopped = threading.Event()
        self._pool = ThreadPoolExecutor(CONCURRENCY)
        # Separate pools, so that unreachable nodes cannot hold up the scrapes of the others.
        self._retry_pool = ThreadPoolExecutor(CONCURRENCY // 4)
        self._crash: BaseException | None = None

    def __enter__(self) -> Self:
        state = self._state
        try:
            state.read_all()
        except BaseException:
            self._reader.close()
            raise
        self._start(self._scrape)
        self._start(self._reread_named)
        nodes, claims = state.pods.gpu_nodes(), state.wanted_claims()
        self._start(lambda: self._relist(nodes, state.pods.gpu_nodes, state.read_nodes, state.read_exporters))
        self._start(lambda: self._relist(claims, state.wanted_claims, state.read_claims, state.read_slices))
        self._start(self._watch)
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        for pool in (self._pool, self._retry_pool):
            pool.shutdown(wait=False, cancel_futures=True)
        self._reader.close()

    def latest(self) -> Fleet:
        """Never waits for the network."""
        if self._crash:
            raise self._crash
        return self._state.fleet()

    def _start(self, loop: Callable[[], None]) -> None:
        def run() -> None:
            try:
                loop()
            except Exception as error:
                if not self._stopped.is_set():
                    self._crash = error

        threading.Thread(target=run, daemon=True).start()

    def _watch(self) -> None:
        pause_s = _TICK_S
        while not self._stopped.is_set():
            began_s = time.monotonic()
            with self._state.surviving("pods"):
                self._state.pods.watch(on_contact=lambda: self._state.recovered("pods"))
            lasted = time.monotonic() - began_s > _LONGEST_PAUSE_S
            pause_s = _TICK_S if lasted else min(2 * pause_s, _LONGEST_PAUSE_S)
            self._stopped.wait(pause_s)

    def _relist(self, met: Set[object], needs: Callable[[], Set[object]], *reads: Callable[[], None]) -> None:
        """Now and then, and soon after the pods need something new."""
        read_s = time.monotonic()
        while not self._stopped.wait(1.0):
            needed = needs()
            if needed - met or time.monotonic() - read_s > _RELIST_S:
                began_s = time.monotonic()
                for read in reads:
                    read()
                met, read_s = needed, time.monotonic()
                self._stopped.wait(4 * (read_s - began_s))

    def _reread_named(self) -> None:
        while not self._stopped.wait(_RETRY_S):
            with self._state.surviving("dcgm"):
                self._state.read_named()

    def _scrape(self) -> None:
        asked: dict[Exporter, tuple[float, Future[bool]]] = {}
        while not self._stopped.is_set():
            exporters = self._state.exporters()
            for gone in asked.keys() - set(exporters):
                if asked[gone][1].done():
                    del asked[gone]
                    self._state.forget(gone)
            now_s = time.monotonic()
            round_s = max(self._interval_s, len(exporters) / _SCRAPES_PER_S)
            for exporter in exporters:
                asked_s, last = asked.get(exporter, (-math.inf, None))
                if last and not last.done():
                    continue
                failed = last is not None and not last.result()
                if now_s - asked_s >= max(round_s, _RETRY_S if failed else exporter.collection_interval_s / 6):
                    pool = self._retry_pool if failed else self._pool
                    asked[exporter] = (now_s, pool.submit(self._state.scrape, exporter))
            self._stopped.wait(_TICK_S)
