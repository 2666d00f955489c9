"""Kubeconfig files, found and merged by kubectl's rules.

The `kubernetes` package takes half a second to import, lets the last file's current context win where kubectl takes
the first, and only logs a credential plugin's failure. So it serves only the auth providers in `credentials`.
"""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import yaml
from msgspec.structs import replace

from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.yaml_limits import check_limits

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_CHECK = "Check it with: kubectl config view"
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_MAX_BYTES = 64 << 20
_MAX_VALUES = 500_000  # a context with its cluster and user takes about 50

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ClusterFlags:
    """The kubectl flags that choose a cluster and an identity."""

    namespace: str | None = None
    context: str | None = None
    kubeconfig: Path | None = None
    as_user: str | None = None
    as_groups: tuple[str, ...] = ()


class _Section(msgspec.Struct, frozen=True, rename="kebab", omit_defaults=True):
    pass


class Cluster(_Section, frozen=True):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: bytes = b""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""


class EnvVar(_Section, frozen=True):
    name: str
    value: str = ""


class ExecPlugin(_Section, frozen=True, rename="camel"):
    command: str
    api_version: str
    args: tuple[str, ...] = ()
    env: tuple[EnvVar, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = "IfAvailable"


class User(_Section, frozen=True):
    client_certificate: str = ""
    client_certificate_data: bytes = b""
    client_key: str = ""
    client_key_data: bytes = b""
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    exec: ExecPlugin | None = None
    auth_provider: dict[str, Any] | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_groups: tuple[str, ...] = ()


class _Context(_Section, frozen=True):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Entry(_Section, frozen=True):
    name: str
    cluster: Cluster = Cluster()
    user: User = User()
    context: _Context = _Context()


class _File(_Section, frozen=True):
    current_context: str = ""
    clusters: tuple[_Entry, ...] = ()
    users: tuple[_Entry, ...] = ()
    contexts: tuple[_Entry, ...] = ()


@dataclass(frozen=True)
class Context:
    """One context, with the flags applied and its paths made absolute."""

    name: str
    cluster: Cluster
    user: User
    namespace: str
    files: tuple[Path, ...] = ()


def load_context(flags: ClusterFlags) -> Context:
    candidates = _candidates(flags)
    if found := tuple(path for path in candidates if os.path.exists(path)):
        context = _merge(found, flags.context)
    elif not flags.kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ and os.path.exists(_SERVICE_ACCOUNT):
        context = _in_cluster()
    else:
        raise GpuDebugError(
            f"there is no kubeconfig at {' or '.join(map(str, candidates))}",
            "Name one with --kubeconfig or KUBECONFIG.",
        )
    user = replace(
        context.user,
        as_user=flags.as_user or context.user.as_user,
        as_groups=flags.as_groups or context.user.as_groups,
    )
    namespace = flags.namespace or context.namespace or "default"
    _log.debug(
        'kubeconfig %s: context "%s", server %s, namespace "%s"%s',
        ", ".join(map(str, found)) or "of the service account",
        context.name,
        context.cluster.server.rpartition("@")[2],
        namespace,
        f', as "{user.as_user}"' if user.as_user else "",
    )
    return Context(context.name, context.cluster, user, namespace, found)


def context_names(flags: ClusterFlags) -> list[str]:
    return sorted({entry.name for path in _candidates(flags) if os.path.exists(path) for entry in _read(path).contexts})


def _candidates(flags: ClusterFlags) -> list[Path]:
    listed = [Path(path) for path in os.environ.get("KUBECONFIG", "").split(os.pathsep) if path]
    return [flags.kubeconfig] if flags.kubeconfig else listed or [Path.home() / ".kube" / "config"]


def _merge(paths: tuple[Path, ...], wanted: str | None) -> Context:
    # Last to first, so that the first file to define a name wins.
    files = [(path.absolute().parent, _read(path)) for path in reversed(paths)]
    contexts = {entry.name: entry.context for _, file in files for entry in file.contexts}
    clusters = {entry.name: _rooted_cluster(entry.cluster, home) for home, file in files for entry in file.clusters}
    users = {entry.name: _rooted_user(entry.user, home) for home, file in files for entry in file.users}

    name = wanted or next((file.current_context for _, file in reversed(files) if file.current_context), "")
    if name not in contexts:
        raise GpuDebugError(
            f'the kubeconfig has no context "{name}"' if name else "the kubeconfig sets no current context",
            f"Choose one with --context: {', '.join(sorted(contexts))}" if contexts else _CHECK,
        )
    context = contexts[name]
    if not clusters.get(context.cluster, Cluster()).server:
        raise GpuDebugError(f'the kubeconfig gives no server for cluster "{context.cluster}"', _CHECK)
    return Context(name, clusters[context.cluster], users.get(context.user, User()), context.namespace)


def _read(path: Path) -> _File:
    try:
        with path.open("rb") as file:
            text = file.read(_MAX_BYTES + 1)
        if len(text) > _MAX_BYTES:
            raise GpuDebugError(f"{path} is over {_MAX_BYTES >> 20} MiB, too large for a kubeconfig", "Check the path.")
        check_limits(path, text, _LOADER, _MAX_VALUES)
        return msgspec.convert(_without_nulls(yaml.load(text, _LOADER) or {}), _File)
    except OSError as error:
        raise GpuDebugError(f"cannot read the kubeconfig {path}: {error.strerror}", _CHECK) from error
    except (yaml.YAMLError, msgspec.ValidationError, ValueError) as error:  # the last from a date such as 2030-13-01
        raise GpuDebugError(f"{path} is not a valid kubeconfig: {error}", _CHECK) from error


def _without_nulls(node: object) -> object:
    """kubectl writes an empty list as `null`."""
    if isinstance(node, dict):
        return {key: _without_nulls(value) for key, value in node.items() if value is not None}
    if isinstance(node, list):
        return [_without_nulls(item) for item in node]
    return node


def _rooted(path: str, home: Path) -> str:
    return path and str(home / path)


def _rooted_cluster(cluster: Cluster, home: Path) -> Cluster:
    return replace(cluster, certificate_authority=_rooted(cluster.certificate_authority, home))


def _rooted_user(user: User, home: Path) -> User:
    plugin = user.exec
    if plugin and os.sep in plugin.command:
        plugin = replace(plugin, command=_rooted(plugin.command, home))
    return replace(
        user,
        client_certificate=_rooted(user.client_certificate, home),
        client_key=_rooted(user.client_key, home),
        token_file=_rooted(user.token_file, home),
        exec=plugin,
    )


def _in_cluster() -> Context:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return Context(
        "in-cluster",
        Cluster(server, certificate_authority=str(_SERVICE_ACCOUNT / "ca.crt")),
        User(token_file=str(_SERVICE_ACCOUNT / "token")),
        (_SERVICE_ACCOUNT / "namespace").read_text().strip(),
    )
