"""The steps of a release, which the Makefile and the release workflow call."""

import argparse
import os
import shlex
import sys
from pathlib import Path

from kubectl_gpudebug.errors import GpuDebugError
from release.archive import archive_name, build_archive
from release.manifest import write_manifest
from release.programs import ROOT, ReleaseError, say
from release.stamp import stamp_image

DIST = ROOT / "dist"


def _krew() -> None:
    archive = build_archive(DIST)
    manifest = write_manifest(DIST, [archive])
    say(f"Built {archive.stat().st_size / 1e6:.0f} MB. To install it:")
    print(f"kubectl krew install --manifest={_as_typed(manifest)} --archive={_as_typed(archive)}")


def _as_typed(path: Path) -> str:
    return shlex.quote(os.path.relpath(path))


def main() -> str | None:
    parser = argparse.ArgumentParser(prog="python -m release", description=__doc__)
    steps = parser.add_subparsers(dest="step", required=True)
    steps.add_parser("krew", help="build this machine's archive, and a manifest for it, in dist/")
    steps.add_parser("stamp", help="make IMAGE the default").add_argument("image", metavar="IMAGE")
    manifest = steps.add_parser("manifest", help="write the published manifest of the four archives in dist/")
    manifest.add_argument("repository_url", metavar="REPOSITORY_URL")
    arguments = parser.parse_args()
    try:
        if arguments.step == "krew":
            _krew()
        elif arguments.step == "stamp":
            stamp_image(arguments.image)
        else:
            write_manifest(DIST, list(DIST.glob(archive_name("*", "*"))), arguments.repository_url)
    except ReleaseError as error:
        return f"error: {error}"
    except GpuDebugError as error:
        return f"error: {error.cause}\n{error.next_step}"
    return None


if __name__ == "__main__":
    sys.exit(main())
