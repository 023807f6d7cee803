"""Whether a series is better told by its changes, on a log scale, and with a season."""

from typing import NamedTuple

import numpy as np

# The 1% point of Dickey and Fuller's statistic, and the 10% point of KPSS, each with a constant.
_UNIT_ROOT = -3.43
_STATIONARY = 0.347
_USUAL_PERIODS = (4, 7, 12, 24)
_LEAST_ROWS = 12
_CLEAR_NATS = 2.0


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


def _regression(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float]:
    """The coefficients' t values, and the residual variance."""
    inverse = np.linalg.pinv(x)
    variance = float(np.sum((y - x @ (inverse @ y)) ** 2)) / max(1, len(y) - x.shape[1]) + 1e-24
    return inverse @ y / np.sqrt(variance * (inverse**2).sum(1) + 1e-300), variance


def _dickey_fuller(values: np.ndarray, period: int) -> float:
    """The augmented statistic."""
    lags = int(len(values) ** (1 / 3))
    changes = np.diff(values)
    rows = np.arange(lags, len(changes))
    x = [values[rows], *(changes[rows - lag] for lag in range(1, lags + 1))]
    t = _regression(np.column_stack([*x, np.eye(period)[rows % period]]), changes[rows])[0]
    return float(t[0])


def _kpss(values: np.ndarray, period: int) -> float:
    season = np.arange(len(values)) % period
    count = len(values)
    centred = values - (np.bincount(season, values) / np.bincount(season))[season]
    lags = np.arange(int(3 * count**0.5 / 13) + 1)
    products = np.array([centred[lag:] @ centred[: count - lag] for lag in lags])
    long_run = 2 * products @ (1 - lags / len(lags)) - products[0]
    return float(np.sum(centred.cumsum() ** 2) / (count * long_run + 1e-300))


def _season(values: np.ndarray, known: int | None) -> int:
    """The period whose means explain the changes best by the BIC."""
    changes = np.diff(values)
    rows = np.arange(len(values) - 1)

    def cost(period: int) -> float:
        variance = _regression(np.eye(period)[rows % period], changes)[1] * (1 - period / len(rows))
        return float(len(rows) * np.log(variance) + period * (2 if known else np.log(len(rows))))

    periods = [
        period for period in ([known] if known else _USUAL_PERIODS) if 2 * period <= len(rows)
    ]
    return min([1, *periods], key=cost)


def _grows_with_level(values: np.ndarray, period: int) -> bool:
    """Whether changes of the logarithm are clearly likelier. A wrong log scale runs away."""
    season = np.eye(period)[np.arange(len(values) - 1) % period]
    plain, logged = (_regression(season, np.diff(form))[1] for form in (values, np.log(values)))
    return bool(
        len(season) * (np.log(plain / logged) / 2 - np.log(values[1:]).mean()) > _CLEAR_NATS
    )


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
    if _dickey_fuller(values, period) < _UNIT_ROOT or _kpss(values, period) < _STATIONARY:
        return Trend(period=period)
    return Trend(True, positive and _grows_with_level(values, period), period)
