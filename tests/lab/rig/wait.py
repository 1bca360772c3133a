"""Waits for a condition."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

from . import NATIVE

T = TypeVar("T")

# This is generous, because an emulated guest on a busy machine can stall for many seconds.
TIMEOUT = float(os.environ.get("RIG_TIMEOUT") or 90)
SHORTEST_PAUSE = 0.01 if NATIVE else 0.06


def until(
    what: str, probe: Callable[[], T | None], timeout: float = TIMEOUT, pause: float | None = None
) -> T:
    """Return the first true result of `probe`, or raise TimeoutError.

    Unless `pause` fixes the time between two probes, that grows as the wait goes on.
    """
    start = time.monotonic()
    while not (result := probe()):
        waited = time.monotonic() - start
        if waited > timeout:
            raise TimeoutError(f"waited {timeout:.0f} s for {what}")
        time.sleep(min(SHORTEST_PAUSE + waited / 10, 1.0) if pause is None else pause)
    return result


def until_equal(what: str, probe: Callable[[], T], expected: T, timeout: float = TIMEOUT) -> None:
    """Wait until `probe` returns `expected`. The error shows how the two differ."""
    try:
        until(what, lambda: probe() == expected, timeout)
    except TimeoutError as error:
        raise AssertionError(f"{error}:\n{_difference(expected, probe())}") from None


def _difference(expected: object, actual: object) -> str:
    wanted, found = _lines(expected), _lines(actual)
    return "\n".join(
        [f"  missing     {line}" for line in sorted(wanted - found)]
        + [f"  unexpected  {line}" for line in sorted(found - wanted)]
    )


def _lines(value: object) -> set[str]:
    if isinstance(value, dict):
        return {f"{key}: {item}" for key, item in value.items()}
    return {str(item) for item in value} if isinstance(value, set) else {repr(value)}
