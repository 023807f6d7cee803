"""One search for the small network, as a task that can run in another process."""

import math
import signal
import threading
from dataclasses import replace
from multiprocessing import parent_process
from typing import NamedTuple

import numpy as np

from nrd_pyro.core.isolation import isolated
from nrd_pyro.fit.selection.choices import Choices
from nrd_pyro.fit.settings import Settings, Stream
from nrd_pyro.fit.views import View
from nrd_pyro.likelihoods import Likelihood
from nrd_pyro.nrd.model import Network
from nrd_pyro.nrd.moves.proposals import active_inputs, affordable, readmitted, residuals
from nrd_pyro.nrd.moves.space import MOST_WEIGHTS, TableSpace
from nrd_pyro.nrd.posterior import Posterior
from nrd_pyro.nrd.structure import Structure
from nrd_pyro.nrd.sweep.optimiser import Fit
from nrd_pyro.nrd.sweep.rows import Rows
from nrd_pyro.predict.sample import Sample
from nrd_pyro.search.pruning import prune, try_adding
from nrd_pyro.search.schedule import work_for
from nrd_pyro.search.trials import Search, Trial
from nrd_pyro.search.watch import Watch
from nrd_pyro.tables.errors import TableError

_MOST_FIXED_WEIGHTS = 4 * MOST_WEIGHTS
# In the small network, an input of more columns than this has only skip weights.
_MOST_FED_COLUMNS = 64
_ROUNDS_OF_LINES = 4


class Outcome(NamedTuple):
    fit: Fit
    merit: float
    trials: list[Trial]
    first: Posterior  # before any pruning


class TableSearch(Search[Fit]):
    space: TableSpace


def search_for(
    settings: Settings, view: View, rows: Rows, watch: Watch, *stream: int
) -> TableSearch:
    rng = np.random.default_rng([settings.seed, *stream])
    procedure = settings.search
    space = TableSpace(rows, rng, settings.prune, procedure.adapts, settings.skip, view.fixed)
    budget = work_for(settings.effort.growth, rows.size)
    return TableSearch(space, settings.prune, procedure.schedule, watch, budget)


def full_structure(settings: Settings, view: View) -> Structure:
    widths = view.encoder.widths
    return Structure(
        widths,
        tuple(range(len(widths))),
        tuple(range(settings.hidden if widths else 0)),
        view.likelihood.outputs(view.targets.count),
        settings.skip,
        direct=view.fixed,
        linear=tuple(id for id, width in enumerate(widths) if width > _MOST_FED_COLUMNS),
        signs=view.encoder.column_signs(view.signs),
    )


def fresh_start(settings: Settings, view: View, space: TableSpace) -> Fit:
    """Random weights."""
    structure = full_structure(settings, view)
    if settings.search.adapts and "inputs" in settings.prune:
        inputs = {*active_inputs(structure, space.rows), *view.fixed}
        structure = replace(structure, inputs=tuple(sorted(inputs)))
    if settings.search.adapts and "hidden" in settings.prune and view.groups:
        structure = replace(structure, hidden=structure.hidden[: affordable(structure, 8)])
    if view.likelihood.has_spread:
        structure = replace(structure, spread=structure.may_drive_noise)
    if structure.size > _MOST_FIXED_WEIGHTS:
        raise TableError(
            f"A start of {structure} has {structure.size:,} weights; "
            f"the limit is {_MOST_FIXED_WEIGHTS:,}. "
            "Use fewer hidden nodes or outputs, or the default search, which screens the inputs."
        )
    model = Network(structure, view.prior(settings.prior), view.likelihood)
    return Fit(Posterior.initial(model, settings.posterior, space.rng))


def price_of_a_number(rows: float) -> float:
    """A log scale, or noise that varies, is one more fitted number, and pays as in the BIC."""
    return 0.5 * math.log(max(rows, 2.0))


def _with_more_lines(search: TableSearch, fit: Fit) -> Fit:
    """A class says little, so an input can seldom pay for a weight into every node."""
    for _ in range(_ROUNDS_OF_LINES if "inputs" in search.prune else 0):
        if search.watch.expired() or not fit.posterior.structure.absent:
            break
        before = fit
        if proposal := search.space.with_lines(fit):
            fit = try_adding(search, fit, *proposal)
        if fit.posterior.structure.inputs == before.posterior.structure.inputs:
            break
    return fit


def _with_noise(search: TableSearch, fit: Fit, noise: Likelihood) -> Fit | None:
    """A short refit under other noise. None if that was to vary, and no input drives it."""
    posterior = fit.posterior
    space = search.space
    start = posterior.moved(posterior.model.rebuilt(likelihood=noise), space.rng)
    begins_to_vary = noise.has_spread and not posterior.model.likelihood.has_spread
    if begins_to_vary:
        proposed = readmitted(start.structure, *residuals(start, space.rows))
        if not (added := [node for node in proposed if node.kind == "spread"]):
            return None
        start = space.moved(start, start.structure.with_nodes(added))
    fit = search.refit(Fit(start, damping=fit.damping), search.schedule.choice)
    if begins_to_vary and "inputs" in search.prune:
        fit = prune(replace(search, prune=("inputs",), trials=[]), fit)
    return None if begins_to_vary and not fit.posterior.structure.spread else fit


def _with_best_noise(search: TableSearch, fit: Fit, choices: Choices) -> Outcome:
    """Try each change of the noise. A further parameter pays as in the BIC."""
    price = price_of_a_number(search.space.rows.count)
    paid = 0.0
    first = fit
    for change, parameters in () if search.watch.expired() else choices.changes:
        rival = _with_noise(search, fit, change(fit.posterior.model.likelihood))
        if rival and search.merit(rival) > search.merit(fit) + parameters * price:
            fit = rival
            paid += parameters * price
    if fit is not first:
        fit = prune(search, fit)
    return Outcome(fit, search.merit(fit) - paid, search.trials, (search.first or fit).posterior)


def restart(
    settings: Settings, choices: Choices, sample: Sample, number: int, watch: Watch
) -> Outcome | None:
    """None means that time ran out before the start. The first restart always gives a network."""
    view = choices.first
    if watch.flag and parent_process() and threading.current_thread() is threading.main_thread():
        # Ctrl-C reaches workers too; they hear of it through the flag, and finish in good order.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    if number and watch.expired():
        return None
    with isolated():
        rows = view.rows(view.searched(sample))
        search = search_for(settings, view, rows, watch, Stream.RESTARTS, number)
        fit = settings.search.run(search, fresh_start(settings, view, search.space))
        if view.targets.classes and settings.search.adapts and settings.skip:
            fit = _with_more_lines(search, fit)
        return _with_best_noise(search, fit, choices)
