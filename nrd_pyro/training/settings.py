"""An estimator's parameters, checked, with each procedure's own defaults filled in."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch

from nrd_pyro.inference.posterior import FAMILIES
from nrd_pyro.model.noise import NOISES
from nrd_pyro.model.priors import Prior, as_prior
from nrd_pyro.selection.search import Search, as_prunable, as_search

MOST_HIDDEN = 200


def whole(name: str, value: Any, least: int, most: int) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        raise ValueError(f"{name} must be a whole number from {least:,} to {most:,}, not {value!r}")
    return int(value)


def _one_of(name: str, value: Any, choices: tuple[Any, ...], default: Any) -> Any:
    if value is not None and value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")
    return default if value is None else value


def _seed(random_state: Any) -> int:
    """None draws from the system, since numpy's global generator is the caller's."""
    if random_state is None:
        return int(np.random.default_rng().integers(2**32))
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(4))
    return whole("random_state", random_state, 0, 2**64)


def _device(device: Any) -> str:
    try:
        torch.zeros(1, dtype=torch.float64, device=device)
    except (RuntimeError, AssertionError, TypeError) as error:
        raise ValueError(
            f"device {device!r} cannot be used here: {str(error).splitlines()[0]}"
        ) from error
    return str(device)


@dataclass(frozen=True)
class Settings:
    prior: Prior
    hidden: int
    search: Search
    posterior: str
    skip: bool
    prune: tuple[str, ...]
    restarts: int
    noise: str
    warp: bool
    extrapolate: bool
    max_time: float
    n_jobs: int | None
    device: str
    seed: int

    @classmethod
    def of(cls, given: dict[str, Any]) -> "Settings":
        search, max_time, restarts = (
            as_search(given["search"]),
            given["max_time"],
            given["restarts"],
        )
        if max_time is not None and not (isinstance(max_time, Real) and float(max_time) > 0):
            raise ValueError(f"max_time must be a positive number of seconds, not {max_time!r}")
        if given["n_jobs"] is not None and not whole("n_jobs", given["n_jobs"], -1024, 1024):
            raise ValueError("n_jobs must not be 0")
        noise = "auto" if search.adapts else "gaussian"
        return cls(
            prior=as_prior(given["prior"]),
            hidden=whole("hidden", given["hidden"], 0, MOST_HIDDEN),
            search=search,
            posterior=_one_of("posterior", given["posterior"], FAMILIES, search.posterior),
            skip=bool(
                _one_of("skip", given["skip"], (True, False), search.adapts or not given["hidden"])
            ),
            prune=as_prunable(given["prune"]),
            restarts=search.restarts if restarts is None else whole("restarts", restarts, 1, 1000),
            noise=_one_of("noise", given.get("noise"), ("auto", *NOISES), noise),
            warp=bool(_one_of("warp", given["warp"], (True, False), search.adapts)),
            extrapolate=bool(_one_of("extrapolate", given["extrapolate"], (True, False), False)),
            max_time=float("inf") if max_time is None else float(max_time),
            n_jobs=given["n_jobs"],
            device=_device(given["device"]),
            seed=_seed(given["random_state"]),
        )
