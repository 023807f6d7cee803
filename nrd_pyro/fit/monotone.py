"""Inputs that may only raise or lower the prediction: which they are, and whether the rows agree.

The guarantee itself is a half-normal prior on the weights, which `Structure.signs` sets.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from nrd_pyro.predict.fitted import Fitted
from nrd_pyro.predict.held_out import on_new_rows
from nrd_pyro.predict.sample import Sample, chosen_rows
from nrd_pyro.tables.errors import TableError, as_list, find_column
from nrd_pyro.tables.schema import NO_LEVEL, Schema

_CHECKED_ROWS = 5000
# The residuals are compared across each of these quantiles of an input.
_CUTS = np.linspace(0.1, 0.9, 9)
# Where the constraint holds, chance passes this z-score at any of the cuts about once in 500.
_CLEARLY = 3.5


def _by_name(asked: Any, names: list[str]) -> dict[str, Any]:
    if isinstance(asked, Mapping | pd.Series):
        return {find_column(name, names): sign for name, sign in asked.items()}
    signs = as_list(asked)
    if len(signs) != len(names):
        raise TableError(
            f"monotonic_cst needs a sign for each of the {len(names)} columns, or a dict by name; "
            f"it has {len(signs)}"
        )
    return dict(zip(names, signs, strict=True))


def signs_of(asked: Any, frame: pd.DataFrame, schema: Schema, groups: set[str]) -> tuple[int, ...]:
    """For each input, 1 if it may only raise the prediction, -1 if only lower it, or else 0.

    With no constraint, there are none.
    """
    signs = {} if asked is None else _by_name(asked, list(frame))
    for name, sign in signs.items():
        if sign not in (-1, 0, 1):
            raise TableError(f"monotonic_cst has {sign!r} for {name!r}; it must be 1, -1 or 0")
    # A column that never varies obeys any constraint.
    idle = [name for name, why in schema.aside.items() if why in ("constant", "empty")]
    marked = schema.ids([n for n, sign in signs.items() if sign and n not in idle], "monotonic_cst")
    for column in (schema.columns[id] for id in marked):
        has_order = column.ordered and getattr(frame[column.name].dtype, "ordered", True)
        if column.name in groups or (column.levels and not has_order):
            raise TableError(
                f"The levels of {column.name!r} have no order, so it cannot only rise or fall. "
                "Give it as numbers, or as an ordered pandas Categorical."
            )
    return tuple(int(signs.get(column.name, 0)) for column in schema.columns) if marked else ()


def _residuals(fitted: Fitted, sample: Sample) -> np.ndarray:
    """They are positive where the target is higher than predicted."""
    checked = on_new_rows(fitted.predictor, sample)
    if checked.rank is not None:
        return np.asarray(checked.rank[0] - 0.5)
    places = np.array(getattr(fitted.predictor.likelihood, "ranks", (0, 1)))
    return np.asarray(places[sample.values[:, 0].astype(int)] - places @ checked.mean)


def _wrong_way(values: np.ndarray, residuals: np.ndarray, weight: np.ndarray) -> float:
    """The largest z-score of a step down in the residuals, along these values."""
    above = values > np.quantile(values, _CUTS, method="lower")[:, None]
    steps = above - np.average(above, 1, weight)[:, None]
    moves = steps * (residuals - np.average(residuals, weights=weight))
    return float(np.max(-(moves @ weight) / np.sqrt(moves**2 @ weight + 1e-300)))


def contradictions(fitted: Fitted, whole: Sample) -> list[str]:
    """A notice for each constrained input along which the rows clearly go the other way."""
    if not any(fitted.signs):
        return []
    sample = whole.take(chosen_rows(len(whole.weight), _CHECKED_ROWS))
    residuals = _residuals(fitted, sample)
    notices = []
    for column, sign, codes in zip(
        fitted.schema.columns, fitted.signs, sample.codes.T, strict=True
    ):
        gaps = [code for code, level in enumerate(column.levels) if level == NO_LEVEL]
        known = ~np.isnan(codes) & ~np.isin(codes, gaps)
        if not sign or not known.any():
            continue
        if _wrong_way(codes[known], sign * residuals[known], sample.weight[known]) > _CLEARLY:
            allowed, seen = ("raise", "lower") if sign > 0 else ("lower", "raise")
            notices.append(
                f"{column.name!r} may only {allowed} the prediction, but in the rows it clearly "
                f"seems to {seen} the target, over at least part of its range."
            )
    return notices
