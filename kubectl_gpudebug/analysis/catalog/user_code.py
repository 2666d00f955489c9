"""Tells the user's own code from libraries, by a frame's file."""

import re
import sys
from enum import IntEnum
from functools import lru_cache

from kubectl_gpudebug.analysis.model.stacks import Stack
from kubectl_gpudebug.records.stacks import ANNOTATION, Frame

_INSTALLED = re.compile(r"/(?:site|dist)-packages/([^/.]*)")
_STANDARD = re.compile(r"/lib(?:64)?/python\d[\d.]*t?/|^<(?!ipython-input|stdin)")
# Code that a library wrote, and the scripts that pip writes to start one.
_GENERATED = re.compile(r"/torchinductor_|/bin/[^/.]+$")
# Decorators and call hooks, which say nothing of what was called.
_WRAPPER = re.compile(r"(?i)(?:^|\.)_*(?:wrap\w*|decorate\w*|inner|call_impl|fn)$|_wrapper$")
_ENTRY = re.compile(r"(?i)(?:^|[._])(?:main|run|train|cli|fit|launch)$")

_LIBRARIES = {
    "torch", "torchvision", "torchaudio", "torchrec", "torchdata", "triton", "transformers", "accelerate", "diffusers",
    "datasets", "tokenizers", "peft", "trl", "timm", "lightning", "pytorch_lightning", "lightning_fabric", "deepspeed",
    "megatron", "transformer_engine", "flash_attn", "flashinfer", "vllm", "sglang", "ray", "numpy", "scipy", "pandas",
    "sklearn", "PIL", "cv2", "av", "albumentations", "webdataset", "fsspec", "botocore", "urllib3", "requests", "tqdm",
    "wandb", "hydra", "IPython", "ipykernel", "tornado", "traitlets", "uvicorn", "zmq", "anyio", "starlette", "fastapi",
    "gunicorn", "aiohttp", "uvloop", "flask", "werkzeug", "grpc", "httpx", "httpcore", "boto3", "s3transfer", "jax",
    "flax", "orbax", "tensorflow", "keras", "tensorboard", "mlflow", "click", "typer", "fire", "absl", "jsonargparse",
    "sympy", "multiprocess", "joblib", "pyarrow", "h5py", "safetensors", "torchmetrics", "huggingface_hub", "debugpy",
}  # fmt: skip
"""A profile cuts site-packages off its paths, so these are told from the user's code by name. Nor are they a job."""


class _Owner(IntEnum):
    USER = 0
    PACKAGE = 1
    ANNOTATION = 2
    PYTHON = 3


@lru_cache(maxsize=4096)
def _owner(file: str) -> _Owner:
    top = file.partition("/")[0]
    if _INSTALLED.search(file) or top in _LIBRARIES:
        return _Owner.PACKAGE
    if file == ANNOTATION:
        return _Owner.ANNOTATION
    standard = _STANDARD.search(file) or top.removesuffix(".py") in sys.stdlib_module_names
    return _Owner.PYTHON if standard or _GENERATED.search(file) else _Owner.USER


def is_users(frame: Frame) -> bool:
    """By its file alone."""
    return _owner(frame.file) is _Owner.USER


@lru_cache(maxsize=2048)
def users_frames(stack: Stack) -> Stack:
    """A job may be installed as a package, with nothing of the user's round it but a script that starts it."""
    own = tuple(filter(is_users, stack))
    installed = (frame for frame in reversed(stack) if _package(frame.file))
    outermost = next((frame for frame in installed if _package(frame.file) not in _LIBRARIES), None)
    only_started = (
        all(frame.function == "<module>" for frame in own) and outermost and _ENTRY.search(outermost.function)
    )
    if outermost is None or (own and not only_started):
        return own
    return tuple(frame for frame in stack if frame in own or _package(frame.file) == _package(outermost.file))


def _package(file: str) -> str | None:
    return match[1] if (match := _INSTALLED.search(file)) else None


def own_frame(stack: Stack) -> Frame:
    """The innermost frame of the user's code; failing that of an installed package, an annotation, or any."""
    own = next(iter(users_frames(stack)), None) or min(stack, key=lambda frame: _owner(frame.file))
    # A comprehension or a lambda has a frame of its own, on the line that holds it.
    for outer in stack[stack.index(own) + 1 :]:
        if not own.function.endswith(">") or (outer.file, outer.line) != (own.file, own.line):
            break
        own = outer
    return own


def library_call(stack: Stack) -> Frame | None:
    """The function that `own_frame` had called, if that is Python code."""
    inside = stack[: stack.index(own_frame(stack))]
    return next(
        (frame for frame in reversed(inside) if not (frame in users_frames(stack) or _WRAPPER.search(frame.function))),
        None,
    )
