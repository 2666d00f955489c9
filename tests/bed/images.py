"""Builds the bed's images with buildah, needing neither a registry nor a Docker engine.

Images are cached under a fingerprint of their sources, in one OCI layout whose layers they share.
"""

import gzip
import hashlib
import io
import json
import os
import shutil
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path

from kubectl_gpudebug.builder.context import BASE_IMAGE
from tests.bed.host import CACHE, ROOT, fingerprint, locked, run, say

DEBUG_IMAGE = "localhost/gpu-debug:dev"
WORKLOAD_IMAGE = "localhost/gpusim:dev"
PAUSE_IMAGE = "localhost/pause:dev"

_BED = Path(__file__).parent
_STORE = CACHE / "images"
_LAYOUT = _STORE / "oci"
_REFERENCE = "org.opencontainers.image.ref.name"

_STORAGE = ("--root", _STORE / "storage", "--runroot", _STORE / "run", "--storage-driver", "overlay")
# In a mount namespace of its own, an interrupted build leaves no mount behind.
BUILDAH = ("unshare", "--mount", "buildah", *_STORAGE)
BUILD_OPTIONS = ("--isolation", "chroot", "--pull-never")
STORE_LOCK = _STORE / "lock"


@dataclass(frozen=True)
class Image:
    name: str
    descriptor: dict

    @property
    def manifest(self):
        return json.loads(_blob(self.descriptor["digest"]).read_text())

    @property
    def id(self):
        return self.manifest["config"]["digest"]

    def write_archive(self, file, known_digests=()):
        """Write an OCI archive, less the layers that its reader has: after a code change that is nearly all."""
        named = self.descriptor | {"annotations": {"io.containerd.image.name": self.name}}
        index = json.dumps({"schemaVersion": 2, "manifests": [named]}).encode()
        layers = {layer["digest"] for layer in self.manifest["layers"]}.difference(known_digests)
        with tarfile.open(fileobj=file, mode="w") as archive:
            archive.add(_LAYOUT / "oci-layout", "oci-layout")
            entry = tarfile.TarInfo("index.json")
            entry.size = len(index)
            archive.addfile(entry, io.BytesIO(index))
            for digest in (self.descriptor["digest"], self.id, *layers):
                archive.add(_blob(digest), _blob(digest).relative_to(_LAYOUT))


def debug_image():
    sources = [ROOT / ".dockerignore", ROOT / "debug-image", ROOT / "kubectl_gpudebug"]
    return _cached(DEBUG_IMAGE, sources, lambda: _build(DEBUG_IMAGE, ROOT / "debug-image/Dockerfile", ROOT))


def compressed_size_bytes(image):
    """What a node downloads: the layers, at gzip's default level. buildah's own push is about 6% larger."""
    return sum(_gzipped_size_bytes(layer["digest"]) for layer in image.manifest["layers"])


def _gzipped_size_bytes(digest):
    known = _STORE / "gzipped" / digest
    if not known.exists():
        with _blob(digest).open("rb") as layer, tempfile.TemporaryFile(dir=_STORE) as packed:
            with gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=6) as packer:
                shutil.copyfileobj(layer, packer)
            known.parent.mkdir(exist_ok=True)
            known.write_text(str(packed.tell()))
    return int(known.read_text())


def with_files(image, name, files):
    """`image` with one more layer, of these paths and contents. As in any layer, ".wh.NAME" removes NAME."""
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as archive:
        for path, content in files.items():
            entry = tarfile.TarInfo(path)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    manifest, config = image.manifest, json.loads(_blob(image.id).read_text())
    manifest["layers"].append(manifest["layers"][-1] | _store(layer.getvalue()))
    config["rootfs"]["diff_ids"].append(manifest["layers"][-1]["digest"])
    config["history"].append({})
    manifest["config"] |= _store(json.dumps(config).encode())
    return Image(name, image.descriptor | _store(json.dumps(manifest).encode()))


def _store(content):
    digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
    _blob(digest).write_bytes(content)
    return {"digest": digest, "size": len(content)}


def workload_image(gpusim):
    recipe = _BED / "workload.Dockerfile"
    sources = [recipe, gpusim / "lib", gpusim / "bin", gpusim / "scenarios"]
    return _cached(WORKLOAD_IMAGE, sources, lambda: _build(WORKLOAD_IMAGE, recipe, gpusim))


def pause_image():
    recipe, source = _BED / "pause.Dockerfile", _BED / "pause.c"

    def build():
        with tempfile.TemporaryDirectory() as context:
            run("gcc", "-Os", "-static", "-o", Path(context, "pause"), source)
            _build(PAUSE_IMAGE, recipe, context)

    return _cached(PAUSE_IMAGE, [recipe, source], build)


def _cached(name, sources, build):
    with locked(STORE_LOCK):
        key = fingerprint(*sources)
        if not _find(key):
            _ensure_base()
            say(f"Building {name}")
            build()
            _export(name, key)
        return Image(name, _find(key))


def _export(name, key):
    # `push` would compress every layer anew each time; this skips those that the layout has.
    container = _buildah("from", "--pull-never", name).stdout.strip()
    _buildah("commit", "--rm", "--disable-compression", container, f"oci:{_LAYOUT}:{key}")


def _find(key):
    index = _LAYOUT / "index.json"
    descriptors = json.loads(index.read_text())["manifests"] if index.exists() else []
    return next((each for each in descriptors if each.get("annotations", {}).get(_REFERENCE) == key), None)


def _blob(digest):
    return _LAYOUT.joinpath("blobs", *digest.split(":"))


def _build(name, recipe, context):
    certificates = os.environ.get("PIP_CERT") or os.environ.get("SSL_CERT_FILE")
    secret = ["--secret", f"id=ca,src={certificates}"] if certificates else []
    options = [*BUILD_OPTIONS, "--layers", *secret]
    _buildah("build", *options, "--tag", name, "--file", recipe, context)


def _ensure_base():
    """Make the equal of debian:trixie-slim from Debian's packages."""
    if _buildah("inspect", "--type", "image", BASE_IMAGE, check=False).returncode == 0:
        return
    say(f"Building a Debian trixie base image in {_STORE}; the first build of the images takes a few minutes")
    with tempfile.TemporaryDirectory(dir=_STORE) as scratch:
        files = Path(scratch, "trixie.tar")
        slim = [f"--dpkgopt=path-exclude=/usr/share/{part}/*" for part in ("doc", "info", "locale", "man")]
        quick = ["--dpkgopt=force-unsafe-io", '--aptopt=Acquire::Languages "none"']
        run("unshare", "--mount", "mmdebstrap", "--variant=minbase", *slim, *quick, "trixie", files)
        container = _buildah("from", "scratch").stdout.strip()
        _buildah("add", container, files, "/")
    _buildah("config", "--env", "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", container)
    _buildah("commit", "--rm", container, BASE_IMAGE)


def _buildah(*arguments, check=True):
    return run(*BUILDAH, *arguments, check=check)
