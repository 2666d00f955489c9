"""The node's kubelet device plugin. Like GKE's, it gives a container its GPUs' devices and the driver, read-only."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from tests.bed.gpus import DRIVER_MOUNT, RESOURCES, SIMULATED
from tests.bed.host import wait_for
from tests.bed.state import State

api, services = grpc.protos_and_services("tests/bed/device_plugin.proto")

_SOCKETS = Path("/var/lib/kubelet/device-plugins")
_KUBELET_SOCKET = _SOCKETS / "kubelet.sock"
_SIMULATOR_STATE = "/run/gpusim/state"


class DevicePlugin(services.DevicePluginServicer):
    def __init__(self, resource, drivers):
        self._driver = drivers / resource.driver
        self._simulated = resource.driver == SIMULATED
        self._gpus = {f"nvidia{gpu}::{unit}": gpu for unit, gpu in enumerate(resource.gpus)}

    def GetDevicePluginOptions(self, request, context):
        return api.DevicePluginOptions()

    def ListAndWatch(self, request, context):
        hung_up = threading.Event()
        context.add_callback(hung_up.set)
        yield api.ListAndWatchResponse(devices=[api.Device(ID=unit, health="Healthy") for unit in self._gpus])
        hung_up.wait()

    def Allocate(self, request, context):
        grants = [self._grant(container.devices_ids) for container in request.container_requests]
        return api.AllocateResponse(container_responses=grants)

    def _grant(self, units):
        grant = api.ContainerAllocateResponse()
        for device in sorted({"/dev/nvidiactl", *(f"/dev/nvidia{self._gpus[unit]}" for unit in units)}):
            grant.devices.add(container_path=device, host_path=device, permissions="rw")
        # Resolved now, so that a container keeps its driver when a newer one is installed.
        installed = self._driver.resolve(strict=True)
        grant.mounts.add(container_path=DRIVER_MOUNT, host_path=str(installed / "lib64"), read_only=True)
        if self._simulated:
            grant.mounts.add(container_path=_SIMULATOR_STATE, host_path=str((installed / "state").resolve()))
            grant.envs["GPUSIM_STATE"] = _SIMULATOR_STATE
        return grant


def serve(name, plugin, kubelet):
    endpoint = f"{name.replace('/', '-')}.sock"
    server = grpc.server(ThreadPoolExecutor(max_workers=4))
    services.add_DevicePluginServicer_to_server(plugin, server)
    server.add_insecure_port(f"unix://{_SOCKETS / endpoint}")
    server.start()
    request = api.RegisterRequest(version="v1beta1", endpoint=endpoint, resource_name=name)
    kubelet.Register(request, wait_for_ready=True, timeout=30)
    return server


def main(state):
    wait_for(_KUBELET_SOCKET.exists, "the kubelet")
    kubelet = services.RegistrationStub(grpc.insecure_channel(f"unix://{_KUBELET_SOCKET}"))
    servers = [serve(name, DevicePlugin(resource, state.drivers), kubelet) for name, resource in RESOURCES.items()]
    # A kubelet that restarts deletes our sockets. End then, to be started again and register anew.
    wait_for(lambda: len(list(_SOCKETS.glob("*.sock"))) <= len(servers), "a new kubelet", float("inf"), interval_s=2)
    for server in servers:
        server.stop(grace=None)


if __name__ == "__main__":
    main(State(Path(sys.argv[1])))
