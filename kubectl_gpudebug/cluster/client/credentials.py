"""A context's user as a TLS client and an Authorization header."""

import base64
import json
import logging
import os
import ssl
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import msgspec

from kubectl_gpudebug.cluster.client.kubeconfig import Cluster, Context, ExecPlugin
from kubectl_gpudebug.errors import GpuDebugError

LOG_IN = "Log in to the cluster again, and check with: kubectl auth whoami"
_RENEWAL_TIMEOUT_S = 60.0  # time for a login in the browser

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Credentials:
    tls: ssl.SSLContext
    authorization: str


class _Issued(msgspec.Struct, frozen=True, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""


class _ExecCredential(msgspec.Struct, frozen=True):
    status: _Issued


def load_credentials(context: Context, *, renewing: bool = False) -> Credentials:
    """Reads the files and runs the plugin anew. A renewal keeps off the terminal, which a live view may hold."""
    user = context.user
    try:
        issued = _run_plugin(user.exec, context.cluster, renewing) if user.exec else _Issued()
        certificate = issued.client_certificate_data.encode() or user.client_certificate_data
        key = issued.client_key_data.encode() or user.client_key_data
        tls = _trust(context.cluster)
        if certificate := certificate or _read(user.client_certificate):
            _present(tls, certificate + b"\n" + (key or _read(user.client_key)))
        return Credentials(tls, _authorization(context, issued))
    except (OSError, ValueError) as error:
        raise GpuDebugError(
            f'cannot load the credentials of context "{context.name}": {error}', "Check them with: kubectl config view"
        ) from error


def _read(path: str) -> bytes:
    return Path(path).read_bytes() if path else b""


def _trust(cluster: Cluster) -> ssl.SSLContext:
    # Not create_default_context: since Python 3.13 it rejects the CAs of many older clusters, which kubectl accepts.
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if cluster.insecure_skip_tls_verify:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    elif authority := cluster.certificate_authority_data or _read(cluster.certificate_authority):
        tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        tls.load_verify_locations(cadata=authority.decode("ascii", errors="ignore"))
    else:
        tls.load_default_certs()
    return tls


def _present(tls: ssl.SSLContext, certificate_and_key: bytes) -> None:
    # The ssl module loads a key only from a file. This one is private and lasts for the call.
    with tempfile.NamedTemporaryFile() as file:
        file.write(certificate_and_key)
        file.flush()
        tls.load_cert_chain(file.name)


def _authorization(context: Context, issued: _Issued) -> str:
    user = context.user
    if token := _read(user.token_file).decode().strip() or user.token or issued.token:
        return f"Bearer {token}"
    if user.auth_provider:
        return _ask_auth_provider(context)
    return basic_authorization(user.username, user.password) if user.username else ""


def basic_authorization(username: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{username}:{password}".encode()).decode()


def _ask_auth_provider(context: Context) -> str:
    from kubernetes import client, config

    settings = client.Configuration()
    paths = os.pathsep.join(map(str, context.files))
    try:
        config.load_kube_config(paths, context.name, settings)  # type: ignore[no-untyped-call]
    except Exception as error:  # its providers raise whatever their own libraries do
        raise GpuDebugError(f'the auth provider of context "{context.name}" failed: {error}', LOG_IN) from error
    return str(next(iter(settings.api_key.values()), ""))


def _run_plugin(plugin: ExecPlugin, cluster: Cluster, renewing: bool) -> _Issued:
    on_terminal = sys.stdin is not None and sys.stdin.isatty()
    interactive = on_terminal and not renewing and plugin.interactive_mode != "Never"
    spec: dict[str, object] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = msgspec.to_builtins(cluster)
    info = json.dumps({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec})
    _log.debug("running the credential plugin %s", plugin.command)  # its arguments may hold secrets
    try:
        printed = subprocess.run(
            [plugin.command, *plugin.args],
            env=os.environ | {each.name: each.value for each in plugin.env} | {"KUBERNETES_EXEC_INFO": info},
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE if renewing else None,
            timeout=_RENEWAL_TIMEOUT_S if renewing else None,
            check=True,
        ).stdout
        return msgspec.json.decode(printed, type=_ExecCredential).status
    except FileNotFoundError as error:
        raise GpuDebugError(
            f'the kubeconfig\'s credential plugin "{plugin.command}" is not installed',
            plugin.install_hint or "Install it, or put it on PATH.",
        ) from error
    except subprocess.CalledProcessError as error:
        said = (error.stderr or b"")[-300:].decode(errors="replace").strip()
        cause = f'the credential plugin "{plugin.command}" exited with code {error.returncode}'
        raise GpuDebugError(f"{cause}: {said}" if said else cause, LOG_IN) from error
    except subprocess.TimeoutExpired as error:
        raise GpuDebugError(
            f'the credential plugin "{plugin.command}" renewed nothing within {error.timeout:g} s', LOG_IN
        ) from error
    except msgspec.DecodeError as error:
        raise GpuDebugError(
            f'the credential plugin "{plugin.command}" printed no credential: {error}', LOG_IN
        ) from error
