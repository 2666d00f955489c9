"""Chooses the target's GPUs among those that NVML shows, and reads them in rounds."""

import ctypes
import time
from collections.abc import Iterator
from typing import Any

import pynvml

from kubectl_gpudebug.agent.nvml.device import Device, ask, visible_devices
from kubectl_gpudebug.agent.nvml.messages import Claim, Report, Round
from kubectl_gpudebug.records.gpu import Xid

ROUND_S = 0.25
NODE_ROUND_S = 0.5
_PROCESSES_EVERY_ROUNDS = 4
_PCIE_EVERY_ROUNDS = 8
_MAX_XIDS_A_ROUND = 16


class Sampler:
    def __init__(self) -> None:
        self._others = list(visible_devices())
        self._chosen: list[Device] = []
        self._events = ask(pynvml.nvmlEventSetCreate)
        self._registered: dict[int | None, bool] = {}
        self._rounds = 0

    def take_round(self, claim: Claim) -> Iterator[Report]:
        if self._rounds % _PROCESSES_EVERY_ROUNDS == 0 or not self._chosen:
            for device in self._chosen if claim.given_minors else self._chosen + self._others:
                device.refresh_processes()
        for device in [device for device in self._others if _is_claimed(device, claim)]:
            # Never removed: a GPU that the target has released is still worth seeing as idle.
            self._others.remove(device)
            self._chosen.append(device)
            self._register_for_xids(device)
            device.refresh_processes()
            device.refresh_pcie()
            yield device.describe()
        yield from (device.sample() for device in self._chosen)
        yield from self._xids()
        yield Round(not all(self._registered.values()), any(device.lost for device in self._chosen))
        self._rounds += 1
        for device in self._chosen[self._rounds % _PCIE_EVERY_ROUNDS :: _PCIE_EVERY_ROUNDS]:
            device.refresh_pcie()

    def _register_for_xids(self, device: Device) -> None:
        if (board := _address(device.board)) not in self._registered:
            self._registered[board] = self._events is not None
            try:
                if self._events is not None:
                    pynvml.nvmlDeviceRegisterEvents(device.board, pynvml.nvmlEventTypeXidCriticalError, self._events)
            except pynvml.NVMLError:
                self._registered[board] = False

    def _xids(self) -> Iterator[Xid]:
        for _ in range(_MAX_XIDS_A_ROUND if any(self._registered.values()) else 0):
            if (event := ask(pynvml.nvmlEventSetWait_v2, self._events, 0)) is None:
                return
            for device in self._chosen:
                if _address(device.board) == _address(event.device):
                    yield Xid(device.uuid, time.monotonic_ns(), event.eventData)


def _is_claimed(device: Device, claim: Claim) -> bool:
    if claim.whole_node:
        return True
    if claim.given_minors and device.minor is not None:
        return device.minor in claim.given_minors
    if claim.given_minors:
        device.refresh_processes()
    if any(process.pid in claim.pids for process in device.processes or ()):
        return True
    # Drivers before 535.113 list the node's PIDs, which match none of ours.
    return device.uuid in claim.named_uuids or (device.minor is not None and device.minor == claim.only_open_minor)


def _address(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value
