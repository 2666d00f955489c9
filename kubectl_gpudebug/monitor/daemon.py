"""The monitor's process: the node's agent, feeding the exporter."""

import argparse
import logging
import os
import signal
import sys
import threading

from kubectl_gpudebug import __version__
from kubectl_gpudebug.agent.node.agent import NodeAgent, NodeOptions
from kubectl_gpudebug.agent.node.containers import ContainerScanner
from kubectl_gpudebug.agent.node.pod_wishes import PodWishes
from kubectl_gpudebug.agent.own_process import raise_file_limit, set_on_signals
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.monitor.exporter.node import Exporter
from kubectl_gpudebug.monitor.manifest.settings import DEFAULT_OVERHEAD_PCT
from kubectl_gpudebug.monitor.metrics import PORT
from kubectl_gpudebug.monitor.server import serve

_log = logging.getLogger("kubectl_gpudebug.monitor")


def main() -> None:
    arguments = _parser().parse_args()
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("kubectl_gpudebug").setLevel(logging.INFO)
    stopped = threading.Event()
    set_on_signals(stopped, signal.SIGTERM, signal.SIGINT)
    raise_file_limit()
    code = 0
    try:
        _run(arguments, stopped)
    except GpuDebugError as error:
        print(f"error: {error.cause}\n{error.next_step}", file=sys.stderr)
        code = 1
    sys.stderr.flush()
    os._exit(code)  # BCC's own clean-up is slow, and the kernel closes whatever is left


def _run(arguments: argparse.Namespace, stopped: threading.Event) -> None:
    options = NodeOptions(
        os.environ.get("NODE_NAME"),
        arguments.max_overhead,
        frozenset(arguments.only_namespace),
        frozenset(arguments.skip_namespace),
        arguments.nvml_directory,
        arguments.allow_single_step,
        not arguments.no_return_probes,
    )
    exporter = Exporter(options.node)
    agent = NodeAgent(options, ContainerScanner().scan, exporter.open, PodWishes() if options.return_probes else None)
    server = serve(exporter, arguments.port, agent.healthy)
    _log.info("monitor %s serves port %d", __version__, server.port)
    try:
        agent.run(stopped)
        _log.info("detached")
    finally:
        server.close()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python3 -m kubectl_gpudebug.monitor.daemon", description=__doc__)
    add = parser.add_argument
    add("--port", type=int, default=PORT, help="for /metrics, /healthz and /readyz (default %(default)s)")
    add(
        "--max-overhead",
        type=_percent,
        default=DEFAULT_OVERHEAD_PCT,
        metavar="PERCENT",
        help="of a traced thread's time (default %(default)g)",
    )
    add("--only-namespace", action="append", default=[], metavar="NAME", help="watch no others; may be repeated")
    add("--skip-namespace", action="append", default=[], metavar="NAME", help="leave it alone; may be repeated")
    add("--nvml-directory", metavar="PATH", help="where on the node libnvidia-ml.so.1 is, if not in a usual place")
    add("--allow-single-step", action="store_true", help="probe on arm64, which has crashed processes on some kernels")
    add("--no-return-probes", action="store_true", help="count calls at their entry alone: no durations or errors")
    return parser


def _percent(text: str) -> float:
    try:
        if 0 < (value := float(text.removesuffix("%"))) <= 100:
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a percentage above 0 and up to 100")


if __name__ == "__main__":
    main()
