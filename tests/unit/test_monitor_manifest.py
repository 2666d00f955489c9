import json
import re

import pytest
import yaml
from typer.testing import CliRunner

from kubectl_gpudebug.analysis.diagnosis import all_rules
from kubectl_gpudebug.commands.main import app
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.monitor.metrics import METRICS


def invoke(*arguments, image="registry.test/gpu-debug:1"):
    return CliRunner().invoke(app, ["monitor", *arguments], env={"GPU_DEBUG_IMAGE": image})


def printed(*arguments):
    result = invoke(*arguments)
    assert result.exit_code == 0, result.output
    return list(yaml.safe_load_all(result.stdout))


def pod_spec(*flags):
    (daemon_set,) = (each for each in printed("manifest", *flags) if each["kind"] == "DaemonSet")
    return daemon_set["spec"]["template"]["spec"]


def node_terms(*flags):
    required = pod_spec(*flags)["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    return [[tuple(each.values()) for each in term["matchExpressions"]] for term in required["nodeSelectorTerms"]]


def test_the_monitor_gets_no_api_rights_no_gpu_and_nothing_to_write_to():
    spec = pod_spec()
    (container,) = spec["containers"]

    assert [each["kind"] for each in printed("manifest")] == ["Namespace", "ServiceAccount", "DaemonSet"]
    assert spec["automountServiceAccountToken"] is False
    assert "hostNetwork" not in spec
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert all(mount["readOnly"] for mount in container["volumeMounts"])
    assert set(container["resources"]["limits"]) == {"cpu", "memory"}
    assert container["args"] == ["--max-overhead=1"]


@pytest.mark.parametrize(
    ("flags", "included"),
    [(["-n", "ops"], False), (["-n", "ops", "--create-namespace"], True), (["--no-create-namespace"], False)],
)
def test_a_named_namespace_is_not_labelled_privileged_unasked(flags, included):
    assert ("Namespace" in [each["kind"] for each in printed("manifest", *flags)]) == included


def test_any_known_label_selects_a_node_until_a_selector_replaces_them():
    assert [("nvidia.com/gpu.present", "In", ["true"])] in node_terms()
    assert [("cloud.google.com/gke-accelerator", "Exists")] in node_terms()
    assert node_terms("--node-selector", "a.io/pool in (x, y),b!=1, !c", "--node-selector", "d,e==true") == [
        [
            ("a.io/pool", "In", ["x", "y"]),
            ("b", "NotIn", ["1"]),
            ("c", "DoesNotExist"),
            ("d", "Exists"),
            ("e", "In", ["true"]),
        ]
    ]


def test_the_flags_reach_the_pod():
    flags = """--max-overhead 2.5% --only-namespace a,b --only-namespace a --skip-namespace c --memory-limit 1.5Gi
        --otlp-endpoint https://collector:4318 --otel OTEL_RESOURCE_ATTRIBUTES=team=ml,site=1 --otel-secret token
        --pull-secret registry --priority-class high --nvml-directory /opt/nvidia --allow-single-step"""
    spec = pod_spec(*flags.split())
    (container,) = spec["containers"]

    assert " ".join(container["args"]) == (
        "--max-overhead=2.5 --only-namespace=a --only-namespace=b --skip-namespace=c --nvml-directory=/opt/nvidia "
        "--allow-single-step"
    )
    assert {each["name"]: each["value"] for each in container["env"] if each["name"].startswith("OTEL_")} == {
        "OTEL_RESOURCE_ATTRIBUTES": "team=ml,site=1",
        "OTEL_EXPORTER_OTLP_ENDPOINT": "https://collector:4318",
    }
    assert container["envFrom"] == [{"secretRef": {"name": "token"}}]
    assert container["resources"]["limits"]["memory"] == "1536Mi"
    assert (spec["imagePullSecrets"], spec["priorityClassName"]) == ([{"name": "registry"}], "high")


@pytest.mark.parametrize(
    "flags",
    [
        ["-n", "Not_A_Name"],
        ["-n", ""],
        ["--node-selector", ""],
        ["--node-selector", "pool=a b"],
        ["--node-selector", "pool in ()"],
        ["--only-namespace", "a,,b"],
        ["--only-namespace", "a", "--skip-namespace", "a"],
        ["--memory-limit", "100Mi"],
        ["--memory-limit", "768"],
        ["--max-overhead", "0"],
        ["--otlp-endpoint", "collector:4318"],
        ["--otlp-endpoint", "http://collector:port"],
        ["--otel", "LD_PRELOAD=/x"],
        ["--pod-monitor-label", "release"],
        ["--nvml-directory", "lib"],
    ],
    ids=" ".join,
)
def test_a_bad_flag_is_wrong_usage_and_prints_no_manifest(flags):
    result = invoke("manifest", *flags)

    assert (result.exit_code, result.stdout) == (2, "")
    assert flags[0] in result.stderr


@pytest.mark.parametrize("image", [None, "Not An Image"])
def test_a_manifest_needs_an_image(image):
    assert isinstance(invoke("manifest", image=image).exception, GpuDebugError)


def test_a_prometheus_rule_holds_the_plain_rules():
    (plain,) = printed("alerts", "-n", "ops")
    (wrapped,) = printed("alerts", "-n", "ops", "--prometheus-rule", "--label", "release=prometheus")

    assert wrapped["spec"] == plain
    assert wrapped["metadata"] == {"name": "gpu-debug-monitor", "namespace": "ops", "labels": {"release": "prometheus"}}


def test_alerts_on_workloads_end_in_explain_and_name_findings_that_exist():
    security, workloads, _ = printed("alerts")[0]["groups"]
    explain = ": kubectl gpu-debug explain {{ $labels.pod }} -n {{ $labels.namespace }} -c {{ $labels.container }}"

    for group, ending in ((security, f"{explain} --via node --agent-namespace gpu-debug"), (workloads, explain)):
        for rule in group["rules"]:
            assert rule["annotations"]["description"].endswith(ending)
            assert set(re.findall(r'finding!?="(.*?)"', rule["expr"])) <= all_rules().keys()


def test_the_panels_do_not_overlap_and_use_only_declared_metrics():
    text = invoke("dashboard").stdout
    places = [panel["gridPos"] for panel in json.loads(text)["panels"]]
    cells = [(p["x"] + x, p["y"] + y) for p in places for x in range(p["w"]) for y in range(p["h"])]

    assert len(set(cells)) == len(cells) == 24 * (places[-1]["y"] + places[-1]["h"])
    assert {name.removesuffix("_bucket") for name in re.findall(r"gpu_debug_\w+", text)} <= {m.name for m in METRICS}
