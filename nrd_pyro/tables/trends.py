"""Whether a series is better told by its changes, on a log scale, and with a season."""

import warnings
from typing import NamedTuple

import numpy as np

# The 1% point of Dickey and Fuller's statistic, and the 10% point of KPSS, each with a constant.
_UNIT_ROOT = -3.43
_STATIONARY = 0.347
_USUAL_PERIODS = (4, 7, 12, 24)
_LEAST_ROWS = 12
_CLEAR_NATS = 2.0
_ROUNDING = 1e-12


class Trend(NamedTuple):
    """`period` is 1 where there is no season."""

    differenced: bool = False
    logged: bool = False
    period: int = 1

    def forward(self, values: np.ndarray) -> np.ndarray:
        return np.log(values) if self.logged else values

    def inverse(self, values: np.ndarray) -> np.ndarray:
        return np.exp(values) if self.logged else values

    def described(self) -> str:
        words = ["changes" if self.differenced else "", "a log scale" if self.logged else ""]
        return ", ".join(
            filter(None, [*words, f"a season of {self.period}" if self.period > 1 else ""])
        )


def _by_season(values: np.ndarray, period: int) -> np.ndarray:
    """Less the mean of each place in the season."""
    season = np.arange(len(values)) % period
    return np.asarray(values - (np.bincount(season, values) / np.bincount(season))[season])


def _variance_of_changes(values: np.ndarray, period: int) -> float:
    return float(np.mean(_by_season(np.diff(values), period) ** 2)) + 1e-24


def _is_stationary(values: np.ndarray, period: int) -> bool:
    """Whether the augmented Dickey-Fuller test or KPSS finds it so."""
    from statsmodels.tsa.stattools import adfuller, kpss

    centred = _by_season(values, period)
    if np.ptp(centred) < _ROUNDING:
        return True
    # KPSS warns whenever its statistic is past the end of its table.
    with warnings.catch_warnings(action="ignore"):
        unit_root = adfuller(centred, int(len(values) ** (1 / 3)), autolag=None)[0]
        wandering = kpss(centred, nlags=int(3 * len(values) ** 0.5 / 13))[0]
    return bool(unit_root < _UNIT_ROOT or wandering < _STATIONARY)


def _season(values: np.ndarray, known: int | None) -> int:
    """The period whose means explain the changes best by the BIC."""
    rows = np.arange(len(values) - 1)

    def cost(period: int) -> float:
        variance = _variance_of_changes(values, period)
        return float(len(rows) * np.log(variance) + period * (2 if known else np.log(len(rows))))

    periods = [
        period for period in ([known] if known else _USUAL_PERIODS) if 2 * period <= len(rows)
    ]
    return min([1, *periods], key=cost)


def _grows_with_level(values: np.ndarray, period: int) -> bool:
    """Whether changes of the logarithm are clearly likelier. A wrong log scale runs away."""
    plain, logged = (_variance_of_changes(form, period) for form in (values, np.log(values)))
    gain = np.log(plain / logged) / 2 - np.log(values[1:]).mean()
    return bool((len(values) - 1) * gain > _CLEAR_NATS)


def trend_of(values: np.ndarray, period: int | None) -> Trend:
    """From training values. Gaps are bridged for these tests only."""
    known = np.flatnonzero(~np.isnan(values))
    if len(known) < _LEAST_ROWS or not np.ptp(values[known]):
        return Trend()
    values = np.interp(np.arange(known[0], known[-1] + 1), known, values[known])
    positive = bool(values.min() > 0)
    values = values / np.abs(values).max()
    period = max(
        _season(form, period) for form in ([values, np.log(values)] if positive else [values])
    )
    if _is_stationary(values, period):
        return Trend(period=period)
    return Trend(True, positive and _grows_with_level(values, period), period)
