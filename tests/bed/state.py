"""Where one cluster keeps its files."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class State:
    folder: Path

    kubeconfig = property(lambda self: self.folder / "kubeconfig")
    programs = property(lambda self: self.folder / "bin")
    settings = property(lambda self: self.folder / "etc")
    data = property(lambda self: self.folder / "lib")
    logs = property(lambda self: self.folder / "log")
    drivers = property(lambda self: self.folder / "drivers")
    cgroups = property(lambda self: self.folder / "cgroups")
    launcher = property(lambda self: self.folder / "launcher")
    node_pid = property(lambda self: self.folder / "node.pid")
    ready = property(lambda self: self.folder / "ready")
    # Beside the folder, so that it outlives the cluster's removal.
    lock = property(lambda self: self.folder.with_name(f"{self.folder.name}.lock"))
