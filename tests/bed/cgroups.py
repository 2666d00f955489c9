"""The cgroups that hold a cluster, on a machine with cgroup v1, v2 or both."""

import os
from pathlib import Path

from tests.bed.host import BedError, run, wait_for

MOUNT = Path("/sys/fs/cgroup")
_NEEDED_CONTROLLERS = {"cpu", "memory", "pids"}


def is_v2():
    return (MOUNT / "cgroup.controllers").exists()


def _memberships():
    """This process's cgroup in each hierarchy, by its controllers; v2's are the empty string."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    return {controllers: path.lstrip("/") for _, controllers, path in (line.split(":", 2) for line in lines)}


def _v1_mount(controllers):
    return MOUNT / (controllers.removeprefix("name=") or "unified")


def choose(name):
    """Where the cluster's cgroups go: as close under the caller's as can be, so that its limits still apply."""
    if is_v2():
        return [delegating_ancestor(MOUNT, _memberships()[""]) / name]
    parents = [_v1_mount(controllers) / path for controllers, path in _memberships().items()]
    return [parent / name for parent in parents if parent.is_dir()]


def delegating_ancestor(mount, path):
    """On v2 a cgroup with processes in it, such as the caller's, cannot give controllers to a child."""
    for ancestor in (Path(path), *Path(path).parents):
        if _NEEDED_CONTROLLERS.issubset((mount / ancestor / "cgroup.subtree_control").read_text().split()):
            return mount / ancestor
    raise BedError(
        f"no cgroup above this process gives its children the controllers {', '.join(sorted(_NEEDED_CONTROLLERS))}: "
        f"enable them in {mount}/cgroup.subtree_control"
    )


def enter(group):
    group.mkdir(exist_ok=True)
    if not is_v2() and (group / "cpuset.cpus").exists():
        for name in ("cpuset.cpus", "cpuset.mems"):
            (group / name).write_text((group.parent / name).read_text())
    (group / "cgroup.procs").write_text(str(os.getpid()))


def hand_down_controllers(group):
    """On v2, step aside into a leaf, so that the kubelet can make cgroups with limits."""
    enter(group / "daemons")
    controllers = (group / "cgroup.controllers").read_text().split()
    (group / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in controllers))


def mount_hierarchies(v2):
    """Mount them anew, so that each shows the cluster's cgroup as its root."""
    if v2:
        run("mount", "-t", "cgroup2", "cgroup2", MOUNT)
        return
    run("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", MOUNT)
    for controllers in _memberships():
        target = _v1_mount(controllers)
        target.mkdir()
        if not controllers:
            run("mount", "-t", "cgroup2", "cgroup2", target)
            continue
        options = f"none,{controllers}" if controllers.startswith("name=") else controllers
        run("mount", "-t", "cgroup", "-o", options, "cgroup", target)
        if "," in controllers:
            for controller in controllers.split(","):
                (MOUNT / controller).symlink_to(target.name)


def remove(group):
    def removed():
        try:
            for folder, _, _ in os.walk(group, topdown=False):
                os.rmdir(folder)
        except OSError:
            return False
        return True

    wait_for(removed, f"the processes in {group} to end", timeout_s=60)
