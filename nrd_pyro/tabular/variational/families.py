"""The objective that goes with each family of posterior."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nrd_pyro.tabular.variational.compiled_joint import CompiledJoint, suits
from nrd_pyro.tabular.variational.joint import Joint
from nrd_pyro.tabular.variational.meanfield import MeanField
from nrd_pyro.tabular.variational.objective import Objective
from nrd_pyro.tabular.variational.posterior import Posterior
from nrd_pyro.tabular.variational.rows import Batch, Rows, narrowing

_DRAWS = 200


def objective_for(posterior: Posterior, rows: Rows | None = None) -> Objective:
    if posterior.family != "joint":
        return MeanField()
    return CompiledJoint() if rows and suits(posterior, rows) else Joint()


def expected_fit(posterior: Posterior, rows: Rows) -> Tensor:
    """The expected log likelihood of rows that have all the table's columns."""
    moments = objective_for(posterior).forward_pass(posterior)
    return rows.map(narrowing(posterior.structure)).sum(moments.value).value


class _Drawn(NamedTuple):
    values: Tensor


def _drawn_fit(posterior: Posterior, weights: Tensor, batch: Batch) -> _Drawn:
    likelihood, values = posterior.model.likelihood, []
    for some in weights.split(_DRAWS // 4):
        output, spread = posterior.model.function(some, batch.x.T)
        found, y = likelihood.observe(
            output, spread, likelihood.latents(posterior.noise), batch.y.T
        )
        values.append(found.log_prob(y) @ batch.weight)
    return _Drawn(torch.cat(values))


def sampled_fit(posterior: Posterior, rows: Rows) -> float:
    """The expected log likelihood by sampling, less three standard errors, to lie below it."""
    normal = np.random.default_rng(0).standard_normal((_DRAWS, len(posterior.mean)))
    weights = posterior.mean + posterior.mean.new_tensor(normal) @ posterior.dense_root().T
    values = rows.sum(partial(_drawn_fit, posterior, weights)).values
    return float(values.mean() - 3 * values.std() / _DRAWS**0.5)
