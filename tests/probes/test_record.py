import json
import subprocess
import sys

from kubectl_gpudebug.commands.files.recording import open_recording
from kubectl_gpudebug.records.framing import encode
from tests.bed.host import wait_for
from tests.gpusim.workload import Program, scenario_command
from tests.unit.recorded import gpu_debug

SECRET = "planted-8c1f0b7e"
TENSOR = b"tensor-4d2a91c6-"
JOB = f"""
import ctypes, time
from sim.gpu import Gpu
gpu = Gpu()
tensor = ctypes.create_string_buffer(bytes.fromhex("{TENSOR.hex()}") * 64)
weights, step = gpu.allocate(1024), gpu.kernel("step", 100)
print("ready", flush=True)
while True:
    gpu.upload(weights, ctypes.addressof(tensor), 1024)
    step()
    time.sleep(0.01)
"""


def test_a_recording_replays_to_the_live_summary_survives_a_kill_and_holds_no_secret(tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    scenarios = scenario_command("")[1].removesuffix("run.py")
    command = [sys.executable, tmp_path / "job.py", "--hf-token", SECRET]
    whole, cut = tmp_path / "whole", tmp_path / "cut"
    with Program(command, env={"PYTHONPATH": scenarios, "HF_TOKEN": SECRET}) as job:
        live = gpu_debug("attach", "--pid", job.pid, "--duration", "1.5s", "-o", "json", "--record", whole, "-v")
        attach = [sys.executable, "-m", "kubectl_gpudebug", "attach", f"--pid={job.pid}", f"--record={cut}"]
        with subprocess.Popen(attach, stdout=subprocess.PIPE, text=True) as client:
            wait_for(lambda: "launches/s" in client.stdout.readline(), "a line of rates", interval_s=0)
            client.kill()

    assert json.loads(gpu_debug("replay", whole, "-o", "json").stdout) == json.loads(live.stdout)
    content = b"".join(map(encode, open_recording(whole)))
    assert b"job.py --hf-token ***" in content
    assert not [word for word in (SECRET.encode(), TENSOR, b"HF_TOKEN") if word in content]

    logged = [line.partition(f" agent PID {job.pid}: ")[2] for line in live.stderr.splitlines()]
    for words in ("guard:", "job.py --hf-token ***", "libcuda.so", "probes attached", "NVML", "stacks:", "detached in"):
        assert any(words in line for line in logged), live.stderr
    assert SECRET not in live.stderr
    assert b"probes attached" not in content

    survivor = json.loads(gpu_debug("replay", cut, "-o", "json").stdout)
    assert survivor["end"]["reason"] == "recording-cut"
    assert survivor["kernels"][0]["count"] > 0
