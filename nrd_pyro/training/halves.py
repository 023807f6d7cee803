"""How often each input stays when the search sees only half of the rows.

Halves, not the bootstrap, whose repeated rows make noise look real.
"""

from functools import partial
from typing import Any

import numpy as np

from nrd_pyro.inference.fit import isolated
from nrd_pyro.results.fitted import Fitted, Sample
from nrd_pyro.selection.committee import spread, worker_count
from nrd_pyro.selection.watch import Watch
from nrd_pyro.training.restart import bench_for, fresh_start
from nrd_pyro.training.settings import Settings
from nrd_pyro.training.views import View


def _kept(settings: Settings, view: View, half: Sample, number: int) -> np.ndarray:
    with isolated():
        bench = bench_for(settings, view.rows(half, settings.device), Watch(), 3, number)
        structure = settings.search.run(
            bench, fresh_start(settings, view, bench), 1.0, True
        ).posterior.structure
    return np.isin(np.arange(len(structure.widths)), structure.inputs + structure.spread)


def half_sample_shares(fitted: Fitted, parameters: dict[str, Any], count: int) -> np.ndarray:
    settings, rows = Settings.of(parameters), len(fitted.sample.weight)
    view = View(fitted.predictor.encoder, fitted.predictor.targets, fitted.best.model.likelihood)
    rng = np.random.default_rng([settings.seed, 4])
    halves = (fitted.sample.take(rng.permutation(rows)[: (rows + 1) // 2]) for _ in range(count))
    tasks = [partial(_kept, settings, view, half, number) for number, half in enumerate(halves)]
    return np.asarray(np.mean(list(spread(tasks, worker_count(settings.n_jobs, count >= 20))), 0))
