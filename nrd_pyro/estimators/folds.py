"""Cross-validation: the folds, and what a fit says of the rows that it did not see."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from nrd_pyro.core.arguments import whole
from nrd_pyro.core.workers import worker_count
from nrd_pyro.estimators.choosing import Model, estimator_for, holds_classes
from nrd_pyro.estimators.classifier import NRDClassifier
from nrd_pyro.tables.errors import TableWarning
from nrd_pyro.tables.frames import as_frame, target_frame
from nrd_pyro.tabular.intake import Intake
from nrd_pyro.tabular.refitting import Split, splits
from nrd_pyro.tabular.settings import Settings


class Folds(NamedTuple):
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
    ) -> "Folds":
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
        rows = len(intake.positions)
        folds = whole("folds", folds, 2, 1000)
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
        return cls(model, x, y, given, intake, splits(intake, folds, series, seed), workers)

    def fitted(self, model: Model, rows: np.ndarray | slice) -> Model:
        extras = {name: values.to_numpy() for name, values in self.extras.iloc[rows].items()}
        fresh: Model = clone(model)
        with warnings.catch_warnings(action="ignore", category=TableWarning):
            return fresh.fit(self.x.iloc[rows], self.y.iloc[rows], **extras)


def held_out(data: Folds, model: Model, test: np.ndarray) -> dict[str, np.ndarray]:
    """What a fitted model says of the `test` rows. A censored row has a density, but no error."""
    sample = data.intake.sample.take(test)
    new = data.x.iloc[test]
    y = data.y.iloc[test]
    truth = model._values(y, y.index)
    censored = data.extras.iloc[test].get("censored")
    if isinstance(model, NRDClassifier):
        loss = model.predict_proba(new).argmax(1) != truth[:, 0]
    else:
        loss = (model.predict(new).reshape(truth.shape) - truth) ** 2
    return {
        "density": model.log_density(new, y, censored),
        "weight": sample.weight,
        "seen": sample.weight * (sample.given > 0),
        "loss": loss,
    }


def joined(folds: Sequence[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([fold[name] for fold in folds]).astype(float) for name in folds[0]}


def mean_and_error(values: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
    """With its standard error over rows."""
    mean = np.average(values, weights=weight)
    share = weight / weight.sum()
    return float(mean), float(np.linalg.norm(share * (values - mean)) / np.sqrt(1 - share @ share))


def loss_and_error(loss: np.ndarray, weight: np.ndarray, classify: bool) -> tuple[float, float]:
    """The share of wrong classes, or the root mean square error."""
    mean, error = mean_and_error(loss.reshape(len(loss), -1).mean(1), weight)
    return (mean, error) if classify or not mean else (mean**0.5, error / (2 * mean**0.5))
