"""Whether a process is a server whose pauses are waits for requests. A listening port alone never shows that."""

import re
from collections.abc import Sequence

from kubectl_gpudebug.analysis.causes.stack_meaning import share_pct
from kubectl_gpudebug.analysis.model.queries import main_thread, origin_of
from kubectl_gpudebug.analysis.model.stacks import Site
from kubectl_gpudebug.analysis.model.summary import ProcessSummary

LEAST_SAMPLES = 5
LEAST_SHARE_PCT = 30.0
MOST_READ_BYTES = 64 << 10
MOST_UPLOAD_BYTES = 1 << 20

_SERVERS = re.compile(
    r"(?i)\b(?:vllm|sglang)(?:::| serve\b|\.entrypoints|\.launch_server)|\btrtllm-serve|\btext-generation-server"
    r"|\b(?:tritonserver|llama-server|ollama|uvicorn|gunicorn|model_service_worker|tensorflow_model_server)\b"
)
_TRAINING_KERNELS = re.compile(r"(?i)backward|_bwd|[dw]grad|adam|multi_tensor_apply|\bsgd")
_SOCKET_WAITS = re.compile(r"poll|select|accept")


def listening_ports(process: ProcessSummary) -> tuple[int, ...] | None:
    return origin_of(process).listening_ports


def is_known_server(process: ProcessSummary) -> bool:
    return bool(_SERVERS.search(process.command or ""))


def waits_for_requests(process: ProcessSummary, sites: Sequence[Site]) -> bool:
    """`sites` are where its thread was during the pauses."""
    if share_pct(sites, "input") >= LEAST_SHARE_PCT or _trains(process):
        return False
    if share_pct(sites, "requests") >= LEAST_SHARE_PCT:
        return True
    known_server = is_known_server(process)
    # A distributed job listens too, for its peers.
    may_serve = known_server or (bool(listening_ports(process)) and process.rank is None)
    if not may_serve:
        return False
    thread = main_thread(process)
    on_a_socket = bool(thread and _SOCKET_WAITS.search(thread.usual_wait_channel or ""))
    has_workers = bool(process.host and process.host.workers)
    if sum(site.samples for site in sites) >= LEAST_SAMPLES:
        # Either its own loop sleeps on a socket, or a thread that serves waits for the one that listens.
        if share_pct(sites, "lock") >= LEAST_SHARE_PCT:
            return known_server or (on_a_socket and not has_workers)
        return on_a_socket and not has_workers and (not process.calls or decodes(process))
    return known_server or decodes(process) or not (process.calls or has_workers)


def _trains(process: ProcessSummary) -> bool:
    return any(kernel.named and _TRAINING_KERNELS.search(kernel.name[:500]) for kernel in (process.kernels or ())[:50])


def decodes(process: ProcessSummary) -> bool:
    """It replays graphs, takes little in, and reads a few tokens back each time."""
    graphs = sum(call.count for call in process.calls or () if call.operation == "graph")
    sizes = {copy.direction: copy.bytes / copy.count for copy in process.copies or () if copy.count}
    small_uploads = sizes.get("HtoD", 0) <= MOST_UPLOAD_BYTES
    return graphs > 0 and small_uploads and 0 < sizes.get("DtoH", 0) <= MOST_READ_BYTES
