"""A fitted model in words, as a table, and as plain data."""

import html
from typing import Any

import numpy as np
import pandas as pd

from nrd_pyro.predict.fitted import Fitted, Relevance
from nrd_pyro.tables.encoding import NumberCoder
from nrd_pyro.tables.errors import listed

_MOST_DROPPED = 20


class Text(str):
    """A string that a notebook shows as it is."""

    def __repr__(self) -> str:
        return str(self)


def printable(text: str) -> str:
    """With control characters spelt out, so that a name cannot steer a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def relevance_table(fitted: Fitted) -> pd.DataFrame:
    table = pd.DataFrame(
        list(fitted.relevance), pd.Index(fitted.names, name="input"), Relevance._fields
    )
    table = table.astype({"kept": bool, "effect": float, "nats": float, "noise_nats": float})
    varying = fitted.best.model.likelihood.has_spread
    return table if varying else table.drop(columns=["noise_factor", "noise_nats"])


def noise_sd(fitted: Fitted) -> np.ndarray:
    """For each target, the median over training rows of the best network's noise scale."""
    sample = fitted.sample
    return np.asarray(np.median(fitted.small.numbers(sample.codes, sample.given).noise_scale(), 1))


def warped(fitted: Fitted) -> tuple[list[str], list[str]]:
    """The targets, and the inputs in use, that are on a logarithmic scale."""
    targets, coders = fitted.predictor.targets, fitted.predictor.encoder.coders
    inputs = [
        id
        for id in fitted.predictor.inputs
        if isinstance(c := coders[id], NumberCoder) and c.scale.bend
    ]
    return [n for n, s in zip(targets.names, targets.scales, strict=False) if s.bend], [
        fitted.names[id] for id in inputs
    ]


def facts(fitted: Fitted) -> list[tuple[str, str]]:
    best, targets = fitted.best, fitted.predictor.targets
    structure = best.structure
    skip = ", with skip weights" * (structure.skip and bool(structure.inputs))
    lines = [
        ("Target", f"{', '.join(targets.names)}, from {fitted.rows:,} rows"),
        (
            "Structure",
            f"{fitted.start} → {structure}{skip}; {structure.size} weights, "
            f"{best.model.prior.name} prior",
        ),
    ]
    if targets.classes:
        lines.insert(1, ("Classes", listed(targets.classes, 12)))
    else:
        noise = f"scale {', '.join(f'{sd:.4g}' for sd in noise_sd(fitted))}"
        noise += f"; {best.model.likelihood.described(best.noise)}"
        lines.append(("Noise", noise))
    if logged := [name for names in warped(fitted) for name in names]:
        lines.append(("Log scale", listed(logged, 12)))
    lines.append(("Bound", f"{fitted.bound.total:.1f} nats (ELBO)"))
    if not fitted.score.is_bound:
        lines.append(("Estimate", f"{fitted.score.total:.1f} nats (joint posterior; not a bound)"))
    return lines


def input_rows(fitted: Fitted) -> list[list[str]]:
    """A header, the kept inputs by effect, and the dropped ones nearest to staying."""
    pairs = list(zip(fitted.names, fitted.relevance, strict=True))
    kept = sorted((pair for pair in pairs if pair[1].kept), key=lambda pair: -pair[1].effect)
    dropped = sorted((p for p in pairs if not p[1].kept), key=lambda p: -(p[1].nats or -1e300))
    rows = [["input", "verdict", "effect", "nats at stake", "restarts", "noise", "stand-ins"]]
    for name, row in kept + dropped[:_MOST_DROPPED]:
        drives = (
            ""
            if row.noise_nats is None
            else f"×{row.noise_factor:.1f} ({row.noise_nats:+.1f} nats)"
        )
        nats = "not tried" if row.nats is None else f"{row.nats:+.1f}"
        verdict = (
            "dropped" if not row.kept else "stays" if row.effect or not drives else "noise only"
        )
        rows.append(
            [name, verdict, f"{row.effect:.3g}", nats, f"{row.restarts:.0%}", drives, row.stand_ins]
        )
    used = [at for at in range(len(rows[0])) if at < 5 or any(row[at] for row in rows[1:])]
    return [[row[at] for at in used] for row in rows]


def notes(fitted: Fitted) -> list[str]:
    more = len(fitted.names) - len(fitted.kept) - _MOST_DROPPED
    reasons: dict[str, list[str]] = {}
    for name, reason in fitted.schema.aside.items():
        reasons.setdefault(reason, []).append(repr(name))
    aside = [f"Set aside ({reason}): {listed(names, 12)}." for reason, names in reasons.items()]
    return [f"{more:,} more inputs were dropped."] * (more > 0) + aside + list(fitted.notes)


def as_text(fitted: Fitted) -> Text:
    rows = [[printable(cell) for cell in row] for row in input_rows(fitted)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = [
        "  ".join(
            cell.rjust(width) if 2 <= at <= 4 else cell.ljust(width)
            for at, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]
    head = [f"{name:<10} {printable(value)}" for name, value in facts(fitted)]
    blocks = [head, table * (len(rows) > 1), [printable(note) for note in notes(fitted)]]
    return Text("\n\n".join("\n".join(block) for block in blocks if block))


def as_html(fitted: Fitted) -> str:
    def row(cells: Any, tag: str) -> str:
        return (
            "<tr>"
            + "".join(f"<{tag} style='text-align:left'>{escaped(c)}</{tag}>" for c in cells)
            + "</tr>"
        )

    header, *rows = input_rows(fitted)
    head = "".join(row(pair, "td") for pair in facts(fitted))
    body = row(header, "th") + "".join(row(cells, "td") for cells in rows)
    tail = "".join(f"<p>{escaped(note)}</p>" for note in notes(fitted))
    # The classes keep a notebook's MathJax away from dollar signs in names.
    return (
        "<div class='tex2jax_ignore "
        f"mathjax_ignore'><table>{head}</table><table>{body}</table>{tail}</div>"
    )


def escaped(text: str) -> str:
    return html.escape(printable(text))


def as_data(fitted: Fitted) -> dict[str, Any]:
    targets, structure = fitted.predictor.targets, fitted.best.structure
    logged_targets, logged_inputs = warped(fitted)
    return {
        "rows": fitted.rows,
        "targets": list(targets.names),
        "classes": list(targets.classes) or None,
        "start": fitted.start,
        "structure": str(structure),
        "kept_inputs": fitted.kept,
        "hidden_nodes": len(structure.hidden),
        "weights": structure.size,
        "prior": fitted.best.model.prior.name,
        "elbo": fitted.bound.total,
        "estimate": None if fitted.score.is_bound else fitted.score.total,
        "noise": fitted.best.model.likelihood.name,
        "noise_sd": None if targets.classes else noise_sd(fitted).tolist(),
        "log_scale_targets": logged_targets,
        "log_scale_inputs": logged_inputs,
        "inputs": [
            {"name": n} | row._asdict()
            for n, row in zip(fitted.names, fitted.relevance, strict=True)
        ],
        "set_aside": fitted.schema.aside,
        "stopped_early": fitted.stopped_early,
        "notes": list(fitted.notes),
    }
