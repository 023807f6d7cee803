"""Signs that rows are not independent, which would make every input look sure."""

import re

import numpy as np
import pandas as pd

_ROWS = 5000
_COLUMNS = 60
_SUBJECT = re.compile(
    r"(?i:(.*[ _.])?(id|subject|patient|participant|site|cluster|animal|household)([ _.].*)?)"
    r"|.*[a-z]I[dD]"
)
_LEAST_GROUPS = 10
_LEAST_PATTERNS = 15
_FEW_SINGLES = 0.05
_MANY_COPIES = 0.1
_LEAST_ORIGINALS = 15


def _distinct(table: np.ndarray) -> np.ndarray:
    """A number for each distinct row."""
    hashes = pd.util.hash_pandas_object(pd.DataFrame(table), index=False)
    return np.asarray(pd.factorize(hashes)[0])


def _beyond_chance(distinct_rows: np.ndarray, total: float) -> bool:
    """Whether `total` rows would all but never have so few distinct ones among them."""
    frame = pd.DataFrame(distinct_rows[:_ROWS, -_COLUMNS:])
    shares = [cells.value_counts(normalize=True, dropna=False) for _, cells in frame.items()]
    # Two rows match in every column by this chance, if the columns are independent.
    chance = np.prod([(each**2).sum() for each in shares])
    is_varied = max(map(len, shares)) > len(frame) / 4
    return bool(is_varied and total - len(distinct_rows) > 3 * chance * total**2 / 2)


def copies(table: np.ndarray) -> np.ndarray | None:
    """A number for each distinct row, if some rows are copies and chance cannot explain that."""
    if len(table) < 10 or not table.shape[1]:
        return None
    which = _distinct(table)
    first = np.unique(which, return_index=True)[1]
    return which if _beyond_chance(table[first], len(table)) else None


def share_of_originals(codes: np.ndarray, values: np.ndarray, weight: np.ndarray) -> float:
    """The distinct rows over all, where repeats are mere copies. Otherwise it is 1.

    A real repeat would now and then give another target. Whole weights count as repeats.
    """
    if (weight % 1).any() or not codes.shape[1]:
        return 1.0
    inputs = _distinct(codes)
    first = np.unique(inputs, return_index=True)[1]
    share = len(first) / weight.sum()
    if len(first) < _LEAST_ORIGINALS or share > 1 - _MANY_COPIES:
        return 1.0
    differing = (values != values[first][inputs]).any(1).sum()
    never_differ = differing <= _FEW_SINGLES * (len(codes) - len(first))
    originals = np.column_stack([codes[first], values[first]])
    return float(share) if never_differ and _beyond_chance(originals, weight.sum()) else 1.0


def copies_notice(share: float) -> str:
    return (
        f"{1 - share:.0%} of the rows repeat another exactly, target and all, so they count as "
        'copies and add no evidence. If they are real repeats, say weight_kind="repeats".'
    )


def repeat_notice(table: np.ndarray) -> str | None:
    which = copies(table[:_ROWS])
    if which is None or (share := 1 - (which.max() + 1) / len(which)) < _MANY_COPIES:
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


def group_notice(frame: pd.DataFrame) -> str | None:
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
            return (
                f"The rows look grouped: {name!r} splits them into {sets:,} sets{evidence}. If "
                "those are subjects or sites, name their column as groups (--groups)."
            )
    return None
