"""A job's recording: a folder with one for each pod, and the roster of its pods."""

from pathlib import Path

_ROSTER = "job.json"


def is_job_folder(path: Path) -> bool:
    return (path / _ROSTER).is_file()
