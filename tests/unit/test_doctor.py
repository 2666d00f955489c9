import io
import json
import socket

import pytest
import yaml
from typer.testing import CliRunner

from kubectl_gpudebug.analysis.model.checklist import Check, Checklist
from kubectl_gpudebug.cluster.attach.image import ChosenImage
from kubectl_gpudebug.cluster.client.nodes import NodeMetadata
from kubectl_gpudebug.cluster.client.rights import WAYS
from kubectl_gpudebug.cluster.doctor.image import check_delivery
from kubectl_gpudebug.cluster.doctor.nodes import Node, NodeImage, NodeInfo, NodeStatus, check_platforms
from kubectl_gpudebug.cluster.doctor.run_checks import check_version
from kubectl_gpudebug.cluster.doctor.scope import Scope
from kubectl_gpudebug.commands.main import app
from kubectl_gpudebug.views.checklist import print_text

DIGEST = "sha256:" + "a" * 64


def node(kernel="6.14.2", architecture="amd64", name="gpu-0", images=()):
    status = NodeStatus(node_info=NodeInfo(kernel, architecture, "linux"), images=(NodeImage(), NodeImage(images)))
    return Node(NodeMetadata(name), status=status)


def doctor(*arguments):
    return CliRunner().invoke(app, ["doctor", *map(str, arguments)], env={"GPU_DEBUG_IMAGE": "example.com/a:1"})


@pytest.mark.parametrize(
    ("release", "status", "effect"),
    [
        ("5.10.234-225.amzn2.x86_64", "fail", "need Linux 5.15"),
        ("5.15.0-1071-azure", "warn", "core set"),
        ("6.11.0-1013-gcp", "warn", "seccomp"),
        ("6.12.14", "pass", "every probe"),
        ("", "unknown", "cannot be told"),
    ],
)
def test_a_kernel_is_judged_by_what_it_means_for_a_trace(release, status, effect):
    kernel, _ = check_platforms([node(release)])
    assert (kernel.status, effect in kernel.detail) == (status, True)


@pytest.mark.parametrize(
    ("release", "from_node", "status"),
    [
        ("v1.22.17-eks-0a21954", False, "fail"),
        ("v1.22.17-eks-0a21954", True, "pass"),
        ("v1.23.0+k3s1", False, "pass"),
        ("v1.100.0", False, "pass"),
        ("devel", False, "unknown"),
    ],
)
def test_a_server_without_ephemeral_containers_fails_unless_the_trace_is_from_the_node(release, from_node, status):
    check = check_version("prod", release, from_node=from_node)
    assert (check.status, "--via node" in check.fix) == (status, status == "fail")


def test_five_hundred_nodes_take_a_line_for_each_meaning_and_one_old_node_fails_nothing():
    nodes = [node(f"6.8.{index}", name=f"gpu-{index}") for index in range(498)]
    kernel, architecture = check_platforms([*nodes, node("5.4.0", name="old"), node(architecture="arm64")])

    assert (kernel.status, architecture.status) == ("warn", "warn")
    old, middling, _ = kernel.detail.split("\n")
    assert old.startswith("5.4.0 on old")
    assert "and 495 more on 498 nodes" in middling
    assert "--allow-single-step" in architecture.detail


@pytest.mark.parametrize(
    ("image", "listed", "platforms", "status"),
    [
        (f"example.com/a:1@{DIGEST}", f"example.com/a@{DIGEST}", (), "pass"),
        ("team/a:1", "docker.io/team/a:1", ("linux/amd64",), "pass"),
        ("example.com/a:1", "example.com/a:2", (), "unknown"),
        ("example.com/a:1", "example.com/a:1", ("linux/arm64",), "fail"),
    ],
)
def test_an_image_passes_only_if_the_node_has_it_and_can_run_it(image, listed, platforms, status):
    scope = Scope(None, (1, 34), image, None, False, None, ())
    chosen = ChosenImage(image, "saved", "", "build", platforms=platforms)
    assert check_delivery(scope, chosen, [node(images=(listed,))]).status == status


def test_with_no_kubeconfig_or_no_server_it_is_still_a_checklist(tmp_path):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        config = {
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a"}}],
            "clusters": [{"name": "a", "cluster": {"server": f"https://127.0.0.1:{unheard.getsockname()[1]}"}}],
        }
        (tmp_path / "down").write_text(json.dumps(config))
        for name, cause in (("absent", "no kubeconfig"), ("down", "cannot reach")):
            done = doctor("--kubeconfig", tmp_path / name, "-o", "json")
            report = json.loads(done.stdout)
            first, *others = report["checks"]
            assert (done.exit_code, report["schema"], report["ok"]) == (1, "gpu-debug/doctor/v1", False)
            assert (first["status"], cause in first["detail"]) == ("fail", True)
            assert [check["id"] for check in others if check["status"] != "unknown"] == ["image"]


def test_roles_need_no_cluster_and_only_cluster_wide_rules_are_in_a_cluster_role(tmp_path):
    done = doctor("--rbac", "-n", "123", "--source-namespace", "gpu-operator", "--kubeconfig", tmp_path / "absent")
    found = {(role["kind"], role["metadata"]["name"]): role for role in yaml.safe_load_all(done.stdout)}

    assert {f"gpu-debug-{way}" for way in WAYS} <= {name for _, name in found}
    assert found["Role", "gpu-debug-attach"]["metadata"]["namespace"] == "123"
    assert found["Role", "gpu-debug-top-sources"]["metadata"]["namespace"] == "gpu-operator"
    wide = found["ClusterRole", "gpu-debug-top"]
    assert [rule["resources"] for rule in wide["rules"]] == [["nodes"], ["resourceslices"]]
    assert "# Only from Kubernetes 1.35 on: create pods/exec" in done.stdout
    described = "".join(doctor("--help").stdout.split())
    assert [way for way in WAYS if way not in described] == []


@pytest.mark.parametrize("words", ["--rbac --for all", "--for top", "--rbac pod", "--rbac -n A", "-c main", "x/y"])
def test_wrong_usage_exits_with_2(words):
    assert doctor(*words.split()).exit_code == 2


def test_a_clusters_text_cannot_steer_the_terminal_and_a_fix_is_given_once():
    fix = "Run:\n  kubectl " + "long " * 40
    checks = (Check("pod", "fail", "\x1b[2J[bold]\npass  x", fix), Check("rights", "fail", "none", fix))
    out = io.StringIO()
    print_text(Checklist(False, None, None, None, checks, "next"), out)
    text = out.getvalue()

    assert "\\x1b[2J[bold]" in text
    assert "\npass" not in text
    assert (text.count("long " * 39), "As for pod." in text) == (1, True)
