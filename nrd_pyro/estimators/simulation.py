"""Sampled paths of a series. Feeding the mean back would give intervals far too narrow."""

import warnings
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from nrd_pyro.estimators.regressor import NRDRegressor
from nrd_pyro.fit.views import canonical
from nrd_pyro.predict.held_out import training_rows_left_out
from nrd_pyro.tables.errors import TableWarning
from nrd_pyro.tables.series import Series
from nrd_pyro.tables.smoothing import Smoothing
from nrd_pyro.tables.trends import Trend, trend_of

# Each path keeps to one of this many draws of the network.
_DRAWS = 50
# The network and the smoothing have equal shares where the network's errors are smaller by so many
# standard errors, since it is judged between the steps and the smoothing only after them.
_EVEN_LEAD = 1.0
_FINITE = 1e150
_LEAST_TO_SMOOTH = 12
_JUDGED_STEPS = 1000


class Simulator:
    """Every column is needed at every step, so each has a model of its own.

    The models see the series' `modelled` form: logarithms, or changes, where the trend asks.
    Some of the paths come from exponential smoothing, which a short series teaches sooner.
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
        options: dict[str, Any] = {"weight_kind": "repeats"} | parameters
        # Lags repeat each other by design, which a fit would take for a fault of the table.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*(look grouped|repeat another)", TableWarning)
            self.models = [NRDRegressor(**options).fit(x, y[name]) for name in y]
        self._first_column = self.trends[0].forward(series.values.to_numpy()[:, 0])
        self.smoothed_share = self._smoothed_share(series, series.places(x.index))

    @property
    def history(self) -> int:
        """The number of last steps that a path starts from."""
        return self.lags + any(trend.differenced for trend in self.trends)

    @cached_property
    def _smoothing(self) -> Smoothing:
        return Smoothing.of(self._first_column, self.period)

    def _smoothed_share(self, series: Series, places: np.ndarray) -> float:
        """The share of the paths that smoothing gives, by one-step errors at these places."""
        fitted = self.models[0]._fitted
        is_real = fitted.predictor.likelihood.is_real
        if not is_real or len(places) < _LEAST_TO_SMOOTH or fitted.stopped_early:
            return 0.0
        smoothed = self._smoothing.errors
        from_the_end = places - len(series.values)
        of_smoothing = smoothed[from_the_end[from_the_end >= -len(smoothed)]]
        rows = canonical(fitted.sample).take(slice(_JUDGED_STEPS))
        of_network = training_rows_left_out(fitted.predictor, rows).mean[0] - rows.values[:, 0]
        ratio = np.nanmean(of_smoothing**2) / (
            np.average(of_network**2, weights=rows.weight) + 1e-300
        )
        # For two forecasts that share most of their errors, this is about the paired z-score.
        lead = np.sign(ratio - 1) * np.sqrt(len(of_smoothing) * abs(np.log(ratio + 1e-300))) / 2
        return float(special.expit(_EVEN_LEAD - lead))

    def paths(
        self, past: np.ndarray, steps: int, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Paths × steps, after all the steps × columns so far. The last `history` have no gap."""
        smoothed = round(self.smoothed_share * count)
        parts = []
        if smoothed:
            smoothing = self._smoothing.continued(self.trends[0].forward(past[:, 0]))
            drawn = smoothing.paths(steps, smoothed, rng)
            with np.errstate(over="ignore"):
                parts.append(self.trends[0].inverse(drawn).clip(-_FINITE, _FINITE))
        if smoothed < count:
            recent = past[-self.history :]
            parts.append(self._network_paths(recent, len(past), steps, count - smoothed, rng))
        return rng.permutation(np.vstack(parts))

    def _season(self, places: np.ndarray) -> pd.Categorical:
        return pd.Categorical(places % self.period + 1, range(1, self.period + 1))

    def _modelled(self, values: np.ndarray) -> np.ndarray:
        each = [trend.forward(column) for trend, column in zip(self.trends, values.T, strict=True)]
        pairs = zip(self.trends, each, strict=True)
        return np.column_stack(
            [np.diff(v, prepend=np.nan) if t.differenced else v for t, v in pairs]
        )

    def _network_paths(
        self, recent: np.ndarray, place: int, steps: int, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """From the last steps × columns, oldest first. The first new step has this `place`."""
        window = np.tile(self._modelled(recent)[::-1][: self.lags].T, (count, 1, 1))
        last = np.tile(recent[-1], (count, 1))
        paths = np.empty((count, steps))
        # Where no lag matters, the wide network's uncertainty about them only inflates skewed
        # paths.
        fits = [(m if m.get_support().any() else m.best_network())._fitted for m in self.models]
        functions = [fitted.predictor.functions(_DRAWS, rng) for fitted in fits]
        for step in range(steps):
            inputs = pd.DataFrame(window.reshape(count, -1), columns=self.lagged)
            inputs["season"] = self._season(np.full(count, place + step))
            pairs = zip(fits, functions, strict=True)
            new = np.column_stack(
                [each.next_targets(fitted.schema.codes(inputs), rng) for fitted, each in pairs]
            )
            for at, trend in enumerate(self.trends):
                with np.errstate(over="ignore", divide="ignore"):
                    base = trend.forward(last[:, at]) if trend.differenced else 0
                    last[:, at] = trend.inverse(base + new[:, at]).clip(-_FINITE, _FINITE)
            window = np.concatenate([new[:, :, None], window[:, :, :-1]], 2)
            paths[:, step] = last[:, 0]
        return paths
