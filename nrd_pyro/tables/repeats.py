"""Signs that rows are not independent, which would make every input look sure."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from nrd_pyro.tables.copies import repeat_beyond_chance, row_numbers

_ROWS = 5000
_COLUMNS = 60
_SUBJECT = re.compile(
    r"(?i:(.*[ _.])?(id|subject|patient|participant|site|cluster|animal|household)([ _.].*)?)"
    r"|.*[a-z]I[dD]"
)
_LEAST_GROUPS = 10
_LEAST_PATTERNS = 15
_FEW_SINGLES = 0.05
MANY_COPIES = 0.1


def copies(table: np.ndarray) -> np.ndarray | None:
    """A number for each distinct row, if some rows repeat and chance cannot explain that."""
    if len(table) < 10 or not table.shape[1]:
        return None
    which = row_numbers(table)
    distinct = table[np.unique(which, return_index=True)[1]]
    # Columns of few values depend on each other, and so repeat together more than by chance.
    is_varied = (
        pd.DataFrame(distinct[:_ROWS, -_COLUMNS:]).nunique().max() > len(distinct[:_ROWS]) / 4
    )
    return which if is_varied and repeat_beyond_chance(distinct, np.bincount(which)) else None


def copies_notice(count: int, rows: int) -> str:
    return (
        f"{count:,} of the {rows:,} rows repeat another exactly, target and all, so they count as "
        'copies and add no evidence. If they are real repeats, say weight_kind="repeats".'
    )


def repeat_notice(table: np.ndarray) -> str | None:
    which = copies(table[:_ROWS])
    if which is None or (share := 1 - (which.max() + 1) / len(which)) < MANY_COPIES:
        return None
    return _words(share)


def _words(share: float) -> str:
    return (
        f"{share:.0%} of the rows repeat another exactly, and each counts as further evidence. "
        "If they were entered twice, drop the duplicates."
    )


def repeated_answers_notice(codes: np.ndarray) -> str | None:
    """For rows of yes and no, which repeat by nature.

    Real answers leave many patterns that occur just once. Copies leave almost none, though most
    possible patterns have not occurred at all.
    """
    counts = np.unique(np.nan_to_num(codes, nan=-1), axis=0, return_counts=True)[1]
    has_room = len(counts) < 2.0 ** codes.shape[1] / 2
    if len(counts) < _LEAST_PATTERNS or not has_room or np.mean(counts == 1) > _FEW_SINGLES:
        return None
    return _words(1 - len(counts) / len(codes))


class Grouping(NamedTuple):
    column: str
    notice: str


def apparent_grouping(frame: pd.DataFrame) -> Grouping | None:
    """A column that splits the rows into many small sets, within which another is constant."""
    frame = frame.iloc[:_ROWS, :_COLUMNS]
    codes = {
        str(name): pd.factorize(cells, use_na_sentinel=False)[0] for name, cells in frame.items()
    }
    counts = {name: int(each.max()) + 1 for name, each in codes.items()}
    for name in sorted(codes, key=lambda name: not _SUBJECT.fullmatch(name)):
        sets = counts[name]
        named = _SUBJECT.fullmatch(name)
        if (
            not _LEAST_GROUPS <= sets <= len(frame) / 2
            or np.bincount(codes[name]).max() > len(frame) / 5
        ):
            continue
        first = np.unique(codes[name], return_index=True)[1][codes[name]]
        # Rare values would be constant within most sets by chance.
        others = (o for o in codes if o != name and np.bincount(codes[o]).max() < 0.8 * len(frame))
        constant = next(
            (other for other in others if (codes[other][first] == codes[other]).all()), None
        )
        if named or constant:
            evidence = f", and {constant!r} is constant within each" if constant else ""
            return Grouping(
                name,
                f"The rows look grouped: {name!r} splits them into {sets:,} sets{evidence}. If "
                "those are subjects or sites, name their column as groups (--groups).",
            )
    return None
