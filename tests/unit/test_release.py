import hashlib
import runpy
import shutil
from itertools import product

import pytest
import yaml

from kubectl_gpudebug import __version__
from kubectl_gpudebug.errors import GpuDebugError
from release.archive import LAUNCHER, archive_name
from release.manifest import TEMPLATE, write_manifest
from release.programs import ROOT, ReleaseError
from release.stamp import RELEASE_MODULE, stamp_image
from tests.install.krew import by_platform, checked_manifest

PLATFORMS = set(product(("linux", "darwin"), ("amd64", "arm64")))
REPOSITORY = "https://example.com/owner/name"
DIGEST = "sha256:" + "ab" * 32


def archives(folder, platforms):
    paths = [folder / archive_name(*platform) for platform in platforms]
    for path in paths:
        path.write_text(path.name)
    return paths


def test_the_template_meets_krews_rules_covers_four_platforms_and_states_the_risks(tmp_path):
    spec = checked_manifest(shutil.copy(TEMPLATE, tmp_path / "gpu-debug.yaml"))

    assert set(by_platform(spec)) == PLATFORMS
    assert {entry["bin"] for entry in spec["platforms"]} == {LAUNCHER}
    for warning in ("PRIVILEGED", "pods/ephemeralcontainers", "entry stays in the pod", "gpu-debug completion install"):
        assert warning in spec["caveats"]


def test_a_published_manifest_gives_each_platform_its_own_archive(tmp_path):
    spec = checked_manifest(write_manifest(tmp_path, archives(tmp_path, PLATFORMS), REPOSITORY))

    assert (spec["version"], spec["homepage"]) == (f"v{__version__}", REPOSITORY)
    for platform in PLATFORMS:
        entry, name = by_platform(spec)[platform], archive_name(*platform)
        assert entry["uri"] == f"{REPOSITORY}/releases/download/v{__version__}/{name}"
        assert entry["sha256"] == hashlib.sha256(name.encode()).hexdigest()


def test_a_manifest_is_not_published_with_an_archive_missing(tmp_path):
    with pytest.raises(ReleaseError, match=r"darwin_arm64\.tar\.gz is missing"):
        write_manifest(tmp_path, archives(tmp_path, PLATFORMS - {("darwin", "arm64")}), REPOSITORY)

    assert not (tmp_path / "gpu-debug.yaml").exists()


def test_stamping_sets_the_default_image(tmp_path):
    module = shutil.copy(RELEASE_MODULE, tmp_path / "release.py")

    for image in (f"example.com/first@{DIGEST}", f"example.com/second@{DIGEST}"):
        stamp_image(image, module)
        assert runpy.run_path(str(module))["DEFAULT_IMAGE"] == image


@pytest.mark.parametrize("image", ["", "example.com/a:v1", "example.com/a@", f"a@{DIGEST}", f'example.com/a"@{DIGEST}'])
def test_only_a_registry_and_a_digest_can_be_stamped(tmp_path, image):
    module = shutil.copy(RELEASE_MODULE, tmp_path / "release.py")

    with pytest.raises((ReleaseError, GpuDebugError)):
        stamp_image(image, module)

    assert module.read_text() == RELEASE_MODULE.read_text()


def test_the_release_workflow_builds_every_platform_and_stamps_before_it_builds():
    jobs = yaml.safe_load((ROOT / ".github/workflows/release.yaml").read_text())["jobs"]

    assert {tuple(row["platform"].split("_")) for row in jobs["archive"]["strategy"]["matrix"]["include"]} == PLATFORMS
    for job, build in (("archive", "python -m release krew"), ("wheel-and-manifest", "python -m build")):
        commands = [step.get("run") for step in jobs[job]["steps"]]
        assert commands.index('python -m release stamp "$IMAGE"') < commands.index(build)
