"""What to add to a network: inputs that the residual calls for, and new nodes."""

from itertools import accumulate

import torch
from torch import Tensor

from nrd_pyro.core.graph import Node
from nrd_pyro.likelihoods.values import Terms
from nrd_pyro.nrd.moves.screening import dependence, linear_dependence, strongest
from nrd_pyro.nrd.posterior import Posterior
from nrd_pyro.nrd.structure import Structure
from nrd_pyro.nrd.sweep.families import objective_for
from nrd_pyro.nrd.sweep.rows import Batch, Rows, narrowing

# A step costs the square of the number of weights, so a wide table starts from an active set.
ACTIVE_COLUMNS = 24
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
    ends = accumulate(1 if id in structure.linear else structure.widths[id] for id in ranked)
    return [id for id, end in zip(ranked, ends, strict=True) if end <= 40 or id == ranked[0]]


def residuals(posterior: Posterior, rows: Rows) -> tuple[Batch, Terms]:
    batch = _screening_rows(rows)
    moments = objective_for(posterior).forward_pass(posterior)
    marginals = moments(narrowing(posterior.structure)(batch))
    if moments.likelihood.has_spread and marginals.spread_mean is None:
        marginals = marginals._replace(
            spread_mean=0 * marginals.mean, spread_variance=0 * marginals.mean
        )
    return batch, moments.likelihood.expectations.terms(
        batch.y, marginals, posterior.noise, moments.bound
    )


def absent_scores(structure: Structure, batch: Batch, terms: Terms) -> tuple[Tensor, Tensor | None]:
    """How much the mean, and the spread if it may vary, seem to need each input."""
    if not structure.widths:
        return batch.weight[:0], None
    scores = dependence(structure, structure.inputs, batch.x, terms.gradient, batch.weight)
    if terms.spread_gradient is None:
        return scores, None
    return scores, linear_dependence(structure, batch.x, terms.spread_gradient, batch.weight)


def fresh_nodes(structure: Structure, count: int) -> list[Node]:
    first = max(structure.hidden, default=-1) + 1
    return [Node("hidden", first + number) for number in range(count)]


def readmitted(structure: Structure, batch: Batch, terms: Terms) -> list[Node]:
    """The absent inputs that most deserve another trial, for the mean and for the spread."""
    added = []
    for_mean, for_spread = absent_scores(structure, batch, terms)
    for kind, kept, scores, fewest in [
        ("input", structure.inputs, for_mean, 2),
        ("spread", structure.spread, for_spread, 0),
    ]:
        absent = sorted(set(range(len(structure.widths))) - set(kept))
        if kind == "spread":
            absent = sorted(set(absent) - {*structure.linear, *structure.constrained})
        if scores is not None:
            ranked = strongest(scores, absent, fewest, max(6, len(kept)))
            added += [Node(kind, id) for id in _within(structure, ranked)]
    return added


def affordable(structure: Structure, nodes: int, weights: int = 200) -> int:
    """Up to `nodes`, but fewer where each node needs many weights."""
    return max(1, min(nodes, weights // (structure.shapes[0][1] + structure.outputs)))
