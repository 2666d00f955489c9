"""The process that loads NVML. It starts as root, and confines itself before the library's first instruction."""

import ctypes
import os
import select
import sys
import time
from typing import BinaryIO

import msgspec
import pynvml

from kubectl_gpudebug.agent.nvml.messages import Failure, Setup, decode_claim, encode_line
from kubectl_gpudebug.agent.nvml.sampler import NODE_ROUND_S, ROUND_S, Sampler
from kubectl_gpudebug.agent.nvml.sandbox import confine


def main() -> None:
    setup = msgspec.json.decode(sys.argv[1], type=Setup)
    with open(os.dup(1), "wb", buffering=0) as reports, open(0, "rb", buffering=0) as claims:
        os.dup2(2, 1)  # NVML prints some of its warnings
        try:
            confine(setup.devices, setup.parent_pid)
            pynvml.nvmlLib = ctypes.CDLL(f"/proc/self/fd/{setup.library_descriptor}")
            pynvml.nvmlInit()
            _serve(Sampler(), claims, reports)
        except pynvml.NVMLError as error:
            reports.write(encode_line(Failure(str(error), error.value)))
        except Exception as error:
            reports.write(encode_line(Failure(str(error) or type(error).__name__)))


def _serve(sampler: Sampler, claims: BinaryIO, reports: BinaryIO) -> None:
    line = claims.readline()
    while line:
        claim = decode_claim(line)
        due_at = time.monotonic() + (NODE_ROUND_S if claim.whole_node else ROUND_S)
        for report in sampler.take_round(claim):
            reports.write(encode_line(report))
        while line and select.select([claims], [], [], max(0, due_at - time.monotonic()))[0]:
            line = claims.readline()


if __name__ == "__main__":
    main()
