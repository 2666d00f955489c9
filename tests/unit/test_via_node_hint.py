import pytest
from typer.testing import CliRunner

from kubectl_gpudebug.cluster.client.objects import Metadata, Pod, PodSpec
from kubectl_gpudebug.commands.main import app
from kubectl_gpudebug.commands.via_node_hint import node_command, with_offer
from kubectl_gpudebug.errors import GpuDebugError

POD = Pod(Metadata("trainer-0", "prod"), PodSpec())


def advice(reason, admitting, refused_namespace=None, obstacle="admission"):
    def dry_run(namespace):
        if namespace not in admitting:
            raise GpuDebugError(f"not in {namespace}", "", reason=obstacle)

    return with_offer(GpuDebugError("no", "Ask.", reason=reason), POD, dry_run, refused_namespace).next_step


@pytest.mark.parametrize("reason", ["admission", "rights", "memory-headroom", "pod-kind"])
def test_the_first_namespace_whose_dry_run_passes_is_offered(reason):
    assert advice(reason, {"gpu-debug", "kube-system"}).endswith("--via node --agent-namespace gpu-debug")
    assert advice(reason, {"prod", "gpu-debug"}).endswith("--agent-namespace prod")


def test_when_no_dry_run_passes_no_command_is_offered_and_each_obstacle_is_told():
    told = advice("admission", set())
    assert "kubectl gpu-debug" not in told
    assert told.endswith("not in prod\n  not in gpu-debug\n  not in kube-system")


def test_nothing_is_offered_for_what_the_node_would_not_solve():
    assert advice("image", {"prod"}) == "Ask."
    assert advice("memory-headroom", {"prod"}, refused_namespace="ops") == "Ask."
    assert advice("pod-kind", set(), obstacle="") == "Ask."


@pytest.mark.parametrize(
    ("typed", "kept"),
    [
        (["explain", "-l", "a in (b)", "--context", "eu"], "explain -l 'a in (b)' --context eu"),
        (["attach", "x", "--via", "node", "--agent-namespace=old"], "attach x"),
    ],
)
def test_the_offered_command_is_the_one_that_was_typed(typed, kept):
    assert node_command(typed, "ops") == f"kubectl gpu-debug {kept} --via node --agent-namespace ops"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("attach x --agent-namespace ops", "need --via node"),
        ("compare x y --agent-pull-secret s", "need --via node"),
        ("attach x --via node --agent-namespace a/b", "not a valid name"),
        ("attach --pid 1 --via node", "nor --via"),
        ("explain run.gpudebug --via node", "is a recording"),
    ],
)
def test_flags_that_would_be_ignored_are_wrong_usage(arguments, complaint):
    result = CliRunner().invoke(app, arguments.split())
    assert result.exit_code == 2
    assert complaint in result.output
