"""Forecasts by whole sampled paths, and their backtests."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from nrd_pyro.core.arguments import tails, whole
from nrd_pyro.estimators.regressor import NRDRegressor
from nrd_pyro.estimators.simulation import Simulator
from nrd_pyro.tables.errors import TableError
from nrd_pyro.tables.series import Series

_MOST_STEPS = 10_000
_MOST_ORIGINS = 50


@dataclass(frozen=True)
class Forecast:
    """`table` has mean, sd, lower and upper for each step, and `paths` is paths × steps.

    `backtest`, if one was asked for, has the errors and the coverage at each horizon.
    `transform` says in words how the series was put to `model`, such as "changes, a log scale".
    """

    table: pd.DataFrame
    paths: np.ndarray
    history: pd.Series
    model: NRDRegressor
    backtest: pd.DataFrame | None = None
    transform: str = ""

    def _repr_html_(self) -> str:
        return str(self.table.to_html())


def _backtest(
    series: Series,
    lags: int,
    steps: int,
    tested_rows: int,
    levels: tuple[float, float],
    parameters: dict[str, Any],
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Fit without the last `tested_rows`, and forecast them from origins along the way."""
    values = series.values.to_numpy()
    start = len(series.values) - tested_rows
    if start < lags + 3 or tested_rows < steps:
        raise TableError(
            f"A backtest must hold back from {steps:,} to {len(values) - lags - 3:,} rows, "
            f"not {tested_rows:,}"
        )
    early = replace(
        series, values=series.values[:start], times=series.times[series.times.index < start]
    )
    simulator = Simulator(early, lags, parameters)
    records = []
    for origin in np.unique(np.linspace(start, len(values) - steps, _MOST_ORIGINS).astype(int)):
        past = series.with_values(series.values[:origin]).bridged()
        recent = past[-simulator.history :]
        truth = values[origin : origin + steps, 0]
        if not np.isnan(recent).any() and not (past <= 0).any(
            where=[t.logged for t in simulator.trends]
        ):
            paths = simulator.paths(past, steps, 400, rng)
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
    steps = whole("steps", steps, 1, _MOST_STEPS)
    levels = tails(coverage)
    paths = whole("paths", paths, 2, 10**8 // steps)
    tested_rows = whole("backtest", backtest, 0, 10**9)
    series = Series.of(data, target, inputs, time, parameters.pop("missing", None))
    series.inputs(lags)
    last = series.values.iloc[:, 0].last_valid_index()
    if last is None or last < lags or np.isnan(series.bridged()[last + 1 - lags : last + 1]).any():
        raise TableError(f"A forecast starts from the last {lags} steps, but they have a long gap")
    series = replace(
        series, values=series.values[: last + 1], times=series.times[series.times.index <= last]
    )
    series.warn_of_holes()
    seed = parameters.get("random_state")
    rng = np.random.default_rng(seed if isinstance(seed, int | np.integer) and seed >= 0 else None)
    drawing, testing = rng.spawn(2)
    tested = (
        _backtest(series, lags, steps, tested_rows, levels, parameters, testing)
        if tested_rows
        else None
    )
    simulator = Simulator(series, lags, parameters)
    past = series.bridged()
    if np.isnan(past[-simulator.history :]).any():
        raise TableError(
            f"A forecast of changes starts from the last {lags + 1} steps, but they have a gap"
        )
    drawn = simulator.paths(past, steps, paths, drawing)
    lower, upper = np.quantile(drawn, levels, axis=0)
    columns = {"mean": drawn.mean(0), "sd": drawn.std(0), "lower": lower, "upper": upper}
    history = series.values.iloc[:, 0][series.times.index].set_axis(pd.Index(series.times))
    return Forecast(
        pd.DataFrame(columns, series.future(last, steps)),
        drawn,
        history,
        simulator.models[0],
        tested,
        simulator.trends[0].described(),
    )
