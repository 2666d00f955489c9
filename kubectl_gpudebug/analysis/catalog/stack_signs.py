"""The libraries and functions in a Python stack that say what its thread is doing."""

import re
from typing import Literal

Meaning = Literal["gc", "compile", "collective", "sync", "checkpoint", "loader", "prompt", "requests", "lock", "other"]
_INNERMOST, _NEAR, ANY_DEPTH = 1, 6, None
# The meaning, how far from the innermost frame to look, and a pattern for "file:function". The first match wins.
STACK_SIGNS: tuple[tuple[Meaning, int | None, str], ...] = (
    ("gc", ANY_DEPTH, r"^/<annotation>:Python GC$"),
    ("prompt", _NEAR, r"/(?:i?pdb|bdb)\.py:"),
    ("collective", _NEAR, r"/torch/distributed/(?:distributed_c10d|_functional_collectives)\.py:|/horovod/"),
    ("sync", _INNERMOST, r"[:.](?:synchronize|query|block_until_ready)$"),
    (
        "compile",
        _NEAR * 3,
        r"/torch/_inductor/(?:compile_fx|async_compile|scheduler|graph|lowering)\.py:|/torch/_dynamo/convert_frame\.py:"
        r"|/triton/compiler/|/torch/utils/cpp_extension\.py:|/jax/_src/compiler\.py:|/flashinfer/jit/",
    ),
    ("compile", ANY_DEPTH, r" \(dynamo_timed\)$"),
    (
        "checkpoint",
        ANY_DEPTH,
        r"/torch/serialization\.py:_?(?:legacy_)?save|/distributed/checkpoint/state_dict_saver\.py:|/orbax/"
        r"|[:.]_?save_(?:checkpoint|pretrained|model|file|state)$",
    ),
    (
        "loader",
        ANY_DEPTH,
        r"/torch/utils/data/|/(?:webdataset|datasets|fsspec|botocore|urllib3|nvidia/dali)/|/http/client\.py:"
        r"|[:.](?:__getitem__|(?:get|next|load|read|fetch)_batch)$|:enumerate\(Data(?:Loader|Pipe)\)",
    ),
    ("prompt", ANY_DEPTH, r"/ipykernel/|/IPython/terminal/|/_pyrepl/|/code\.py:(?:\w+\.)?interact$"),
    (
        "requests",
        _NEAR,
        r"[:.](?:serve_forever|accept|wait_for_termination)$|/(?:uvicorn|gunicorn|hypercorn|tornado|waitress)/"
        r"|/aiohttp/web\.py:|/vllm/.*[:.](?:_process_input_queue|worker_busy_loop|acquire_read|run_engine_loop)$"
        r"|/sglang/.*[:.](?:recv_requests|event_loop_\w+|check_memory|maybe_sleep\w*)$",
    ),
    ("lock", _INNERMOST, r"/(?:threading|queue|multiprocessing/\w+|concurrent/futures/_base)\.py:|[:.]acquire$"),
)

# By their names in a profile.
COMPILING = re.compile(
    r" \(dynamo_timed\)$|_dynamo/convert_frame\.py\(\d+\): _compile$|triton/compiler/compiler\.py\(\d+\): compile$"
    r"|triton/runtime/autotuner\.py\(\d+\): _bench$|cpp_extension\.py\(\d+\): _jit_compile$"
)
LOADING_KERNELS = re.compile(r"^(?:Lazy Function|Runtime Triggered Module) Loading$")
STEP_MARKS = (re.compile(r"ProfilerStep#"), re.compile(r"execute_context_\d"))  # profiler.step()'s, and vLLM's
LOADING_A_BATCH = re.compile(r"enumerate\(DataLoader\)")
PROFILER_AT_WORK = re.compile(r"^(?:Activity Buffer Request|Buffer Flush|Instrumentation|Resource)$")

LIBRARIES = {
    "torch", "torchvision", "torchaudio", "torchrec", "torchdata", "triton", "transformers", "accelerate", "diffusers",
    "datasets", "tokenizers", "peft", "trl", "timm", "lightning", "pytorch_lightning", "lightning_fabric", "deepspeed",
    "megatron", "transformer_engine", "flash_attn", "flashinfer", "vllm", "sglang", "ray", "numpy", "scipy", "pandas",
    "sklearn", "PIL", "cv2", "av", "albumentations", "webdataset", "fsspec", "botocore", "urllib3", "requests", "tqdm",
    "wandb", "hydra", "IPython", "ipykernel", "tornado", "traitlets", "uvicorn", "zmq",
}  # fmt: skip
"""A profile cuts site-packages off its paths, so these are told from the user's code by name."""
