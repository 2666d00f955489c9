"""The annotation by which a pod's owner keeps return probes off it, for the client and the monitor alike."""

import re
from collections.abc import Mapping

RETURN_PROBES = "gpu-debug/return-probes"

_LOOKS_LIKE_IT = re.compile(r"gpu.?debug.*ret.*prob", re.IGNORECASE)
_MAX_QUOTED = 40


def why_no_return_probes(annotations: Mapping[str, str]) -> str | None:
    """Completes "because". A return probe can crash the pod, so whatever is not a clear yes counts as no."""
    if (value := annotations.get(RETURN_PROBES)) is None:
        if misspelt := next(filter(_LOOKS_LIKE_IT.search, annotations), None):
            return f"its annotation {misspelt!r} is taken to mean {RETURN_PROBES}=false"
        return None
    match value.strip().lower():
        case "true":
            return None
        case "false":
            return f"it has the annotation {RETURN_PROBES}=false"
    return f'its annotation {RETURN_PROBES} is {value[:_MAX_QUOTED]!r}, and any value but "true" counts as "false"'
