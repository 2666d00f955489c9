"""The ELF reader on sound, damaged and hostile files."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubectl_gpudebug.agent.address_space import Mapping
from kubectl_gpudebug.agent.probes.libraries import find_sites
from tests.unit.elves import FUNCTION, OBJECT, SECTIONS, damaged, elf, opened, seeded

SYMBOLS = [
    ("cuLaunchKernel", FUNCTION, 0x1100),
    ("cuMemcpy", FUNCTION, 0),
    ("cuMemcpyAsync", OBJECT, 0x1200),
    ("_Z5scalePffi", FUNCTION, 0x1300),
]
WANTED = {"cuLaunchKernel", "cuMemcpy", "cuMemcpyAsync", "cuGraphLaunch"}
CODE = Mapping(0x7000_0000, 0x7000_2000, "r-xp", 0, 1, "/lib/libcuda.so.1")


def read_everything(file):
    """Gives the names that the file yields."""
    file.section(".bss")
    file.load_bias(CODE)
    assert file.functions("cu", WANTED).keys() <= WANTED
    assert file.functions("cu", WANTED, local=True).keys() <= WANTED
    found = file.names_at([0x1100, 0x1200, 0x1300])
    return {file.soname(), *(name for names in found.values() for name in names)} - {""}


def test_a_sound_file_gives_its_exports_imports_and_addresses():
    with opened(elf(SYMBOLS)) as file:
        assert file.soname() == "libcuda.so.1"
        assert file.functions("cu", WANTED) == {"cuLaunchKernel": 0x1100, "cuMemcpy": None}
        assert file.names_at([0x1300, 0x1301]) == {0x1300: {"_Z5scalePffi"}}
        assert (file.offset_of(0x1100), file.offset_of(0x3000)) == (0x100, None)
        assert file.load_bias(CODE) == CODE.start - 0x1000


@seeded
@given(damaged(elf(SYMBOLS)))
def test_a_damaged_file_gives_only_names_that_are_in_it(content):
    with opened(content) as file:
        names = read_everything(file)
        assert all(site.offset >= 0 for site in find_sites(file, "driver"))

    assert all(name.isprintable() and name.encode() + b"\0" in content for name in names)
    assert file.read_bytes < 8 << 20


def test_a_file_cut_at_any_byte_gives_no_part_of_a_name():
    content = elf(SYMBOLS)
    for size_bytes in range(len(content)):
        with opened(content[:size_bytes]) as file:
            assert read_everything(file) <= {"libcuda.so.1", *(name for name, _, _ in SYMBOLS)}


@pytest.mark.parametrize("name", [b"\x1b[2Jkernel", b"two\nlines", b"not\xffutf8", b"k" * 10_000], ids=range(4))
def test_a_symbol_that_no_compiler_would_make_is_no_name(name):
    with opened(elf([(name, FUNCTION, 0x1100)])) as file:
        assert not file.names_at([0x1100]).get(0x1100)


@seeded
@given(st.dictionaries(st.sampled_from(SECTIONS), st.integers(2**20, 2**64 - 1), min_size=1))
def test_a_small_file_that_claims_huge_sections_costs_little(claims):
    with opened(elf(SYMBOLS, claims=claims)) as file:
        assert "_Z5scalePffi" in read_everything(file)

    assert file.read_bytes < 8 << 20


def test_a_sparse_file_that_is_as_huge_as_it_claims_is_read_in_part_and_in_pieces():
    with opened(elf(SYMBOLS, claims=dict.fromkeys(SECTIONS, 1 << 36)), size_bytes=1 << 36) as file:
        assert "cuLaunchKernel" in file.functions("cu", WANTED)

    assert file.read_bytes < 320 << 20
    assert file.largest_read_bytes < 1 << 20


def test_thousands_of_symbols_at_one_address_are_not_all_read():
    with opened(elf([(f"kernel{index}", FUNCTION, 0x1100) for index in range(3000)])) as file:
        assert 1 < len(file.names_at([0x1100])[0x1100]) <= 8
