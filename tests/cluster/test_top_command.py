"""`top` as a user runs it, with the real monitor or a real debug container behind it."""

import json

import pytest

from tests.bed.host import wait_for
from tests.cluster.attaching import debug_containers, has_breakpoints
from tests.cluster.monitoring import installed_monitor
from tests.cluster.terminal import on_a_terminal
from tests.cluster.test_nvml import given_uuids
from tests.dcgm_exporter import Device, scrape, start_exporter

GIB = 1 << 30
# Each step is a 1 MiB upload and ten launches, then a wait. The GPU works for `busy` of a step's 0.1 s.
_STEADY = """
import sys, time
sys.dont_write_bytecode = True
sys.path.insert(0, "/opt/gpusim/scenarios")
from sim.gpu import Gpu

busy, memory_gib = float(sys.argv[1]), int(sys.argv[2])
gpu = Gpu()
launch = gpu.kernel("steady_kernel", round(busy * 10_000))
device, host = gpu.allocate(memory_gib << 30), gpu.allocate_pinned(1 << 20)
print("ready", flush=True)
while True:
    gpu.upload(device, host, 1 << 20)
    for _ in range(10):
        launch()
    gpu.synchronize()
    time.sleep(0.1 - time.monotonic() % 0.1)
"""


def start_steady(namespace, name, busy, memory_gib, **options):
    return namespace.start_pod(name, ("python3", "-c", _STEADY, str(busy), str(memory_gib)), **options)


def top(namespace, *arguments):
    document = json.loads(namespace.plugin("top", *arguments, "-o", "json", check=True).stdout)
    return {pod["name"]: pod for pod in document["pods"]}


def values(part):
    return {name: figure["value"] for name, figure in part.items() if isinstance(figure, dict)}


def agrees_with_the_work(pod, busy):
    """A loaded machine takes fewer steps, but a launch still brings its share of the GPU's time and the upload."""
    shown = values(pod["figures"]) | values(pod["activity"])
    launches_per_s = shown.get("launches_per_s", 0)
    return (
        0 < launches_per_s < 115
        and shown.get("utilization_pct") == pytest.approx(launches_per_s * busy, rel=0.3, abs=4)
        and shown.get("htod_bytes_per_s") == pytest.approx(launches_per_s / 10 * (1 << 20), rel=0.2)
        and shown.get("errors") == 0
    )


def test_top_shows_each_pod_with_its_own_figures_and_one_that_starts_later(namespace):
    made = {"busy": (0.7, 30), "light": (0.2, 5)}
    pods = {name: start_steady(namespace, name, *load, labels={"app": name}) for name, load in made.items()}
    namespace.start_pod("greedy", gpus=99, wait=False)

    def right_figures():
        shown = top(namespace)
        return all(agrees_with_the_work(shown[name], busy) for name, (busy, _) in made.items()) and shown

    with installed_monitor(namespace), on_a_terminal(namespace, "top") as terminal:
        shown = wait_for(right_figures, "each pod's utilisation and rates", interval_s=1)
        for name, (_, memory_gib) in made.items():
            assert {gpu["uuid"] for gpu in shown[name]["gpus"]} == given_uuids(pods[name])
            assert memory_gib <= values(shown[name]["figures"])["memory_used_bytes"] / GIB < memory_gib + 2
            assert shown[name]["figures"]["power_w"]["source"] == "monitor"
            assert [process["pid"] for process in shown[name]["processes"]] == [1]
        assert list(top(namespace, "-l", "app=light")) == ["light"]
        terminal.sees(r"Pending .*/greedy +Unschedulable")

        (uuid,) = given_uuids(pods["busy"])
        start_exporter(namespace, scrape([Device(0, "busy", namespace.name, uuid=uuid, utilization_pct=8)]))

        def is_merged():
            (gpu,) = top(namespace)["busy"]["gpus"]
            source = gpu["figures"]["utilization_pct"]["source"]
            return (source, values(gpu["counters"] or {}).get("tensor_active_pct")) == ("monitor", 4)

        wait_for(is_merged, "one GPU with the monitor's utilisation and DCGM's counters", interval_s=1)

        start_steady(namespace, "later", 0.1, 1, shared_gpu=True)
        terminal.sees(r"later .* shared .*\d+%\* .*GiB\* .* monitor")
        assert not any(map(debug_containers, pods.values()))

        terminal.type("\r")
        terminal.sees("privileged ephemeral container")
        terminal.type("y")
        terminal.sees("TRACING")
        terminal.type("q")
        terminal.sees("Press Enter to return to top")
        terminal.type("\n")
        terminal.sees(r"busy .*\d+%")
        terminal.type("q")
        assert terminal.process.wait() == 0
    assert [len(debug_containers(pod)) for pod in pods.values()] == [1, 0]


def test_top_injects_only_when_told_and_then_reads_nvml_without_probes(namespace):
    pod = start_steady(namespace, "trainer", 0.5, 12, limits={"memory": "128Mi"})
    pod.wait_for_log("ready")

    offered = namespace.plugin("top", pod.name, check=True)
    assert "none covers this pod" in offered.stdout
    assert f"top trainer -n {namespace.name} --inject" in offered.stderr
    assert not debug_containers(pod)

    with on_a_terminal(namespace, "top", pod.name) as terminal:
        terminal.sees(r"Add it\?")
        terminal.type("y\n")
        terminal.sees(r"nvml, up to \d+s old")
        assert not has_breakpoints(pod.pids()[0])
        terminal.type("q")
        assert terminal.process.wait() == 0

    shown = top(namespace, pod.name, "--inject")["trainer"]
    assert {gpu["uuid"] for gpu in shown["gpus"]} == given_uuids(pod)
    assert shown["figures"]["utilization_pct"]["source"] == "nvml"
    (process,) = shown["processes"]
    assert (process["pid"], process["command"][:10]) == (1, "python3 -c")
    assert 12 <= process["memory_used_bytes"]["value"] / GIB < 14
    assert len(debug_containers(pod)) == 1
    assert pod.status()["restartCount"] == 0


def test_explain_cites_dcgm_and_records_it(namespace, tmp_path):
    pod = start_steady(namespace, "trainer", 0.2, 1)
    fields = {"PROF_SM_ACTIVE": 0.11, "DEV_XID_ERRORS": 63, "DEV_UNCORRECTABLE_REMAPPED_ROWS": 2}
    device = Device(5, pod.name, namespace.name, uuid=f"GPU-{namespace.name}", utilization_pct=20, fields=fields)
    start_exporter(namespace, scrape([device]))
    pod.wait_for_log("ready")

    done = namespace.plugin("explain", pod.name, "--duration", "3s", "--record", tmp_path / "t.gpudebug", check=True)

    assert "SMs 11% active, tensor cores 10% active" in done.stdout
    assert "last Xid 63 (time unknown), 2 rows remapped for uncorrectable errors" in done.stdout
    saved = json.loads(namespace.plugin("explain", tmp_path / "t.gpudebug", "-o", "json", check=True).stdout)
    assert [(gpu["index"], gpu["last_xid"]) for gpu in saved["dcgm"]["gpus"]] == [(5, 63)]
