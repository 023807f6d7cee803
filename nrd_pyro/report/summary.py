"""A fitted model in words and as plain data: the answer first, and the evidence last."""

from typing import Any

import numpy as np

from nrd_pyro.predict.answers import kept_as, remembered
from nrd_pyro.predict.diagnostics import poor_mixing
from nrd_pyro.predict.fitted import Fitted
from nrd_pyro.report.average_effects import usual_effects
from nrd_pyro.report.effects import joint_importances, outcomes, tied_sets
from nrd_pyro.report.findings import (
    closeness,
    each_of,
    events_and_censored,
    held_out,
    held_out_words,
    mixing,
    noise_sd,
    poor_summary,
    warped,
)
from nrd_pyro.report.interactions import additive_share, interactions
from nrd_pyro.report.languages import one_line
from nrd_pyro.report.opening import FAR_BEHIND, opening
from nrd_pyro.report.population import population_of
from nrd_pyro.report.text import Block, Facts, Grid, Paragraph, figure
from nrd_pyro.tables.errors import listed
from nrd_pyro.tables.schema import NO_LEVEL

_MOST_INPUTS = 15
_MOST_LEVELS = 5
_MOST_CLASSES = 4
_LINE_NUMBERS = 6
_LINE_LENGTH = 88
_RATIOS = {"odds": "odds ratio", "rate": "rate ratio", "time": "hazard ratio", "mean": "ratio"}


def _target(fitted: Fitted) -> list[tuple[str, str]]:
    predictor = fitted.predictor
    targets = predictor.targets
    lines = [("Target", f"{', '.join(targets.names)}, from {fitted.unweighted_rows:,} rows")]
    if ranks := getattr(predictor.likelihood, "ranks", None):
        lines.append(
            (
                "Ratings",
                listed((targets.classes[at] for at in np.argsort(ranks)), 12) + " (lowest first)",
            )
        )
    elif targets.classes:
        lines.append(("Classes", listed(targets.classes, 12)))
    lines.append(("Held out", held_out_words(fitted)))
    if counts := events_and_censored(fitted):
        lines.append(("Times", "{:,} events, and {:,} censored rows".format(*counts)))
    return lines


def _direction(row: Any, has_sign: bool) -> str:
    if row.direction not in ("up", "down"):
        return "" if row.direction == "variance" else str(row.direction)
    if has_sign and NO_LEVEL not in row.change:
        return f"{row.direction}, as constrained"
    if row.lower <= 0 <= row.upper:
        return f"{row.direction}, by the ratio"
    sureness = "over 99%" if row.probability > 0.99 else f"{row.probability:.0%}"
    return f"{row.direction}, {sureness} sure"


@remembered
def shown_inputs(fitted: Fitted) -> list[int]:
    """The largest, and every kept one for which there is room."""
    ranked = np.argsort(-joint_importances(fitted), kind="stable").tolist()
    return [
        id for rank, id in enumerate(ranked) if rank < _MOST_INPUTS or fitted.relevance[id].kept
    ][: 2 * _MOST_INPUTS]


def _outcome(fitted: Fitted) -> str:
    targets = fitted.predictor.targets
    if len(outcomes(fitted)) > 1:
        return "effect"
    return (
        f"effect on P({targets.classes[1]})" if targets.classes else f"effect on {targets.names[0]}"
    )


def _ratio_cell(row: Any, name: str) -> str:
    ratio, lower, upper = (getattr(row, name + end, np.nan) for end in ("", "_lower", "_upper"))
    return "" if np.isnan(ratio) else f"{figure(ratio)} ({figure(lower)} to {figure(upper)})"


def _count_cell(row: Any) -> str:
    if np.isnan(row.count):
        return ""
    overlap = f", overlap {row.share:.0%}" if row.share < 1 else ""
    return f"{row.count:,.0f} vs {row.reference_count:,.0f}{overlap}"


@remembered
def _inputs(fitted: Fitted, shared: bool) -> Grid:
    kind = fitted.predictor.likelihood.wording.ratio
    ratio = "hazard_ratio" if kind == "time" else "ratio"
    several = len(outcomes(fitted)) > 1
    lines = []
    for id in shown_inputs(fitted):
        table = usual_effects(fitted, [id], _MOST_LEVELS, shared)
        if len(outcomes(fitted)) > _MOST_CLASSES:
            table = table.iloc[np.sort(np.argsort(-table["estimate"].abs().to_numpy())[:2])]
        for number, row in enumerate(table.itertuples()):
            cells = ["" if number else fitted.names[id]]
            cells += [row.change, *[row.target] * several]
            cells.append(figure(row.estimate, "" if row.direction == "variance" else "+"))
            cells.append(f"{figure(row.lower)} to {figure(row.upper)}")
            cells += [_ratio_cell(row, ratio)] * bool(kind)
            lines.append([*cells, _direction(row, bool(fitted.signs[id])), _count_cell(row)])
    header = ["input", "change", *["on"] * several, _outcome(fitted), "95% interval"]
    header += [_RATIOS[kind], "direction"] if kind else ["direction"]
    header += ["rows"] if any(line[-1] for line in lines) else []
    lines = [line[: len(header)] for line in lines]
    words = ("input", "change", "on", "direction", "rows")
    return Grid(header, lines, [at for at, name in enumerate(header) if name not in words])


@kept_as("has_gaps")
def lacks_kept_inputs(fitted: Fitted) -> bool:
    rows = population_of(fitted)
    return any(not rows.is_known(id).all() for id in fitted.best.structure.inputs)


def _legend(fitted: Fitted) -> list[tuple[str, str]]:
    if not fitted.names:
        return []
    said = usual_effects(fitted, []).attrs
    mean = f"mean time up to {said['horizon']:g}" if "horizon" in said else "mean"
    lines = [("Effect", f"the average change in the {mean}, over {said['averaged_over']}")]
    if lacks_kept_inputs(fitted):
        lines.append(("", "each leaves out the rows that lack its input or a likely confounder"))
    for members in tied_sets(fitted)[:3]:
        names = listed((fitted.names[id] for id in members), 6)
        lines.append(("Tied", f"{names} determine each other, so their importance is a joint one"))
    if fitted.predictor.likelihood.wording.ratio:
        lines.append(("Ratio", "for a subject whose other inputs stay as they are"))
    return lines


def _terms(inputs: Grid) -> list[tuple[str, str]]:
    """What the table's own words mean, for those that it uses."""
    meanings = {
        "overlap": "the share of rows in which both levels occur; the effect is for those alone",
        "both ways": "the input raises the prediction in some rows, and lowers it in others",
    }
    cells = [cell for row in inputs.rows for cell in row[2:]]
    return [
        (word.capitalize(), meaning)
        for word, meaning in meanings.items()
        if any(word in c for c in cells)
    ]


def _together(fitted: Fitted) -> list[tuple[str, str]]:
    if len(fitted.names) < 2 or (len(fitted.kept) < 2 and not poor_summary(fitted)):
        return []
    if (additive := additive_share(fitted)) is None:
        return []
    table = interactions(fitted, 0.95).query("clear").drop_duplicates(["first", "second"])
    pairs = listed((f"{row.first} with {row.second}" for row in table.itertuples()), 3)
    return [
        (
            "Together",
            f"{pairs or 'no clear pair'}; {additive:.0%} of the fit needs no interaction",
        )
    ]


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def formula_cost(fitted: Fitted) -> str:
    words = _counted(fitted.formula_size, "fitted number")
    if (extra := fitted.formula_extra_error) is None:
        return words
    cost = f"about {abs(extra):.0%} {'less' if extra < 0 else 'more'} error"
    return f"{words}, for {cost} than the whole model"


def _formula(fitted: Fitted) -> list[tuple[str, str]]:
    """Its cost, and the formula itself if that fits on a line."""
    is_short = fitted.law or (
        fitted.formula_size <= _LINE_NUMBERS and not fitted.best.structure.hidden
    )
    text = one_line(fitted) if is_short else ""
    lines = [text] if 0 < len(text) <= _LINE_LENGTH and "; " not in text else []
    lines.append(formula_cost(fitted))
    if (fitted.formula_extra_error or 0) > FAR_BEHIND:
        lines.append("the formula is far behind the whole model, so predict with the model itself")
    if fitted.law and len(fitted.laws) > 1:
        rivals = _counted(len(fitted.laws) - 1, "close rival")
        lines.append(
            f"its form has a probability of {fitted.law.probability:.0%}; path_ has {rivals}"
        )
    return [("" if number else "Formula", line) for number, line in enumerate(lines)]


def _reads(fitted: Fitted) -> list[tuple[str, str]]:
    """The inputs that the formula has."""
    structure = fitted.best.structure
    if fitted.law:
        return [("Keeps", listed(fitted.kept, 20))]
    if caution := poor_summary(fitted):
        return [("", caution)]
    for_mean = [fitted.names[id] for id in structure.read if id in structure.inputs]
    for_noise = [name for name in fitted.kept if name not in for_mean]
    keeps = listed(for_mean, 20) or "no input"
    if for_noise:
        keeps += f"; {listed(for_noise, 8)} only for the size of the noise"
    return [("Keeps", keeps)]


def _noise(fitted: Fitted) -> list[tuple[str, str]]:
    best = fitted.best
    likelihood = best.model.likelihood
    words = likelihood.wording.described(
        likelihood.name, likelihood.expectations.latents(best.noise)
    )
    if fitted.predictor.targets.classes:
        lines = [("Likelihood", words)]
    else:
        lines = [("Noise", f"{words}; typical size {each_of(noise_sd(fitted))}")]
    if logged := [name for names in warped(fitted) for name in names]:
        lines.append(("Log scale", listed(logged, 12)))
    return lines


def _draws(fitted: Fitted) -> list[tuple[str, str]]:
    chains = mixing(fitted)
    if chains is None:
        return []
    agreement = (
        f"; R-hat {chains.r_hat:.2f}, where 1 means that the chains agree"
        if np.isfinite(chains.r_hat)
        else ""
    )
    return [
        (
            "Sampling",
            f"{chains.effective_draws:.0f} effective, or independent, draws{agreement}",
        ),
        ("", "that is for the prediction at a typical row, and not for the noise or any precision"),
        *(("", words) for words in poor_mixing(chains)),
    ]


def _importances(fitted: Fitted) -> list[tuple[str, str]]:
    each = (
        f"{fitted.names[id]} {figure(joint_importances(fitted)[id])}" for id in shown_inputs(fitted)
    )
    meaning = "the sd of each input's part in the prediction"
    return [("Importance", f"{listed(each, 12)} ({meaning})")] if fitted.names else []


def _networks(fitted: Fitted) -> list[tuple[str, str]]:
    network = fitted.predictor.network
    structure = fitted.best.structure
    inputs = _counted(len(structure.inputs), "input")
    nodes = _counted(len(structure.hidden), "hidden node")
    beaten = ", which the law beats" if fitted.law else ""
    lines = [
        ("Structure", f"{structure}: the small network has {inputs} and {nodes}{beaten}"),
        ("Search", f"from {fitted.start} to {fitted.evidence.structure}, before any copy was made"),
        ("Prior", f"{fitted.best.model.prior.name}, which says how the weights share precisions"),
    ]
    if network.structure == fitted.best.structure:
        return lines
    lines.append(
        (
            "Wide",
            "the whole model, which predicts and drops no input, is "
            + fitted.predictor.described(),
        )
    )
    if fitted.kept and (share := closeness(fitted)) is not None:
        lines.append(("", f"the small network gives {share:.0%} of their variance"))
    return lines


def sets_of_stand_ins(fitted: Fitted) -> list[str]:
    """Each set of inputs that could do one job, with its probability."""
    sets = {row.one_of: row.set_probability for row in fitted.relevance if row.one_of}
    return [f"{names}: {chance:.0%}" for names, chance in sets.items()]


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
    stand_ins = listed((f"{n}: {r.stand_ins}" for n, r in pairs if r.kept and r.stand_ins), 4)
    stakes = listed((f"{name} {row.nats:+.1f}" for name, row in staked), 12)
    estimate = "" if fitted.estimate is None else f"{fitted.estimate:.1f} nats"
    bound = f"{fitted.bound.total:.1f} nats" if fitted.bound else ""
    likely = sorted(
        (pair for pair in pairs if pair[1].probability is not None),
        key=lambda pair: -(pair[1].probability or 0),
    )
    lines = [
        (
            "Matters",
            listed((f"{n} {r.probability:.0%}" for n, r in likely), 12),
            "the probability of that",
        ),
        ("One of", "; ".join(sets_of_stand_ins(fitted)), "the chance that one of them matters"),
        ("Stand-ins", stand_ins, "dropped inputs that follow a kept one, with the correlation"),
        ("Noise by", listed(drivers), "how many times the noise grows across each"),
        (
            "At stake",
            stakes and f"{stakes} nats",
            "the log evidence lost without each, in natural units; under 3 is a close call",
        ),
        ("Bound", bound, "the ELBO: the log evidence is at least this"),
        ("Estimate", estimate, "as the search compares; it is no bound"),
    ]
    return Facts([(name, f"{words} ({meaning})") for name, words, meaning in lines if words])


def notes(fitted: Fitted) -> list[str]:
    reasons: dict[str, list[str]] = {}
    for name, reason in fitted.schema.aside.items():
        reasons.setdefault(reason, []).append(repr(name))
    return [
        *(f"Set aside ({why}): {listed(names, 12)}." for why, names in reasons.items()),
        *(note.text for note in fitted.notes),
    ]


def answer(fitted: Fitted, shared: bool = False) -> list[Block]:
    """One that is `shared` gives away no subject and no single row."""
    more = len(fitted.names) - len(shown_inputs(fitted))
    rest = [("Also", f"{more:,} smaller inputs; `nrd effects` lists all")] if more else []
    inputs = _inputs(fitted, shared)
    facts = [*_legend(fitted), *_terms(inputs), *rest, *_together(fitted), *_target(fitted)]
    return [Paragraph(opening(fitted, shared)), inputs, Facts(facts)]


def details(fitted: Fitted) -> Facts:
    """What only a Bayesian needs."""
    fit = [*_importances(fitted), *_networks(fitted), *_noise(fitted), *_draws(fitted)]
    return Facts([*fit, *_evidence(fitted).lines])


def blocks(fitted: Fitted, with_details: bool) -> list[Block]:
    usual = [*answer(fitted), Facts([*_formula(fitted), *_reads(fitted)]), notes(fitted)]
    return [*usual, details(fitted)] if with_details else usual


def as_data(fitted: Fitted) -> dict[str, Any]:
    targets = fitted.predictor.targets
    structure = fitted.best.structure
    logged_targets, logged_inputs = warped(fitted)
    chains = mixing(fitted)
    inputs = zip(fitted.names, joint_importances(fitted).tolist(), fitted.relevance, strict=True)
    return {
        "rows": fitted.unweighted_rows,
        "targets": list(targets.names),
        "classes": list(targets.classes) or None,
        "held_out": held_out(fitted),
        "start": fitted.start,
        "structure": str(structure),
        "kept_inputs": fitted.kept,
        "hidden_nodes": len(structure.hidden),
        "weights": fitted.formula_size,
        "prior": fitted.best.model.prior.name,
        "extra_error": fitted.formula_extra_error,
        "elbo": fitted.bound and fitted.bound.total,
        "estimate": fitted.estimate,
        "r_hat": chains.r_hat if chains and np.isfinite(chains.r_hat) else None,
        "effective_draws": chains and chains.effective_draws,
        "noise": fitted.best.model.likelihood.name,
        "likelihood": fitted.predictor.likelihood.name,
        "noise_sd": None if targets.classes else noise_sd(fitted).tolist(),
        "log_scale_targets": logged_targets,
        "log_scale_inputs": logged_inputs,
        "inputs": [{"name": name, "effect": size} | row._asdict() for name, size, row in inputs],
        "set_aside": fitted.schema.aside,
        "stopped_early": fitted.stopped_early,
        "caution": poor_summary(fitted),
        "notes": [note.text for note in fitted.notes],
    }
