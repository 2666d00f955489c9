"""The bed's commands, which the Makefile calls. CLUSTER_DIR and CLUSTER_PORT choose the cluster."""

import argparse
import os
import shlex
import signal
import subprocess
import sys

from tests.bed import lifecycle, tools
from tests.bed.cluster import PLUGIN, Cluster
from tests.bed.demo import demo
from tests.bed.host import BedError, say
from tests.bed.images import DEBUG_IMAGE


def prepare():
    """Set up before pytest, which would hide what is being installed."""
    if not tools.why_unprivileged():
        lifecycle.prepare()
        tools.install_browser()
        tools.prometheus_program("promtool")


def prepare_bench():
    if reason := tools.why_unprivileged():
        raise BedError(f"the benchmarks need root on Linux: {reason}")
    tools.install_packages(tools.BENCH_PACKAGES)
    lifecycle.prepare()


def up():
    cluster = Cluster()
    lifecycle.up(cluster, int(os.environ.get("CLUSTER_PORT") or 0))
    lifecycle.start_trainer(cluster)
    path = shlex.quote(f"{cluster.state.programs}:{PLUGIN.parent}")
    say("The cluster is up, with a pod named trainer. To use it:")
    print(f'export KUBECONFIG={shlex.quote(str(cluster.kubeconfig))} GPU_DEBUG_IMAGE={DEBUG_IMAGE} PATH={path}:"$PATH"')


def image():
    lifecycle.up(_running())
    say(f"{DEBUG_IMAGE} is up to date on the node")


def shell():
    cluster = _running()
    return subprocess.run(cluster.node_command("bash"), env=cluster.env).returncode


def _running():
    cluster = Cluster()
    if not lifecycle.is_up(cluster):
        raise BedError(f"no cluster runs in {cluster.state.folder}: start one with `make cluster-up`")
    return cluster


COMMANDS = {
    "prepare": prepare,
    "prepare-bench": prepare_bench,
    "up": up,
    "image": image,
    "shell": shell,
    "down": lambda: lifecycle.down(Cluster()),
    "demo": demo,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.bed", description=__doc__)
    parser.add_argument("command", choices=COMMANDS)
    command = COMMANDS[parser.parse_args().command]
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    try:
        return command()
    except BedError as error:
        return f"error: {error}"
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
