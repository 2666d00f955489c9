"""The guard on fixture trees, laid out as each kind of node shows its cgroups to a privileged container."""

from dataclasses import replace

import pytest

from kubectl_gpudebug.agent.cgroup import CpuThrottling, find_cgroup
from kubectl_gpudebug.agent.guard import caps, cpu_share
from kubectl_gpudebug.agent.guard.budget import AGENT_BYTES, SLACK_BYTES, engage
from kubectl_gpudebug.agent.mounts import parse_mounts
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.records.control import TraceRequest

MIB = 1 << 20
V1_UNLIMITED = 9223372036854771712
POD, OWN = "kubepods/pod1", "kubepods/pod1/debugger"


class Node:
    """`hidden` mounts only the container's own directory: always so on v1, and on v2 in a cgroup namespace."""

    def __init__(self, root, version, *, hidden=False, can_remount=True):
        self.root, self.version, self.can_remount = root, version, can_remount
        self.hidden = hidden or version == 1
        self.tree = root / ("hierarchy" if self.hidden else "sys/fs/cgroup")
        self.own = self.tree / OWN
        for name in ("kubepods", POD, OWN):
            self.set_memory(name, None, 10)
            self.set_cpu(name, None)
        if self.hidden:
            (root / "sys/fs").mkdir(parents=True)
            (root / "sys/fs/cgroup").symlink_to(self.own)
        if version == 1:
            membership, mount = (
                f"4:cpu,memory:/{OWN}\n0::/\n",
                f"/{OWN} /sys/fs/cgroup rw - cgroup cgroup rw,cpu,memory",
            )
            self.write(self.tree, {"memory.limit_in_bytes": V1_UNLIMITED, "memory.stat": ""})
            self.write(self.own, {"memory.memsw.limit_in_bytes": V1_UNLIMITED})
        else:
            membership, mount = f"0::/{'' if hidden else OWN}\n", "/ /sys/fs/cgroup rw shared:9 - cgroup2 cgroup2 rw"
            self.write(self.own, {"memory.swap.max": "max"})
        self.write(root / "proc/self", {"cgroup": membership, "mountinfo": f"30 20 0:26 {mount}\n"})
        self.set_node_available(60_000)
        self.processes = []
        self.add_process(20, 0, "gpu-debug wait")
        self.add_process(30, 0, "/usr/local/bin/gpu-debug agent")
        self.add_process(31, 30, "python3 -I -m kubectl_gpudebug.agent")

    def write(self, directory, files):
        directory.mkdir(parents=True, exist_ok=True)
        for name, value in files.items():
            (directory / name).write_text(str(value))

    def set_memory(self, name, limit_mib, anonymous_mib, cache_mib=0, shared_mib=0):
        usage, half_cache = (anonymous_mib + cache_mib + shared_mib) * MIB, cache_mib * MIB // 2
        if self.version == 1:
            limit = limit_mib * MIB if limit_mib else V1_UNLIMITED
            files = {"memory.limit_in_bytes": limit, "memory.usage_in_bytes": usage}
            stat = f"active_file 0\ninactive_file 0\ntotal_cache {(cache_mib + shared_mib) * MIB}\n"
            stat += f"total_active_file {half_cache}\ntotal_inactive_file {half_cache}\n"
            stat += f"hierarchical_memory_limit {limit}\n"
            if name == POD and self.own.exists():
                own_stat = (self.own / "memory.stat").read_text().rpartition(" ")[0]
                self.write(self.own, {"memory.stat": f"{own_stat} {limit}\n"})
        else:
            files = {"memory.max": limit_mib * MIB if limit_mib else "max", "memory.high": "max"}
            files["memory.current"] = usage
            stat = f"file {(cache_mib + shared_mib) * MIB}\nactive_file {half_cache}\ninactive_file {half_cache}\n"
        self.write(self.tree / name, files | {"memory.stat": stat})

    def set_cpu(self, name, cores):
        if self.version == 1:
            files = {"cpu.cfs_quota_us": int(cores * 100_000) if cores else -1, "cpu.cfs_period_us": 100_000}
        else:
            files = {"cpu.max": f"{int(cores * 100_000) if cores else 'max'} 100000"}
        time = "throttled_time 7000" if self.version == 1 else "throttled_usec 7"
        self.write(self.tree / name, files | {"cpu.stat": f"nr_periods {len(name)}\nnr_throttled 3\n{time}\n"})

    def set_node_available(self, available_mib):
        meminfo = f"MemTotal: {64_000 * 1024} kB\nMemAvailable: {available_mib * 1024} kB\nHugePages_Total: 0\n"
        self.write(self.root / "proc", {"meminfo": meminfo})

    def add_process(self, pid, parent, command):
        files = {"stat": f"{pid} (a) b) S {parent} 1 1", "cmdline": command.replace(" ", "\0")}
        self.write(self.root / "proc" / str(pid), files)
        self.processes.append(pid)
        self.write(self.own, {"cgroup.procs": "\n".join(map(str, self.processes))})

    def engage(self, **options):
        def widen(cgroup):
            return (
                replace(cgroup, directory=self.own, top=self.tree) if self.version == 1 and self.can_remount else cgroup
            )

        return engage(TraceRequest(**{"inside_pod": True} | options), self.root, widen)

    def refusal(self):
        with pytest.raises(GpuDebugError) as caught:
            self.engage()
        return caught.value

    def memory_cap(self):
        return int((self.own / ("memory.limit_in_bytes" if self.version == 1 else "memory.max")).read_text())

    def cpu_cap(self):
        quota = (self.own / ("cpu.cfs_quota_us" if self.version == 1 else "cpu.max")).read_text()
        return int(quota.split()[0]) / 100_000

    def cgroup_files(self):
        return {path: path.read_text() for path in self.tree.rglob("*") if path.is_file()}


@pytest.fixture(params=[1, 2], ids=["v1", "v2"])
def node(request, tmp_path, monkeypatch):
    monkeypatch.setattr(caps, "_STRANGER_WAIT_S", 0)
    return Node(tmp_path, request.param)


def test_caps_are_written_to_our_own_cgroup_and_no_other(node):
    node.set_memory(POD, 4096, 1000)
    before = node.cgroup_files()
    assert node.engage().blind_spots == ()
    assert {path.parent for path, text in node.cgroup_files().items() if before.get(path) != text} == {node.own}
    assert node.memory_cap() == AGENT_BYTES + SLACK_BYTES
    assert (node.root / "proc/self/oom_score_adj").read_text() == "1000"


def test_in_a_pod_of_its_own_the_agent_writes_no_cap_and_minds_its_limit_and_the_node(node):
    own_pod = {"inside_pod": False, "own_pod": True}
    node.set_memory(POD, 512, 20)
    before = node.cgroup_files()
    guard = node.engage(**own_pod)
    assert (node.cgroup_files(), guard.shortage(), guard.throttling_before) == (before, None, None)
    node.set_memory(POD, 512, 500)
    assert "the agent's pod uses 500 MiB" in guard.shortage()
    node.set_memory(POD, 512, 20)
    node.set_node_available(200)
    with pytest.raises(GpuDebugError, match="the node uses"):
        node.engage(**own_pod)


def test_swap_gives_no_way_round_the_cap(node):
    node.engage()
    name, value = ("memory.memsw.limit_in_bytes", node.memory_cap()) if node.version == 1 else ("memory.swap.max", 0)
    assert int((node.own / name).read_text()) == value


def test_the_cap_leaves_a_reserve_below_the_headroom(node):
    node.set_memory(POD, 1000, 820)
    node.engage()
    assert node.memory_cap() == (10 + 180 - 32) * MIB


def test_a_nearly_full_pod_is_refused_with_the_figures(node):
    node.set_memory(POD, 256, 220)
    refusal = node.refusal()
    assert refusal.reason == "memory-headroom"
    assert "the pod uses 220 MiB of its 256 MiB, which leaves 36 MiB" in refusal.cause


def test_reading_nvml_alone_fits_where_probes_do_not(node):
    node.set_memory(POD, 256, 170)
    assert node.refusal().reason == "memory-headroom"
    node.engage(nvml_only=True)
    assert node.memory_cap() < 86 * MIB


def test_page_cache_is_not_use_but_shared_memory_is(node):
    node.set_memory(POD, 1000, 100, cache_mib=890)
    assert node.engage().shortage() is None
    node.set_memory(POD, 1000, 100, shared_mib=890)
    assert "uses 990 MiB" in node.refusal().cause


def test_the_tightest_headroom_counts_not_the_lowest_limit(node):
    node.set_memory(POD, 1000, 100)
    node.set_memory("kubepods", 8000, 7950)
    assert "/kubepods uses 7950 MiB" in node.refusal().cause


def test_a_pod_with_no_limit_is_bounded_by_the_node(node):
    node.set_node_available(200)
    assert "the node uses" in node.refusal().cause


def test_force_overrides_but_still_caps_below_the_headroom(node):
    node.set_memory(POD, 256, 220)
    guard = node.engage(force=True)
    assert node.memory_cap() < (10 + 36) * MIB
    assert ["leaves 36 MiB" in spot.text for spot in guard.blind_spots] == [True]
    assert guard.shortage() is None
    node.set_memory(POD, 256, 254)
    assert guard.shortage()


def test_shrinking_headroom_is_a_shortage(node):
    node.set_memory(POD, 1000, 500)
    guard = node.engage()
    for used_mib in range(500, 960, 5):
        node.set_memory(POD, 1000, used_mib)
        assert guard.shortage() is None
    node.set_memory(POD, 1000, 970)
    assert "the pod uses 970 MiB of its 1000 MiB" in guard.shortage()


def test_fast_growth_is_a_shortage_before_the_reserve_is_touched(node):
    node.set_memory(POD, 1000, 400)
    guard = node.engage()
    assert guard.shortage() is None
    node.set_memory(POD, 1000, 750)
    assert "grown by 350 MiB" in guard.shortage()


def test_our_own_growth_is_not_taken_for_the_workloads(node):
    node.set_memory(POD, 1000, 800)
    guard = node.engage()
    assert guard.shortage() is None
    node.set_memory(OWN, None, 120)
    node.set_memory(POD, 1000, 910)
    assert guard.shortage() is None


def test_a_limit_lowered_mid_trace_is_noticed(node):
    node.set_memory(POD, 4000, 500)
    guard = node.engage()
    node.set_memory(POD, 510, 500)
    assert "of its 510 MiB" in guard.shortage()


@pytest.mark.parametrize(
    ("quota", "starting", "settled"), [(None, 1, 0.5), (16, 1, 0.5), (2, 1, 0.2), (0.1, 0.05, 0.05)]
)
def test_the_cpu_cap_follows_the_pods_quota_and_tightens_after_start_up(node, quota, starting, settled):
    node.set_cpu(POD, quota)
    guard = node.engage()
    assert node.cpu_cap() == starting
    guard.settle()
    assert node.cpu_cap() == settled
    guard.release()
    assert node.cpu_cap() == starting


def test_the_pods_throttling_is_noted(node):
    assert node.engage().throttling_before == CpuThrottling(len(POD), 3, 7000)


def test_a_second_agent_gets_a_budget_of_its_own(node):
    node.add_process(40, 0, "gpu-debug agent")
    node.engage()
    assert node.memory_cap() == 2 * (AGENT_BYTES + SLACK_BYTES)


def test_a_cgroup_with_a_stranger_is_never_written_even_with_force(node):
    node.add_process(1, 0, "python3 train.py")
    before = node.cgroup_files()
    assert "process 1, which is not ours" in node.refusal().cause
    guard = node.engage(force=True)
    guard.settle()
    assert {spot.key for spot in guard.blind_spots} == {"memory-cap", "cpu-cap"}
    assert node.cgroup_files() == before


def test_a_cgroup_with_others_below_it_is_refused(node):
    (node.own / "workload").mkdir()
    assert node.refusal().reason == "memory-cap"


def test_outside_a_pod_only_the_oom_score_is_set(node):
    node.set_memory(POD, 256, 255)
    before = node.cgroup_files()
    assert node.engage(inside_pod=False).shortage() is None
    assert node.cgroup_files() == before
    assert (node.root / "proc/self/oom_score_adj").read_text() == "1000"


def test_a_missing_controller_is_refused(tmp_path):
    node = Node(tmp_path, 2)
    (node.own / "cpu.max").unlink()
    assert node.refusal().reason == "cpu-cap"


def test_a_pod_full_of_cached_inodes_is_traced(tmp_path):
    node = Node(tmp_path, 2)
    node.set_memory(POD, 1000, 990)
    node.write(node.tree / POD, {"memory.stat": f"active_file 0\ninactive_file 0\nslab_reclaimable {800 * MIB}\n"})
    assert node.engage().shortage() is None


def test_memory_high_counts_as_a_limit(tmp_path):
    node = Node(tmp_path, 2)
    node.set_memory(POD, 4000, 500)
    node.write(node.tree / POD, {"memory.high": 520 * MIB})
    assert "of its 520 MiB" in node.refusal().cause


def test_a_private_cgroup_namespace_on_v2_makes_headroom_unknown(tmp_path):
    node = Node(tmp_path, 2, hidden=True)
    assert node.refusal().reason == "memory-unknown"
    assert [spot.key for spot in node.engage(force=True).blind_spots] == ["memory-unknown"]
    assert node.memory_cap() == AGENT_BYTES + SLACK_BYTES


def test_a_hidden_pod_on_v1_is_traced_only_if_the_whole_nodes_use_fits_its_limit(tmp_path):
    node = Node(tmp_path, 1, can_remount=False)
    node.set_memory(POD, 2000, 100)
    assert node.refusal().reason == "memory-unknown"
    node.set_memory(POD, 8000, 100)
    assert node.engage().blind_spots == ()


def test_a_targets_cgroup_is_found_through_its_own_mounts(tmp_path):
    (tmp_path / "root/sys/fs/cgroup").mkdir(parents=True)
    (tmp_path / "root/sys/fs/cgroup/cpu.max").write_text("150000 100000\n")
    (tmp_path / "cgroup").write_text("0::/../target\n")
    (tmp_path / "mountinfo").write_text("3 2 0:26 /../target /sys/fs/cgroup ro - cgroup2 cgroup2 rw\n")
    assert find_cgroup("cpu", tmp_path, tmp_path / "root").cpu_quota_cores() == 1.5


def test_odd_names_in_a_mount_table_stay_in_their_fields():
    [mount] = parse_mounts("7 1 8:1 /a\\134b /my\\040data\u2028x\\012y ro,nosuid master:1 - ext4  rw,discard\n")
    assert (str(mount.root), str(mount.point)) == ("/a\\b", "/my data\u2028x\ny")
    assert (mount.read_only, mount.fs_type, mount.fs_options) == (True, "ext4", ("rw", "discard"))


def test_a_pod_with_no_room_for_the_agents_threads_is_refused(tmp_path):
    node = Node(tmp_path, 2)
    node.write(node.tree / POD, {"pids.max": 100, "pids.current": 90})
    assert "only 10 more threads" in node.refusal().cause
    node.write(node.tree / POD, {"pids.current": 60})
    assert not node.engage().blind_spots


def test_a_pod_that_comes_to_use_up_its_quota_first_caps_the_agent_and_then_ends_the_trace(node, monkeypatch):
    node.set_cpu(POD, 0.5)
    guard = node.engage()
    guard.settle()
    said, now_s = [], cpu_share.time.monotonic()
    for second in range(1, 8):
        monkeypatch.setattr(cpu_share.time, "monotonic", lambda second=second: now_s + second)
        stat = f"nr_periods {100 * second}\nnr_throttled {100 * second}\nthrottled_time 1\nthrottled_usec 1\n"
        node.write(node.tree / POD, {"cpu.stat": stat})
        said.append(guard.cpu_shortage())

    assert node.cpu_cap() == 0.02
    assert said[0] is None
    assert "CPU limit of 500m" in said[-1]
