"""--no-return-probes and the pod's annotation, up to the request that the agent gets."""

import contextlib
import json
import os
from concurrent.futures import ThreadPoolExecutor

import grpc
import msgspec
import pytest

from kubectl_gpudebug.agent.node import pod_wishes
from kubectl_gpudebug.agent.node.containers import Container, Names
from kubectl_gpudebug.agent.node.runtime_socket import socket_of
from kubectl_gpudebug.cluster.attach.pod_trace import aimed_at
from kubectl_gpudebug.cluster.client.objects import Pod
from kubectl_gpudebug.cluster.monitor.pods import _state
from kubectl_gpudebug.commands.option_groups import Probes
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.monitor import daemon
from kubectl_gpudebug.pod_annotation import RETURN_PROBES, why_no_return_probes
from kubectl_gpudebug.records.control import PROTOCOL, Hello, TraceRequest
from kubectl_gpudebug.records.framing import FrameDecoder
from kubectl_gpudebug.records.trace import Target, TraceEnd
from kubectl_gpudebug.session.client import REBUILD, Session
from kubectl_gpudebug.session.server import ClientLink
from tests.unit.in_process import gpu_debug
from tests.unit.test_manual import verbs
from tests.unit.test_verbose import START, Agent

OFF = TraceRequest(return_probes=False)


def pod_with(annotations=None, **status):
    fields = {"metadata": {"name": "p", "annotations": annotations or {}}, "spec": {"containers": [{"name": "main"}]}}
    return msgspec.convert(fields | {"status": status}, Pod)


def test_each_verb_that_probes_has_the_flag():
    flags = {verb: {flag for option in command.params for flag in option.opts} for verb, command in verbs().items()}
    probing = {verb for verb in flags if "--max-overhead" in flags[verb]}

    assert len(probing) == 5
    assert {verb for verb in flags if "--no-return-probes" in flags[verb]} == probing
    assert Probes().request(None).return_probes
    assert not Probes(no_return_probes=True).request(None).return_probes


@pytest.mark.parametrize(
    ("annotations", "said"),
    [
        ({"other": "false"}, None),
        ({RETURN_PROBES: " True"}, None),
        ({RETURN_PROBES: "False"}, "it has the annotation"),
        *(({RETURN_PROBES: value}, 'any value but "true"') for value in ("off", "flase", "", "1")),
        *(({key: "true"}, "is taken to mean") for key in ("gpu-debug/no-return-probes", "gpudebug.io/return_probe")),
    ],
)
def test_what_is_not_a_clear_yes_keeps_return_probes_off(annotations, said):
    pod = pod_with(annotations)

    assert aimed_at(TraceRequest(), pod, pod.spec.containers[0]).return_probes == (said is None)
    assert not aimed_at(OFF, pod, pod.spec.containers[0]).return_probes
    assert (said or "None") in str(why_no_return_probes(annotations))


def test_an_image_that_would_ignore_the_flag_is_sent_no_request():
    agent = Agent(Hello(PROTOCOL, "1", sends_log=True), START)
    with pytest.raises(GpuDebugError, match="too old to leave out return probes") as refusal:
        Session(agent, Target(pod="p"), OFF).__enter__()

    assert refusal.value.next_step == REBUILD
    assert [type(record) for record in agent.received] == [Hello]


def test_this_agent_is_sent_the_request():
    (agent_in, client_out), (client_in, agent_out) = os.pipe(), os.pipe()
    ClientLink(agent_in, agent_out)
    hello = next(FrameDecoder().feed(os.read(client_in, 1000)))
    os.close(client_out)
    agent = Agent(hello, START, TraceEnd("duration"))

    with Session(agent, Target(pod="p"), OFF):
        assert agent.received[1] == OFF


def test_the_monitors_flag_reaches_its_daemon():
    printed = gpu_debug("monitor", "manifest", "--image", "r.example/i:1", "--no-return-probes", "-o", "json").stdout
    (daemon_set,) = (each for each in json.loads(printed)["items"] if each["kind"] == "DaemonSet")
    arguments = daemon_set["spec"]["template"]["spec"]["containers"][0]["args"]

    assert daemon._parser().parse_args(arguments).no_return_probes


def test_a_monitor_image_that_lacks_a_flag_is_called_too_old():
    ended = {"exitCode": 2, "reason": "Error", "message": "daemon: error: unrecognized arguments: --no-return-probes\n"}
    pod = pod_with(containerStatuses=[{"name": "monitor", "state": {"terminated": ended}}])

    _, problem = _state(pod, "n", ready=False)

    assert problem.cause.endswith("its image is too old for --no-return-probes")
    assert REBUILD in problem.next_step


@pytest.mark.parametrize(
    ("command", "socket"),
    [
        ("/bin/containerd-shim-runc-v2 -namespace k8s.io -address /run/k3s/c.sock", "/run/k3s/c.sock"),
        ("containerd-shim-runc-v2 -address /var/run/containerd/c.sock", "/run/containerd/c.sock"),
        ("containerd-shim-runc-v2 -namespace moby -address /run/containerd/c.sock", "/run/cri-dockerd.sock"),
        ("/usr/libexec/crio/conmon -b /run/containers", "/run/crio/crio.sock"),
        ("python3 -address /tmp/mine.sock", None),
    ],
)
def test_the_runtimes_socket_follows_from_its_shim(command, socket):
    assert socket_of(command.split()) == socket


def _field(number, content):
    return bytes([number << 3 | 2, len(content)]) + content


@contextlib.contextmanager
def runtime(socket):
    """Of its two pods, "uid-shy" has the annotation."""

    def answer(request, _):
        annotation = _field(6, _field(1, RETURN_PROBES.encode()) + _field(2, b"false"))
        return _field(1, annotation if b"uid-shy" in request else b"")

    handlers = {"ListPodSandbox": grpc.unary_unary_rpc_method_handler(answer)}
    server = grpc.server(
        ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("runtime.v1.RuntimeService", handlers)]
    )
    server.add_insecure_port(f"unix:{socket}")
    server.start()
    try:
        yield
    finally:
        server.stop(0).wait()


def test_the_monitor_leaves_return_probes_off_until_the_runtime_answers(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)  # a socket's path must be short
    monkeypatch.setattr(pod_wishes, "runtime_socket", lambda _: "cri.sock")
    containers = [Container(name, Names("ml", name, f"uid-{name}", "main"), ()) for name in ("shy", "plain")]
    wishes = pod_wishes.PodWishes()

    def allowed_at(now_s):
        wishes.follow(containers, now_s)
        wishes._asking.join()
        return [wishes.allows_return_probes(each.id) for each in containers]

    assert wishes.allows_return_probes("plain") is None
    assert allowed_at(0) == [False, False]
    assert "no return probes on ml/plain/main until the runtime says" in caplog.text
    with runtime("cri.sock"):
        assert allowed_at(10) == [False, True]
    assert allowed_at(1000) == [False, True]
