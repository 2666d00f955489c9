"""JSON in ASCII, so that a name from the target cannot steer the terminal that shows it."""

import json
import re

_BEYOND_ASCII = re.compile(r"[^\x00-\x7e]+")


def in_ascii(encoded: str) -> str:
    """For what msgspec encoded: it is much faster than `json`, but leaves C1 controls and bidi marks as they are."""
    if encoded.isascii() and "\x7f" not in encoded:
        return encoded
    return _BEYOND_ASCII.sub(lambda found: json.dumps(found[0])[1:-1], encoded)
