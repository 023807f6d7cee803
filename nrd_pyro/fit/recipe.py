"""A whole fit, on one page. It flows one way, and no stage calls an earlier one.

    table → choose the likelihood and the scales
          → side by side: the wide network's chains | the search by evidence, the Gaussian process
          → stack them, for predictions and effects
          → search for a law, which joins them and is the formula if it wins
          → or else project onto the small network, for the formula
          → hold the means to the targets' average
The paper's procedure has the search alone.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyro

from nrd_pyro.core.isolation import isolated
from nrd_pyro.core.workers import worker_count
from nrd_pyro.fit import wide
from nrd_pyro.fit.intake import Intake
from nrd_pyro.fit.laws import may_have_a_law, winning_laws
from nrd_pyro.fit.process import fit_process
from nrd_pyro.fit.projection.default import can_project, default_student
from nrd_pyro.fit.projection.teacher import on_real_rows
from nrd_pyro.fit.selection.choices import choices_for
from nrd_pyro.fit.selection.choosing import Choice, chosen
from nrd_pyro.fit.selection.relevance import named_moves, node_records, relevances
from nrd_pyro.fit.selection.restart import full_structure
from nrd_pyro.fit.selection.small import Small, searched
from nrd_pyro.fit.settings import Settings, Stream
from nrd_pyro.fit.views import Everything, canonical
from nrd_pyro.laws.posterior import Law
from nrd_pyro.nrd.posterior import Posterior
from nrd_pyro.nrd.sweep.optimiser import Fit
from nrd_pyro.predict.fitted import Fitted
from nrd_pyro.predict.networks import Sampled, Variational
from nrd_pyro.predict.predictor import Predictor
from nrd_pyro.predict.sample import Sample, chosen_rows
from nrd_pyro.predict.skew import with_skews
from nrd_pyro.predict.stacking import stacked, with_law
from nrd_pyro.search.watch import Watch
from nrd_pyro.wide.process.functions import ProcessFit

STORED_ROWS = 5000
# Under a time limit: the share of what is left that each stage may take.
_CHOICE_SHARE = 0.2
_PROCESS_SHARE = 0.3
_SEARCH_SHARE = 0.5
_SAMPLING_SHARE = 0.9


class Job(NamedTuple):
    """`sample` is the distinct rows, shuffled. On a long table they stand for `everything`."""

    settings: Settings
    intake: Intake
    sample: Sample
    everything: Everything | None
    watch: Watch


class Networks(NamedTuple):
    """A network is None where it takes no part, or where time ran out."""

    small: Small
    process: ProcessFit | None = None
    sampled: Sampled | None = None


class Projection(NamedTuple):
    """The small network as it is given out. It has an `extra_error` if it was projected."""

    fit: Fit
    extra_error: float | None = None


def train(
    settings: Settings, intake: Intake, given: Sample, watch: Watch, everything: Everything | None
) -> Fitted:
    """`given` is all the rows, or a sample of them if there is `everything`."""
    job = Job(settings, intake, canonical(given), everything, watch)
    with isolated(), pyro.validation_enabled(False):
        choices = choices_for(settings, intake, job.sample)
        choice = chosen(settings, intake.schema, choices, job.sample, watch.share(_CHOICE_SHARE))
        if settings.search.adapts:
            networks = _side_by_side(job, choice)
        else:
            networks = Networks(searched(settings, choice.choices, job.sample, everything, watch))
        predictor = _stack(job, choice, networks)
        if laws := _laws(job, choice, networks.small, predictor):
            predictor = with_law(predictor, laws[0], job.sample)
            projection = Projection(networks.small.fit)
        else:
            projection = _projected(job, networks.small, predictor)
        stored = given.take(chosen_rows(len(given.weight), STORED_ROWS))
        fitted = _gathered(job, choice, networks.small, projection, predictor, stored)
        if laws:
            fitted = replace(fitted, laws=laws).with_law(laws[0])
        return with_skews(fitted, job.sample)


def _side_by_side(job: Job, choice: Choice) -> Networks:
    """The branches share nothing, so the number of cores changes no result."""
    if wide.needs_the_small_network(job.settings, choice.choices.first):
        networks = _small_and_process(job, choice)
        return networks._replace(sampled=_chains(job, choice, networks.small.fit.posterior)())
    run_chains = _chains(job, choice, None)
    if worker_count(job.settings.n_jobs, True) == 1:
        return _small_and_process(job, choice)._replace(sampled=run_chains())
    with ThreadPoolExecutor(1) as beside:
        chains = beside.submit(run_chains)
        try:
            return _small_and_process(job, choice)._replace(sampled=chains.result())
        except BaseException:
            job.watch.halted.add(True)
            raise


def _small_and_process(job: Job, choice: Choice) -> Networks:
    settings, _, sample, everything, watch = job
    process = None
    if choice.process_joins:
        rng = np.random.default_rng([settings.seed, Stream.PROCESS])
        view = choice.choices.first
        process = fit_process(view, sample, settings.prior, rng, watch.share(_PROCESS_SHARE))
    small = searched(settings, choice.choices, sample, everything, watch.share(_SEARCH_SHARE))
    return Networks(small, process)


def _chains(job: Job, choice: Choice, small: Posterior | None) -> Callable[[], Sampled | None]:
    """Set the chains up. The result runs them, in any thread."""
    view = choice.choices.first
    view = replace(view, likelihood=choice.choices.widened(view.likelihood))
    chains = wide.WideChains(job.settings, view, job.sample, job.everything, small)
    return partial(chains.run, job.watch.at(0.3), _SAMPLING_SHARE)


def _stack(job: Job, choice: Choice, networks: Networks) -> Predictor:
    view = choice.choices.first
    best = networks.small.fit.posterior
    network = networks.sampled or Variational(best)
    predictor = Predictor.of(view.encoder, view.targets, network)
    # Past the range, a mean that follows a trend and then returns would break a constraint.
    predictor = replace(
        predictor, extrapolate=job.settings.extrapolate, keeps_mean=bool(view.signs)
    )
    if networks.sampled and not view.signs and not job.watch.expired():
        predictor = stacked(predictor, networks.process, best, job.sample)
    return predictor.calibrated(view.searched(job.sample).codes)


def _laws(job: Job, choice: Choice, small: Small, wide: Predictor) -> tuple[Law, ...]:
    view = choice.choices.first
    if job.watch.expired() or not may_have_a_law(job.settings, view, job.sample):
        return ()
    some = view.searched(job.sample)
    merit = small.merit + view.log_jacobian(some)
    watch = job.watch.share(_SEARCH_SHARE)
    return winning_laws(job.settings, wide, small.fit.posterior.structure, merit, some, watch)


def _projected(job: Job, small: Small, wide: Predictor) -> Projection:
    searched = small.fit.posterior
    if job.watch.expired() or not can_project(job.settings, wide, searched):
        return Projection(small.fit)
    student = default_student(job.settings, wide, searched, job.sample, job.watch)
    if job.watch.expired():
        return Projection(small.fit)
    fit = on_real_rows(student.posterior, searched, small.rows.search.space.rows, True)
    if small.rows.is_long:
        fit = small.rows.scored(fit.posterior)
    return Projection(fit, student.extra_error)


def _gathered(
    job: Job,
    choice: Choice,
    small: Small,
    projection: Projection,
    predictor: Predictor,
    stored: Sample,
) -> Fitted:
    view = choice.choices.first
    some = view.searched(job.sample)
    names = [column.name for column in job.intake.schema.columns]
    committee = (projection.fit.posterior, *small.others)
    score, bound = small.rows.scores(projection.fit)
    return Fitted(
        schema=job.intake.schema,
        predictor=predictor,
        committee=committee,
        start=str(full_structure(job.settings, view)),
        score=score,
        bound=bound,
        relevance=relevances(predictor, committee, some, names),
        moves=tuple(named_moves(small.trials, names, view.log_jacobian(some))),
        sample=stored,
        rows=round(small.rows.last.count),
        notes=(),
        stopped_early=bool(job.watch.missed),
        has_stakes=False,
        searched=None if projection.extra_error is None else small.fit.posterior,
        extra_error=projection.extra_error,
        first_nodes=node_records(small.first),
    )
