"""The rows that an experiment may run. Inside, they are the model's codes: rows × inputs."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import qmc

from nrd_pyro.experiments.equalities import Equalities
from nrd_pyro.predict.fitted import Fitted
from nrd_pyro.report.effects import input_id
from nrd_pyro.tables.cells import Codes
from nrd_pyro.tables.errors import TableError, TableWarning, listed
from nrd_pyro.tables.schema import NO_LEVEL

Where = Callable[[pd.DataFrame], Any] | str | None


# Runs differ if some input does by over this share of its range.
_LEAST_STEP = 0.01


class Range(NamedTuple):
    """An input's values: the listed `codes`, or else all from `low` to `high`."""

    low: float = 0.0
    high: float = 0.0
    whole: bool = False
    codes: np.ndarray | None = None

    def at(self, share: np.ndarray) -> np.ndarray:
        """The value at each share of the way, from 0 to 1."""
        share = share.clip(0, 1)
        if self.codes is not None:
            return np.asarray(
                self.codes[(share * len(self.codes)).astype(int).clip(max=len(self.codes) - 1)]
            )
        if self.whole:
            return np.floor(self.low + share * (self.high + 1 - self.low)).clip(max=self.high)
        return (self.low + share * (self.high - self.low)).clip(self.low, self.high)

    def share_of(self, values: np.ndarray) -> np.ndarray:
        values = np.nan_to_num(values, nan=self.low)
        if self.codes is not None:
            return (np.abs(values[:, None] - self.codes).argmin(1) + 0.5) / len(self.codes)
        span = self.high - self.low + self.whole
        return np.asarray(((values - self.low + self.whole / 2) / (span or 1.0)).clip(0, 1))


def _training_range(fitted: Fitted, id: int) -> Range:
    column = fitted.schema.columns[id]
    if column.levels:
        return Range(
            codes=np.array([at for at, name in enumerate(column.levels) if name != NO_LEVEL], float)
        )
    values = fitted.typical.codes[:, id]
    distinct = np.unique(values[~np.isnan(values)])
    coder: Any = fitted.predictor.encoder.coders[id]
    return Range(coder.low, coder.high, not (distinct % 1).any())


def _asked_range(fitted: Fitted, id: int, bound: Any, usual: Range) -> Range:
    """A pair is a number's range. Any other list or set, or a category's, gives its values."""
    column = fitted.schema.columns[id]
    is_fixed = isinstance(bound, str) or not np.iterable(bound)
    values = [bound] if is_fixed else list(bound)
    codes = column.codes(pd.Series(values, name=column.name), Codes(fitted.schema.missing))
    if not len(codes) or np.isnan(codes).any():
        raise TableError(f"The bounds of {column.name!r} need values, not {bound!r}")
    if column.levels and (codes < 0).any():
        unknown = values[int(codes.argmin())]
        levels = listed(map(repr, column.levels))
        raise TableError(f"{column.name!r} has no level {unknown!r}, only {levels}")
    if column.levels or len(codes) != 2 or isinstance(bound, set | frozenset):
        return Range(codes=np.unique(codes))
    if codes[0] > codes[1]:
        raise TableError(f"The bounds of {column.name!r} must run from low to high, not {bound!r}")
    # Bounds given as floats ask for a continuous input, whatever the runs so far have been.
    return Range(codes[0], codes[1], usual.whole and not any(isinstance(v, float) for v in values))


class Region:
    """Each input's range, and a constraint on whole rows.

    If `open_ended`, it `contains` any value of an input that has no bounds.
    """

    def __init__(
        self,
        fitted: Fitted,
        bounds: Mapping[Any, Any] | None,
        where: Where = None,
        open_ended: bool = False,
    ) -> None:
        self.fitted = fitted
        self.where = where
        self.ranges = [_training_range(fitted, id) for id in range(len(fitted.names))]
        if not self.ranges:
            raise TableError("The model has no usable input")
        asked = {input_id(fitted, name) for name in bounds or ()}
        self.binding = [id in asked or not open_ended for id in range(len(self.ranges))]
        for name, bound in (bounds or {}).items():
            id = input_id(fitted, name)
            self.ranges[id] = _asked_range(fitted, id, bound, self.ranges[id])
        is_number = np.array([not column.levels for column in fitted.schema.columns])
        # Candidates are the user's own, and synthetic rows obey no equality.
        has_runs = fitted.has_rows and not open_ended
        self.equalities = Equalities.of(fitted.sample.codes, is_number) if has_runs else None

    def codes(self, shares: np.ndarray) -> np.ndarray:
        """The row at each input's share of its range, moved to obey any equalities."""
        pairs = zip(self.ranges, shares.T, strict=True)
        codes = np.column_stack([each.at(share) for each, share in pairs])
        if not self.equalities:
            return codes
        is_listed = np.array([each.codes is not None for each in self.ranges])
        low = np.where(is_listed, codes, [each.low for each in self.ranges])
        high = np.where(is_listed, codes, [each.high for each in self.ranges])
        moved = self.equalities.nearest(codes, low, high)
        return np.where([each.whole for each in self.ranges], moved.round(), moved)

    def tell_of_equalities(self) -> None:
        if self.equalities:
            words = self.equalities.described(self.fitted.names)
            message = f"Every run obeys {words}, so new ones do too. Give candidates to try others."
            warnings.warn(message, TableWarning, stacklevel=3)

    def is_near(self, codes: np.ndarray, runs: np.ndarray) -> np.ndarray:
        """Whether each row is, to a laboratory, the same as one of the runs."""
        steps = np.array([_LEAST_STEP * (each.high - each.low) for each in self.ranges])
        return np.asarray((np.abs(codes[:, None] - runs) <= steps).all(2).any(1))

    def shares(self, codes: np.ndarray) -> np.ndarray:
        return np.column_stack(
            [each.share_of(values) for each, values in zip(self.ranges, codes.T, strict=True)]
        )

    def spread_evenly(self, power: int, rng: np.random.Generator) -> np.ndarray:
        """2**power rows of shares, from a Sobol sequence."""
        return np.asarray(qmc.Sobol(len(self.ranges), seed=rng).random_base2(power))

    def frame(self, codes: np.ndarray) -> pd.DataFrame:
        """In the user's names and units."""
        frame = self.fitted.schema.frame(codes)
        whole = [
            name
            for (name, cells), each in zip(frame.items(), self.ranges, strict=True)
            if each.whole and cells.dtype == float and not (cells % 1).any()
        ]
        return frame.astype(dict.fromkeys(whole, int))

    def allows(self, codes: np.ndarray) -> np.ndarray:
        """Whether each row meets the constraint, and any equalities."""
        obeys = self.equalities.hold(codes) if self.equalities else np.ones(len(codes), bool)
        if self.where is None:
            return obeys
        frame = self.frame(codes)
        allowed = np.asarray(
            frame.eval(self.where) if isinstance(self.where, str) else self.where(frame)
        )
        if allowed.shape != (len(codes),) or allowed.dtype != bool:
            raise ValueError(
                "`where` must take a DataFrame of rows, and give True or False for each"
            )
        return np.asarray(allowed & obeys)

    def contains(self, codes: np.ndarray) -> np.ndarray:
        inside = [
            (each.low <= values) & (values <= each.high)
            if each.codes is None
            else np.isin(values, each.codes)
            for each, values in zip(self.ranges, codes.T, strict=True)
        ]
        return np.asarray(np.all(np.array(inside)[self.binding], 0))
