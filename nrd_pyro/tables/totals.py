"""Rows that sum up other rows."""

import re

import numpy as np
import pandas as pd

from nrd_pyro.tables.errors import listed, place

_TOTAL = re.compile(r"(?i)(?:grand |sub-? ?)?totals?\b.*|.*\btotal|gesamt|summe")
# Among the last few rows, these words name a summary whatever its numbers.
_SUMMARY = r"(?i)(?:grand |sub)?(?:totals?|sum|summe|gesamt|mean|average|median|st\.? ?dev\.?):?"
_CLOSING_ROWS = 9
_COMPARED_COLUMNS = 20
# A label that fills more rows than this is a level, whatever it says.
_MOST_SHARE = 0.25
# A row of data may match statistics by this chance; or by the second, once the data has ended.
_CHANCE = 1e-4
_CHANCE_APART = 0.02
# About so many of the statistics lie where a value is likely to.
_NEAR_STATISTICS = 3


def _adds_up(values: np.ndarray, row: int, since: int) -> int:
    """The number of columns in which the row is the sum of the rows from `since`."""
    above = values[since:row]
    is_sum = np.isclose(np.nansum(above, 0), values[row], rtol=1e-3)
    return int((is_sum & ~(np.abs(above[-20:]) >= np.abs(values[row])).any(0)).sum()) * (
        len(above) > 1
    )


def _chance_of_statistics(row: np.ndarray, above: np.ndarray) -> float:
    """That a row of data has a statistic of its column in each cell, to the digits that it shows.

    It is 1 for a row that does not.
    """
    chance = 1.0
    for value, column in zip(row, above.T, strict=True):
        if np.isnan(value) or len(column := column[~np.isnan(column)]) < 2:
            continue
        rounding = max(0.51 * 0.1 ** len(f"{value:.9f}".rstrip("0").partition(".")[2]), 1e-9)
        sds = column.std(), column.std(ddof=1)
        quartiles = np.quantile(column, np.linspace(0, 1, 5))
        usual = [column.sum(), column.mean(), len(column), *quartiles, *sds, *np.square(sds)]
        if np.abs(np.subtract(usual, value)).min() > rounding:
            return 1.0
        ties = (np.count_nonzero(np.abs(column - value) <= rounding) - 1) / len(column)
        chance *= min(1.0, _NEAR_STATISTICS * max(ties, 2 * rounding / (sds[0] + 1e-300)))
    return 1.0 if np.isclose(above, row, equal_nan=True).all(1).any() else chance


def _closing_statistics(values: np.ndarray, lines: pd.Index, named: list[int]) -> list[int]:
    """The last rows, from the first that is `named` a summary or holds statistics beyond chance."""
    rows = len(values)
    for first in range(max(_CLOSING_ROWS // 2, rows - _CLOSING_ROWS), rows):
        is_apart = lines[first] - lines[first - 1] > lines[1] - lines[0]
        chance = _chance_of_statistics(values[first], values[:first])
        if first in named or chance < (_CHANCE_APART if is_apart else _CHANCE):
            later = range(first + 1, rows)
            return [
                first,
                *(n for n in later if _chance_of_statistics(values[n], values[:first]) < 1),
            ]
    return []


def total_rows(frame: pd.DataFrame) -> tuple[list[int], list[str]]:
    """The places of rows that are labelled as totals and add up, or close the table as
    summaries.
    """
    numeric = frame.select_dtypes([float, object, "string"]).iloc[:, :_COMPARED_COLUMNS]
    is_text = [pd.api.types.infer_dtype(cells) == "string" for _, cells in numeric.items()]
    values = (
        numeric.loc[:, np.logical_not(is_text)]
        .apply(pd.to_numeric, errors="coerce")
        .to_numpy(float)
    )
    values = np.where(np.isfinite(values), values, np.nan)
    labelled = np.zeros(len(frame), bool)
    for _, column in frame.iloc[:, :3].select_dtypes([object, "string"]).items():
        labels = (cell for cell in column.unique() if isinstance(cell, str))
        labelled |= column.isin(filter(_TOTAL.fullmatch, labels)).to_numpy()
    places = np.flatnonzero(labelled).tolist()
    gone = list[int]()
    since = 0
    for row in places if len(places) <= max(3, _MOST_SHARE * len(frame)) else ():
        kept = np.delete(values[: row + 1], gone, 0)
        if _adds_up(values, row, since) or _adds_up(kept, len(kept) - 1, 0):
            gone.append(row)
        since = row + 1
    first = frame.iloc[:, 0]
    closing = first.iloc[-_CLOSING_ROWS:]
    named = [
        len(frame) - len(closing) + int(at)
        for at in np.flatnonzero(closing.astype(str).str.fullmatch(_SUMMARY))
        if (first == closing.iloc[at]).sum() == 1
    ]
    gone = sorted({*gone, *named, *_closing_statistics(values, frame.index, named)})
    if len(frame) > 5 and not gone and _adds_up(values, len(frame) - 1, 0) > 1:
        gone.append(len(frame) - 1)
    notices = []
    if gone:
        notices.append(f"Skipped {listed(place(frame.index, row) for row in gone)}: totals.")
    if left := [place(frame.index, row) for row in places if row not in gone]:
        notices.append(f"Rows that are labelled as totals were kept: {listed(left, 4)}.")
    return gone, notices
