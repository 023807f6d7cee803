"""Pictures of a fitted model. Each takes an `ax`, or makes one, and returns it."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from nrd_pyro.estimators.base import Estimator
from nrd_pyro.estimators.forecasting import Forecast
from nrd_pyro.explain.explanation import Explanation
from nrd_pyro.predict.held_out import Checked, on_new_rows
from nrd_pyro.predict.sample import chosen_rows
from nrd_pyro.report.findings import best_check
from nrd_pyro.report.plots import effects as _effects
from nrd_pyro.report.plots import explanations as _explanations
from nrd_pyro.report.plots import predictions as _predictions
from nrd_pyro.report.plots import sizes as _sizes
from nrd_pyro.report.plots import structure as _structure
from nrd_pyro.report.plots import survival as _survival
from nrd_pyro.report.plots.style import axes, remark
from nrd_pyro.report.summary import shown_inputs
from nrd_pyro.tables.errors import find_column

__all__ = [
    "calibration",
    "comparison",
    "contributions",
    "effect",
    "effects",
    "fan",
    "interaction",
    "network",
    "nodes",
    "path",
    "predictions",
    "relevance",
    "roc",
    "search",
    "survival",
    "waterfall",
]


def _place(name: str | int, names: Sequence[str]) -> int:
    return (
        range(len(names))[name] if isinstance(name, int) else names.index(find_column(name, names))
    )


def network(model: Estimator, ax: Axes | None = None) -> Axes:
    """The small network, with pruned nodes faded and edges as wide as their weights."""
    return _structure.network(model._fitted, axes(ax))


def relevance(model: Estimator, ax: Axes | None = None) -> Axes:
    """Each input's size, with the small network's verdict and the nats at stake."""
    return _structure.relevance(model._staked, axes(ax))


def search(model: Estimator, ax: Axes | None = None) -> Axes:
    """The objective through the search, with each move marked."""
    return _structure.search(model._fitted, axes(ax))


def path(model: Estimator, ax: Axes | None = None) -> Axes:
    """The expected extra error of a small network against its size."""
    return _sizes.path(model._pathed, axes(ax))


def nodes(model: Estimator, ax: Axes | None = None) -> Axes:
    """Each node's precision and γ, before pruning and after."""
    return _sizes.nodes(model._fitted, axes(ax))


def _target(model: Estimator, target: str | int) -> int:
    targets = model._fitted.predictor.targets
    return _place(target, targets.classes or targets.names)


def effect(
    model: Estimator, input: str | None = None, ax: Axes | None = None, *, target: str | int = -1
) -> Axes:
    """The prediction along one input (by default the largest), with a 95% band.

    The curve is an accumulated local effect, so it stays on the data where inputs are correlated.
    `target` picks one of several targets or classes.
    """
    fitted = model._fitted
    if not fitted.names:
        return remark(axes(ax), "There is no usable input")
    id = shown_inputs(fitted)[0] if input is None else _place(input, fitted.names)
    return _effects.effect(fitted, id, _target(model, target), None, axes(ax))


def effects(model: Estimator, ax: Axes | None = None, *, target: str | int = -1) -> Axes:
    """`effect` for each kept input, up to twelve, in panels that fill `ax` and share one scale."""
    fitted = model._fitted
    place = _target(model, target)
    ids = [id for id in shown_inputs(fitted) if fitted.relevance[id].kept][:12]
    columns = max(1, min(3, len(ids)))
    rows = max(1, -(-len(ids) // columns))
    ax = axes(ax, (3.6 * columns, 2.8 * rows))
    ax.set_axis_off()
    for at, id in enumerate(ids):
        corner = (at % columns + 0.2) / columns, (rows - 0.8 - at // columns) / rows
        panel = ax.inset_axes((*corner, 0.76 / columns, 0.76 / rows))
        _effects.effect(fitted, id, place, _effects.shared_limits(fitted, ids, place), panel)
    return ax if ids else remark(ax, "No input was kept")


def interaction(
    model: Estimator,
    first: str | None = None,
    second: str | None = None,
    ax: Axes | None = None,
    *,
    target: str | int = -1,
) -> Axes:
    """The prediction along one input at a few values of another; by default, the strongest pair."""
    fitted = model._fitted
    if first is None or second is None:
        table = model.interactions(unclear=True)
        if name := first or second:
            name = fitted.names[_place(name, fitted.names)]
            table = table[(table["first"] == name) | (table["second"] == name)]
        if table.empty:
            return remark(axes(ax), "There is no pair of inputs")
        first, second = table.iloc[0][["first", "second"]]
    ids = _place(first, fitted.names), _place(second, fitted.names)
    return _effects.pair(fitted, *ids, _target(model, target), axes(ax))


def _checked(model: Estimator, x: Any, y: Any) -> tuple[Checked, str]:
    if x is None:
        rows, method = best_check(model._fitted)
        return rows, method or "hopeful"
    sample = model._sample(x, y)
    some = sample.take(chosen_rows(len(sample.weight), 5000))
    return on_new_rows(model._fitted.predictor, some), "given rows"


def predictions(
    model: Estimator, X: Any = None, y: Any = None, ax: Axes | None = None, *, target: str | int = 0
) -> Axes:
    """Predicted against observed, for the given rows or else each training row left out."""
    targets = model._fitted.predictor.targets
    checked, rows = _checked(model, X, y)
    return _predictions.predictions(checked, targets, _place(target, targets.names), rows, axes(ax))


def calibration(model: Estimator, X: Any = None, y: Any = None, ax: Axes | None = None) -> Axes:
    """How often intervals, or classes' probabilities, come true."""
    return _predictions.calibration(*_checked(model, X, y), axes(ax))


def roc(model: Estimator, X: Any = None, y: Any = None, ax: Axes | None = None) -> Axes:
    """Each class's ROC curve, with a 95% band."""
    targets = model._fitted.predictor.targets
    if not targets.classes:
        raise ValueError("A ROC curve needs a model of classes")
    rows, method = _checked(model, X, y)
    return _predictions.roc(rows, targets, method, axes(ax))


def survival(model: Estimator, ax: Axes | None = None) -> Axes:
    """The model's survival curves beside Kaplan-Meier's, by thirds of the predicted time."""
    if not model._fitted.predictor.likelihood.wording.is_of_times:
        raise ValueError("Survival curves need a model of times to an event")
    return _survival.curves(model._fitted, axes(ax))


def comparison(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The table that `compare_priors` returns."""
    return _structure.comparison(table, axes(ax, (6.0, 3.2)))


def fan(forecast: Forecast, ax: Axes | None = None) -> Axes:
    """The recent past, and the spread of the forecast's paths."""
    return _predictions.fan(
        forecast.history, forecast.table.index, forecast.paths, axes(ax, (8.0, 3.6))
    )


def waterfall(
    explanation: Explanation, row: int = 0, ax: Axes | None = None, *, most: int = 10
) -> Axes:
    """The `most` largest contributions to one row of `model.explain(X)`, with bounds."""
    return _explanations.waterfall(explanation, row, most, axes(ax))


def contributions(explanation: Explanation, ax: Axes | None = None, *, most: int = 12) -> Axes:
    """The contributions of the `most` largest inputs, with a point for each of many rows."""
    return _explanations.contributions(explanation, most, axes(ax))
