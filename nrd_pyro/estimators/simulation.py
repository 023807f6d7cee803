"""Sampled paths of a series. Feeding the mean back would give intervals far too narrow."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from nrd_pyro.estimators.regressor import NRDRegressor
from nrd_pyro.tables.errors import TableWarning
from nrd_pyro.tables.series import Series
from nrd_pyro.tables.trends import Trend, trend_of

# Each path keeps to one of this many draws of the network.
_DRAWS = 50
# A path stays within so many times the series' range of it, for each length of the series ahead.
_REACH = 3.0


class Simulator:
    """Every column is needed at every step, so each has a model of its own.

    The models see the series' `modelled` form: logarithms, or changes, where the trend asks.
    """

    def __init__(self, series: Series, lags: int, parameters: dict[str, Any]) -> None:
        self.lags = lags
        self.columns = list(series.values)
        self.trends = [
            trend_of(values.to_numpy(), series.period) for _, values in series.values.items()
        ]
        if len(series.values) < lags + 6:
            self.trends = [Trend() for _ in self.trends]
        self.period = self.trends[0].period
        names = [
            f"{n}_change" if t.differenced else n
            for n, t in zip(self.columns, self.trends, strict=True)
        ]
        modelled = pd.DataFrame(self._modelled(series.values.to_numpy()), columns=names)
        x, y = series.with_values(modelled).training_rows(lags)
        self.lagged = list(x)
        if self.period > 1:
            x["season"] = self._season(series.places(x.index))
        # Lags repeat each other by design, which a fit would take for a fault of the table.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*(look grouped|repeat another)", TableWarning)
            self.models = [NRDRegressor(**parameters).fit(x, y[name]) for name in y]
        self.low = series.values.min().to_numpy()
        self.high = series.values.max().to_numpy()
        self.length = len(series.values)

    @property
    def history(self) -> int:
        """The number of last steps that a path starts from."""
        return self.lags + any(trend.differenced for trend in self.trends)

    def _season(self, places: np.ndarray) -> pd.Categorical:
        return pd.Categorical(places % self.period + 1, range(1, self.period + 1))

    def _modelled(self, values: np.ndarray) -> np.ndarray:
        each = [trend.forward(column) for trend, column in zip(self.trends, values.T, strict=True)]
        pairs = zip(self.trends, each, strict=True)
        return np.column_stack(
            [np.diff(v, prepend=np.nan) if t.differenced else v for t, v in pairs]
        )

    def paths(
        self, recent: np.ndarray, place: int, steps: int, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """From the last steps × columns, oldest first. The first new step has this `place`."""
        window = np.tile(self._modelled(recent)[::-1][: self.lags].T, (count, 1, 1))
        last = np.tile(recent[-1], (count, 1))
        paths = np.empty((count, steps))
        # Where no lag matters, the wide network's doubt about them only inflates skewed paths.
        fits = [(m if m.get_support().any() else m.best_network())._fitted for m in self.models]
        draws = [fitted.predictor.network.draws(_DRAWS, rng) for fitted in fits]
        for step in range(steps):
            inputs = pd.DataFrame(window.reshape(count, -1), columns=self.lagged)
            inputs["season"] = self._season(np.full(count, place + step))
            pairs = zip(fits, draws, strict=True)
            new = np.column_stack(
                [f.predictor.path_step(d, f.schema.codes(inputs), rng) for f, d in pairs]
            )
            reach = _REACH * (self.high - self.low) * (1 + step / self.length)
            # Counts stay whole at the edge too.
            reach = np.where(self.high % 1, reach, np.ceil(reach))
            # A series that was never negative stays so.
            low = np.maximum(self.low - reach, np.where(self.low >= 0, 0, -np.inf))
            for at, trend in enumerate(self.trends):
                with np.errstate(over="ignore", divide="ignore"):
                    base = trend.forward(last[:, at]) if trend.differenced else 0
                    last[:, at] = trend.inverse(base + new[:, at]).clip(
                        low[at], self.high[at] + reach[at]
                    )
            window = np.concatenate([new[:, :, None], window[:, :, :-1]], 2)
            paths[:, step] = last[:, 0]
        return paths
