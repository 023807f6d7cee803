"""An estimator's parameters, checked, with each procedure's own defaults filled in."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from nrd_pyro.core.arguments import one_of, seconds, seed_of, whole
from nrd_pyro.core.priors import Prior, as_in_the_paper, as_prior
from nrd_pyro.likelihoods import FOR_CLASSES, FOR_NUMBERS, NOISES, Likelihood
from nrd_pyro.search.procedures import Procedure, as_procedure, as_prunable
from nrd_pyro.tabular.variational.posterior import FAMILIES

MOST_HIDDEN = 200


class Effort(NamedTuple):
    """The small network's searches, and the wide network's size and sampling."""

    restarts: int
    growth: float  # the work that a search may spend on growth at 1,000 rows
    nodes: int
    deep: int
    chains: int
    sweeps: int
    leaps: int
    draws: int  # kept, over all chains

    def work(self, rows: int) -> float:
        return self.growth * max(1.0, rows / 1000) ** 1.2


EFFORTS = {
    "quick": Effort(1, 100, 14, 0, 2, 80, 40, 100),
    "normal": Effort(1, 300, 22, 6, 2, 150, 100, 200),
    "thorough": Effort(4, 700, 46, 14, 4, 420, 150, 1000),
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


def _likelihood(given: dict[str, Any]) -> Any:
    """Only the regressor has `noise`."""
    asked, noise = (
        given["likelihood"],
        one_of("noise", given.get("noise"), ("auto", *NOISES), None),
    )
    if asked is not None and noise not in (None, "auto", asked):
        raise ValueError("Give noise or likelihood, not both")
    names = FOR_NUMBERS if "noise" in given else FOR_CLASSES
    return asked if isinstance(asked, Likelihood) else one_of("likelihood", asked, names, noise)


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

    @classmethod
    def of(cls, given: dict[str, Any]) -> "Settings":
        search, restarts = as_procedure(given["search"]), given["restarts"]
        if given["n_jobs"] is not None and not whole("n_jobs", given["n_jobs"], -1024, 1024):
            raise ValueError("n_jobs must not be 0")
        effort = EFFORTS[one_of("effort", given["effort"], tuple(EFFORTS), "normal")]
        family, usual_restarts = _USUAL[given["search"]]
        restarts = (usual_restarts or effort.restarts) if restarts is None else restarts
        prior = as_prior(given["prior"])
        return cls(
            prior=prior if search.adapts or prior is given["prior"] else as_in_the_paper(prior),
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
            warp=bool(one_of("warp", given["warp"], (True, False), search.adapts)),
            extrapolate=bool(one_of("extrapolate", given["extrapolate"], (True, False), False)),
            max_time=seconds(given["max_time"]),
            n_jobs=given["n_jobs"],
            device=_device(given["device"]),
            seed=seed_of(given["random_state"]),
        )
