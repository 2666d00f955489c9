"""What may be kept in recordings/."""

import re

import pytest

from kubectl_gpudebug.records.events import EventBatch
from kubectl_gpudebug.records.gpu import Gpu
from tests.findings.record import SCENARIOS
from tests.findings.recorded import FOLDER, records_of


def test_every_recording_can_be_made_again_and_they_are_small():
    files = list(FOLDER.glob("*.gpudebug"))
    assert {path.stem for path in files} == set(SCENARIOS)
    assert sum(path.stat().st_size for path in files) < 3_000_000


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_recording_says_that_it_is_simulated_and_names_nothing_of_the_machine(name):
    records = [record for record in records_of(name) if not isinstance(record, EventBatch)]
    assert (records[0].image, records[0].node) == ("simulator", None)
    assert {record.name for record in records if isinstance(record, Gpu)} <= {"Simulated GPU"}
    text = repr(records)
    assert set(re.findall(r"[' =]/(\w+)/", text)) <= {"app", "usr"}
    assert set(re.findall(r"address='(.*?)'", text)) <= {"127.0.0.1"}
