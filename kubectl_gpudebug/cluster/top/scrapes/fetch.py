"""Fetches one scrape: from a pod through the API server's proxy, or from a file or URL that the user names."""

import http.client
import logging
import time
import urllib.error
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from kubectl_gpudebug.analysis.fleet.readings import Readings, Scrape
from kubectl_gpudebug.cluster.client.api import ApiError
from kubectl_gpudebug.cluster.client.credentials import basic_authorization
from kubectl_gpudebug.cluster.top.reader import BadAnswer, Reader, read_body
from kubectl_gpudebug.cluster.top.scrapes.dcgm import COLLECTION_INTERVAL_S, read_dcgm
from kubectl_gpudebug.cluster.top.scrapes.exporters import Exporter
from kubectl_gpudebug.cluster.top.scrapes.monitor import read_monitor
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.input_file import READ_ERRORS, open_text

CONCURRENCY = 32
TIMEOUT_S = 4.0
_NODE_LIMIT_BYTES = 8 << 20
_MOST_ROWS_OF_A_NODE = 2048
_NAMED_TIMEOUT_S = 15.0
_NAMED_LIMIT_BYTES = 256 << 20
_SAVE_ONE = "Give what dcgm-exporter serves at /metrics, as saved by: curl -o scrape.txt http://EXPORTER:9400/metrics"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Failure:
    id: str
    """That of the note which will tell of it."""
    detail: str


def scrape_pod(reader: Reader, exporter: Exporter) -> Scrape | Failure:
    asked_s = time.monotonic()
    try:
        text = reader.fetch(exporter.path, {}, TIMEOUT_S, _NODE_LIMIT_BYTES).decode(errors="replace")
    except ApiError as error:
        return Failure("proxy-forbidden" if error.status == 403 else "unreachable", error.message[:300])
    except BadAnswer as error:
        _log.debug("scrape of %s: %s", exporter.path, error)
        return Failure("bad-scrape", str(error))
    except TimeoutError:
        return Failure("unreachable", f"no answer within {TIMEOUT_S:g} s")
    except (OSError, http.client.HTTPException, GpuDebugError) as error:
        return Failure("unreachable", str(error)[:300])
    readings = read_monitor(text) if exporter.source == "monitor" else read_dcgm(text)
    if readings is None or (exporter.source == "dcgm" and not readings.devices):
        return Failure("bad-scrape", "its answer held none of the expected metrics")
    if max(len(readings.devices), len(readings.pods)) > _MOST_ROWS_OF_A_NODE:
        return Failure("bad-scrape", "it told of more GPUs or pods than a node can have")
    return Scrape(exporter.source, exporter.node, readings, asked_s - exporter.collection_interval_s, exporter.stray)


def scrape_named(place: str) -> Scrape:
    if place.lower().startswith(("http://", "https://")):
        measured_s = time.monotonic() - COLLECTION_INTERVAL_S
        scheme, _, rest = place.partition("://")
        address, slash, path = rest.partition("/")
        shown = f"{scheme}://{address.rpartition('@')[2]}{slash}{path}"
        return Scrape("dcgm", None, _with_devices(_download(place, shown), shown), measured_s)
    return Scrape("dcgm", None, _with_devices(_read(Path(place)), place), None)


def _with_devices(text: str, place: str) -> Readings:
    readings = read_dcgm(text)
    if not readings.devices:
        raise GpuDebugError(f"{place} holds no DCGM_FI_ metrics of a GPU", _SAVE_ONE)
    return readings


def _read(path: Path) -> str:
    with open_text(path, errors="replace") as file:
        try:
            text = file.read(_NAMED_LIMIT_BYTES + 1)
        except READ_ERRORS as error:
            raise GpuDebugError(f"cannot read {path}: {error}", "Copy it again from where it was made.") from error
    if len(text) > _NAMED_LIMIT_BYTES:
        raise GpuDebugError(f"{path} is larger than {_NAMED_LIMIT_BYTES >> 20} MiB", _SAVE_ONE)
    return text + "\n"


def _download(url: str, shown: str) -> str:
    _log.debug("downloading %s", shown.partition("?")[0])
    deadline_s = time.monotonic() + _NAMED_TIMEOUT_S
    try:
        parts = urlsplit(url)
        bare = parts._replace(netloc=parts.netloc.rpartition("@")[2], path=parts.path.rstrip("/") or "/metrics")
        request = urllib.request.Request(bare.geturl(), headers={"Accept-Encoding": "gzip"})
        if parts.username:
            login = basic_authorization(unquote(parts.username), unquote(parts.password or ""))
            request.add_unredirected_header("Authorization", login)
        with urllib.request.urlopen(request, timeout=_NAMED_TIMEOUT_S) as response:
            return read_body(response, _NAMED_LIMIT_BYTES, deadline_s).decode(errors="replace")
    except (OSError, ValueError, http.client.HTTPException) as error:
        why = error.reason if type(error) is urllib.error.URLError else error
        raise GpuDebugError(
            f"cannot read {shown}: {why}",
            "Check the address. To reach an exporter in the cluster: kubectl port-forward -n NAMESPACE POD 9400",
        ) from error
