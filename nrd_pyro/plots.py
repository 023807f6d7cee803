"""Pictures of a fitted model. Each takes an `ax`, or makes one, and returns it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from nrd_pyro.estimators.base import Estimator
from nrd_pyro.estimators.forecasting import Forecast
from nrd_pyro.report.plots import predictions as _predictions
from nrd_pyro.report.plots import structure as _structure
from nrd_pyro.report.plots.style import remark
from nrd_pyro.tables.errors import find_column

__all__ = [
    "calibration",
    "comparison",
    "effect",
    "effects",
    "fan",
    "network",
    "predictions",
    "relevance",
    "search",
]


def _axes(ax: Axes | None, size: tuple[float, float] = (6.0, 4.0)) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.figure(figsize=size, layout="constrained").add_subplot()


def _place(name: str | int, names: Sequence[str]) -> int:
    return (
        range(len(names))[name] if isinstance(name, int) else names.index(find_column(name, names))
    )


def _rows(x: Any) -> str:
    return "training rows" if x is None else "given rows"


def network(model: Estimator, ax: Axes | None = None) -> Axes:
    """The best network, with pruned nodes faded and edges as wide as their weights."""
    return _structure.network(model._fitted, _axes(ax))


def relevance(model: Estimator, ax: Axes | None = None) -> Axes:
    """Each input's effect, with the nats at stake and the share of restarts that keep it."""
    return _structure.relevance(model._fitted, _axes(ax))


def search(model: Estimator, ax: Axes | None = None) -> Axes:
    """The objective through the search, with each move marked."""
    return _structure.search(model._fitted, _axes(ax))


def effect(
    model: Estimator, input: str | None = None, ax: Axes | None = None, *, target: str | int = -1
) -> Axes:
    """The prediction along one input (by default the strongest), with the others held typical.

    The bands are 90% intervals for the function and for a new observation. `target` picks one
    of several targets or classes.
    """
    fitted, targets = model._fitted, model._fitted.predictor.targets
    if input is None and not fitted.kept:
        return remark(_axes(ax), "No input was kept")
    id = (
        int(np.argmax([row.effect for row in fitted.relevance]))
        if input is None
        else _place(input, fitted.names)
    )
    return _predictions.effect(
        fitted, id, _place(target, targets.classes or targets.names), _axes(ax)
    )


def effects(model: Estimator, ax: Axes | None = None, *, target: str | int = -1) -> Axes:
    """`effect` for each kept input, up to twelve, in panels that fill `ax`."""
    table = model.relevance()
    names = list(table[table["kept"]].sort_values("effect", ascending=False).index[:12])
    columns = max(1, min(3, len(names)))
    rows = max(1, -(-len(names) // columns))
    ax = _axes(ax, (3.6 * columns, 2.8 * rows))
    ax.set_axis_off()
    for at, name in enumerate(names):
        box = (
            (at % columns + 0.2) / columns,
            (rows - 0.8 - at // columns) / rows,
            0.76 / columns,
            0.76 / rows,
        )
        effect(model, name, ax.inset_axes(box), target=target)
    return ax if names else remark(ax, "No input was kept")


def predictions(
    model: Estimator, X: Any = None, y: Any = None, ax: Axes | None = None, *, target: str | int = 0
) -> Axes:
    """Predicted against observed, for the given rows or else the training rows."""
    place = _place(target, model._fitted.predictor.targets.names)
    return _predictions.predictions(model._fitted, model._sample(X, y), place, _rows(X), _axes(ax))


def calibration(model: Estimator, X: Any = None, y: Any = None, ax: Axes | None = None) -> Axes:
    """How often intervals, or classes' probabilities, come true."""
    return _predictions.calibration(model._fitted, model._sample(X, y), _rows(X), _axes(ax))


def comparison(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The table that `compare_priors` returns."""
    return _structure.comparison(table, _axes(ax, (6.0, 3.2)))


def fan(forecast: Forecast, ax: Axes | None = None) -> Axes:
    """The recent past, and the spread of the forecast's paths."""
    return _predictions.fan(
        forecast.history, forecast.table.index, forecast.paths, _axes(ax, (8.0, 3.6))
    )
