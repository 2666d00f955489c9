"""Drains a BPF ring buffer of fixed-size records in bulk. BCC's own reader makes a Python call for each record."""

import mmap
from array import array

_HEADER_BYTES = 8
_BUSY = 0x80  # in the fourth byte of a header, until the probe has finished the record


class Ring:
    def __init__(self, fd: int, size_bytes: int, record_bytes: int) -> None:
        self._size_bytes = size_bytes
        self._stride = _HEADER_BYTES + record_bytes
        self._consumer = memoryview(mmap.mmap(fd, mmap.PAGESIZE)).cast("Q")
        # The kernel maps the data twice in a row, so a run of records never wraps.
        self._data = mmap.mmap(fd, mmap.PAGESIZE + 2 * size_bytes, prot=mmap.PROT_READ, offset=mmap.PAGESIZE)
        self._producer = memoryview(self._data)[:8].cast("Q")

    def drain(self) -> bytes:
        """The finished records, back to back."""
        consumed = self._consumer[0]
        start = mmap.PAGESIZE + consumed % self._size_bytes
        end = start + self._producer[0] - consumed
        first_busy = self._data[start + 3 : end : self._stride].find(_BUSY)
        if first_busy >= 0:
            end = start + first_busy * self._stride
        words = array("Q", self._data[start:end])
        self._consumer[0] = consumed + end - start
        del words[:: self._stride // words.itemsize]
        return words.tobytes()
