"""Figures and lists as people read them. Unknown is always "n/a"."""

from collections.abc import Sequence

NA = "n/a"


def count(value: int | None) -> str:
    return NA if value is None else f"{value:,}"


def counted(value: int, one: str, many: str = "") -> str:
    return f"{value:,} {one if value == 1 else many or one + 's'}"


def listed(names: Sequence[str], most: int = 3) -> str:
    rest = len(names) - most
    return ", ".join(names[:most]) + (f" and {rest:,} more" if rest > 0 else "")


def clipped(text: str, longest: int = 80) -> str:
    return text if len(text) <= longest else text[: longest - 1] + "…"


def capitalized(text: str) -> str:
    """Unlike `str.capitalize`, it leaves the rest alone."""
    return text[:1].upper() + text[1:]


def rate(per_s: float | None) -> str:
    if per_s is None:
        return NA
    if per_s >= 9.95 or per_s == 0:
        return f"{per_s:,.0f}"
    return f"{per_s:.1f}" if per_s >= 0.05 else "<0.1"


def percent(value: float | None, decimals: int = 0) -> str:
    """Rounding never makes "a little" into nothing, or "nearly all" into all."""
    if value is None:
        return NA
    step = 10.0**-decimals
    if 0 < value < step:
        return f"<{step:.{decimals}f}%"
    return f"{min(value, 100 - step) if value < 100 else value:.{decimals}f}%"


def size(size_bytes: float | None) -> str:
    return _scaled(size_bytes, 1024, ("B", "KiB", "MiB", "GiB", "TiB", "PiB"))


def throughput(bytes_per_s: float | None) -> str:
    return NA if bytes_per_s is None else f"{size(bytes_per_s)}/s"


def duration(duration_ns: float | None) -> str:
    return _scaled(duration_ns, 1000, ("ns", "µs", "ms", "s"))


def cores(value: float | None) -> str:
    return NA if value is None else f"{value:.{2 if value < 0.995 else 1}f}"


def reading(value: float | None, unit: str) -> str:
    return NA if value is None else f"{value:.0f}{unit}"


def memory(used_bytes: int | None, total_bytes: int | None) -> str:
    if used_bytes is None or not total_bytes:
        return size(used_bytes)
    if 0 < used_bytes < 1 << 27:
        return f"{size(used_bytes)}/{size(total_bytes)}"
    return f"{used_bytes / 2**30:.1f}/{total_bytes / 2**30:.0f} GiB"


def period(duration_s: float) -> str:
    """Roughly, in one unit."""
    for name, unit_s in (("days", 86400), ("h", 3600), ("min", 60)):
        if duration_s >= 2 * unit_s:
            return f"{duration_s / unit_s:,.0f} {name}"
    return f"{duration_s:.0f} s"


def clock(duration_s: float) -> str:
    minutes, seconds = divmod(int(duration_s), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"


def _scaled(value: float | None, step: int, names: Sequence[str]) -> str:
    if value is None:
        return NA
    power = 0
    while value >= 999.5 and power < len(names) - 1:
        value /= step
        power += 1
    return f"{value:.{1 if power and value < 99.95 else 0}f} {names[power]}"
