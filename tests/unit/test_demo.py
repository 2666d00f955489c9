import json
import re

import pytest

from kubectl_gpudebug.analysis.summarize import summarize
from kubectl_gpudebug.commands.demo import FOLDER, SCENARIOS, recording_of
from kubectl_gpudebug.commands.files.recording import open_recording
from kubectl_gpudebug.records.events import EventBatch
from tests.bed import demo as bed_demo
from tests.demos import DEMOS
from tests.findings.scenario import warnings
from tests.unit.in_process import gpu_debug


@pytest.mark.parametrize("pod", DEMOS)
def test_a_demo_keeps_its_verdict_says_that_it_is_simulated_and_names_no_real_path(pod):
    records = list(open_recording(recording_of(pod)))
    summary = summarize(records)
    wanted = DEMOS[pod][1]
    assert (summary.verdict, warnings(summary)) == ("problem" if wanted else "healthy", wanted)
    assert (summary.target.namespace, summary.gpus[0].name) == ("simulated", "Simulated GPU")
    text = repr([record for record in records if not isinstance(record, EventBatch)])
    assert set(re.findall(r"[' ]/(\w+)/", text)) <= {"app", "usr"}


def test_every_scenario_has_its_files_and_they_are_small():
    assert {pod for scenario in SCENARIOS.values() for pod in scenario.pods} == set(DEMOS)
    assert sum(path.stat().st_size for path in FOLDER.iterdir()) < 1_500_000


def test_the_replicas_run_at_about_80_and_20_percent():
    pair = (summarize(open_recording(recording_of(pod))) for pod in SCENARIOS["replicas"].pods)
    assert [summary.gpus[0].utilization_pct for summary in pair] == pytest.approx([80, 20], abs=4)


def test_without_a_cluster_make_demo_says_so_plays_the_pair_and_compares_it(monkeypatch, capfd):
    monkeypatch.setattr(bed_demo, "why_no_bpf", lambda: "this is not Linux")
    assert bed_demo.demo() == 0
    shown, said = capfd.readouterr()
    assert said.startswith("==> No cluster can run here (this is not Linux)")
    assert "SIMULATED" in said
    plays, _, comparison = shown.partition("$ kubectl gpu-debug compare resnet-0 resnet-1\n")
    assert plays.index("HEALTHY") < plays.index("waits for input")
    assert "input" in " ".join(comparison.splitlines()[:3])


def test_one_scenario_gives_json_and_an_unknown_one_the_list():
    assert json.loads(gpu_debug("demo", "miner", "-o", "json").stdout)["findings"][0]["id"] == "suspected-mining"
    refused = gpu_debug("demo", "minor")
    assert refused.returncode == 2
    assert all(name in refused.stderr for name in SCENARIOS)
