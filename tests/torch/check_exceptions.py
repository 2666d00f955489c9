"""What torchrun and a DataLoader really print when a worker raises."""

import os
import socket
import subprocess

import pytest

from kubectl_gpudebug.cluster.history.last_exception import find_exception
from kubectl_gpudebug.records.pod import Termination
from tests.torch.job import SCRIPTS, torch_python


@pytest.mark.parametrize("flags", [[], ["--tee", "3"]], ids=["plain", "tee"])
def test_a_workers_exception_is_found_behind_its_rank_and_torchrun(flags, tmp_path):
    script = SCRIPTS / "bad_example.py"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [torch_python(), *launcher, f"--log-dir={tmp_path}", *flags, script]
    done = subprocess.run(command, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, stderr=subprocess.PIPE, text=True)

    found = find_exception((f"0 {line}" for line in done.stderr.split("\n")), float, Termination(done.returncode))

    assert "ChildFailedError" in done.stderr
    assert found.text.startswith("json.decoder.JSONDecodeError: Expecting property name")
    assert script.read_text().splitlines()[found.frame.line - 1].endswith("# the parse")
    assert (found.rank, found.within, found.uncaught) == (1, "DataLoader worker process 0", True)
