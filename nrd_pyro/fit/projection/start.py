"""The dense network that a path starts from, with nodes picked to suit the wide one's outputs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from nrd_pyro.fit.projection.teacher import Teacher
from nrd_pyro.nrd.activation import activation
from nrd_pyro.nrd.model import Network
from nrd_pyro.nrd.posterior import Posterior, shared_places
from nrd_pyro.nrd.structure import Structure
from nrd_pyro.tables.encoding import on_grid

# So many of the steepest columns feed the nodes. The others have skip weights alone.
_FED_COLUMNS = 24
_MOST_NODES = 24
_PICKING_ROWS = 1000
# Past this a logit is a certainty, whose size says nothing.
_MOST_LOGIT = 6.0
# The candidate nodes. Some lie along one column, at these quantiles and slopes. The others are
# random, and mix about so many columns. With random nodes alone, long tables' formulas are worse.
_SIGMOID_PLACES = (0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95)
_SIGMOID_SLOPES = (1.5, 5.0)
_RANDOM_NODES = 150
_MIXED_COLUMNS = 4
_MIXED_SLOPES = (0.7, 2.0)


def dense_structure(
    teacher: Teacher, searched: Structure, inputs: Sequence[int], weights: int
) -> Structure:
    """Of about so many weights, with the searched network's nodes first."""
    steepness = {id: np.linalg.norm(teacher.slopes[searched.columns([id])]) for id in inputs}
    ranked = sorted(inputs, key=lambda id: (id not in searched.fed, -steepness[id]))
    ends = np.cumsum([searched.widths[id] for id in ranked])
    room = max(_FED_COLUMNS, len(searched.columns(searched.fed)) * bool(searched.hidden))
    linear = {id for id, end in zip(ranked, ends, strict=True) if end > room}
    structure = Structure(
        searched.widths,
        tuple(sorted(inputs)),
        (),
        searched.outputs,
        searched.skip or not searched.hidden or not set(inputs) <= set(searched.fed),
        direct=tuple(id for id in searched.direct if id in inputs),
        linear=tuple(sorted(linear & set(inputs))),
        signs=searched.signs,
    )
    columns = len(structure.columns(structure.fed))
    nodes = min(_MOST_NODES, weights // (columns + 1 + structure.outputs)) if columns else 0
    first_new = max(searched.hidden, default=-1) + 1
    new = range(first_new, first_new + nodes - len(searched.hidden))
    return replace(structure, hidden=(*searched.hidden, *new) if columns else ())


def _candidates(
    x: np.ndarray, slopes: np.ndarray, signs: np.ndarray | int, rng: np.random.Generator
) -> np.ndarray:
    """Nodes × (columns, then a bias). Each is a direction, and a point through which it bends."""
    columns = x.shape[1]
    along_one = np.repeat(np.eye(columns), len(_SIGMOID_PLACES), 0)
    places = np.tile(np.quantile(x, _SIGMOID_PLACES, axis=0), (columns, 1))

    steepness = (slopes + 1e-9) / (slopes + 1e-9).max()
    mixed = rng.standard_normal((_RANDOM_NODES, columns)) * steepness**0.5
    mixed *= rng.random(mixed.shape) < _MIXED_COLUMNS / columns
    mixed *= rng.uniform(*_MIXED_SLOPES, (len(mixed), 1)) / ((x @ mixed.T).std(0)[:, None] + 1e-9)
    rows = x[rng.integers(len(x), size=len(mixed))]

    directions = np.vstack([*(slope * along_one for slope in _SIGMOID_SLOPES), mixed])
    directions[signs * directions < 0] *= -1
    through = np.vstack([*(places for _ in _SIGMOID_SLOPES), rows])
    return np.column_stack([directions, -(directions * through).sum(1)])


def _forward_selection(
    known: np.ndarray, candidates: np.ndarray, y: np.ndarray, count: int
) -> list[int]:
    """The columns of `candidates` that in turn explain most of y, beside those `known`."""
    basis = np.linalg.qr(known)[0]
    free = candidates - basis @ (basis.T @ candidates)
    gram = free.T @ free
    along = free.T @ y
    chosen = []
    for _ in range(count):
        # The floor passes over a node that is nearly a copy, and would need huge weights.
        lengths = gram.diagonal() + 1e-3 * len(y)
        best = int(((along**2).sum(1) / lengths).round(6).argmax())
        shares = gram[best] / (gram[best, best] + 1e-9)
        along = along - np.outer(shares, along[best])
        gram = gram - np.outer(shares, gram[best])
        chosen.append(best)
    return chosen


def _values(nodes: np.ndarray, x: np.ndarray) -> np.ndarray:
    return activation(torch.from_numpy(x @ nodes[:, :-1].T + nodes[:, -1])).numpy()


def _inherited(searched: Posterior, structure: Structure) -> np.ndarray:
    """The searched network's nodes, over this structure's columns and a bias."""
    table = np.zeros((len(searched.structure.hidden), sum(structure.widths) + 1))
    table[:, [*structure.columns(searched.structure.fed), -1]] = searched.layers.hidden.numpy()
    return table[: len(structure.hidden), [*structure.columns(structure.fed), -1]]


def first_student(
    teacher: Teacher, searched: Posterior, structure: Structure, rng: np.random.Generator
) -> Posterior:
    """A start for this structure, with its output weights from least squares or from the search."""
    spread_out = slice(None, None, max(1, len(teacher.x) // _PICKING_ROWS))
    x = teacher.x[spread_out]
    y = teacher.outputs[spread_out]
    if teacher.wide.targets.classes:
        y = (y - y.mean(1, keepdims=True) * (y.shape[1] > 1)).clip(-_MOST_LOGIT, _MOST_LOGIT)
    fed = structure.columns(structure.fed)
    direct = np.column_stack([x[:, structure.columns(structure.skipping)], np.ones(len(x))])
    nodes = _inherited(searched, structure)
    if lacking := len(structure.hidden) - len(nodes):
        signs = np.array(structure.signs)[fed] if structure.signs else 0
        candidates = _candidates(x[:, fed], teacher.slopes[fed], signs, rng)
        known = np.hstack([_values(nodes, x[:, fed]), direct])
        chosen = _forward_selection(known, _values(candidates, x[:, fed]), y, lacking)
        nodes = np.vstack([nodes, candidates[chosen]])
    features = np.hstack([_values(nodes, x[:, fed]), direct])
    ridge = 1e-4 * len(x) * np.eye(features.shape[1])
    into_outputs = np.linalg.solve(features.T @ features + ridge, features.T @ y).T
    model = Network(structure, searched.model.prior, teacher.likelihood)
    mean = structure.masked(torch.from_numpy(on_grid(np.append(nodes, into_outputs))))
    by_least_squares = replace(Posterior.initial(model, "joint", rng), mean=mean)
    if not teacher.wide.targets.classes:
        return by_least_squares
    # On the logits of many classes, that can be far worse than the search's own weights.
    inherited = mean.clone()
    inherited[nodes.size :] = 0
    here, there = shared_places(searched.structure.weights, structure.weights)
    inherited[there] = searched.mean[here]
    return min(by_least_squares, replace(by_least_squares, mean=inherited), key=teacher.extra_error)
