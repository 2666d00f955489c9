"""Help and completion, in the CPU time of a whole process"""

import os
import subprocess
import sys
from statistics import median

from tests.bed.cluster import PLUGIN
from tests.bench.measure import Measure

ROUNDS = 21
BARE = (sys.executable, "-c", "import typer")
OURS = {
    "--help": (PLUGIN, "--help"),
    "explain --help": (PLUGIN, "explain", "--help"),
    "completion of a command name": (PLUGIN.with_name("kubectl_complete-gpu_debug"), "at"),
}


def cpu_ms(command):
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    assert process.returncode == 0, command
    return (usage.ru_utime + usage.ru_stime) * 1000


def measures():
    rounds = [[cpu_ms(command) for command in (BARE, *OURS.values())] for _ in range(ROUNDS)]
    bare_ms, *ours_ms = map(median, zip(*rounds, strict=True))
    for what, took_ms in zip(OURS, ours_ms, strict=True):
        basis = f"{took_ms:.0f} ms against {bare_ms:.0f} ms"
        yield Measure(f"{what}, against importing typer", took_ms / bare_ms, "x", 2, basis)
