"""Opens the recordings of simulator scenarios that record.py makes. No real GPU took part in them."""

from pathlib import Path

from kubectl_gpudebug.analysis.summarize import summarize
from kubectl_gpudebug.commands.files.recording import open_recording

FOLDER = Path(__file__).parent / "recordings"


def path_of(name):
    return FOLDER / f"{name}.gpudebug"


def records_of(name):
    return list(open_recording(path_of(name)))


def summary_of(name):
    return summarize(records_of(name))
