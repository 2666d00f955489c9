"""Small files that would take minutes or gigabytes to read, and large real ones that must still open."""

import gzip
import json

import pytest

from kubectl_gpudebug import input_file
from kubectl_gpudebug.cluster.client.kubeconfig import ClusterFlags, load_context
from kubectl_gpudebug.commands.files import event_stream
from kubectl_gpudebug.commands.files.baseline import read_baseline
from kubectl_gpudebug.config import Config
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.profiles.chrome_json import read_pieces
from kubectl_gpudebug.yaml_file import read_yaml
from tests.unit.test_pod_events import CURL, flow, lines, process_event, read

READERS = {
    "kubeconfig": lambda path: load_context(ClusterFlags(kubeconfig=path)),
    "config": lambda path: read_yaml(path, Config, "a config file"),
    "baseline": read_baseline,
}


def chain(first, link, length):
    """Each anchor holds aliases of the one before it, which stands in `link` as @."""
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} {link.replace('@', f'*a{n}')}\n" for n in range(length))


HOSTILE_YAML = {
    "aliases": (chain("[x]", "[@,@,@,@,@,@,@,@,@]", 6), "aliases expand to more than"),
    "merges": (chain("{x: 1}", "{<<: [@,@,@,@,@,@,@,@,@]}", 6), "aliases expand to more than"),
    "long text": (chain("x" * 10_000, f"[{'@,' * 100}]", 2), "aliases expand to more than 64 MiB"),
    "recursion": ("a: &a [*a]", "an alias is inside the value that it names"),
    "nesting": ("a: " + "[" * 900 + "]" * 900, "nested more than 64 deep"),
    "nesting by aliases": (chain("[x]", "[@]", 600), "nested more than 64 deep"),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("kind", HOSTILE_YAML)
def test_yaml_that_would_explode_is_refused_with_its_line(tmp_path, reader, kind):
    text, cause = HOSTILE_YAML[kind]
    (path := tmp_path / "file").write_text(text)

    with pytest.raises(GpuDebugError, match=rf"file, line \d+: .*{cause}"):
        READERS[reader](path)


def test_ordinary_anchors_and_merges_work(tmp_path):
    clusters = "".join(f"- {{name: c{n}, cluster: {{<<: *shared, server: 'https://c{n}'}}}}\n" for n in range(500))
    (path := tmp_path / "file").write_text(
        f"shared: &shared {{tls-server-name: api}}\nclusters:\n{clusters}"
        "current-context: &name c7\ncontexts: [{name: *name, context: {cluster: *name}}]"
    )
    cluster = READERS["kubeconfig"](path).cluster
    assert (cluster.server, cluster.tls_server_name) == ("https://c7", "api")

    path.write_text("version: 1\nprograms: &both [a]\nkernels: *both")
    assert read_baseline(path).kernels == ("a",)


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(event_stream, "_ALLOWANCE", 100_000)
    monkeypatch.setattr(input_file, "_ANY_EXPANSION_BYTES", 100_000)


EVENTS = {"tetragon": process_event(), "hubble": {"flow": flow()}}


@pytest.mark.parametrize("tool", EVENTS)
@pytest.mark.parametrize(
    "filler", ["\n", " ", " \r\n", "x\n", "x", "{}\n", "{\n", "{\n" + "\n" * 999 + "}\n"], ids=ascii
)
def test_an_export_is_read_only_while_it_is_mostly_events(tmp_path, small_limits, tool, filler):
    junk = filler * (3_000_000 // len(filler))
    with pytest.raises(GpuDebugError, match="is not a JSON export"):
        read(tmp_path / "export", junk, tool)

    sightings, gaps = read(tmp_path / "export", lines(*[EVENTS[tool]] * 60) + junk, tool)
    assert sightings.programs or sightings.flows
    assert "could not be read to its end (it is mostly blank lines" in gaps


def test_a_gzipped_file_may_expand_only_so_far(tmp_path, small_limits):
    _, gaps = read(
        tmp_path / "export", gzip.compress(lines(process_event(pod="other", pad="x" * 999)).encode() * 60_000)
    )
    assert "unpacks to over 200 times its size" in gaps

    (tmp_path / "trace").write_bytes(gzip.compress(b'{"traceEvents": [' + b'{"ph": "X"},' * 4_000_000 + b"{}]}"))
    with pytest.raises(GpuDebugError, match="unpacks to over 200 times its size"):
        list(read_pieces(tmp_path / "trace"))


@pytest.mark.parametrize("indent", [None, 1])
def test_an_export_far_beyond_those_limits_is_read_if_it_holds_events(tmp_path, small_limits, indent):
    events = [*(process_event(pod=f"other-{n**5}") for n in range(3000)), process_event()]
    text = "".join(f"{json.dumps(event, indent=indent)}\n\n" for event in events)

    sightings, gaps = read(tmp_path / "export", gzip.compress(text.encode()))

    assert sightings.programs == (CURL,)
    assert "export" not in gaps
