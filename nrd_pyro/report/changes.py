"""The changes of an input whose effects are given: a step of a number, or a level for another."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from nrd_pyro.predict.answers import kept_as, remembered
from nrd_pyro.predict.fitted import Fitted
from nrd_pyro.predict.synthetic import LEAST_AVERAGED
from nrd_pyro.report.effects import points, usual_step
from nrd_pyro.report.population import Population
from nrd_pyro.tables.errors import TableError
from nrd_pyro.tables.schema import NO_LEVEL

# A number's gaps get an effect of their own from so many.
_LEAST_GAPS = 10

Record = dict[str, Any]


class Change(NamedTuple):
    """An input goes from `before` to `after`: codes, or one for each of the averaged rows.

    `arms` marks the rows at each of two levels. A number that moves by `step` has none.
    """

    id: int
    before: Any
    after: Any
    step: float
    arms: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def involves_gaps(self) -> bool:
        return bool(np.isnan([self.before, self.after]).any())

    @property
    def is_of_few_rows(self) -> bool:
        """Whether its corrected effect would give away the targets of a level's few rows."""
        return self.arms is not None and bool(
            min(map(np.count_nonzero, self.arms)) < LEAST_AVERAGED
        )


def between(rows: Population, id: int, before: float, after: float) -> Change:
    """The change between two values of an input."""
    codes = rows.sample.codes[:, id]
    known = ~np.isnan(codes)
    if np.isnan([before, after]).any():
        arms = (~known if np.isnan(before) else known), (~known if np.isnan(after) else known)
        return Change(id, before, after, 1.0, arms)
    arms = codes == before, codes == after
    if rows.fitted.schema.columns[id].levels:
        return Change(id, before, after, float(before != after), arms)
    has_no_other_value = (arms[0] | arms[1])[known].all()
    return Change(id, before, after, after - before, arms if has_no_other_value else None)


def about_each_row(rows: Population, id: int, step: float) -> Change:
    """A number moves by `step` about each row's own value, and stays within its range."""
    coder: Any = rows.predictor.encoder.coders[id]
    if step > coder.high - coder.low and not rows.predictor.extrapolate:
        raise TableError(f"A step of {step:g} is wider than the range of {rows.fitted.names[id]!r}")
    start = np.nan_to_num(rows.sample.codes[rows.averaged, id], nan=coder.median) - step / 2
    start = start.clip(coder.low, max(coder.low, coder.high - step))
    return Change(id, start, start + step, step)


@kept_as("counts")
@remembered
def level_counts(fitted: Fitted, id: int) -> list[float]:
    """The rows at each of an input's `points`. For any other number, the known and the missing."""
    sample = fitted.all_rows or fitted.typical
    codes = sample.codes[:, id]
    if named := points(fitted, id):
        members = [np.isclose(codes, code, 0, 0, equal_nan=True) for code in named]
    else:
        members = [~np.isnan(codes), np.isnan(codes)]
    return [float(sample.weight @ at_level) for at_level in members]


def _words(change: str, step: float, count: float = np.nan, reference: float = np.nan) -> Record:
    return {"change": change, "step": step, "count": count, "reference_count": reference}


def _of_a_number(rows: Population, id: int, step: float | None) -> Iterator[tuple[Record, Change]]:
    fitted = rows.fitted
    column = fitted.schema.columns[id]
    step = step or usual_step(fitted, id)
    unit = " days" if column.dated else " s" if column.reading.kind == "duration" else ""
    yield _words(f"+{step:g}{unit}", step), about_each_row(rows, id, step)
    if points(fitted, id):
        return
    known, gaps = level_counts(fitted, id)
    if gaps >= _LEAST_GAPS:
        coder: Any = rows.predictor.encoder.coders[id]
        words = _words(f"{NO_LEVEL} vs the median", 1.0, gaps, known)
        yield words, between(rows, id, coder.median, np.nan)


def changes_of(
    rows: Population, id: int, step: float | None = None, most_levels: int | None = None
) -> Iterator[tuple[Record, Change]]:
    """Each with its words. A level is set against the commonest, or the first of an order."""
    column = rows.fitted.schema.columns[id]
    named = points(rows.fitted, id)
    if named is None or step is not None:
        yield from _of_a_number(rows, id, step)
        return
    counts = dict(zip(named, level_counts(rows.fitted, id), strict=True))
    by_count = sorted(named, key=lambda code: -counts[code])
    candidates = by_count if column.levels and not column.ordered else list(named)
    reference = next(code for code in candidates if named[code] != NO_LEVEL)
    shown = set([code for code in by_count if code is not reference][:most_levels])
    for code in filter(shown.__contains__, named):
        change = between(rows, id, reference, code)
        words = f"{named[code]} vs {named[reference]}"
        yield _words(words, change.step, counts[code], counts[reference]), change
