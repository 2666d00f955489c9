import contextlib
import gzip
import io
import os
import resource
import subprocess
import tracemalloc
import zlib
from pathlib import Path

import msgspec
import pytest

from kubectl_gpudebug.analysis.summarize import summarize
from kubectl_gpudebug.commands.files.recording import open_recording, recording_to
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.records.framing import encode
from kubectl_gpudebug.records.host import Origin
from kubectl_gpudebug.records.recording import FILE_HEADER, SIGNATURE, Packer, RecordingError, block, read, verify
from kubectl_gpudebug.records.redaction import redacted
from kubectl_gpudebug.records.totals import Interval
from kubectl_gpudebug.records.trace import TraceEnd
from tests.unit.recorded import saved
from tests.unit.traces import TARGET, Source, name, process, start, training

RECORDS = [*training(intervals=3), TraceEnd("duration")]
BLOCKS = list(filter(None, map(Packer().add, RECORDS)))
WHOLE = b"".join(BLOCKS)
CUT = TraceEnd("recording-cut")


def forged(*frames):
    return FILE_HEADER + block(zlib.compress(b"".join(frames)), last=False)


def frame(**fields):
    body = msgspec.msgpack.encode(fields)
    return len(body).to_bytes(4, "little") + body


@contextlib.contextmanager
def files_limited_to(size_bytes):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_recording_is_private_and_gives_back_its_records_as_often_as_asked(tmp_path, capsys):
    path = saved(tmp_path / "r", RECORDS)
    source = open_recording(path)
    assert list(source) == list(source) == RECORDS
    assert path.stat().st_mode & 0o777 == 0o600
    assert list(tmp_path.iterdir()) == [path]
    assert capsys.readouterr().err == f"Recorded to {path}\n"


def test_an_interval_is_in_the_file_before_it_is_shown(tmp_path, capsys):
    with recording_to(tmp_path / "r", overwrite=False) as recorded:
        for at, record in enumerate(recorded(Source(RECORDS)), 1):
            if isinstance(record, Interval):
                assert list(open_recording(tmp_path / "r")) == [*RECORDS[:at], CUT]
    assert capsys.readouterr().err.count("was cut short") == 3


@pytest.mark.parametrize("zeros", [0, 5000], ids=["crash", "power cut"])
def test_a_file_cut_at_any_byte_opens_up_to_the_cut(zeros):
    for size in range(len(BLOCKS[0]), len(WHOLE) - 4):
        file = io.BytesIO(WHOLE[:size] + bytes(zeros))
        *records, end = read(file)
        intervals = sum(len(b"".join(BLOCKS[: count + 1])) <= size for count in (1, 2, 3))
        assert (records, end, verify(file)) == (RECORDS[: len(records)], CUT, False)
        assert sum(isinstance(record, Interval) for record in records) >= intervals


def test_a_flipped_bit_anywhere_is_noticed():
    for at in range(len(WHOLE)):
        damaged = bytearray(WHOLE)
        damaged[at] ^= 1 << at % 8
        with pytest.raises(RecordingError):
            verify(io.BytesIO(damaged))


def test_the_command_offered_for_a_damaged_file_saves_what_came_before(tmp_path):
    path = tmp_path / "it's; damaged"
    path.write_bytes(b"".join(BLOCKS[:2]) + b"?" + b"".join(BLOCKS[2:])[1:])
    with pytest.raises(GpuDebugError, match="damaged") as refusal:
        open_recording(path)
    subprocess.run(refusal.value.next_step.splitlines()[-1], shell=True, cwd=tmp_path, check=True)
    assert summarize(open_recording(tmp_path / "intact.gpudebug")).duration_s == 0.5


BAD_FILES = {
    "is empty": lambda: b"",
    "is not a gpu-debug recording": lambda: gzip.compress(WHOLE),
    "ends before its first record": lambda: WHOLE[:40],
    "has recording format 2": lambda: SIGNATURE + b"\2\0" + b"anything",
    "does not start with a target": lambda: forged(encode(start())),
    "more follows the end": lambda: WHOLE + WHOLE,
    "expands beyond": lambda: forged(bytes(30 << 20)),
    "a block claims": lambda: FILE_HEADER + block(bytes(33 << 20), last=False)[:100],
    "a frame claims": lambda: forged(encode(TARGET), b"\xff" * 4),
    "ends inside a record": lambda: forged(encode(TARGET), encode(start())[:-1]),
    "Expected `int`": lambda: forged(encode(TARGET), frame(type="xid", uuid="", at_ns="now", code=1)),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_refused_in_little_memory(tmp_path, cause):
    (tmp_path / "r").write_bytes(BAD_FILES[cause]())
    tracemalloc.start()
    try:
        with pytest.raises(GpuDebugError, match=cause):
            list(open_recording(tmp_path / "r"))
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()


def test_what_is_not_a_file_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path, cause in ((tmp_path / "pipe", "a pipe"), (tmp_path, "a folder"), (tmp_path / "none", "No such file")):
        with pytest.raises(GpuDebugError, match=cause):
            open_recording(path)


def test_a_target_cannot_make_its_recording_pass_for_a_bomb(tmp_path):
    records = [TARGET, start(), *[name(1, "a" * 4000)] * 500]
    assert list(open_recording(saved(tmp_path / "r", records)))[:-1] == records


def test_records_and_fields_of_later_releases_are_skipped():
    later = forged(frame(type="target", pod="p", colour="red"), frame(type="weather", rain=True), encode(start()))
    assert list(read(io.BytesIO(later))) == [type(TARGET)(pod="p"), start(), CUT]


def test_a_file_of_format_1_still_opens():
    summary = summarize(open_recording(Path(__file__).parent / "recordings/v1.gpudebug"))
    assert (summary.target.pod, summary.end.reason, summary.gpus[0].name) == ("trainer-0", "stopped", "Simulated GPU")
    assert (summary.calls[0].api, summary.calls[0].count) == ("cuLaunchKernel", 540)
    assert "sm80_xmma_fprop_implicit_gemm_tf32f32_nhwckrsc_nhwc_tilesize128x128x16" in {k.name for k in summary.kernels}


def test_a_full_disk_cuts_the_recording_and_not_the_trace(tmp_path, capsys):
    with recording_to(tmp_path / "r", overwrite=False) as recorded, files_limited_to(len(b"".join(BLOCKS[:3])) - 9):
        shown = list(recorded(Source(RECORDS)))
    assert shown == RECORDS
    said = capsys.readouterr().err
    assert "File too large. The trace goes on" in said
    assert "Recorded to" not in said
    summary = summarize(open_recording(tmp_path / "r"))
    assert (summary.duration_s, summary.end) == (0.5, CUT)


def test_an_old_file_is_replaced_only_when_asked_and_once_there_is_a_trace(tmp_path, capsys):
    path = tmp_path / "r"
    path.write_text("old")
    with pytest.raises(GpuDebugError, match="exists"), recording_to(path, overwrite=False):
        pytest.fail("the trace began")
    for failing in (path, tmp_path / "new"):
        with pytest.raises(KeyboardInterrupt), recording_to(failing, overwrite=True):
            raise KeyboardInterrupt
    with recording_to(path, overwrite=True) as recorded, files_limited_to(10):
        list(recorded(Source(RECORDS)))
    assert "Nothing was recorded" in capsys.readouterr().err
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")
    assert list(open_recording(saved(path, RECORDS, overwrite=True))) == RECORDS
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_file_that_appears_while_the_trace_starts_is_kept(tmp_path):
    with recording_to(tmp_path / "r", overwrite=False) as recorded:
        (tmp_path / "r").write_text("another trace's")
        assert list(recorded(Source(RECORDS))) == RECORDS
    assert [path.read_text() for path in tmp_path.iterdir()] == ["another trace's"]


@pytest.mark.parametrize("place", ["missing/r", "link", "."])
def test_a_bad_place_fails_before_the_trace(tmp_path, place):
    (tmp_path / "link").symlink_to("elsewhere")
    with pytest.raises(GpuDebugError), recording_to(tmp_path / place, overwrite=True):
        pytest.fail("the trace began")


@pytest.mark.parametrize(
    "words",
    [
        "--hf-token hunter2",
        "--api_key=hunter2",
        "-password 'a hunter2'",
        "wandb.apiKey=hunter2",
        "sh -c DB=hunter2",
        '{"secret": "hunter2"}',
        "postgres://me:hunter2@db/x",
        "https://bucket/x?Signature=hunter2",
        "Authorization: Bearer hunter2",
        "hf_hunter2hunter2hunter2",
    ],
)
def test_secrets_in_command_lines_are_masked_in_the_file(tmp_path, words):
    command = f"python serve.py {words} --port 80"
    _, traced, origin, _ = open_recording(
        saved(tmp_path / "r", [TARGET, process(1, command), Origin(1, parents=(command,))])
    )
    for text in (traced.command, *origin.parents):
        assert "hunter2" not in text
        assert text.startswith("python serve.py ")
        assert text.endswith(" --port 80")


def test_ordinary_arguments_are_kept():
    traced = process(
        1, "vllm serve --max-tokens 64 --tokenizer a/b --no-auth --lr=3e-4 --data s3://b/x -o tcp://h:3333"
    )
    assert redacted(traced) == traced
