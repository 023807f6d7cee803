"""Student-t noise, for real targets with outliers."""

import math

import numpy as np
import pyro.distributions as dist
from torch import Tensor

from nrd_pyro.core import gamma
from nrd_pyro.core.arrays import Array, like, namespace, special
from nrd_pyro.core.gamma import HyperPrior
from nrd_pyro.core.lanes import exp
from nrd_pyro.likelihoods.expectations import FIRST_SHAPE, SHAPE
from nrd_pyro.likelihoods.gaussian import Gaussian, GaussianForms, noise_scale
from nrd_pyro.likelihoods.values import Latents, Marginals, Noise, Parameter, Wording

FREEDOM_RANGE = (1.0, 200.0)
_FREEDOM_STEPS = (1.0, 1 / 1.6, 1 / 1.1, 1.1, 1.6)
_FIRST_FREEDOM = 4.0
# The prior on ν (Juárez and Steel 2010).
_FREEDOM_PRIOR = HyperPrior(2.0, 0.1)


_SHAPE = "freedom" + SHAPE


def _freedom_divergence(mean: Array, shape: Array) -> Array:
    prior_shape, prior_rate = like(mean, _FREEDOM_PRIOR)
    return gamma.divergence(shape, shape / mean, prior_shape, prior_rate)


def _jensen_gap(mean: Array, shape: Array) -> Array:
    """A floor under what one row gains from ν being Gamma, and not fixed at its mean.

    As a scale mixture, the row's bound is linear in ν but for (ν/2) ln(ν/2) − ln Γ(ν/2). That is a
    line, plus ½ ln ν, less Stirling's remainder, which is less convex than 1/(6ν).
    """
    return 0.5 * gamma.mean_log(shape, shape) - 1 / (6 * mean * (shape - 1 + 1e-6))


class StudentForms(GaussianForms):
    """Jensen's inequality gives the bound."""

    @property
    def even(self) -> bool:
        return False

    def initial(self, ones: Array) -> Noise:
        freedom = {"freedom": _FIRST_FREEDOM * ones, _SHAPE: FIRST_SHAPE * ones}
        return super().initial(ones) | freedom

    def latents(self, noise: Noise) -> Latents:
        return super().latents(noise) | {"freedom": noise["freedom"]}

    def latent_posteriors(self, noise: Noise) -> dict[str, dist.TorchDistribution]:
        freedom = dist.Gamma(noise[_SHAPE], noise[_SHAPE] / noise["freedom"]).to_event(1)
        return super().latent_posteriors(noise) | {"freedom": freedom}

    def divergence(self, noise: Noise) -> Array:
        of_freedom = _freedom_divergence(noise["freedom"], noise[_SHAPE])
        return super().divergence(noise) + of_freedom.sum()

    def _row_constant(self, noise: Noise) -> Array:
        return super()._row_constant(noise) + _jensen_gap(noise["freedom"], noise[_SHAPE])

    def shape_terms(self, misfit: Array, noise: Noise) -> tuple[Array, Array]:
        freedom = noise["freedom"][..., None]
        half = (freedom + 1) / 2
        log = namespace(half).log
        log_gamma = special(half).gammaln
        constant = log_gamma(half) - log_gamma(freedom / 2) - 0.5 * log(freedom * math.pi)
        ratio = 1 + misfit / freedom
        return constant - half * log(ratio), (1 + 1 / freedom) / ratio

    def _candidates(self, noise: Noise) -> tuple[Array, Array]:
        """A few values of ν, each with the factor on β that keeps the bulk of the density."""
        now = noise["freedom"]
        freedom = (like(now, _FREEDOM_STEPS)[:, None] * now).clip(*FREEDOM_RANGE)
        return freedom, ((1 + 1 / freedom) / (1 + 1 / now)) ** 2

    def statistics(self, y: Array, marginals: Marginals, noise: Noise, weight: Array) -> Array:
        freedom, factor = self._candidates(noise)
        misfit = self.misfit(y, marginals, noise)
        density, trust = self.shape_terms(misfit * factor[..., None], {"freedom": freedom})
        return namespace(y).stack([density @ weight, (trust * misfit) @ weight])

    def update(self, statistics: Array, count: float, noise: Noise) -> Noise:
        freedom, factor = self._candidates(noise)
        xp = namespace(factor)
        gain = (count / 2 + self.likelihood.hyper.shape) * xp.log(factor)
        gain = gain - self.likelihood.hyper.rate * factor * noise["shape"] / noise["rate"]
        shape = xp.full_like(noise["freedom"], _FREEDOM_PRIOR.shape + count / 2)
        gain = gain + count * _jensen_gap(freedom, shape) - _freedom_divergence(freedom, shape)
        best = (statistics[0] + gain).argmax(0), xp.arange(len(shape))
        updated = super().update(statistics[1][best], count, noise)
        return updated | {"freedom": freedom[best], _SHAPE: shape}


class Student(Gaussian):
    """Student-t noise with learned degrees of freedom ν."""

    closed_forms = StudentForms

    @property
    def name(self) -> str:
        return "student-varying" if self.varying else "student"

    def parameters(self, outputs: int) -> dict[str, Parameter]:
        freedom = Parameter(_FIRST_FREEDOM, _FREEDOM_PRIOR, outputs)
        return super().parameters(outputs) | {"freedom": freedom}

    def location_scale(self, spread: Tensor, latents: Latents) -> tuple[Tensor, Tensor]:
        return noise_scale(spread, latents) ** 2, latents["freedom"]

    @staticmethod
    def kernel(
        f: np.ndarray, y: np.ndarray, theta: np.ndarray, gradient: np.ndarray, value: np.ndarray
    ) -> None:
        outputs = y.shape[1]
        varying = f.shape[1] > outputs
        for k in range(outputs):
            freedom = theta[outputs + k]
            constant = math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2)
            constant += 0.5 * math.log(theta[k] / (freedom * math.pi))
            usual = np.float32(theta[k])
            nu = np.float32(freedom)
            half = np.float32(0.5)
            for n in range(len(f)):
                spread = f[n, outputs + k] if varying else np.float32(0)
                precision = usual * exp(spread)
                residual = y[n, k] - f[n, k]
                misfit = precision * residual * residual
                trust = (nu + np.float32(1)) / (nu + misfit)
                gradient[n, k] = trust * precision * residual
                if varying:
                    gradient[n, outputs + k] = half - half * trust * misfit
            for n in range(len(value)):
                spread = f[n, outputs + k] if varying else np.float32(0)
                misfit = theta[k] * math.exp(spread) * (y[n, k] - f[n, k]) ** 2
                value[n] += constant + 0.5 * (spread - (freedom + 1) * math.log1p(misfit / freedom))

    def distribution(
        self, output: Tensor, spread: Tensor, latents: Latents
    ) -> dist.TorchDistribution:
        return dist.StudentT(latents["freedom"], output, noise_scale(spread, latents)).to_event(1)

    @property
    def wording(self) -> Wording:
        varying = ", varying with the inputs" * self.varying
        return Wording(
            links=("identity",), title=f"Student-t{varying}; {{freedom}} degrees of freedom"
        )
