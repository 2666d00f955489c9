"""The one error type that users meet."""


class GpuDebugError(Exception):
    """A failure with its cause and a next step.

    `reason` is a stable word for callers that react to one kind of failure, such as "memory-headroom".
    """

    def __init__(self, cause: str, next_step: str, *, reason: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.next_step = next_step
        self.reason = reason
