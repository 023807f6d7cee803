"""Run tasks in this process, or in workers."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from joblib import Parallel, cpu_count, delayed, effective_n_jobs
from joblib.parallel import get_active_backend

Result = TypeVar("Result")


def worker_count(n_jobs: int | None, pays: bool) -> int:
    """With no `n_jobs`: what the caller's joblib context asks, or all cores if that pays."""
    backend, asked = get_active_backend()
    if n_jobs is not None:
        return n_jobs if n_jobs > 0 else max(1, effective_n_jobs(n_jobs))
    if asked is not None or type(backend).__name__.startswith("Dask"):
        return effective_n_jobs(asked or -1)
    return cpu_count() if pays and not backend.nesting_level else 1


def in_parallel(tasks: Sequence[Callable[[], Result]], workers: int) -> Iterator[Result]:
    """The tasks' results, in order."""
    if workers == 1 or len(tasks) < 2:
        return (task() for task in tasks)
    pool = Parallel(min(workers, len(tasks)), return_as="generator", batch_size=1, max_nbytes=None)
    return iter(pool(delayed(task)() for task in tasks))
