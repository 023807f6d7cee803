"""Forecasts by whole sampled paths. Feeding the mean back would give intervals far too narrow."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from nrd_pyro.estimators.regressor import NRDRegressor, tails
from nrd_pyro.tables.errors import TableError
from nrd_pyro.tables.scaling import MARGIN, without_wild
from nrd_pyro.tables.series import Series
from nrd_pyro.fitting.settings import whole

_MOST_STEPS = 10_000
_MOST_ORIGINS = 50
_PATH_DRAWS = 50


@dataclass(frozen=True)
class Forecast:
    """`table` has mean, sd, lower and upper for each step, and `paths` is paths × steps.

    `backtest`, if one was asked for, has the errors and the coverage at each horizon.
    """

    table: pd.DataFrame
    paths: np.ndarray
    history: pd.Series
    model: NRDRegressor
    backtest: pd.DataFrame | None = None

    def _repr_html_(self) -> str:
        return str(self.table.to_html())


class _Simulator:
    """Every column is needed at every step, so each has a model of its own."""

    def __init__(self, series: Series, lags: int, parameters: dict[str, Any]) -> None:
        x, y = series.training_rows(lags)
        self.models = [NRDRegressor(**parameters).fit(x, y[name]) for name in y]
        self.names, self.lags = list(x), lags
        margin = 3.0 if parameters.get("extrapolate") else MARGIN
        seen = [without_wild(series.values[name].dropna().to_numpy()) for name in y]
        low, high = np.array([[values.min(), values.max()] for values in seen]).T
        # A series that was never negative stays so.
        self.low = np.maximum(low - margin * (high - low), np.where(low >= 0, 0, -np.inf))
        self.high = high + margin * (high - low)

    def paths(
        self, recent: np.ndarray, steps: int, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """From the last steps × columns, oldest first. Each path keeps to one draw of the network."""
        window = np.tile(recent[::-1].T, (count, 1, 1))
        paths, fits = np.empty((count, steps)), [model._fitted for model in self.models]
        reads = [[self.names.index(name) for name in fitted.names] for fitted in fits]
        members = [fitted.predictor.network.draws(_PATH_DRAWS, rng) for fitted in fits]
        for step in range(steps):
            inputs = window.reshape(count, -1)
            each = zip(fits, reads, members, strict=True)
            draws = [f.predictor.path_step(own, inputs[:, read], rng) for f, read, own in each]
            new = np.column_stack(draws).clip(self.low, self.high)
            window, paths[:, step] = (
                np.concatenate([new[:, :, None], window[:, :, :-1]], 2),
                new[:, 0],
            )
        return paths


def _backtest(
    series: Series,
    lags: int,
    steps: int,
    held: int,
    levels: tuple[float, float],
    parameters: dict[str, Any],
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Fit without the last `held` steps, and forecast them from origins along the way."""
    values, start = series.values.to_numpy(), len(series.values) - held
    if start < lags + 3 or held < steps:
        raise TableError(
            f"A backtest must hold back from {steps:,} to {len(values) - lags - 3:,} rows, "
            f"not {held:,}"
        )
    early = replace(
        series, values=series.values[:start], times=series.times[series.times.index < start]
    )
    simulator, records = _Simulator(early, lags, parameters), []
    for origin in np.unique(np.linspace(start, len(values) - steps, _MOST_ORIGINS).astype(int)):
        recent, truth = values[origin - lags : origin], values[origin : origin + steps, 0]
        if not np.isnan(recent).any():
            paths = simulator.paths(recent, steps, 400, rng)
            lower, upper = np.quantile(paths, levels, axis=0)
            covered = np.where(np.isnan(truth), np.nan, (lower <= truth) & (truth <= upper))
            records.append([(paths.mean(0) - truth) ** 2, (recent[-1, 0] - truth) ** 2, covered])
    if not records:
        raise TableError("The rows held back for the backtest have no unbroken run of lags")
    error, naive, covered = (pd.DataFrame(list(part)) for part in zip(*records, strict=True))
    columns = {
        "rmse": error.mean() ** 0.5,
        "last_value_rmse": naive.mean() ** 0.5,
        "coverage": covered.mean(),
    }
    return pd.DataFrame(columns | {"origins": covered.count()}).set_axis(
        pd.RangeIndex(1, steps + 1, name="steps_ahead")
    )


def forecast(
    data: Any,
    target: Any = None,
    *,
    lags: int,
    steps: int,
    inputs: Any = None,
    time: Any = None,
    coverage: float = 0.9,
    paths: int = 2000,
    backtest: int = 0,
    **parameters: Any,
) -> Forecast:
    """Forecast `steps` ahead from the last `lags` values of the target, and of `inputs`.

    `data` is a DataFrame, a Series or a sequence. `backtest` is a number of last rows on which
    to test a second fit that has not seen them. Other arguments go to `NRDRegressor`.
    """
    steps, levels = whole("steps", steps, 1, _MOST_STEPS), tails(coverage)
    paths, held = whole("paths", paths, 2, 10**8 // steps), whole("backtest", backtest, 0, 10**9)
    series = Series.of(data, target, inputs, time, parameters.pop("missing", None))
    series.inputs(lags)
    last = series.values.iloc[:, 0].last_valid_index()
    if (
        last is None
        or last < lags
        or series.values[last + 1 - lags : last + 1].isna().any(axis=None)
    ):
        raise TableError(
            f"A forecast starts from the last {lags} steps, but they have a gap or a missing value"
        )
    series = replace(
        series, values=series.values[: last + 1], times=series.times[series.times.index <= last]
    )
    seed = parameters.get("random_state")
    rng = np.random.default_rng(seed if isinstance(seed, int | np.integer) and seed >= 0 else None)
    drawing, testing = rng.spawn(2)
    tested = _backtest(series, lags, steps, held, levels, parameters, testing) if held else None
    simulator = _Simulator(series, lags, parameters)
    drawn = simulator.paths(series.values.to_numpy()[-lags:], steps, paths, drawing)
    lower, upper = np.quantile(drawn, levels, axis=0)
    columns = {"mean": drawn.mean(0), "sd": drawn.std(0), "lower": lower, "upper": upper}
    history = series.values.iloc[:, 0][series.times.index].set_axis(pd.Index(series.times))
    return Forecast(
        pd.DataFrame(columns, series.future(last, steps)),
        drawn,
        history,
        simulator.models[0],
        tested,
    )
