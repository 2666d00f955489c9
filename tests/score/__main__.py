"""Plays a call table through the simulator and `attach --pid`, and prints the JSON summary as the last line."""

import argparse
import json
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

from tests.bed import tools
from tests.bed.cluster import PLUGIN
from tests.bed.host import BedError
from tests.gpusim.node import install_driver, set_unsupported
from tests.gpusim.scenarios.sim.table import TableError, kernel_spans_ns, lap_ns, read_table
from tests.gpusim.workload import Program, WorkloadError, scenario_command

PACKAGES = {name: tools.INSTALLED_PACKAGES[name] for name in ("gcc", "libc6-dev", "python3-bpfcc")}
USUAL_S = 15
LONGEST_S = 60


def score(table: Path, duration_s: float | None = None, record: Path | None = None) -> dict:
    rows = read_table(table)
    # Whole laps, or a table with few steps would be weighted towards the part that came round once more.
    lap_s = lap_ns(rows) / 1e9
    duration_s = duration_s or min(LONGEST_S, max(1, round(USUAL_S / lap_s)) * lap_s)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        state = install_driver(directory / "driver")
        if not kernel_spans_ns(rows):
            set_unsupported(state, "nvmlDeviceGetUtilizationRates")
        # The tracer reads the command line, and a file's name may give the answer away.
        (directory / "table").write_bytes(table.read_bytes())
        with Program(scenario_command("call-table", directory / "table"), state) as player:
            flags = ["--pid", player.pid, "--duration", f"{duration_s:.2f}s", "--trust-nvml", "-o", "json"]
            command = [PLUGIN, "attach", *flags, *(["--record", record] if record else [])]
            return json.loads(subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=True).stdout)


def main() -> str | int:
    parser = argparse.ArgumentParser("make score-trace TRACE=FILE", description=__doc__)
    parser.add_argument("table", help="CSV, which may be compressed with gzip")
    parser.add_argument("--seconds", type=float, help=f"default: whole laps, for about {USUAL_S} s")
    parser.add_argument("--record", type=Path, help="also save the trace, for `compare` or `replay`")
    arguments = parser.parse_args()
    if not arguments.table:
        return "error: name a call table: make score-trace TRACE=FILE"
    try:
        if reason := tools.why_no_bpf():
            raise BedError(f"tracing needs root on Linux with BPF: {reason}")
        with redirect_stdout(sys.stderr):
            tools.install_packages(PACKAGES)
            summary = score(Path(arguments.table).expanduser(), arguments.seconds, arguments.record)
    except TableError as error:
        return f"error: cannot play {arguments.table}: {error}\ntests/gpusim/README.md describes call tables."
    except (BedError, WorkloadError) as error:
        return f"error: {error}"
    except subprocess.CalledProcessError as error:
        return error.returncode
    print(json.dumps(summary))
    return 0


if __name__ == "__main__":
    sys.exit(main())
