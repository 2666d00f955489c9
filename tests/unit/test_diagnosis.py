"""Which findings hide which, and what a summary admits that it cannot know."""

import pytest

from kubectl_gpudebug.analysis.diagnosis import conclude
from kubectl_gpudebug.analysis.model.finding import Finding
from kubectl_gpudebug.analysis.summarize import summarize
from kubectl_gpudebug.records.gpu import Gpu
from kubectl_gpudebug.records.pod import EARLIER_XIDS, PodHistory
from tests.unit.traces import start


@pytest.mark.parametrize(
    ("cause", "severity", "hides"),
    [
        ("shared-gpu", "warning", True),
        ("shared-gpu", "info", False),
        ("hung", "warning", True),
        ("hung", "info", False),
        ("under-loaded", "info", True),
        ("collective-wait", "info", True),
    ],
)
def test_information_hides_a_warning_only_if_it_shows_it_to_be_harmless(cause, severity, hides):
    found = [
        Finding(id=id, severity=its, title="", evidence=(), fix="", cause="known")
        for id, its in ((cause, severity), ("sync-bound", "warning"))
    ]

    shown = {finding.id for finding in conclude(summarize([]), found).findings}

    assert shown == ({cause} if hides else {cause, "sync-bound"})


@pytest.mark.parametrize("history", [[], [PodHistory(notes=(EARLIER_XIDS,))]], ids=["a process", "a pod's history"])
def test_earlier_xids_are_once_said_to_be_unknown(history):
    assert summarize([Gpu("GPU-0"), start(), *history]).blind_spots == (EARLIER_XIDS,)
