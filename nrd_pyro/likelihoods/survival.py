"""Times to an event, some of which had not yet come."""

import math
from collections.abc import Sequence

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from nrd_pyro.core.gamma import HyperPrior
from nrd_pyro.likelihoods.base import Likelihood
from nrd_pyro.likelihoods.values import MOST_LOG, Latents, Parameter, Wording

# Below this shape, a Weibull's moments overflow.
_LEAST_SHAPE = 0.1


class _Censored(dist.TorchDistribution):
    """A Weibull. Where `seen` is 0, `log_prob` is of a time later than the value."""

    arg_constraints: dict[str, torch.distributions.constraints.Constraint] = {}
    support = torch.distributions.constraints.positive

    def __init__(self, log_scale: Tensor, shape: Tensor, seen: Tensor) -> None:
        self.log_scale, self.power, self.seen = torch.broadcast_tensors(log_scale, shape, seen)
        super().__init__(self.log_scale.shape, validate_args=False)

    def expand(self, batch_shape: Sequence[int], _instance: object = None) -> "_Censored":
        return _Censored(self.log_scale.expand(batch_shape), self.power, self.seen)

    def _log_hazard(self, value: Tensor) -> Tensor:
        return (self.power * (value.log() - self.log_scale)).clamp(max=MOST_LOG)

    def log_prob(self, value: Tensor) -> Tensor:
        log_hazard = self._log_hazard(value)
        return self.seen * (log_hazard + (self.power / value).log()) - log_hazard.exp()

    def cdf(self, value: Tensor) -> Tensor:
        return -(-self._log_hazard(value.clamp(min=0)).exp()).expm1()

    def _times(self) -> dist.Weibull:
        return dist.Weibull(self.log_scale.exp(), self.power.clamp(min=_LEAST_SHAPE))

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:  # type: ignore[override]
        return self._times().sample(sample_shape)

    @property
    def mean(self) -> Tensor:
        return self._times().mean

    @property
    def variance(self) -> Tensor:
        return self._times().variance


class Survival(Likelihood):
    """A Weibull of scale exp(f): an accelerated failure time, and proportional hazards too."""

    conditioned = True

    def parameters(self, outputs: int) -> dict[str, Parameter]:
        return {"time_shape": Parameter(1.0, HyperPrior(1.5, 0.3), outputs)}

    def distribution(
        self, output: Tensor, spread: Tensor, latents: Latents
    ) -> dist.TorchDistribution:
        log_scale = output.clamp(-MOST_LOG, MOST_LOG)
        return _Censored(log_scale, latents["time_shape"], latents["given"]).to_event(1)

    @property
    def wording(self) -> Wording:
        return Wording(links=("log",), ratio="time")

    def is_density(self, y: Tensor, given: Tensor) -> Tensor:
        return (given > 0).expand_as(y)

    @staticmethod
    def kernel(
        f: np.ndarray, y: np.ndarray, theta: np.ndarray, gradient: np.ndarray, value: np.ndarray
    ) -> None:
        for k in range(f.shape[1]):
            shape = theta[k]
            for n in range(len(f)):
                log_time = math.log(y[n, k])
                seen = y[n, -1]
                log_hazard = min(
                    shape * (log_time - min(max(f[n, k], -MOST_LOG), MOST_LOG)), MOST_LOG
                )
                hazard = math.exp(log_hazard)
                gradient[n, k] = shape * (hazard - seen)
                if len(value):
                    value[n] += seen * (log_hazard + math.log(shape) - log_time) - hazard
