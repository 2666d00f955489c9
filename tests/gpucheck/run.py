"""Runs under the pack's Python: gathers the evidence, and prints a line for each assumption.

The arguments are the machine's Python, and as JSON its own values of the variables that the pack has changed.
"""

import json
import os
import platform
import sys
from collections import Counter
from contextlib import closing

import msgspec

from kubectl_gpudebug.text.safe import printable
from tests.bed.host import ROOT
from tests.gpucheck.checks import CHECKS
from tests.gpucheck.collect import Workload, WorkloadError, collect
from tests.gpucheck.evidence import FailedError, NotRunError
from tests.gpucheck.pack import VARIABLES

RESULTS = ROOT / "build" / "gpu-check"


def judge(check, evidence):
    try:
        return "pass", check(evidence)
    except FailedError as failure:
        return "FAIL", str(failure)
    except NotRunError as reason:
        return "not run", str(reason)
    except Exception as error:  # time on a GPU is scarce, so one broken check must not cost the others
        return "FAIL", f"the check itself broke: {error!r}"


def report(evidence):
    """Returns the exit code."""
    outcomes = Counter()
    for name, check in CHECKS.items():
        outcome, figures = judge(check, evidence)
        outcomes[outcome] += 1
        print(f"{outcome:8} {name:17} {printable(' '.join(figures.split()))}")
    print(f"\n{outcomes['pass']} passed, {outcomes['FAIL']} failed, {outcomes['not run']} not run")
    return 0 if outcomes["pass"] and not outcomes["FAIL"] else 1


def main(python, own_variables):
    env = {name: value for name, value in os.environ.items() if name not in VARIABLES} | json.loads(own_variables)
    RESULTS.mkdir(parents=True, exist_ok=True)
    with (
        (RESULTS / "workload.log").open("w") as log,
        closing(Workload([python, "-m", "tests.gpucheck.workload"], env, log)) as workload,
    ):
        try:
            evidence = collect(workload)
        except WorkloadError as error:
            return f"error: {python} cannot use a GPU through PyTorch: {error}\nSet PYTHON to one that can."
    (RESULTS / "evidence.json").write_bytes(msgspec.json.encode(evidence))
    machine = "{gpu}, PyTorch {torch}, CUDA {cuda}".format_map(workload.description)
    print(f"\n{machine}, Linux {platform.release()}. The evidence is in {RESULTS.relative_to(ROOT)}.\n")
    return report(evidence)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
