"""Time added to one cuLaunchKernel of NVIDIA's real library (thread CPU time)"""

import os
import re
import signal
import subprocess
from contextlib import contextmanager, nullcontext
from functools import partial
from statistics import median

from kubectl_gpudebug.agent.elf import ElfFile
from kubectl_gpudebug.agent.probes import syscalls
from kubectl_gpudebug.agent.probes.compiler import import_bcc
from kubectl_gpudebug.agent.probes.libraries import find_sites
from kubectl_gpudebug.agent.probes.program import Program
from tests.bench.measure import Measure
from tests.gpusim import nvidia
from tests.gpusim.workload import LaunchLoop
from tests.probes.tracing import Trace

CALLS, ROUNDS, TURNS = 20_000, 7, 3
TIMING = """
uprobe:{library}:cuLaunchKernel {{ @start[tid] = nsecs; }}
uretprobe:{library}:cuLaunchKernel /@start[tid]/ {{ @ns = hist(nsecs - @start[tid]); delete(@start[tid]); }}
interval:ms:100 {{ printf("live\\n"); }}
"""


@contextmanager
def bpftrace(pid, library):
    # It needs tracefs, which it gets in a mount namespace of its own.
    script = 'mount -t tracefs tracefs /sys/kernel/tracing 2>/dev/null; exec bpftrace -B line -p "$0" -e "$1"'
    command = ["unshare", "--mount", "sh", "-c", script, str(pid), TIMING.format(library=library)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as tracer:
        assert "live\n" in iter(tracer.stdout.readline, ""), "bpftrace did not start"
        yield
        tracer.send_signal(signal.SIGINT)
        assert "@ns" in tracer.stdout.read(), "bpftrace timed no call"


@contextmanager
def empty_probes(pid, library, after_the_call=False):
    """The floor: entry and return on the site that the agent picks, through uprobe_multi, doing nothing.

    `after_the_call` has an ordinary probe in the caller stand in for the return probe.
    """
    Program("multi")  # points BCC at the stand-in headers
    bcc = import_bcc()
    module = bcc.BPF(text="int nothing(void *ctx) { return 0; }")
    program = module.load_func("nothing", bcc.BPF.KPROBE, attach_type=syscalls.TRACE_UPROBE_MULTI).fd
    file = ElfFile(os.open(library, os.O_RDONLY))
    (site,) = (site for site in find_sites(file, "driver") if site.symbol == "cuLaunchKernel")
    file.close()
    end = (f"/proc/{pid}/exe", return_site(pid), False) if after_the_call else (library, site.offset, True)
    places = (library, site.offset, False), end
    links = [syscalls.link_multi(program, str(path), pid, [(offset, 0)], at_return=at) for path, offset, at in places]
    yield
    for link in links:
        os.close(link)


def return_site(pid):
    """Where cuLaunchKernel returns to in the launch loop, whose addresses are also its offsets."""
    command = ["objdump", "--disassemble=run_round", "--no-show-raw-insn", f"/proc/{pid}/exe"]
    return int(re.search(r"call +\*.*\n *(\w+):", subprocess.check_output(command, text=True))[1], 16)


@contextmanager
def agent(pid, _):
    with Trace(pid, keep_events=False) as trace:
        yield
    assert trace.calls["cuLaunchKernel"] == CALLS * ROUNDS


def added_ns(version, tracers):
    """The tracers take turns, so that a change in the machine's speed meets them all."""
    library = (nvidia.real_driver(version) / "libcuda.so.1").resolve()
    costs = {tracer: [] for tracer in (lambda *_: nullcontext(), *tracers)}
    with LaunchLoop(library=library, count=CALLS) as loop:
        for _ in range(TURNS):
            for tracer, rounds in costs.items():
                with tracer(loop.pid, library):
                    rounds += [loop.round()["cpu_ns_per_call"] for _ in range(ROUNDS)]
    bare, *traced = map(median, costs.values())
    return [cost - bare for cost in traced]


def measures():
    tracers = [agent, empty_probes, bpftrace, partial(empty_probes, after_the_call=True)]
    ours, floor, peer, in_caller = added_ns("595", tracers)
    yield Measure("595, against bpftrace timing the same call", ours / peer, "x", 0.2, f"{ours:.0f} ns, {peer:.0f} ns")
    yield Measure(
        "595, against empty probes on the best site", ours / floor, "x", 1.5, f"{ours:.0f} ns, {floor:.0f} ns"
    )
    basis = f"{in_caller:.0f} ns, {floor:.0f} ns"
    yield Measure("  not used: a probe at the return address, against them", in_caller / floor, "x", basis=basis)
    ours, floor = added_ns("575", [agent, empty_probes])
    yield Measure(
        "575, against empty probes on the best site", ours / floor, "x", 1.5, f"{ours:.0f} ns, {floor:.0f} ns"
    )
