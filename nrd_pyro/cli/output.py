"""How the commands print."""

import json
import re
import sys
from pathlib import Path
from typing import Any

import pandas as pd

from nrd_pyro.report.text import Grid, as_text, figure
from nrd_pyro.storage.outputs import write_atomically
from nrd_pyro.tables.errors import printable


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
        ["" if pd.isna(c) else figure(c) if isinstance(c, float) else str(c) for c in row]
        for row in plain.itertuples(index=False)
    ]
    return as_text([Grid(list(plain), rows, numeric)])


def check_text(result: dict[str, Any]) -> str:
    how = (
        f"{result['folds']} folds, {result['rows']:,} held-out"
        if result["folds"]
        else f"{result['rows']:,} new"
    )
    table = result["validation"].rename(columns={"linear": "linear model"})
    lines = [
        f"{how} rows; log density {result['log_density']:.3f} a row. Intervals are 95%.",
        "",
        table_text(table.drop(columns=["linear_lower", "linear_upper"], errors="ignore")),
    ]
    heading = (
        "the likeliest class is right, by its probability"
        if result["classes"]
        else "90% intervals cover, by prediction"
    )
    for target in result["targets"]:
        lines += ["", f"{printable(target['target'])}: {heading}"]
        for name, third in zip(("lowest", "middle", "highest"), target["thirds"], strict=False):
            lines.append(
                f"  {name + ' third':<14}{third['coverage']:>4.0%}  ({third['low']:.4g} to "
                f"{third['high']:.4g})"
            )
    return "\n".join(lines)


def comparison_text(ranked: pd.DataFrame) -> str:
    scores = ["error", "error_se", "log_density", "difference", "difference_se"]
    small = ranked[["structure", "weights", "elbo", *(f"small_{name}" for name in scores)]]
    likelihood, logged = ranked.iloc[0][["likelihood", "log_scale"]]
    small = small.rename(columns=lambda name: name.removeprefix("small_"))
    logged = printable(logged) or "no column"
    return "\n\n".join(
        [
            f"Every prior has the {likelihood} likelihood, and a log scale for {logged}.",
            f"The network that predicts\n{table_text(ranked[[*scores, 'seconds']])}",
            f"The small network\n{table_text(small)}",
            "Ranked by held-out log density. A difference is from the best, and its standard error "
            "is paired.\nThe bound alone favours the prior with the fewest precisions.",
        ]
    )
