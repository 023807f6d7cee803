"""Each input's nats at stake and probability, from the networks one step from the chosen one.

Each kept input holds a slot, which could instead be empty or be held by a stand-in. Further slots
are opened for dropped inputs. Within a slot the choices compete, as in SuSiE (Wang et al. 2020).
"""

from dataclasses import replace
from numbers import Real
from typing import NamedTuple

import numpy as np
from scipy import special

from nrd_pyro.core.graph import Node
from nrd_pyro.core.isolation import isolated
from nrd_pyro.fit.selection.restart import TableSearch, search_for
from nrd_pyro.fit.selection.single_effects import SingleEffects
from nrd_pyro.fit.settings import Settings, Stream
from nrd_pyro.fit.views import canonical, fitted_view
from nrd_pyro.nrd.sweep.optimiser import Fit
from nrd_pyro.predict.fitted import NEEDS_ROWS, Fitted
from nrd_pyro.search.schedule import Pace
from nrd_pyro.search.stakes import stakes
from nrd_pyro.search.watch import Watch

# Inputs compete for a slot if they are so correlated. Up to so many get a glance in a kept one's
# place, and the best few of those a whole trial.
_RIVAL_CORRELATION = 0.6
_MOST_RIVALS = 40
_GLANCE = Pace(1, hold=1)
_TRIED_RIVALS = 3
_MOST_SLOTS = 20
# A slot is opened if it is at least this likely to be filled.
_OPENING = 0.3
# A set is reported if one of it is this likely to matter. Its members hold this share of the slot.
_LIKELY = 0.5
_CREDIBLE = 0.99


class Slot(NamedTuple):
    """For each of the `inputs`, the chance that it fills the slot. The rest is that none does."""

    inputs: list[int]
    chances: np.ndarray

    @classmethod
    def of(cls, inputs: list[int], log_odds: list[float]) -> "Slot":
        """From each input's log odds against an empty slot."""
        return cls(inputs, special.softmax([*log_odds, 0.0])[:-1])

    def credible(self) -> "Slot":
        """Its likeliest inputs, as few as hold nearly all of its chance."""
        order = np.argsort(-self.chances, kind="stable")
        count = 1 + np.searchsorted(self.chances[order].cumsum(), _CREDIBLE * self.chances.sum())
        places = sorted(order[:count], key=lambda at: self.inputs[at])
        return Slot([self.inputs[at] for at in places], self.chances[places])


def _correlations(effects: SingleEffects, id: int) -> np.ndarray:
    """Of each input with this one: the strongest among their pairs of columns, with its sign."""
    products = effects.x[:, effects.owners == id].T @ effects.x / len(effects.x)
    by_column = products[np.abs(products).argmax(0), np.arange(products.shape[1])]
    starts = np.flatnonzero(np.diff(effects.owners, prepend=-1))
    highest = np.maximum.reduceat(by_column, starts)
    lowest = np.minimum.reduceat(by_column, starts)
    return np.where(highest > -lowest, highest, lowest)


def _swapped(search: TableSearch, fit: Fit, id: int, rival: int, sign: float) -> Fit:
    """A glance at a fit in which the rival starts with the input's weights."""
    old = fit.posterior
    structure = old.structure.without([Node("input", id)]).with_nodes([Node("input", rival)])
    if id in structure.linear:
        structure = replace(structure, linear=(*structure.linear, rival))
    start = search.space.moved(old, structure)
    values = dict(zip(old.structure.weights, old.mean.tolist(), strict=True))
    for place in structure.places[Node("input", rival)]:
        inherited = structure.weights[place]._replace(source=Node("input", id))
        start.mean[place] = sign * values.get(inherited, 0.0)
    return search.refit(Fit(start, damping=fit.damping), _GLANCE)


def _kept_slots(
    search: TableSearch, fit: Fit, effects: SingleEffects, nats: dict[int, float]
) -> list[Slot]:
    absent = fit.posterior.structure.absent
    slots = []
    for id, stake in nats.items():
        correlations = _correlations(effects, id)
        nearest = sorted(absent, key=lambda other: -abs(correlations[other]))[:_MOST_RIVALS]
        rivals = [other for other in nearest if abs(correlations[other]) > _RIVAL_CORRELATION]
        swaps = [_swapped(search, fit, id, r, float(np.sign(correlations[r]))) for r in rivals]
        for at in np.argsort([-search.merit(swap) for swap in swaps])[:_TRIED_RIVALS]:
            swaps[at] = search.refit(swaps[at], search.schedule.trial)
        gains = [search.merit(swap) - search.merit(fit) for swap in swaps]
        slots.append(Slot.of([id, *rivals], [stake + gain for gain in (0.0, *gains)]))
    return slots


def _further_slots(effects: SingleEffects, absent: list[int], filled: float) -> list[Slot]:
    """The prior odds of one more input are those of the search's own prior over sets."""
    count = int(effects.owners[-1]) + 1
    slots: list[Slot] = []
    while absent:
        log_odds = effects.log_factors() + np.log(min(1.0, (filled + 1) / max(1, count - filled)))
        best = max(absent, key=lambda id: log_odds[id])
        correlations = np.abs(_correlations(effects, best))
        rivals = [id for id in absent if id == best or correlations[id] > _RIVAL_CORRELATION]
        slot = Slot.of(rivals, log_odds[rivals].tolist())
        if slot.chances.sum() < _OPENING or len(slots) == _MOST_SLOTS:
            return slots + [Slot.of([id], [log_odds[id]]) for id in absent]
        slots.append(slot)
        filled += slot.chances.sum()
        effects.admit(best)
        absent = [id for id in absent if id != best]
    return slots


def with_probabilities(fitted: Fitted, settings: Settings) -> Fitted:
    """`fitted` has its stakes. An input that was held in the model has no probability."""
    is_done = any(row.probability is not None for row in fitted.relevance)
    if is_done or fitted.stopped_early or not fitted.has_rows or not fitted.names:
        return fitted
    view = fitted_view(fitted)
    structure = fitted.evidence.structure
    rows = fitted.relevance
    nats = {id: stake for id in structure.inputs if (stake := rows[id].nats) is not None}
    with isolated():
        search, fit = resumed(fitted, settings)
        effects = SingleEffects.of(fit.posterior, search.space.rows)
        slots = _kept_slots(search, fit, effects, nats)
        slots += _further_slots(effects, structure.absent, sum(s.chances.sum() for s in slots))
    idle = np.array([special.expit(-(row.noise_nats or -np.inf)) for row in rows])
    for slot in slots:
        idle[slot.inputs] *= 1 - slot.chances
    weighed = [
        row if id in view.fixed else row._replace(probability=float(1 - idle[id]))
        for id, row in enumerate(rows)
    ]
    for members, chances in (slot.credible() for slot in reversed(slots)):
        total = float(chances.sum())
        for id in members if len(members) > 1 and total > _LIKELY else ():
            names = ", ".join(fitted.names[member] for member in members)
            weighed[id] = weighed[id]._replace(one_of=names, set_probability=total)
    return fitted.with_cache(relevance=tuple(weighed))


def discoveries(fitted: Fitted, fdr: float) -> list[str]:
    """The largest set whose mean chance of being idle is at most `fdr`, and the inputs held in."""
    if not (isinstance(fdr, Real) and 0 < fdr < 1):
        raise ValueError(f"fdr must lie between 0 and 1, not {fdr!r}")
    chances = np.array([row.probability for row in fitted.relevance], float)
    is_fixed = np.isin(np.arange(len(chances)), fitted.evidence.structure.direct)
    if np.isnan(chances[~is_fixed]).any():
        raise ValueError(
            "A stopped fit has no probabilities" if fitted.stopped_early else NEEDS_ROWS
        )
    ranked = np.argsort(-chances)[: (~is_fixed).sum()]
    rates = np.cumsum(1 - chances[ranked]) / np.arange(1, len(ranked) + 1)
    chosen = [*ranked[rates <= fdr], *np.flatnonzero(is_fixed)]
    return [fitted.names[id] for id in sorted(chosen)]


def resumed(fitted: Fitted, settings: Settings) -> tuple[TableSearch, Fit]:
    """A search on the stored rows, and the evidence's own network settled on them."""
    view = fitted_view(fitted)
    rows = view.rows(view.searched(canonical(fitted.sample)))
    search = search_for(settings, view, rows, Watch(), Stream.STAKES)
    return search, search.refit(Fit(fitted.evidence), search.schedule.settling)


def with_stakes(fitted: Fitted, settings: Settings) -> Fitted:
    """Refit the small network without each input, or with it, on the stored rows.

    A fit that was stopped early has not converged, so it gets no figures.
    """
    if fitted.has_stakes or fitted.stopped_early:
        return fitted
    with isolated():
        search, fit = resumed(fitted, settings)
        nats = stakes(search, fit, search.space.readmit, settle=False).nats
    relevance = tuple(
        row._replace(nats=nats.get(Node("input", id)), noise_nats=nats.get(Node("spread", id)))
        for id, row in enumerate(fitted.relevance)
    )
    return fitted.with_cache(relevance=relevance, has_stakes=True)
