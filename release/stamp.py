"""Makes a release's image the default of its wheel and archives."""

import re
from pathlib import Path

from kubectl_gpudebug.cluster.attach.image_name import parse_image
from release.programs import ROOT, ReleaseError

RELEASE_MODULE = ROOT / "kubectl_gpudebug/release.py"
_DEFAULT = re.compile(r"^(DEFAULT_IMAGE: str \| None) = .*$", re.MULTILINE)


def stamp_image(image: str, module: Path = RELEASE_MODULE) -> None:
    name = parse_image(image, "the image")
    if not (name.registry and name.digest):
        raise ReleaseError(f"{image} could come to mean another image\nName it as REGISTRY/NAME@sha256:DIGEST.")
    text, count = _DEFAULT.subn(rf'\1 = "{image}"', module.read_text())
    if count != 1:
        raise ReleaseError(f"{module} does not set DEFAULT_IMAGE exactly once")
    module.write_text(text)
