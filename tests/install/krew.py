"""krew's rules for a manifest and an archive, and an install that follows them."""

import hashlib
import os
import re
import shutil
import tarfile
from dataclasses import dataclass
from pathlib import Path

import yaml

from release.archive import archive_name, build_archive, this_platform
from release.manifest import write_manifest
from tests.bed.host import locked, run

_LICENCE = re.compile(r"(license|licenses|copying)(\.txt|\.md)?", re.IGNORECASE)


def checked_manifest(path):
    """The manifest's spec, once it has met the rules of krew and of its index."""
    manifest = yaml.safe_load(path.read_text())
    assert manifest["apiVersion"] == "krew.googlecontainertools.github.com/v1alpha2"
    assert manifest["kind"] == "Plugin"
    assert re.fullmatch(r"[\w-]+", manifest["metadata"]["name"])
    assert manifest["metadata"]["name"] == path.stem
    spec = manifest["spec"]
    assert set(spec) <= {"version", "shortDescription", "description", "caveats", "homepage", "platforms"}
    assert re.fullmatch(r"v(0|[1-9]\d*)(\.(0|[1-9]\d*)){2}(-[\w.-]+)?", spec["version"])
    assert re.fullmatch(r"[^\r\n]+", spec["shortDescription"])
    for entry in spec["platforms"]:
        assert set(entry) <= {"uri", "sha256", "bin", "selector", "files"}
        assert re.fullmatch(r"[0-9a-f]{64}", entry["sha256"])
        assert entry["uri"]
        assert entry["bin"]
        assert "files" not in entry, "the install below copies everything, as krew does without this field"
        assert set(entry["selector"]) == {"matchLabels"}
        assert set(entry["selector"]["matchLabels"]) == {"os", "arch"}
    assert len(by_platform(spec)) == len(spec["platforms"]), "selectors overlap"
    return spec


def by_platform(spec):
    labelled = ((entry["selector"]["matchLabels"], entry) for entry in spec["platforms"])
    return {(labels["os"], labels["arch"]): entry for labels, entry in labelled}


@dataclass(frozen=True)
class Krew:
    root: Path

    @property
    def plugin(self):
        return self.root / "bin/kubectl-gpu_debug"

    @property
    def store(self):
        return self.root / "store/gpu-debug"

    @property
    def python(self):
        return self.store / "python/bin/python3"

    def install(self, manifest, archive):
        entry = by_platform(checked_manifest(manifest))[this_platform()]
        assert hashlib.sha256(archive.read_bytes()).hexdigest() == entry["sha256"]
        with tarfile.open(archive, "r:gz") as packed:
            for member in packed:
                assert member.isreg(), f"{member.name} is not a plain file"
                assert ".." not in member.name
                assert not member.name.startswith("/")
                file = self.store / member.name
                file.parent.mkdir(parents=True, exist_ok=True)
                with file.open("wb") as copy:
                    shutil.copyfileobj(packed.extractfile(member), copy)
                file.chmod(member.mode)
        assert any(_LICENCE.fullmatch(file.name) for file in self.store.iterdir() if file.is_file())
        self.plugin.parent.mkdir()
        self.plugin.symlink_to(self.store / entry["bin"])

    def run(self, *arguments, env=None, **options):
        """Run the plugin with no Python on PATH."""
        bare = {"PATH": str(self.plugin.parent), "HOME": str(self.root)}
        return run(self.plugin, *arguments, env=bare | (env or {}), **{"cwd": self.root} | options)


def installed_archive(tmp_path_factory):
    """Built once a run, whichever of pytest-xdist's workers asks first."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "krew"
    krew, archive = Krew(folder / "a root with spaces"), folder / archive_name(*this_platform())
    with locked(folder / "lock"):
        if not archive.exists():
            build_archive(folder)
        if not krew.plugin.exists():
            krew.install(write_manifest(folder, [archive]), archive)
    return krew
