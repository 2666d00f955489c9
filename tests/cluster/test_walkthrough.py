from tests.bed.host import ROOT
from tests.bed.pods import scenario
from tests.manual import commands_in

TRACING_VERBS = ("attach", "explain", "compare")


def test_the_walkthroughs_commands_lead_to_the_cause(namespace, tmp_path):
    pods = [
        namespace.start_pod(name, scenario("image-classifier", "--workers", workers), wait=False)
        for name, workers in (("resnet-0", 4), ("resnet-1", 0))
    ]
    for pod in pods:
        pod.wait_until_started()
        pod.wait_for_log("ready")

    printed = {}
    for arguments in commands_in(ROOT / "docs/walkthrough.md"):
        here = [namespace.name if word == "ml" else word for word in arguments]
        shorter = ("--duration", "3s") if arguments[0] in TRACING_VERBS else ()
        done = namespace.cluster.plugin(*here, *shorter, cwd=tmp_path, check=True)
        printed.setdefault(arguments[0], done.stdout)

    assert "resnet-1" in printed["top"]
    assert "resnet-1 is behind resnet-0" in printed["compare"]
    assert "waits for input" in printed["explain"]
    assert "waits for input" in (tmp_path / "slow.html").read_text()
