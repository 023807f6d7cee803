"""Likelihoods for real targets: Gaussian or Student-t noise, even or varying with the inputs."""

import math
from dataclasses import dataclass

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from nrd_pyro.model import gamma
from nrd_pyro.model.likelihood import Belief, Likelihood, Noise, Terms
from nrd_pyro.model.priors import HyperPrior

# The rate floors the noise at sd(y)·√(2·rate/N).
NOISE_HYPER_PRIOR = HyperPrior(math.sqrt(3) * 1e-4, 1e-4)
FREEDOM_RANGE = (1.0, 200.0)
_FREEDOM_STEPS = (1.0, 1 / 1.6, 1 / 1.1, 1.1, 1.6)
_FIRST_FREEDOM = 4.0


@dataclass(frozen=True)
class Gaussian(Likelihood):
    """Noise of precision β, or with `varying` β·exp(r), where r is linear in some inputs.

    With e = (y − mean)² + variance, L = ½⟨ln β⟩ + ½⟨r⟩ − ½ ln 2π − ½⟨β⟩⟨exp r⟩e, exactly.
    """

    varying: bool = False
    hyper: HyperPrior = NOISE_HYPER_PRIOR

    @property
    def name(self) -> str:
        return "varying" if self.varying else "gaussian"

    @property
    def even(self) -> bool:
        return not self.varying

    @property
    def has_spread(self) -> bool:
        return self.varying

    def initial(self, ones: Tensor) -> Noise:
        return {"shape": 100 * ones, "rate": 4 * ones}

    def sample_latents(self, ones: Tensor) -> dict[str, Tensor]:
        prior = dist.Gamma(self.hyper.shape * ones, self.hyper.rate * ones).to_event(1)
        return {"noise_precision": pyro.sample("noise_precision", prior)}

    def latent_posteriors(self, noise: Noise) -> dict[str, dist.TorchDistribution]:
        return {"noise_precision": dist.Gamma(noise["shape"], noise["rate"]).to_event(1)}

    def distribution(
        self, output: Tensor, spread: Tensor, latents: dict[str, Tensor]
    ) -> dist.TorchDistribution:
        return dist.Normal(output, _scale(spread, latents)).to_event(1)

    def precision(self, belief: Belief, noise: Noise) -> Tensor:
        """⟨β⟩⟨exp r⟩."""
        precision = (noise["shape"] / noise["rate"])[:, None]
        if belief.spread_mean is None or belief.spread_variance is None:
            return precision
        return precision * (belief.spread_mean + 0.5 * belief.spread_variance).exp()

    def noise_variance(self, belief: Belief, noise: Noise) -> Tensor:
        # ⟨1/β⟩ needs a shape above 1, which three rows give.
        variance = (noise["rate"] / (noise["shape"] - 1).clamp(min=0.5))[:, None]
        if belief.spread_mean is None or belief.spread_variance is None:
            return variance
        return variance * (0.5 * belief.spread_variance - belief.spread_mean).clamp(-40, 40).exp()

    def trust(self, y: Tensor, belief: Belief, noise: Noise) -> Tensor:
        return self.shape_terms(self.misfit(y, belief, noise), noise)[1].expand_as(y)

    def misfit(self, y: Tensor, belief: Belief, noise: Noise) -> Tensor:
        """The expected squared error, in units of the noise."""
        residual = y - belief.mean
        return self.precision(belief, noise) * torch.addcmul(belief.variance, residual, residual)

    def shape_terms(self, misfit: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        """The log density at unit precision, and the share of full trust that a row gets."""
        return -0.5 * (misfit + math.log(2 * math.pi)), misfit.new_ones(())

    def terms(self, y: Tensor, belief: Belief, noise: Noise, bound: bool) -> Terms:
        misfit = self.misfit(y, belief, noise)
        density, trust = self.shape_terms(misfit, noise)
        value = density + 0.5 * gamma.mean_log(noise["shape"], noise["rate"])[:, None]
        tau = (self.precision(belief, noise) * trust).expand_as(y)
        gradient = tau * (y - belief.mean)
        if belief.spread_mean is None:
            return Terms(value, gradient, tau)
        pull = 0.5 * trust * misfit
        return Terms(value + 0.5 * belief.spread_mean, gradient, tau, 0.5 - pull, pull)

    def statistics(self, y: Tensor, belief: Belief, noise: Noise, weight: Tensor) -> Tensor:
        return self.misfit(y, belief, noise) @ weight

    def update(self, statistics: Tensor, count: float, noise: Noise) -> Noise:
        squares = statistics * noise["rate"] / noise["shape"]
        shape = torch.full_like(squares, self.hyper.shape + count / 2)
        return {"shape": shape, "rate": self.hyper.rate + squares / 2}

    def divergence(self, noise: Noise) -> Tensor:
        prior_shape, prior_rate = noise["rate"].new_tensor(self.hyper)
        return gamma.divergence(noise["shape"], noise["rate"], prior_shape, prior_rate).sum()


class Student(Gaussian):
    """Student-t noise with learned degrees of freedom ν. Jensen's inequality gives the bound."""

    @property
    def name(self) -> str:
        return "student-varying" if self.varying else "student"

    @property
    def even(self) -> bool:
        return False

    def initial(self, ones: Tensor) -> Noise:
        return super().initial(ones) | {"freedom": _FIRST_FREEDOM * ones}

    def sample_latents(self, ones: Tensor) -> dict[str, Tensor]:
        freedom = pyro.param("noise_log_freedom", ones * math.log(_FIRST_FREEDOM)).exp()
        return super().sample_latents(ones) | {"freedom": freedom}

    def distribution(
        self, output: Tensor, spread: Tensor, latents: dict[str, Tensor]
    ) -> dist.TorchDistribution:
        return dist.StudentT(latents["freedom"], output, _scale(spread, latents)).to_event(1)

    def shape_terms(self, misfit: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        freedom = noise["freedom"][..., None]
        half = (freedom + 1) / 2
        constant = half.lgamma() - (freedom / 2).lgamma() - 0.5 * (freedom * math.pi).log()
        ratio = 1 + misfit / freedom
        return constant - half * ratio.log(), (1 + 1 / freedom) / ratio

    def _candidates(self, noise: Noise) -> tuple[Tensor, Tensor]:
        """A few values of ν, each with the factor on β that keeps the bulk of the density."""
        now = noise["freedom"]
        freedom = (now.new_tensor(_FREEDOM_STEPS)[:, None] * now).clamp(*FREEDOM_RANGE)
        return freedom, ((1 + 1 / freedom) / (1 + 1 / now)) ** 2

    def statistics(self, y: Tensor, belief: Belief, noise: Noise, weight: Tensor) -> Tensor:
        freedom, factor = self._candidates(noise)
        misfit = self.misfit(y, belief, noise)
        density, trust = self.shape_terms(misfit * factor[..., None], {"freedom": freedom})
        return torch.stack([density @ weight, (trust * misfit) @ weight])

    def update(self, statistics: Tensor, count: float, noise: Noise) -> Noise:
        freedom, factor = self._candidates(noise)
        gain = (count / 2 + self.hyper.shape) * factor.log()
        gain = gain - self.hyper.rate * factor * noise["shape"] / noise["rate"]
        best = (statistics[0] + gain).argmax(0, keepdim=True)
        updated = super().update(statistics[1].gather(0, best)[0], count, noise)
        return updated | {"freedom": freedom.gather(0, best)[0]}


def _scale(spread: Tensor, latents: dict[str, Tensor]) -> Tensor:
    # Draws from a broad Gamma underflow; the floor is far below any posterior value.
    return (latents["noise_precision"] * spread.exp()).clamp(1e-100, 1e100).rsqrt()


NOISES = {n.name: n for n in (Gaussian(), Student(), Gaussian(varying=True), Student(varying=True))}
