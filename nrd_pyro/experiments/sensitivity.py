"""Sobol indices, by the estimators of Saltelli (2010) and Jansen, for each draw of the function."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from nrd_pyro.core.arguments import tails
from nrd_pyro.experiments.region import Region
from nrd_pyro.experiments.surface import target_place
from nrd_pyro.predict.fitted import Fitted
from nrd_pyro.report.effects import input_id, quantiles_of
from nrd_pyro.report.probe import distinct_rows
from nrd_pyro.tables.errors import TableError, TableWarning

_DRAWS = 64
# Each of the two designs has 2**power rows: fewer with many inputs, which each cost one more.
_POWERS = 8, 11
_EVALUATIONS = 16_000
_MOST_INPUTS = 200
# Inputs are too correlated past this, if that is also so many standard errors from nothing.
_CORRELATED = 0.5
_CLEARLY = 3.5


def sobol_indices(
    at_a: np.ndarray, at_b: np.ndarray, at_mixed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """First-order and total. Arrays are draws × rows; the last is A with one input from B."""
    both = np.hstack([at_a, at_b])
    variance = both.var(1) + 1e-300
    first = ((at_b - both.mean(1, keepdims=True)) * (at_mixed - at_a)).mean(1) / variance
    total = ((at_mixed - at_a) ** 2).mean(1) / 2 / variance
    return first.clip(0, total.clip(max=1)), total.clip(max=1)


def _weighted_quantiles(
    values: np.ndarray, weight: np.ndarray, shares: np.ndarray, is_discrete: bool
) -> np.ndarray:
    known = ~np.isnan(values)
    distinct, which = np.unique(values[known], return_inverse=True)
    mass = np.bincount(which, weight[known]) / weight[known].sum()
    if is_discrete or len(distinct) <= 2:
        return np.asarray(distinct[np.searchsorted(mass.cumsum()[:-1], shares)])
    return np.asarray(np.interp(shares, mass.cumsum() - mass / 2, distinct))


def _warn_of_correlation(fitted: Fitted) -> None:
    encoder = fitted.predictor.encoder
    x = encoder.for_training(distinct_rows(fitted).codes)
    owners = np.repeat(np.arange(len(encoder.widths)), encoder.widths)
    with np.errstate(all="ignore"):
        correlations = np.nan_to_num(np.abs(np.atleast_2d(np.corrcoef(x)))) * (
            owners != owners[:, None]
        )
    first, second = np.unravel_index(correlations.argmax(), correlations.shape)
    largest = correlations[first, second]
    if largest > max(_CORRELATED, np.tanh(_CLEARLY / np.sqrt(max(1, x.shape[1] - 3)))):
        message = (
            f"{fitted.names[owners[first]]!r} and {fitted.names[owners[second]]!r} are correlated "
            f"({largest:.2f}). Sobol indices vary inputs apart, into rows unlike any seen."
        )
        warnings.warn(message, TableWarning, stacklevel=4)


def sensitivity(
    fitted: Fitted,
    bounds: Mapping[Any, Any] | None,
    target: str | int | None,
    coverage: float,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Each input follows its training values, or is even within its bounds."""
    levels = tails(coverage)
    region = Region(fitted, bounds)
    count = len(fitted.names)
    if count > _MOST_INPUTS:
        raise TableError(f"Sobol indices are for up to {_MOST_INPUTS} inputs, not {count:,}")
    _warn_of_correlation(fitted)
    place = target_place(fitted, target)
    bounded = {input_id(fitted, name) for name in bounds or ()}
    power = int(np.clip(np.log2(_EVALUATIONS / (count + 2)), *_POWERS))
    shares = stats.qmc.Sobol(2 * count, seed=rng).random_base2(power).reshape(-1, count, 2)
    designs = np.empty((2, len(shares), count))
    rows = fitted.typical
    for id, each in enumerate(region.ranges):
        share = shares[:, id].T
        if id in bounded:
            designs[..., id] = each.at(share)
        else:
            is_discrete = each.whole or each.codes is not None
            designs[..., id] = _weighted_quantiles(
                rows.codes[:, id], rows.weight, share, is_discrete
            )
    predictor = fitted.predictor
    functions = predictor.functions(_DRAWS, rng)
    unit = np.abs(predictor.mixture(designs[0]).mean()[place]).max() or 1.0

    def evaluated(codes: np.ndarray) -> np.ndarray:
        return functions.mixture(codes).means()[:, place] / unit

    a, b = designs
    at_a = evaluated(a)
    at_b = evaluated(b)
    records = []
    for id in range(count):
        indices = sobol_indices(at_a, at_b, evaluated(np.where(np.arange(count) == id, b, a)))
        records.append(
            [value for each in indices for value in (each.mean(), *quantiles_of(each, levels))]
        )
    columns = [name + end for name in ("first", "total") for end in ("", "_lower", "_upper")]
    return pd.DataFrame(records, pd.Index(fitted.names, name="input"), columns)
