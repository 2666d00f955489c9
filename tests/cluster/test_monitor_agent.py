import os
import signal
from pathlib import Path

from tests.bed.host import wait_for
from tests.bed.pods import SLEEP, Namespace, container
from tests.cluster.attaching import (
    STEPS,
    UPLOAD_BYTES,
    counts,
    cue,
    finish,
    has_breakpoints,
    simulator_counts,
    start_cued_pod,
    tracing,
)
from tests.cluster.monitoring import installed_monitor


def watched(monitor):
    return {(each.labels["pod"], each.labels["container"]) for each in monitor.samples("gpu_debug_container_info")}


def calls(monitor, pod):
    return {each.labels["api"]: each.value for each in monitor.samples("gpu_debug_cuda_calls_total", pod=pod.name)}


def gpus(monitor, pod):
    return {each.labels["uuid"] for each in monitor.samples("gpu_debug_gpu_memory_used_bytes", pod=pod.name)}


def driver_files_held(monitor):
    """By PID, whether mapped or open."""
    held = {}
    for pid in monitor.pids("monitor"):
        try:
            names = [os.path.realpath(fd) for fd in Path(f"/proc/{pid}/fd").iterdir()]
            names += Path(f"/proc/{pid}/maps").read_text().split()
        except (FileNotFoundError, ProcessLookupError):
            continue
        if files := {name for name in names if any(part in name for part in ("libnvidia", "libcuda", "/dev/nvidia"))}:
            held[pid] = files
    return held


def nvml_children(monitor):
    return [pid for pid, files in driver_files_held(monitor).items() if any("libnvidia-ml" in name for name in files)]


def test_pods_come_and_go_and_nvml_is_held_only_meanwhile(namespace):
    elsewhere = Namespace(namespace.cluster, f"{namespace.name}-b")
    elsewhere.create()
    try:
        stranger = start_cued_pod(elsewhere, shared_gpu=True)
        namespace.start_pod("node-tool", SLEEP, gpus=0, securityContext={"privileged": True}, wait=False)
        with installed_monitor(namespace) as monitor:
            assert driver_files_held(monitor) == {}

            idle = namespace.start_pod("idle-" + "x" * 160, SLEEP, wait=False)  # too long for its log's link
            busy = start_cued_pod(namespace, "busy", sidecars=[container("logs", SLEEP, gpus=0)])
            wait_for(lambda: gpus(monitor, idle) and gpus(monitor, busy), "both pods' GPUs", interval_s=0.5)
            assert watched(monitor) == {(idle.name, "main"), ("busy", "main")}
            assert len(gpus(monitor, idle)) == len(gpus(monitor, busy) - gpus(monitor, idle)) == 1
            assert not has_breakpoints(stranger.pids()[0])

            (child,) = nvml_children(monitor)
            assert "\nUid:\t0\t" not in Path(f"/proc/{child}/status").read_text()
            os.kill(child, signal.SIGKILL)
            wait_for(lambda: set(nvml_children(monitor)) - {child}, "another NVML child", interval_s=0.5)

            namespace.kubectl("delete", "pod", idle.name, busy.name, "--now", "--wait=false")
            wait_for(lambda: not watched(monitor) and not driver_files_held(monitor), "it to let go", interval_s=0.5)
            assert f'namespace="{namespace.name}"' not in monitor.scrape()
            assert monitor.status("monitor")["restartCount"] == 0
            assert "Traceback" not in monitor.logs("monitor")
    finally:
        elsewhere.delete()


def test_the_monitor_and_an_attach_both_count_exactly_and_sigterm_detaches(namespace):
    pod, neighbour = (start_cued_pod(namespace, name, shared_gpu=True) for name in ("trainer", "neighbour"))
    with installed_monitor(namespace) as monitor:
        for each in (pod, neighbour):
            wait_for(lambda each=each: monitor.samples("gpu_debug_tracer_coverage_ratio", pod=each.name), "probes")
        with tracing(pod) as client:
            truth = simulator_counts(cue(pod))
            assert watched(monitor) == {("trainer", "main"), ("neighbour", "main")}
            summary, _ = finish(client, signal.SIGINT)

        assert counts(summary) == truth
        wait_for(lambda: calls(monitor, pod) == truth, "the monitor's counts to be the simulator's", 30, interval_s=0.5)
        (uploads,) = monitor.samples("gpu_debug_copy_bytes_total", pod=pod.name, direction="HtoD")
        assert uploads.value == STEPS * UPLOAD_BYTES
        assert not any(calls(monitor, neighbour).values())

        os.kill(pod.pids()[0], signal.SIGUSR1)
        twice = {api: 2 * count for api, count in truth.items()}
        wait_for(lambda: calls(monitor, pod) == twice, "it to count on after the attach", 30, interval_s=0.5)

        workload = pod.pids()[0]
        assert has_breakpoints(workload)
        daemon = monitor.pids("monitor")[0]
        os.kill(daemon, signal.SIGTERM)
        wait_for(lambda: not has_breakpoints(workload), "the probes to be removed", interval_s=0.02)

        def ending(found):
            (status,) = found["status"]["containerStatuses"]
            return status["state"].get("terminated") or status["lastState"].get("terminated")

        assert monitor.wait_until(ending, "the monitor to end")["exitCode"] == 0
