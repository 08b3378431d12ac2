"""Lengths of time, as callers give them and as a server takes them."""

import math
from datetime import timedelta
from typing import TypeAlias

from ._errors import invalid

Duration: TypeAlias = float | timedelta
"""Seconds, or a `timedelta`."""


def seconds(field: str, duration: Duration) -> float:
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    is_number = isinstance(duration, int | float) and not isinstance(duration, bool)
    if not is_number or not 0 <= duration < math.inf:
        raise invalid(field, f"give seconds or a timedelta, from zero up, not {duration!r}")
    return duration


def positive_seconds(field: str, duration: Duration) -> float:
    length = seconds(field, duration)
    if length == 0:
        raise invalid(field, "it must be longer than zero")
    return length


def milliseconds(length: float) -> int:
    """Rounds up, so that a short wait or lease does not become none."""
    return math.ceil(round(length * 1000, 6))
