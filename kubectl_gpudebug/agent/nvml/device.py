"""One GPU or MIG slice, through pynvml. A field that it does not support is None."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import pynvml

from kubectl_gpudebug.agent.nvml.messages import MAX_PROCESSES, THROTTLE_REASONS
from kubectl_gpudebug.records.gpu import Gpu, GpuProcess, GpuSample

# pynvml's unversioned calls go to _v3 alone, which drivers before 510 lack.
_PROCESS_LISTS = (
    (pynvml.nvmlDeviceGetComputeRunningProcesses_v3, pynvml.nvmlDeviceGetComputeRunningProcesses_v2),
    (pynvml.nvmlDeviceGetMPSComputeRunningProcesses_v3, pynvml.nvmlDeviceGetMPSComputeRunningProcesses_v2),
    (pynvml.nvmlDeviceGetGraphicsRunningProcesses_v3, pynvml.nvmlDeviceGetGraphicsRunningProcesses_v2),
)


def ask(call: Callable[..., Any], *arguments: object) -> Any:
    try:
        return call(*arguments)
    except (pynvml.NVMLError, UnicodeDecodeError):
        return None


class Device:
    def __init__(self, uuid: str, handle: object, board: object, mig: bool) -> None:
        """`board` is the whole GPU, which alone knows power, temperature and clocks; `handle` may be a slice of it."""
        self.uuid = uuid
        self.board = board
        self.minor: int | None = ask(pynvml.nvmlDeviceGetMinorNumber, board)
        self.processes: tuple[GpuProcess, ...] | None = None
        self.lost = False
        self._handle = handle
        self._mig = mig
        self._pcie_bytes_per_s: list[int | None] = [None, None]
        self._utilization_seen_us = 0

    def describe(self) -> Gpu:
        memory = self._memory()
        return Gpu(
            uuid=self.uuid,
            name=ask(pynvml.nvmlDeviceGetName, self._handle),
            index=ask(pynvml.nvmlDeviceGetIndex, self.board),
            driver_version=ask(pynvml.nvmlSystemGetDriverVersion),
            memory_total_bytes=memory.total if memory else None,
            power_limit_w=_watts(ask(pynvml.nvmlDeviceGetEnforcedPowerLimit, self.board)),
            max_sm_clock_mhz=ask(pynvml.nvmlDeviceGetMaxClockInfo, self.board, pynvml.NVML_CLOCK_SM),
            mig=self._mig,
            minor=self.minor,
        )

    def sample(self) -> GpuSample:
        """Processes and PCIe are as last refreshed."""
        at_ns = time.monotonic_ns()
        utilization_pct = self._utilization_pct()
        memory = self._memory()
        return GpuSample(
            uuid=self.uuid,
            at_ns=at_ns,
            utilization_pct=utilization_pct,
            memory_used_bytes=memory.used if memory else None,
            power_w=_watts(ask(pynvml.nvmlDeviceGetPowerUsage, self.board)),
            temperature_c=ask(pynvml.nvmlDeviceGetTemperature, self.board, pynvml.NVML_TEMPERATURE_GPU),
            sm_clock_mhz=ask(pynvml.nvmlDeviceGetClockInfo, self.board, pynvml.NVML_CLOCK_SM),
            memory_clock_mhz=ask(pynvml.nvmlDeviceGetClockInfo, self.board, pynvml.NVML_CLOCK_MEM),
            throttle_reasons=self._throttle_reasons(),
            pcie_tx_bytes_per_s=self._pcie_bytes_per_s[0],
            pcie_rx_bytes_per_s=self._pcie_bytes_per_s[1],
            processes=self.processes,
        )

    def refresh_pcie(self) -> None:
        """Takes 40 ms: the driver counts for 20 ms in each direction."""
        counters = (pynvml.NVML_PCIE_UTIL_TX_BYTES, pynvml.NVML_PCIE_UTIL_RX_BYTES)
        kib_per_s = [ask(pynvml.nvmlDeviceGetPcieThroughput, self.board, counter) for counter in counters]
        self._pcie_bytes_per_s = [None if rate is None else rate * 1024 for rate in kib_per_s]

    def refresh_processes(self) -> None:
        lists = [self._first_answer(*versions) for versions in _PROCESS_LISTS]
        if lists[0] is None:
            self.processes = None
            return
        # Drivers 535 to 560 say 0 for a process in a PID namespace, and no context takes no memory.
        memory_bytes = {process.pid: process.usedGpuMemory or None for found in lists for process in found or ()}
        samples = ask(pynvml.nvmlDeviceGetProcessUtilization, self._handle, self._utilization_seen_us) or []
        samples.sort(key=lambda sample: sample.timeStamp)
        if samples:
            self._utilization_seen_us = samples[-1].timeStamp
        busy_pct = {sample.pid: sample.smUtil for sample in samples if sample.smUtil <= 100}
        listed = list(memory_bytes.items())[:MAX_PROCESSES]
        self.processes = tuple(GpuProcess(pid, used_bytes, busy_pct.get(pid)) for pid, used_bytes in listed)

    def _utilization_pct(self) -> float | None:
        try:
            busy_pct: int = pynvml.nvmlDeviceGetUtilizationRates(self._handle).gpu
        except pynvml.NVMLError as error:
            self.lost = error.value == pynvml.NVML_ERROR_GPU_IS_LOST
            return None
        self.lost = False
        return busy_pct if busy_pct <= 100 else None

    def _memory(self) -> Any:
        # The second version leaves the driver's own reserve out of "used", as nvidia-smi does.
        newer = ask(pynvml.nvmlDeviceGetMemoryInfo, self._handle, pynvml.nvmlMemory_v2)
        return newer or ask(pynvml.nvmlDeviceGetMemoryInfo, self._handle)

    def _throttle_reasons(self) -> tuple[str, ...] | None:
        bits = ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons, self.board)
        if bits is None:
            bits = ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, self.board)
        return None if bits is None else tuple(name for bit, name in THROTTLE_REASONS.items() if bits & bit)

    def _first_answer(self, *calls: Callable[..., Any]) -> Any:
        return next((answer for call in calls if (answer := ask(call, self._handle)) is not None), None)


def visible_devices() -> Iterator[Device]:
    """Each GPU that the sandbox may open, or where MIG is on, each of its slices that it may."""
    for index in range(pynvml.nvmlDeviceGetCount()):
        if (board := ask(pynvml.nvmlDeviceGetHandleByIndex, index)) is None:
            continue
        mode = ask(pynvml.nvmlDeviceGetMigMode, board)
        mig = bool(mode and mode[0] == pynvml.NVML_DEVICE_MIG_ENABLE)
        slots = range(ask(pynvml.nvmlDeviceGetMaxMigDeviceCount, board) or 0) if mig else ()
        slices = [ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, board, slot) for slot in slots]
        for handle in [handle for handle in slices if handle is not None] or [board]:
            if uuid := ask(pynvml.nvmlDeviceGetUUID, handle):
                yield Device(uuid, handle, board, mig)


def _watts(milliwatts: int | None) -> float | None:
    return None if milliwatts is None else milliwatts / 1000
