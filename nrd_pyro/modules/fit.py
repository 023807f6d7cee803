"""A module's posterior: where it starts, and its training by SVI."""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyro
import torch
from pyro.infer import SVI
from pyro.optim import Adam  # type: ignore[attr-defined]
from torch import Tensor

from nrd_pyro.core.isolation import own_store
from nrd_pyro.core.score import Score
from nrd_pyro.likelihoods import Gaussian
from nrd_pyro.likelihoods.values import Marginals, Noise
from nrd_pyro.modules.data import Batch
from nrd_pyro.modules.guide import ModuleGuide
from nrd_pyro.modules.local_elbo import LocalELBO
from nrd_pyro.modules.model import ModuleNetwork
from nrd_pyro.modules.units import trainable_norms
from nrd_pyro.nrd.diagonal import Diagonal
from nrd_pyro.nrd.guide import updated_gammas
from nrd_pyro.search.watch import Watch

# Logarithms of scales have further to go than weights, so Adam's rate for them is higher.
_LOG_RATE = 3e-2
_WARM_UP_STEPS = 20
# The curvature is a mean of so many batches' squared gradients.
_CURVATURE_BATCHES = 12
# Where it is nearly flat it is no guide, so an sd is at most this share of its layer's weights.
_MOST_FIRST_SD = 0.2
_PRECISION_UPDATES = 5


class ModuleFit(NamedTuple):
    """`terms` holds the scored batches' log likelihoods, for the error of a comparison."""

    model: ModuleNetwork
    posterior: Diagonal
    noise: Noise
    score: Score = Score(-float("inf"), 0.0, 0.0, True)
    terms: Tensor | None = None


@torch.no_grad()
def first_fit(model: ModuleNetwork, batch: Batch) -> ModuleFit:
    """Narrow about the module's own weights. Gaussian noise starts at the size of its errors."""
    guide = ModuleGuide(model)
    noise = guide.noise
    if isinstance(model.likelihood, Gaussian):
        rows = model.rows or len(batch.y)
        output = model.function(guide.start.mean, batch.x).T.double()
        weight = output.new_full((len(batch.y),), rows / len(batch.y))
        marginals = Marginals(output, 0 * output)
        sums = model.likelihood.expectations.statistics(
            batch.y.T.double(), marginals, noise, weight
        )
        noise = model.likelihood.expectations.update(sums, rows, noise)
    return ModuleFit(model, guide.start, noise)


def _fisher(fit: ModuleFit, batches: list[Batch]) -> Tensor:
    """The diagonal of one row's Fisher information, from targets that the model draws itself."""
    model = fit.model
    mean = fit.posterior.mean.clone().requires_grad_()
    latents = model.likelihood.expectations.latents(fit.noise)
    latents |= {
        name: q.mean
        for name, q in model.likelihood.expectations.latent_posteriors(fit.noise).items()
    }
    total = torch.zeros_like(mean)
    for number in range(_CURVATURE_BATCHES):
        x, y = batches[number % len(batches)]
        with torch.enable_grad():
            targets = model.observe(model.function(mean, x), latents, y)[0]
            gradient = torch.autograd.grad(targets.log_prob(targets.sample()).sum(), mean)[0]
        total += gradient**2 / len(y)
    return total / _CURVATURE_BATCHES


def _with_precisions(posterior: Diagonal, model: ModuleNetwork) -> Diagonal:
    squares = (posterior.mean**2 + posterior.variance).double()
    shape = posterior.shape
    rate = posterior.rate
    for _ in range(_PRECISION_UPDATES):
        shape, rate = updated_gammas(model.tying, shape / rate, squares, model.tying.counts)
    return posterior._replace(shape=shape, rate=rate)


def with_curvature(fit: ModuleFit, batches: list[Batch], prior_weight: float) -> ModuleFit:
    """Laplace's posterior about trained weights, which can rank nodes before any training."""
    model = fit.model
    posterior = _with_precisions(fit.posterior, model)
    curvature = _fisher(fit, batches) * (model.rows or 1) / prior_weight
    sd = (curvature + posterior.prior_precision(model.tying)).rsqrt().to(curvature)
    means = model.split(posterior.mean)
    for name, part in model.split(sd).items():
        weights = means[name.rpartition(".")[0] + ".weight"]
        part.clamp_(max=_MOST_FIRST_SD * float(weights.square().mean().sqrt()) + 1e-6)
    return fit._replace(posterior=_with_precisions(posterior._replace(log_sd=sd.log()), model))


def _progress(steps: int, watch: Watch) -> Iterator[tuple[int, float]]:
    """Each step, with the share of the run that is done: by its steps, or by its time."""
    start = time.time()
    for step in range(steps):
        if watch.expired():
            return
        yield step, max(step / steps, (time.time() - start) / max(watch.deadline - start, 1e-9))


def trained(
    fit: ModuleFit,
    batches: Iterator[Batch],
    steps: int,
    rate: float,
    prior_weight: Callable[[float], float],
    watch: Watch,
) -> ModuleFit:
    """SVI with Adam, whose rate falls at the end. `prior_weight` is told the share that is done."""
    model = fit.model.without([])[0]
    with own_store(), pyro.validation_enabled(False):
        guide = ModuleGuide(model, fit.posterior, fit.noise)
        loss = LocalELBO()
        adam = Adam(lambda name: {"lr": 0.0, "fused": True, "betas": (0.9, 0.99)})
        svi = SVI(model, guide, adam, loss)
        rates = {value: _LOG_RATE for name, value in guide.parameters().items() if "log" in name}
        for layer in trainable_norms(model.anatomy.module):
            layer.train()
        for step, done in _progress(steps, watch):
            share = min(1.0, (step + 1) / _WARM_UP_STEPS, 2 * (1 - done) + 0.02)
            for value, optimiser in adam.optim_objs.items():
                optimiser.param_groups[0]["lr"] = share * rates.get(value, rate)
            loss.prior_weight = prior_weight(done)
            if not np.isfinite(svi.step(*next(batches))):
                raise FloatingPointError("The module's loss is not finite on a batch of these rows")
        model.anatomy.module.eval().zero_grad()
        posterior, noise = guide.posterior()
    noise = {name: value.detach() for name, value in noise.items()}
    return ModuleFit(model, Diagonal._make(part.detach() for part in posterior), noise)
