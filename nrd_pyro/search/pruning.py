"""The default search: prune, then add parts and prune again, until that stops paying.

Many parts go at once: a local estimate proposes them, and a short refit decides.
"""

from collections.abc import Sequence
from dataclasses import replace

from nrd_pyro.core.graph import SKIP, Part
from nrd_pyro.search.protocol import PRUNABLE, F
from nrd_pyro.search.trials import Search


def try_removing(search: Search[F], fit: F, parts: Sequence[Part]) -> F:
    """`fit` itself if the parts must stay."""
    trial = search.challenger(search.space.without(fit, parts), fit)
    return fit if search.judge("remove", parts, fit, trial) is fit else search.settled(trial)


def prune(search: Search[F], fit: F, patience: int = 1) -> F:
    """Stop when no part looks spare, or when each kind has had `patience` parts refused."""
    refused: dict[str, set[Part]] = {kind: set() for kind in PRUNABLE if kind in search.prune}
    before = None
    while fit is not before:
        before = fit
        for kind, kept in refused.items():
            while len(kept) < patience and not search.watch.expired():
                parts = _spare(search, fit, kind, kept)
                if not parts:
                    break
                while (winner := try_removing(search, fit, parts)) is fit and len(parts) > 1:
                    parts = parts[: len(parts) // 2]
                if winner is not fit:
                    fit = winner
                    break
                kept.add(parts[0])
    return fit


def try_empty(search: Search[F], fit: F) -> F:
    """Inputs that fit noise together can each look needed, so the empty model gets a trial."""
    inputs = search.space.parts(fit, "inputs")
    if not inputs or not {"inputs", "hidden"} <= set(search.prune) or search.watch.expired():
        return fit
    return try_removing(search, fit, inputs)


def _spare(search: Search[F], fit: F, kind: str, refused: set[Part]) -> list[Part]:
    """The parts that seem to be spare together, best first; or else the one nearest to it."""
    parts = [part for part in search.space.parts(fit, kind) if part not in refused]
    if not parts:
        return []
    ranking = search.space.ranking(fit)
    gains = {part: ranking.gain(part) for part in parts}
    ranked = sorted(gains, key=lambda part: -gains[part])
    together: list[Part] = []
    for part in ranked:
        # Skip weights and hidden nodes stand in for each other, unseen by the estimate.
        if gains[part] > 0 and (not together or (part != SKIP and ranking.gain(part) > 0)):
            ranking.remove(part)
            together.append(part)
    worth_a_trial = (
        kind in search.schedule.always_tried or gains[ranked[0]] > -search.schedule.slack
    )
    return together or (ranked[:1] if worth_a_trial else [])


def try_adding(search: Search[F], fit: F, added: Sequence[Part], start: F) -> F:
    """Refit `start`, prune it, and keep the result if it beats `fit`."""
    # The verdict waits for the pruning, since each idle new part has its price.
    aside = replace(search, trials=[], watch=replace(search.watch, listener=None))
    trial = prune(aside, aside.refit(start, search.schedule.growth))
    search.work = aside.work
    return search.judge("grow", added, fit, trial)


def grow_and_prune(search: Search[F], start: F) -> F:
    schedule = search.schedule
    space = search.space
    fit = search.refit(start, schedule.first)
    fit = try_empty(search, prune(search, fit, schedule.first_patience))
    failures = 0
    limit = search.work + search.budget
    while failures < schedule.failed_rounds and search.work < limit and not search.watch.expired():
        if not (proposal := space.grown(fit)):
            break
        before = fit
        fit = try_adding(search, fit, *proposal)
        same = space.label(fit) == space.label(before)
        needed = schedule.least_gain_at_one_size if same else schedule.least_gain
        failures = 0 if search.merit(fit) > search.merit(before) + needed else failures + 1
    return fit if search.watch.expired() else prune(search, search.settled(fit))
