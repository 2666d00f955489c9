"""Someone who runs `image` commands, with a kubeconfig, a config folder and a PATH of their own."""

import json
import socket
from pathlib import Path

import pytest
from typer.testing import CliRunner

from kubectl_gpudebug.commands.main import app
from kubectl_gpudebug.config import config_path

V1 = (Path(__file__).parent / "configs/v1.yaml").read_text()


class User:
    def __init__(self, folder, unanswered):
        self.folder = folder
        self.unanswered = unanswered
        self.config = config_path()

    def use_context(self, name, server=None):
        kubeconfig = {
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": server or self.unanswered}}],
        }
        (self.folder / "kubeconfig").write_text(json.dumps(kubeconfig))

    def write_config(self, text, encoding="utf-8"):
        self.config.parent.mkdir(exist_ok=True)
        self.config.write_bytes(text.encode(encoding))

    def run(self, *words):
        return CliRunner().invoke(app, words, catch_exceptions=False)

    def install(self, program, script=""):
        """A stand-in that notes its command line."""
        path = self.folder / "bin" / program
        path.write_text(f'#!/bin/sh\necho "{program} $*" >> {self.folder}/commands\n{script}\n')
        path.chmod(0o755)

    @property
    def commands(self):
        return (self.folder / "commands").read_text().splitlines()


@pytest.fixture
def user(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    for variable in ("GPU_DEBUG_IMAGE", "PIP_CERT", "KUBERNETES_SERVICE_HOST"):
        monkeypatch.delenv(variable, raising=False)
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        yield User(tmp_path, f"http://127.0.0.1:{closed_port.getsockname()[1]}")
