"""The dashboard and the alerts, against Debian's Prometheus. Without the cluster, promtool stands in for a server."""

import json
import math
import re
import shlex

import pytest
import yaml

from kubectl_gpudebug.monitor.alerts import rule_file
from kubectl_gpudebug.monitor.dashboard.model import dashboard
from tests import dcgm_exporter
from tests.bed.host import BedError, wait_for
from tests.bed.pods import scenario
from tests.cluster.monitoring import installed_monitor
from tests.cluster.prometheus import dashboard_queries, promtool, running_prometheus
from tests.dcgm_exporter import BLANK, Device

WORKLOAD = {"namespace": "ml", "pod": "job-0", "container": "main"}
EXPLAIN = "kubectl gpu-debug explain job-0 -n ml -c main"
FAILING = "start cuLaunchKernel\nfail cuLaunchKernel 701 100000000\n"


def scrape_job(name, address, pod, **options):
    """As the Prometheus Operator writes one: the target's own names become labels."""
    labels = {"namespace": pod.namespace.name, "pod": pod.name, "container": name}
    return {"job_name": name, "static_configs": [{"targets": [address], "labels": labels}], **options}


@pytest.mark.timeout(480, func_only=True)  # it starts five pods, which takes minutes on a loaded machine
def test_prometheus_answers_every_panel_and_alerts_on_a_miner(cluster, namespace, tmp_path):
    here = namespace.name
    trainer = namespace.start_pod("trainer", scenario("step-loop", "--load-ms", 30), wait=False)
    miner = namespace.start_pod("miner", scenario("miner"), wait=False)
    failing = namespace.start_pod(
        "failing", scenario("scripted", "--load", "driver", "--fifo", "/dev/shm/script"), wait=False
    )
    device = Device(0, "trainer", here, uuid=f"GPU-{here}", utilization_pct=83, power_w=412, temperature_c=71)
    rules = tmp_path / "rules.yml"
    rules.write_text(namespace.plugin("monitor", "alerts", check=True).stdout)
    board = json.loads(cluster.plugin("monitor", "dashboard", check=True).stdout)
    queries = dashboard_queries(board, namespace=here, rate_interval="10s")
    *_, pod_monitor = yaml.safe_load_all(cluster.plugin("monitor", "manifest", "--pod-monitor", check=True).stdout)

    with installed_monitor(namespace) as monitor:
        exporter = dcgm_exporter.start_exporter(namespace, dcgm_exporter.scrape([device]))
        failing.wait_until_started()
        failing.wait_for_log("ready")
        failing.exec("sh", "-c", "cat > /dev/shm/script", input=FAILING)
        (endpoint,) = pod_monitor["spec"]["podMetricsEndpoints"]
        jobs = [
            scrape_job("monitor", monitor.address, monitor, honor_labels=endpoint["honorLabels"]),
            scrape_job("exporter", f"{exporter.get()['status']['podIP']}:{dcgm_exporter.PORT}", exporter),
        ]
        with running_prometheus(cluster, tmp_path, jobs, rules) as prometheus:

            def mining():
                alerts = prometheus.get("alerts")["alerts"]
                return [each for each in alerts if each["labels"]["alertname"] == "GpuSuspectedMining"]

            wait_for(lambda: len(prometheus.query("up == 1")) == len(jobs), "both scrapes")
            alerts = wait_for(mining, "the miner's alert", interval_s=1)
            answers = answers_to_all(prometheus, queries)
            alone = prometheus.query(dashboard_queries(board, here, "miner")["GPU utilisation"])
            choices = [variable_choices(prometheus, variable, here) for variable in board["templating"]["list"][1:]]
        scrape = monitor.scrape()

    assert {(alert["labels"]["pod"], alert["state"]) for alert in alerts} == {(miner.name, "firing")}
    command = f"kubectl gpu-debug explain miner -n {here} -c main --via node --agent-namespace {here}"
    assert alerts[0]["annotations"]["description"].endswith(command)
    cluster.plugin(*shlex.split(command)[2:], "--dry-run", check=True)

    for title, value in (("GPU utilisation", 0.83), ("Power", 412), ("Temperature", 71)):
        by_source = {(labels["pod"], labels["source"]): value for labels, value in answers[title]}
        assert by_source[trainer.name, "DCGM"] == value
        assert (trainer.name, "NVML") not in by_source
    assert [(labels["pod"], labels["source"]) for labels, _ in alone] == [(miner.name, "NVML")]
    assert {(labels["pod"], labels["error"]) for labels, _ in answers["CUDA errors by name"]} == {
        (failing.name, "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES")
    }
    assert [labels for labels, _ in answers["Monitor memory"]] == [{"node": "node1"}]
    assert choices == [[here], ["failing", "miner", "trainer"]]
    promtool("check", "metrics", input=scrape)


def answers_to_all(prometheus, queries):
    """Waits until each query has given a number above zero, which a fallback or an empty histogram does not."""
    answers = {}

    def all_answered():
        for title in queries.keys() - answers.keys():
            found = prometheus.query(queries[title])
            if any(math.isfinite(value) and value > 0 for _, value in found):
                answers[title] = found
        return len(answers) == len(queries)

    try:
        wait_for(all_answered, "data in every panel", 90, interval_s=1)
    except BedError:
        pytest.fail(f"no data for {sorted(queries.keys() - answers.keys())}")
    return answers


def variable_choices(prometheus, variable, namespace):
    series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
    return prometheus.get(f"label/{label}/values", **{"match[]": series.replace("$namespace", namespace)})


def series(name, values, **labels):
    return {"series": selector(name, labels), "values": values}


def selector(name, labels):
    return name + "{" + ",".join(f'{key}="{value}"' for key, value in labels.items()) + "}"


def finding(id, category, severity="warning", values="1x90"):
    return series("gpu_debug_finding_active", values, **WORKLOAD, finding=id, category=category, severity=severity)


def run_rule_tests(tmp_path, tests):
    (tmp_path / "rules.yml").write_text(json.dumps(rule_file("watchers")))
    cases = {
        "rule_files": ["rules.yml"],
        "evaluation_interval": "1m",
        "tests": [{"interval": "1m", **t} for t in tests],
    }
    (tmp_path / "tests.yml").write_text(json.dumps(cases))
    promtool("check", "rules", "--lint-fatal", "rules.yml", cwd=tmp_path)
    promtool("test", "rules", "tests.yml", cwd=tmp_path)


def firing(*inputs, at):
    """`at` maps a time to the names and severities of all the alerts that fire then."""
    query = 'count by (alertname, severity) (ALERTS{alertstate="firing"})'
    checks = [
        {
            "expr": query,
            "eval_time": time,
            "exp_samples": [
                {"labels": selector("", {"alertname": name, "severity": severity}), "value": 1}
                for name, severity in alerts.items()
            ],
        }
        for time, alerts in at.items()
    ]
    return {"input_series": list(inputs), "promql_expr_test": checks}


def test_each_alert_fires_when_it_should_and_no_other_does(tmp_path):
    target = {"job": "monitor", "instance": "10.0.0.1:9410"}

    def xid(code, values):
        return series("gpu_debug_gpu_xid_errors_total", values, **WORKLOAD, uuid="GPU-1", xid=code)

    hardware = {"GpuHardwareFault": "critical"}
    tests = [
        firing(finding("suspected-mining", "security", "critical"), at={"0m": {"GpuSuspectedMining": "critical"}}),
        firing(
            finding("d2h-spike", "security", values="1 stale"), at={"4m": {"GpuSecurityFinding": "warning"}, "7m": {}}
        ),
        firing(finding("d2h-spike", "security", "info"), finding("idle", "slowdown", "info"), at={"80m": {}}),
        firing(finding("cuda-errors", "fault", "critical", "1 stale"), at={"3m": {"GpuCudaErrors": "critical"}}),
        firing(finding("hung", "fault"), at={"4m": {}, "6m": {"GpuJobStuck": "critical"}}),
        firing(finding("hung", "fault", values="1 1 stale"), at={"5m": {}, "6m": {}}),
        firing(finding("memory-growth", "risk"), at={"2m": {}, "4m": {"GpuJobAtRisk": "warning"}}),
        firing(finding("input-starved", "slowdown"), at={"14m": {}, "16m": {"GpuJobSlow": "warning"}}),
        firing(finding("idle", "slowdown"), at={"50m": {}, "61m": {"GpuIdle": "info"}}),
        firing(xid(79, "_ _ 1x30 2x20"), at={"1m": {}, "3m": hardware, "25m": {}, "35m": hardware}),
        firing(xid(13, "0 1x30"), at={"3m": {}}),
        firing(
            series("gpu_debug_data_age_seconds", "1 1 1+60x20", **WORKLOAD),
            at={"6m": {}, "9m": {"GpuMonitorStale": "warning"}},
        ),
        firing(
            series("gpu_debug_monitor_info", "1 1 stale", **target, node="n1"),
            series("up", "1 1 0x20", **target),
            series("up", "0x22", job="other", instance="10.0.0.2:80"),
            at={"6m": {}, "8m": {"GpuMonitorDown": "warning"}},
        ),
        firing(series("gpu_debug_container_info", "1x10", **target, **WORKLOAD), at={"6m": {}}),
        firing(
            series("gpu_debug_container_info", "1x10", **target, exported_pod="job-0"),
            at={"6m": {"GpuMonitorLabelsOverwritten": "warning"}},
        ),
    ]
    rules = [rule for group in rule_file("watchers")["groups"] for rule in group["rules"]]
    assert {rule["alert"] for rule in rules} == set(re.findall(r'alertname=\\"(\w+)', json.dumps(tests)))
    slow = {
        "exp_labels": {**WORKLOAD, "finding": "input-starved", "severity": "warning"},
        "exp_annotations": {
            "summary": "ml/job-0 gets less from its GPU than it could (input-starved)",
            "description": f"See the evidence and the fix: {EXPLAIN}",
        },
    }
    worded = {"eval_time": "20m", "alertname": "GpuJobSlow", "exp_alerts": [slow]}

    run_rule_tests(
        tmp_path, [*tests, {"input_series": [finding("input-starved", "slowdown")], "alert_rule_test": [worded]}]
    )


def test_the_dashboard_reads_each_of_dcgms_label_styles_without_blanks_or_doubles(tmp_path):
    devices = [
        Device(0, "pair", "ml", utilization_pct=100, power_w=300, temperature_c=60),
        Device(1, "pair", "ml", utilization_pct=25, power_w=200, temperature_c=BLANK),
        Device(2, "sliced", "ml", mig=("1g.10gb", 7), utilization_pct=50, power_w=150, temperature_c=2147483634),
        Device(2, "sliced", "ml", mig=("1g.10gb", 8), utilization_pct=100, power_w=150, temperature_c=2147483634),
        Device(3, "unchosen", "web"),
        Device(4),
    ]
    wanted = {
        "GPU utilisation": {"pair": 0.625, "sliced": 0.75},
        "Power": {"pair": 500, "sliced": 150},
        "Temperature": {"pair": 60},
        "GPU memory in use": {"pair": 2 << 30, "sliced": 2 << 30},
    }
    queries = dashboard_queries(dashboard(), namespace="ml|gpu-operator")
    checks = [
        {
            "expr": queries[title],
            "eval_time": "1m",
            "exp_samples": [
                {"labels": selector("", {"namespace": "ml", "pod": pod, "source": "DCGM"}), "value": value}
                for pod, value in values.items()
            ],
        }
        for title, values in wanted.items()
    ]

    def scraped(*styles):
        lines = (line for style in styles for line in dcgm_exporter.scrape(devices, style).splitlines())
        rows = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return [{"series": name, "values": f"{float(value):f}x2"} for name, value in rows]

    styles = [("current",), ("4.x",), ("legacy",), ("exported",), ("current", "exported")]
    run_rule_tests(tmp_path, [{"input_series": scraped(*each), "promql_expr_test": checks} for each in styles])
