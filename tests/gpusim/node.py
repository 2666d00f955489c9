"""One simulated node: its own copy of the driver, and the faults that a test can give its GPUs."""

import shutil
import uuid
from pathlib import Path

from tests.gpusim.build import DRIVER_VERSION, build
from tests.gpusim.scenarios.sim.faults import (
    MAX_GPUS,
    gpu_uuids,
    inject_xid,
    open_state,
    set_mig,
    set_throttle,
    set_unsupported,
)

__all__ = ["environment", "gpu_uuids", "inject_xid", "install_driver", "set_mig", "set_throttle", "set_unsupported"]


def install_driver(directory: Path, gpus: int = 1, memory_bytes: int = 80 << 30) -> Path:
    """Copies libcuda and NVML into `directory`, and returns the state file for workloads' GPUSIM_STATE.

    The state file is a hard link to that NVML. Only its owner and group may write it, or no tracer should trust it.
    """
    if not 1 <= gpus <= MAX_GPUS:
        raise ValueError(f"a node has 1 to {MAX_GPUS} GPUs, not {gpus}")
    directory.mkdir(parents=True, exist_ok=True)
    for source in (build() / "driver").glob("lib*"):
        (directory / source.name).unlink(missing_ok=True)
        shutil.copy(source, directory, follow_symlinks=False)
    state = directory / "gpusim.state"
    state.unlink(missing_ok=True)
    state.hardlink_to(directory / f"libnvidia-ml.so.{DRIVER_VERSION}")
    state.chmod(0o664)
    with open_state(state) as node:
        node.gpu_count = gpus
        for gpu in node.gpus[:gpus]:
            gpu.uuid = f"GPU-{uuid.uuid4()}".encode()
            gpu.memory_bytes = memory_bytes
    return state


def environment(state: Path) -> dict[str, str]:
    """The variables with which a local process uses this node's driver."""
    return {"GPUSIM_STATE": str(state), "LD_LIBRARY_PATH": str(state.parent)}
