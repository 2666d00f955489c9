"""Kubernetes's reasons and the exit codes for which a pod does not run, and what to do about each."""

# A cause, a title and a fix.
_NO_IMAGE = ("image", "The image cannot be pulled", "Check the image's name and tag, and the pod's imagePullSecrets.")
POD_REASONS = {
    "Unschedulable": (
        "unschedulable",
        "The pod cannot be scheduled",
        "Free or add a node with what it asks for, or change its requests, node selector or tolerations.",
    ),
    "Evicted": (
        "evicted",
        "The pod was evicted",
        "Raise its request and limit for the resource named above to what it really uses, then recreate it.",
    ),
    "UnexpectedAdmissionError": (
        "node-refused",
        "The node refused the pod",
        "Check the node's GPU device plugin and that its GPUs are healthy, then recreate the pod.",
    ),
    "PreemptionByScheduler": (
        "preempted",
        "The pod was preempted",
        "Give it a higher priorityClassName, or add capacity.",
    ),
    "ErrImagePull": _NO_IMAGE,
    "ImagePullBackOff": _NO_IMAGE,
    "ErrImageNeverPull": _NO_IMAGE,
    "InvalidImageName": _NO_IMAGE,
}
EXIT_CODES = {
    0: "It exits at once without an error, so run it as a Job, or give it a command that stays up.",
    126: "Its command cannot be executed: check the file's mode and architecture.",
    127: "Its command was not found: check the command and the image.",
    128: "The runtime could not start it: check the command, the mounts and the node's GPU runtime.",
    134: "It aborted (SIGABRT).",
    135: "It got SIGBUS, which often means that /dev/shm is full.",
    137: "It was killed (SIGKILL), as after a failed liveness probe or when the node runs out of memory.",
    139: "It crashed (SIGSEGV); PYTHONFAULTHANDLER=1 prints where.",
    143: "It was told to stop (SIGTERM), as after a failed liveness probe or in a drain.",
}
