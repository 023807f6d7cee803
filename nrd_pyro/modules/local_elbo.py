"""A module's ELBO on a mini-batch, as a Pyro loss."""

from typing import Any

import torch
from pyro.infer import ELBO
from torch import Tensor

from nrd_pyro.core.isolation import check_handlers
from nrd_pyro.likelihoods.values import Noise
from nrd_pyro.modules.guide import ModuleGuide
from nrd_pyro.modules.inputs import Inputs, row_count
from nrd_pyro.modules.model import ModuleNetwork, NoiseSource
from nrd_pyro.nrd import precisions
from nrd_pyro.nrd.diagonal import Diagonal
from nrd_pyro.nrd.guide import updated_gammas

# The precisions move slowly, and their update reads every weight.
_UPDATE_EVERY = 20


def sampled_rows(
    model: ModuleNetwork,
    posterior: Diagonal,
    noise: Noise,
    x: Inputs,
    y: Tensor,
    source: NoiseSource | None = None,
) -> Tensor:
    """An unbiased estimate of each row's expected log likelihood."""
    latents = model.likelihood.expectations.latents(noise)
    latents |= {
        name: posterior.rsample((row_count(x),))
        for name, posterior in model.likelihood.expectations.latent_posteriors(noise).items()
    }
    targets, observed = model.observe(
        model.function(posterior.mean, x, posterior.variance, source), latents, y
    )
    return targets.log_prob(observed)


class LocalELBO(ELBO):
    """The negative ELBO of a `ModuleNetwork`, with far less noise than `Trace_ELBO`.

    Rows draw their own activations where they can, and the divergences are exact. Under `SVI`, the
    precisions get their conjugate update, and the optimiser moves all else. A `prior_weight` under
    1 weakens the prior in the gradient, though not in the value.
    """

    def __init__(self, prior_weight: float = 1.0) -> None:
        super().__init__()
        self.prior_weight = prior_weight
        self._steps = 0
        self._prior_terms: tuple[ModuleNetwork, Tensor, float] | None = None

    def _get_trace(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("The local ELBO draws no traces")

    def _fit(
        self, model: ModuleNetwork, posterior: Diagonal, noise: Noise, x: Inputs, y: Tensor
    ) -> Tensor:
        if type(model).__call__ is not ModuleNetwork.__call__:
            raise TypeError("LocalELBO needs a plain ModuleNetwork, unwrapped. Use Trace_ELBO.")
        check_handlers()
        fit = sampled_rows(model, posterior, noise, x, y).mean() * (model.rows or row_count(x))
        return fit - model.likelihood.expectations.divergence(noise)

    def differentiable_loss(
        self, model: ModuleNetwork, guide: ModuleGuide, x: Inputs, y: Tensor
    ) -> Tensor:
        posterior, noise = guide.posterior()
        return -self._fit(model, posterior, noise, x, y) - sum(posterior.penalties(model.tying))

    def loss(self, model: ModuleNetwork, guide: ModuleGuide, x: Inputs, y: Tensor) -> float:
        with torch.no_grad():
            return float(self.differentiable_loss(model, guide, x, y))

    @torch.no_grad()
    def _update_precisions(self, model: ModuleNetwork, guide: ModuleGuide) -> None:
        old = guide.posterior()[0]
        tying = model.tying
        parameters = guide.parameters()
        squares = (old.mean**2 + old.variance).double()
        shape, rate = updated_gammas(tying, old.shape / old.rate, squares, tying.counts)
        new = old._replace(shape=shape, rate=rate)
        for name in ("precision_log_shape", "precision_log_mean"):
            parameters[name].copy_(new.parameters()[name])
        log_precisions, divergence = precisions.bound_terms(tying, shape, rate)
        self._prior_terms = (
            model,
            new.prior_precision(tying).to(old.mean),
            float((log_precisions - divergence).sum()),
        )

    def loss_and_grads(
        self, model: ModuleNetwork, guide: ModuleGuide, x: Inputs, y: Tensor
    ) -> float:
        if (
            not self._prior_terms
            or self._prior_terms[0] is not model
            or self._steps % _UPDATE_EVERY == 0
        ):
            self._update_precisions(model, guide)
        assert self._prior_terms is not None
        _, prior, constant = self._prior_terms
        self._steps = self._steps + 1
        model.register()
        with torch.enable_grad():
            posterior, noise = guide.posterior()
            fit = self._fit(model, posterior, noise, x, y)
            (-fit).backward()
        with torch.no_grad():
            # The weights' divergence is most of the arithmetic, so its gradient is added by hand.
            mean = posterior.mean
            log_sd = posterior.log_sd
            pull = prior * mean
            uncertainty = prior * posterior.variance
            mean.grad.add_(pull, alpha=self.prior_weight)  # type: ignore[union-attr]
            log_sd.grad.add_(uncertainty - 1, alpha=self.prior_weight)  # type: ignore[union-attr]
            return (
                -float(fit + log_sd.sum() + 0.5 * (len(mean) - pull @ mean - uncertainty.sum()))
                - constant
            )
