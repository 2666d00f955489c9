"""Reads the Chrome trace that the PyTorch profiler exports."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass

SPAN = "gpu-check"  # marks the observed work, apart from the profiler's own calls

_COPY = re.compile(r"Memcpy (\w+)(?: \((.*)\))?")
_LAUNCH = re.compile(r"cu(da)?Launch(Cooperative)?Kernel")
_SUFFIX = re.compile(r"(_v\d+|_ptsz|_ptds)+$")


@dataclass(frozen=True)
class Copy:
    direction: str
    route: str  # such as "Pinned -> Device"
    size_bytes: int


@dataclass(frozen=True)
class Profile:
    calls: dict[str, int]
    kernels: dict[str, int]  # without those that a graph ran
    captured_launches: int
    copies: tuple[Copy, ...]
    duration_s: float
    busy_pct: float


def read_profile(trace):
    events = defaultdict(list)
    for event in trace["traceEvents"]:
        if event.get("ph") == "X":
            events[event.get("cat")].append(event)
    span = next((event for event in events["user_annotation"] if event["name"] == SPAN), None)
    if span is None:
        raise ValueError("the profile does not hold the work's span")
    calls = [
        (_SUFFIX.sub("", event["name"]), _correlation(event))
        for event in events["cuda_runtime"] + events["cuda_driver"]
        if span["ts"] <= event["ts"] <= span["ts"] + span["dur"]
    ]
    graphs = {correlation for name, correlation in calls if name.endswith("GraphLaunch")}
    ran = set(map(_correlation, events["kernel"]))
    return Profile(
        calls=dict(Counter(name for name, _ in calls)),
        kernels=dict(Counter(event["name"] for event in events["kernel"] if _correlation(event) not in graphs)),
        captured_launches=len({correlation for name, correlation in calls if _LAUNCH.match(name)} - ran),
        copies=tuple(
            Copy(match[1], match[2] or "", event["args"]["bytes"])
            for event in events["gpu_memcpy"]
            if (match := _COPY.match(event["name"]))
        ),
        duration_s=span["dur"] / 1e6,
        busy_pct=100 * _covered_us(events["kernel"]) / span["dur"],
    )


def _correlation(event):
    return event.get("args", {}).get("correlation")


def _covered_us(events):
    covered_us, reached_us = 0, float("-inf")
    for start_us, end_us in sorted((event["ts"], event["ts"] + event["dur"]) for event in events):
        covered_us += max(0, end_us - max(start_us, reached_us))
        reached_us = max(reached_us, end_us)
    return covered_us
