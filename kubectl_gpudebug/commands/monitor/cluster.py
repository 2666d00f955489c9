"""The verbs of `monitor` that speak to a cluster."""

import contextlib
import sys

from kubectl_gpudebug.cluster.client.api import Api, ApiError
from kubectl_gpudebug.cluster.client.kubeconfig import ClusterFlags, load_context
from kubectl_gpudebug.cluster.monitor.install import install
from kubectl_gpudebug.cluster.monitor.status import await_ready, find_monitors, namespaces_with_monitors, survey
from kubectl_gpudebug.cluster.monitor.uninstall import await_removal, plan_removal, remove
from kubectl_gpudebug.commands.options import TextOrJson
from kubectl_gpudebug.commands.progress import StderrProgress, say
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.monitor.installed import Monitor
from kubectl_gpudebug.monitor.manifest.settings import DEFAULT_NAMESPACE, Settings
from kubectl_gpudebug.text.units import counted
from kubectl_gpudebug.views.monitor_status import NO_NODE, missed_nodes, print_json, print_text


def connect(cluster: ClusterFlags) -> Api:
    return Api(load_context(cluster))


def run_install(api: Api, settings: Settings, *, dry_run: bool, wait_s: float | None) -> None:
    progress = StderrProgress()
    everywhere = _visible_namespaces(api)
    if others := [namespace for namespace in everywhere if namespace != settings.namespace]:
        progress.warn(
            f"a monitor is also installed in {', '.join(others)}. "
            "A pod that two monitors trace pays for both, and is counted twice in sums."
        )
    print(*install(api, settings, progress.warn, dry_run=dry_run), sep="\n", flush=True)
    if dry_run or wait_s is None:
        return

    stays = f"The monitor stays installed. To remove it: kubectl gpu-debug monitor uninstall -n {settings.namespace}"
    try:
        with progress.waiting("Waiting for the monitor's pods"):
            monitor = await_ready(api, settings.namespace, wait_s)
    except GpuDebugError as error:
        raise GpuDebugError(error.cause, f"{error.next_step}\n{stays}") from error
    except KeyboardInterrupt:
        raise GpuDebugError("interrupted while the monitor's pods were starting", stays) from None
    missed = ""
    with contextlib.suppress(ApiError):  # another monitor, whose pods we may not list, may cover any node
        missed = missed_nodes(survey(api, find_monitors(api, None) if others else [monitor]))
    for warning in filter(None, ("" if monitor.desired else NO_NODE, missed)):
        progress.warn(warning)
    if monitor.desired:
        nodes = counted(monitor.desired, "node")
        say(f"The monitor is ready on {nodes}. See what it sees with: kubectl gpu-debug top -A")


def run_status(api: Api, namespace: str | None, output: TextOrJson) -> bool:
    """Returns whether all is well."""
    found = survey(api, find_monitors(api, namespace) if namespace else _visible_monitors(api))
    if output is TextOrJson.json:
        print_json(found, sys.stdout)
    elif found.monitors:
        print_text(found, sys.stdout)
    if not found.monitors:
        where = f'namespace "{namespace}"' if namespace else "this cluster"
        raise GpuDebugError(f"no monitor is installed in {where}", "Install it with: kubectl gpu-debug monitor install")
    return all(monitor.healthy for monitor in found.monitors)


def run_uninstall(api: Api, namespace: str | None, *, dry_run: bool, wait_s: float | None) -> None:
    if namespace is None:
        namespace, *others = _visible_namespaces(api) or [DEFAULT_NAMESPACE]
        if others:
            choices = ", ".join([namespace, *others])
            raise GpuDebugError("several monitors are installed", f"Choose one with -n: {choices}")
    parts = plan_removal(api, namespace, say)
    if not parts:
        say(f'No monitor is installed in namespace "{namespace}".')
    for part in parts:
        if not dry_run:
            remove(api, part)
        print(f"{part} deleted" + (" (dry run)" if dry_run else ""), flush=True)
    if parts and not dry_run and wait_s is not None:
        with StderrProgress().waiting("Waiting until they are gone"):
            await_removal(api, parts, wait_s)


def _visible_namespaces(api: Api) -> list[str]:
    with contextlib.suppress(ApiError):
        return namespaces_with_monitors(api)
    return []


def _visible_monitors(api: Api) -> list[Monitor]:
    try:
        return find_monitors(api, None)
    except ApiError as error:
        if error.status != 403:
            raise
        with contextlib.suppress(ApiError):
            if found := find_monitors(api, DEFAULT_NAMESPACE):
                return found
        raise GpuDebugError(error.cause, "Name the monitor's namespace with -n.") from error
