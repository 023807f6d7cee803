"""How often each input stays when the search sees only half of the rows.

Halves, not the bootstrap, whose repeated rows make noise look real.
"""

from functools import partial
from typing import Any

import numpy as np

from nrd_pyro.core.isolation import isolated
from nrd_pyro.core.workers import in_parallel, worker_count
from nrd_pyro.search.watch import Watch
from nrd_pyro.tabular.prediction.fitted import Fitted, Sample
from nrd_pyro.tabular.selection.restart import fresh_start, search_for
from nrd_pyro.tabular.settings import Settings, Stream
from nrd_pyro.tabular.views import View, fitted_view


def _kept(settings: Settings, view: View, half: Sample, number: int) -> np.ndarray:
    with isolated():
        search = search_for(settings, view, view.rows(half), Watch(), Stream.HALF_SEARCHES, number)
        fit = settings.search.run(search, fresh_start(settings, view, search.space))
    return np.isin(np.arange(len(view.encoder.widths)), fit.posterior.structure.read)


def half_sample_shares(fitted: Fitted, parameters: dict[str, Any], count: int) -> np.ndarray:
    settings = Settings.of(parameters)
    rows = len(fitted.stored.weight)
    view = fitted_view(fitted)
    rng = np.random.default_rng([settings.seed, Stream.HALVES])
    halves = (fitted.sample.take(rng.permutation(rows)[: (rows + 1) // 2]) for _ in range(count))
    tasks = [partial(_kept, settings, view, half, number) for number, half in enumerate(halves)]
    return np.asarray(
        np.mean(list(in_parallel(tasks, worker_count(settings.n_jobs, count >= 20))), 0)
    )
