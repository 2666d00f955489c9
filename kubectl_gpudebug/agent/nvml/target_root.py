"""Paths inside a target's filesystem, which the target may change while we look."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

_MAX_LINKS = 40


@dataclass(frozen=True)
class Pinned:
    """One file, whatever happens to its name from now on. The descriptor can neither read nor block."""

    descriptor: int
    path: PurePosixPath  # with no symbolic links
    status: os.stat_result
    directories: tuple[os.stat_result, ...]  # those above it, from the root down

    def mount_id(self) -> int:
        lines = Path(f"/proc/self/fdinfo/{self.descriptor}").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith("mnt_id:"))

    def open_for_reading(self) -> int:
        return os.open(f"/proc/self/fd/{self.descriptor}", os.O_RDONLY | os.O_NONBLOCK)


@contextlib.contextmanager
def pin(root: Path, path: PurePosixPath | str) -> Iterator[Pinned]:
    """Resolve `path` as a process whose root is `root` would. The kernel would follow an absolute link into ours."""
    trail = [("/", os.open(root, os.O_PATH | os.O_DIRECTORY))]

    def back_to(depth: int) -> None:
        while len(trail) > depth:
            os.close(trail.pop()[1])

    try:
        ahead = str(path).split("/")[::-1]
        links = 0
        while ahead:
            name = ahead.pop()
            if name == "..":
                back_to(max(1, len(trail) - 1))
            elif name not in ("", "."):
                trail.append((name, os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=trail[-1][1])))
                if stat.S_ISLNK(os.fstat(trail[-1][1]).st_mode):
                    if (links := links + 1) > _MAX_LINKS:
                        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                    destination = os.readlink("", dir_fd=trail[-1][1])
                    back_to(1 if destination.startswith("/") else len(trail) - 1)
                    ahead += destination.split("/")[::-1]
        *directories, status = (os.fstat(descriptor) for _, descriptor in trail)
        yield Pinned(trail[-1][1], PurePosixPath(*(name for name, _ in trail)), status, tuple(directories))
    finally:
        back_to(0)


def shares_namespace(process_dir: Path, kind: str) -> bool:
    ours = Path("/proc/self/ns", kind)
    return not ours.exists() or ours.samefile(process_dir / "ns" / kind)  # a kernel may be built without the kind
