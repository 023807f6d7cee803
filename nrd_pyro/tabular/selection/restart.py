"""One search for the small network, as a task that can run in another process."""

import signal
import threading
from dataclasses import replace
from multiprocessing import parent_process
from typing import NamedTuple

import numpy as np

from nrd_pyro.core.isolation import isolated
from nrd_pyro.search.trials import Search, Trial
from nrd_pyro.search.watch import Watch
from nrd_pyro.tables.errors import TableError
from nrd_pyro.tabular.network.model import Network
from nrd_pyro.tabular.network.structure import Structure
from nrd_pyro.tabular.prediction.fitted import Sample
from nrd_pyro.tabular.selection.proposals import active_inputs, affordable
from nrd_pyro.tabular.selection.space import MOST_WEIGHTS, TableSpace
from nrd_pyro.tabular.settings import Settings, Stream
from nrd_pyro.tabular.variational.fit import Fit
from nrd_pyro.tabular.variational.posterior import Posterior
from nrd_pyro.tabular.variational.rows import Rows
from nrd_pyro.tabular.views import View

_MOST_FIXED_WEIGHTS = 4 * MOST_WEIGHTS
# In the small network, an input of more columns than this has only skip weights.
_MOST_FED_COLUMNS = 64


class Outcome(NamedTuple):
    fit: Fit
    merit: float
    trials: list[Trial]
    from_pilot: bool = False


class TableSearch(Search[Fit]):
    space: TableSpace


def search_for(
    settings: Settings, view: View, rows: Rows, watch: Watch, *stream: int
) -> TableSearch:
    rng = np.random.default_rng([settings.seed, *stream])
    procedure = settings.search
    space = TableSpace(rows, rng, settings.prune, procedure.adapts, settings.skip, view.fixed)
    budget = settings.effort.work(rows.size)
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
    )


def fresh_start(
    settings: Settings, view: View, space: TableSpace, like: Structure | None = None
) -> Fit:
    """Random weights. With `like`, the pilot's network, the start is at least as large."""
    structure = full_structure(settings, view)
    if settings.search.adapts and "inputs" in settings.prune:
        inputs = {
            *active_inputs(structure, space.rows),
            *view.fixed,
            *(like.inputs if like else ()),
        }
        structure = replace(structure, inputs=tuple(sorted(inputs)))
    if settings.search.adapts and "hidden" in settings.prune and view.groups:
        structure = replace(structure, hidden=structure.hidden[: affordable(structure, 8)])
    if like and settings.search.adapts and "hidden" in settings.prune and structure.inputs:
        nodes = max(affordable(structure, 8), len(like.hidden))
        structure = replace(structure, hidden=tuple(range(nodes)))
    if view.likelihood.has_spread:
        structure = replace(
            structure, spread=like.spread if like and like.spread else structure.fed
        )
    if structure.size > _MOST_FIXED_WEIGHTS:
        raise TableError(
            f"A start of {structure} has {structure.size:,} weights; "
            f"the limit is {_MOST_FIXED_WEIGHTS:,}. "
            "Use fewer hidden nodes or outputs, or the default search, which screens the inputs."
        )
    model = Network(structure, view.prior(settings.prior), view.likelihood)
    return Fit(Posterior.initial(model, settings.posterior, space.rng))


def restart(
    settings: Settings, view: View, sample: Sample, like: Structure, number: int, watch: Watch
) -> Outcome | None:
    """None means that time ran out before the start."""
    if watch.flag and parent_process() and threading.current_thread() is threading.main_thread():
        # Ctrl-C reaches workers too; they hear of it through the flag, and finish in good order.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    if watch.expired():
        return None
    with isolated():
        rows = view.rows(view.searched(sample))
        search = search_for(settings, view, rows, watch, Stream.RESTARTS, number)
        fit = settings.search.run(search, fresh_start(settings, view, search.space, like), True)
        return Outcome(fit, search.merit(fit), search.trials)
