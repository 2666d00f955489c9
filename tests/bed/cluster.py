"""A running cluster, as tests use it: kubectl, the plugin and the node."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.bed import tools
from tests.bed.host import ROOT, run, wait_for
from tests.bed.images import DEBUG_IMAGE
from tests.bed.state import State

PLUGIN = Path(sys.executable).with_name("kubectl-gpu_debug")


def default_folder():
    return Path(os.environ.get("CLUSTER_DIR") or ROOT / "build/cluster")


class Cluster:
    """Methods that run a command return its CompletedProcess, in text, and take subprocess.run's options."""

    def __init__(self, folder=None):
        self.state = State(Path(folder or default_folder()).resolve())
        self.kubeconfig = self.state.kubeconfig

    @property
    def env(self):
        """The environment in which kubectl and the plugin find this cluster, each other and the debug image."""
        return os.environ | {
            "PATH": f"{self.state.programs}:{PLUGIN.parent}:{tools.search_path()}",
            "KUBECONFIG": str(self.kubeconfig),
            "KUBECACHEDIR": str(self.state.folder / "kubectl-cache"),
            "GPU_DEBUG_IMAGE": DEBUG_IMAGE,
        }

    def kubectl(self, *arguments, **options):
        return run("kubectl", *arguments, env=self.env, **options)

    def get(self, *arguments):
        """What `kubectl get` returns, parsed."""
        return json.loads(self.kubectl("get", *arguments, "-o", "json").stdout)

    def plugin(self, *arguments, env=None, check=False, **options):
        """Run `kubectl gpu-debug` to its end. `env` overrides variables, and None unsets one."""
        return run(PLUGIN, *arguments, env=self._env_with(env), check=check, **options)

    def start_plugin(self, *arguments, env=None, **options):
        """Start `kubectl gpu-debug` and return its Popen, by default with pipes for its output."""
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([PLUGIN, *map(str, arguments)], env=self._env_with(env), **streams | options)

    def _env_with(self, overrides):
        return {name: str(value) for name, value in (self.env | (overrides or {})).items() if value is not None}

    def node_command(self, *command):
        """The command line that runs `command` as root in the node's namespaces."""
        namespaces = ["--mount", "--net", "--pid", "--ipc", "--uts", "--cgroup"]
        return ["nsenter", "--target", self.state.node_pid.read_text(), *namespaces, "--", *map(str, command)]

    def on_node(self, *command, **options):
        return run(*self.node_command(*command), env=self.env, **options)

    def ctr(self, *arguments, **options):
        return self.on_node("ctr", "--namespace", "k8s.io", *arguments, **options)

    def load_image(self, image):
        listed = self.ctr("images", "list", f'name=="{image.name}"').stdout
        if image.descriptor["digest"] in listed:
            return
        with tempfile.TemporaryFile(dir=self.state.folder) as archive:
            image.write_archive(archive, known_digests=self.ctr("content", "list", "--quiet").stdout.split())
            archive.seek(0)
            self.ctr("images", "import", "-", stdin=archive)
        # The kubelet's side of containerd learns of an image a little later. It then also names the image by its ID,
        # which is our sign, but only if the name does not bear its label from before.
        self.ctr("images", "label", image.name, "io.cri-containerd.image=")
        wait_for(lambda: image.id in self.ctr("images", "list", "--quiet").stdout, f"{image.name} to load", 30)

    @property
    def simulator_state(self):
        """The state file of the node's simulated driver."""
        return (self.state.drivers / "simulated/state").resolve()
