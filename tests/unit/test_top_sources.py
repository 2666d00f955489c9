"""Scrapes of dcgm-exporter and of the monitor, and how they are laid over the cluster's pods."""

import gzip

import pytest

from kubectl_gpudebug.analysis.fleet.merge import merge
from kubectl_gpudebug.analysis.fleet.readings import Scrape
from kubectl_gpudebug.analysis.fleet.snapshot import ActiveFinding, Allocation, Figure, Fleet, GpuNode, GpuPod
from kubectl_gpudebug.cluster.top.scrapes.dcgm import read_dcgm
from kubectl_gpudebug.cluster.top.scrapes.monitor import read_monitor
from kubectl_gpudebug.cluster.top.survey import scrape_alone
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.monitor import metrics
from tests.dcgm_exporter import BLANK, Device, scrape, serving

MIB = 1 << 20
NOW_S = 100.0
WHOLE = (Allocation("whole", "nvidia.com/gpu", 1),)
SHARE = (Allocation("shared", "nvidia.com/gpu.shared", 1, shared=True),)


def pod(name="a", node="node-1", allocations=WHOLE):
    return GpuPod("default", name, node, f"uid-{name}", "Running", allocations=allocations)


def dcgm(*devices, node="node-1", stray=False):
    return Scrape("dcgm", node, read_dcgm(scrape(devices)), NOW_S - 31, stray)


def sample(metric, value, **labels):
    labels = {"namespace": "default", "pod": "a", "container": "main", "uuid": "GPU-node-1-0"} | labels
    return metric.name + "{" + ",".join(f'{name}="{labels.get(name, "")}"' for name in metric.labels) + f"}} {value}\n"


def monitor(*samples, stray=False):
    return Scrape("monitor", "node-1", read_monitor("".join(samples)), NOW_S - 1, stray)


def merged(pods, *scrapes):
    nodes = tuple(GpuNode(name) for name in sorted({each.node for each in pods}))
    return merge(Fleet(tuple(pods), nodes=nodes), scrapes, NOW_S)


@pytest.mark.parametrize("style", ["current", "4.x", "legacy", "exported"])
def test_every_style_of_labels_gives_the_same_pods_and_free_gpus(style, tmp_path):
    devices = [Device(0, "a", "ml", utilization_pct=80, used_mib=2048), Device(1, "b", "ml"), Device(2)]
    (tmp_path / "scrape").write_text(scrape(devices, style))

    fleet = scrape_alone(str(tmp_path / "scrape"))

    assert [(each.namespace, each.name, each.node) for each in fleet.pods] == [("ml", n, "node-1") for n in "ab"]
    first = fleet.pods[0]
    assert first.figures.utilization_pct == Figure(80, "dcgm", None)
    assert (first.figures.memory_used_bytes.value, first.figures.memory_total_bytes.value) == (2048 * MIB, 81559 * MIB)
    assert first.gpus[0].counters.tensor_active_pct.value == 40
    (node,) = fleet.nodes
    assert (node.capacity, node.allocated, node.free, node.idle) == (3, 2, 1, 1)


@pytest.mark.parametrize("blank", [BLANK, 2147483634, "140737488355330.000000", "NaN", "+Inf", -1, "oops"])
def test_a_blank_value_is_unknown(blank):
    fields = dict.fromkeys(("DEV_GPU_TEMP", "DEV_POWER_USAGE", "DEV_FB_USED", "PROF_DRAM_ACTIVE"), blank)

    (device,) = read_dcgm(scrape([Device(0, utilization_pct=5, fields=fields)])).devices

    assert device.values["utilization_pct"] == 5
    assert not {"temperature_c", "power_w", "memory_used_bytes", "memory_total_bytes"} & set(device.values)
    assert "dram_active_pct" not in device.values


def test_a_bad_line_costs_only_itself_and_a_cut_off_number_is_not_read():
    text = (
        'DCGM_FI_DEV_GPU_TEMP{UUID="u",pod="a\\"b}, \\\\",namespace="n",} 61 1700000000000\r\n'
        f'DCGM_FI_DEV_FB_USED{{{"x" * 500_000}}} 1\nDCGM_FI_DEV_FB_USED{{UUID="u\n\0\n'
        'DCGM_FI_DEV_GPU_UTIL{UUID="u"} 9'
    )

    (device,) = read_dcgm(text).devices

    assert (device.values, list(device.holders)) == ({"temperature_c": 61}, [("n", 'a"b}, \\')])


def test_several_gpus_are_added_up_unless_one_lacks_the_figure():
    hot = Device(1, "a", utilization_pct=40, temperature_c=80, fields={"DEV_POWER_USAGE": BLANK})

    figures = merged([pod()], dcgm(Device(0, "a", utilization_pct=100), hot)).pods[0].figures

    assert figures.utilization_pct == Figure(70, "dcgm", 31)
    assert (figures.temperature_c.value, figures.memory_used_bytes.value, figures.power_w) == (80, 2048 * MIB, None)


def test_a_slice_has_its_own_activity_and_memory_and_shares_the_boards_power():
    slices = [
        Device(0, name, mig=("1g.10gb", id), utilization_pct=id * 10) for name, id in zip("aab", (1, 3, 9), strict=True)
    ]
    whole_device = monitor(sample(metrics.GPU_INFO, 1, mig="true"), sample(metrics.GPU_MEMORY_USED, 1e10))

    fleet = merged([pod("a"), pod("b")], whole_device, dcgm(*slices))

    figures = fleet.pods[0].figures
    assert (figures.utilization_pct, figures.memory_used_bytes) == (
        Figure(20, "dcgm", 31),
        Figure(2048 * MIB, "dcgm", 31),
    )
    assert figures.power_w == Figure(250.5, "dcgm", 31, shared=True)
    assert (len(fleet.nodes[0].gpus), fleet.nodes[0].figures.power_w.value) == (3, 250.5)
    assert merged([pod()], whole_device).pods[0].figures.memory_used_bytes.shared


def test_figures_are_marked_shared_by_the_allocation_or_by_a_second_tenant():
    pods = [pod("a"), pod("b"), pod("c", allocations=SHARE), pod("d")]

    fleet = merged(pods, dcgm(Device(0, "a"), Device(0, "b"), Device(1, "c"), Device(2, "d")))

    assert [each.figures.utilization_pct.shared for each in fleet.pods] == [True, True, True, False]
    assert fleet.nodes[0].idle == 3


def test_the_monitor_wins_and_dcgm_fills_its_gaps_even_without_naming_the_pod():
    ours = monitor(sample(metrics.GPU_UTILIZATION, 0.5), sample(metrics.AGE, 2))

    (gpu,) = merged([pod()], dcgm(Device(0, utilization_pct=80)), ours).pods[0].gpus

    assert gpu.figures.utilization_pct == Figure(50, "monitor", 3)
    assert (gpu.figures.power_w, gpu.counters.dram_active_pct) == (Figure(250.5, "dcgm", 31), Figure(20, "dcgm", 31))


def test_the_monitor_gives_a_pods_calls_findings_and_processes():
    ours = monitor(
        sample(metrics.LAUNCH_RATE, 100),
        sample(metrics.LAUNCH_RATE, 20, container="second"),
        sample(metrics.COPY_RATE, 5e6, direction="HtoD"),
        sample(metrics.COPY_RATE, 9e6, direction="DtoD"),
        sample(metrics.ERRORS, 2, kind="memory"),
        sample(metrics.ERRORS, 900, kind="benign"),
        sample(metrics.COVERAGE, 0.2),
        *(sample(metrics.FINDING, 1, finding=id, severity="warning") for id in ("idle", "sync-bound")),
        *(sample(metrics.FINDING_RANK, rank, finding=id) for rank, id in ((2, "idle"), (1, "sync-bound"))),
        sample(metrics.PROCESS_INFO, 1, pid="7", program="python3"),
        sample(metrics.PROCESS_GPU_MEMORY, 4096, pid="7"),
    )

    (found,) = merged([pod()], ours).pods

    activity = found.activity
    assert (activity.launches_per_s.value, activity.htod_bytes_per_s.value, activity.errors.value) == (120, 5e6, 2)
    assert (activity.dtoh_bytes_per_s, activity.estimated) == (None, True)
    assert found.findings == (ActiveFinding("sync-bound", "warning"), ActiveFinding("idle", "warning"))
    assert [(each.pid, each.command, each.memory_used_bytes.value) for each in found.processes] == [
        (7, "python3", 4096)
    ]


def test_a_scrape_speaks_only_for_its_own_node_and_for_the_pods_present_self():
    elsewhere = dcgm(Device(0, "a", utilization_pct=99), node="node-2")
    earlier = monitor(sample(metrics.CONTAINER_INFO, 1, pod_uid="gone"), sample(metrics.GPU_UTILIZATION, 1))

    assert merged([pod()], elsewhere, earlier).pods == (pod(),)
    assert merged([pod()], dcgm(Device(0, "a"), node=None)).pods[0].gpus


def test_a_stray_pod_does_not_overrule_a_daemonset():
    stray = monitor(sample(metrics.GPU_UTILIZATION, 0), stray=True)

    fleet = merged([pod()], stray, dcgm(Device(0, "a", utilization_pct=99)))

    assert fleet.pods[0].figures.utilization_pct.value == 99


def test_a_pod_that_asked_for_no_gpu_is_listed_only_if_seen_on_one():
    fleet = merged([pod("miner", allocations=()), pod("web", allocations=())], dcgm(Device(0, "miner")))

    assert [each.name for each in fleet.pods] == ["miner"]


def test_a_named_scrape_may_be_a_url_or_a_file_as_other_tools_save_it(tmp_path):
    text = scrape([Device(0, "a")])
    (tmp_path / "scrape.gz").write_bytes(gzip.compress(text.replace("\n", "\r\n").encode("utf-16")))

    with serving(lambda: text) as url:
        served = scrape_alone(url.removesuffix("/metrics"))

    assert 30 <= served.pods[0].figures.power_w.age_s < 60
    assert scrape_alone(str(tmp_path / "scrape.gz")).pods[0].figures.power_w == Figure(250.5, "dcgm", None)


def test_a_named_scrape_that_is_none_is_refused_without_showing_its_password(tmp_path):
    with serving(lambda: "<html>") as url, pytest.raises(GpuDebugError, match="holds no DCGM") as refusal:
        scrape_alone(url.replace("//", "//user:secret@"))
    assert "secret" not in refusal.value.cause
    for place in (url, str(tmp_path / "missing"), "http://[bad"):
        with pytest.raises(GpuDebugError, match="cannot read"):
            scrape_alone(place)
