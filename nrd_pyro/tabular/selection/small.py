"""The small network after the pilot: restarts, suggested inputs, stakes, all rows and the bound."""

from concurrent.futures import BrokenExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nrd_pyro.core.graph import Node, Part
from nrd_pyro.core.isolation import isolated
from nrd_pyro.core.score import Score
from nrd_pyro.core.workers import in_parallel, worker_count
from nrd_pyro.search.growth import try_adding
from nrd_pyro.search.stakes import stakes
from nrd_pyro.search.watch import Watch
from nrd_pyro.tabular.prediction.fitted import Sample
from nrd_pyro.tabular.prediction.predictor import Predictor
from nrd_pyro.tabular.selection.pilot import Pilot
from nrd_pyro.tabular.selection.restart import Outcome, TableSearch, restart, search_for
from nrd_pyro.tabular.selection.space import step_cost
from nrd_pyro.tabular.settings import Settings
from nrd_pyro.tabular.variational.families import sampled_fit
from nrd_pyro.tabular.variational.fit import Fit, optimise
from nrd_pyro.tabular.variational.rows import Rows
from nrd_pyro.tabular.views import PILOT_ROWS, SEARCH_ROWS, Everything, View

# About what it costs to start workers, in restarts × `step_cost`.
_WORKERS_PAY_FROM = 60
# A restart further behind the best than this, in nats and in nats a row, is clearly bad.
_GAP, _GAP_A_ROW = 20, 0.15
# The wide network suggests a dropped input whose slope is this share of the steepest input's.
_SUGGESTED, _MOST_SUGGESTED = 0.3, 6


def _continued(settings: Settings, pilot: Pilot, sample: Sample, watch: Watch) -> Outcome:
    with isolated():
        rows = pilot.view.rows(sample.take(slice(SEARCH_ROWS)), settings.device)
        search, fit = search_for(settings, pilot.view, rows, watch, 1, 0), pilot.fit
        if len(sample.weight) > PILOT_ROWS or pilot.changed or not settings.search.adapts:
            # The pilot has had its growth, unless there are now more rows to support more.
            search.budget *= len(sample.weight) > PILOT_ROWS or settings.restarts > 1
            fit = settings.search.run(search, fit, False)
        return Outcome(fit, search.merit(fit), search.trials, from_pilot=True)


def restarts(settings: Settings, pilot: Pilot, sample: Sample, watch: Watch) -> list[Outcome]:
    """Best first."""
    like, outcomes = pilot.fit.posterior.structure, [_continued(settings, pilot, sample, watch)]
    work = (settings.restarts - 1) * step_cost(like, min(len(sample.weight), SEARCH_ROWS))
    workers = worker_count(settings.n_jobs, work > _WORKERS_PAY_FROM and settings.device == "cpu")
    own, some = (
        watch if workers == 1 else replace(watch, listener=None),
        sample.take(slice(SEARCH_ROWS)),
    )
    numbers = () if watch.expired() else range(1, settings.restarts)
    try:
        tasks = [partial(restart, settings, pilot.view, some, like, n, own) for n in numbers]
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
    structure, space = fit.posterior.structure, search.space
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
    """The search's rows, the sample they came from, and the `last`, which are all there are."""

    search: TableSearch
    sampled: Rows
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
        rows = search.space.rows
        if search.watch.expired():
            return cls(search, rows, rows, view.log_jacobian(sample.take(slice(rows.size))))
        if rows.size < len(sample.weight):
            rows = view.rows(sample, settings.device, worker_count(settings.n_jobs, True))
        if everything:
            return cls(search, rows, everything.rows(view), everything.log_jacobian(view))
        return cls(search, rows, rows, view.log_jacobian(sample))

    @property
    def is_long(self) -> bool:
        return self.last is not self.search.space.rows

    def finished(self, fit: Fit) -> Fit:
        """A few sweeps over the last rows."""
        pace, watch = self.search.schedule.last, self.search.watch
        return optimise(fit, self.last, pace, lambda _: watch.expired())

    def refitted(self, fit: Fit, adapts: bool) -> Fit:
        """More rows support more, so the network gets another round of growth on them."""
        # Scores on more rows do not compare with the record so far, so they stay out of it.
        search = replace(
            self.search,
            space=replace(self.search.space, rows=self.sampled),  # type: ignore[arg-type]
            trials=[],
        )
        fit = search.refit(fit, search.schedule.more_rows)
        if adapts and not search.watch.expired() and (proposal := search.space.grown(fit)):
            fit = try_adding(search, fit, *proposal)
        return fit if self.last is self.sampled else self.finished(fit)

    def bound(self, fit: Fit) -> Score:
        """A true bound for the fit's structure: its own, or a mean-field guide's fitted from it."""
        search = self.search
        if fit.posterior.family == "joint":
            start = fit.posterior.moved(fit.posterior.model, search.space.rng, "node")
            fit = search.refit(Fit(start), search.schedule.bound)
            fit = self.finished(fit) if self.is_long else fit
        if fit.score.is_bound:
            return fit.score
        return fit.score._replace(fit=sampled_fit(fit.posterior, self.last), is_bound=True)


def with_stakes(rows: AllRows, fit: Fit, settle: bool) -> tuple[Fit, dict[Part, float]]:
    """On a long table, the search's rows measure the stakes but overturn no verdict."""
    search = rows.search
    if rows.is_long:
        on_fewer = search.refit(fit, search.schedule.settling)
        return fit, stakes(search, on_fewer, search.space.readmit, False)[1]
    return stakes(search, fit, search.space.readmit, settle and "inputs" in search.prune)
