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


def copies(table: np.ndarray) -> np.ndarray | None:
    """A number for each distinct row, if many rows are copies and chance cannot explain that."""
    if len(table) < 10:
        return None
    frame = pd.DataFrame(table[:, -_COLUMNS:])
    which = pd.factorize(pd.util.hash_pandas_object(frame, index=False))[0]
    distinct = which.max() + 1
    # Two rows match in every column by this chance, if the columns are independent.
    chance = np.prod(
        [(c.value_counts(normalize=True, dropna=False) ** 2).sum() for _, c in frame.items()]
    )
    expected = chance * len(table) ** 2 / 2
    varied = frame.nunique().max() > distinct / 4
    return which if varied and len(table) - distinct > 3 * expected else None


def repeat_notice(table: np.ndarray) -> str | None:
    which = copies(table[:_ROWS])
    if which is None or (share := 1 - (which.max() + 1) / len(which)) < 0.1:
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
