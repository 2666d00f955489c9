"""A job's recording: a folder with one for each pod, and the roster of its pods."""

import re
from pathlib import Path

import msgspec

from kubectl_gpudebug.analysis.job.roster import Roster
from kubectl_gpudebug.commands.files.output import OutputFile
from kubectl_gpudebug.errors import GpuDebugError

_ROSTER = "job.json"
_SCHEMA = "gpu-debug-job/v1"
_LARGEST_BYTES = 4 << 20
_POD_NAME = re.compile(r"[a-z0-9][-a-z0-9.]*")


class _Heading(msgspec.Struct):
    schema: str


class _RosterFile(_Heading):
    job: Roster


def roster_in(folder: Path) -> Path:
    return folder / _ROSTER


def is_job_folder(path: Path) -> bool:
    return roster_in(path).is_file()


def recordings_in(folder: Path, roster: Roster) -> list[Path]:
    return [folder / f"{member.pod}.gpudebug" for member in roster.members]


def prepare_folder(folder: Path, *, overwrite: bool) -> OutputFile:
    """Where the roster will go. Raises now if it could not."""
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise GpuDebugError(
            f"cannot make the folder {folder}: {error.strerror}",
            "For a job, --record names a folder, which gets a recording for each pod.",
        ) from error
    return OutputFile(roster_in(folder), overwrite=overwrite)


def write_roster(output: OutputFile, roster: Roster) -> None:
    with output.writing() as file:
        file.write(msgspec.json.format(msgspec.json.encode(_RosterFile(_SCHEMA, roster))) + b"\n")


def read_roster(folder: Path) -> Roster:
    path = roster_in(folder)
    next_step = "Name a folder that --record wrote for a job, or one of the recordings in it."
    try:
        with path.open("rb") as file:
            text = file.read(_LARGEST_BYTES)
        if (schema := msgspec.json.decode(text, type=_Heading).schema) != _SCHEMA:
            raise GpuDebugError(f"{path} has the schema {schema[:80]!r}, not {_SCHEMA}", "Upgrade gpu-debug.")
        roster = msgspec.json.decode(text, type=_RosterFile).job
    except OSError as error:
        raise GpuDebugError(f"cannot read {path}: {error.strerror}", next_step) from error
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise GpuDebugError(f"{path} is not a job's roster: {error}", next_step) from error
    if not roster.members or not all(_POD_NAME.fullmatch(member.pod) for member in roster.members):
        raise GpuDebugError(f"{path} lists no pods, or something that is not a pod's name", next_step)
    return roster
