import gzip
import sys

import pytest

from kubectl_gpudebug.agent.names.demangle import demangle
from tests.gpusim.scenarios.sim.table import TableError, kernel_spans_ns, lap_ns, read_table, symbol_of

TABLE = """\
start_us,dur_us,api,gpu_start_us,gpu_end_us
1020,5,cudaLaunchKernel,1050,1200
1000,5,cudaLaunchKernel,1010,1100
1030,5,cudaMemcpyAsync,1200,1500
"""


@pytest.mark.parametrize(
    "content",
    [TABLE.encode(), gzip.compress(TABLE.encode()), TABLE.replace(",", ";").encode("utf-8-sig")],
    ids=["plain", "gzip", "spreadsheet"],
)
def test_only_kernels_count_as_utilisation_and_overlaps_count_once(tmp_path, content):
    (tmp_path / "table").write_bytes(content)
    rows = read_table(tmp_path / "table")
    assert kernel_spans_ns(rows) == [(10_000, 200_000)]
    assert lap_ns(rows) == 500_000


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no column start_us"),
        (TABLE.splitlines()[0].encode(), "no calls"),
        (TABLE.replace("1000", "soon").encode(), "line 3"),
        (gzip.compress(TABLE.encode())[:-12], "ended"),
    ],
    ids=["empty", "header", "word", "cut"],
)
def test_a_table_that_cannot_be_played_is_refused_with_the_cause(tmp_path, content, cause):
    (tmp_path / "table").write_bytes(content)
    with pytest.raises(TableError, match=cause):
        read_table(tmp_path / "table")


@pytest.mark.skipif(sys.platform != "linux", reason="the agent's demangler needs Linux")
def test_a_demangled_name_becomes_a_symbol_with_the_same_words():
    symbol = symbol_of("void at::native::(anonymous namespace)::fill<4, at::native::Gelu>(int)")
    assert "at::native::fill<Gelu, int," in demangle([symbol])[symbol]
    assert symbol != symbol_of("void at::native::(anonymous namespace)::fill<2, at::native::Gelu>(int)")
    assert symbol_of("volta_sgemm_128x64_nn") == "volta_sgemm_128x64_nn"
