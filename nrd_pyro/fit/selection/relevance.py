"""The search's trials and verdicts, in terms that a person can weigh."""

from collections.abc import Sequence

import numpy as np

from nrd_pyro.core.graph import SKIP, Part, Weight
from nrd_pyro.nrd.posterior import Posterior
from nrd_pyro.nrd.structure import Structure
from nrd_pyro.predict.fitted import NodeRecord, Relevance
from nrd_pyro.predict.predictor import Predictor
from nrd_pyro.predict.sample import Sample
from nrd_pyro.search.trials import Move, Trial

_ROWS = 1000
_STAND_IN_CORRELATION = 0.7


def _part_name(part: Part, names: Sequence[str]) -> str:
    if isinstance(part, Weight):
        return f"{_part_name(part.source, names)} → {_part_name(part.target, names)}"
    if part.kind in ("input", "spread"):
        return names[part.id] + (" (noise)" if part.kind == "spread" else "")
    return "skip weights" if part == SKIP else str(part)


def named_moves(trials: Sequence[Trial], names: Sequence[str], jacobian: float) -> list[Move]:
    return [
        Move(
            trial.move,
            ", ".join(_part_name(part, names) for part in trial.parts),
            trial.gamma,
            trial.before + jacobian,
            trial.after + jacobian,
            *trial[-3:],
        )
        for trial in trials
    ]


def _noise_factors(best: Posterior, x: np.ndarray) -> dict[int, float]:
    """How many times the noise's sd grows across the middle 90% of each input that drives it."""
    factors = {}
    start = 0
    for id in best.structure.spread:
        columns = best.structure.columns([id])
        log_precision = best.layers.spread[:, start : start + len(columns)].numpy() @ x[columns]
        low, high = np.quantile(log_precision, [0.05, 0.95], axis=1)
        factors[id], start = float(np.exp((high - low).max() / 2)), start + len(columns)
    return factors


def _stand_ins(
    structure: Structure,
    x: np.ndarray,
    gaps: np.ndarray,
    kept: tuple[int, ...],
    names: Sequence[str],
) -> list[str]:
    """For each input, those across the verdict that it follows closely."""
    centred = x - x.mean(1, keepdims=True)
    # Two inputs that merely share their gaps do not stand in for each other.
    centred[gaps] = 0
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
        ", ".join(f"{names[id]} ({r:.2f})" for r, id in sorted(correlated, reverse=True)[:3])
        for correlated in links
    ]


def relevances(
    predictor: Predictor,
    committee: Sequence[Posterior],
    sample: Sample,
    names: Sequence[str],
) -> tuple[Relevance, ...]:
    """`sample` is training rows in random order."""
    codes = sample.codes[:_ROWS]
    best = committee[0].structure
    x = predictor.encoder.for_training(codes)
    kept = best.read
    factors = _noise_factors(committee[0], x)
    stand_ins = _stand_ins(best, x, predictor.encoder.marks_gaps, kept, names)
    return tuple(
        Relevance(
            kept=id in kept,
            nats=None,
            restarts=float(np.mean([id in member.structure.read for member in committee])),
            stand_ins=stand_ins[id],
            noise_factor=factors.get(id, 1.0),
            noise_nats=None,
        )
        for id in range(len(names))
    )


def node_records(posterior: Posterior) -> tuple[NodeRecord, ...]:
    """Each input's and hidden node's precision and γ.

    Under a prior that gives a node no precision of its own, it is that of its weights.
    """
    structure = posterior.structure
    by_key = dict(zip(posterior.model.tying.keys, posterior.precisions.tolist(), strict=True))
    records = []
    for node in structure.nodes:
        if node.kind in ("input", "hidden") and (places := structure.places[node]):
            of_weights = float(posterior.prior_precision[places].log().mean().exp())
            gamma = float(posterior.determined[places].sum())
            records.append(NodeRecord(*node, by_key.get(node, of_weights), gamma))
    return tuple(records)
