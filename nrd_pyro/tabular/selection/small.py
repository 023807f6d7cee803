"""The small network after the pilot: restarts, suggested inputs, all rows and the bound."""

from concurrent.futures import BrokenExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nrd_pyro.core.graph import Node
from nrd_pyro.core.isolation import isolated
from nrd_pyro.core.score import Score
from nrd_pyro.core.workers import in_parallel, worker_count
from nrd_pyro.search.growth import try_adding
from nrd_pyro.search.schedule import Pace
from nrd_pyro.search.watch import Watch
from nrd_pyro.tabular.prediction.fitted import Sample
from nrd_pyro.tabular.prediction.predictor import Predictor
from nrd_pyro.tabular.selection.pilot import Pilot
from nrd_pyro.tabular.selection.restart import Outcome, TableSearch, restart, search_for
from nrd_pyro.tabular.selection.space import step_cost
from nrd_pyro.tabular.settings import Settings, Stream
from nrd_pyro.tabular.variational.families import sampled_fit
from nrd_pyro.tabular.variational.fit import Fit, optimise
from nrd_pyro.tabular.variational.rows import Rows
from nrd_pyro.tabular.views import PILOT_ROWS, SEARCH_ROWS, Everything, View

# On a long table, the chosen network is refitted on so many rows before it meets them all.
_MORE_ROWS = 4 * SEARCH_ROWS
# About what it costs to start workers, in restarts × `step_cost`.
_WORKERS_PAY_FROM = 60
# A restart further behind the best than this, in nats and in nats a row, is clearly bad.
_GAP = 20
_GAP_A_ROW = 0.15
# The wide network suggests a dropped input whose slope is this share of the steepest input's.
_SUGGESTED = 0.3
_MOST_SUGGESTED = 6


def _continued(settings: Settings, pilot: Pilot, sample: Sample, watch: Watch) -> Outcome:
    with isolated():
        rows = pilot.view.rows(pilot.view.searched(sample))
        search = search_for(settings, pilot.view, rows, watch, Stream.RESTARTS, 0)
        fit = pilot.fit
        more_rows = rows.size > len(pilot.view.searched(sample, PILOT_ROWS).weight)
        if not more_rows and settings.restarts == 1:
            # The pilot has had its growth, and there are no more rows to support more.
            search.budget = 0
        if more_rows or pilot.changed or not settings.search.adapts:
            fit = settings.search.run(search, fit, False)
        return Outcome(fit, search.merit(fit), search.trials, from_pilot=True)


def restarts(settings: Settings, pilot: Pilot, sample: Sample, watch: Watch) -> list[Outcome]:
    """Best first."""
    like = pilot.fit.posterior.structure
    outcomes = [_continued(settings, pilot, sample, watch)]
    work = (settings.restarts - 1) * step_cost(like, min(len(sample.weight), SEARCH_ROWS))
    workers = worker_count(settings.n_jobs, work > _WORKERS_PAY_FROM)
    workers_watch = watch if workers == 1 else replace(watch, listener=None)
    some = sample.take(slice(SEARCH_ROWS))
    numbers = () if watch.expired() else range(1, settings.restarts)
    try:
        tasks = [
            partial(restart, settings, pilot.view, some, like, n, workers_watch) for n in numbers
        ]
        outcomes += filter(None, in_parallel(tasks, workers))
    except (BrokenExecutor, KeyboardInterrupt):
        # Ctrl-C can end a worker that is still starting.
        if not watch.expired():
            raise
    outcomes.sort(key=lambda outcome: -outcome.merit)
    least = outcomes[0].merit - _GAP - _GAP_A_ROW * sample.weight.sum()
    return [outcome for outcome in outcomes if outcome.merit > least]


def with_suggestions(search: TableSearch, fit: Fit, wide: Predictor, sample: Sample) -> Fit:
    """The wide network sees inputs that act only together, which no screen of residuals does."""
    structure = fit.posterior.structure
    space = search.space
    if "inputs" not in search.prune or not structure.absent or search.watch.expired():
        return fit
    slopes = wide.column_slopes(wide.encoder.for_training(sample.codes[:PILOT_ROWS]).T)
    slopes = np.maximum.reduceat(slopes, np.cumsum([0, *structure.widths])[:-1])
    ranked = sorted(structure.absent, key=lambda id: -slopes[id])[:_MOST_SUGGESTED]
    added = [Node("input", id) for id in ranked if slopes[id] > _SUGGESTED * slopes.max()]
    if not added:
        return fit
    added += space.fresh_nodes(structure.with_nodes(added), least=2 * len(added))
    start = space.with_nodes(fit, added)
    return try_adding(search, fit, added, start) if start else fit


@dataclass(frozen=True)
class AllRows:
    """The search, some `more` rows than it sees, and the `last`, which are all there are."""

    search: TableSearch
    more: Rows
    last: Rows
    log_jacobian: float

    @classmethod
    def of(
        cls,
        settings: Settings,
        view: View,
        sample: Sample,
        search: TableSearch,
        everything: Everything | None,
    ) -> "AllRows":
        searched = search.space.rows
        if search.watch.expired() or (searched.size == len(sample.weight) and not everything):
            return cls(
                search, searched, searched, view.log_jacobian(sample.take(slice(searched.size)))
            )
        threads = worker_count(settings.n_jobs, True)
        more = view.rows(view.searched(sample, _MORE_ROWS), threads)
        everything = everything or Everything.in_memory(sample, threads)
        return cls(search, more, everything.rows(view), everything.log_jacobian(view))

    @property
    def is_long(self) -> bool:
        return self.last is not self.search.space.rows

    def _swept(self, fit: Fit, rows: Rows, pace: Pace) -> Fit:
        return optimise(fit, rows, pace, lambda _: self.search.watch.expired())

    def refitted(self, fit: Fit) -> Fit:
        """The search's structure, with its weights and its score from all the rows."""
        if not self.is_long:
            return fit
        fit = self._swept(fit, self.more, self.search.schedule.more_rows)
        return (
            fit
            if self.more.size == self.last.size
            else self._swept(fit, self.last, self.search.schedule.last)
        )

    def bound(self, fit: Fit) -> Score:
        """A true bound for the fit's structure: its own, or a mean-field guide's fitted from it."""
        search = self.search
        if fit.posterior.family == "joint":
            fit = Fit(fit.posterior.moved(fit.posterior.model, search.space.rng, "node"))
            if self.is_long:
                fit = self._swept(fit, self.last, search.schedule.last)
            else:
                fit = search.refit(fit, search.schedule.bound)
        if fit.score.is_bound:
            return fit.score
        return fit.score._replace(fit=sampled_fit(fit.posterior, self.last), is_bound=True)
