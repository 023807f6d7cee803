"""The default search: prune, then add nodes and let inputs back, until that stops paying."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from nrd_pyro.inference.elbo import objective_for
from nrd_pyro.inference.fit import Fit
from nrd_pyro.inference.posterior import Posterior
from nrd_pyro.inference.rows import Batch, Rows, narrowing
from nrd_pyro.model.structure import SKIP, Node, Structure
from nrd_pyro.selection.pruning import prune, try_empty
from nrd_pyro.selection.screening import dependence, linear_dependence, strongest
from nrd_pyro.selection.trials import Bench
from nrd_pyro.tune import T

# A step costs the square of the number of weights, so a wide table starts from an active set.
ACTIVE_COLUMNS = 24
MOST_WEIGHTS = 1500
_SCREENING_BATCHES = 4


def _screening_rows(rows: Rows) -> Batch:
    pieces = zip(*(batch[:3] for batch in rows.batches[:_SCREENING_BATCHES]), strict=True)
    x, y, weight = (torch.cat(piece, -1) for piece in pieces)
    return Batch(x, y, weight)


def active_inputs(structure: Structure, rows: Rows) -> tuple[int, ...]:
    """All inputs of a narrow table. Of a wide one, those on which the target depends most."""
    if sum(structure.widths) <= min(ACTIVE_COLUMNS, max(4, rows.count / 3)):
        return structure.inputs
    batch = _screening_rows(rows)
    scores = dependence(structure, (), batch.x, batch.y, batch.weight)
    least = int(min(10, max(2, rows.count / 8)))
    return tuple(
        sorted(_within(structure, strongest(scores, list(structure.inputs), least, 2 * least)))
    )


def _within(structure: Structure, ranked: list[int]) -> list[int]:
    """Hold back categories of many levels, past the first, for a later round."""
    ends = torch.tensor([structure.widths[id] for id in ranked]).cumsum(0).tolist()
    return [id for id, end in zip(ranked, ends, strict=True) if end <= 40 or id == ranked[0]]


def absent_scores(posterior: Posterior, rows: Rows) -> tuple[Tensor, Tensor | None]:
    """How much the mean, and the spread if it may vary, seem to need each input."""
    structure, batch = posterior.structure, _screening_rows(rows)
    believer, narrow = objective_for(posterior).believe(posterior), narrowing(structure)(batch)
    belief = believer(narrow)
    varying = posterior.model.likelihood.has_spread
    if varying and belief.spread_mean is None:
        belief = belief._replace(spread_mean=0 * belief.mean, spread_variance=0 * belief.mean)
    terms = believer.likelihood.terms(batch.y, belief, posterior.noise, believer.bound)
    scores = dependence(structure, structure.inputs, batch.x, terms.gradient, batch.weight)
    if terms.spread_gradient is None:
        return scores, None
    return scores, linear_dependence(structure, batch.x, terms.spread_gradient, batch.weight)


def _fresh_nodes(structure: Structure, count: int) -> list[Node]:
    first = max(structure.hidden, default=-1) + 1
    return [Node("hidden", first + number) for number in range(count)]


def readmitted(bench: Bench, posterior: Posterior, least: int = 2) -> list[Node]:
    """The absent inputs that most deserve another trial, for the mean and for the spread."""
    structure, added = posterior.structure, []
    for_mean, for_spread = absent_scores(posterior, bench.rows)
    for kind, kept, scores, fewest in [
        ("input", structure.inputs, for_mean, least),
        ("spread", structure.spread, for_spread, 0),
    ]:
        absent = sorted(set(range(len(structure.widths))) - set(kept))
        if scores is not None:
            ranked = strongest(scores, absent, fewest, max(6, len(kept)))
            added += [Node(kind, id) for id in _within(structure, ranked)]
    return added


def _enlarged(bench: Bench, fit: Fit, added: list[Node]) -> Fit:
    larger = fit.posterior.structure.with_nodes(added)
    if not added or larger.size > MOST_WEIGHTS or bench.watch.expired():
        return fit
    return bench.fit(bench.moved(fit.posterior, larger), T["grow_steps"], T["hold"], T["tol"])


def grow(bench: Bench, fit: Fit) -> Fit:
    """One round: add, refit, prune, and keep the result if it is better."""
    structure = fit.posterior.structure
    added = readmitted(bench, fit.posterior) if "inputs" in bench.prune else []
    if "hidden" in bench.prune:
        added += _fresh_nodes(structure, max(3, len(structure.hidden) // 2))
        added += [SKIP] * (bench.skip and not structure.skip and len(structure.hidden) < 3)
    trial = _enlarged(bench, fit, added)
    if trial is fit:
        return fit
    # The verdict waits for the pruning, since each idle new node costs a few nats.
    aside = replace(bench, trials=[], watch=replace(bench.watch, listener=None))
    trial = prune(aside, trial, patience=1)
    bench.work = aside.work
    return bench.judge("grow", added, fit, trial)


def widened(bench: Bench, fit: Fit) -> Fit:
    """With further nodes on the same inputs. Each is too weak to pay its price, but averages gain."""
    structure = fit.posterior.structure
    if not structure.inputs or "hidden" not in bench.prune or structure.cut:
        return fit
    count = max(T["wide"], round(math.sqrt(bench.rows.size) / 16))
    wider = _enlarged(bench, fit, _fresh_nodes(structure, count))
    learned = wider.posterior.determined.sum() - fit.posterior.determined.sum()
    return wider if learned > 2 and bench.merit(wider) > bench.merit(fit) - 10 * count else fit


def budget(rows: Rows) -> float:
    """The work that one search may spend on growth."""
    return T["budget"] * 700 * max(1.0, rows.size / 1000) ** 1.2


def grow_and_prune(bench: Bench, start: Posterior, effort: float = 1.0, fresh: bool = True) -> Fit:
    slow = 1 if start.family == "joint" else 2
    fit = bench.fit(start, slow * T["first_steps"], slow * T["first_hold"] * fresh, T["tol"])
    fit = try_empty(bench, prune(bench, fit, patience=2))
    failures, limit = 0, bench.work + effort * budget(bench.rows)
    while failures < T["fails"] and bench.work < limit and not bench.watch.expired():
        before, fit = fit, grow(bench, fit)
        same = str(fit.posterior.structure) == str(before.posterior.structure)
        failures = 0 if bench.merit(fit) > bench.merit(before) + 1 + 2 * same else failures + 1
    polished = bench.fit(fit.posterior, T["polish"], damping=fit.damping)
    return prune(bench, max(fit, polished, key=bench.merit), patience=2)
