"""Names for the columns, from the rows above the data."""

import re

from nrd_pyro.tables.cells import as_number, tidy
from nrd_pyro.tables.dates import looks_like_date, looks_like_duration

_UNIT = re.compile(r"[(\[{].*|%|°.|deg.?|[CFK]|[kcmµ]?[gmsW]|k?Pa|.{1,4}/.{1,4}")


def is_value(cell: str) -> bool:
    text = tidy(cell)
    number = as_number(text)
    # "4wd" and "2nd" are words, but "4 kg" is a value.
    is_number = number is not None and (not number.unit.isalpha() or " " in text)
    return is_number or looks_like_date(text) or looks_like_duration(text)


def merit(cells: list[str]) -> float:
    """Names are distinct and plain. Units repeat or look like units, and titles hold numbers."""
    names = {tidy(cell) for cell in cells} - {"", "-"}
    units = sum(_UNIT.fullmatch(name) is not None for name in names)
    remark = cells[0].lstrip().startswith("# ") or 0.5 * any(map(is_value, cells))
    return len(names) - units / 2 - remark


def _stacked(upper: list[str], lower: list[str]) -> list[str]:
    """A name above covers the blanks to its right, as a merged cell does."""
    names, group = [], ""
    for above, below in zip(upper, lower, strict=True):
        group = above or (group if below else "")
        names.append(" ".join(dict.fromkeys(filter(None, [group, below]))))
    return names


def completed(rows: list[list[str]], chosen: int, width: int) -> tuple[list[str], list[int]]:
    """The chosen row, joined with a neighbour if that mends blank or repeated names.

    With the places of the rows that were used.
    """
    padded = [([*map(tidy, row)] + [""] * width)[: max(width, len(rows[chosen]))] for row in rows]
    own = padded[chosen]
    for other in (at for at in (chosen - 1, chosen + 1) if 0 <= at < len(rows)):
        beside, given = padded[other] + [""] * len(own), list(filter(None, own))
        if len(set(given)) < len(given):
            beside = beside[: len(own)]
            names = _stacked(beside, own) if other < chosen else _stacked(own, beside)
        elif sum(map(bool, beside)) > 1 or other > chosen:
            names = [name or spare for name, spare in zip(own, beside, strict=False)]
        else:
            continue
        if names != own and all(names[:width]) and len(set(names[:width])) == width:
            return names, [chosen, other]
    return rows[chosen], [chosen]


def distinct(names: list[str], notices: list[str]) -> list[str]:
    taken: dict[str, None] = {}
    for name in names:
        new, number = name, 1
        while new in taken:
            number += 1
            new = f"{name}_{number}"
        taken[new] = None
    if renamed := [repr(new) for new, name in zip(taken, names, strict=True) if new != name]:
        notices.append(f"Names are repeated, so later columns are called {', '.join(renamed[:8])}.")
    return list(taken)
