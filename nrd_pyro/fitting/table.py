"""From the arguments of `fit` to a `Fitted`, with the notes that its summary needs."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from nrd_pyro.predict.fitted import Fitted, Sample, chosen_rows
from nrd_pyro.fitting.workers import worker_count
from nrd_pyro.search.watch import Watch
from nrd_pyro.tables.errors import listed, place
from nrd_pyro.fitting.intake import Intake, as_frame
from nrd_pyro.predict.diagnostics import disagreement
from nrd_pyro.fitting.recipe import STORED_ROWS, train
from nrd_pyro.fitting.settings import Settings
from nrd_pyro.fitting.views import SAMPLE_ROWS, SEARCH_ROWS, Everything
from nrd_pyro.likelihoods import Likelihood
from nrd_pyro.predict.general import observed
from nrd_pyro.predict.posteriors import Variational

# A row is named once it has less than this share of a typical row's weight.
_DISCOUNTED = 0.1


def fit_table(
    x: Any, y: Any, weight: Any, classify: bool, options: dict[str, Any], watch: Watch
) -> tuple[Fitted, Intake]:
    settings = Settings.of(options)
    watch = replace(watch, deadline=time.time() + settings.max_time)
    if hasattr(x, "__dask_graph__"):
        from nrd_pyro.fitting.partitions import take_in

        intake, everything = take_in(x, y, weight, classify, options)
    else:
        intake, everything = Intake.of(as_frame(x), y, weight, classify, options), None
    whole = given = intake.sample
    if len(whole.weight) > SAMPLE_ROWS:
        given, threads = (
            whole.take(chosen_rows(len(whole.weight), SAMPLE_ROWS)),
            worker_count(settings.n_jobs, True),
        )
        everything = Everything(
            lambda view: view.rows(whole, settings.device, threads),
            lambda view: view.log_jacobian(whole),
        )
    fitted = train(settings, intake, given, watch, everything)
    notes, discounted = [*intake.notes, *intake.wild_notes()], _discounted(fitted, whole)
    notes += disagreement(fitted.predictor, fitted.sample)
    if len(discounted):
        rows = listed(place(intake.index, at) for at in discounted)
        notes.append(f"Discounted as outliers ({len(discounted):,}): {rows}.")
    if fitted.stopped_early:
        notes.append(
            f"The fit was stopped early. This is the best network so far, on {fitted.rows:,} rows."
        )
    stored = chosen_rows(len(whole.weight), SAMPLE_ROWS)[chosen_rows(len(given.weight), STORED_ROWS)]
    return replace(
        fitted,
        notes=tuple(notes),
        discounted=tuple(intake.positions[discounted].tolist()),
        labels=tuple(intake.index[stored].tolist()),
    ), intake


def _discounted(fitted: Fitted, sample: Sample) -> np.ndarray:
    best, small, found = fitted.best, fitted.small, [np.zeros(0, int)]
    likelihood, network = best.model.likelihood, Variational(best)
    if type(likelihood).trust is Likelihood.trust or likelihood.even:
        return found[0]
    for start in range(0, len(sample.weight), SEARCH_ROWS):
        codes, values, _, given = sample.take(slice(start, start + SEARCH_ROWS))
        y = observed(likelihood, small.targets, values, given).T.clamp(-1e6, 1e6)
        trust = likelihood.trust(y, network.belief(small.held(codes)), best.noise)
        found.append(start + np.flatnonzero(trust.amin(0).numpy() < _DISCOUNTED))
    return np.concatenate(found)
