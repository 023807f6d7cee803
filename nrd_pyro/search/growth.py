"""The default search: prune, then add parts and prune again, until that stops paying."""

from collections.abc import Sequence
from dataclasses import replace

from nrd_pyro.core.graph import Part
from nrd_pyro.search.protocol import F
from nrd_pyro.search.pruning import prune, try_empty
from nrd_pyro.search.trials import Search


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
