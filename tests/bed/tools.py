"""Finds the programs that the bed runs, and installs those that are missing."""

import hashlib
import os
import platform
import shutil
import sys
import tempfile
import urllib.request
from pathlib import Path

from tests.bed.host import CACHE, BedError, locked, run, say

# Each package with a program or file that shows it is there, so that one installed another way is left alone.
INSTALLED_PACKAGES = {
    "buildah": "buildah",
    "containernetworking-plugins": "/usr/lib/cni/bridge",
    "debian-archive-keyring": "/usr/share/keyrings/debian-archive-keyring.gpg",
    "g++": "g++",
    "gcc": "gcc",
    "iproute2": "ip",
    "iptables": "iptables",
    "libc6-dev": "/usr/include/stdio.h",
    "mmdebstrap": "mmdebstrap",
    "openssl": "openssl",
    "python3-bpfcc": "/usr/lib/python3/dist-packages/bcc",
    "runc": "runc",
    "socat": "socat",
    "tini": "tini",
}
BENCH_PACKAGES = INSTALLED_PACKAGES | {"bpftrace": "bpftrace"}
BROWSERS = ("chromium-headless-shell", "chromium", "google-chrome")
# Installing these would start a service on the machine, so they are only unpacked into the cache.
UNPACKED_PACKAGES = {"containerd": "containerd", "docker-registry": "docker-registry", "etcd-server": "etcd"}

KUBERNETES_SERIES = "1.34"
KUBERNETES_RELEASE = "v1.34.3"
KUBERNETES_PROGRAMS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "kubelet")
KUBERNETES_DOWNLOADS = "https://dl.k8s.io/release"

_UNPACKED = CACHE / "unpacked"
_CAP_SYS_ADMIN = 21
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def why_unprivileged():
    """Why neither BPF nor the cluster can run here, or None."""
    if sys.platform != "linux":
        return "this is not Linux"
    if os.geteuid() != 0:
        return "not running as root"
    if not has_capability(_CAP_SYS_ADMIN):
        return "root lacks CAP_SYS_ADMIN here, as in an unprivileged container"
    return None


def why_no_bpf():
    if reason := why_unprivileged():
        return reason
    if not Path("/proc/sys/kernel/unprivileged_bpf_disabled").exists():
        return "this kernel has no BPF"
    if not Path("/sys/bus/event_source/devices/uprobe").exists():
        return "this kernel has no uprobes"
    return None


def browser():
    return next(filter(None, map(shutil.which, BROWSERS)), None)


def why_no_browser():
    return None if browser() else f"none of {', '.join(BROWSERS)} is installed"


def install_browser():
    """Ubuntu has no such package, and the other tests can do without it."""
    if not browser():
        try:
            install_packages({BROWSERS[0]: BROWSERS[0]})
        except BedError as error:
            say(f"The HTML report will not be checked in a browser: {error}")


def has_capability(number):
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return bool(int(status["CapEff"], 16) >> number & 1)


def search_path():
    return os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin", str(_UNPACKED / "usr/bin")])


def install_packages(packages=INSTALLED_PACKAGES):
    with locked(CACHE / "packages.lock"):
        to_install, to_unpack = _missing(packages), _missing(UNPACKED_PACKAGES)
        if not to_install and not to_unpack:
            return
        if not shutil.which("apt-get"):
            raise BedError(f"there is no apt-get here: install your system's {', '.join(to_install + to_unpack)}")
        # One unreachable third-party source fails the update, yet may not matter.
        run("apt-get", "update", check=False)
        if to_install:
            say(f"Installing with apt: {' '.join(to_install)}")
            quiet = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
            run("apt-get", "install", "--yes", "--no-install-recommends", *to_install, env=quiet)
        if to_unpack:
            _unpack(to_unpack)


def prometheus_program(name):
    """The path of `prometheus` or `promtool`. Debian 12 has both in one package, and later releases have two."""
    with locked(CACHE / "packages.lock"):
        for package in dict.fromkeys(("prometheus", name)):
            if _missing({package: name}):
                run("apt-get", "update", check=False)
                _unpack([package])
        return shutil.which(name, path=search_path())


def _unpack(packages):
    say(f"Unpacking into {_UNPACKED}: {' '.join(packages)}")
    with tempfile.TemporaryDirectory() as downloads:
        run("apt-get", "download", *packages, cwd=downloads)
        for package in Path(downloads).glob("*.deb"):
            run("dpkg-deb", "--extract", package, _UNPACKED)


def _missing(packages):
    def present(sign):
        return Path(sign).exists() if sign.startswith("/") else shutil.which(sign, path=search_path())

    return [package for package, sign in packages.items() if not present(sign)]


def kubernetes_programs():
    """The path of each Kubernetes program: from PATH, else from micromamba, else from the project's releases."""
    if on_path := _complete_set(search_path()):
        return on_path
    prefix = CACHE / f"kubernetes-{KUBERNETES_SERIES}"
    with locked(CACHE / "kubernetes.lock"):
        if cached := _complete_set(prefix / "bin"):
            return cached
        shutil.rmtree(prefix, ignore_errors=True)
        if shutil.which("micromamba"):
            say(f"Installing Kubernetes {KUBERNETES_SERIES} with micromamba into {prefix}")
            packages = [f"kubernetes-{part}={KUBERNETES_SERIES}" for part in ("client", "node", "server")]
            run("micromamba", "create", "--yes", "--prefix", prefix, "--channel", "conda-forge", *packages)
        else:
            say(f"Downloading Kubernetes {KUBERNETES_RELEASE} into {prefix}")
            folder = f"{KUBERNETES_DOWNLOADS}/{KUBERNETES_RELEASE}/bin/linux/{_ARCHITECTURES[platform.machine()]}"
            for name in KUBERNETES_PROGRAMS:
                download_program(f"{folder}/{name}", prefix / "bin" / name)
        return {name: prefix / "bin" / name for name in KUBERNETES_PROGRAMS}


def _complete_set(path):
    programs = {name: shutil.which(name, path=path) for name in KUBERNETES_PROGRAMS}
    if not all(programs.values()):
        return None
    for name, program in programs.items():
        asking = ["version", "--client"] if name == "kubectl" else ["--version"]
        if f" v{KUBERNETES_SERIES}." not in run(program, *asking, check=False).stdout:
            return None
    return {name: Path(program).absolute() for name, program in programs.items()}


def download_program(url, destination):
    """Save the program at `url` if it matches the checksum published beside it."""
    try:
        with urllib.request.urlopen(f"{url}.sha256", timeout=60) as response:
            expected = response.read().decode().partition(" ")[0].strip()
        with urllib.request.urlopen(url, timeout=60) as response:
            content = response.read()
    except OSError as error:
        raise BedError(f"cannot download {url}: {error}") from error
    if hashlib.sha256(content).hexdigest() != expected:
        raise BedError(f"{url} does not match its published checksum")
    destination.parent.mkdir(parents=True, exist_ok=True)
    destination.write_bytes(content)
    destination.chmod(0o755)
