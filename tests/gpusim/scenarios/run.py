"""Runs a workload on the simulated GPU: run.py NAME [ARGUMENTS]. Each file beside this one is a NAME."""

import importlib
import signal
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.dont_write_bytecode = True
    names = sorted(path.stem.replace("_", "-") for path in Path(__file__).parent.glob("*.py") if path.stem != "run")
    if len(sys.argv) < 2 or sys.argv[1] not in names:
        sys.exit(f"usage: run.py {{{','.join(names)}}} [ARGUMENTS]")
    # As a container's PID 1, a process with no handler would ignore the signal.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    importlib.import_module(sys.argv[1].replace("-", "_")).main(sys.argv[2:])
