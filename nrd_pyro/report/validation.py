"""The measures that suit a target, each with an interval from resampling the rows or groups."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from nrd_pyro.core.arguments import tails
from nrd_pyro.predict import measures
from nrd_pyro.predict.held_out import Checked
from nrd_pyro.tables.errors import TableWarning, listed

# Resamples × rows at the most, and the resamples at the least and the most.
_CELLS = 4_000_000
_RESAMPLES = 100, 1000
Measure = Callable[[np.ndarray], np.ndarray]


def _for_classes(checked: Checked) -> dict[str, Measure]:
    """With more than two classes, each is set against the rest, and the results are averaged."""
    truth = checked.sample.values[:, 0].astype(int)
    chances = checked.mean
    hits = truth == np.arange(len(chances))[:, None]
    judged = [1] if len(chances) == 2 else list(range(len(chances)))
    present = [at for at in judged if hits[at].any()] or judged

    def averaged(measure: Callable[..., np.ndarray]) -> Measure:
        return lambda w: np.mean([measure(chances[at], hits[at], w) for at in present], 0)

    return {
        "auc": averaged(measures.auc),
        "brier": partial(measures.mean, ((chances - hits)[judged] ** 2).sum(0)),
        "log_loss": partial(measures.mean, -checked.log_density),
        "calibration_slope": averaged(measures.calibration_slope),
        "calibration_intercept": averaged(measures.calibration_intercept),
        "accuracy": partial(measures.mean, chances.argmax(0) == truth),
    }


def measures_for(checked: Checked, names: tuple[str, ...], times: bool) -> dict[str, Measure]:
    """With several targets, each measure's name follows its target's: `fat_rmse`."""
    if checked.rank is None:
        return _for_classes(checked)
    suited: dict[str, Measure] = {}
    for at, name in enumerate(names):
        prefix = f"{name}_" if len(names) > 1 else ""
        predicted = checked.mean[at]
        y = checked.sample.values[:, at]
        if times:
            event = checked.sample.given > 0
            suited[f"{prefix}concordance"] = partial(measures.concordance, predicted, y, event)
            continue
        suited[f"{prefix}r2"] = partial(measures.r2, predicted, y)
        suited[f"{prefix}rmse"] = partial(measures.rmse, predicted, y)
        suited[f"{prefix}coverage"] = partial(measures.mean, np.abs(checked.rank[at] - 0.5) <= 0.45)
    if times:
        suited["log_density"] = partial(measures.mean, checked.log_density)
    return suited


def resampled(weight: np.ndarray, group: np.ndarray | None, repeats: bool) -> np.ndarray:
    """The weights themselves, and below them those of a Bayesian bootstrap."""
    rng = np.random.default_rng(0)
    count = int(np.clip(_CELLS // len(weight), *_RESAMPLES))
    if group is not None:
        place = np.unique(group, return_inverse=True)[1]
        drawn = weight * rng.exponential(size=(count, place.max() + 1))[:, place]
    elif repeats:
        drawn = rng.gamma(weight, size=(count, len(weight)))
    else:
        drawn = weight * rng.exponential(size=(count, len(weight)))
    return np.vstack([weight, drawn])


def validation_table(
    network: Checked,
    linear: Checked | None,
    names: tuple[str, ...],
    times: bool,
    weights: np.ndarray,
    coverage: float,
) -> pd.DataFrame:
    columns: dict[str, Any] = {}
    for checked, labels in (
        (network, ("estimate", "lower", "upper")),
        (linear, ("linear", "linear_lower", "linear_upper")),
    ):
        if checked is None:
            continue
        with np.errstate(all="ignore"):
            values = pd.DataFrame(
                {name: f(weights) for name, f in measures_for(checked, names, times).items()}
            )
        ends = [values[1:].quantile(level) for level in tails(coverage)]
        columns |= dict(zip(labels, [values.iloc[0], *ends], strict=True))
    table = pd.DataFrame(columns).rename_axis("measure")
    if undefined := list(table.index[table["estimate"].isna()]):
        message = f"These rows' targets vary too little to give {listed(undefined)}."
        warnings.warn(message, TableWarning, stacklevel=3)
    return table.drop(index=undefined)
