"""The nodes that would run the agent, and what their kernels and architectures mean for a trace."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, get_args

from kubectl_gpudebug.analysis.catalog import linux_kernels
from kubectl_gpudebug.analysis.model.checklist import Check, Status
from kubectl_gpudebug.cluster.client import nodes as plain
from kubectl_gpudebug.cluster.client.nodes import NODES, NodeInfo
from kubectl_gpudebug.cluster.client.objects import Object
from kubectl_gpudebug.cluster.doctor.scope import bounded
from kubectl_gpudebug.cluster.top.reader import Reader
from kubectl_gpudebug.text.units import counted, listed

_MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
_OLDEST, _MULTI = ("{}.{}".format(*each) for each in (linux_kernels.OLDEST_KERNEL, linux_kernels.UPROBE_MULTI_KERNEL))


class NodeImage(Object, frozen=True):
    names: tuple[str, ...] | None = None


class NodeStatus(plain.NodeStatus, frozen=True):
    images: tuple[NodeImage, ...] = ()


class Node(plain.Node, frozen=True):
    """With its images, which are most of a node's bytes and which no other command decodes."""

    status: NodeStatus = NodeStatus()


class _Meaning(NamedTuple):
    status: Status
    effect: str
    fix: str = ""


def read_nodes(reader: Reader, name: str | None) -> list[Node]:
    return reader.items(NODES, Node, {"fieldSelector": f"metadata.name={name}"} if name else {})


def check_platforms(nodes: Sequence[Node]) -> Iterator[Check]:
    yield _summed_up("kernel", nodes, lambda info: info.kernel_version, _of_kernel)
    yield _summed_up("architecture", nodes, lambda info: info.architecture, _of_architecture)


def _of_kernel(info: NodeInfo) -> _Meaning:
    if info.operating_system not in ("linux", ""):
        return _Meaning("fail", "probes need Linux", "Trace a pod on a Linux node.")
    if not (version := linux_kernels.kernel_version(info.kernel_version)):
        return _Meaning("unknown", "the version cannot be told")
    if version < linux_kernels.OLDEST_KERNEL:
        effect = f"probes need Linux {_OLDEST}, or a distribution's backport of its BPF"
        return _Meaning("fail", effect, "Upgrade the node, or trace a replica on a newer one.")
    if version < linux_kernels.UPROBE_MULTI_KERNEL:
        return _Meaning("warn", "only a core set of CUDA functions is traced", f"Linux {_MULTI} traces them all.")
    if not linux_kernels.return_probes_are_safe(_machine(info), info.kernel_version, seccomp_filtered=True):
        effect = "calls of a pod under seccomp get no durations or return codes"
        return _Meaning("warn", effect, "Upgrade the node to the latest kernel of its series, or to Linux 6.14.")
    return _Meaning("pass", "new enough for every probe")


def _of_architecture(info: NodeInfo) -> _Meaning:
    if not info.architecture:
        return _Meaning("unknown", "the node does not say")
    if why := linux_kernels.why_no_probes(_machine(info), allow_single_step=False):
        return _Meaning("warn", f"no {why}", "For CUDA calls, trace a replica on an amd64 node.")
    return _Meaning("pass", "CUDA calls can be probed")


def _machine(info: NodeInfo) -> str:
    return _MACHINES.get(info.architecture, info.architecture)


def _summed_up(
    id: str, nodes: Sequence[Node], value: Callable[[NodeInfo], str], judge: Callable[[NodeInfo], _Meaning]
) -> Check:
    """A line for each meaning, the worst first. It fails only if no node is left to trace on."""
    groups: dict[_Meaning, list[Node]] = {}
    for node in nodes:
        groups.setdefault(judge(node.status.node_info), []).append(node)
    meanings = sorted(groups, key=lambda meaning: -get_args(Status).index(meaning.status))
    lines = []
    for meaning in meanings[:5]:
        values = sorted({value(node.status.node_info)[:64] or "n/a" for node in groups[meaning]})
        first, count = groups[meaning][0].metadata.name, len(groups[meaning])
        where = first if count == 1 else f"{counted(count, 'node')}, such as {first}"
        lines.append(bounded(f"{listed(values)} on {where}: {meaning.effect}"))
    worst = meanings[0]
    status = "warn" if worst.status == "fail" and meanings[-1].status != "fail" else worst.status
    return Check(id, status, "\n".join(lines), worst.fix)
