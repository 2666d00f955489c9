"""Measures what a probed call costs on this machine, by probing a function of the agent's own.

Most of the cost is the trap, which BPF's own statistics leave out, and it varies tenfold between machines.
"""

import ctypes
import mmap
import os
import platform
import time
from collections.abc import Callable
from dataclasses import dataclass

from kubectl_gpudebug.agent.discovery import read_status
from kubectl_gpudebug.agent.elf import ElfFile
from kubectl_gpudebug.agent.libc import create_memory_file, map_for_good
from kubectl_gpudebug.agent.probes import layout
from kubectl_gpudebug.agent.probes.libraries import Library, Site
from kubectl_gpudebug.agent.probes.links import Linker, Links, Probe
from kubectl_gpudebug.agent.probes.program import Entry, Program
from kubectl_gpudebug.analysis.catalog import linux_kernels
from kubectl_gpudebug.analysis.catalog.cuda_functions import FUNCTIONS

SLOT = 0

# Two functions that return 0, one beginning with an emulated instruction and one with a single-stepped one.
_CODE = {
    "x86_64": (bytes.fromhex("55 31c0 5d c3"), bytes.fromhex("31c0 c3")),
    "aarch64": (bytes.fromhex("00008052 c0035fd6"),) * 2,
}
_SPACING = 64
_ROUNDS, _CALLS_A_ROUND = 9, 100


@dataclass(frozen=True)
class ProbeCost:
    emulated_ns: int  # of an entry probe on such an instruction
    stepped_ns: int
    return_ns: int  # what a return probe adds
    measured: bool = True


_SLOWEST_SEEN = ProbeCost(emulated_ns=2_000, stepped_ns=15_000, return_ns=1_500, measured=False)


def measure(program: Program, linker: Linker, *, entry_only: bool) -> ProbeCost:
    try:
        return _measure(program, linker, entry_only)
    except OSError:  # executable memory files may be forbidden
        return _SLOWEST_SEEN
    finally:
        program.processes[SLOT].window = 0
        program.events.drain()


def _measure(program: Program, linker: Linker, entry_only: bool) -> ProbeCost:
    own = read_status(os.getpid())
    assert own
    entry_only |= not linux_kernels.return_probes_are_safe(platform.machine(), platform.release(), own.seccomp_filtered)
    fd = create_memory_file("calibration")
    links = Links(program, linker, own.pid)
    try:
        os.write(fd, b"".join(code.ljust(_SPACING, b"\0") for code in _CODE[platform.machine()]))
        start = map_for_good(fd, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_EXEC, mmap.MAP_PRIVATE)
        calls = [ctypes.PYFUNCTYPE(ctypes.c_int)(start + offset) for offset in (0, _SPACING)]
        bare_ns = _median_ns(calls[0])
        launch = FUNCTIONS[0]
        cookie = layout.cookie(launch, SLOT, 0, layout.COOKIE_LAUNCH)
        sites = tuple(Site(launch, launch.symbol, offset, offset == 0) for offset in (0, _SPACING))
        library = Library("calibration", "driver", ElfFile(fd), sites)
        state = program.claim(SLOT, own, 0)
        state.window = 1

        def added_ns(call: Callable[[], object], *entries: Entry) -> int:
            links.want([Probe(library, site, cookie, entry, "launches") for entry in entries for site in sites])
            linker.attacher.wait()
            if links.failure:
                raise links.failure
            state.skip_returns = "on_return" not in entries
            return max(0, _median_ns(call) - bare_ns)

        emulated_ns, stepped_ns = (added_ns(call, "on_entry") for call in calls)
        both_ns = emulated_ns if entry_only else added_ns(calls[0], "on_entry", "on_return")
        return ProbeCost(emulated_ns, stepped_ns, max(0, both_ns - emulated_ns) or emulated_ns)
    finally:
        links.want(())
        os.close(fd)


def _median_ns(call: Callable[[], object]) -> int:
    rounds = []
    for _ in range(_ROUNDS):
        start_ns = time.thread_time_ns()
        for _ in range(_CALLS_A_ROUND):
            call()
        rounds.append((time.thread_time_ns() - start_ns) // _CALLS_A_ROUND)
    return sorted(rounds)[_ROUNDS // 2]
