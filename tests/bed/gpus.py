"""The node's GPUs, and the resources by which a pod asks for them."""

from dataclasses import dataclass

from tests.gpusim.scenarios.sim.faults import MAX_GPUS

DRIVER_MOUNT = "/usr/local/nvidia/lib64"
GPU_COUNT = MAX_GPUS
SHARED_GPU = GPU_COUNT - 1
SIMULATED = "simulated"
REAL_DRIVERS = ("595", "575")

_MAJOR = 195
NVIDIA_DEVICES = {f"nvidia{gpu}": (_MAJOR, gpu) for gpu in range(GPU_COUNT)} | {"nvidiactl": (_MAJOR, 255)}


@dataclass(frozen=True)
class Resource:
    driver: str
    gpus: tuple[int, ...]  # the GPU behind each unit; one that repeats is time-sliced


def real_driver_resource(version):
    return f"test.gpu-debug/driver-{version}"


RESOURCES = {
    # GPU 0 is kept free: a privileged pod sees every GPU and works on the first, whichever it was given.
    "nvidia.com/gpu": Resource(SIMULATED, tuple(range(1, SHARED_GPU))),
    "nvidia.com/gpu.shared": Resource(SIMULATED, (SHARED_GPU,) * 16),
    **{real_driver_resource(version): Resource(version, (SHARED_GPU,) * 16) for version in REAL_DRIVERS},
}
