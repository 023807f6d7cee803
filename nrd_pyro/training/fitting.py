"""From the arguments of `fit` to a `Fitted`, with the notes that its summary needs."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from nrd_pyro.results.fitted import Fitted, Sample, chosen_rows
from nrd_pyro.selection.committee import worker_count
from nrd_pyro.selection.watch import Watch
from nrd_pyro.tables.errors import listed, place
from nrd_pyro.training.intake import Intake, as_frame
from nrd_pyro.training.procedure import train
from nrd_pyro.training.settings import Settings
from nrd_pyro.training.views import SAMPLE_ROWS, Everything

# A row is named once it has less than this share of a typical row's weight.
_DISCOUNTED = 0.1


def fit_table(
    x: Any, y: Any, weight: Any, classify: bool, options: dict[str, Any], watch: Watch
) -> tuple[Fitted, Intake]:
    settings = Settings.of(options)
    watch = replace(watch, deadline=time.time() + settings.max_time)
    if hasattr(x, "__dask_graph__"):
        from nrd_pyro.training.partitions import take_in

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
    fitted = train(settings, intake.schema, intake.targets, given, watch, everything)
    notes, discounted = [*intake.notes, *intake.wild_notes()], _discounted(fitted, whole)
    if len(discounted):
        rows = listed(place(intake.index, at) for at in discounted)
        notes.append(f"Discounted as outliers ({len(discounted):,}): {rows}.")
    if fitted.stopped_early:
        notes.append(
            f"The fit was stopped early. This is the best network so far, on {fitted.rows:,} rows."
        )
    return replace(
        fitted, notes=tuple(notes), discounted=tuple(intake.positions[discounted].tolist())
    ), intake


def _discounted(fitted: Fitted, sample: Sample) -> np.ndarray:
    best, predictor, found = fitted.best, fitted.predictor.only(0), [np.zeros(0, int)]
    if "freedom" not in best.noise:
        return found[0]
    for start in range(0, len(sample.weight), SAMPLE_ROWS):
        codes, values, _ = sample.take(slice(start, start + SAMPLE_ROWS))
        y = torch.from_numpy(predictor.targets.for_training(values))
        trust = best.model.likelihood.trust(y, predictor.beliefs(codes)[0], best.noise)
        found.append(start + np.flatnonzero(trust.amin(0).numpy() < _DISCOUNTED))
    return np.concatenate(found)
