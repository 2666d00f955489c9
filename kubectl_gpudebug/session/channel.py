"""The byte stream between the client and an agent."""

from typing import Protocol

HEARTBEAT_INTERVAL_S = 2.0
SILENCE_LIMIT_S = 30.0
"""How long each side goes on without a word from the other."""
LEFT_IN_ORDER = "the agent exited with code 0"


class Channel(Protocol):
    """One thread reads while another writes."""

    def read(self, timeout_s: float) -> bytes | None:
        """Some of the agent's output: None if none came in time, empty once the stream has ended or broken."""

    def write(self, data: bytes) -> None:
        """Send to the agent's input. Raises OSError if the stream is broken."""

    def close(self) -> None:
        """Release the stream. The agent reads end of input."""

    def diagnostics(self) -> str:
        """The end of the agent's stderr and how it exited, as far as they are known."""
