"""A fitted network of causes, in tables and in words."""

from typing import Any

import pandas as pd
from scipy import stats

from nrd_pyro.causes.fitted import Causes
from nrd_pyro.core.arguments import tails
from nrd_pyro.report.text import Block, Facts, Grid, figure
from nrd_pyro.tables.errors import listed

_MOST_SHOWN, _IN_A_LINE = 12, 4


def _with_intervals(rows: list[tuple[Any, ...]], names: list[str], coverage: float) -> pd.DataFrame:
    table = pd.DataFrame(rows, columns=[*names, "estimate", "sd"]).astype(
        {"estimate": float, "sd": float}
    )
    reach = stats.norm.ppf(tails(coverage)[1]) * table["sd"]
    return table.assign(lower=table["estimate"] - reach, upper=table["estimate"] + reach)


def loadings(found: Causes, coverage: float) -> pd.DataFrame:
    mean, sd, names = (
        found.matrices.loadings.tolist(),
        found.sd.loadings.tolist(),
        found.items.names,
    )
    rows = [
        (cause, names[i], mean[h][i], sd[h][i])
        for h, cause in enumerate(found.names)
        for i in found.model.layout.reached
    ]
    return _with_intervals(rows, ["cause", "item"], coverage)


def edges(found: Causes, coverage: float) -> pd.DataFrame:
    mean, sd, names = found.matrices.links.tolist(), found.sd.links.tolist(), found.items.names
    rows = [(names[j], names[i], mean[i][j], sd[i][j]) for i, j in found.model.layout.links]
    return _with_intervals(rows, ["first", "second"], coverage).sort_values(
        "estimate", key=lambda e: -e.abs(), ignore_index=True
    )


def unreached(found: Causes) -> list[str]:
    return [
        name for id, name in enumerate(found.items.names) if id not in found.model.layout.reached
    ]


def _yes_labels(causes: Causes) -> str:
    by_label: dict[str, list[str]] = {}
    for name, (_, yes) in zip(causes.items.names, causes.items.values, strict=True):
        by_label.setdefault(repr(yes), []).append(name)
    if len(by_label) == 1:
        return f"{next(iter(by_label))} in every item"
    return "; ".join(f"{label} in {listed(names, 4)}" for label, names in by_label.items())


def blocks(found: Causes) -> list[Block]:
    layout, table = found.model.layout, loadings(found, 0.99)
    clear = table[table["lower"] * table["upper"] > 0].sort_values(
        "estimate", key=lambda e: -e.abs()
    )
    facts = [
        ("Table", f"{found.rows:,} rows of {layout.items} items"),
        ("Yes is", _yes_labels(found)),
        ("Network", f"{found.model.name}: {layout}"),
        (
            "Fit",
            (
                f"log likelihood {found.log_likelihood:.3f} a training "
                f"row ({'exact' if found.exact else 'an estimate'})"
            ),
        ),
    ]
    rows = []
    for cause, share in zip(found.names, found.shares, strict=True):
        own = clear[clear["cause"] == cause]
        own = own[own["estimate"].abs() > own["estimate"].abs().max() / 3]
        named = [f"{r.item} {r.estimate:+.1f}" for r in own.itertuples()]
        for start in range(0, max(1, min(len(named), _MOST_SHOWN)), _IN_A_LINE):
            is_last = start + _IN_A_LINE >= _MOST_SHOWN
            line = listed(named[start : None if is_last else start + _IN_A_LINE], _IN_A_LINE)
            rows.append(["", "", line] if start else [cause, f"{share:.0%}", line])
    links = [
        [r.first, r.second, figure(r.estimate, "+"), f"{figure(r.lower)} to {figure(r.upper)}"]
        for r in edges(found, 0.95)[:_MOST_SHOWN].itertuples()
    ]
    alone = (
        [f"No cause reaches {listed(map(repr, unreached(found)), 20)}."]
        if unreached(found) and layout.hidden
        else []
    )
    evidence = (
        f"{found.score.total:.1f} nats ({found.model.objective}; "
        f"an estimate, not a bound), {found.model.prior.name} prior"
    )
    return [
        Facts(facts),
        Grid(["cause", "on in", "its clear, large loadings, in log odds of a yes"], rows, [1]),
        Grid(["strongest links", "with", "log odds", "95% interval"], links, [2, 3]),
        [*alone, *found.notes],
        Facts([("Evidence", evidence)]),
    ]


def as_data(found: Causes) -> dict[str, Any]:
    return {
        "model": found.model.name,
        "rows": found.rows,
        "items": list(found.items.names),
        "yes": [yes for _, yes in found.items.values],
        "hidden_nodes": len(found.shares),
        "shares": list(found.shares),
        "loadings": loadings(found, 0.95).to_dict("records"),
        "edges": edges(found, 0.95).to_dict("records"),
        "unreached": unreached(found),
        "log_likelihood": found.log_likelihood,
        "log_likelihood_is": "exact" if found.exact else "estimate",
        "estimate": found.score.total,
        "prior": found.model.prior.name,
        "notes": list(found.notes),
    }
