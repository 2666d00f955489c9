"""What passes between the agent and its NVML child, as lines of JSON."""

import msgspec

from kubectl_gpudebug.records.base import Part, Record
from kubectl_gpudebug.records.gpu import Gpu, GpuSample, Xid

MAX_GPUS = 64
MAX_PROCESSES = 256
THROTTLE_REASONS = {
    0x1: "idle",
    0x2: "application-clocks",
    0x4: "power-cap",
    0x8: "hardware-slowdown",
    0x10: "sync-boost",
    0x20: "software-thermal",
    0x40: "hardware-thermal",
    0x80: "power-brake",
    0x100: "display-clock",
}


class DeviceNode(Part, frozen=True):
    name: str  # under /dev
    major: int
    minor: int


class Setup(Part, frozen=True):
    """The child's one argument."""

    parent_pid: int
    library_descriptor: int
    devices: tuple[DeviceNode, ...]


class Claim(Part, frozen=True):
    """How to tell the target's GPUs from the others. Sent to the child whenever the processes change."""

    pids: tuple[int, ...]
    given_minors: tuple[int, ...] = ()  # if there are any, they alone decide
    named_uuids: tuple[str, ...] = ()
    only_open_minor: int | None = None
    whole_node: bool = False  # every GPU, at a pace fit for months


class Round(Record, frozen=True):
    """Ends each round of samples, so that a call that hangs is noticed."""

    without_xids: bool = False
    gpu_lost: bool = False


class Failure(Record, frozen=True):
    """Why the child exits. It sends nothing after this."""

    text: str
    nvml_code: int | None = None


Report = Gpu | GpuSample | Xid | Round | Failure

decode_report = msgspec.json.Decoder(Report).decode
decode_claim = msgspec.json.Decoder(Claim).decode


def encode_line(message: Part) -> bytes:
    return msgspec.json.encode(message) + b"\n"
