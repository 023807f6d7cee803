"""A fitted model in words and as plain data: the answer first, and the evidence last."""

from typing import Any

import numpy as np
import pandas as pd

from nrd_pyro.report.effects import effects, outcomes, sizes
from nrd_pyro.report.interactions import additive_share, interactions
from nrd_pyro.report.probe import distinct_rows, probe, remembered, representative
from nrd_pyro.report.text import Block, Facts, Grid, figure
from nrd_pyro.tables.encoding import NumberCoder
from nrd_pyro.tables.errors import listed
from nrd_pyro.tabular.prediction.diagnostics import r_hat
from nrd_pyro.tabular.prediction.fitted import Fitted, Relevance
from nrd_pyro.tabular.prediction.held_out import Checked, checked, scores
from nrd_pyro.tabular.prediction.posteriors import Sampled

_MOST_INPUTS, _MOST_LEVELS, _MOST_CLASSES = 15, 5, 4
_CHECKED_ROWS = 2000
# Leave-one-out figures are called hopeful once this share of rows sway the fit too much.
_SHAKY = 0.1
_RATIOS = {"odds": "odds ratio", "rate": "rate ratio", "time": "time ratio", "mean": "ratio"}


def relevance_table(fitted: Fitted) -> pd.DataFrame:
    table = pd.DataFrame(
        list(fitted.relevance), pd.Index(fitted.names, name="input"), Relevance._fields
    )
    table.insert(1, "effect", sizes(fitted))
    table = table.astype({"kept": bool, "nats": float, "noise_nats": float})
    varying = fitted.best.model.likelihood.has_spread
    return table if varying else table.drop(columns=["noise_factor", "noise_nats"])


def noise_sd(fitted: Fitted) -> np.ndarray:
    """For each target, the median over training rows of the small network's noise scale."""
    sample = representative(distinct_rows(fitted), _CHECKED_ROWS)
    scales = fitted.small.numbers(sample.codes, sample.given).noise_scale()
    order = np.argsort(scales, 1)
    middle = (sample.weight[order].cumsum(1) < sample.weight.sum() / 2).sum(1)
    return np.array(
        [row[places[at]] for row, places, at in zip(scales, order, middle, strict=True)]
    )


@remembered
def left_out(fitted: Fitted) -> Checked:
    """The training rows, each as predicted without it."""
    draws = fitted.predictor.network.draws(400, np.random.default_rng(0))
    return checked(fitted.predictor, draws, distinct_rows(fitted).take(slice(_CHECKED_ROWS)), True)


def held_out(fitted: Fitted) -> dict[str, Any]:
    return scores(left_out(fitted), bool(fitted.predictor.targets.classes))


@remembered
def closeness(fitted: Fitted) -> float:
    """The share of the variance in the predictions that the small network reproduces."""
    seen = probe(fitted, 600, 40)
    own, small = (
        p.mixture(seen.sample.codes, seen.sample.given).mean()
        for p in (fitted.predictor, fitted.small)
    )
    shares = seen.rms(own - small) / (seen.sd(own) + 1e-300)
    return float(max(0.0, 1 - np.mean(shares.clip(max=1) ** 2)))


def warped(fitted: Fitted) -> tuple[list[str], list[str]]:
    """The targets, and the inputs in use, that are on a logarithmic scale."""
    targets, coders = fitted.predictor.targets, fitted.predictor.encoder.coders
    logged = [
        id
        for id in fitted.predictor.inputs
        if isinstance(c := coders[id], NumberCoder) and c.scale.bend
    ]
    own = [name for name, scale in zip(targets.names, targets.scales, strict=False) if scale.bend]
    return own, [fitted.names[id] for id in logged]


def _each(values: Any, form: Any = figure) -> str:
    return ", ".join(map(form, values))


def _headline(fitted: Fitted) -> Facts:
    targets, found = fitted.predictor.targets, held_out(fitted)
    lines = [("Target", f"{', '.join(targets.names)}, from {fitted.rows:,} rows")]
    if targets.classes:
        lines.append(("Classes", listed(targets.classes, 12)))
        words = (
            f"{found['accuracy']:.0%} right, against {found['commonest_share']:.0%} "
            f"for the commonest class; log loss {-found['log_density']:.3f}"
        )
    else:
        words = (
            f"R² {_each(found['r2'], '{:.2f}'.format)}; error {_each(found['rmse'])}; "
            f"90% intervals cover {_each(found['coverage'], '{:.0%}'.format)}"
        )
    doubts = [
        "leave-one-out",
        *(["hopeful, see `nrd check`"] if found["shaky_rows"] > _SHAKY else []),
    ]
    doubts += (
        ["known groups"]
        if any(getattr(c, "grouping", False) for c in fitted.predictor.encoder.coders)
        else []
    )
    doubts += ["errors of events only"] if not fitted.sample.given.all() else []
    return Facts([*lines, ("Held out", f"{words} ({'; '.join(doubts)})")])


def _direction(row: Any, relevance: Relevance, is_number: bool) -> str:
    if row.lower > 0 or row.upper < 0:
        sure = "over 99%" if row.probability > 0.99 else f"{row.probability:.0%}"
        return f"{'up' if row.estimate > 0 else 'down'}, {sure} sure"
    if relevance.kept and relevance.nats is not None and relevance.nats > 3 and is_number:
        return "both ways"
    return "noise only" if relevance.noise_nats and not (relevance.nats or 0) > 0 else "unclear"


@remembered
def shown_inputs(fitted: Fitted) -> list[int]:
    """The largest, and every kept one for which there is room."""
    ranked = np.argsort(-sizes(fitted), kind="stable").tolist()
    return [
        id for rank, id in enumerate(ranked) if rank < _MOST_INPUTS or fitted.relevance[id].kept
    ][: 2 * _MOST_INPUTS]


@remembered
def _inputs(fitted: Fitted) -> Grid:
    targets, ratio = fitted.predictor.targets, fitted.predictor.likelihood.ratio()
    several, rows = len(outcomes(fitted)) > 1, []
    on = (
        f"P({targets.classes[1]})"
        if len(targets.classes) == 2
        else "chance"
        if targets.classes
        else targets.names[0]
    )
    header = [
        "input",
        "size",
        "change",
        *(["on"] if several else []),
        "effect" if several else f"effect on {on}",
        "95% interval",
    ]
    for id in shown_inputs(fitted):
        first = [fitted.names[id], figure(sizes(fitted)[id])]
        if getattr(fitted.predictor.encoder.coders[id], "grouping", False):
            rows.append([*first, f"{len(fitted.schema.columns[id].levels):,} groups"])
            continue
        table = effects(fitted, 0.95, [id], _MOST_LEVELS)
        if len(outcomes(fitted)) > _MOST_CLASSES:
            table = table.iloc[np.sort(np.argsort(-table["estimate"].abs().to_numpy())[:2])]
        for row in table.itertuples():
            cells = [
                *first,
                row.change,
                *([row.target] if several else []),
                figure(row.estimate, "+"),
            ]
            cells += [
                f"{figure(row.lower)} to {figure(row.upper)}",
                *([figure(row.ratio)] if ratio else []),
            ]
            rows.append(
                [
                    *cells,
                    _direction(
                        row, fitted.relevance[id], len(table) == 1 and " vs " not in row.change
                    ),
                ]
            )
            first = ["", ""]
    header += [*([_RATIOS[ratio]] if ratio else []), "direction"]
    numeric = [
        at for at, name in enumerate(header) if name not in ("input", "change", "on", "direction")
    ]
    return Grid(header, rows, numeric)


def _together(fitted: Fitted) -> list[tuple[str, str]]:
    if len(fitted.kept) < 2:
        return []
    table = interactions(fitted, 0.95).query("clear").drop_duplicates(["first", "second"])
    pairs = listed((f"{row.first} with {row.second}" for row in table.itertuples()), 3)
    return [
        (
            "Together",
            f"{pairs or 'no clear pair'}; {additive_share(fitted):.0%} of the fit is additive",
        )
    ]


def _networks(fitted: Fitted) -> Facts:
    best, network, structure = fitted.best, fitted.predictor.network, fitted.best.structure
    skip = ", with skip weights" if structure.skipping else ""
    lines = [
        (
            "Structure",
            (
                f"{fitted.start} → {structure}{skip}; "
                f"{structure.size} weights, {best.model.prior.name} prior"
            ),
        ),
        ("Keeps", listed(fitted.kept, 20) or "no input"),
    ]
    if network.structure != structure:
        how = (
            f"{len(network.kept.weights)} draws in {network.kept.chains} chains"
            if isinstance(network, Sampled)
            else "SVI"
        )
        nodes = f"{len(network.structure.hidden)}" + (
            f" + {network.structure.deep}" if network.structure.deep else ""
        )
        share = (
            f"; the small network gives {closeness(fitted):.0%} of their variance"
            if fitted.kept
            else ""
        )
        lines.append(("Wide", f"predictions come from {nodes} nodes, by {how}{share}"))
    words = best.model.likelihood.described(best.noise)
    lines.append(
        ("Likelihood", words)
        if fitted.predictor.targets.classes
        else ("Noise", f"{words}; scale {_each(noise_sd(fitted))}")
    )
    if logged := [name for names in warped(fitted) for name in names]:
        lines.append(("Log scale", listed(logged, 12)))
    return Facts(lines)


def _evidence(fitted: Fitted) -> Facts:
    pairs = list(zip(fitted.names, fitted.relevance, strict=True))
    staked = sorted(
        (pair for pair in pairs if pair[1].nats is not None), key=lambda pair: -(pair[1].nats or 0)
    )  # type: ignore[operator]
    drivers = [
        f"{n} ×{r.noise_factor:.1f} ({r.noise_nats:+.1f} nats)"
        for n, r in pairs
        if r.noise_nats is not None
    ]
    lines = [
        (
            "Stand-ins",
            listed((f"{n}: {r.stand_ins}" for n, r in pairs if r.kept and r.stand_ins), 4),
        ),
        ("Noise by", listed(drivers)),
        (
            "At stake",
            listed((f"{name} {row.nats:+.1f}" for name, row in staked), 12)
            + " nats" * bool(staked),
        ),
        ("Bound", f"{fitted.bound.total:.1f} nats (ELBO)"),
        (
            "Estimate",
            ""
            if fitted.score.is_bound
            else f"{fitted.score.total:.1f} nats (joint posterior; not a bound)",
        ),
    ]
    return Facts([line for line in lines if line[1]])


def notes(fitted: Fitted) -> list[str]:
    reasons: dict[str, list[str]] = {}
    for name, reason in fitted.schema.aside.items():
        reasons.setdefault(reason, []).append(repr(name))
    return [
        *(f"Set aside ({why}): {listed(names, 12)}." for why, names in reasons.items()),
        *fitted.notes,
    ]


def answer(fitted: Fitted) -> list[Block]:
    more = len(fitted.names) - len(shown_inputs(fitted))
    rest = [("Also", f"{more:,} smaller inputs; `nrd effects` lists all")] if more else []
    return [_headline(fitted), _inputs(fitted), Facts([*rest, *_together(fitted)])]


def workings(fitted: Fitted) -> list[Block]:
    return [_networks(fitted), notes(fitted), _evidence(fitted)]


def as_data(fitted: Fitted) -> dict[str, Any]:
    targets, structure = fitted.predictor.targets, fitted.best.structure
    logged_targets, logged_inputs = warped(fitted)
    inputs = zip(fitted.names, sizes(fitted).tolist(), fitted.relevance, strict=True)
    return {
        "rows": fitted.rows,
        "targets": list(targets.names),
        "classes": list(targets.classes) or None,
        "held_out": held_out(fitted),
        "start": fitted.start,
        "structure": str(structure),
        "kept_inputs": fitted.kept,
        "hidden_nodes": len(structure.hidden),
        "weights": structure.size,
        "prior": fitted.best.model.prior.name,
        "elbo": fitted.bound.total,
        "estimate": None if fitted.score.is_bound else fitted.score.total,
        "r_hat": r_hat(fitted.predictor, fitted.sample),
        "noise": fitted.best.model.likelihood.name,
        "likelihood": fitted.predictor.likelihood.name,
        "noise_sd": None if targets.classes else noise_sd(fitted).tolist(),
        "log_scale_targets": logged_targets,
        "log_scale_inputs": logged_inputs,
        "inputs": [{"name": name, "effect": size} | row._asdict() for name, size, row in inputs],
        "set_aside": fitted.schema.aside,
        "stopped_early": fitted.stopped_early,
        "notes": list(fitted.notes),
    }
