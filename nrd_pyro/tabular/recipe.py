"""A whole fit, on one page. There are two recipes: the default, and the paper's."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nrd_pyro.core.isolation import isolated
from nrd_pyro.likelihoods import Gaussian
from nrd_pyro.search.trials import Move
from nrd_pyro.search.watch import Watch
from nrd_pyro.tabular import wide
from nrd_pyro.tabular.infinite.functions import InfiniteFit
from nrd_pyro.tabular.infinite.joining import blended, fit_infinite, suits
from nrd_pyro.tabular.intake import Intake
from nrd_pyro.tabular.prediction.fitted import Fitted, Sample, chosen_rows
from nrd_pyro.tabular.prediction.posteriors import Sampled, Variational
from nrd_pyro.tabular.prediction.predictor import Predictor
from nrd_pyro.tabular.selection import small
from nrd_pyro.tabular.selection.choices import Choices, choices_for
from nrd_pyro.tabular.selection.pilot import run_pilot
from nrd_pyro.tabular.selection.relevance import named_moves, relevances
from nrd_pyro.tabular.selection.restart import Outcome, TableSearch, full_structure, search_for
from nrd_pyro.tabular.settings import Settings, Stream
from nrd_pyro.tabular.variational.fit import Fit
from nrd_pyro.tabular.views import PILOT_ROWS, Everything, View, canonical

STORED_ROWS = 5000
# Under a time limit: the share of what is left that each stage may take.
_INFINITE_SHARE = 0.3
_SEARCH_SHARE = 0.5
_SAMPLING_SHARE = 0.9


class Job(NamedTuple):
    """`sample` is the distinct rows, shuffled. On a long table they stand for `everything`."""

    settings: Settings
    intake: Intake
    sample: Sample
    everything: Everything | None
    watch: Watch

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.intake.schema.columns]


class Searched(NamedTuple):
    """Each restart's outcome, best first, with the best one's record and the means to go on."""

    view: View
    choices: Choices
    outcomes: list[Outcome]
    moves: list[Move]
    search: TableSearch


def _searched(job: Job, choices: Choices, watch: Watch) -> Searched:
    """A pilot search chooses the scales and the likelihood, and goes on beside any restarts."""
    settings = job.settings
    with isolated():
        pilot, trials, chosen = run_pilot(settings, job.intake.schema, choices, job.sample, watch)
    view = pilot.view
    outcomes = small.restarts(settings, pilot, job.sample, watch.at(0.2))
    searched = view.searched(job.sample)
    moves = named_moves(outcomes[0].trials, job.names, view.log_jacobian(searched))
    if outcomes[0].from_pilot:
        jacobian = choices.first.log_jacobian(view.searched(job.sample, PILOT_ROWS))
        moves = named_moves(trials, job.names, jacobian) + moves
    search = search_for(settings, view, view.rows(searched), job.watch.at(0.3), Stream.FINISHING)
    return Searched(view, chosen, outcomes, moves, search)


def _finished(
    job: Job, searched: Searched, fit: Fit, network: Sampled | None, stored: Sample
) -> Fitted:
    """Take the small network over all the rows, bound its evidence, and gather the results."""
    view = searched.view
    some = view.searched(job.sample)
    with isolated():
        rows = small.AllRows.of(job.settings, view, job.sample, searched.search, job.everything)
        fit = rows.refitted(fit)
        bound = rows.bound(fit)
        fits = [fit, *(outcome.fit for outcome in searched.outcomes[1:])]
        committee = tuple(each.posterior.copied() for each in fits)
        predicting = network or Variational(committee[0])
        predictor = Predictor(view.encoder, view.targets, predicting, job.settings.extrapolate)
        predictor = predictor.calibrated(some.codes)
    last_moves = named_moves(searched.search.trials, job.names, view.log_jacobian(some))
    return Fitted(
        schema=job.intake.schema,
        predictor=predictor,
        committee=committee,
        start=str(full_structure(job.settings, view)),
        score=fit.score._replace(fit=fit.score.fit + rows.log_jacobian),
        bound=bound._replace(fit=bound.fit + rows.log_jacobian),
        relevance=relevances(predictor, committee, some, job.names),
        moves=(*searched.moves, *last_moves),
        sample=stored,
        rows=round(rows.last.count),
        notes=(),
        stopped_early=bool(job.watch.missed),
        has_stakes=False,
    )


def _infinite_joins(job: Job, choices: Choices) -> bool:
    """For one real target on few rows, unless the user has asked for what only a finite one has."""
    settings = job.settings
    view = choices.first
    left_open = settings.likelihood in (None, "auto") and "hidden" in settings.prune
    is_real = isinstance(view.likelihood, Gaussian) and view.targets.count == 1
    is_whole = (
        job.sample.weight.min() >= 1
        and not job.everything
        and len(job.intake.positions) <= STORED_ROWS
    )
    asked_for_finite = settings.width or settings.settled or view.fixed
    return left_open and is_real and is_whole and not asked_for_finite and suits(view, job.sample)


def _with_infinite(job: Job, choices: Choices) -> tuple[Job, Choices, InfiniteFit | None]:
    """Fit the infinite network. Its scales then hold for the rest, as few rows mislead a pilot."""
    settings = job.settings
    rng = np.random.default_rng([settings.seed, Stream.INFINITE])
    watch = job.watch.share(_INFINITE_SHARE)
    with isolated():
        outcome = fit_infinite(
            choices.first, job.intake.schema, job.sample, settings.prior, settings.warp, rng, watch
        )
    if outcome is None:
        return job, choices, None
    view, infinite = outcome
    return (
        job._replace(settings=replace(settings, warp=False)),
        choices._replace(first=view),
        infinite,
    )


def _by_default(job: Job, choices: Choices, stored: Sample) -> Fitted:
    """Search for the small network, sample the wide one, and let that suggest missed inputs."""
    infinite = None
    if _infinite_joins(job, choices):
        job, choices, infinite = _with_infinite(job, choices)
    searched = _searched(job, choices, job.watch.share(_SEARCH_SHARE))
    view = searched.view
    fit = searched.outcomes[0].fit
    wide_view = replace(view, likelihood=searched.choices.widened(view.likelihood))
    watch = job.watch.at(0.3).share(_SAMPLING_SHARE)
    with isolated():
        network = wide.sampled(
            job.settings, wide_view, job.sample, job.everything, fit.posterior, watch
        )
        if network and infinite and isinstance(view.likelihood, Gaussian):
            network = blended(view, network, infinite, job.sample)
        if network:
            suggester = Predictor(view.encoder, view.targets, network)
            fit = small.with_suggestions(searched.search, fit, suggester, job.sample)
    return _finished(job, searched, fit, network, stored)


def _as_in_the_paper(job: Job, choices: Choices, stored: Sample) -> Fitted:
    """The best of several searches, which then predicts."""
    searched = _searched(job, choices, job.watch)
    return _finished(job, searched, searched.outcomes[0].fit, None, stored)


def train(
    settings: Settings, intake: Intake, given: Sample, watch: Watch, everything: Everything | None
) -> Fitted:
    """`given` is all the rows, or a sample of them if there is `everything`."""
    job = Job(settings, intake, canonical(given), everything, watch)
    stored = given.take(chosen_rows(len(given.weight), STORED_ROWS))
    recipe = _by_default if settings.search.adapts else _as_in_the_paper
    return recipe(job, choices_for(settings, intake, job.sample), stored)
