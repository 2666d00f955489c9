"""Whatever touches the target's files, in a thread of its own: a dead NFS server may then stop only that thread."""

import os
import threading
import time
from collections.abc import Collection, Mapping
from functools import cache, partial
from pathlib import Path

from msgspec.structs import replace

from kubectl_gpudebug.agent.discovery import ProcessStatus
from kubectl_gpudebug.agent.host.digests import Digests
from kubectl_gpudebug.agent.host.network import read_sockets
from kubectl_gpudebug.agent.host.origin import read_origin
from kubectl_gpudebug.agent.nvml.target_root import pin
from kubectl_gpudebug.records.host import Origin

_HASHED_BYTES_PER_LOOK = 8 << 20
_LEAST_REFRESH_S = 2.0
_REFRESH_CPU_SHARE = 0.005
_STALE_LOOKS = 10


class FileReader:
    """`look` starts a read in the background. Its results are there by the next sample."""

    def __init__(self) -> None:
        self._request: tuple[frozenset[int], Mapping[int, ProcessStatus]] | None = None
        self._asked = threading.Event()
        self._unanswered = 0
        self._digests = Digests()
        self._refresh_at_s = 0.0
        # The thread replaces these whole, so they need no lock.
        self._shm_bytes: tuple[int, int] | None = None
        self._origins: dict[int, Origin] = {}
        self._reported: dict[int, Origin] = {}
        threading.Thread(target=self._serve, name="file-reader", daemon=True).start()

    @property
    def shm_bytes(self) -> tuple[int, int] | None:
        """Used and total."""
        return self._shm_bytes if self._unanswered < _STALE_LOOKS else None

    def look(self, pids: Collection[int], active: Mapping[int, ProcessStatus]) -> None:
        """`pids` are the container's, at least one."""
        self._request = frozenset(pids), dict(active)
        self._unanswered += 1
        self._asked.set()

    def changed_origins(self) -> list[Origin]:
        origins, before = self._origins, self._reported
        self._reported = {id: replace(origin, age_s=None) for id, origin in origins.items()}
        return [origin for id, origin in origins.items() if self._reported[id] != before.get(id)]

    def close(self) -> None:
        self._request = None
        self._asked.set()

    def _serve(self) -> None:
        while self._asked.wait():
            self._asked.clear()
            if (request := self._request) is None:
                return
            pids, active = request
            self._describe(pids, active)
            self._shm_bytes = _read_shm_bytes(min(pids))
            self._hash(active)
            self._unanswered = 0

    def _describe(self, pids: Collection[int], active: Mapping[int, ProcessStatus]) -> None:
        refresh = time.monotonic() >= self._refresh_at_s
        began_s = time.thread_time()
        origins = {id: origin for id, origin in self._origins.items() if id in active}
        namespace = None
        for id, process in active.items():
            if refresh or id not in origins:
                namespace = namespace or cache(partial(read_sockets, process.pid))
                origin = read_origin(id, process, pids, namespace)
                if origin.executable:  # else it has just gone, and what was known of it stands
                    origins[id] = replace(origin, sha256=origins[id].sha256 if id in origins else None)
        self._origins = origins
        if refresh:
            rest_s = (time.thread_time() - began_s) / _REFRESH_CPU_SHARE
            self._refresh_at_s = time.monotonic() + max(_LEAST_REFRESH_S, rest_s)

    def _hash(self, active: Mapping[int, ProcessStatus]) -> None:
        self._digests.allowance_bytes = _HASHED_BYTES_PER_LOOK
        for id, origin in self._origins.items():
            if origin.sha256 is None and (sha256 := self._digests.of(f"/proc/{active[id].pid}/exe")):
                self._origins = self._origins | {id: replace(origin, sha256=sha256)}


def _read_shm_bytes(pid: int) -> tuple[int, int] | None:
    try:
        with pin(Path(f"/proc/{pid}/root"), "dev/shm") as directory:
            status = os.statvfs(directory.descriptor)
    except OSError:
        return None
    used_blocks = max(0, status.f_blocks - status.f_bfree)
    return (used_blocks * status.f_frsize, status.f_blocks * status.f_frsize) if status.f_blocks else None
