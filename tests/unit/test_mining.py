import pytest
from msgspec.structs import replace

from kubectl_gpudebug.agent.host.origin import numerical_libraries
from kubectl_gpudebug.analysis.catalog.mining_kernels import names_mining
from kubectl_gpudebug.analysis.summarize import summarize
from kubectl_gpudebug.records.apis import Api
from kubectl_gpudebug.records.gpu import GpuSample
from kubectl_gpudebug.records.host import Connection, Origin
from kubectl_gpudebug.records.security import Baseline, SeenFlow, SeenProgram, Sightings
from kubectl_gpudebug.records.totals import CopyTotals, KernelTotals
from tests.unit import traces as t

GRAPH = len(t.APIS)
POOL = Origin(1, connections=(Connection("93.184.216.34", 3333),))
ITEM_LOOP = {"command": "python3 bench.py", "upload_bytes": 0, "result_bytes": 4}


def loop(
    kernels=("worker",),
    *,
    named=False,
    command="./job",
    launches=10,
    upload_bytes=80,
    result_bytes=16,
    wait_ms=48,
    utilization=99.0,
    graphs=0,
    intervals=8,
    coverage=1.0,
    beside_training=False,
    extra=(),
):
    """The mining findings for ten rounds in each half second, from totals alone."""
    start = replace(t.start(), apis=(*t.APIS, Api("cuGraphLaunch", "graph", "driver")))
    records = [replace(t.TARGET, service_account="builder"), t.process(1, command), start, *extra]
    records += (t.name(handle, kernel, named=named) for handle, kernel in enumerate(kernels, 1))
    rounds, each = round(10 * coverage), round(launches * coverage)
    copies = [CopyTotals("HtoD", rounds, rounds * upload_bytes)]
    copies += [CopyTotals("DtoH", rounds, rounds * result_bytes)] if result_bytes else []
    calls = [t.timed(t.LAUNCH, (each * len(kernels), 4000)), t.timed(t.SYNC, (rounds, wait_ms * 1_000_000))]
    calls += [t.timed(GRAPH, (graphs, 9000))] if graphs else []
    counts = [KernelTotals(handle, each) for handle in range(1, len(kernels) + 1)]
    totals = [t.totals(1, round(t.HALF * coverage), calls=calls, kernels=counts, copies=copies)]
    if beside_training:
        records += (t.process(2), t.name(1, t.GELU, 2))
        totals.append(t.launches(2, h1=3000))
    for number in range(intervals):
        records += (GpuSample("GPU-0", t.EPOCH + number * t.HALF, utilization), t.interval(number, *totals))
    return [finding for finding in summarize(records).findings if finding.id == "suspected-mining"]


@pytest.mark.parametrize(("via", "pointed"), [("pod", True), ("node", False), (None, False)])
def test_only_a_trace_from_inside_the_pod_points_to_the_node(via, pointed):
    [finding] = loop(("kawpow_search",), named=True, extra=[replace(t.TARGET, via=via)])
    assert ("--via node" in finding.fix) == pointed


def spellings(name):
    return name, f"_Z{len(name)}{name}Pjm", f"_ZN3gpu{len(name)}{name}ILi4EEEvPj", f"void gpu::{name}<4>(unsigned int*)"


@pytest.mark.parametrize(
    "name",
    [
        "etchash_main", "KawPoW_round", "firopow_loop", "randomx_run", "equihash_round3", "kHeavyHashKernel",
        "cuckaroo_trim", "FluffySeed", "blake3_hasher_mine", "sha256d_kernel", "search_nonce", "x16r_keccak512_step",
        "fishhash_lookup", "skein1024_gpu_hash",
    ],
)  # fmt: skip
def test_a_mining_algorithm_is_known_however_its_name_is_spelt(name):
    assert all(map(names_mining, spellings(name)))


@pytest.mark.parametrize(
    "name",
    [
        "getHash", "set_hash", "bucket_hash_insert", "sha256_merkle_layer", "keccak_permute", "blake3_compress",
        "cuckoo_insert", "dag_search", "gpu_hash_table_lookup", "hard_negative_mining", "TripletMinerKernel",
        "determine_hash_size", "chacha20_set_nonce", "pow_kernel", "random_xorshift", "heavy_hash_join",
        "nvjet_128x16_64x11", "triton_poi_fused_pow_x11", "vertex_hash_grid",
    ],
)  # fmt: skip
def test_honest_hashing_and_searching_is_not_mining(name):
    assert not any(map(names_mining, spellings(name)))


@pytest.mark.parametrize(
    "changes",
    [{}, {"utilization": None}, {"wait_ms": 1}, {"coverage": 0.2}, {"beside_training": True}, {"named": True}],
    ids=str,
)
def test_behaviour_alone_is_a_warning(changes):
    (finding,) = loop(**changes)
    assert finding.severity == "warning"
    assert finding.title == "Process 41 may be mining cryptocurrency, going by its behaviour"


@pytest.mark.parametrize(
    "changes",
    [
        {"kernels": ["ampere_sgemm_128x64_nn"], "named": True},
        {"kernels": ["libcublasLt.so.12"]},
        {"kernels": ["0x7f00", t.GELU], "named": True},
        {"command": "python -m ipykernel_launcher -f kernel.json"},
        {"extra": [Origin(1, numerical_libraries=("cublas", "torch"))]},
        ITEM_LOOP,
        {"result_bytes": 0},
        {"named": True, "extra": [Baseline(kernels=("work*",))]},
        {"graphs": 10},
        {"launches": 3000},
        {"kernels": [f"k{number}" for number in range(30)], "named": True},
        {"upload_bytes": 1 << 20},
        {"result_bytes": 8192},
        {"utilization": 30.0},
        {"utilization": None, "wait_ms": 1},
        {"beside_training": True, "wait_ms": 1},
        {"intervals": 3},
        {"upload_bytes": 1 << 20, "extra": [POOL]},
    ],
    ids=lambda changes: str(changes)[:60],
)
def test_a_loop_that_differs_from_a_miner_in_one_way_is_quiet(changes):
    assert not loop(**changes)


def test_names_alone_are_a_warning_and_with_behaviour_critical():
    named = {"kernels": ["etchash_main"], "named": True}
    assert [finding.severity for finding in loop(**named, utilization=5.0)] == ["warning"]
    assert [finding.severity for finding in loop(**named, result_bytes=0)] == ["critical"]


@pytest.mark.parametrize(
    ("record", "severity"),
    [
        (POOL, "critical"),
        (Sightings(flows=(SeenFlow("Hubble", "93.184.216.34", 443, "eu.stratum.example"),)), "critical"),
        (Sightings(programs=(SeenProgram("/tmp/job", "-o stratum+tcp://pool.example:1", pid=41),)), "critical"),
        (Sightings(programs=(SeenProgram("/bin/grep", "stratum+tcp://", pid=41),)), "warning"),
        (Origin(1, connections=(Connection("10.0.0.7", 5555),)), "warning"),
        (Origin(1, connections=(Connection("93.184.216.34", 3333, inbound=True),)), "warning"),
    ],
)
def test_a_pool_is_a_second_sign(record, severity):
    assert [finding.severity for finding in loop(extra=[record])] == [severity]


def test_a_loop_that_copies_nothing_back_counts_once_it_calls_the_internet():
    assert loop(result_bytes=0, extra=[Origin(1, connections=(Connection("93.184.216.34", 443),))])
    assert not loop(result_bytes=0, extra=[Origin(1, connections=(Connection("10.0.0.7", 443),))])


@pytest.mark.parametrize(
    "changes",
    [
        {"command": "./job"},
        {"extra": [Origin(1, "/tmp/job")]},
        {"upload_bytes": 80},
        {"result_bytes": 16},
        {"extra": [Origin(1, connections=(Connection("93.184.216.34", 443),))]},
    ],
    ids=lambda changes: str(changes)[:60],
)
def test_a_loop_that_differs_from_reading_a_scalar_in_python_is_a_warning(changes):
    assert loop(**ITEM_LOOP | changes)


def test_a_framework_excuses_only_the_process_that_maps_it_and_not_its_pool():
    assert loop(beside_training=True, extra=[Origin(2, numerical_libraries=("torch",))])
    assert loop(extra=[replace(POOL, numerical_libraries=("torch",))])


def test_numerical_libraries_are_known_by_their_files_and_not_their_folders():
    paths = ("torch/lib/libtorch_cuda.so", "libcublasLt.so.12", "libcublas.so.12", "cudnn/libz.so.1", "ggml.so.d/job")
    maps = "".join(f"7f00-7f10 r-xp 00000000 08:01 7 /opt/{path}\n" for path in paths)
    assert numerical_libraries(maps.encode()) == ("cublas", "torch")


@pytest.mark.parametrize("disguise", [{"utilization": 30.0, "wait_ms": 12}, {"graphs": 10, "launches": 0}], ids=str)
def test_a_miner_that_throttles_itself_or_replays_graphs_is_caught_by_its_pool(disguise):
    (finding,) = loop(**disguise, extra=[POOL])
    assert (finding.severity, finding.title.endswith("by its network peer")) == ("warning", True)
    assert not loop(**disguise, extra=[replace(POOL, numerical_libraries=("torch",))])
    assert not loop(**disguise, extra=[POOL], result_bytes=1 << 20)


def test_a_command_line_and_a_connection_are_one_sign():
    (finding,) = loop(command="./job -o stratum+ssl://pool.example:3333", utilization=5.0, extra=[POOL])
    assert finding.severity == "warning"


def test_a_loop_under_an_honest_name_is_caught_by_its_pool():
    (finding,) = loop(["sgemm"], named=True, extra=[POOL])
    assert (finding.severity, finding.title.endswith("its network peer")) == ("warning", True)


def test_the_evidence_says_where_the_process_came_from_in_bounded_text():
    origin = Origin(1, "/tmp/.x/job", "ab" * 32, ("sh -c " + "x" * 9000, "jupyter-lab"), 5.0, POOL.connections)
    started = SeenProgram("/tmp/.x/job", "", "/bin/sh", 41, "2030-01-01T00:00:00Z")
    (finding,) = loop(extra=[origin, Sightings((SeenProgram("/usr/bin/curl", "-O files.example/job"), started))])

    _, came_from, sighted = finding.evidence
    for fact in ("./job < sh -c xx", "< jupyter-lab", "ab" * 32, "93.184.216.34:3333", "service account builder"):
        assert fact in came_from
    assert len(came_from) < 400
    assert "/bin/sh start it at 2030" in sighted
    assert "curl -O files.example/job" in sighted
