"""Which pods `top` is asked about."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scope:
    namespace: str | None = None
    """None for all namespaces."""
    selector: str = ""
    pod: str = ""

    @property
    def whole_cluster(self) -> bool:
        return self == Scope()
