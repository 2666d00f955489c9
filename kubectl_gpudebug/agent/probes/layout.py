"""The Python side of maps.h: its structures, and the constants that both sides use."""

import ctypes
import struct
from ctypes import c_int64, c_uint8, c_uint16, c_uint32, c_uint64
from enum import IntEnum
from typing import get_args

from kubectl_gpudebug.analysis.catalog.cuda_functions import APIS, FUNCTIONS, Form, Function
from kubectl_gpudebug.records.apis import Layer, Operation
from kubectl_gpudebug.records.events import DIRECTIONS, EventFlag

MAX_PROCESSES = 1024
MAX_THREADS = 4096
MAX_TALLIES = 16384
MAX_BATCH = 256
NAME_BYTES = 2024
EVENT_RING_BYTES = 4 << 20
LOOKUP_RING_BYTES = 512 << 10

# A position of 0 means "no such argument", and reads as zero. A missing factor of the size reads the 1.
_ONE_AT, _ARGUMENTS_AT, _STRUCT_AT, _WORDS = 1, 2, 18, 64

COOKIE_PER_THREAD, COOKIE_WATCH_ONLY, COOKIE_ENTRY_ONLY, COOKIE_LAUNCH, _COOKIE_SET = (1 << n for n in range(48, 53))
FLAG_FAILED, FLAG_UNSIZED = 8, 16  # beside EventFlag's, in a tally's key

_OPERATIONS: tuple[Operation, ...] = get_args(Operation)
_SPENT_INDEX: dict[Operation, int] = {"copy": 1, "sync": 2, "alloc": 3, "free": 3}


class TallyKind(IntEnum):
    CALL = 0  # detail: duration bucket; a: return code
    KERNEL = 1  # a: handle; b: the caller's page
    COPY = 2  # detail: direction; a, b: source and destination pages
    ALIAS = 3  # a: handle; b: another handle or host address of the same kernel
    CALLER = 4  # a: handle; b: the page that called the runtime
    BYPASS = 5  # a runtime call that succeeded with no driver call


TALLY_KEY = struct.Struct("=HHBBHQQ")
TALLY = struct.Struct("=QQQ")
THREAD_KEY = struct.Struct("=II")
LOOKUP = struct.Struct(f"=QQ{NAME_BYTES}s")


class ProcessState(ctypes.Structure):
    _fields_ = (
        *((name, c_uint64) for name in ("namespace_device", "namespace_inode")),
        *((name, c_uint32) for name in ("pid", "id", "window", "watch_window", "skip_returns", "return_cost_ns")),
        *((name, c_int64) for name in ("in_flight", "launches_in_flight")),
        *((name, c_uint64) for name in ("last_return_ns", "gap_count", "gap_ns", "dropped_events", "lost_totals")),
        *((name, c_uint64) for name in ("cost_ns", "launch_cost_ns", "skipped_returns")),
        *((name, c_uint32) for name in ("sequence", "capturing", "events_whole", "unused")),
    )


class CallState(ctypes.Structure):
    _fields_ = (
        ("cookie", c_uint64),
        ("start_ns", c_uint64),
        ("arguments", c_uint64 * 8),
        ("window", c_uint32),
        ("dims", c_uint32 * 6),
        ("api", c_uint16),
        *((name, c_uint8) for name in ("direction", "flags", "reached_driver", "open", "open_launch")),
        ("unused", c_uint8 * 5),
    )


class ThreadState(ctypes.Structure):
    _fields_ = (
        ("tid", c_uint32),
        ("calls", c_uint64),
        ("skipped_returns", c_uint64),
        ("cost_ns", c_uint64),
        ("spent_ns", c_uint64 * 4),  # launches, copies, syncs, memory
        ("gap_ns", c_uint64),
        ("in_flight", CallState * 3),
        ("words", c_uint64 * _WORDS),
    )


def cookie(function: Function, slot: int, cost_ns: int, flags: int) -> int:
    return FUNCTIONS.index(function) | slot << 16 | min(cost_ns, 0xFFFF) << 32 | flags | _COOKIE_SET


def pack_function(function: Function, register_arguments: int) -> bytes:
    """A row of the table as `struct function`."""
    arguments, fields = function.arguments.split(), function.struct.split()
    positions = [*enumerate(arguments, _ARGUMENTS_AT), *enumerate(fields, _STRUCT_AT)]
    at = {role: position for position, role in positions}
    sizes = [position for position, role in positions if role == "size"]
    if "gx" in at:
        dims = 2 * at["gx"], 2 * at["gx"] + 6, 2
    elif "dims" in at:
        dims = 2 * at["dims"], 2 * at["dims"] + 3, 1
    else:
        dims = 2 * at.get("grid", 0), 2 * at.get("block", 0), int("grid" in at)
    return struct.pack(
        "=H26B",
        APIS.index(function.api),
        get_args(Layer).index(function.layer),
        _OPERATIONS.index(function.operation),
        get_args(Form).index(function.form),
        DIRECTIONS.index(function.direction),
        max(0, len(arguments) - register_arguments),
        at.get("*", 0),
        len(fields),
        *(at.get(role, 0) for role in ("subject", "stream", "out")),
        at.get("count", _ONE_AT),
        *(*sizes, _ONE_AT, _ONE_AT, _ONE_AT)[:3],
        function.unit_bytes if sizes else 0,
        *(at.get(role, 0) for role in ("type", "src", "dst", "kind", "src_type", "dst_type", "src_array", "dst_array")),
        *dims,
    )


def constants(page_bytes: int) -> dict[str, int]:
    """The names that the C source uses and does not define."""
    enumerations = {
        "LAYER": get_args(Layer),
        "OPERATION": _OPERATIONS,
        "FORM": get_args(Form),
        "DIRECTION": DIRECTIONS,
        "TALLY": tuple(TallyKind.__members__),
    }
    return {
        **{f"{kind}_{name.upper()}": value for kind, names in enumerations.items() for value, name in enumerate(names)},
        **{f"FLAG_{name}": flag.value for name, flag in EventFlag.__members__.items()},
        "FLAG_FAILED": FLAG_FAILED,
        "FLAG_UNSIZED": FLAG_UNSIZED,
        "COOKIE_PER_THREAD": COOKIE_PER_THREAD,
        "COOKIE_WATCH_ONLY": COOKIE_WATCH_ONLY,
        "COOKIE_ENTRY_ONLY": COOKIE_ENTRY_ONLY,
        "COOKIE_LAUNCH": COOKIE_LAUNCH,
        "SPENT_BY_OPERATION": sum(index << 2 * _OPERATIONS.index(name) for name, index in _SPENT_INDEX.items()),
        "MAX_FUNCTIONS": len(FUNCTIONS),
        "MAX_PROCESSES": MAX_PROCESSES,
        "MAX_THREADS": MAX_THREADS,
        "MAX_TALLIES": MAX_TALLIES,
        "MAX_BATCH": MAX_BATCH,
        "NAME_BYTES": NAME_BYTES,
        "LOOKUP_PAGES": LOOKUP_RING_BYTES // page_bytes,
        "ONE_AT": _ONE_AT,
        "ARGUMENTS_AT": _ARGUMENTS_AT,
        "STRUCT_AT": _STRUCT_AT,
        "WORDS": _WORDS,
    }
