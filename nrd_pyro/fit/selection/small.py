"""The small network: its restarts, its refit on all the rows, and its bound."""

from concurrent.futures import BrokenExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from nrd_pyro.core.score import Score
from nrd_pyro.core.workers import in_parallel, worker_count
from nrd_pyro.fit.selection.choices import Choices
from nrd_pyro.fit.selection.restart import Outcome, TableSearch, restart, search_for
from nrd_pyro.fit.settings import Settings, Stream
from nrd_pyro.fit.views import SEARCH_ROWS, Everything, View
from nrd_pyro.nrd.moves.space import step_cost
from nrd_pyro.nrd.posterior import Posterior
from nrd_pyro.nrd.sweep.families import sampled_fit
from nrd_pyro.nrd.sweep.joint import settled_about_the_mean
from nrd_pyro.nrd.sweep.optimiser import Fit, optimise
from nrd_pyro.nrd.sweep.rows import Rows
from nrd_pyro.predict.sample import Sample
from nrd_pyro.search.schedule import Pace
from nrd_pyro.search.trials import Trial
from nrd_pyro.search.watch import Watch

# On a long table, the chosen network is refitted on so many rows before it meets them all.
_MORE_ROWS = 4 * SEARCH_ROWS
# About what it costs to start workers, in restarts × `step_cost`.
_WORKERS_PAY_FROM = 60
# A restart further behind the best than this, in nats and in nats a row, is clearly bad.
_GAP = 20
_GAP_A_ROW = 0.15


def restarts(settings: Settings, choices: Choices, sample: Sample, watch: Watch) -> list[Outcome]:
    """The outcome of each search that is not clearly bad, the best first."""
    some = sample.take(slice(SEARCH_ROWS))
    first = restart(settings, choices, some, 0, watch)
    assert first is not None
    outcomes = [first]
    work = (settings.restarts - 1) * step_cost(first.fit.posterior.structure, len(some.weight))
    workers = worker_count(settings.n_jobs, work > _WORKERS_PAY_FROM)
    workers_watch = watch if workers == 1 else replace(watch, listener=None)
    numbers = () if watch.expired() else range(1, settings.restarts)
    try:
        tasks = [partial(restart, settings, choices, some, n, workers_watch) for n in numbers]
        outcomes += filter(None, in_parallel(tasks, workers))
    except (BrokenExecutor, KeyboardInterrupt):
        # Ctrl-C can end a worker that is still starting.
        if not watch.expired():
            raise
    outcomes.sort(key=lambda outcome: -outcome.merit)
    least = outcomes[0].merit - _GAP - _GAP_A_ROW * sample.weight.sum()
    return [outcome for outcome in outcomes if outcome.merit > least]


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
            if fit.posterior.structure.signs:
                # No closed form knows of fixed signs, so this guide is judged as it stands.
                return fit.posterior.score(sampled_fit(fit.posterior, self.last))._replace(
                    is_bound=True
                )
            if self.is_long:
                fit = self._swept(fit, self.last, search.schedule.last)
            else:
                fit = search.refit(fit, search.schedule.bound)
        if fit.score.is_bound:
            return fit.score
        return fit.score._replace(fit=sampled_fit(fit.posterior, self.last), is_bound=True)

    def scored(self, posterior: Posterior) -> Fit:
        """A network whose mean is to stay, with its covariance and its score from all the rows."""
        return Fit(*settled_about_the_mean(posterior, self.last, 1))

    def scores(self, fit: Fit) -> tuple[Score, Score]:
        """The fit's own objective and a true bound, both in the user's units."""
        bound = self.bound(fit)
        return (
            fit.score._replace(fit=fit.score.fit + self.log_jacobian),
            bound._replace(fit=bound.fit + self.log_jacobian),
        )


class Small(NamedTuple):
    """The best restart's `fit` on all the `rows`, with its course, and the `others`' networks."""

    fit: Fit
    others: tuple[Posterior, ...]
    trials: list[Trial]
    first: Posterior
    rows: AllRows
    merit: float  # on the rows that the search saw


def searched(
    settings: Settings,
    choices: Choices,
    sample: Sample,
    everything: Everything | None,
    watch: Watch,
) -> Small:
    """Search, and take the best network over all the rows."""
    best, *others = restarts(settings, choices, sample, watch.at(0.1))
    view = choices.first
    search = search_for(settings, view, view.rows(view.searched(sample)), watch, Stream.FINISHING)
    rows = AllRows.of(settings, view, sample, search, everything)
    fit = rows.refitted(best.fit)
    fit = fit._replace(posterior=fit.posterior.copied())
    posteriors = tuple(outcome.fit.posterior.copied() for outcome in others)
    return Small(fit, posteriors, best.trials, best.first, rows, best.merit)
