"""Rows that sum up other rows."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from nrd_pyro.tables.cells import as_number
from nrd_pyro.tables.errors import listed, place

_TOTAL = re.compile(
    r"\s*(?:(?:grand |sub-? ?)?totals?\b.*|.*\btotal|gesamt|summe)\s*", re.IGNORECASE
)
# Among the last few rows, these words name a summary whatever its numbers.
_SUMMARY = r"(?i)(?:grand |sub)?(?:totals?|sum|summe|gesamt|mean|average):?"
_CLOSING_ROWS = 3
_COMPARED_ROWS = 300
# A label that fills more rows than this is a level, whatever it says.
_MOST_SHARE = 0.25
# Under an empty row, up to so many may be statistics of the columns, to within this rounding.
_MOST_SUMMARIES = 6
_STATISTICS: tuple[Callable[..., Any], ...] = (
    np.sum,
    np.mean,
    np.median,
    np.min,
    np.max,
    len,
    np.std,
    partial(np.std, ddof=1),
)
_ROUNDING = 0.01
_COMPARED_COLUMNS = 20
# A column of few values holds its own extremes in many a row.
_FEW_VALUES = 5


def _values(cells: pd.Series) -> np.ndarray:
    if cells.dtype == float:
        return np.asarray(cells.fillna(0))
    numbers = (as_number(cell.strip()) for cell in cells)
    return np.array(
        [0 if not n else n.comma if n.point is None else n.point for n in numbers], float
    )


def _adds_up(cells: pd.DataFrame, row: int, since: int) -> int:
    """The number of columns in which the row is the sum of the rows from `since`."""
    matching = 0
    for _, column in cells.iloc[:, :20].items():
        if row - since > 1 and (total := _values(column.iloc[row : row + 1])[0]):
            near = _values(column.iloc[max(since, row - 20) : row])
            if np.abs(near).max() < abs(total):
                matching += np.isclose(_values(column.iloc[since:row]).sum(), total, rtol=1e-3)
    return int(matching)


def _is_a_statistic(row: pd.Series, above: pd.DataFrame) -> bool:
    """Whether all the row's numbers are one statistic of their columns, beyond chance."""
    numbers = _values(row.astype(str).replace("nan", ""))
    places = np.flatnonzero(numbers)[:_COMPARED_COLUMNS]
    columns = [above.iloc[:, at] for at in places]
    values = [_values(column[~column.isin(["", np.nan])]) for column in columns]
    varied = sum(len(np.unique(each)) > _FEW_VALUES for each in values)
    if varied < 2 or not all(map(len, values)):
        return False
    return any(
        np.allclose(list(map(statistic, values)), numbers[places], rtol=_ROUNDING, atol=0)
        for statistic in _STATISTICS
    )


def _summaries_under_a_gap(cells: pd.DataFrame) -> list[int]:
    """The places of the statistics among the last rows, where an empty row sets those apart."""
    gaps = np.flatnonzero(np.diff(cells.index[-_MOST_SUMMARIES - 1 :]) > 1)
    if len(cells) <= 2 * _MOST_SUMMARIES or not len(gaps):
        return []
    first = len(cells) - _MOST_SUMMARIES + int(gaps[0])
    return [
        row
        for row in range(first, len(cells))
        if _is_a_statistic(cells.iloc[row], cells.iloc[:first])
    ]


def without_totals(cells: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """A row goes if it is labelled a total and adds up, or closes the table as a summary."""
    labelled = np.zeros(len(cells), bool)
    for _, column in cells.iloc[:, :3].items():
        if column.dtype != float:
            labelled |= column.isin(filter(_TOTAL.fullmatch, column.unique())).to_numpy()
    places = np.flatnonzero(labelled).tolist()
    gone = list[int]()
    since = 0
    for row in places if len(places) <= max(3, _MOST_SHARE * len(cells)) else ():
        kept = cells.iloc[: row + 1].drop(cells.index[gone])
        if _adds_up(cells, row, since) or _adds_up(kept, len(kept) - 1, 0):
            gone.append(row)
        since = row + 1
    last = len(cells) - 1
    first = cells.iloc[-_COMPARED_ROWS:, 0].astype(str).str.strip()
    closing = first.iloc[-_CLOSING_ROWS:]
    names_a_summary = closing.str.fullmatch(_SUMMARY) & ~closing.isin(first.iloc[:-_CLOSING_ROWS])
    summaries = (
        np.flatnonzero(names_a_summary & ~closing.duplicated(False)) + len(cells) - len(closing)
    )
    gone = sorted({*gone, *summaries.tolist(), *_summaries_under_a_gap(cells)})
    if last > 4 and not gone and _adds_up(cells, last, 0) > 1:
        gone.append(last)
    notices = []
    if gone:
        notices.append(f"Skipped {listed(place(cells.index, row) for row in gone)}: totals.")
    if left := [place(cells.index, row) for row in places if row not in gone]:
        notices.append(f"Rows that are labelled as totals were kept: {listed(left, 4)}.")
    return cells.drop(cells.index[gone]) if gone else cells, notices
