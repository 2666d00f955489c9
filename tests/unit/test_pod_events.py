import gzip
import json

import pytest

from kubectl_gpudebug.analysis.summarize import summarize
from kubectl_gpudebug.commands.files.pod_events import MAX_KEPT
from kubectl_gpudebug.commands.files.security import SecurityFiles
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.records.security import SeenFlow, SeenProgram, Sightings
from kubectl_gpudebug.records.trace import Target
from tests.unit import traces as t

CURL = SeenProgram("/usr/bin/curl", "-O files.example", "/bin/sh", 7, "2030-01-01T00:00:00Z")


def process_event(kind="process_exec", namespace="ml", pod="trainer-0", binary=CURL.binary, container="train", **rest):
    where = {"namespace": namespace, "name": pod, "container": {"name": container, "pid": 7}}
    process = {"pid": 9000, "binary": binary, "arguments": CURL.arguments, "start_time": CURL.started, "pod": where}
    return {kind: {"process": process, "parent": {"binary": "/bin/sh"}, **rest}, "node_name": "node-a"}


def flow(source="trainer-0", destination="", port=443, **fields):
    ends = {"source": source, "destination": destination}
    pods = {end: {"namespace": "ml", "pod_name": pod} if pod else {} for end, pod in ends.items()}
    addressed = {"IP": {"destination": "192.0.2.9"}, "l4": {"TCP": {"destination_port": port, "flags": {"SYN": True}}}}
    return {"verdict": "FORWARDED"} | addressed | pods | fields


def lines(*events):
    return "".join(f"{json.dumps(event)}\n" for event in events)


def read(path, content=None, tool="tetragon", source=None):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    files = SecurityFiles(None, None, **{"tetragon": None, "hubble": None, tool: path}, overwrite=False)
    summary = summarize(files.added_to(source or t.finished([t.TARGET])))
    return summary.sightings or Sightings(), " ".join(summary.blind_spots)


def test_only_this_pods_processes_and_connections_are_kept(tmp_path):
    content = lines(
        process_event(),
        process_event(namespace="other", binary="/a"),
        process_event(pod="trainer-01", binary="/b"),
        process_event(container="gpu-debug-x7k2p", binary="/ours"),
        {"process_exec": {"process": {"binary": "/usr/bin/kubectl", "arguments": "logs trainer-0"}}},
        process_event("process_connect", destination_ip="192.0.2.1", destination_port=80),
        process_event("process_kprobe", function_name="tcp_connect", args=[{"sock_arg": {"daddr": "::2", "dport": 1}}]),
    )
    flows = (SeenFlow("Tetragon", "192.0.2.1", 80), SeenFlow("Tetragon", "::2", 1))
    assert read(tmp_path / "e", content) == (Sightings((CURL,), flows), "")


def test_only_flows_that_this_pod_began_are_kept_and_losses_are_told(tmp_path):
    content = lines(
        {"node_status": {"state_change": "NODE_CONNECTED"}},
        {"flow": flow(destination_names=["files.example"], verdict="DROPPED")},
        {"flow": flow(port=1, is_reply=True)},
        {"flow": flow("client", "trainer-0", port=2)},
        {"lost_events": {"source": "HUBBLE_RING_BUFFER", "num_events_lost": "12"}},
        flow(destination="store-0", port=9000),
    )
    sightings, gaps = read(tmp_path / "e", content, "hubble")
    assert sightings.flows == (
        SeenFlow("Hubble", "192.0.2.9", 443, "files.example", dropped=True),
        SeenFlow("Hubble", "192.0.2.9", 9000, "ml/store-0"),
    )
    assert gaps == "The Hubble export reports 12 lost events."


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(process_event(pod="other"), indent=2) + json.dumps(process_event(), indent=2),
        json.dumps(process_event()),
        "[pod/tetragon-x/export-stdout] " + lines(process_event()),
        gzip.compress(lines(process_event()).encode()),
        lines(process_event()).replace("\n", "\r\n").encode("utf-16"),
        "x" * (3 << 20) + "\n" + lines(process_event()),
    ],
    ids=["pretty and joined", "no last newline", "prefixed", "gzip", "PowerShell", "after a huge line"],
)
def test_an_export_is_read_however_it_was_saved(tmp_path, content):
    assert read(tmp_path / "e", content) == (Sightings((CURL,)), "")


def test_a_cut_file_is_read_up_to_the_cut(tmp_path):
    whole = lines(process_event(), process_event(binary="/cut"))
    assert read(tmp_path / "e", whole[:-20]) == (
        Sightings((CURL,)),
        "The Tetragon export has 1 cut or unreadable event.",
    )
    sightings, gaps = read(tmp_path / "e", gzip.compress(lines(*[process_event()] * 999).encode())[:-30])
    assert (sightings.programs, "could not be read to its end" in gaps) == ((CURL,), True)


def test_a_file_that_grows_during_the_trace_is_followed(tmp_path):
    path, line = tmp_path / "e", lines(process_event())

    def records():
        yield from (t.TARGET, t.start())
        for number, part in enumerate(("", line[:150], line[150:])):
            with path.open("a") as file:
                file.write(part)
            yield t.interval(number)

    assert read(path, "", source=records()) == (Sightings((CURL,)), "")


def test_each_pods_source_gets_its_own_events(tmp_path):
    (path := tmp_path / "e").write_text(lines(process_event(pod="a", binary="/a"), process_event(pod="b", binary="/b")))
    files = SecurityFiles(None, None, path, None, overwrite=False)
    in_step = zip(*(files.added_to(t.finished([Target("ml", pod)])) for pod in "ab"), strict=True)
    assert [summarize(run).sightings.programs[0].binary for run in zip(*in_step, strict=True)] == ["/a", "/b"]


def test_only_the_latest_programs_are_kept(tmp_path):
    connect = process_event("process_connect", destination_ip="192.0.2.1")
    sightings, _ = read(tmp_path / "e", lines(connect, *(process_event(binary=f"/{n}") for n in range(500))))
    assert (len(sightings.programs), sightings.programs[-1].binary, len(sightings.flows)) == (MAX_KEPT, "/499", 1)


def test_it_is_said_when_nothing_matched(tmp_path):
    assert "no event of pod ml/trainer-0" in read(tmp_path / "e", lines(process_event(pod="other")))[1]
    assert "the target is not a pod" in read(tmp_path / "e", source=t.finished([Target(pid=1)]))[1]


@pytest.mark.parametrize(
    ("tool", "content"),
    [
        ("tetragon", lines({"flow": flow()})),
        ("hubble", lines(process_event())),
        ("hubble", "Jan  1 00:00:00: ml/trainer-0:4000 -> 192.0.2.9:443 to-stack FORWARDED (TCP Flags: SYN)\n"),
        ("tetragon", json.dumps([process_event()])),
        ("tetragon", bytes(range(256))),
    ],
    ids=["Hubble's", "Tetragon's", "compact text", "array", "binary"],
)
def test_a_foreign_file_is_refused(tmp_path, tool, content):
    with pytest.raises(GpuDebugError, match=f"is not a JSON export of {tool.capitalize()}"):
        read(tmp_path / "e", content, tool)
