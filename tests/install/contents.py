"""What every way of installing must deliver."""

import json

from tests.bed.host import ROOT


def assert_complete(package, gpu_debug, folder):
    """`package` is the installed kubectl_gpudebug, and `gpu_debug(*arguments)` runs the installed plugin."""
    for source, copy in ((ROOT / "kubectl_gpudebug", package), (ROOT / "debug-image", package / "debug-image")):
        files = [file for file in source.rglob("*") if file.is_file() and "__pycache__" not in file.parts]
        missing = [str(file) for file in files if not (copy / file.relative_to(source)).is_file()]
        assert not missing, missing

    assert json.loads(gpu_debug("demo", "input-starved", "-o", "json").stdout)["findings"]
    assert json.loads(gpu_debug("monitor", "dashboard").stdout)["panels"]
    page = folder / "report.html"
    gpu_debug("export", package / "demos/resnet-1.gpudebug", "--format", "html", "--output-file", page)
    assert "resnet-1" in page.read_text()
