"""The few fields of pods and claims that `top` reads. A cluster has thousands of each."""

import msgspec

from kubectl_gpudebug.cluster.client.objects import Condition, ContainerState, Object, Owner, Resources


class Labels(Object, frozen=True):
    app: str = ""
    name: str = msgspec.field(default="", name="app.kubernetes.io/name")


class Metadata(Object, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: Labels = Labels()
    owner_references: tuple[Owner, ...] = ()


class Container(Object, frozen=True):
    name: str
    resources: Resources = Resources()
    restart_policy: str = ""


class ClaimReference(Object, frozen=True):
    name: str
    resource_claim_name: str | None = None


class PodSpec(Object, frozen=True):
    node_name: str = ""
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resource_claims: tuple[ClaimReference, ...] = ()


class ContainerStatus(Object, frozen=True):
    state: ContainerState = ContainerState()


class PodStatus(Object, frozen=True):
    phase: str = "Pending"
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[ClaimReference, ...] = ()


class Pod(Object, frozen=True):
    metadata: Metadata
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def key(self) -> tuple[str, str]:
        return self.metadata.namespace, self.metadata.name


class DeviceRequest(Object, frozen=True):
    """v1beta1 has the class and the count here, and later versions in `exactly`."""

    device_class_name: str = ""
    count: int | None = None
    exactly: "DeviceRequest | None" = None
    first_available: "tuple[DeviceRequest, ...]" = ()


class DeviceResult(Object, frozen=True):
    driver: str
    admin_access: bool | None = None
    share_id: str | None = msgspec.field(default=None, name="shareID")


class Devices(Object, frozen=True):
    requests: tuple[DeviceRequest, ...] | None = None
    results: tuple[DeviceResult, ...] = ()


class WithDevices(Object, frozen=True):
    devices: Devices = Devices()


class ClaimStatus(Object, frozen=True):
    allocation: WithDevices | None = None
    reserved_for: tuple[Object, ...] = ()


class Claim(Object, frozen=True):
    metadata: Metadata
    spec: WithDevices = WithDevices()
    status: ClaimStatus = ClaimStatus()
