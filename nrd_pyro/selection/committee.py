"""Run restarts, in this process or in workers, and keep those that are not clearly bad."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from joblib import Parallel, cpu_count, delayed, effective_n_jobs
from joblib.parallel import get_active_backend

from nrd_pyro.inference.fit import Fit
from nrd_pyro.selection.trials import Trial

_GAP_NATS, _GAP_NATS_A_ROW = 20, 0.15
Result = TypeVar("Result")


class Outcome(NamedTuple):
    """A restart's smallest network, and the wider one with which it may predict."""

    fit: Fit
    merit: float
    trials: list[Trial]
    wider: Fit


def worth_keeping(outcomes: Sequence[Outcome], rows: float) -> list[Outcome]:
    """Best first. Averaging gains from members that differ, so only a wide gap excludes one."""
    ranked = sorted(outcomes, key=lambda outcome: -outcome.merit)
    return [
        outcome
        for outcome in ranked
        if ranked[0].merit - outcome.merit < _GAP_NATS + _GAP_NATS_A_ROW * rows
    ]


def worker_count(n_jobs: int | None, pays: bool) -> int:
    """With no `n_jobs`: what the caller's joblib context asks, or all cores if that pays."""
    backend, asked = get_active_backend()
    if n_jobs is not None:
        return n_jobs if n_jobs > 0 else max(1, effective_n_jobs(n_jobs))
    if asked is not None or type(backend).__name__.startswith("Dask"):
        return effective_n_jobs(asked or -1)
    return cpu_count() if pays and not backend.nesting_level else 1


def spread(tasks: Sequence[Callable[[], Result]], workers: int) -> Iterator[Result]:
    """The tasks' results, in order."""
    if workers == 1 or len(tasks) < 2:
        return (task() for task in tasks)
    pool = Parallel(min(workers, len(tasks)), return_as="generator", batch_size=1, max_nbytes=None)
    return iter(pool(delayed(task)() for task in tasks))
