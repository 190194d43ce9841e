"""Durations and sizes, as people write them."""

import math
import re
from collections.abc import Mapping
from datetime import timedelta

from actorcache.config.errors import show

_QUANTITY = re.compile(r"\+?(\d+(?:_\d+)*(?:\.\d*)?|\.\d+)([eE][+-]?\d+)?\s*([A-Za-z]*)")
_SECONDS = {
    unit: seconds
    for seconds, units in [
        (0.001, ("ms", "msec", "millisecond", "milliseconds")),
        (1, ("", "s", "sec", "secs", "second", "seconds")),
        (60, ("m", "min", "mins", "minute", "minutes")),
        (3600, ("h", "hr", "hrs", "hour", "hours")),
        (86400, ("d", "day", "days")),
    ]
    for unit in units
}
_BYTES = {
    "": 1,
    "b": 1,
    "bytes": 1,
    **{f"{prefix}b": 1000**power for power, prefix in enumerate("kmgt", 1)},
    **{f"{prefix}ib": 1024**power for power, prefix in enumerate("kmgt", 1)},
}


def parse_duration(value: object) -> float:
    """Seconds, from a number or from text such as `90s` or `5 min`. Raises ValueError."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    seconds = _measure(value, _SECONDS)
    if seconds is None:
        raise ValueError(
            f"{show(value)} is not a duration; write seconds (0 or more), or 500ms, 90s, 5m, 1h, 1d"
        )
    return seconds


def parse_size(value: object) -> int:
    """Bytes, from a number or from text such as `256MiB` or `256 MB`. Raises ValueError."""
    size = _measure(value, _BYTES)
    if size is None:
        raise ValueError(f"{show(value)} is not a size; write bytes, or 64KiB, 256MiB, 1 GB")
    return round(size)


def _measure(value: object, units: Mapping[str, float]) -> float | None:
    if not isinstance(value, int | float | str):
        return None
    # Numbers go through the pattern too, which is what refuses True, -1, nan and inf.
    match = _QUANTITY.fullmatch(str(value).strip())
    if match is None or (scale := units.get(match[3].lower())) is None:
        return None
    amount = float(match[1] + (match[2] or "")) * scale
    return amount if math.isfinite(amount) else None
