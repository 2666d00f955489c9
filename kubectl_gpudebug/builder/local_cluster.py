"""Loading an image into the nodes of kind or minikube."""

import shutil
from pathlib import Path

from kubectl_gpudebug.builder.steps import Steps
from kubectl_gpudebug.errors import GpuDebugError

_WRONG_CONTEXT = "Choose the cluster's own context with --context."


class LocalCluster:
    """It takes an archive, which every builder can write, whatever runs the cluster's nodes."""

    def __init__(self, program: str, context: str) -> None:
        if program == "kind" and not context.startswith("kind-"):
            raise GpuDebugError(f'context "{context}" is not one of kind\'s, which are named kind-NAME', _WRONG_CONTEXT)
        if not shutil.which(program):
            raise GpuDebugError(f"{program} is not installed", "Put it on PATH, or use --push.")
        self._program = program
        self._name = context.removeprefix("kind-") if program == "kind" else context

    def load(self, archive: Path, steps: Steps) -> None:
        if self._program == "kind":
            command = ["kind", "load", "image-archive", archive, f"--name={self._name}"]
        else:
            command = ["minikube", "image", "load", archive, f"--profile={self._name}"]
        missing = ("no nodes found|profile .* not found|not running", f"Start the cluster. {_WRONG_CONTEXT}")
        steps.run(f'load the image into cluster "{self._name}"', command, [missing])
