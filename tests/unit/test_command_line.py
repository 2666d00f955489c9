import signal
import subprocess
import sys

import pytest
import typer

from kubectl_gpudebug import __version__
from kubectl_gpudebug.commands.exit_status import meets, report_end
from kubectl_gpudebug.commands.options import Threshold, parse_duration_s
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.records.trace import TraceEnd
from tests.unit.in_process import gpu_debug


def run(*arguments, python_flags=()):
    command = [sys.executable, *python_flags, "-m", "kubectl_gpudebug", *arguments]
    return subprocess.run(command, env={"KUBECONFIG": "/nonexistent"}, capture_output=True, text=True)


def test_help_names_the_plugin_and_imports_nothing_heavy():
    result = run("attach", "--help", python_flags=["-X", "importtime"])
    assert result.stdout.startswith("Usage: kubectl gpu-debug attach")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"kubernetes", "msgspec", "rich", "textual", "websocket", "yaml"}


def test_version_is_printed():
    assert gpu_debug("--version").stdout == f"kubectl gpu-debug {__version__}\n"


@pytest.mark.parametrize(
    "arguments",
    ["", "pod --pid 1", "svc/x", "pod --duration soon", "pod -o yaml", "--pid 1 -n ml", "--pid 1 --dry-run"],
)
def test_wrong_usage_exits_with_2(arguments):
    result = gpu_debug("attach", *arguments.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert "Usage: kubectl gpu-debug attach" in result.stderr


def test_an_error_is_its_cause_and_a_next_step():
    result = run("attach", "pod")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == "error: there is no kubeconfig at /nonexistent\nName one with --kubeconfig or KUBECONFIG.\n"


@pytest.mark.parametrize("arguments", ["--debug attach pod", "attach pod --debug"])
def test_debug_adds_the_traceback(arguments):
    assert "Traceback" in gpu_debug(*arguments.split()).stderr


def test_an_error_cannot_control_the_terminal_or_forge_a_line():
    said = gpu_debug("attach", "pod", "--kubeconfig", "/x\x1b[2J\nTracing").stderr
    assert "\x1b" not in said
    assert "\nTracing" not in said


@pytest.mark.parametrize(
    ("text", "seconds"), [("30s", 30), ("2m", 120), ("1m30s", 90), ("45", 45), ("0.5", 0.5), ("1h500ms", 3600.5)]
)
def test_durations_are_read_as_kubectl_reads_them(text, seconds):
    assert parse_duration_s(text) == seconds


@pytest.mark.parametrize("text", ["", "0", "-5s", "1m30", "5d", "nan", "s", "9" * 400])
def test_other_durations_are_refused(text):
    with pytest.raises(typer.BadParameter):
        parse_duration_s(text)


@pytest.mark.parametrize(
    ("verdict", "severities", "met"),
    [
        ("healthy", ["info"], set()),
        ("inconclusive", [], {"inconclusive"}),
        ("problem", ["warning"], {"warning", "inconclusive"}),
        ("problem", ["critical"], {"critical", "warning", "inconclusive"}),
    ],
)
def test_fail_on_is_met_by_that_result_or_a_worse_one(verdict, severities, met):
    assert {threshold for threshold in Threshold if meets(threshold, verdict, severities)} == met


@pytest.mark.parametrize("reason", ["connection-lost", "agent-failed", "memory-headroom"])
def test_a_trace_cut_short_fails_with_its_detail(reason):
    with pytest.raises(GpuDebugError, match="the detail"):
        report_end(TraceEnd(reason, "the detail"), "")


def test_a_target_that_exits_is_no_failure(capsys):
    report_end(TraceEnd("target-exited", "code 3"), "An entry remains.")
    assert capsys.readouterr().err == "The trace ended because the target exited: code 3\nAn entry remains.\n"


def test_the_first_ctrl_c_stops_the_trace_and_the_second_leaves():
    code = """
import signal, time
from kubectl_gpudebug.commands.signals import stopping_on_signals
with stopping_on_signals(lambda: print("stop", flush=True)):
    signal.raise_signal(signal.SIGINT)
    time.sleep(0.3)
    print("still here", flush=True)
    signal.raise_signal(signal.SIGINT)
    print("too late")
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (-signal.SIGINT, "stop\nstill here\nstop\n")


@pytest.mark.parametrize("arguments", ["attach pod -o=json", "-n ml --as=me attach pod", "attach pod --dry-run=server"])
def test_flags_are_taken_as_kubectl_takes_them(arguments):
    assert "no kubeconfig" in gpu_debug(*arguments.split()).stderr
