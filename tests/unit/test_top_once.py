import json
import os
import socket
import threading

import pytest

from kubectl_gpudebug.analysis.fleet.snapshot import Fleet
from kubectl_gpudebug.views.top.document import document_text
from kubectl_gpudebug.views.top.fields import PODS
from kubectl_gpudebug.views.top.plain import Look, legend, tables_text
from tests.dcgm_exporter import Device, scrape
from tests.unit import fleets
from tests.unit.fleets import pod
from tests.unit.in_process import gpu_debug
from tests.unit.test_command_line import run
from tests.unit.traces import HOSTILE


def rows(fleet, **look):
    return [line.split() for line in tables_text(fleet, Look(**look)).splitlines()]


@pytest.fixture
def saved(tmp_path):
    devices = [Device(0, "trainer", "ml", utilization_pct=20), Device(1, "vllm", "serving", utilization_pct=90)]
    (path := tmp_path / "scrape.txt").write_text(scrape([*devices, Device(2)]))
    return str(path)


def test_wide_rows_have_the_same_fields_whatever_is_known():
    heading, *lines = rows(Fleet(fleets.mixed().pods), wide=True, namespaces=True)
    assert {len(line) for line in lines} == {len(heading)}
    assert rows(Fleet((pod("a", source="dcgm"),)), wide=True, namespaces=True)[0] == heading
    assert dict(zip(heading, lines[2], strict=True)).items() >= {("UTIL", "64%*"), ("SOURCE", "dcgm"), ("AGE", "30s")}


def test_columns_that_only_the_monitor_fills_are_left_out_without_it():
    assert " ".join(rows(Fleet((pod("a", source="dcgm"),)))[0]) == "POD NODE GPU UTIL MEMORY POWER TEMP SOURCE AGE"


def test_pending_pods_have_a_table_of_their_own_except_without_headers():
    assert "trainer-2 1 7m Unschedulable 0/3 nodes" in " ".join(rows(fleets.mixed())[-1])
    assert len(rows(fleets.mixed(), headers=False)) == len(fleets.mixed().pods)


def test_the_legend_explains_only_the_marks_in_use():
    assert legend(fleets.mixed(), Look()) == "* of a shared device, ? stale"
    assert not legend(Fleet((pod("a"),)), Look())


@pytest.mark.parametrize(
    ("key", "reverse", "order"),
    [("util", False, "cab"), ("util", True, "acb"), ("pod", False, "abc"), ("", True, "cba")],
)
def test_figures_sort_from_the_largest_and_unknown_ones_come_last(key, reverse, order):
    ordered = PODS.sorted([pod("b", None), pod("a", 0), pod("c", 9)], key, reverse=reverse)
    assert "".join(each.name for each in ordered) == order


def test_a_filter_on_a_column_takes_the_whole_value():
    pods = [pod("a", node="gpu-1"), pod("b", node="gpu-10")]
    assert [len(PODS.matching(pods, text)) for text in ("GPU-1", "node=gpu-1", "gpu-1 nothing")] == [2, 1, 0]


def test_hostile_names_stay_text():
    fleet = fleets.hostile(text := HOSTILE + "\x7f漢😀")
    for look in (Look(wide=True, namespaces=True), Look(by_node=True, wide=True)):
        assert all(line.isprintable() for line in tables_text(fleet, look).split("\n"))
    document = document_text(fleet, "")
    assert all(line.isascii() and line.isprintable() for line in document.split("\n"))
    assert json.loads(document)["pods"][0]["name"] == text


def test_a_scrape_is_shown_alone_without_a_cluster_and_without_textual(saved):
    done = run("top", "--dcgm", saved, "--sort-by=UTIL", python_flags=["-X", "importtime"])
    assert [line.split()[:5] for line in done.stdout.splitlines()] == [
        ["NAMESPACE", "POD", "NODE", "GPU", "UTIL"],
        ["serving", "vllm", "node-1", "1", "90%"],
        ["ml", "trainer", "node-1", "1", "20%"],
    ]
    assert "note: this is the scrape alone: there is no kubeconfig" in done.stderr
    assert "textual" not in done.stderr


def test_a_namespace_narrows_a_scrape_and_json_has_every_field(saved):
    document = json.loads(gpu_debug("top", "--dcgm", saved, "-n", "ml", "-o", "json").stdout)
    assert list(document) == ["schema", "pods", "pending", "nodes", "sources", "notes"]
    (trainer,) = document["pods"]
    assert trainer["figures"]["utilization_pct"] == {"value": 20, "source": "dcgm", "age_s": None, "shared": False}
    assert trainer["activity"]["launches_per_s"] is None


def test_a_piped_scrape_survives_a_cluster_that_does_not_answer(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        cluster = {"name": "c", "cluster": {"server": f"http://127.0.0.1:{closed.getsockname()[1]}"}}
        contexts = [{"name": "c", "context": {"cluster": "c"}}]
        config = tmp_path / "config"
        config.write_text(json.dumps({"current-context": "c", "clusters": [cluster], "contexts": contexts}))
        os.mkfifo(pipe := tmp_path / "pipe")
        threading.Thread(target=pipe.write_text, args=(scrape([Device(0, "trainer")]),), daemon=True).start()

        done = gpu_debug("top", "--dcgm", pipe, "--kubeconfig", config)

    assert "trainer" in done.stdout
    assert "this is the scrape alone: cannot reach" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        (["--sort-by", "colour"], 2, "is not one of namespace, pod"),
        (["--inject"], 2, "need a TARGET"),
        (["trainer", "-A"], 2, "takes no -A"),
        (["-l", "app=x"], 1, "no kubeconfig"),
        (["absent"], 1, 'the scrape has no pod "absent"'),
        (["trainer", "--inject"], 1, "--inject needs a cluster"),
    ],
)
def test_what_cannot_be_done_is_refused(saved, arguments, code, said):
    done = gpu_debug("top", "--dcgm", saved, *arguments)
    assert (done.returncode, done.stdout) == (code, "")
    assert said in done.stderr
