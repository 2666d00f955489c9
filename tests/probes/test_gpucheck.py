"""The pack of `make gpu-check` observes a simulated workload, with the system's BCC, LLVM and Python hidden."""

import json
import os
import sys
import sysconfig
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.bed.host import ROOT, run
from tests.bed.tools import INSTALLED_PACKAGES
from tests.gpucheck import pack
from tests.gpusim import nvidia
from tests.gpusim.node import gpu_uuids, install_driver
from tests.gpusim.workload import Program, Workload

# Hides the paths before "--" in a mount namespace of its own, and runs the rest there.
HIDE = """
while [ "$1" != -- ]; do
    if [ -d "$1" ]; then mount -t tmpfs none "$1"; else mount --bind /dev/null "$1"; fi || exit
    shift
done
shift; exec "$@"
"""
OBSERVE = """
import sys, msgspec
from tests.gpucheck import observe

def work():
    print("ready", flush=True)
    sys.stdin.readline()

print(msgspec.json.encode(getattr(observe, sys.argv[1])(int(sys.argv[2]), work)).decode(), flush=True)
"""
LOOK_UP = """
import ctypes, json, os
from tests.gpucheck import driver, observe

ctypes.CDLL("libcuda.so.1")
symbols = [site.symbol for site in observe.driver_sites(os.getpid()) if not site.symbol.startswith("cuCtx")]
print(json.dumps(driver.look_up(["cuLaunchKernel", "cuCtxSynchronize", "cuNoSuchCall"], symbols)))
"""
UNPRIVILEGED = ("setpriv", "--bounding-set=-sys_admin,-checkpoint_restore")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Not compressed, which would take a minute."""
    folder = tmp_path_factory.mktemp("pack")
    pack.gather(folder)
    return folder


@contextmanager
def observing(folder, function, pid, prefix=()):
    system = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"))
    hidden = {path.resolve() for name in ("libbcc*", "libLLVM*", "libclang-cpp*") for path in system.glob(name)}
    hidden |= {INSTALLED_PACKAGES["python3-bpfcc"], sysconfig.get_path("stdlib"), Path(sys.executable).resolve()}
    python = [*prefix, folder / "bin" / "python3", "-sc", OBSERVE, function, pid]
    command = ["unshare", "--mount", "sh", "-c", HIDE, "sh", *filter(lambda p: Path(p).exists(), hidden), "--", *python]
    seen = {}
    with Program(command, env=pack.environment(folder)) as observer:
        yield seen
        seen.update(observer.ask("done"))


def test_the_pack_alone_traces_names_and_reads_nvml(folder, tmp_path):
    state = install_driver(tmp_path / "driver")
    with Workload(state) as workload:
        with observing(folder, "trace", workload.pid) as traced:
            workload.call("cuLaunchKernel", 100)
            workload.call("cuMemcpyAsync", 3, direction="DtoH", bytes=64)
        with observing(folder, "watch", workload.pid) as watched:
            pass

    summary = traced["summary"]
    assert [(kernel["name"], kernel["count"]) for kernel in summary["kernels"]] == [
        ("vector_add(float const*, float const*, float*, int)", 100)
    ]
    assert [(copy["direction"], copy["bytes"]) for copy in summary["copies"]] == [("DtoH", 192)]
    assert traced["breakpoints_left"] == 0
    assert watched["no_sandbox"] is None
    assert [gpu["uuid"] for gpu in watched["gpus"]] == gpu_uuids(state)[:1]


def test_without_privileges_the_work_still_runs_and_nvml_is_still_read(folder, tmp_path):
    state = install_driver(tmp_path / "driver")
    with Workload(state) as workload:
        with observing(folder, "trace", workload.pid, UNPRIVILEGED) as traced:
            pass
        with observing(folder, "watch", workload.pid, UNPRIVILEGED) as watched:
            pass

    assert "CAP_SYS_ADMIN" in traced["reason"]
    assert not traced["is_fault"]
    assert "CAP_SYS_ADMIN" in watched["no_sandbox"]["reason"]
    assert watched["samples"][0]["uuid"] == gpu_uuids(state)[0]


def test_the_real_drivers_look_ups_are_matched_with_the_probed_functions():
    env = os.environ | {"LD_LIBRARY_PATH": str(nvidia.real_driver("595"))}

    found = json.loads(run(*UNPRIVILEGED, sys.executable, "-c", LOOK_UP, env=env, cwd=ROOT).stdout)

    assert found == {
        "cuLaunchKernel (legacy)": "cuLaunchKernel",
        "cuLaunchKernel (per-thread)": "cuLaunchKernel_ptsz",
        "cuCtxSynchronize (legacy)": None,  # left out of the probed functions on purpose
        "cuCtxSynchronize (per-thread)": None,
    }
