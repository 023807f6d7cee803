"""How a table's faults reach the user."""

import difflib
from collections.abc import Collection, Iterable, Sequence

import pandas as pd


class TableError(ValueError):
    """The table cannot be used. The message names the cause."""


class TableWarning(UserWarning):
    """The table was read, after a choice that its owner should know of."""


def as_list(values: object) -> list[object]:
    """Let one name or code stand for a list of one."""
    if values is None:
        return []
    return (
        list(values) if isinstance(values, Collection) and not isinstance(values, str) else [values]
    )


def place(index: pd.Index, position: int) -> str:
    """A row as its owner knows it: by its line in a file, or by its label."""
    return f"{'line' if index.name == 'line' else 'row'} {index[position]}"


def listed(items: Iterable[object], most: int = 8) -> str:
    texts = [str(item) for item in items]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "")


def find_column(name: object, names: Sequence[str]) -> str:
    """The column of that name; failing that, the only one that differs in case or spaces."""
    wanted = str(name)
    if wanted in names:
        return wanted
    alike = [n for n in names if n.casefold().split() == wanted.casefold().split()]
    if len(alike) == 1:
        return alike[0]
    close = difflib.get_close_matches(wanted, names, 1)
    hint = f"Did you mean {close[0]!r}?" if close else f"It has {listed(map(repr, names))}."
    raise TableError(f"The table has no column {wanted!r}. {hint}")


def printable(text: str) -> str:
    """With control characters spelt out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
