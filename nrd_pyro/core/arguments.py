"""Checks of a caller's arguments, with errors that name them."""

from numbers import Integral, Real
from typing import Any

import numpy as np


def whole(name: str, value: Any, least: int, most: int) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        raise ValueError(f"{name} must be a whole number from {least:,} to {most:,}, not {value!r}")
    return int(value)


def one_of(name: str, value: Any, choices: tuple[Any, ...], default: Any) -> Any:
    if value is not None and value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")
    return default if value is None else value


def seed_of(random_state: Any) -> int:
    """None draws from the system, since numpy's global generator is the caller's."""
    if random_state is None:
        return int(np.random.default_rng().integers(2**32))
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(4))
    return whole("random_state", random_state, 0, 2**64)


def seconds(max_time: Any) -> float:
    if max_time is not None and not (isinstance(max_time, Real) and float(max_time) > 0):
        raise ValueError(f"max_time must be a positive number of seconds, not {max_time!r}")
    return float("inf") if max_time is None else float(max_time)


def tails(coverage: float) -> tuple[float, float]:
    if not 0 < coverage < 1:
        raise ValueError(f"coverage must lie between 0 and 1, such as 0.9, not {coverage!r}")
    return (1 - coverage) / 2, (1 + coverage) / 2
