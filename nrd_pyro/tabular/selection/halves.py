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
from nrd_pyro.tabular.settings import Settings
from nrd_pyro.tabular.views import View


def _kept(settings: Settings, view: View, half: Sample, number: int) -> np.ndarray:
    with isolated():
        search = search_for(settings, view, view.rows(half, settings.device), Watch(), 3, number)
        fit = settings.search.run(search, fresh_start(settings, view, search.space), True)
    return np.isin(np.arange(len(view.encoder.widths)), fit.posterior.structure.read)


def half_sample_shares(fitted: Fitted, parameters: dict[str, Any], count: int) -> np.ndarray:
    settings, rows = Settings.of(parameters), len(fitted.sample.weight)
    direct, coders = fitted.best.structure.direct, fitted.predictor.encoder.coders
    groups = tuple(id for id in direct if getattr(coders[id], "grouping", False))
    keep = tuple(id for id in direct if id not in groups)
    view = View(
        fitted.predictor.encoder,
        fitted.predictor.targets,
        fitted.best.model.likelihood,
        groups,
        keep,
    )
    rng = np.random.default_rng([settings.seed, 4])
    halves = (fitted.sample.take(rng.permutation(rows)[: (rows + 1) // 2]) for _ in range(count))
    tasks = [partial(_kept, settings, view, half, number) for number, half in enumerate(halves)]
    return np.asarray(
        np.mean(list(in_parallel(tasks, worker_count(settings.n_jobs, count >= 20))), 0)
    )
