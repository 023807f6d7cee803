"""A fitted network of causes, in tables and in words."""

from typing import Any

import pandas as pd
from scipy import stats

from nrd_pyro.causes.fitted import Causes
from nrd_pyro.core.arguments import tails
from nrd_pyro.report.text import Block, Facts, Grid, figure
from nrd_pyro.tables.errors import listed

_MOST_SHOWN = 12
_IN_A_LINE = 4


def _with_intervals(rows: list[tuple[Any, ...]], names: list[str], coverage: float) -> pd.DataFrame:
    table = pd.DataFrame(rows, columns=[*names, "estimate", "sd"]).astype(
        {"estimate": float, "sd": float}
    )
    reach = stats.norm.ppf(tails(coverage)[1]) * table["sd"]
    return table.assign(lower=table["estimate"] - reach, upper=table["estimate"] + reach)


def loadings(fitted: Causes, coverage: float) -> pd.DataFrame:
    mean = fitted.matrices.loadings.tolist()
    sd = fitted.sd.loadings.tolist()
    names = fitted.items.names
    rows = [
        (cause, names[i], mean[h][i], sd[h][i])
        for h, cause in enumerate(fitted.names)
        for i in fitted.model.layout.reached
    ]
    return _with_intervals(rows, ["cause", "item"], coverage)


def edges(fitted: Causes, coverage: float) -> pd.DataFrame:
    mean = fitted.matrices.links.tolist()
    sd = fitted.sd.links.tolist()
    names = fitted.items.names
    rows = [(names[j], names[i], mean[i][j], sd[i][j]) for i, j in fitted.model.layout.links]
    return _with_intervals(rows, ["first", "second"], coverage).sort_values(
        "estimate", key=lambda e: -e.abs(), ignore_index=True
    )


def unreached(fitted: Causes) -> list[str]:
    return [
        name for id, name in enumerate(fitted.items.names) if id not in fitted.model.layout.reached
    ]


def _yes_labels(causes: Causes) -> str:
    by_label: dict[str, list[str]] = {}
    for name, (_, yes) in zip(causes.items.names, causes.items.values, strict=True):
        by_label.setdefault(repr(yes), []).append(name)
    if len(by_label) == 1:
        return f"{next(iter(by_label))} in every item"
    return "; ".join(f"{label} in {listed(names, 4)}" for label, names in by_label.items())


def blocks(fitted: Causes) -> list[Block]:
    layout = fitted.model.layout
    table = loadings(fitted, 0.99)
    clear = table[table["lower"] * table["upper"] > 0].sort_values(
        "estimate", key=lambda e: -e.abs()
    )
    facts = [
        ("Table", f"{fitted.rows:,} rows of {layout.items} items"),
        ("Yes is", _yes_labels(fitted)),
        ("Network", f"{fitted.model.name}: {layout}"),
        (
            "Fit",
            (
                f"log likelihood {fitted.log_likelihood:.3f} a training "
                f"row ({'exact' if fitted.exact else 'an estimate'})"
            ),
        ),
    ]
    rows = []
    for cause, share in zip(fitted.names, fitted.shares, strict=True):
        of_cause = clear[clear["cause"] == cause]
        of_cause = of_cause[of_cause["estimate"].abs() > of_cause["estimate"].abs().max() / 3]
        named = [f"{r.item} {r.estimate:+.1f}" for r in of_cause.itertuples()]
        for start in range(0, max(1, min(len(named), _MOST_SHOWN)), _IN_A_LINE):
            is_last = start + _IN_A_LINE >= _MOST_SHOWN
            line = listed(named[start : None if is_last else start + _IN_A_LINE], _IN_A_LINE)
            rows.append(["", "", line] if start else [cause, f"{share:.0%}", line])
    links = [
        [r.first, r.second, figure(r.estimate, "+"), f"{figure(r.lower)} to {figure(r.upper)}"]
        for r in edges(fitted, 0.95)[:_MOST_SHOWN].itertuples()
    ]
    alone = (
        [f"No cause reaches {listed(map(repr, unreached(fitted)), 20)}."]
        if unreached(fitted) and layout.hidden
        else []
    )
    evidence = (
        f"{fitted.score.total:.1f} nats ({fitted.model.objective}; "
        f"an estimate, not a bound), {fitted.model.prior.name} prior"
    )
    return [
        Facts(facts),
        Grid(["cause", "on in", "its clear, large loadings, in log odds of a yes"], rows, [1]),
        Grid(["strongest links", "with", "log odds", "95% interval"], links, [2, 3]),
        [*alone, *fitted.notes],
        Facts([("Evidence", evidence)]),
    ]


def as_data(fitted: Causes) -> dict[str, Any]:
    return {
        "model": fitted.model.name,
        "rows": fitted.rows,
        "items": list(fitted.items.names),
        "yes": [yes for _, yes in fitted.items.values],
        "hidden_nodes": len(fitted.shares),
        "shares": list(fitted.shares),
        "loadings": loadings(fitted, 0.95).to_dict("records"),
        "edges": edges(fitted, 0.95).to_dict("records"),
        "unreached": unreached(fitted),
        "log_likelihood": fitted.log_likelihood,
        "log_likelihood_is": "exact" if fitted.exact else "estimate",
        "estimate": fitted.score.total,
        "prior": fitted.model.prior.name,
        "notes": list(fitted.notes),
    }
