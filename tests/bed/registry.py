"""Debian's image registry, with a login, on the loopback of the node's network. It speaks plain HTTP."""

import base64
import contextlib
import json
import os
import secrets
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.bed import images, tools
from tests.bed.host import run, wait_for

USER, PASSWORD = "builder", "for-tests-only"
_PASSWORD_HASH = "$2b$04$ow4ZHynurp5RoPsc1gbYk.2R4IUT1VdxQjyGIjX7LQJ2gzyJDpZH2"  # the registry takes only bcrypt


@dataclass(frozen=True)
class Registry:
    host: str
    in_network: tuple[str, ...]
    store: Path

    @property
    def login(self):
        """What a builder's auth file and a pull secret both hold."""
        return json.dumps({"auths": {self.host: {"auth": base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()}}})

    def size_bytes(self, image):
        """What a node downloads of NAME@DIGEST."""
        digest = image.rpartition(":")[2]
        manifest = json.loads(
            (self.store / "docker/registry/v2/blobs/sha256" / digest[:2] / digest / "data").read_text()
        )
        return sum(layer["size"] for layer in manifest["layers"])

    def write_buildah(self, folder):
        """A `buildah` that is the real one, with the bed's base image and layers, and that pushes from the node."""
        buildah = shlex.join(shutil.which(word) if word == "buildah" else str(word) for word in images.BUILDAH)
        script = folder / "buildah"
        script.write_text(
            "#!/bin/sh\n"
            f'if [ "$1" = build ]; then shift; exec {buildah} build {shlex.join(images.BUILD_OPTIONS)} "$@"; fi\n'
            f'exec {shlex.join(self.in_network)} {buildah} "$@"\n'
        )
        script.chmod(0o755)


@contextlib.contextmanager
def running_registry(cluster, folder):
    """The node's containerd pulls from its loopback without TLS."""
    in_network = ("nsenter", "--target", cluster.state.node_pid.read_text(), "--net", "--")
    registry = Registry(f"127.0.0.1:{20000 + secrets.randbelow(10000)}", in_network, folder / "store")
    (folder / "htpasswd").write_text(f"{USER}:{_PASSWORD_HASH}\n")
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(registry.store)}},
        "http": {"addr": registry.host},
        "auth": {"htpasswd": {"realm": "tests", "path": str(folder / "htpasswd")}},
    }
    (folder / "registry.yaml").write_text(json.dumps(settings))
    program = shutil.which("docker-registry", path=tools.search_path())
    # It reads every REGISTRY_ variable as a setting, and buildah's REGISTRY_AUTH_FILE is one.
    environment = {"PATH": os.environ["PATH"]}
    with (folder / "registry.log").open("wb") as log:
        command = [*in_network, program, "serve", folder / "registry.yaml"]
        server = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
    try:
        knock = [*in_network, "socat", "/dev/null", f"TCP:{registry.host}"]
        wait_for(lambda: run(*knock, check=False).returncode == 0, "the registry to listen", 60)
        yield registry
    finally:
        server.kill()
        server.wait()
        shutil.rmtree(registry.store, ignore_errors=True)
