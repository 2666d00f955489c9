import json

from tests.bed.pods import scenario
from tests.cluster.attaching import debug_containers


def test_two_pods_are_traced_at_once_and_the_one_that_waits_is_named(namespace):
    pods = [
        namespace.start_pod(
            name, scenario("augmenting", "--cpu-ms", 0, "--gpu-ms", 40, "--wait-ms", wait_ms), wait=False
        )
        for name, wait_ms in (("quick", 0), ("waiting", 160))
    ]
    for pod in pods:
        pod.wait_until_started()
        pod.wait_for_log("ready")

    same = namespace.plugin("compare", "quick", "pod/quick", check=False)
    result = namespace.plugin(
        "compare", "quick", "waiting", "--duration", "4s", "-o", "json", "--fail-on", "regression"
    )

    assert (same.returncode, "both quick" in same.stderr) == (2, True)
    comparison = json.loads(result.stdout)
    assert (comparison["schema"], comparison["outcome"], comparison["slower"]) == (
        "gpu-debug/compare/v1",
        "explained",
        "b",
    )
    assert (result.returncode, comparison["change"]["result"]) == (3, "slower")
    assert comparison["differences"][0]["id"] in ("input-starved", "host-stalls")
    assert comparison["differences"][0]["share_pct"] > 40
    a, b = (comparison[side]["summary"] for side in "ab")
    ends_s = [each["started_unix_ns"] / 1e9 + each["duration_s"] for each in (a, b)]
    assert min(ends_s) - max(a["started_unix_ns"], b["started_unix_ns"]) / 1e9 > 3
    assert [len(debug_containers(pod)) for pod in pods] == [1, 1]
