"""From the arguments of `fit` to a `Fitted`, with the notes that its summary needs."""

import time
from dataclasses import replace
from typing import Any

import pandas as pd

from nrd_pyro.core.workers import worker_count
from nrd_pyro.search.watch import Watch
from nrd_pyro.tables.errors import listed, place
from nrd_pyro.tables.frames import as_frame, check_index
from nrd_pyro.tabular.intake import Intake
from nrd_pyro.tabular.prediction.diagnostics import disagreement, discounted
from nrd_pyro.tabular.prediction.fitted import Fitted, chosen_rows
from nrd_pyro.tabular.recipe import STORED_ROWS, train
from nrd_pyro.tabular.settings import Settings
from nrd_pyro.tabular.views import SAMPLE_ROWS, Everything


def fit_table(
    x: Any,
    y: Any,
    weight: Any,
    censored: Any,
    classify: bool,
    options: dict[str, Any],
    watch: Watch,
) -> tuple[Fitted, Intake]:
    settings = Settings.of(options)
    watch = replace(watch, deadline=time.time() + settings.max_time)
    if hasattr(x, "__dask_graph__"):
        from nrd_pyro.tabular.partitions import take_in

        intake, everything = take_in(x, y, weight, censored, classify, options)
    else:
        for name, values in (("y", y), ("sample_weight", weight), ("censored", censored)):
            if isinstance(x, pd.DataFrame):
                check_index(name, values, x.index)
        intake, everything = Intake.of(as_frame(x), y, weight, censored, classify, options), None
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
    notes, outliers = [*intake.notes, *intake.wild_notes()], discounted(fitted.small, whole)
    notes += disagreement(fitted.predictor, fitted.sample)
    if len(outliers):
        rows = listed(place(intake.index, at) for at in outliers)
        notes.append(f"Discounted as outliers ({len(outliers):,}): {rows}.")
    if fitted.stopped_early:
        notes.append(
            f"The fit was stopped early. This is the best network so far, on {fitted.rows:,} rows."
        )
    stored = chosen_rows(len(whole.weight), SAMPLE_ROWS)[
        chosen_rows(len(given.weight), STORED_ROWS)
    ]
    return replace(
        fitted,
        notes=tuple(notes),
        discounted=tuple(intake.positions[outliers].tolist()),
        labels=tuple(intake.index[stored].tolist()),
    ), intake
