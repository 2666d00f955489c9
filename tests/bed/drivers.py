"""Installs GPU drivers on the node, where the device plugin finds them: NAME/lib64, and NAME/state if simulated."""

import shutil

from tests.bed.gpus import GPU_COUNT, SIMULATED
from tests.bed.host import fingerprint, locked
from tests.gpusim.build import build
from tests.gpusim.node import install_driver
from tests.gpusim.nvidia import real_driver


def simulator_version():
    gpusim = build()
    return fingerprint(*(gpusim / part for part in ("driver", "lib", "bin", "scenarios")))


def install_simulated(state):
    """Install the simulator's driver as it now is, beside older ones that pods may use."""
    folder = state.drivers / f"{SIMULATED}-{fingerprint(build() / 'driver')}"
    if not (folder / "state").exists():
        (folder / "lib64").mkdir(parents=True, exist_ok=True)
        (folder / "state").symlink_to(install_driver(folder / "lib64", gpus=GPU_COUNT))
    link = state.drivers / "next"
    link.unlink(missing_ok=True)
    link.symlink_to(folder)
    link.replace(state.drivers / SIMULATED)


def show_on_node(cluster):
    """Put the newest simulated driver where the GPU operator's driver container would, for the monitor to find."""
    script = '[ "$1" -ef "$2" ] || { mkdir -p "$2" && mount --bind "$1" "$2"; }'
    cluster.on_node(
        "sh", "-c", script, "-", cluster.state.drivers / SIMULATED / "lib64", "/run/nvidia/driver/usr/lib64"
    )


def install_real(state, version):
    """Install one of NVIDIA's own drivers. They are large, so this waits until a pod needs one."""
    with locked(state.drivers / f"{version}.lock"):
        if not (state.drivers / version).exists():
            partial = state.drivers / f"{version}.partial"
            shutil.rmtree(partial, ignore_errors=True)
            shutil.copytree(real_driver(version), partial / "lib64", symlinks=True)
            (partial / "lib64").chmod(0o755)
            partial.rename(state.drivers / version)
