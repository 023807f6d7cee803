"""Cross-validation of a fit, on the rows that it has."""

import warnings
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    StratifiedGroupKFold,
    StratifiedKFold,
    TimeSeriesSplit,
)

from nrd_pyro.core.workers import in_parallel, worker_count
from nrd_pyro.fit.intake import Intake
from nrd_pyro.fit.projection.budget import smaller
from nrd_pyro.fit.settings import Settings
from nrd_pyro.fit.table import fitted_on
from nrd_pyro.fit.views import fitted_view
from nrd_pyro.predict.fitted import Budget, Fitted
from nrd_pyro.predict.held_out import Checked, joined, on_new_rows
from nrd_pyro.predict.linear import LinearModel, linear_model
from nrd_pyro.predict.sample import Sample
from nrd_pyro.search.watch import Watch
from nrd_pyro.tables.errors import TableError, TableWarning
from nrd_pyro.tables.repeats import copies
from nrd_pyro.tables.subjects import is_lagged, subjects_of

Split = tuple[np.ndarray, np.ndarray]
# Workers pay from about so many rows × folds.
_WORKERS_PAY_FROM = 1500


class Tested(NamedTuple):
    """The same rows as the network predicts them, and as a linear model does."""

    network: Checked
    linear: Checked | None


def splits(intake: Intake, folds: int, series: bool, seed: int) -> list[Split]:
    """A subject's rows are held out together, and a series is tested only on later rows."""
    sample = intake.sample
    has_classes = intake.classes is not None
    if len(sample.weight) < 3 * (folds + 1):
        raise TableError(f"{len(sample.weight)} rows are too few for {folds} folds")
    if has_classes and np.bincount(sample.values[:, 0].astype(int)).min() < 2:
        raise TableError("A class with one row cannot be both learned and tested")
    if intake.groups:
        sets: np.ndarray | None = sample.codes[:, intake.groups[0]]
    else:
        sets = subjects_of(sample.codes)
        sets = copies(np.column_stack([sample.codes, sample.values])) if sets is None else sets
    if sets is not None and len(np.unique(sets)) < folds:
        raise TableError(f"{len(np.unique(sets))} groups are too few for {folds} folds")
    if series or (not intake.groups and is_lagged(sample.codes, sample.values)):
        return list(TimeSeriesSplit(folds).split(sample.values))
    kinds = (KFold, StratifiedKFold) if sets is None else (GroupKFold, StratifiedGroupKFold)
    splitter = kinds[has_classes](folds, shuffle=True, random_state=seed)
    with warnings.catch_warnings(action="ignore"):
        return list(splitter.split(sample.values, sample.values[:, 0], sets))


def intake_of(fitted: Fitted) -> Intake:
    """The rows that a fit has, as they were taken in."""
    sample = fitted.all_rows or fitted.stored
    view = fitted_view(fitted)
    given = view.targets.given
    role = fitted.schema.aside[given].removeprefix("the ") if given else None
    return Intake(
        schema=fitted.schema,
        names=view.targets.names,
        classes=np.array(view.targets.classes, object) if view.targets.classes else None,
        ranks=getattr(view.likelihood, "ranks", None),
        sample=sample,
        positions=np.arange(len(sample.weight)),
        index=pd.RangeIndex(len(sample.weight)),
        notes=[],
        role="censored" if view.likelihood.wording.is_of_times else role,
        given=given,
        groups=view.groups,
        keep=view.keep,
        signs=view.signs,
    )


def linear_beside(fitted: Fitted, train_rows: Sample) -> LinearModel:
    """The plain linear model for a fit's kind of target."""
    predictor = fitted.predictor
    times = predictor.likelihood.wording.is_of_times
    return linear_model(fitted.schema, train_rows, len(predictor.targets.classes), times)


def fitted_fold(
    settings: Settings, intake: Intake, split: Split, flag: str | None = None
) -> tuple[Fitted, Sample]:
    """The fit on a split's training rows, and its test rows as that fit must read them."""
    train_rows, test_rows = map(intake.sample.take, split)
    for id in intake.groups:
        # A group that the fold never saw is a new one.
        test_rows.codes[~np.isin(test_rows.codes[:, id], train_rows.codes[:, id]), id] = -1
    return fitted_on(settings, intake, train_rows, Watch(flag=flag)), test_rows


def _tested(
    settings: Settings, intake: Intake, split: Split, budget: Budget | None, flag: str | None
) -> Tested:
    fitted, test_rows = fitted_fold(settings, intake, split, flag)
    if budget:
        with warnings.catch_warnings(action="ignore", category=TableWarning):
            fitted = smaller(fitted, budget, settings)
    linear = linear_beside(fitted, intake.sample.take(split[0])).on(test_rows)
    network = on_new_rows(fitted.predictor, test_rows)
    return Tested(network._replace(sample=intake.sample.take(split[1])), linear)


def workers_for(n_jobs: int | None, intake: Intake, folds: int) -> int:
    return worker_count(n_jobs, len(intake.sample.weight) * folds > _WORKERS_PAY_FROM)


def cross_validated(
    intake: Intake,
    parameters: dict[str, Any],
    folds: int,
    series: bool,
    budget: Budget | None,
    watch: Watch,
) -> Tested:
    """Each fold's fit makes every choice again, from its own rows.

    With a `budget`, it is each fold's small network that is tested.
    """
    settings = Settings.of(parameters | {"n_jobs": 1})
    tasks = [
        partial(_tested, settings, intake, split, budget, watch.flag)
        for split in splits(intake, folds, series, settings.seed % 2**32)
    ]
    workers = workers_for(parameters["n_jobs"], intake, folds)
    results = []
    watch.report("cross-validating")
    for result in in_parallel(tasks, workers):
        results.append(result)
        watch.at(len(results) / len(tasks)).report("cross-validating")
    networks, linears = zip(*results, strict=True)
    return Tested(joined(list(networks)), joined(list(linears)))
