"""Servers and other programs that are known by their command lines, or by what a profile shows of them."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

COMPILERS = re.compile(r"(?:nvcc|cicc|ptxas|cc1|cc1plus|cudafe\+\+|ninja|g\+\+|gcc|clang\S*|ld)$")

NOTEBOOK = re.compile(r"ipykernel|\bipython\b")

LAUNCHER = re.compile(r"torchrun|torch\.distributed\.(run|launch)|deepspeed\.launcher|accelerate launch")


class Server(NamedTuple):
    name: str
    command: str  # a pattern for its command line
    sample: str  # a command line that matches
    in_profile: str = ""  # a pattern for the Python files, operators and kernels in a profile of it
    eager_fix: str = ""  # for launches one by one
    host_fix: str = ""  # for time on the host between graph replays


# From each project's own entry points and flags.
SERVERS = (
    Server(
        "vLLM",
        r"\bvllm(?:::| serve\b|\.entrypoints)",
        "vllm serve Qwen/Qwen3-8B",
        r"(?:^|/)vllm/|\bvllm::|^execute_context_\d",
        "Let vLLM replay CUDA graphs: drop --enforce-eager. If it is not set, these steps are prompts or batches "
        "larger than those captured: see cudagraph_capture_sizes in --compilation-config.",
        "Let vLLM prepare a step while the last one runs (--async-scheduling), give it a faster or less crowded CPU, "
        "or send more requests at once.",
    ),
    Server(
        "SGLang",
        r"\bsglang(?:::| serve\b|\.entrypoints|\.launch_server)",
        "python3 -m sglang.launch_server --model-path m",
        r"(?:^|/)sglang/srt/|^(?:sglang|sgl_kernel)::",
        "Let SGLang replay CUDA graphs: drop --disable-cuda-graph, and raise --cuda-graph-max-bs to the usual batch.",
        "Let SGLang prepare a step while the last one runs (drop --disable-overlap-schedule), give it a faster or "
        "less crowded CPU, or send more requests at once.",
    ),
    Server("TensorRT-LLM", r"\btrtllm-serve", "trtllm-serve m"),
    Server("TGI", r"\btext-generation-server", "text-generation-server serve m"),
    Server("Triton", r"\btritonserver\b", "tritonserver --model-repository /models"),
    Server("llama.cpp", r"\bllama-server\b", "/app/llama-server -m m.gguf"),
    Server("Ollama", r"\bollama\b", "/usr/bin/ollama runner"),
    Server("TorchServe", r"\bmodel_service_worker\b", "python ts/model_service_worker.py --sock-type unix"),
    Server("TensorFlow Serving", r"\btensorflow_model_server\b", "tensorflow_model_server --port=8500"),
    Server("a Python web server", r"\b(?:uvicorn|gunicorn)\b", "uvicorn app:app"),
)


@lru_cache(maxsize=256)
def server_run_by(command: str) -> Server | None:
    return next((server for server in SERVERS if re.search(server.command, command, re.IGNORECASE)), None)


def server_in_profile(names: Iterable[str]) -> Server | None:
    text = "\n".join(names)
    return next((each for each in SERVERS if each.in_profile and re.search(each.in_profile, text, re.MULTILINE)), None)
