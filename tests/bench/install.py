"""What there is to download"""

import tempfile
from pathlib import Path

from release.archive import build_archive
from tests.bed.images import compressed_size_bytes, debug_image
from tests.bench.measure import Measure


def measures():
    with tempfile.TemporaryDirectory() as folder:
        archive = build_archive(Path(folder))
        yield Measure("the krew archive", archive.stat().st_size / 1e6, "MB", basis=archive.name)
    yield Measure("the debug image, compressed", compressed_size_bytes(debug_image()) / 1e6, "MB", at_most=150)
