"""The objective that goes with each family of posterior."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nrd_pyro.likelihoods.base import drawn_latents
from nrd_pyro.likelihoods.values import Latents
from nrd_pyro.nrd.model import Network
from nrd_pyro.nrd.posterior import Posterior
from nrd_pyro.nrd.sweep.joint import Joint
from nrd_pyro.nrd.sweep.meanfield import MeanField
from nrd_pyro.nrd.sweep.objective import Objective
from nrd_pyro.nrd.sweep.rows import Batch, Rows, narrowing

# Draws for a sampled bound: fewer on a long table, where the bound's own scale is larger.
_MOST_DRAWS = 200
_AT_ONCE = 25
_DRAWN_CELLS = 400_000


def objective_for(posterior: Posterior) -> Objective:
    if posterior.structure.signs and posterior.family != "joint":
        raise ValueError('The closed form keeps fixed signs only with the "joint" family')
    return Joint() if posterior.family == "joint" else MeanField()


def expected_fit(posterior: Posterior, rows: Rows) -> Tensor:
    """The expected log likelihood of rows that have all the table's columns."""
    moments = objective_for(posterior).forward_pass(posterior)
    return rows.map(narrowing(posterior.structure)).sum(moments.value).value


class _Drawn(NamedTuple):
    values: Tensor


def _drawn_fit(model: Network, weights: Tensor, latents: Latents, batch: Batch) -> _Drawn:
    values = []
    for some in torch.arange(len(weights)).split(_AT_ONCE):
        output, spread = model.function(weights[some], batch.x.T)
        drawn = {name: value[some, None] for name, value in latents.items()}
        targets, y = model.likelihood.observe(output, spread, drawn, batch.y.T)
        values.append(targets.log_prob(y) @ batch.weight)
    return _Drawn(torch.cat(values))


def sampled_fit(posterior: Posterior, rows: Rows) -> float:
    """The expected log likelihood by sampling, less three standard errors, to lie below it."""
    rng = np.random.default_rng(0)
    count = int(np.clip(_DRAWN_CELLS // rows.size, _AT_ONCE, _MOST_DRAWS))
    normal = rng.standard_normal((count, len(posterior.mean)))
    weights = posterior.mean + posterior.mean.new_tensor(normal) @ posterior.dense_root().T
    latents = drawn_latents(posterior.model.likelihood, posterior.noise, count, rng)
    values = rows.sum(partial(_drawn_fit, posterior.model, weights, latents)).values
    return float(values.mean() - 3 * values.std() / count**0.5)
