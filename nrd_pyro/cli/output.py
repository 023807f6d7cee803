"""How the commands print."""

import json
import re
import sys
from pathlib import Path
from typing import Any

import pandas as pd

from nrd_pyro.report.text import Grid, as_text, figure
from nrd_pyro.storage.writing import write_atomically
from nrd_pyro.tables.printing import printable


def print_json(data: dict[str, Any]) -> None:
    print(json.dumps(data, indent=2, allow_nan=False, default=str))


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    plain = table.reset_index(allow_duplicates=True)
    return list(plain.astype(object).where(plain.notna(), None).to_dict("records"))


def _inert(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text."""
    risky = (
        isinstance(cell, str)
        and re.match(r"[=+\-@\t\r]", cell)
        and not re.fullmatch(r"-[\d.]+", cell)
    )
    return f"'{cell}" if risky else cell


def write_csv(table: pd.DataFrame, path: Path | None) -> None:
    words = table.select_dtypes(exclude=["number", "datetime", "bool"])

    def safe(cell: Any) -> Any:
        return _inert(printable(cell) if isinstance(cell, str) and not path else cell)

    table = table.assign(**{name: words[name].map(safe) for name in words}).rename(columns=safe)
    text = table.to_csv(index=False, lineterminator="\n")
    if path:
        write_atomically(path, text.encode())
    else:
        sys.stdout.write(text)


def table_text(table: pd.DataFrame) -> str:
    plain = table.reset_index()
    numeric = [at for at, kind in enumerate(plain.dtypes) if kind.kind in "fi"]
    rows = [
        [figure(c) if isinstance(c, float) else str(c) for c in row]
        for row in plain.itertuples(index=False)
    ]
    return as_text([Grid(list(plain), rows, numeric)])


def check_text(result: dict[str, Any]) -> str:
    classes = result["classes"]
    lines = [
        f"{result['folds']} folds, {result['rows']:,} held-out rows; "
        f"log density {result['log_density']:.3f} a row"
    ]
    for target in result["targets"]:
        lines += [
            "",
            f"{printable(target['target'])}: "
            f"{'share of wrong classes' if classes else 'root mean square error'}",
            f"  network       {target['error']:.4g} ± {target['error_se']:.2g}",
            f"  linear model  {target['linear_error']:.4g} ± {target['linear_error_se']:.2g}",
            "The likeliest class is right, by its probability:"
            if classes
            else "90% intervals cover, by prediction:",
        ]
        for name, third in zip(("lowest", "middle", "highest"), target["thirds"], strict=True):
            lines.append(
                f"  {name + ' third':<14}{third['coverage']:>4.0%}  ({third['low']:.4g} to "
                f"{third['high']:.4g})"
            )
    return "\n".join(lines)
