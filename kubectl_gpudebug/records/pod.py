"""What Kubernetes knows of the target's past. The client writes it."""

from kubectl_gpudebug.records.base import Record


class PodHistory(Record, frozen=True):
    phase: str | None = None
    restart_count: int | None = None
