"""What a committee says of each input, in terms that a person can weigh."""

from collections.abc import Sequence

import numpy as np

from nrd_pyro.model.structure import Node, Structure
from nrd_pyro.results.fitted import Relevance
from nrd_pyro.results.predictor import Predictor

_ROWS = 1000
_STAND_IN_CORRELATION = 0.7


def _effects(predictor: Predictor, codes: np.ndarray) -> dict[int, float]:
    """The root of half the mean squared change in the prediction when an input is shuffled.

    For an input that acts alone, that is the sd of its contribution.
    """
    predictor = predictor.only(0)
    base, effects = predictor.expected(codes), {}
    spreads = np.array([base.std(1) + 1e-300]).T if len(predictor.targets.scales) > 1 else 1.0
    for id in predictor.members[0].structure.inputs:
        shuffled = codes.copy()
        shuffled[:, id] = np.roll(codes[:, id], len(codes) // 2)
        change = (predictor.expected(shuffled) - base) / spreads
        size = np.abs(change).max() or 1.0
        effects[id] = float(size * np.sqrt(np.mean((change / size) ** 2) / 2))
    return effects


def _noise_factors(predictor: Predictor, x: np.ndarray) -> dict[int, float]:
    """How many times the noise's sd grows across the middle 90% of each input that drives it."""
    best, factors, start = predictor.members[0], {}, 0
    for id in best.structure.spread:
        columns = best.structure.columns([id])
        log_precision = best.layers.spread[:, start : start + len(columns)].numpy() @ x[columns]
        low, high = np.quantile(log_precision, [0.05, 0.95], axis=1)
        factors[id], start = float(np.exp((high - low).max() / 2)), start + len(columns)
    return factors


def _stand_ins(
    structure: Structure, x: np.ndarray, kept: list[int], names: Sequence[str]
) -> list[str]:
    """For each input, those across the verdict that it follows closely."""
    centred = x - x.mean(1, keepdims=True)
    unit = centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-12)
    starts = np.cumsum([0, *structure.widths])[:-1]
    links: list[list[tuple[float, int]]] = [[] for _ in names]
    # With few rows among many columns, high correlations arise by chance.
    least = max(
        _STAND_IN_CORRELATION,
        np.tanh(np.sqrt(2 * np.log(20 * len(names) + 1) / max(1, x.shape[1] - 3))),
    )
    for id in kept:
        strengths = np.maximum.reduceat(
            np.abs(unit[structure.columns([id])] @ unit.T).max(0), starts
        )
        for other in set(np.flatnonzero(strengths > least).tolist()) - set(kept):
            links[id].append((strengths[other], other))
            links[other].append((strengths[other], id))
    return [
        ", ".join(f"{names[id]} ({r:.2f})" for r, id in sorted(found, reverse=True)[:3])
        for found in links
    ]


def relevances(
    predictor: Predictor,
    codes: np.ndarray,
    names: Sequence[str],
    nats: dict[Node, float],
    restarts: Sequence[Structure],
) -> tuple[Relevance, ...]:
    """`codes` are training rows in random order."""
    codes, best = codes[:_ROWS], predictor.members[0].structure
    x, kept = predictor.encoder.for_training(codes), sorted({*best.inputs, *best.spread})
    effects, factors = _effects(predictor, codes), _noise_factors(predictor, x)
    stand_ins = _stand_ins(best, x, kept, names)
    return tuple(
        Relevance(
            kept=id in kept,
            effect=effects.get(id, 0.0),
            nats=nats.get(Node("input", id)),
            restarts=float(np.mean([id in s.inputs + s.spread for s in restarts])),
            stand_ins=stand_ins[id],
            noise_factor=factors.get(id, 1.0),
            noise_nats=nats.get(Node("spread", id)),
        )
        for id in range(len(names))
    )
