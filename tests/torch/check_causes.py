"""The cause, the line and the fix for PyTorch jobs that each have one fault, or none."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from kubectl_gpudebug.analysis.catalog.stall_fixes import FIXES, LAUNCH_FIXES, LOADER_SETTINGS
from tests.torch.job import SCRIPTS, torch_python
from tests.unit.recorded import gpu_debug

SECOND_SET = Path(__file__).parent / "second_set"


@pytest.fixture
def explain(start_torch, tmp_path):
    def run(script, *arguments, kernel_ns=1_000_000):
        environment = {"GPUSIM_KERNEL_NS": str(kernel_ns), "PYTHONPATH": str(SECOND_SET)}
        job = start_torch(script, *arguments, env=environment, cwd=tmp_path, start_new_session=True)
        summary = json.loads(gpu_debug("explain", "--pid", job.pid, "--trust-nvml", "-o", "json").stdout)
        os.killpg(job.pid, signal.SIGKILL)
        warnings = [finding for finding in summary["findings"] if finding["severity"] != "info"]
        print("", summary["verdict"], *(f"{each['title']}: {each['place']}" for each in warnings), sep="\n")
        assert not any(re.search(r"\bpod\b|resources\.|kubectl", each["fix"]) for each in summary["findings"])
        return summary["verdict"], warnings

    return run


@pytest.mark.parametrize(
    ("fault", "id", "cause", "fix"),
    [
        ("blocking-call", "input-starved", "blocking-call", "out of the step"),
        ("gc", "input-starved", "gc", "gc.freeze()"),
        ("gil", "input-starved", "gil", "another process"),
        ("tokenizer", "input-starved", "tokenizer", "Tokenise once"),
        ("checkpoint", "input-starved", "checkpoint", "Save less often"),
        ("evaluation", "input-starved", "evaluation", "Evaluate less often"),
        ("slow-worker", "input-starved", "loader", "that line cheaper"),
        ("stuck-worker", "hung", "loader", "worker's line"),
        ("deadlock", "hung", "deadlock", "same order"),
        ("leak", "memory-growth", None, "outlive their step"),
    ],
)
def test_a_fault_gets_its_cause_its_line_and_its_fix(explain, fault, id, cause, fix):
    _, (finding, *others) = explain("faults.py", fault, kernel_ns=2_000_000 if fault == "gc" else 1_000_000)

    assert (finding["id"], finding["cause"]) == (id, cause)
    assert fix in finding["fix"]
    for number, line in enumerate((SCRIPTS / "faults.py").read_text().splitlines(), 1):
        assert not line.endswith(f"# {fault}") or f"faults.py:{number} " in finding["place"]
    # Making the garbage is work on the host too.
    assert [each["cause"] for each in others] in ([], ["host-work"] * (fault == "gc"))


def test_the_same_job_without_a_fault_is_healthy(explain):
    assert explain("faults.py", "none") == ("healthy", [])


# Written without sight of the rules, and model-labelled: the kernels' length, the cause and its place.
SECOND = {
    "birds.py": (2_000_000, "loader", "Birds.__getitem__"),
    "headlines.py": (2_000_000, None, None),
    "cartpole.py": (1_000_000, "lock", "Simulator.advance"),
    "landcover.py": (1_500_000, "loader", "Catalogue.__getitem__"),
    "pointsets.py": (1_000_000, "compile", "model(points)"),
    "ranker.py": (2_500_000, None, None),
    "intents.py": (300_000, "checkpoint", "Trainer._save_checkpoint"),
    "citations.py": (1_000_000, "gc", "Graph.edges_around"),
    "demand.py": (1_000_000, "blocking-call", "Board.log_metrics"),
    "defects.py": (2_500_000, None, None),
    "contracts.py": (500_000, "tokenizer", "tok("),
    "clicks.py": (300_000, "gil", "DriftWatch.distance"),
    "reid.py": (1_000_000, "host-work", "closest_impostors"),
    "denoiser.py": (3_000_000, None, None),
    "keywords.py": (1_500_000, "loader", "keywords_audio.py"),
    "spelling.py": (700_000, "evaluation", "(align)"),
}


@pytest.mark.parametrize("script", SECOND)
def test_the_second_set(explain, script):
    kernel_ns, cause, place = SECOND[script]
    verdict, warnings = explain(SECOND_SET / script, kernel_ns=kernel_ns)

    assert (verdict, [each["cause"] for each in warnings]) == (("problem", [cause]) if cause else ("healthy", []))
    assert all(place in each["place"] for each in warnings)


def test_the_settings_that_fixes_name_exist_in_their_frameworks():
    fixes = (*(fix for *_, fix in FIXES), *LAUNCH_FIXES.values(), *(each[0] for each in LOADER_SETTINGS.values()))
    calls = re.findall(r"\b(TrainingArguments|Trainer|ModelCheckpoint|DataLoader)\(([^)]*)", " ".join(fixes))
    named = [(name, setting) for name, settings in calls for setting in re.findall(r"(\w+)=", settings)]
    code = f"""
from inspect import signature
from lightning import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import AsyncCheckpointIO
from torch.distributed.checkpoint import async_save
from torch.utils.data import DataLoader
from transformers import TrainingArguments
print([each for each in {named} if each[1] not in signature(globals()[each[0]]).parameters])"""

    assert len(named) >= 12
    assert subprocess.run([torch_python(), "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"
