"""Whether a library in the target's filesystem came from the node, or could have been written by the pod's author."""

import os
import re
import stat
from collections.abc import Sequence
from pathlib import Path

from kubectl_gpudebug.agent.mounts import Mount
from kubectl_gpudebug.agent.nvml.target_root import Pinned, pin

_KUBELET_VOLUME = re.compile(r"/kubernetes\.io~|/volume-subpaths/")
_NEVER_A_VOLUME = frozenset({"proc", "sysfs", "cgroup", "cgroup2", "devpts", "mqueue"})


def doubt_on_this_machine(library: Pinned) -> str | None:
    """Why a file in our own mount namespace is not trusted, or None."""
    if not all(_only_root_replaces_entries(directory) for directory in library.directories):
        return "lies in a directory that others than root can change"
    if _others_can_write(library.status) and all(_others_can_enter(directory) for directory in library.directories):
        return "can be written by others than root"
    return _doubt_about_owner(library)


def doubt_in_container(library: Pinned, root: Path, mounts: Sequence[Mount], volume_paths: Sequence[str]) -> str | None:
    """Why a file in a container is not trusted, or None."""
    by_id = {mount.id: mount for mount in mounts}
    with pin(root, "/") as top:
        image = by_id.get(top.mount_id())
    mount = by_id.get(library.mount_id())
    if image is None or mount is None:
        return "is on a mount that the container's mount table does not show"
    if mount.is_part_of(image):
        return "comes from the container's image"
    volumes = _find_volumes(root, by_id, image, volume_paths)
    if volumes is None:
        return "may come from one of the pod's volumes, which are no longer where its spec put them"
    if _KUBELET_VOLUME.search(str(mount.root)) or any(_is_within(mount, volume) for volume in volumes):
        return "comes from one of the pod's own volumes"
    if not mount.read_only:
        return "is on a writable mount"
    if not mount.root.name:
        return "is on a filesystem of its own, as a volume is and a node's driver is not"
    return _doubt_about_owner(library)


def _find_volumes(root: Path, by_id: dict[int, Mount], image: Mount, paths: Sequence[str]) -> list[Mount] | None:
    """A pod can move a volume by renaming a directory above it, so each must still be a mount of its own."""
    volumes = []
    for path in paths:
        try:
            with pin(root, path) as pinned:
                mount = by_id.get(pinned.mount_id())
        except OSError:
            return None
        if mount is None or mount is image or mount.point != pinned.path:
            return None
        if str(pinned.path) != os.path.normpath(path) and (mount.fs_type in _NEVER_A_VOLUME or mount in volumes):
            return None
        volumes.append(mount)
    return volumes


def _is_within(mount: Mount, volume: Mount) -> bool:
    return mount.point.is_relative_to(volume.point) or (mount.is_part_of(volume) and not volume.read_only)


def _doubt_about_owner(library: Pinned) -> str | None:
    return f"belongs to user {library.status.st_uid}, not to root" if library.status.st_uid else None


def _only_root_replaces_entries(directory: os.stat_result) -> bool:
    return directory.st_uid == 0 and (bool(directory.st_mode & stat.S_ISVTX) or not _others_can_write(directory))


def _others_can_write(status: os.stat_result) -> bool:
    return bool(status.st_mode & stat.S_IWOTH or (status.st_mode & stat.S_IWGRP and status.st_gid != 0))


def _others_can_enter(status: os.stat_result) -> bool:
    return bool(status.st_mode & stat.S_IXOTH or (status.st_mode & stat.S_IXGRP and status.st_gid != 0))
