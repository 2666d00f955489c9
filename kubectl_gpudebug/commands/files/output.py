"""A file that a command writes: private, and in place of an old one only when asked and once it has content."""

import contextlib
import os
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from kubectl_gpudebug.errors import GpuDebugError


class OutputFile:
    def __init__(self, path: Path, *, overwrite: bool) -> None:
        """Raises now if the file could not be written, and leaves nothing behind."""
        self.path = path
        self._overwrite = overwrite
        with self._explaining_failure():
            self._check_place()
            with tempfile.TemporaryFile(dir=path.parent, buffering=0) as trial:
                trial.write(b"\0")

    @contextlib.contextmanager
    def writing(self) -> Iterator[BinaryIO]:
        """The file gets its name when the block ends well, with mode 0600."""
        with self._explaining_failure():
            descriptor, draft = tempfile.mkstemp(dir=self.path.parent, prefix=".gpu-debug-")
            try:
                with open(descriptor, "wb") as file:
                    yield file
                self._check_place()
                os.replace(draft, self.path)
            except BaseException:
                os.unlink(draft)
                raise

    def _check_place(self) -> None:
        try:
            mode = self.path.lstat().st_mode
        except FileNotFoundError:
            return
        if not stat.S_ISREG(mode):
            raise GpuDebugError(f"{self.path} is a folder, a link or a device", "Name a plain file.")
        if not self._overwrite:
            raise GpuDebugError(f"{self.path} exists", "Choose another name, or add --overwrite to replace it.")

    @contextlib.contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise GpuDebugError(
                f"cannot write {self.path}: {error.strerror}",
                "Choose a folder that exists, that you may write to and that has room.",
            ) from error
