"""Which pods `top` is asked about."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scope:
    namespace: str | None = None
    """None for all namespaces."""
    selector: str = ""
    pod: str = ""
    workload: str = ""
    """The TYPE/NAME that `selector` stands for."""

    @property
    def named(self) -> bool:
        """Pods that were asked for by name are shown even if they have ended, or have no GPU."""
        return bool(self.pod or self.workload)

    @property
    def whole_cluster(self) -> bool:
        return self == Scope()
