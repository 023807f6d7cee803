"""From the arguments of `fit` to a `Fitted`, with the notes that its summary needs."""

import time
import warnings
from dataclasses import replace
from typing import Any

import pandas as pd

from nrd_pyro.core.workers import worker_count
from nrd_pyro.fit.class_weights import weighting_notice
from nrd_pyro.fit.intake import Intake
from nrd_pyro.fit.monotone import contradictions
from nrd_pyro.fit.recipe import STORED_ROWS, train
from nrd_pyro.fit.settings import Settings
from nrd_pyro.fit.views import SAMPLE_ROWS, Everything
from nrd_pyro.predict.diagnostics import discounted
from nrd_pyro.predict.fitted import Fitted, Note
from nrd_pyro.predict.sample import Sample, chosen_rows
from nrd_pyro.predict.skew import written_off
from nrd_pyro.search.watch import Watch
from nrd_pyro.tables.errors import TableWarning, listed, place
from nrd_pyro.tables.frames import as_frame, check_index
from nrd_pyro.tables.row_facts import times_and_censoring

_FEW_ROWS = 15


def fitted_on(
    settings: Settings,
    intake: Intake,
    rows: Sample,
    watch: Watch,
    everything: Everything | None = None,
) -> Fitted:
    """Of very many rows in memory, a sample leads the fit, and all of them finish it."""
    watch = replace(watch, deadline=min(watch.deadline, time.time() + settings.max_time))
    if len(rows.weight) > SAMPLE_ROWS:
        everything = Everything.in_memory(rows, worker_count(settings.n_jobs, True))
        rows = rows.take(chosen_rows(len(rows.weight), SAMPLE_ROWS))
    return train(settings, intake, rows, watch, everything)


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
    structured = bool(getattr(getattr(y, "dtype", None), "names", None))
    y, censored = times_and_censoring(y, censored)
    if hasattr(x, "__dask_graph__"):
        from nrd_pyro.fit.partitions import take_in

        intake, everything = take_in(x, y, weight, censored, classify, options)
    else:
        for name, values in (("y", y), ("sample_weight", weight), ("censored", censored)):
            if isinstance(x, pd.DataFrame) and values is not None and not structured:
                check_index(name, values, x.index)
        intake = Intake.of(as_frame(x), y, weight, censored, classify, options)
        everything = None
    whole = intake.sample
    fitted = fitted_on(settings, intake, whole, watch, everything)
    notes = intake.all_notes(fitted.predictor.encoder)
    outliers = discounted(fitted.small_network, whole)
    if len(outliers):
        rows = listed(place(intake.index, at) for at in outliers)
        notes.append(Note.quoting(f"Discounted as outliers ({len(outliers):,})", rows))
    if len(gross := written_off(fitted.small_network, whole, outliers)):
        rows = listed((place(intake.index, at) for at in gross), len(gross))
        notes.append(Note.quoting(f"Left out of the mean as gross errors ({len(gross)})", rows))
    if intake.class_factors is not None:
        notes.append(
            Note.plain(weighting_notice(intake.class_factors, fitted.predictor.targets.classes))
        )
    for notice in contradictions(fitted, whole):
        warnings.warn(notice, TableWarning, stacklevel=5)
        notes.append(Note.plain(notice))
    if fitted.rows < _FEW_ROWS:
        notes.append(
            Note.plain(f"With only {fitted.rows} rows, every interval leans on the prior.")
        )
    if fitted.stopped_early:
        words = (
            f"The fit was stopped early. This is the best network so far, on {fitted.rows:,} rows, "
            "so its verdicts are unsettled and no nats are given."
        )
        notes.append(Note.plain(words))
    stored = chosen_rows(len(whole.weight), SAMPLE_ROWS)[
        chosen_rows(min(len(whole.weight), SAMPLE_ROWS), STORED_ROWS)
    ]
    return replace(
        fitted,
        notes=tuple(notes),
        discounted=tuple(intake.positions[outliers].tolist()),
        labels=tuple(intake.index[stored].tolist()),
        survey=options["weight_kind"] == "survey" or intake.class_factors is not None,
        class_factors=None
        if intake.class_factors is None
        else tuple(intake.class_factors.tolist()),
        subject_ids=intake.subjects,
        all_rows=whole if len(stored) < len(whole.weight) else None,
    ), intake
