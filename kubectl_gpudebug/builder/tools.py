"""docker, podman and buildah behind one interface."""

import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kubectl_gpudebug.builder import remedies
from kubectl_gpudebug.builder.context import DOCKERFILE
from kubectl_gpudebug.builder.steps import Steps
from kubectl_gpudebug.errors import GpuDebugError

_ANSWER_WITHIN_S = 30
_DIGEST = r"sha256:[0-9a-f]{64}"
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


@dataclass(frozen=True)
class Destination:
    registry: str
    repository: str
    tag: str
    insecure: bool = False

    def __str__(self) -> str:
        return f"{self.repository}:{self.tag}"


@dataclass(frozen=True)
class Tool:
    """podman and buildah, which share their commands."""

    program: str
    platform: str  # of the machine that builds, which need not be this one
    steps: Steps
    scratch: Path

    def build(self, context: Path, name: str, platform: str, ca_file: Path | None) -> None:
        secret = ["--secret", f"id=ca,src={ca_file}"] if ca_file else []
        layers = ["--layers"] if self.program == "buildah" else []
        command = [self.program, "build", *layers, *secret, "--platform", platform, "--tag", name]
        self.steps.run(
            f"build the image for {platform}",
            [*command, "--file", context / DOCKERFILE, context],
            remedies.of_build(platform),
        )
        # Given a base image that lacks the platform, a builder only warns.
        template = "{{.OCIv1.Architecture}}" if self.program == "buildah" else "{{.Architecture}}"
        said = self.steps.run(
            "inspect the image", [self.program, "inspect", "--type=image", "--format", template, name]
        )
        if platform.removeprefix("linux/") not in said.split("\n"):
            raise GpuDebugError(
                f"{self.program} built the image for {said}, not for {platform}",
                f"Give a --base-image that has {platform}.",
            )

    def save(self, name: str, archive: Path) -> None:
        buildah = ["push", name, f"docker-archive:{archive}:{name}"]
        words = buildah if self.program == "buildah" else ["save", "--output", str(archive), name]
        self.steps.run("save the image", [self.program, *words])

    def push(self, built: Mapping[str, str], to: Destination) -> str:
        """`built` has a local name for each platform. Returns the digest of the image, or of their index."""
        digest_file = self.scratch / "digest"
        flags = ["--digestfile", digest_file, *(["--tls-verify=false"] if to.insecure else [])]
        first, *others = built.values()
        if others:
            index = f"{first}-index"
            self._sending(to, "manifest", "create", index)
            for name in built.values():
                self._sending(to, "manifest", "add", index, f"containers-storage:{name}")
            self._sending(to, "manifest", "push", "--all", "--rm", *flags, index, f"docker://{to}")
        else:
            self._sending(to, "push", *flags, first, f"docker://{to}")
        return self._digest_in(digest_file.read_text() if digest_file.exists() else "", f"({_DIGEST})", to)

    def _sending(self, to: Destination, *words: object) -> str:
        return self.steps.run(f"push {to}", [self.program, *words], remedies.of_push(self.program, to.registry))

    def _digest_in(self, text: str, pattern: str, to: Destination) -> str:
        if match := re.search(pattern, text, re.MULTILINE):
            return match[1]
        raise GpuDebugError(
            f"{self.program} pushed {to} but did not give its digest",
            f"Look it up in the registry, then: kubectl gpu-debug image set {to.repository}@DIGEST",
        )


class Docker(Tool):
    def push(self, built: Mapping[str, str], to: Destination) -> str:
        if len(built) == 1:
            return self._push_one(next(iter(built.values())), str(to), to)
        digests = [self._push_one(name, f"{to}-{platform.split('/')[1]}", to) for platform, name in built.items()]
        self._sending(to, "buildx", "imagetools", "create", "--tag", to, *(f"{to.repository}@{d}" for d in digests))
        described = self._sending(to, "buildx", "imagetools", "inspect", to)
        return self._digest_in(described, rf"^Digest:\s+({_DIGEST})", to)

    def _push_one(self, name: str, remote: str, to: Destination) -> str:
        self._sending(to, "tag", name, remote)
        return self._digest_in(self._sending(to, "push", remote), rf"digest: ({_DIGEST})", to)


# Each question needs the daemon or the virtual machine, where the tool has one.
_TOOLS = {
    "docker": (Docker, "{{.Architecture}}"),
    "podman": (Tool, "{{.Host.Arch}}"),
    "buildah": (Tool, "{{.host.arch}}"),
}


def find_tool(wanted: str | None, steps: Steps, scratch: Path) -> Tool:
    """The first that works."""
    obstacles = []
    for program in [wanted] if wanted else _TOOLS:
        kind, template = _TOOLS[program]
        if not shutil.which(program):
            obstacles.append(f"{program} is not installed")
            continue
        try:
            architecture = _ask([program, "info", "--format", template])
        except (OSError, subprocess.SubprocessError) as error:
            obstacles.append(f"{program} does not work: {error}")
            if not wanted:
                steps.show(f"Passing over {program}: {error}")
        else:
            return kind(program, f"linux/{_ARCHITECTURES.get(architecture, architecture)}", steps, scratch)
    raise GpuDebugError(
        "\n".join(["nothing here can build an image", *obstacles]),
        "Install or start docker, podman or buildah. Or build on another machine, and name the result here with:\n"
        "  kubectl gpu-debug image set IMAGE",
    )


def _ask(command: Sequence[str]) -> str:
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=_ANSWER_WITHIN_S
    )
    # With no daemon, some releases of docker print nothing and still exit with 0.
    if done.returncode != 0 or not re.fullmatch(r"\w+", answer := done.stdout.strip()):
        raise subprocess.SubprocessError(done.stderr.strip().partition("\n")[0] or "it gave no answer")
    return answer
