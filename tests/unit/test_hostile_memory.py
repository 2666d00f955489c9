"""The target chooses its paths, its symbols and every byte behind a handle."""

import ctypes
import io
import mmap
import os
import re
import struct
import sys
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubectl_gpudebug.agent import address_space
from kubectl_gpudebug.agent.address_space import AddressSpace
from kubectl_gpudebug.agent.elf import ElfFile
from kubectl_gpudebug.agent.names.memory_search import NameLocator, strings_behind
from kubectl_gpudebug.agent.names.symbols import handle_statics, host_symbols
from tests.unit.elves import BSS_AT, FUNCTION, OBJECT, damaged, elf, opened, seeded

PAGE, BASE, HANDLE = 0x1000, 0x7000_0000, 0x5555_0040
KERNEL = "_Z5saxpyfPKfPf"
STATIC = f"_ZZ28__device_stub_{KERNEL}fPKfPfE8__handle"
PROGRAM = [(KERNEL, FUNCTION, 0x1100), (STATIC, OBJECT, BSS_AT + 8)]
BIAS = BASE - 0x1000

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def maps_line(start, end, permissions, inode=0, path=b""):
    # As the kernel writes it: only a line break is escaped.
    return b"%x-%x %s 00000000 08:01 %d   %s\n" % (start, end, permissions, inode, path.replace(b"\n", rb"\012"))


def space_of(maps):
    with patch.object(address_space, "open", return_value=io.BytesIO(maps), create=True):
        return AddressSpace(os.getpid())


def reader_of(memory, start):
    """Reads `memory` as if it lay at `start`, and keeps the sizes asked for."""

    def read(address, size_bytes):
        read.sizes.append(size_bytes)
        return memory[address - start :][:size_bytes] if address >= start else b""

    read.sizes = []
    return read


path_parts = st.sampled_from([b" r-xp ", b"\n", b"\r", b"-", b" (deleted)", b"\xff", b"\x1c"]) | st.binary(max_size=4)
paths = st.lists(path_parts, max_size=4).map(lambda parts: b"/" + b"".join(parts))
permissions = st.sampled_from([b"r-xp", b"r--p", b"rw-p", b"rw-s", b"---p"])


@seeded
@given(st.lists(st.tuples(permissions, paths), max_size=6), st.integers(0, 100))
def test_no_path_and_no_cut_changes_what_the_maps_say(files, cut_bytes):
    starts = [BASE + 2 * PAGE * index for index in range(len(files))]
    lines = [maps_line(at, at + PAGE, mode, at, path) for at, (mode, path) in zip(starts, files, strict=True)]
    maps = b"".join(lines)[: -cut_bytes or None]
    whole = {at: mode.decode() for at, (mode, _) in zip(starts[: maps.count(b"\n")], files, strict=False)}

    space = space_of(maps)

    assert {at: found.permissions for at in starts if (found := space.find(at + PAGE - 1))} == whole
    assert not any(space.find(address) for address in (-1, 0, 2**64, *(at + PAGE for at in starts)))
    assert [file.start for file in space.code_files()] == [at for at, mode in whole.items() if mode == "r-xp"]


@on_linux
@pytest.mark.parametrize(
    ("mode", "inode", "path", "readable"),
    [
        (b"rw-p", 0, b"[heap]", True),
        (b"---p", 0, b"", False),
        (b"rw-s", 5, b"/dev/zero (deleted)", False),
        (b"rw-s", 5, b"/dev/nvidia0", False),
        (b"rw-p", 5, b"/dev/nvidia-uvm", False),
    ],
)
def test_device_pinned_and_managed_memory_is_never_read(mode, inode, path, readable):
    name = ctypes.create_string_buffer(b"kernel")
    at = ctypes.addressof(name)

    assert space_of(maps_line(at, at + 6, mode, inode, path)).read(at, 2**62) == b"kernel" * readable


@on_linux
def test_memory_that_was_unmapped_after_the_snapshot_reads_as_nothing():
    with mmap.mmap(-1, PAGE, flags=mmap.MAP_PRIVATE) as page:
        at = ctypes.addressof(ctypes.c_char.from_buffer(page))
        space = AddressSpace(os.getpid())
        assert space.read(at, 8) == bytes(8)

    assert space.read(at, 8) == b""


def look_up(content, statics):
    """What the symbol look-ups make of a process that maps `content`, and whose memory `statics` reads."""
    space = space_of(maps_line(BASE, BASE + 2 * PAGE, b"r-xp", 5, b"/train"))
    space.read = statics
    with opened(content) as file, patch.object(ElfFile, "mapped_at", lambda *_: file.duplicate()):
        return host_symbols(space, [BIAS + 0x1100, 0, 2**64 - 1]) | handle_statics(space, [HANDLE])


def statics_with_the_handle():
    return reader_of(struct.pack("8Q", 0, HANDLE, *[0] * 6), BIAS + BSS_AT)


def test_a_sound_program_names_its_host_function_and_its_handle():
    assert look_up(elf(PROGRAM), statics_with_the_handle()) == {BIAS + 0x1100: KERNEL, HANDLE: KERNEL}


@seeded
@given(damaged(elf(PROGRAM)))
def test_a_damaged_program_gives_only_names_that_are_in_it(content):
    names = look_up(content, statics_with_the_handle())

    assert names.keys() <= {BIAS + 0x1100, HANDLE}
    assert all(name and name.isprintable() and name.encode() in content for name in names.values())


def test_statics_that_never_end_and_all_hold_the_handle_are_read_in_part():
    sizes = []

    def endless(_, size_bytes):
        sizes.append(size_bytes)
        return struct.pack("Q", HANDLE) * (size_bytes // 8)

    assert look_up(elf(PROGRAM, claims={".bss": 2**64 - 1}), endless)[HANDLE] == KERNEL
    assert sum(sizes) <= 128 << 20


texts = st.sampled_from([KERNEL.encode(), b"triton_poi_fused_0", b"libcuda", b"\x1b[2J", b"_Z3a\nb", b"_Z\xff"])
pointers = st.sampled_from(range(BASE - 8, BASE + 400, 8)) | st.sampled_from([BASE + 1, 0xFFF8, 2**56 - 8, 2**64 - 8])
cells = (
    pointers.map(lambda word: struct.pack("Q", word))
    | st.tuples(texts, st.sampled_from([b"\0", b"\x01"])).map(lambda t: t[0].ljust(24, t[1]))
    | st.binary(min_size=8, max_size=8)
)


@seeded
@given(st.lists(cells, min_size=16, max_size=40).map(b"".join), st.sets(pointers, min_size=1, max_size=4))
def test_whatever_lies_behind_a_handle_only_a_whole_symbol_comes_out(memory, handles):
    strings = {handle: strings_behind(reader_of(memory, BASE), handle) for handle in handles}
    chosen = NameLocator().choose(strings, demangles=KERNEL.__eq__)

    for symbol in (symbol for found in strings.values() for symbol in found.values()):
        assert re.fullmatch(r"[\w.$]+", symbol, re.ASCII)
        assert symbol.encode() + b"\0" in memory
    assert all(symbol in strings[handle].values() for handle, symbol in chosen.items())
    # Without two handles that agree on a place, only what can be nothing but a kernel's name is believed.
    assert len(handles) > 1 or set(chosen.values()) <= {KERNEL, "triton_poi_fused_0"}


def test_a_name_that_a_handle_points_at_is_found_unless_it_never_ends():
    def name_behind(text):
        read = reader_of(struct.pack("2Q", 0, BASE + 16) + text, BASE)
        return NameLocator().choose({BASE: strings_behind(read, BASE)}, demangles=lambda _: True).get(BASE)

    assert name_behind(KERNEL.encode() + b"\0") == KERNEL
    assert name_behind(KERNEL.encode()) is None
    assert name_behind(b"_Z" + b"a" * (1 << 20) + b"\0") is None


def test_an_object_that_claims_to_be_huge_and_points_at_itself_costs_little():
    read = reader_of(struct.pack("Q", 0xFFF8) + struct.pack("Q", BASE + 8) * 8192, BASE)

    assert strings_behind(read, BASE + 8) == {}
    assert len(read.sizes) < 500
    assert sum(read.sizes) < 1 << 20
