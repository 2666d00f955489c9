import pytest
from msgspec.structs import replace
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace

from kubectl_gpudebug.analysis.job.roster import Member, Roster
from kubectl_gpudebug.commands.files import job_folder
from kubectl_gpudebug.records.trace import Target, TraceStart
from tests.unit import traces
from tests.unit.in_process import gpu_debug
from tests.unit.recorded import saved
from tests.unit.test_export import parsed
from tests.unit.traces import SECOND

FIRST_THREAD, SECOND_THREAD = 10_000_041, 20_000_041


def of_pod(name, late_s):
    for record in traces.training():
        if isinstance(record, Target):
            yield replace(record, pod=name)
        else:
            yield (
                replace(record, unix_ns=record.unix_ns + late_s * SECOND) if isinstance(record, TraceStart) else record
            )


@pytest.fixture
def folder(tmp_path):
    """Two pods with the same PIDs, the second traced from 2 s later, and one that was not traced."""
    folder = tmp_path / "llama"
    members = (Member(pod="a", node="<script>\x1b"), Member(pod="b"), Member(pod="c", state="pending"))
    roster = Roster(namespace="ml", name="job/llama", members=members)
    job_folder.write_roster(job_folder.prepare_folder(folder, overwrite=False), roster)
    for name, records in (("a", of_pod("a", 0)), ("b", of_pod("b", 2)), ("c", [Target("ml", "c")])):
        saved(folder / f"{name}.gpudebug", records)
    return folder


def export(folder, format, *flags):
    done = gpu_debug("export", folder, "--format", format, "--output-file", folder.parent / "out", *flags)
    assert done.returncode == 0, done.stderr
    return (folder.parent / "out").read_bytes()


def test_a_jobs_report_has_the_jobs_verdict_then_its_ranks_and_each_pods_report(folder):
    page = export(folder, "html").decode()

    landmarks = ["<h1>ml/job/llama", "In 2 of 3 pods: ", "BEHAVIOUR", "<summary>a on ", "<summary>b on ", "<summary>c "]
    assert [page.index(each) for each in landmarks] == sorted(page.index(each) for each in landmarks)
    assert page.count("<h2>Timeline") == 2
    assert page.count("<main>") == page.count('id="verdict"') == 1
    assert "<script" not in page
    assert "\x1b" not in page


def test_a_jobs_trace_keeps_its_pods_apart_on_one_clock(folder):
    content = export(folder, "perfetto")
    tracks = parsed(content)

    assert len(tracks[FIRST_THREAD]) == len(tracks[SECOND_THREAD]) == 20 * 13
    assert tracks[SECOND_THREAD][0].start_ns - tracks[FIRST_THREAD][0].start_ns == 2 * SECOND
    assert tracks["job 00 verdict"][0][:3] == ("Verdict: problem", 0, 12 * SECOND)
    described = [packet.track_descriptor for packet in Trace.FromString(content).packet]
    assert [each.process.process_name[:9] for each in described if each.process.pid] == ["a: python", "b: python"]
    assert len({each.uuid for each in described if each.name == "Utilisation"}) == 2


def test_a_window_is_on_the_jobs_clock(folder):
    tracks = parsed(export(folder, "perfetto", "--from", "1s", "--to", "3s"))

    assert (len(tracks[FIRST_THREAD]), len(tracks[SECOND_THREAD])) == (4 * 13, 2 * 13)


@pytest.mark.parametrize("name", ["job.json", "b.gpudebug"])
def test_export_never_replaces_a_file_of_the_job(folder, name):
    done = gpu_debug("export", folder, "--format", "html", "--output-file", folder / name, "--overwrite")

    assert (done.returncode, "recording itself" in done.stderr) == (2, True)


def test_a_missing_recording_is_named_and_nothing_is_written(folder):
    (folder / "b.gpudebug").unlink()

    done = gpu_debug("export", folder, "--format", "perfetto", cwd=folder.parent)

    assert (done.returncode, list(folder.parent.iterdir())) == (1, [folder])
    assert "cannot read" in done.stderr
    assert "b.gpudebug" in done.stderr
