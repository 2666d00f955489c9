"""A process's mount table, from /proc/PID/mountinfo."""

import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath


@dataclass(frozen=True)
class Mount:
    id: int
    device: str  # "major:minor" of the filesystem
    root: PurePosixPath  # the part of that filesystem which the mount shows
    point: PurePosixPath  # as the process sees it
    read_only: bool
    fs_type: str
    fs_options: tuple[str, ...]

    def is_part_of(self, other: "Mount") -> bool:
        """Whether everything in this mount can also be reached through `other`."""
        return self.device == other.device and self.root.is_relative_to(other.root)


def read_mounts(process_dir: Path) -> list[Mount]:
    """The mounts of the process at `process_dir`, such as /proc/self, in the order in which they were made."""
    return parse_mounts(os.fsdecode((process_dir / "mountinfo").read_bytes()))


def parse_mounts(mountinfo: str) -> list[Mount]:
    # The kernel escapes only space, tab, newline and backslash: a name may hold Unicode's other separators.
    return [_parse_line(line.split(" ")) for line in mountinfo.split("\n") if line]


def _parse_line(fields: list[str]) -> Mount:
    separator = fields.index("-", 6)
    return Mount(
        id=int(fields[0]),
        device=fields[2],
        root=_unescape(fields[3]),
        point=_unescape(fields[4]),
        read_only="ro" in fields[5].split(","),
        fs_type=fields[separator + 1],
        fs_options=tuple(fields[separator + 3].split(",")),
    )


def _unescape(field: str) -> PurePosixPath:
    return PurePosixPath(re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field))
