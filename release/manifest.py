"""Fills krew-manifest.yaml in with the version and the archives' checksums."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import yaml

from kubectl_gpudebug import __version__
from release.programs import ROOT, ReleaseError

TEMPLATE = ROOT / "krew-manifest.yaml"


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", text, style="|" if "\n" in text else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def write_manifest(folder: Path, archives: Sequence[Path], repository_url: str | None = None) -> Path:
    """With the URL of a GitHub repository, the manifest is that of its release, and needs every platform's archive."""
    manifest = yaml.safe_load(TEMPLATE.read_text())
    spec = manifest["spec"]
    spec["version"] = f"v{__version__}"
    by_name = {archive.name: archive for archive in archives}
    for entry in spec["platforms"]:
        if archive := by_name.get(entry["uri"]):
            entry["sha256"] = hashlib.sha256(archive.read_bytes()).hexdigest()
        elif repository_url:
            raise ReleaseError(f"{entry['uri']} is missing from {folder}\nBuild it with `make krew` on its platform.")
        if repository_url:
            spec["homepage"] = repository_url
            entry["uri"] = f"{repository_url}/releases/download/{spec['version']}/{entry['uri']}"
    # krew wants the file named after the plugin.
    path = folder / f"{manifest['metadata']['name']}.yaml"
    path.write_text(yaml.dump(manifest, Dumper=_Dumper, sort_keys=False, width=200))
    return path
