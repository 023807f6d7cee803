"""One restart, as a task that can run in another process."""

import signal
import threading
from dataclasses import replace
from multiprocessing import parent_process

import numpy as np

from nrd_pyro.inference.fit import isolated
from nrd_pyro.inference.posterior import Posterior
from nrd_pyro.inference.rows import Rows
from nrd_pyro.model.network import Network
from nrd_pyro.model.noise import Gaussian, Student
from nrd_pyro.model.structure import Structure
from nrd_pyro.results.fitted import Sample
from nrd_pyro.selection.committee import Outcome
from nrd_pyro.selection.growth import MOST_WEIGHTS, grow, widened
from nrd_pyro.selection.proposals import active_inputs, affordable
from nrd_pyro.selection.trials import Bench
from nrd_pyro.selection.watch import Watch
from nrd_pyro.tables.errors import TableError
from nrd_pyro.training.settings import Settings
from nrd_pyro.training.views import SEARCH_ROWS, View

_EFFORT = 0.3
_MOST_FIXED_WEIGHTS = 4 * MOST_WEIGHTS


def bench_for(settings: Settings, rows: Rows, watch: Watch, *stream: int) -> Bench:
    rng = np.random.default_rng([settings.seed, *stream])
    return Bench(
        rows, rng, settings.prune, watch, settings.search.node_credit(settings.prior), settings.skip
    )


def full_structure(settings: Settings, view: View) -> Structure:
    widths = view.encoder.widths
    hidden = tuple(range(settings.hidden if widths else 0))
    return Structure(widths, tuple(range(len(widths))), hidden, view.targets.outputs, settings.skip)


def fresh_start(
    settings: Settings, view: View, bench: Bench, like: Structure | None = None
) -> Posterior:
    """Random weights. With `like`, the pilot's network, the start is at least as large."""
    structure = full_structure(settings, view)
    if settings.search.adapts and "inputs" in settings.prune:
        inputs = {*active_inputs(structure, bench.rows), *(like.inputs if like else ())}
        structure = replace(structure, inputs=tuple(sorted(inputs)))
    if like and settings.search.adapts and "hidden" in settings.prune and structure.inputs:
        structure = replace(
            structure, hidden=tuple(range(max(affordable(structure, 8), len(like.hidden))))
        )
    if view.likelihood.has_spread:
        structure = replace(
            structure, spread=like.spread if like and like.spread else structure.inputs
        )
    if structure.size > _MOST_FIXED_WEIGHTS:
        raise TableError(
            f"A start of {structure} has {structure.size:,} weights; "
            f"the limit is {_MOST_FIXED_WEIGHTS:,}. "
            "Use fewer hidden nodes or outputs, or the default search, which screens the inputs."
        )
    model = Network(structure, settings.prior, view.likelihood, settings.device)
    return Posterior.initial(model, settings.posterior, bench.rng)


def restart(
    settings: Settings, view: View, sample: Sample, pilot: Posterior, number: int, watch: Watch
) -> Outcome | None:
    """Restart 0 carries on from the pilot. None means that time ran out before the start."""
    if watch.flag and parent_process() and threading.current_thread() is threading.main_thread():
        # Ctrl-C reaches workers too; they hear of it through the flag, and finish in good order.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    if watch.expired():
        return None
    if settings.noise == "auto" and isinstance(view.likelihood, Student) and number % 2:
        # Student noise can write off rows that a larger network would explain, so half the
        # restarts go without. Where the outliers are real, these score too badly to stay.
        view = replace(view, likelihood=Gaussian(varying=view.likelihood.varying))
    with isolated():
        bench = bench_for(
            settings, view.rows(sample.take(slice(SEARCH_ROWS)), settings.device), watch, 1, number
        )
        start = fresh_start(settings, view, bench, pilot.structure) if number else pilot
        fit = settings.search.run(bench, start, _EFFORT, number > 0)
        trials = bench.trials
        if len(sample.weight) > SEARCH_ROWS:
            # Scores on more rows do not compare with the record so far, so they stay out of it.
            bench = replace(bench, rows=view.rows(sample, settings.device), trials=[])
            fit = bench.fit(fit.posterior, 8, tolerance=1.0, damping=fit.damping)
            if settings.search.adapts and number == 0:
                fit = grow(bench, fit)
        wider = widened(bench, fit) if settings.search.adapts and settings.restarts > 1 else fit
        return Outcome(fit, bench.merit(fit), trials, wider)
