"""Kubeconfigs as people have them, against the real API server."""

import base64
import contextlib
import json
import os
import signal
import socket
from urllib.parse import urlsplit

import pytest
import yaml

from tests.bed.host import wait_for
from tests.bed.pods import SLEEP
from tests.cluster.attaching import counts, cue, exit_once_counted, finish, simulator_counts, start_cued_pod, tracing
from tests.cluster.proxies import proxy_to
from tests.cluster.terminal import on_a_terminal
from tests.cluster.test_via_node import await_gone

# As with aws and kubelogin, a relative path, arguments and an environment.
_PLUGIN = """#!/bin/sh
echo "$KUBERNETES_EXEC_INFO" >> "$1/runs.$WHO"
echo "chatter from the plugin" >&2
printf '{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "%s"}}' \
    "$(cat "$1/token")"
"""


def admin_config(cluster):
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    return config["clusters"][0]["cluster"], config["users"][0]["user"]


def write_files(folder, cluster, user, namespace):
    """KUBECONFIG for a context, a cluster and a user that are each in a file of their own."""
    context = {"name": "work", "context": {"cluster": "c", "user": "u", "namespace": namespace.name}}
    parts = {
        "context": {"current-context": "work", "contexts": [context]},
        "cluster": {"current-context": "other", "clusters": [{"name": "c", "cluster": cluster}]},
        "user": {"users": [{"name": "u", "user": user}]},
    }
    folder.mkdir(exist_ok=True)
    for name, part in parts.items():
        (folder / name).write_text(yaml.safe_dump({"apiVersion": "v1", "kind": "Config", **part}))
    return {"KUBECONFIG": os.pathsep.join(str(folder / name) for name in ("missing", *parts))}


@contextlib.contextmanager
def behind_a_proxy(cluster, scheme, folder):
    """The proxy, and a cluster whose own address refuses connections, so that nothing can go round it."""
    real, _ = admin_config(cluster)
    server = urlsplit(real["server"])
    with socket.socket() as closed, proxy_to((server.hostname, server.port), scheme, folder) as proxy:
        closed.bind(("127.0.0.1", 0))
        authorities = base64.b64decode(real["certificate-authority-data"]) + proxy.certificate
        yield (
            proxy,
            {
                "server": f"https://localhost:{closed.getsockname()[1]}",
                "tls-server-name": server.hostname,
                "certificate-authority-data": base64.b64encode(authorities).decode(),
                "proxy-url": proxy.url,
            },
        )


def test_each_kind_of_proxy_carries_a_trace_and_top_in_the_contexts_namespace(cluster, namespace, tmp_path):
    pod = namespace.start_pod()
    for scheme in ("http", "https", "socks5"):
        with behind_a_proxy(cluster, scheme, tmp_path) as (proxy, proxied):
            env = write_files(tmp_path, proxied, admin_config(cluster)[1], namespace)
            traced = cluster.plugin("attach", pod.name, "--duration", "1", "-o", "json", env=env, check=True)
            assert counts(json.loads(traced.stdout))["cuLaunchKernel"] > 0
            shown = cluster.plugin("top", "-o", "json", env=env, check=True)
            assert [each["name"] for each in json.loads(shown.stdout)["pods"]] == [pod.name]
            assert set(proxy.asked) == {proxied["server"].removeprefix("https://")}

            wrong = proxied | {"proxy-url": proxy.url.replace("p%40ss", "mistyped")}
            refused = cluster.plugin("top", env=write_files(tmp_path, wrong, {}, namespace))
            assert refused.returncode == 1
            assert "through the proxy 127.0.0.1:" in refused.stderr
            assert "mistyped" not in refused.stderr


def test_top_reads_as_the_impersonated_user_and_groups(namespace):
    namespace.kubectl("create", "rolebinding", "sre", "--clusterrole=cluster-admin", "--group=sre")
    wait_for(lambda: namespace.plugin("top", "--as", "ann", "--as-group", "sre").returncode == 0, "the right to apply")
    refused = namespace.plugin("top", "--as", "ann")
    assert refused.returncode == 1
    assert "pods" in refused.stderr


@pytest.fixture
def issue_token(cluster, namespace, tmp_path):
    """Gives the plugin a new token, which the server accepts for as long as the secret of that name exists."""
    account = f"--serviceaccount={namespace.name}:default"
    cluster.kubectl("create", "clusterrolebinding", namespace.name, "--clusterrole=cluster-admin", account)

    def issue(secret):
        namespace.kubectl("create", "secret", "generic", secret)
        bound = ("--bound-object-kind=Secret", f"--bound-object-name={secret}")
        token = namespace.kubectl("create", "token", "default", *bound).stdout.strip()
        (tmp_path / "token").write_text(token)
        return token

    yield issue
    cluster.kubectl("delete", "clusterrolebinding", namespace.name)


def test_a_token_that_expires_is_renewed_in_live_top_and_for_the_end_of_a_trace(
    cluster, namespace, issue_token, tmp_path
):
    direct, _ = admin_config(cluster)
    (tmp_path / "login").write_text(_PLUGIN)
    (tmp_path / "login").chmod(0o755)

    def logging_in(who, server=direct):
        plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "../login", "args": [str(tmp_path)]}
        plugin["env"] = [{"name": "WHO", "value": who}]
        return write_files(tmp_path / who, server, {"exec": plugin}, namespace)

    def interactive_runs(who):
        return [json.loads(line)["spec"]["interactive"] for line in (tmp_path / f"runs.{who}").read_text().splitlines()]

    old = write_files(tmp_path / "old", direct, {"token": issue_token("first")}, namespace)
    inside, outside = (start_cued_pod(namespace, name, shared_gpu=True) for name in ("inside", "outside"))
    with (
        behind_a_proxy(cluster, "http", tmp_path) as (proxy, proxied),
        tracing(inside, output="ndjson", env=logging_in("pod")) as in_pod,
        tracing(outside, "--via", "node", env=logging_in("node")) as from_node,
        on_a_terminal(namespace, "top", env=logging_in("top", proxied)) as terminal,
    ):
        terminal.sees("outside")
        issue_token("second")
        namespace.kubectl("delete", "secret", "first")
        wait_for(lambda: "401" in namespace.plugin("top", env=old).stderr, "the token to be refused", interval_s=2)

        terminal.type("")
        proxy.drop_connections()  # as when the server ends a watch
        namespace.start_pod("later", SLEEP, shared_gpu=True, wait=False)
        terminal.sees("later")
        assert "chatter" not in terminal.drawn()

        truth = simulator_counts(cue(inside))
        summary = exit_once_counted(inside, in_pod, truth)
        assert (counts(summary), in_pod.wait()) == (truth, 0)
        assert "code 3" in summary["end"]["detail"]

        assert "Deleted job" in finish(from_node, signal.SIGINT)[1]
    await_gone(namespace)
    assert [interactive_runs(who) for who in ("pod", "node", "top")] == [[False, False], [False, False], [True, False]]
