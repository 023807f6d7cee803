"""Held-out checks: priors against each other, and a fit against a linear model."""

import time
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    StratifiedGroupKFold,
    StratifiedKFold,
    TimeSeriesSplit,
)

from nrd_pyro.core.arguments import whole
from nrd_pyro.core.priors import Prior, as_prior
from nrd_pyro.core.workers import in_parallel, worker_count
from nrd_pyro.estimators.choosing import Model, estimator_for, holds_classes
from nrd_pyro.estimators.classifier import NRDClassifier
from nrd_pyro.tables.encoding import Encoder
from nrd_pyro.tables.errors import TableError, TableWarning
from nrd_pyro.tables.frames import as_frame, target_frame
from nrd_pyro.tables.repeats import copies
from nrd_pyro.tabular.intake import Intake
from nrd_pyro.tabular.settings import Settings

Split = tuple[np.ndarray, np.ndarray]


class _Folds(NamedTuple):
    """The rows that have a target, and an estimator whose seed and columns are settled.

    `extras` holds the further arguments of `fit`, with a value for each row.
    """

    model: Model
    x: pd.DataFrame
    y: pd.DataFrame
    extras: pd.DataFrame
    intake: Intake
    splits: list[Split]
    workers: int

    @classmethod
    def of(
        cls,
        x: Any,
        y: Any,
        folds: int,
        series: bool,
        classify: bool | None,
        parameters: dict[str, Any],
    ) -> "_Folds":
        frame = as_frame(x)
        targets = target_frame(y, frame.index)
        extras = {name: parameters.pop(name, None) for name in ("sample_weight", "censored")}
        if classify is None:
            named = parameters.get("likelihood") in ("classes", "ordinal")
            classify = named or holds_classes(targets, parameters.get("missing"))
        model = estimator_for(classify, **parameters)
        seed = Settings.of(model.get_params()).seed % 2**32
        intake = Intake.of(
            frame,
            targets,
            extras["sample_weight"],
            extras["censored"],
            classify,
            model.get_params(),
        )
        rows, folds = len(intake.positions), whole("folds", folds, 2, 1000)
        if rows < 3 * (folds + 1):
            raise TableError(f"{rows} rows are too few for {folds} folds")
        schema = intake.schema
        model.set_params(
            random_state=seed,
            n_jobs=1,
            progress=False,
            categorical=[column.name for column in schema.columns if column.levels],
            drop=[name for name in schema.aside if name != intake.given],
        )
        given = pd.DataFrame(
            {n: np.asarray(v) for n, v in extras.items() if v is not None}, range(len(frame))
        )
        x, y, given = (part.iloc[intake.positions] for part in (frame, targets, given))
        workers = worker_count(parameters.get("n_jobs"), rows * folds > 1500)
        return cls(model, x, y, given, intake, _splits(intake, folds, series, seed), workers)

    def fitted(self, model: Model, rows: np.ndarray | slice) -> Model:
        extras = {name: values.to_numpy() for name, values in self.extras.iloc[rows].items()}
        with warnings.catch_warnings(action="ignore", category=TableWarning):
            fitted: Model = clone(model).fit(self.x.iloc[rows], self.y.iloc[rows], **extras)
        return fitted


def _splits(intake: Intake, folds: int, series: bool, seed: int) -> list[Split]:
    """Whole groups are held out, and copies of a row stay in one fold."""
    sample, classes = intake.sample, intake.classes is not None
    if classes and np.bincount(sample.values[:, 0].astype(int)).min() < 2:
        raise TableError("A class with one row cannot be both learned and tested")
    sets = copies(np.column_stack([sample.codes, sample.values]))
    sets = sample.codes[:, intake.groups[0]] if intake.groups else sets
    if sets is not None and len(np.unique(sets)) < folds:
        raise TableError(f"{len(np.unique(sets))} groups are too few for {folds} folds")
    if series:
        return list(TimeSeriesSplit(folds).split(sample.values))
    kinds = (KFold, StratifiedKFold) if sets is None else (GroupKFold, StratifiedGroupKFold)
    splitter = kinds[classes](folds, shuffle=True, random_state=seed)
    with warnings.catch_warnings(action="ignore"):
        return list(splitter.split(sample.values, sample.values[:, 0], sets))


def _held_out(data: _Folds, model: Model, split: Split) -> dict[str, np.ndarray]:
    """A censored row has a density, but no error."""
    (train, test), sample = split, data.intake.sample.take(split[1])
    model, new, y = data.fitted(model, train), data.x.iloc[test], data.y.iloc[test]
    truth, censored = model._values(y, y.index), data.extras.iloc[test].get("censored")
    found = {"density": model.log_density(new, y, censored), "weight": sample.weight}
    found["seen"] = sample.weight * (sample.given > 0)
    if isinstance(model, NRDClassifier):
        chances = model.predict_proba(new)
        return found | {"loss": chances.argmax(1) != truth[:, 0], "predicted": chances.max(1)}
    mean, lower, upper = (
        part.reshape(truth.shape) for part in (model.predict(new), *model.predict_interval(new))
    )
    covered = (lower <= truth) & (truth <= upper)
    return found | {"loss": (mean - truth) ** 2, "predicted": mean, "covered": covered}


def _joined(folds: Sequence[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([fold[name] for fold in folds]).astype(float) for name in folds[0]}


def _mean(values: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """With its standard error over rows."""
    mean, share = np.average(values, weights=weight), weight / weight.sum()
    return float(mean), float(np.linalg.norm(share * (values - mean)) / np.sqrt(1 - share @ share))


def _error(loss: np.ndarray, weight: np.ndarray, classify: bool) -> tuple[float, float]:
    """The share of wrong classes, or the root mean square error."""
    mean, error = _mean(loss.reshape(len(loss), -1).mean(1), weight)
    return (mean, error) if classify or not mean else (mean**0.5, error / (2 * mean**0.5))


def _described(data: _Folds, model: Model) -> dict[str, Any]:
    start = time.perf_counter()
    model = data.fitted(model, slice(None))
    parts = model.elbo_parts_
    return {
        "structure": str(model.structure_),
        "weights": model.structure_.size,
        "elbo": parts.total,
        "elbo_fit": parts.fit,
        "elbo_weights": parts.weights,
        "elbo_hyper_priors": parts.hyper_priors,
        "seconds": time.perf_counter() - start,
    }


def compare_priors(
    X: Any,
    y: Any,
    priors: Sequence[str | Prior] = ("single", "grouped", "ard", "nrd"),
    *,
    folds: int = 5,
    series: bool = False,
    classify: bool | None = None,
    restarts: int = 1,
    random_state: Any = 0,
    **parameters: Any,
) -> pd.DataFrame:
    """One row for each prior, best held-out log density first. All get the same folds and seeds.

    With `series`, each fold is tested on later rows only. `sample_weight` and `censored`
    go to `fit`, and other arguments to the estimator.
    """
    chosen = [
        as_prior(prior) for prior in ([priors] if isinstance(priors, str | Prior) else priors)
    ]
    if not chosen:
        raise ValueError("priors is empty")
    data = _Folds.of(
        X,
        y,
        folds,
        series,
        classify,
        parameters | {"restarts": restarts, "random_state": random_state},
    )
    tasks: list[Any] = []
    for prior in chosen:
        model = clone(data.model).set_params(prior=prior)
        tasks += [partial(_described, data, model)]
        tasks += [partial(_held_out, data, model, split) for split in data.splits]
    results, rows = list(in_parallel(tasks, data.workers)), []
    for at in range(0, len(results), folds + 1):
        described, held = results[at], _joined(results[at + 1 : at + 1 + folds])
        scores = (
            *_error(held["loss"], held["seen"], data.intake.classes is not None),
            *_mean(held["density"], held["weight"]),
        )
        seconds = {"seconds": described.pop("seconds")}
        rows.append(
            described
            | dict(zip(("error", "error_se", "log_density", "log_density_se"), scores, strict=True))
            | seconds
        )
    names = [prior.name for prior in chosen]
    names = [f"{name} {at + 1}" if names.count(name) > 1 else name for at, name in enumerate(names)]
    return pd.DataFrame(rows, pd.Index(names, name="prior")).sort_values(
        "log_density", ascending=False, kind="stable"
    )


def _linear_loss(intake: Intake, split: Split) -> np.ndarray:
    train, test = (intake.sample.take(rows) for rows in split)
    encoder = Encoder.of(intake.schema.columns, train.codes)
    # The column of ones lets a table with no usable input through.
    x, new = (
        np.vstack([encoder.for_training(s.codes), np.ones(len(s.codes))]).T for s in (train, test)
    )
    if intake.classes is not None:
        return np.asarray(
            LogisticRegression(max_iter=2000).fit(x, train.values[:, 0], train.weight).predict(new)
            != test.values[:, 0]
        )
    # Counts are fitted as rates, and censored times are left out.
    seen = train.given > 0
    rates, weight = train.values[seen] / train.given[seen, None], (train.weight * train.given)[seen]
    predicted = RidgeCV(np.logspace(-6, 4, 21)).fit(x[seen], rates, weight).predict(new)
    return np.asarray(
        (predicted.reshape(test.values.shape) * test.given[:, None] - test.values) ** 2
    )


def check(
    x: Any, y: Any, folds: int, series: bool, classify: bool, parameters: dict[str, Any]
) -> dict[str, Any]:
    """Cross-validated error beside a linear model's, and coverage by thirds of the predictions."""
    data = _Folds.of(x, y, folds, series, classify, parameters)
    held = _joined(
        list(
            in_parallel(
                [partial(_held_out, data, data.model, s) for s in data.splits],
                data.workers,
            )
        )
    )
    linear = np.concatenate([_linear_loss(data.intake, split) for split in data.splits]).astype(
        float
    )
    rows, targets = len(linear), []
    for at, name in enumerate(data.intake.names):
        own, other, predicted = (
            part.reshape(rows, -1)[:, at] for part in (held["loss"], linear, held["predicted"])
        )
        hit = 1 - own if classify else held["covered"][:, at]
        thirds = [
            {
                "low": predicted[part].min(),
                "high": predicted[part].max(),
                "mean": predicted[part].mean(),
                "coverage": np.average(hit[part], weights=held["seen"][part] + 1e-300),
            }
            for part in np.array_split(np.argsort(predicted, kind="stable"), 3)
        ]
        errors = zip(
            ("error", "error_se", "linear_error", "linear_error_se"),
            (*_error(own, held["seen"], classify), *_error(other, held["seen"], classify)),
            strict=True,
        )
        targets.append({"target": name, **dict(errors), "thirds": thirds})
    return {
        "rows": rows,
        "folds": folds,
        "classes": classify,
        "log_density": _mean(held["density"], held["weight"])[0],
        "targets": targets,
    }
