"""The probes in the kernel."""

import ctypes
import mmap
import os
import platform
import struct
from pathlib import Path
from typing import Literal

from kubectl_gpudebug.agent.discovery import ProcessStatus
from kubectl_gpudebug.agent.probes import layout, syscalls
from kubectl_gpudebug.agent.probes.compiler import compile_probes, import_bcc
from kubectl_gpudebug.agent.probes.ring import Ring
from kubectl_gpudebug.analysis.catalog.cuda_functions import FUNCTIONS
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.records.events import EVENT

Entry = Literal["on_entry", "on_return", "on_entry_alone"]

_REGISTER_ARGUMENTS = {"x86_64": 6, "aarch64": 8}


class Program:
    """The loaded programs and their maps."""

    def __init__(
        self, method: Literal["multi", "perf"], *, single_calls: bool = True, entry_alone: bool = False
    ) -> None:
        """Without `single_calls`, `events` stays empty. `entry_alone` adds that program, for a quarter more time."""
        self.method = method
        self._bcc = import_bcc()
        event_ring_bytes = layout.EVENT_RING_BYTES if single_calls else mmap.PAGESIZE
        constants = layout.constants(mmap.PAGESIZE)
        constants |= {"SINGLE_CALLS": single_calls * 1, "EVENT_PAGES": event_ring_bytes // mmap.PAGESIZE}
        if entry_alone:
            constants["WITH_ENTRY_ALONE"] = 1
        try:
            self._module = compile_probes(self._bcc, constants)
        except Exception as error:  # BCC raises nothing more exact
            raise _refused(error) from error
        self._loaded: dict[Entry, int] = {}
        self.threads = self._map("threads", layout.THREAD_KEY.size, ctypes.sizeof(layout.ThreadState))
        self.totals = self._map("totals", layout.TALLY_KEY.size, layout.TALLY.size)
        self.details = self._map("details", layout.TALLY_KEY.size, layout.TALLY.size)
        self.events = Ring(self._fd("events"), event_ring_bytes, EVENT.size)
        self.lookups = Ring(self._fd("lookups"), layout.LOOKUP_RING_BYTES, layout.LOOKUP.size)
        states = layout.ProcessState * layout.MAX_PROCESSES
        self.processes = states.from_buffer(mmap.mmap(self._fd("processes"), ctypes.sizeof(states)))
        rows = [layout.pack_function(function, _REGISTER_ARGUMENTS[platform.machine()]) for function in FUNCTIONS]
        table = self._map("functions", 4, len(rows[0]))
        for index, row in enumerate(rows):
            table.put(struct.pack("=I", index), row)

    def entry(self, name: Entry) -> int:
        """The descriptor of one program, which the kernel verifies on first use."""
        if name not in self._loaded:
            attach_type = syscalls.TRACE_UPROBE_MULTI if self.method == "multi" else -1
            try:
                loaded = self._module.load_func(name.encode(), self._bcc.BPF.KPROBE, attach_type=attach_type)
                self._loaded[name] = loaded.fd
            except Exception as error:
                raise _refused(error) from error
        return self._loaded[name]

    def claim(self, slot: int, status: ProcessStatus, process_id: int) -> layout.ProcessState:
        """Gives a slot to a process, with counting off. Raises OSError if the process has gone."""
        namespace = os.stat(f"/proc/{status.pid}/ns/pid")
        kernel_device = os.major(namespace.st_dev) << 20 | os.minor(namespace.st_dev)
        self.processes[slot] = layout.ProcessState(kernel_device, namespace.st_ino, status.own_pid, process_id)
        state: layout.ProcessState = self.processes[slot]
        return state

    def _fd(self, name: str) -> int:
        fd: int = self._bcc.lib.bpf_table_fd(self._module.module, name.encode())
        return fd

    def _map(self, name: str, key_bytes: int, value_bytes: int) -> syscalls.Map:
        in_kernel = Path(f"/proc/self/fdinfo/{self._fd(name)}").read_text()
        assert f"value_size:\t{value_bytes}\n" in in_kernel, f"layout.py and maps.h disagree about {name}"
        return syscalls.Map(self._fd(name), key_bytes, value_bytes)


def _refused(error: Exception) -> GpuDebugError:
    lockdown = Path("/sys/kernel/security/lockdown")
    locked = lockdown.exists() and "[confidentiality]" in lockdown.read_text()
    return GpuDebugError(
        f"Linux {platform.release()} did not load the probes: {error}",
        "The kernel is in confidentiality lockdown. Trace a replica on a node that boots with lockdown=integrity."
        if locked
        else "They need Linux 5.15 or newer with BPF and uprobes, and CAP_SYS_ADMIN. Trace a replica on such a node.",
        reason="bpf",
    )
