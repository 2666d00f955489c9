"""The GPUs that nodes offer through DRA, as their drivers publish them in ResourceSlices."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from kubectl_gpudebug.cluster.client.objects import Object
from kubectl_gpudebug.cluster.top.allocations import GPU_DRIVER


class _Text(Object, frozen=True):
    string: str = ""


class _Attributes(Object, frozen=True):
    type: _Text = _Text()
    uuid: _Text = _Text()
    parent_uuid: _Text = msgspec.field(default=_Text(), name="parentUUID")
    product_name: _Text = _Text()


class _Device(Object, frozen=True):
    """v1beta1 has the other fields in `basic`."""

    attributes: _Attributes = _Attributes()
    consumes_counters: tuple[Object, ...] = ()
    allow_multiple_allocations: bool = False
    basic: "_Device | None" = None


class _Pool(Object, frozen=True):
    name: str
    generation: int = 0


class _Spec(Object, frozen=True):
    driver: str
    pool: _Pool
    node_name: str = ""
    devices: tuple[_Device, ...] | None = None


class Slice(Object, frozen=True):
    spec: _Spec


@dataclass(frozen=True)
class Offer:
    count: int | None
    """None where devices are cut to order or handed out more than once, so that they do not add up."""
    model: str


def offers(slices: Sequence[Slice]) -> dict[str, Offer]:
    """By node. While a driver replaces a pool's slices, only those of its newest generation count."""
    specs = [each.spec for each in slices if each.spec.node_name and GPU_DRIVER.search(each.spec.driver)]
    by_age = sorted(specs, key=lambda spec: spec.pool.generation)
    newest = {(spec.driver, spec.pool.name): spec.pool for spec in by_age}
    devices: dict[str, list[_Device]] = defaultdict(list)
    for spec in specs:
        if spec.pool == newest[spec.driver, spec.pool.name]:
            devices[spec.node_name] += (each.basic or each for each in spec.devices or ())
    return {node: _offer(own) for node, own in devices.items() if own}


def _offer(devices: Sequence[_Device]) -> Offer:
    model = devices[0].attributes.product_name.string
    if any(each.consumes_counters or each.allow_multiple_allocations for each in devices):
        return Offer(None, model)
    # NVIDIA's driver may list a GPU beside its own MIG slices, and once more for passing through to a machine.
    sliced = {each.attributes.parent_uuid.string for each in devices} - {""}
    listed = [each.attributes for each in devices]
    return Offer(sum(each.uuid.string not in sliced and each.type.string != "vfio" for each in listed), model)
