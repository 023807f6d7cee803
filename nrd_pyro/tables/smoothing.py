"""Exponential smoothing of level, trend and season, averaged over the kinds of trend."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

_TRENDS: tuple[dict[str, Any], ...] = ({}, {"trend": "add"}, {"trend": "add", "damped_trend": True})
# One-step errors say little of later steps, so Akaike's weights count for only this much.
_TEMPERING = 0.5
_MOST_STEPS = 1000


def _bridged(values: np.ndarray) -> pd.Series:
    return pd.Series(values).interpolate(limit_direction="both")


def _models(series: pd.Series, period: int) -> list[Any]:
    from statsmodels.tsa.exponential_smoothing.ets import ETSModel

    season = {"seasonal": "add", "seasonal_periods": period} if period > 1 else {}
    return [ETSModel(series, **trend, **season) for trend in _TRENDS]


@dataclass(frozen=True)
class Smoothing:
    """statsmodels' additive `fits`, of the values from the `first`, in standard units."""

    fits: list[Any]
    shares: np.ndarray
    centre: float
    unit: float
    first: int
    period: int

    @classmethod
    def of(cls, values: np.ndarray, period: int) -> "Smoothing":
        """Only the latest values are used, and their gaps are bridged."""
        first = max(0, len(values) - _MOST_STEPS)
        series = _bridged(values[first:])
        centre = float(series.mean())
        # The optimiser stops short less often where a step is of about this size.
        unit = float(np.diff(series, prepend=series[0]).std()) or 1.0
        period = period if period <= len(series) / 2 else 1
        with warnings.catch_warnings(action="ignore"):
            fits = [model.fit(disp=False) for model in _models((series - centre) / unit, period)]
            costs = np.nan_to_num([fit.aic for fit in fits], nan=1e9).clip(-1e9, 1e9)
        return cls(fits, special.softmax(-_TEMPERING * costs / 2), centre, unit, first, period)

    def continued(self, values: np.ndarray) -> "Smoothing":
        """The same models, after a series that begins as theirs did."""
        series = (_bridged(values[self.first :]) - self.centre) / self.unit
        with warnings.catch_warnings(action="ignore"):
            pairs = zip(_models(series, self.period), self.fits, strict=True)
            fits = [model.smooth(fit.params) for model, fit in pairs]
        return replace(self, fits=fits)

    @property
    def errors(self) -> np.ndarray:
        """The mixture's, one step ahead. They are widened for the numbers that were fitted."""
        each = [
            fit.resid * (fit.nobs / max(1, fit.nobs - fit.df_model)) ** 0.5 for fit in self.fits
        ]
        return np.asarray(self.unit * self.shares @ np.array(each))

    def paths(self, steps: int, count: int, rng: np.random.Generator) -> np.ndarray:
        """Paths × steps, each from one model."""
        sd = self.errors.std() / self.unit
        paths = []
        for fit, share in zip(self.fits, rng.multinomial(count, self.shares), strict=True):
            if share:
                errors = sd * rng.standard_normal((steps, share))
                drawn = fit.simulate(steps, anchor="end", repetitions=share, random_errors=errors)
                paths.append(np.reshape(drawn, (steps, share)).T)
        return self.centre + self.unit * np.vstack(paths)
