from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from kubectl_gpudebug.analysis.security.approval import approver, exactly
from kubectl_gpudebug.analysis.summarize import summarize
from kubectl_gpudebug.commands.files.baseline import baseline_text, read_baseline
from kubectl_gpudebug.commands.files.security import SecurityFiles
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.records.host import Origin
from kubectl_gpudebug.records.security import Baseline
from tests.unit import traces as t

V1 = Path(__file__).parent / "baselines" / "v1.yaml"
PYTHON = Origin(1, "/usr/bin/python3.12")


def job(*extra, intervals=6):
    return [*t.training(intervals), PYTHON, *extra]


def launching(kernel, count=5, named=True):
    return t.name(9, kernel, named=named), t.interval(6, t.launches(h9=count))


def departures(path, records):
    source = SecurityFiles(path, None, None, None, overwrite=False).added_to(t.finished(records))
    return [finding for finding in summarize(source).findings if finding.id == "unapproved-kernel"]


def save(path, *runs, overwrite=False):
    SecurityFiles(None, path, None, None, overwrite=overwrite).save(*map(summarize, runs))


def test_version_1_is_read_and_its_patterns_approve_the_job():
    rates = {"HtoD": 380 << 20, "DtoH": 1500, "DtoD": 0, "network_sent": 2 << 20}
    assert dict(read_baseline(V1).bytes_per_s) == rates
    assert not departures(V1, job())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "b").write_text(V1.read_text("utf-8"), encoding, newline="\r\n")
    assert read_baseline(tmp_path / "b") == read_baseline(V1)


def test_what_was_learnt_from_several_runs_passes_and_anything_else_is_flagged(tmp_path):
    path = tmp_path / "b.yaml"
    save(path, job(), job(*launching("evaluate")))
    assert not departures(path, job(*launching("evaluate")))

    (finding,) = departures(path, job(*launching("adam_step(float const*)"), Origin(1, "/tmp/other")))
    assert (finding.severity, finding.title) == ("warning", "1 kernel and 1 program are not in the baseline")
    assert finding.evidence[0] == "5 launches of adam_step; CUDA calls from /tmp/other; see process 41"


def test_unnamed_kernels_are_unknown_not_unapproved():
    assert not departures(V1, job(*launching("libnew.so", named=False)))
    (finding,) = departures(V1, job(*launching("libnew.so", 100_000, named=False)))
    assert (finding.severity, "could not be checked" in finding.title) == ("info", True)


def test_a_removed_section_is_not_checked_and_an_emptied_one_approves_nothing(tmp_path):
    (path := tmp_path / "b").write_text("version: 1\ntransfers: {HtoD: 1 MB/s}\n")
    assert [finding.title for finding in departures(path, job())] == [
        "HtoD copies run at 380 MiB/s, far above the baseline"
    ]
    path.write_text("version: 1\nkernels:\n")
    assert [finding.title for finding in departures(path, job())] == ["4 kernels are not in the baseline"]


def test_the_named_baseline_wins_over_a_recorded_one():
    assert not departures(V1, job(Baseline(kernels=())))


@settings(deadline=None, max_examples=60)
@given(st.text(min_size=1))
@example(t.HOSTILE)
@example("*")
@example("a\\*?[x]\\")
@example("x\n- '*'\nversion: 2")
@example("null")
def test_any_name_survives_the_file_and_approves_only_itself(tmp_path_factory, name):
    text = baseline_text(Baseline(kernels=(exactly(name),)))
    (path := tmp_path_factory.getbasetemp() / "round-trip.yaml").write_text(text)
    approves = approver(read_baseline(path).kernels)
    assert text.isascii()
    assert text.replace("\n", "").isprintable()
    assert approves(name)
    assert not approves("other" + "x" * len(name))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"version: 1\nkernals: [a]", 'line 2: unknown key "kernals" Did you mean "kernels"?'),
        (b"version: 1\ntransfers:\n  dtoh: 1", 'line 3: unknown key "dtoh" Did you mean "DtoH"?'),
        (b"version: 1\ntransfers:\n  DtoH: 1,5 Mb/s", 'line 3: DtoH cannot be "1,5 Mb/s" Write bytes a second'),
        (b"version: 1\nkernels: [a]\nkernels: [b]", 'line 3: "kernels" is given twice'),
        (b"version: 1\nkernels:\n- *gemm*", "single quotes"),
        (b"version: 1\nkernels:\n- a: b", "line 3: an entry of kernels must be a single value"),
        (b"version: 1\nkernels: gemm", "kernels must be a list"),
        (b"version: 1\nkernels: &a [*a]", "line 2: an alias is inside the value that it names"),
        (b"```yaml\nversion: 1\n```", "from Markdown"),
        (b"version:\xc2\xa01\nkernels: [a]", "no-break space"),
        (b"future: 1\nversion: 2", "upgrade gpu-debug"),
        (b"kernels: [a]", '"version" is missing'),
        (b"version: 1", "nothing to check"),
        (b"# nothing", "is empty"),
        (b"some prose", "is not a baseline"),
        (b"\x89PNG\0", "not UTF-8"),
        (b"- " * 5000, "nested more than 64 deep"),
        (b"#" * (5 << 20), "too large"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_is_named(tmp_path, content, words):
    (tmp_path / "b").write_bytes(content)
    with pytest.raises(GpuDebugError) as error:
        read_baseline(tmp_path / "b")
    assert words in f"{error.value.cause} {error.value.next_step}"


@pytest.mark.parametrize(
    ("run", "words"),
    [
        (job(intervals=2), "less than 2 s"),
        ([t.start(), *(t.interval(number, t.totals()) for number in range(9))], "less than 2 s"),
        (job(*launching("etchash_main")), "suspected of mining"),
    ],
)
def test_a_poor_run_teaches_nothing_and_leaves_the_old_file(tmp_path, run, words):
    (path := tmp_path / "b").write_text("old")
    with pytest.raises(GpuDebugError, match=words):
        save(path, run, overwrite=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_an_existing_file_is_refused_before_the_trace(tmp_path):
    (tmp_path / "b").touch()
    with pytest.raises(GpuDebugError, match="exists"):
        SecurityFiles(None, tmp_path / "b", None, None, overwrite=False)
