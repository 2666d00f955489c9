import time

import pytest

from kubectl_gpudebug.agent.nvml.messages import Failure, Round, encode_line
from kubectl_gpudebug.agent.nvml.report_checks import BadReportError, ReportChecks
from kubectl_gpudebug.records.gpu import Gpu, GpuProcess, GpuSample, Xid
from kubectl_gpudebug.records.trace import BlindSpot, TraceEnd


def sample(**fields):
    return GpuSample(**{"uuid": "GPU-1", "at_ns": time.monotonic_ns()} | fields)


def test_sound_reports_pass_however_they_are_cut():
    checks = ReportChecks()
    reports = [Gpu("GPU-1", "H100"), sample(power_w=70.5), Xid("GPU-1", time.monotonic_ns(), 79), Round()]
    stream = b"".join(map(encode_line, reports))
    assert [report for byte in stream for report in checks.feed(bytes([byte]))] == reports


BAD = {
    "another kind of record": lambda: encode_line(TraceEnd("stopped")),
    "a blind spot": lambda: encode_line(BlindSpot("probes", "")),
    "not JSON": lambda: b"\xff\xfe\n",
    "deep nesting": lambda: b'{"type":"round","x":' + b"[" * 30_000 + b"\n",
    "a line with no end": lambda: b"x" * 100_000,
    "a flood": lambda: encode_line(Round()) * 5000,
    "too many GPUs": lambda: b"".join(encode_line(Gpu(f"GPU-{index}")) for index in range(100)),
    "an unannounced GPU": lambda: encode_line(sample(uuid="GPU-2")),
    "an escape in a name": lambda: encode_line(Gpu("GPU-2", "\x1b[2J")),
    "markup in a UUID": lambda: encode_line(Gpu("[red]GPU")),
    "a number too large to frame": lambda: encode_line(sample(memory_used_bytes=1 << 64)),
    "a negative figure": lambda: encode_line(sample(processes=(GpuProcess(1, -5),))),
    "more than all of the time": lambda: encode_line(sample(utilization_pct=101)),
    "a time to come": lambda: encode_line(sample(at_ns=1 << 62)),
    "an invented reason": lambda: encode_line(sample(throttle_reasons=("run this command",))),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_output_is_rejected(case):
    checks = ReportChecks()
    list(checks.feed(encode_line(Gpu("GPU-1"))))
    with pytest.raises(BadReportError):
        list(checks.feed(BAD[case]()))


def test_a_failures_text_is_made_short_and_printable():
    [failure] = ReportChecks().feed(encode_line(Failure("\x1b[2J\n" + "x" * 5000, 18)))
    assert failure == Failure("?[2J?" + "x" * 195, 18)
