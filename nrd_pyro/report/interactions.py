"""Pairs of inputs that act together, and how much of a fit needs none."""

from itertools import combinations

import numpy as np
import pandas as pd

from nrd_pyro.core.arguments import tails
from nrd_pyro.predict.answers import kept_as, remembered
from nrd_pyro.predict.fitted import Fitted
from nrd_pyro.report.effects import joint_importances, outcomes, quantiles_of
from nrd_pyro.report.probe import Probe, probe

_ROWS_AND_DRAWS = 400, 120
_MOST_INPUTS = 8
# A pair is claimed if all but a few of the draws give it this share of the fit's sd. The draws
# may blend two networks, so they are counted, and not summed up by a mean and an sd.
_LEAST_SHARE = 0.1
_DISSENTING_DRAWS = 0.05
# Knots in each input's curve. Too few would pass a wiggle off as an interaction.
_KNOTS = 6, 24


def _largest(fitted: Fitted, most: int) -> list[int]:
    return np.argsort(-joint_importances(fitted), kind="stable")[:most].tolist()


def _strengths(seen: Probe, twist: np.ndarray) -> np.ndarray:
    """Each draw's second differences, along their mean in the other half of the draws.

    A draw's own root mean square could never be zero. This is as often negative as positive when
    there is no interaction, and is otherwise the sd of the pair's joint contribution.
    """
    halves = np.array_split(twist / (unit := np.abs(twist).max() or 1.0), 2)
    strengths = []
    for one, other in (halves, halves[::-1]):
        pattern = other.mean(0)
        strengths.append((one * pattern) @ seen.share / (seen.rms(pattern) + 1e-300))
    return np.asarray(unit * np.concatenate(strengths) / 2)


def _is_clear(strengths: np.ndarray, spread: np.ndarray) -> np.ndarray:
    share = strengths / (spread + 1e-300)
    return np.asarray(np.quantile(share, _DISSENTING_DRAWS, axis=0) > _LEAST_SHARE)


@kept_as("interactions", lambda columns: pd.DataFrame(columns).astype({"clear": bool}))
@remembered
def interactions(fitted: Fitted, coverage: float) -> pd.DataFrame:
    """A pair is `clear` only if it is so in the user's units and on the network's own scale."""
    seen = probe(fitted, *_ROWS_AND_DRAWS)
    rows = []
    levels = tails(coverage)
    # Inputs that determine each other move as one, so the first stands for them all.
    firsts = dict.fromkeys(seen.set_of(id)[0] for id in _largest(fitted, len(fitted.names)))
    ids = sorted(list(firsts)[:_MOST_INPUTS])
    base = seen.respond(seen.x)
    moved = {id: seen.respond(seen.shuffled(id)) for id in ids}
    for first, second in combinations(ids, 2):
        both = seen.respond(seen.shuffled(second, seen.shuffled(first)))
        corners = zip(base, moved[first], moved[second], both, strict=True)
        shown, on_own_scale = (_strengths(seen, a - b - c + d) for a, b, c, d in corners)
        clear = _is_clear(shown, seen.sd(base.mean.mean(0)))
        clear &= _is_clear(on_own_scale, seen.sd(base.output.mean(0))).any()
        for at, name in outcomes(fitted).items():
            figures = np.maximum(0, [shown[:, at].mean(), *quantiles_of(shown[:, at], levels)])
            rows.append([fitted.names[first], fitted.names[second], name, *figures, clear[at]])
    table = pd.DataFrame(
        rows, columns=["first", "second", "target", "strength", "lower", "upper", "clear"]
    )
    return table.astype({"clear": bool}).sort_values("strength", ascending=False, ignore_index=True)


@kept_as("additive", float)
@remembered
def additive_share(fitted: Fitted) -> float:
    """The adjusted R² of a sum of one curve for each input, fitted to the network's outputs."""
    seen = probe(fitted, 2000, 40)
    outputs = seen.respond(seen.x).output.mean(0)
    parts = [np.ones((len(seen.x), 1))]
    count = int(np.clip(len(seen.x) // (4 * min(len(fitted.names), 2 * _MOST_INPUTS) + 1), *_KNOTS))
    for rank, id in enumerate(_largest(fitted, len(seen.x))):
        x = seen.x[:, seen.columns(id)]
        if rank < 2 * _MOST_INPUTS and x.shape[1] <= 2:
            knots = np.unique(np.quantile(x[:, 0], np.linspace(0, 1, count + 2)[1:-1]))
            x = np.column_stack([x, (x[:, :1] - knots).clip(min=0)])
        if sum(part.shape[1] for part in parts) + x.shape[1] > 0.7 * len(x):
            break
        parts.append(x)
    design = np.hstack(parts)
    root = np.sqrt(seen.share)[:, None]
    solved, _, rank, _ = np.linalg.lstsq(design * root, outputs.T * root, rcond=None)
    left = (
        np.sum(seen.rms(outputs - (design @ solved).T) ** 2)
        * len(design)
        / max(1, len(design) - rank)
    )
    return float(np.clip(1 - left / (np.sum(seen.sd(outputs) ** 2) + 1e-12), 0, 1))
