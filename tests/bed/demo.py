"""Attaches to a training pod in a cluster made for the purpose."""

import signal
import subprocess
import sys
from contextlib import contextmanager

from tests.bed import lifecycle
from tests.bed.cluster import Cluster
from tests.bed.host import ROOT, say
from tests.bed.tools import why_no_bpf


def demo():
    if reason := why_no_bpf():
        say(f"No cluster can run here ({reason}), so this plays bundled recordings of the simulator instead")
        with _deaf_to_ctrl_c():
            return subprocess.run([sys.executable, "-m", "kubectl_gpudebug", "demo"]).returncode
    cluster = Cluster(ROOT / "build/demo-cluster")
    command = ["kubectl", "gpu-debug", "attach", "trainer"]
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        command += ["--duration", "10s"]
    try:
        lifecycle.up(cluster)
        lifecycle.start_trainer(cluster)
        say(f"{' '.join(command)}   (Kubernetes and the probes are real; the GPU is simulated)")
        with _deaf_to_ctrl_c():
            return subprocess.run(command, env=cluster.env).returncode
    finally:
        with _deaf_to_ctrl_c():
            lifecycle.down(cluster)
            say("Removed the cluster")


@contextmanager
def _deaf_to_ctrl_c():
    # A handler rather than SIG_IGN, which the plugin would inherit.
    previous = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
