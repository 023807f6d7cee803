"""Gaussian noise on real targets, even or varying with the inputs."""

import math
from dataclasses import dataclass

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from nrd_pyro.core import gamma
from nrd_pyro.core.arrays import Array, like, namespace
from nrd_pyro.core.compiling import compiled
from nrd_pyro.core.gamma import HyperPrior
from nrd_pyro.core.lanes import exp
from nrd_pyro.likelihoods.base import Likelihood
from nrd_pyro.likelihoods.expectations import Expectations
from nrd_pyro.likelihoods.values import Latents, Marginals, Noise, Parameter, Terms, Wording

# The rate floors the noise at sd(y)·√(2·rate/N). The shape keeps prior draws of y usable.
NOISE_HYPER_PRIOR = HyperPrior(0.15, 1e-6)
PAPER_NOISE_HYPER_PRIOR = HyperPrior(math.sqrt(3) * 1e-4, 1e-4)


@compiled
def _terms(
    parts: np.ndarray, precision: np.ndarray, row_constant: np.ndarray, freedom: np.ndarray
) -> np.ndarray:
    """`GaussianForms.terms` from y and the marginals, stacked. A `freedom` above 0 is Student's."""
    terms = np.empty(parts.shape)
    varying = len(parts) > 3
    for k in range(parts.shape[1]):
        nu = freedom[k]
        constant = row_constant[k] - 0.5 * math.log(2 * math.pi)
        if nu:
            constant += math.lgamma((nu + 1) / 2) - math.lgamma(nu / 2) - 0.5 * math.log(nu / 2)
        for n in range(parts.shape[2]):
            row_precision = precision[k] * (
                math.exp(parts[3, k, n] + 0.5 * parts[4, k, n]) if varying else 1
            )
            residual = parts[0, k, n] - parts[1, k, n]
            misfit = row_precision * (residual * residual + parts[2, k, n])
            trust = (nu + 1) / (nu + misfit) if nu else 1.0
            terms[0, k, n] = constant - 0.5 * (
                (nu + 1) * math.log(1 + misfit / nu) if nu else misfit
            )
            terms[1, k, n], terms[2, k, n] = row_precision * trust * residual, row_precision * trust
            if varying:
                terms[0, k, n] += 0.5 * parts[3, k, n]
                terms[3, k, n], terms[4, k, n] = 0.5 - 0.5 * trust * misfit, 0.5 * trust * misfit
    return terms


class GaussianForms(Expectations):
    """With e = (y − mean)² + variance, L = ½⟨ln β⟩ + ½⟨r⟩ − ½ ln 2π − ½⟨β⟩⟨exp r⟩e, exactly."""

    likelihood: "Gaussian"
    is_bound = True
    takes_arrays = True

    @property
    def even(self) -> bool:
        return not self.likelihood.varying

    def initial(self, ones: Array) -> Noise:
        return {"shape": 100 * ones, "rate": 4 * ones}

    def latents(self, noise: Noise) -> Latents:
        return {"noise_precision": noise["shape"] / noise["rate"]}

    def latent_posteriors(self, noise: Noise) -> dict[str, dist.TorchDistribution]:
        return {"noise_precision": dist.Gamma(noise["shape"], noise["rate"]).to_event(1)}

    def precision(self, marginals: Marginals, noise: Noise) -> Array:
        """⟨β⟩⟨exp r⟩."""
        precision = (noise["shape"] / noise["rate"])[:, None]
        if marginals.spread_mean is None or marginals.spread_variance is None:
            return precision
        spread = marginals.spread_mean + 0.5 * marginals.spread_variance
        return precision * namespace(spread).exp(spread)

    def noise_variance(self, marginals: Marginals, noise: Noise) -> Array:
        # ⟨1/β⟩ needs a shape above 1, which three rows give.
        variance = (noise["rate"] / (noise["shape"] - 1).clamp(min=0.5))[:, None]
        if marginals.spread_mean is None or marginals.spread_variance is None:
            return variance
        return (
            variance
            * (0.5 * marginals.spread_variance - marginals.spread_mean).clamp(-40, 40).exp()
        )

    def trust(self, y: Array, marginals: Marginals, noise: Noise) -> Array:
        return self.shape_terms(self.misfit(y, marginals, noise), noise)[1].expand_as(y)

    def misfit(self, y: Array, marginals: Marginals, noise: Noise) -> Array:
        """The expected squared error, in units of the noise."""
        residual = y - marginals.mean
        return self.precision(marginals, noise) * (marginals.variance + residual * residual)

    def shape_terms(self, misfit: Array, noise: Noise) -> tuple[Array, Array]:
        """The log density at unit precision, and the share of full trust that a row gets."""
        return -0.5 * (misfit + math.log(2 * math.pi)), misfit.new_ones(())

    def _row_constant(self, noise: Noise) -> Array:
        """For each output, the part of a row's expected log density that no row changes."""
        return 0.5 * gamma.mean_log(noise["shape"], noise["rate"])

    def terms(self, y: Array, marginals: Marginals, noise: Noise, bound: bool) -> Terms:
        if isinstance(y, np.ndarray):
            return self._compiled_terms(y, marginals, noise)
        misfit = self.misfit(y, marginals, noise)
        density, trust = self.shape_terms(misfit, noise)
        value = density + self._row_constant(noise)[:, None]
        tau = (self.precision(marginals, noise) * trust).expand_as(y)
        gradient = tau * (y - marginals.mean)
        if marginals.spread_mean is None:
            return Terms(value, gradient, tau)
        pull = 0.5 * trust * misfit
        return Terms(value + 0.5 * marginals.spread_mean, gradient, tau, 0.5 - pull, pull)

    def _compiled_terms(self, y: np.ndarray, marginals: Marginals, noise: Noise) -> Terms:
        precision = noise["shape"] / noise["rate"]
        freedom = noise.get("freedom", 0 * precision)
        parts = np.array([part for part in (y, *marginals) if part is not None])
        return Terms(*_terms(parts, precision, self._row_constant(noise), freedom))

    def statistics(self, y: Array, marginals: Marginals, noise: Noise, weight: Array) -> Array:
        return self.misfit(y, marginals, noise) @ weight

    def update(self, statistics: Array, count: float, noise: Noise) -> Noise:
        squares = statistics * noise["rate"] / noise["shape"]
        shape = namespace(squares).full_like(squares, self.likelihood.hyper.shape + count / 2)
        return {"shape": shape, "rate": self.likelihood.hyper.rate + squares / 2}

    def divergence(self, noise: Noise) -> Array:
        prior_shape, prior_rate = like(noise["rate"], self.likelihood.hyper)
        return gamma.divergence(noise["shape"], noise["rate"], prior_shape, prior_rate).sum()


@dataclass(frozen=True)
class Gaussian(Likelihood):
    """Noise of precision β, or with `varying` β·exp(r), where r is linear in some inputs."""

    varying: bool = False
    hyper: HyperPrior = NOISE_HYPER_PRIOR

    closed_forms = GaussianForms

    @property
    def name(self) -> str:
        return "varying" if self.varying else "gaussian"

    @property
    def has_spread(self) -> bool:
        return self.varying

    def parameters(self, outputs: int) -> dict[str, Parameter]:
        return {"noise_precision": Parameter(4.0, self.hyper, outputs)}

    def location_scale(self, spread: Tensor, latents: Latents) -> tuple[Tensor, Tensor]:
        freedom = torch.full_like(latents["noise_precision"], math.inf)
        return noise_scale(spread, latents) ** 2, freedom

    @staticmethod
    def kernel(
        f: np.ndarray, y: np.ndarray, theta: np.ndarray, gradient: np.ndarray, value: np.ndarray
    ) -> None:
        outputs = y.shape[1]
        varying = f.shape[1] > outputs
        for k in range(outputs):
            constant = 0.5 * math.log(theta[k] / (2 * math.pi))
            usual = theta[k]
            for n in range(len(f)):
                spread = f[n, outputs + k] if varying else np.float32(0)
                precision = usual * exp(spread)
                residual = y[n, k] - f[n, k]
                misfit = precision * residual * residual
                gradient[n, k] = precision * residual
                if varying:
                    gradient[n, outputs + k] = 0.5 - 0.5 * misfit
                if len(value):
                    value[n] += constant + 0.5 * (spread - misfit)

    def distribution(
        self, output: Tensor, spread: Tensor, latents: Latents
    ) -> dist.TorchDistribution:
        return dist.Normal(output, noise_scale(spread, latents)).to_event(1)

    @property
    def wording(self) -> Wording:
        return Wording(
            links=("identity",), title="Gaussian" + ", varying with the inputs" * self.varying
        )


def noise_scale(spread: Tensor, latents: Latents) -> Tensor:
    # Draws from a broad Gamma underflow; the floor is far below any posterior value.
    return (latents["noise_precision"] * spread.exp()).clamp(1e-30, 1e30).rsqrt()
