"""Kernel names in a PyTorch job that was running before the tracer came."""

import os
import re
import time
from collections import Counter
from contextlib import closing

from kubectl_gpudebug.agent.elf import ElfFile
from kubectl_gpudebug.agent.names.demangle import demangle
from kubectl_gpudebug.agent.names.symbols import kernel_of_static
from kubectl_gpudebug.agent.probes.compiler import import_bcc
from kubectl_gpudebug.records.trace import KernelName, TraceStart
from kubectl_gpudebug.text.kernel_names import short_name
from tests.bed.host import run
from tests.probes.tracing import Trace
from tests.torch.job import BLAS, torch_python

DEADLINE_S = 3.0
LEAST_SHARE = 0.99
POLL_S = 0.05


def readable_share(kernels):
    """Of PyTorch's own launches, which are all but those known to come from the stand-in for cuBLAS."""
    own = [kernel for kernel in kernels if kernel.name != BLAS]
    readable = sum(kernel.count for kernel in own if kernel.named and not kernel.name.startswith("_Z"))
    return readable / max(1, sum(kernel.count for kernel in own))


def demangled(symbols):
    """Without the lambdas' numbers, which launch stubs do not hold."""
    import_bcc()  # it brings LLVM, for the longest names
    ordered = sorted(symbols)
    batches = (demangle(ordered[start : start + 2000]) for start in range(0, len(ordered), 2000))
    return {symbol: re.sub(r"#\d+", "", name) for batch in batches for symbol, name in batch.items()}


def test_a_late_attach_names_pytorchs_kernels_within_three_seconds(start_torch):
    job = start_torch("train.py")
    began_s = time.monotonic()
    with Trace(job.pid, keep_events=False, max_overhead_pct=5.0) as trace:
        attached_s = trace.all(TraceStart)[0].at_ns / 1e9
        reached_s = None
        while time.monotonic() + POLL_S < attached_s + DEADLINE_S:
            kernels, sources = trace.summary.kernels, Counter(name.source for name in trace.all(KernelName))
            share = readable_share(kernels)
            reached_s = (reached_s or time.monotonic()) if share >= LEAST_SHARE else None
            time.sleep(POLL_S)

    assert share >= LEAST_SHARE
    own = [kernel for kernel in kernels if kernel.name != BLAS]
    print(
        f"\n{share:.2%} of {sum(kernel.count for kernel in own):,} launches of {len(own)} kernels were named."
        f" {LEAST_SHARE:.0%} came {reached_s - attached_s:.2f} s after the probes,"
        f" and {reached_s - began_s:.2f} s after the agent was started."
    )
    assert sources.keys() == {"handle static", "caller"}
    assert "vectorized_elementwise_kernel<GeluBackward…>" in {short_name(kernel.name) for kernel in own}
    truth = demangled(job.ask("launched")["symbols"]).values()
    assert {re.sub(r"#\d+", "", kernel.name) for kernel in own if kernel.named} == set(truth)


def test_every_launch_stub_in_pytorch_gives_the_name_that_its_kernel_is_registered_under():
    [library] = torch_python().parents[1].glob("lib/*/site-packages/torch/lib/libtorch_cuda.so")
    statics = re.findall(r" (\S+8__handle\S*)", run("nm", library).stdout)
    with closing(ElfFile(os.open(library, os.O_RDONLY))) as file:
        strings = file.section(".rodata")
        registered = re.findall(rb"_Z[\w$.]+(?=\0)", file.read(strings.offset, strings.size_bytes))

    symbols = set(map(kernel_of_static, statics))
    names = demangled(symbols)
    assert len(names) == len(symbols) > 20_000
    # The stub of a device-only lambda does not hold its parameters, so there is nothing to compare those with.
    whole = [name for name in names.values() if "{lambda(...)}" not in name]
    truth = set(demangled({symbol.decode() for symbol in registered}).values())
    assert not set(whole) - truth
    print(f"\nAll {len(names):,} stubs demangle, and the {len(whole):,} that can be compared give a registered name.")
