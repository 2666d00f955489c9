"""Tells the user's own code from libraries, by a frame's file."""

import re
import sys
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache

from kubectl_gpudebug.records.stacks import ANNOTATION, Frame

_INSTALLED = re.compile(r"/(?:site|dist)-packages/")
_STANDARD = re.compile(r"/lib(?:64)?/python\d[\d.]*t?/|^<(?!ipython-input|stdin)")
# Code that a library wrote, and the scripts that pip writes to start one.
_GENERATED = re.compile(r"/torchinductor_|/bin/[^/.]+$")
# Decorators and call hooks, which say nothing of what was called.
_WRAPPER = re.compile(r"(?i)(?:^|\.)_*(?:wrap\w*|decorate\w*|inner|call_impl|fn)$|_wrapper$")

_LIBRARIES = {
    "torch", "torchvision", "torchaudio", "torchrec", "torchdata", "triton", "transformers", "accelerate", "diffusers",
    "datasets", "tokenizers", "peft", "trl", "timm", "lightning", "pytorch_lightning", "lightning_fabric", "deepspeed",
    "megatron", "transformer_engine", "flash_attn", "flashinfer", "vllm", "sglang", "ray", "numpy", "scipy", "pandas",
    "sklearn", "PIL", "cv2", "av", "albumentations", "webdataset", "fsspec", "botocore", "urllib3", "requests", "tqdm",
    "wandb", "hydra", "IPython", "ipykernel", "tornado", "traitlets", "uvicorn", "zmq",
}  # fmt: skip
"""A profile cuts site-packages off its paths, so these are told from the user's code by name."""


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
    return _owner(frame.file) is _Owner.USER


def own_frame(stack: Sequence[Frame]) -> Frame:
    """The innermost frame of the user's code; failing that of an installed package, an annotation, or any."""
    own = min(stack, key=lambda frame: _owner(frame.file))
    # A comprehension or a lambda has a frame of its own, on the line that holds it.
    for outer in stack[stack.index(own) + 1 :]:
        if not own.function.endswith(">") or (outer.file, outer.line) != (own.file, own.line):
            break
        own = outer
    return own


def library_call(stack: Sequence[Frame]) -> Frame | None:
    """The function that `own_frame` had called, if that is Python code."""
    inside = stack[: stack.index(own_frame(stack))]
    return next((frame for frame in reversed(inside) if not (is_users(frame) or _WRAPPER.search(frame.function))), None)
