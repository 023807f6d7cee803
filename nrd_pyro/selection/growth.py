"""The default search: prune, then add nodes and let inputs back, until that stops paying."""

import math
from dataclasses import replace

from nrd_pyro.inference.fit import Fit
from nrd_pyro.inference.posterior import Posterior
from nrd_pyro.inference.rows import Rows
from nrd_pyro.model.structure import SKIP, Node
from nrd_pyro.selection.proposals import (
    affordable,
    fresh_nodes,
    readmitted,
    related,
    steps_along,
    untried_wave,
)
from nrd_pyro.selection.pruning import prune, try_empty
from nrd_pyro.selection.screening import (
    Wave,
)
from nrd_pyro.selection.trials import Bench

MOST_WEIGHTS = 1500
_FIRST_STEPS, _FIRST_HOLD = 25, 8
_GROWTH_STEPS, _GROWTH_HOLD = 18, 4
_LAST_STEPS = 12
_MOST_FAILURES = 2
_WIDENING = 6


def _enlarged(
    bench: Bench, fit: Fit, added: list[Node], wave: Wave | None = None, held: bool = False
) -> Fit:
    larger = fit.posterior.structure.with_nodes(added)
    if not added or larger.size > MOST_WEIGHTS or bench.watch.expired():
        return fit
    start = bench.moved(fit.posterior, larger)
    if held:
        return bench.fit(start, _FIRST_HOLD, _FIRST_HOLD)
    return bench.fit(steps_along(start, wave) if wave else start, _GROWTH_STEPS, _GROWTH_HOLD)


def grow(bench: Bench, fit: Fit) -> Fit:
    """One round: add, refit, prune, and keep the result if it is better."""
    structure = fit.posterior.structure
    added = readmitted(bench, fit.posterior) if "inputs" in bench.prune else []
    if "hidden" in bench.prune:
        count = max(3, len(structure.hidden) // 2)
        added += fresh_nodes(structure, affordable(structure.with_nodes(added), count))
        added += [SKIP] * (bench.skip and not structure.skip and len(structure.hidden) < 3)
    wave = untried_wave(bench, fit.posterior)
    if wave:
        added = [Node("input", wave.input), *fresh_nodes(structure, len(wave.places))]
    trial = _enlarged(bench, fit, added, wave)
    if trial is fit:
        return fit
    # The verdict waits for the pruning, since each idle new node costs a few nats.
    aside = replace(bench, trials=[], watch=replace(bench.watch, listener=None))
    trial = prune(aside, trial, patience=1)
    bench.work = aside.work
    return bench.judge("grow", added, fit, trial)


def widened(bench: Bench, fit: Fit) -> Fit:
    """With further nodes and related inputs, each too weak to pay its price. Averages gain."""
    structure = fit.posterior.structure
    if not structure.inputs or "hidden" not in bench.prune or structure.cut:
        return fit
    added = related(bench, structure) if "inputs" in bench.prune else []
    count = max(_WIDENING, round(math.sqrt(bench.rows.size) / 16))
    added += fresh_nodes(structure, affordable(structure.with_nodes(added), count))
    # Classes say little about each weight, so free precisions would switch the additions off again.
    wider = _enlarged(bench, fit, added, held=not fit.posterior.noise)
    learned = wider.posterior.determined.sum() - fit.posterior.determined.sum()
    return wider if learned > 1 and bench.merit(wider) > bench.merit(fit) - 10 * len(added) else fit


def budget(rows: Rows) -> float:
    """The work that one search may spend on growth."""
    return 700 * max(1.0, rows.size / 1000) ** 1.2


def grow_and_prune(bench: Bench, start: Posterior, effort: float = 1.0, fresh: bool = True) -> Fit:
    slow = 1 if start.family == "joint" else 2
    fit = bench.fit(start, slow * _FIRST_STEPS, slow * _FIRST_HOLD * fresh)
    if fresh:
        fit = try_empty(bench, prune(bench, fit, patience=2))
    failures, limit = 0, bench.work + effort * budget(bench.rows)
    while failures < _MOST_FAILURES and bench.work < limit and not bench.watch.expired():
        before, fit = fit, grow(bench, fit)
        same = str(fit.posterior.structure) == str(before.posterior.structure)
        failures = 0 if bench.merit(fit) > bench.merit(before) + 1 + 2 * same else failures + 1
    polished = bench.fit(fit.posterior, _LAST_STEPS, damping=fit.damping)
    return prune(bench, max(fit, polished, key=bench.merit), patience=1)
