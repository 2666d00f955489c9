"""What return codes and Xids mean for the job. The driver and the runtime number these codes alike."""

from typing import Literal

from kubectl_gpudebug.analysis.summary import ErrorSummary

ErrorClass = Literal["benign", "out-of-memory", "sticky", "hardware", "set-up", "nccl", "other"]
XidClass = Literal["application", "hardware", "notice", "other"]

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

_XIDS: dict[int, tuple[XidClass, str]] = {
    13: ("application", "a kernel raised an exception"),
    31: ("application", "a kernel touched memory that is not mapped"),
    43: ("application", "the GPU stopped a faulting process"),
    45: ("notice", "the driver cleaned up after a process that was killed or failed"),
    48: ("hardware", "a double-bit memory error"),
    62: ("hardware", "an internal micro-controller halted"),
    63: ("notice", "a memory row is to be remapped at the next reset"),
    64: ("hardware", "a memory row could not be remapped"),
    68: ("application", "the video decoder raised an exception"),
    74: ("hardware", "an NVLink error"),
    79: ("hardware", "the GPU has fallen off the bus"),
    92: ("notice", "many corrected memory errors"),
    94: ("hardware", "a memory error, contained to one process"),
    95: ("hardware", "a memory error that was not contained"),
    109: ("application", "a context switch timed out"),
    119: ("hardware", "the GPU's firmware did not answer"),
    120: ("hardware", "the GPU's firmware failed"),
    140: ("hardware", "a memory error that was not recovered"),
}
HARDWARE_XIDS = tuple(code for code, (kind, _) in _XIDS.items() if kind == "hardware")


def classify(error: ErrorSummary) -> ErrorClass:
    return classify_code(error.api, error.code)


def classify_code(api: str, code: int) -> ErrorClass:
    if api.startswith("nccl"):
        return "benign" if code == _NCCL_IN_PROGRESS else "nccl"
    return _CLASS_OF_CODE.get(code, "other")


def classify_text(text: str) -> ErrorClass:
    squeezed = text.lower().replace(" ", "").replace("_", "")
    return next((kind for kind, words in _WORDS.items() if any(word in squeezed for word in words)), "other")


def explain_xid(code: int) -> tuple[XidClass, str]:
    return _XIDS.get(code, ("other", "see NVIDIA's Xid catalog"))
