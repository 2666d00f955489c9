"""Why NVML says that a GPU's clock is held back, and what to do about each reason."""

import re

_COOL = "Move the job to another node, and have this one's fans, airflow and heat sink checked."
# Gravest first. NVML sets hardware-slowdown together with either of the two before it.
THROTTLE_REASONS = {
    "hardware-thermal": ("overheating", _COOL),
    "power-brake": (
        "the node's power brake",
        "Move the job to another node, and have this one's power supply checked.",
    ),
    "hardware-slowdown": (
        "a hardware slowdown",
        "Move the job, and have this node's cooling and power supply checked.",
    ),
    "software-thermal": ("heat", _COOL),
    "power-cap": (
        "its power limit",
        "Compare the limit with the default, on the node: nvidia-smi -q -d POWER. If lower, raise it: nvidia-smi -pl.",
    ),
}
LOW_POWER_MODELS = re.compile(r"\b(T4G?|P4|L4|A2|A10G?|A16)\b")  # built to run far below their top clock
