"""Run SVI on one network, leaving the caller's global state as it was."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import pyro
import torch
from pyro.infer import SVI
from threadpoolctl import ThreadpoolController

from nrd_pyro.inference.guide import Guide
from nrd_pyro.inference.objective import FIRST_DAMPING
from nrd_pyro.inference.optimiser import Newton
from nrd_pyro.inference.posterior import Posterior, Score
from nrd_pyro.inference.rows import Rows

# Pyro's parameter store and its handler stack are global, so fits in threads take turns.
_PYRO_LOCK = threading.RLock()
_WINDOW = 3


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def isolated() -> Iterator[None]:
    """An empty parameter store, none of the caller's handlers, and one torch thread.

    One thread makes every sum run in one order, whatever the machine or the number of workers.
    """
    with _PYRO_LOCK, pyro.get_param_store().scope(), pyro.poutine.block():
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            with _thread_pools().limit(limits=1, user_api="blas"):
                yield
        finally:
            torch.set_num_threads(threads)


class Fit(NamedTuple):
    posterior: Posterior
    score: Score
    steps: int
    damping: float


def optimise(
    posterior: Posterior,
    rows: Rows,
    steps: int,
    hold: int = 0,
    tolerance: float = 0.02,
    damping: float = FIRST_DAMPING,
    stop: Callable[[list[float]], bool] = lambda scores: False,
) -> Fit:
    """The best state within `steps` sweeps, ending early once a sweep gains under `tolerance`.

    `stop` sees the best score after each sweep so far.
    """
    with isolated():
        model, guide, newton = posterior.model, Guide.starting_at(posterior), Newton(hold)
        newton.damping = damping
        svi = SVI(model, guide, newton, newton.loss)
        scores: list[float] = []
        best = Fit(posterior, newton.loss.score(model, guide, rows), 0, damping)
        for step in range(steps):
            svi.step(rows)
            state = newton.loss.state
            assert state is not None
            # An estimate can fall while the fit improves, so held steps are no candidates.
            if step <= hold or state.score.total > best.score.total:
                best = Fit(state.posterior, state.score, 0, state.damping)
            scores.append(best.score.total)
            settled = (
                step >= hold + _WINDOW and scores[-1] - scores[-1 - _WINDOW] < _WINDOW * tolerance
            )
            if settled or stop(scores):
                break
    return best._replace(steps=len(scores))
