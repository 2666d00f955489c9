"""`make demos`: traces simulator scenarios with the real agent, and saves them with nothing of this machine in them."""

import sys
import tempfile
from pathlib import Path

import msgspec
from msgspec.structs import replace

from kubectl_gpudebug.analysis.summarize import summarize
from kubectl_gpudebug.commands.demo import recording_of
from kubectl_gpudebug.commands.files.recording import recording_to
from kubectl_gpudebug.records.host import HostSample, Origin
from kubectl_gpudebug.records.trace import Target, TraceEnd, TraceStart
from tests.findings.scenario import trace_scenario, warnings
from tests.gpusim.build import build
from tests.unit.traces import Source

DURATION_S = 8
ATTEMPTS = 3
# Each pod's scenario, and the warnings that it must raise.
DEMOS = {
    "resnet-0": ("image-classifier --workers 4", []),
    "resnet-1": ("image-classifier --workers 0", ["input-starved"]),
    "finetune-0": ("image-classifier --layers 50 --log-norms", ["sync-bound"]),
    "embedder-0": ("batch-inference pool --keep-outputs", ["memory-growth"]),
    "notebook-0": ("miner --beside-training", ["suspected-mining"]),
}


def neutral(record, pod, paths):
    match record:
        case Target():
            return Target(namespace="simulated", pod=pod, container="main", node="demo-node", image="demo")
        case TraceStart():
            return replace(record, kernel=record.kernel.partition("-")[0])
        case TraceEnd():
            return replace(record, reason="duration")
        case Origin():
            record = replace(record, parents=tuple(parent for parent in record.parents if "run.py" in parent))
        case HostSample():
            # These are the whole machine's, since the scenario is in no pod.
            unknown = ("network_received_bytes", "network_sent_bytes", "shm_used_bytes", "shm_total_bytes")
            record = replace(record, host_network=False, **dict.fromkeys(unknown))
    return _with_paths(record, paths)


def _with_paths(value, paths):
    if isinstance(value, str):
        for local, shown in paths.items():
            value = value.replace(str(local), shown)
    elif isinstance(value, tuple):
        value = tuple(_with_paths(item, paths) for item in value)
    elif isinstance(value, msgspec.Struct):
        value = type(value)(*_with_paths(msgspec.structs.astuple(value), paths))
    return value


def traced(pod, scenario):
    with tempfile.TemporaryDirectory() as directory:
        records = trace_scenario(Path(directory), *scenario.split(), seconds=DURATION_S)
    paths = {
        Path(directory) / "driver": "/usr/lib",
        build() / "scenarios/sim": "/usr/lib/python3/site-packages/sim",
        build() / "scenarios": "/app",
        sys.executable: "python",
        Path(sys.executable).resolve(): "/usr/bin/python3",
        sys.base_prefix: "/usr",
    }
    return [neutral(record, pod, paths) for record in records]


def main():
    for pod in sys.argv[1:] or DEMOS:
        scenario, wanted = DEMOS[pod]
        for _ in range(ATTEMPTS):
            records = traced(pod, scenario)
            if (raised := warnings(summarize(records))) == wanted:
                break
        else:
            sys.exit(f"error: {scenario} raised {raised}, not {wanted}. Is this machine busy?")
        with recording_to(recording_of(pod), overwrite=True) as recorded:
            list(recorded(Source(records)))
        recording_of(pod).chmod(0o644)


if __name__ == "__main__":
    main()
