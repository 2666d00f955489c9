"""What return codes mean for the job. The driver and the runtime number these codes alike."""

from typing import Literal

from kubectl_gpudebug.analysis.catalog.cuda_functions import function_named
from kubectl_gpudebug.analysis.model.summary import ErrorSummary

ErrorClass = Literal["benign", "out-of-memory", "sticky", "hardware", "set-up", "nccl", "other"]

_CODES: dict[ErrorClass, tuple[int, ...]] = {
    # Answers to polling and probing, repeats of what is already done, and calls during exit.
    "benign": (4, 201, 217, 500, 600, 704, 705, 712, 713, 801, 910),
    "out-of-memory": (2,),
    "sticky": (700, 702, 710, 714, 715, 716, 717, 718, 719, 721),
    "hardware": (214, 220, 226),
    "set-up": (3, 34, 35, 36, 46, 100, 102, 209, 222, 802, 803, 804),
}
_CLASS_OF_CODE = {code: kind for kind, codes in _CODES.items() for code in codes}
_NCCL_IN_PROGRESS = 7

# As libraries spell those codes in a log, in lower case and without spaces or underscores.
_WORDS: dict[ErrorClass, tuple[str, ...]] = {
    "benign": ("errornotready", "alreadyenabled", "alreadyregistered", "deinitialized", "unloading", "shuttingdown"),
    "hardware": ("uncorrectable",),
    "sticky": ("illegal", "assert", "misaligned", "launchfail", "launchtime"),
    "set-up": ("driver", "nodevice", "nocuda", "nokernelimage", "unavailable", "systemnot", "nvml", "initialization"),
}


def classify(error: ErrorSummary) -> ErrorClass:
    return classify_code(error.api, error.code)


def classify_code(api: str, code: int) -> ErrorClass:
    if function_named(api).layer == "nccl":
        return "benign" if code == _NCCL_IN_PROGRESS else "nccl"
    return _CLASS_OF_CODE.get(code, "other")


def classify_text(text: str) -> ErrorClass:
    squeezed = text.lower().replace(" ", "").replace("_", "")
    return next((kind for kind, words in _WORDS.items() if any(word in squeezed for word in words)), "other")


ErrorCause = ErrorClass | Literal["shared-memory"]

ERROR_ADVICE: dict[ErrorCause, tuple[str, str]] = {
    "hardware": (
        "a GPU hardware fault",
        "Cordon the node and restart the job on another. Reset the GPU, and replace it if the fault returns.",
    ),
    "sticky": (
        "a fatal kernel fault",
        "After such a fault every CUDA call fails until the process is restarted. "
        "To find the kernel, run with CUDA_LAUNCH_BLOCKING=1 or under compute-sanitizer.",
    ),
    "out-of-memory": (
        "running out of GPU memory",
        "Lower the batch size or sequence length, or checkpoint activations. "
        "If much is reserved but unused, set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
    ),
    "shared-memory": (
        "running out of shared memory",
        "Mount an emptyDir with medium: Memory at /dev/shm, which is 64 MiB by default, or use fewer loader workers.",
    ),
    "set-up": (
        "a CUDA set-up error",
        "Check that the pod has a GPU, that the image suits this GPU and driver, and that CUDA starts after any fork.",
    ),
    "nccl": (
        "an NCCL error",
        "The cause is often on another rank: run explain -l on the whole job, and set NCCL_DEBUG=WARN.",
    ),
    "other": ("a CUDA error", "Check the failing call's arguments. CUDA_LAUNCH_BLOCKING=1 makes it fail at its line."),
}
