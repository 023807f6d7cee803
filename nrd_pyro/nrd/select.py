"""The choice of structure: remove the node of lowest γ, refit, and compare the bounds.

A weight's share of its precision that came from the data, and not from its prior, is

    γ_ij = 1 − ⟨α_i⟩⟨α_j⟩ Var(w_ij)

A node's γ is the sum over the weights that meet it: MacKay's count of those that are well
determined. Every node costs the bound a few nats, so the bound rises when an idle one goes.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from nrd_pyro.core.isolation import isolated, seeded
from nrd_pyro.core.score import Score
from nrd_pyro.likelihoods.gaussian import NOISE_HYPER_PRIOR, PAPER_NOISE_HYPER_PRIOR, Gaussian
from nrd_pyro.nrd.guide import Guide
from nrd_pyro.nrd.moves.any_model import ModelSpace, in_own_store, networks_in
from nrd_pyro.nrd.moves.space import TableSpace
from nrd_pyro.nrd.posterior import Posterior
from nrd_pyro.nrd.priors import as_in_the_paper
from nrd_pyro.nrd.sweep.elbo import as_rows, has_closed_form
from nrd_pyro.nrd.sweep.optimiser import Fit
from nrd_pyro.nrd.sweep.rows import Rows
from nrd_pyro.search.protocol import PRUNABLE, F
from nrd_pyro.search.pruning import grow_and_prune
from nrd_pyro.search.schedule import DEFAULT, PAPER, SAMPLED, THOROUGH_GROWTH, Schedule, work_for
from nrd_pyro.search.stakes import stakes
from nrd_pyro.search.trials import Search, Trial


def fit_only(search: Search[F], start: F) -> F:
    """Run SVI, and change no structure."""
    return search.refit(start, search.schedule.first)


def remove_lowest(search: Search[F], fit: F, kind: str) -> F:
    """The fit without its part of this kind that has the lowest γ, if the bound is then higher."""
    space = search.space
    parts = space.parts(fit, kind)
    if not parts:
        return fit
    lowest = min(parts, key=lambda part: space.gamma(fit, [part]))
    trial = search.refit(space.without(fit, [lowest]), search.schedule.trial)
    if search.judge("remove", [lowest], fit, trial) is fit:
        return fit
    return search.refit(trial, search.schedule.settling)


def prune_by_gamma(search: Search[F], start: F) -> F:
    """The paper's procedure. Hidden nodes and inputs take turns, until neither can go."""
    fit = fit_only(search, start)
    before = None
    while fit is not before:
        before = fit
        for kind in ("hidden", "inputs", "weights"):
            if kind in search.prune and not search.watch.expired():
                fit = remove_lowest(search, fit, kind)
    return fit


class Procedure(NamedTuple):
    """`run(search, start)`. One that `adapts` weighs structures, and can add parts."""

    run: Callable[..., Any]
    schedule: Schedule
    adapts: bool


PROCEDURES = {
    "grow": Procedure(grow_and_prune, DEFAULT, True),
    "paper": Procedure(prune_by_gamma, PAPER, False),
    "none": Procedure(fit_only, PAPER, False),
}


def as_procedure(name: object) -> Procedure:
    if not isinstance(name, str) or name not in PROCEDURES:
        raise ValueError(f"search must be one of {', '.join(PROCEDURES)}, not {name!r}")
    return PROCEDURES[name]


def as_prunable(prune: str | Collection[str]) -> tuple[str, ...]:
    kinds = (prune,) if isinstance(prune, str) else prune
    if not isinstance(kinds, Collection) or not set(kinds) <= set(PRUNABLE):
        raise ValueError(f"prune must list some of {', '.join(PRUNABLE)}, not {prune!r}")
    return tuple(kinds)


@dataclass(frozen=True)
class Selection:
    """`model` and `guide` take the same arguments as the model did. They need nothing in the store.

    `posteriors` has each network's, under the name that it was sampled by, and `posterior` is the
    first of them. A selection unpacks as `posterior, score, trials`.
    """

    posterior: Posterior
    score: Score
    trials: list[Trial]
    model: Callable[..., Any]
    guide: Callable[..., Any]
    posteriors: dict[str, Posterior]

    def __iter__(self) -> Iterator[Any]:
        return iter((self.posterior, self.score, self.trials))


def _with_the_papers_hyper_priors(start: Posterior, rng: np.random.Generator) -> Posterior:
    """Where the user has left the hyper-priors at their defaults."""
    likelihood = start.model.likelihood
    if isinstance(likelihood, Gaussian) and likelihood.hyper == NOISE_HYPER_PRIOR:
        likelihood = replace(likelihood, hyper=PAPER_NOISE_HYPER_PRIOR)
    prior = as_in_the_paper(start.model.prior)
    return start.moved(start.model.rebuilt(prior=prior, likelihood=likelihood), rng)


def _in_closed_form(
    start: Posterior,
    rows: Rows,
    procedure: Procedure,
    kinds: tuple[str, ...],
    rng: np.random.Generator,
) -> Selection:
    space = TableSpace(rows, rng, kinds, procedure.adapts, start.structure.skip)
    search = Search(space, kinds, procedure.schedule, budget=work_for(THOROUGH_GROWTH, rows.size))
    fit = procedure.run(search, Fit(start))
    if procedure.adapts and "inputs" in kinds:
        fit = stakes(search, fit, space.readmit, settle=True).fit
    posterior = fit.posterior
    guide = in_own_store(Guide.starting_at(posterior), {"params": {}, "constraints": {}})
    return Selection(posterior, fit.score, search.trials, posterior.model, guide, {"": posterior})


def _by_sampling(space: ModelSpace, procedure: Procedure, kinds: tuple[str, ...]) -> Selection:
    if procedure.adapts:
        raise ValueError(
            'search="grow" needs the closed form, which is for a plain Network of one hidden '
            'layer. Use search="paper".'
        )
    search: Search[Any] = Search(space, kinds, SAMPLED)  # type: ignore[arg-type]
    fit = procedure.run(search, space.start())
    model, guide, posteriors = space.finished(fit)
    first = next(iter(posteriors.values()))
    return Selection(first, fit.score, search.trials, model, guide, posteriors)


def select(
    start: Posterior | Callable[..., Any],
    *data: Any,
    search: str = "paper",
    prune: Collection[str] = ("inputs", "hidden"),
    guide: Callable[..., Any] | None = None,
    seed: int = 0,
    **named: Any,
) -> Selection:
    """Fit by SVI, and choose the structure of every network in a model.

    `start` is any Pyro model that samples a `Network`, or a posterior such as `guide.posterior()`.
    `data` is the model's arguments. A plain network's bound has a closed form. Any other model's
    is `Trace_ELBO`, on the same random numbers before and after a removal. Its further sites get
    an `AutoNormal` guide, unless you give a `guide` for them.

    `start`, Pyro's store and the random seeds are left as they were.
    """
    procedure = as_procedure(search)
    kinds = as_prunable(prune)
    rng = np.random.default_rng(seed)
    model = start.model if isinstance(start, Posterior) else start
    with isolated(), seeded(seed):
        if isinstance(start, Posterior):
            starts = {"": start}
        else:
            networks = networks_in(model, data, named)
            starts = {name: Posterior.initial(each, "node", rng) for name, each in networks.items()}
        if not procedure.adapts:
            starts = {name: _with_the_papers_hyper_priors(one, rng) for name, one in starts.items()}
        if has_closed_form(model):
            rows = as_rows(starts[""].model, *data, **named)
            return _in_closed_form(starts[""], rows, procedure, kinds, rng)
        space = ModelSpace(model, guide, starts, data, named, rng)
        return _by_sampling(space, procedure, kinds)
