import json
import os
import sys

import pytest
import yaml

from kubectl_gpudebug.cluster.client.connection import proxy_from_environment
from kubectl_gpudebug.cluster.client.credentials import load_credentials
from kubectl_gpudebug.cluster.client.kubeconfig import ClusterFlags, load_context
from kubectl_gpudebug.errors import GpuDebugError


@pytest.fixture(autouse=True)
def _no_ambient_cluster(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("KUBECONFIG", "KUBERNETES_SERVICE_HOST"):
        monkeypatch.delenv(name, raising=False)


def write_config(path, name="a", user=None, namespace=None):
    path.parent.mkdir(exist_ok=True)
    config = {
        "current-context": name,
        "clusters": [{"name": "cluster", "cluster": {"server": f"https://{name}.invalid"}}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": "cluster", "user": name, "namespace": namespace}}],
    }
    path.write_text(yaml.safe_dump(config))
    return path


def authorization(path):
    return load_credentials(load_context(ClusterFlags(kubeconfig=path))).authorization


def plugin(code):
    command = {"command": sys.executable, "args": ["-c", code], "env": [{"name": "WHO", "value": "me"}]}
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", **command}}


def test_the_first_file_in_kubeconfig_wins_and_missing_files_are_skipped(tmp_path, monkeypatch):
    paths = [tmp_path / "absent", write_config(tmp_path / "1", "a"), write_config(tmp_path / "2", "b", namespace="ml")]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, paths)))
    assert load_context(ClusterFlags()).name == "a"
    second = load_context(ClusterFlags(context="b"))
    assert (second.cluster.server, second.namespace) == ("https://a.invalid", "ml")


def test_flags_override_the_file(tmp_path):
    write_config(tmp_path / ".kube" / "config", user={"as": "bot"}, namespace="ml")
    assert load_context(ClusterFlags()).user.as_user == "bot"
    context = load_context(ClusterFlags(namespace="prod", as_user="me"))
    assert (context.namespace, context.user.as_user) == ("prod", "me")


def test_a_file_with_a_bom_crlf_and_comments_is_read(tmp_path):
    path = write_config(tmp_path / "config")
    path.write_bytes(b"\xef\xbb\xbf# mine\r\n" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert load_context(ClusterFlags(kubeconfig=path)).namespace == "default"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "sets no current context"),
        ("current-context: x", 'no context "x"'),
        ("{", "not a valid kubeconfig"),
        ("clusters: 3", r"\$.clusters"),
        ("{current-context: x, contexts: [{name: x, context: {cluster: y}}]}", 'no server for cluster "y"'),
    ],
)
def test_a_broken_file_is_refused_with_what_is_wrong(tmp_path, text, cause):
    (tmp_path / "config").write_text(text)
    with pytest.raises(GpuDebugError, match=cause):
        load_context(ClusterFlags(kubeconfig=tmp_path / "config"))


def test_paths_are_relative_to_their_file(tmp_path):
    path = write_config(tmp_path / "sub" / "config", user={"tokenFile": "token"})
    (tmp_path / "sub" / "token").write_text("secret\n")
    assert authorization(path) == "Bearer secret"


def test_a_credential_plugin_gets_its_environment_and_supplies_the_token(tmp_path):
    code = (
        "import json, os; kind = json.loads(os.environ['KUBERNETES_EXEC_INFO'])['kind'];"
        "print(json.dumps({'status': {'token': os.environ['WHO'] + kind}}))"
    )
    assert authorization(write_config(tmp_path / "config", user=plugin(code))) == "Bearer meExecCredential"


@pytest.mark.parametrize(
    ("user", "cause"),
    [
        (plugin("exit(7)"), "exited with code 7"),
        (plugin(f"print({json.dumps('hello')})"), "printed no credential"),
        ({"exec": {"apiVersion": "v1", "command": "no-such-plugin"}}, "is not installed"),
        ({"client-certificate": "absent.crt"}, "absent.crt"),
    ],
)
def test_credentials_that_cannot_be_had_are_an_error(tmp_path, user, cause):
    with pytest.raises(GpuDebugError, match=cause):
        authorization(write_config(tmp_path / "config", user=user))


def test_an_oidc_auth_provider_supplies_its_token(tmp_path):
    user = {"auth-provider": {"name": "oidc", "config": {"id-token": "e30.e30.e30"}}}
    assert authorization(write_config(tmp_path / "config", user=user)) == "Bearer e30.e30.e30"


@pytest.mark.parametrize(
    ("host", "proxied"),
    [("127.0.0.1", False), ("10.2.3.4", False), ("api.corp.test", False), ("xcorp.test", True), ("192.0.2.1", True)],
)
def test_no_proxy_covers_loopback_ranges_and_domains(monkeypatch, host, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.invalid")
    monkeypatch.setenv("NO_PROXY", "10.0.0.0/8, .corp.test")
    assert bool(proxy_from_environment("https", host)) is proxied
