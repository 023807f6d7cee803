"""A series on an even grid of times, and its lagged values as inputs."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from nrd_pyro.tables.calendar import TIME_NAME, Calendar, calendar_of, found_times
from nrd_pyro.tables.cells import Codes
from nrd_pyro.tables.errors import TableError, TableWarning, as_list, find_column, listed, place
from nrd_pyro.tables.frames import as_frame
from nrd_pyro.tables.schema import MOST_COLUMNS, numbers, typed

# The days in a week of a calendar, and in its longest holiday.
_WEEK_LENGTHS = range(2, 8)
_LONGEST_HOLIDAY = 4


def _warn(message: str) -> None:
    warnings.warn(message, TableWarning, stacklevel=4)


@dataclass(frozen=True)
class Series:
    """`values` has a row for each step, with NaN in gaps, and the target first."""

    values: pd.DataFrame
    times: pd.Series
    calendar: Calendar
    tick: float = 1.0  # the calendar's units in one step

    @property
    def period(self) -> int | None:
        """The steps in a season, if the calendar says."""
        steps = (self.calendar.cycle or 0) / self.tick
        return round(steps) if 0.98 < steps <= 60 and abs(steps - round(steps)) < 0.05 else None

    def with_values(self, values: pd.DataFrame) -> "Series":
        return replace(self, values=values)

    def places(self, times: pd.Index) -> np.ndarray:
        return np.asarray(self.times.index[pd.Index(self.times).get_indexer(times)])

    @classmethod
    def of(
        cls, data: Any, target: Any, inputs: Any = None, time: Any = None, missing: Any = None
    ) -> "Series":
        frame = pd.DataFrame(
            data.to_frame(data.name or "y") if isinstance(data, pd.Series) else data
        )
        frame = frame.set_axis(["y"], axis=1) if list(frame.columns) == [0] else as_frame(frame)
        if isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex) or TIME_NAME.fullmatch(
            str(frame.index.name)
        ):
            stamps = (
                frame.index.to_timestamp()
                if isinstance(frame.index, pd.PeriodIndex)
                else frame.index
            )
            frame = frame.reset_index(drop=True).assign(**{str(frame.index.name or "time"): stamps})
            target = frame.columns[0] if target is None and frame.shape[1] == 2 else target
        if target is None and frame.shape[1] > 1:
            raise TableError(f"Name the target among {listed(map(repr, frame.columns))}")
        wanted = [frame.columns[0] if target is None else target, *as_list(inputs)]
        names = list(dict.fromkeys(find_column(name, list(frame)) for name in wanted))
        codes = Codes(as_list(missing))
        values = pd.DataFrame({name: numbers(frame[name], codes) for name in names})
        if time is None:
            times = found_times(frame, names)
        else:
            times = typed(frame[find_column(time, list(frame))], codes)[0]
        if times is None or len(frame) < 3:
            times = pd.Series(np.arange(1, len(frame) + 1), name="step")
            return cls(values, times, calendar_of(times))
        is_period = isinstance(times.dtype, pd.PeriodDtype)
        return cls._on_grid(values, times.dt.to_timestamp() if is_period else times)

    @classmethod
    def _on_grid(cls, values: pd.DataFrame, times: pd.Series) -> "Series":
        name = times.name
        plain = numbers(times, Codes())
        for bad, fault in [
            (np.isnan(plain), "is missing"),
            (times.duplicated().to_numpy(), "repeats an earlier time"),
        ]:
            if bad.any():
                raise TableError(
                    f"The time column {name!r} {fault} on {place(times.index, int(bad.argmax()))}"
                )
        if (np.diff(plain) < 0).any():
            _warn(f"The rows were put in order of {name!r}.")
        order = np.argsort(plain)
        values = values.iloc[order]
        times = times.iloc[order]
        if types.is_numeric_dtype(times) and (plain % 1 == 0).all() and np.abs(plain).max() < 2**53:
            times = times.astype(int)
        calendar = calendar_of(times)
        ticks = calendar.ticks
        tick = float(np.quantile(np.diff(ticks), 0.5, method="lower"))
        steps = np.diff(ticks) / tick
        if np.mean(np.abs(steps - steps.round().clip(min=1)) > 0.2) > 0:
            _warn(
                f"The times in {name!r} are unevenly spaced. "
                f"Each row counts as at least one step of the usual length."
            )
        steps = steps.round().clip(1, None)
        if gaps := np.flatnonzero(steps > 1).tolist():
            where = listed(
                (f"{steps[at] - 1:.0f} missing after {_shown(times.iloc[at])}" for at in gaps), 4
            )
            _warn(f"The time column {name!r} has gaps: {where}. No lag reaches across a gap.")
        # A gap longer than any lag can be shortened without effect.
        places = np.cumsum([0, *steps.clip(max=MOST_COLUMNS + 1)]).astype(int)
        grid = np.arange(places[-1] + 1)
        return cls(values.set_axis(places).reindex(grid), times.set_axis(places), calendar, tick)

    def inputs(self, lags: int) -> pd.DataFrame:
        """For every step, the values of the `lags` steps before it."""
        if isinstance(lags, bool) or not isinstance(lags, int | np.integer) or lags < 1:
            raise ValueError(f"lags must be a whole number from 1, not {lags!r}")
        if lags >= len(self.values) or lags * self.values.shape[1] > MOST_COLUMNS:
            raise TableError(f"{lags:,} lags are too many for a series of {len(self.times):,} rows")
        shifted = {
            f"{n}_lag{lag}": self.values[n].shift(lag)
            for n in self.values
            for lag in range(1, lags + 1)
        }
        return pd.DataFrame(shifted)

    def warn_of_holes(self) -> None:
        if holes := int(self.values.loc[self.times.index].isna().any(axis=1).sum()):
            _warn(
                f"The series has missing values in {holes:,} rows. "
                "Steps that need them as lags are left out."
            )

    def bridged(self) -> np.ndarray:
        """The values, with a straight line across each short gap, such as a holiday."""
        is_daily = self.calendar.cycle in _WEEK_LENGTHS and self.tick == 1
        longest = _LONGEST_HOLIDAY if is_daily else 1
        columns = []
        for _, column in self.values.items():
            gap_lengths = column.isna().groupby(column.notna().cumsum()).transform("sum")
            line = column.interpolate(limit_area="inside")
            columns.append(column.fillna(line.where(gap_lengths <= longest)))
        return np.column_stack(columns)

    def training_rows(self, lags: int) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The steps whose lags and own values are all known."""
        inputs = self.inputs(lags)
        known = inputs.notna().all(axis=1) & self.values.iloc[:, 0].notna()
        index = pd.Index(self.times[inputs.index[known]], name=self.times.name)
        return inputs[known].set_axis(index), self.values[known].set_axis(index)

    def future(self, last: int, steps: int) -> pd.Index:
        times = [
            self.calendar.after(self.times[last], self.tick * ahead)
            for ahead in range(1, steps + 1)
        ]
        return pd.Index(times, name=self.times.name)


def _shown(time: Any) -> str:
    return str(time).removesuffix(" 00:00:00")


def lagged(
    data: Any, target: Any = None, *, lags: int, inputs: Any = None, time: Any = None
) -> tuple[pd.DataFrame, pd.Series]:
    """X and y for predicting a series from its last `lags` values, and those of `inputs`."""
    series = Series.of(data, target, inputs, time)
    series.warn_of_holes()
    x, values = series.training_rows(lags)
    return x, values.iloc[:, 0]
