"""SHA-256 of executables, a piece at a time."""

import contextlib
import hashlib
import os
import stat
from dataclasses import dataclass, field

MAX_FILE_BYTES = 2 << 30

_CHUNK_BYTES = 256 << 10
_MAX_FILES = 256


@dataclass
class _Progress:
    digest: "hashlib._Hash" = field(default_factory=hashlib.sha256)
    offset: int = 0


class Digests:
    """Reads each file once, however many processes run it. Any call can block, as the file may be on NFS."""

    def __init__(self) -> None:
        self._files: dict[tuple[int, ...], _Progress] = {}
        self.allowance_bytes = 0

    def of(self, path: str) -> str | None:
        """None if it is not a regular file, or if the allowance ran out first. The next call goes on from there."""
        with contextlib.suppress(OSError), contextlib.ExitStack() as descriptors:
            handle = os.open(path, os.O_PATH)  # opening a device can have effects, so look first
            descriptors.callback(os.close, handle)
            status = os.fstat(handle)
            if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_FILE_BYTES:
                return None
            identity = status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns
            if identity not in self._files and len(self._files) >= _MAX_FILES:
                del self._files[next(iter(self._files))]
            progress = self._files.setdefault(identity, _Progress())
            if progress.offset < status.st_size:
                descriptor = os.open(f"/proc/self/fd/{handle}", os.O_RDONLY | os.O_NONBLOCK)
                descriptors.callback(os.close, descriptor)
                self._read_on(descriptor, progress)
            return progress.digest.hexdigest() if progress.offset == status.st_size else None
        return None

    def _read_on(self, descriptor: int, progress: _Progress) -> None:
        while self.allowance_bytes > 0 and (chunk := os.pread(descriptor, _CHUNK_BYTES, progress.offset)):
            progress.digest.update(chunk)
            progress.offset += len(chunk)
            self.allowance_bytes -= len(chunk)
