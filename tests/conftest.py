"""Leaves out the tests that this machine cannot run, and says so. With CI=true, leaving one out is a failure."""

import gc
import os
import signal
from collections import Counter
from pathlib import Path

import pytest

from release.programs import why_no_micromamba
from tests.bed.tools import why_no_bpf, why_no_browser, why_unprivileged

TESTS = Path(__file__).parent
IN_CI = os.environ.get("CI") == "true"
# For each folder or file: what its tests need, and why this machine lacks it (or None).
NEEDS = {
    "probes": ("root and BPF", why_no_bpf),
    "end_to_end": ("root and BPF", why_no_bpf),
    "browser": ("a browser", why_no_browser),
    "cluster": ("a cluster", why_unprivileged),
    "cluster/test_krew.py": ("micromamba", why_no_micromamba),
    "install/test_archive.py": ("micromamba", why_no_micromamba),
    "install/test_workflows.py": ("micromamba", why_no_micromamba),
}


def pytest_configure():
    # A shell's background job ignores SIGINT, and so would each command that a test means to interrupt.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


class UnimportedModule(pytest.File):
    """Stands for a test file that cannot run here, and whose imports may well fail too."""

    def collect(self):
        reason = why_left_out(self.path)
        if IN_CI:
            pytest.fail(f"CI must run every test, but this file {reason}", pytrace=False)
        pytest.skip(reason)


@pytest.fixture(scope="session", autouse=True)
def _not_the_users_config(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        yield


def why_left_out(path):
    for folder, (need, why_lacking) in NEEDS.items():
        if path.is_relative_to(TESTS / folder) and (reason := why_lacking()):
            return f"needs {need}: {reason}"
    return None


def pytest_pycollect_makemodule(module_path, parent):
    return UnimportedModule.from_parent(parent, path=module_path) if why_left_out(module_path) else None


def pytest_collection_modifyitems(items):
    # The first of these to run may have to build the images, and the bed limits its own waits.
    for item in items:
        if "cluster" in item.fixturenames:
            item.add_marker(pytest.mark.timeout(func_only=True))


def pytest_collection_finish():
    # Tests that build a million records would set off full collections, each walking every imported module.
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    required = IN_CI and any(item.path.is_relative_to(TESTS / folder) for folder in NEEDS)
    if required and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"CI must run every test, but this one was left out. {report.longrepr[2]}"
    return report


def pytest_terminal_summary(terminalreporter):
    left_out = Counter()
    for report in terminalreporter.stats.get("skipped", []):
        whole_file = why_left_out(terminalreporter.config.rootpath / report.fspath)
        place = Path(report.fspath).parent if whole_file else report.fspath
        left_out[place, "file" if whole_file else "test", report.longrepr[2].removeprefix("Skipped: ")] += 1
    if left_out:
        terminalreporter.section("left out", yellow=True)
    for (place, unit, reason), count in left_out.items():
        terminalreporter.line(f"{place} ({count} {unit}{'s' * (count > 1)}): {reason}")
