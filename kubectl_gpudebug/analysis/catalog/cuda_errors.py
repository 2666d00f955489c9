"""What return codes mean for the job. The driver and the runtime number these codes alike."""

from typing import Literal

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
    if api.startswith("nccl"):
        return "benign" if code == _NCCL_IN_PROGRESS else "nccl"
    return _CLASS_OF_CODE.get(code, "other")


def classify_text(text: str) -> ErrorClass:
    squeezed = text.lower().replace(" ", "").replace("_", "")
    return next((kind for kind, words in _WORDS.items() if any(word in squeezed for word in words)), "other")
