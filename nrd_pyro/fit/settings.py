"""An estimator's parameters, checked, with each procedure's own defaults filled in."""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, NamedTuple

import torch

from nrd_pyro.core.arguments import one_of, seconds, seed_of, whole
from nrd_pyro.likelihoods import FOR_CLASSES, FOR_NUMBERS, Likelihood
from nrd_pyro.nrd.posterior import FAMILIES
from nrd_pyro.nrd.priors import Prior, as_in_the_paper, as_prior
from nrd_pyro.nrd.select import Procedure, as_procedure, as_prunable
from nrd_pyro.search.schedule import THOROUGH_GROWTH
from nrd_pyro.wide.effort import Sampling, sampling_for

MOST_HIDDEN = 200
_OVERRIDES = {"chains": (1, 64), "draws": (4, 20_000), "width": (1, 512)}


class Stream(IntEnum):
    """Each part of a fit draws its own random numbers from the one seed."""

    CHOICE = 0
    RESTARTS = 1
    FINISHING = 2
    CHAINS = 5
    STARTS = 6
    STAKES = 7
    PROCESS = 8
    PROJECTION = 9
    EXACT = 10
    LAWS = 11


class Effort(NamedTuple):
    """The small network's searches. `sampling_for` has the wide network's part, by `name`."""

    name: str
    restarts: int
    growth: float  # the work that a search may spend on growth at 1,000 rows
    projected_weights: int  # the most that a projection starts from at 1,000 rows
    exact_work: float  # about the microseconds that `to_arviz` may spend on sampling
    law_rounds: int  # of the search for a law, on precise rows


EFFORTS = {
    e.name: e
    for e in (
        Effort("quick", 1, 100, 80, 5e6, 20),
        Effort("normal", 1, 300, 200, 26e6, 180),
        Effort("thorough", 4, THOROUGH_GROWTH, 300, 130e6, 500),
    )
}
# The family of posterior and the number of restarts, where a user gives none.
_USUAL = {"grow": ("joint", None), "paper": ("diagonal", 10), "none": ("node", 1)}


def _device(device: Any) -> str:
    try:
        torch.zeros(1, dtype=torch.float64, device=device)
    except (RuntimeError, AssertionError, TypeError) as error:
        raise ValueError(
            f"device {device!r} cannot be used here: {str(error).splitlines()[0]}"
        ) from error
    return str(device)


def _likelihood(given: dict[str, Any]) -> str | Likelihood | None:
    asked = given["likelihood"]
    # Only the classifier has class weights.
    names = FOR_CLASSES if "class_weight" in given else FOR_NUMBERS
    return asked if isinstance(asked, Likelihood) else one_of("likelihood", asked, names, None)


@dataclass(frozen=True)
class Settings:
    prior: Prior
    hidden: int
    search: Procedure
    effort: Effort
    posterior: str
    skip: bool
    prune: tuple[str, ...]
    restarts: int
    likelihood: str | Likelihood | None
    warp: bool
    extrapolate: bool
    max_time: float
    n_jobs: int | None
    device: str
    seed: int
    chains: int | None = None
    draws: int | None = None
    width: int | None = None

    def sampling(self, rows: int, outputs: int) -> Sampling:
        """The effort's schedule for this table. More chains or draws bring more steps with them."""
        usual = sampling_for(self.effort.name, rows, outputs)
        chains = self.chains or usual.chains
        draws = self.draws or usual.draws_each * chains
        longer = max(1.0, draws / chains / usual.draws_each)
        return replace(usual, chains=chains, draws=draws, gradients=round(longer * usual.gradients))

    @classmethod
    def of(cls, given: dict[str, Any]) -> "Settings":
        search = as_procedure(given["search"])
        restarts = given["restarts"]
        if given["n_jobs"] is not None and not whole("n_jobs", given["n_jobs"], -1024, 1024):
            raise ValueError("n_jobs must not be 0")
        effort = EFFORTS[one_of("effort", given["effort"], tuple(EFFORTS), "normal")]
        family, usual_restarts = _USUAL[given["search"]]
        restarts = (usual_restarts or effort.restarts) if restarts is None else restarts
        prior = as_prior(given["prior"])
        return cls(
            prior=prior if search.adapts else as_in_the_paper(prior),
            effort=effort,
            hidden=whole("hidden", given["hidden"], 0, MOST_HIDDEN),
            search=search,
            posterior=one_of("posterior", given["posterior"], FAMILIES, family),
            skip=bool(
                one_of("skip", given["skip"], (True, False), search.adapts or not given["hidden"])
            ),
            prune=as_prunable(given["prune"]),
            restarts=whole("restarts", restarts, 1, 1000),
            likelihood=_likelihood(given),
            warp=one_of("warp", given["warp"], (True, False), search.adapts),
            extrapolate=bool(one_of("extrapolate", given["extrapolate"], (True, False), False)),
            max_time=seconds(given["max_time"]),
            n_jobs=given["n_jobs"],
            device=_device(given["device"]),
            seed=seed_of(given["random_state"]),
            **{
                name: whole(name, given[name], least, most)
                for name, (least, most) in _OVERRIDES.items()
                if given.get(name) is not None
            },
        )
