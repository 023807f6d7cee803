"""The Gaussian process as a Pyro model."""

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from nrd_pyro.wide.process.covariance import (
    Inputs,
    Scales,
    covariance,
    noise_variance,
    prior_of,
    scaled,
)

Rows = tuple[Tensor, Tensor, Tensor]


class GaussianProcess:
    """The weights are integrated out, so the sites are `Scales`'s fields and `y`.

    Given y, that is observed under its marginal. Without y, it is drawn given the `training` rows'
    x, y and weights, so that `Predictive` gives the posterior predictive distribution.

    A weight divides a row's noise variance, and says nothing more. Were it to stand for that many
    equal targets, a few copied rows would prove that there is no noise.
    """

    def __init__(self, inputs: Inputs, training: Rows) -> None:
        self.prior = prior_of(inputs)
        self.inputs = Inputs._make(map(torch.from_numpy, inputs))
        self.training = training

    def _scales(self) -> Scales:
        values = []
        for name, mean, sd in zip(Scales._fields, *self.prior, strict=True):
            kind = dist.Normal if name == "bend" else dist.LogNormal
            prior = kind(torch.from_numpy(mean), torch.from_numpy(sd)).to_event(1)
            values.append(pyro.sample(name, prior) if len(mean) else torch.from_numpy(mean))
        return Scales._make(values)

    def _covariance(self, a: Tensor, b: Tensor, scales: Scales) -> Tensor:
        a, b = (scaled(torch, x.double(), self.inputs, scales) for x in (a, b))
        return covariance(torch, a, b, self.inputs, scales)

    def _noisy(self, x: Tensor, weight: Tensor, scales: Scales) -> Tensor:
        noise = noise_variance(scales)[..., None] / weight
        return self._covariance(x, x, scales) + torch.diag_embed(noise)

    def __call__(self, x: Tensor, y: Tensor | None = None, weight: Tensor | None = None) -> Tensor:
        scales = self._scales()
        weight = x.new_ones(len(x)) if weight is None else weight
        matrix = self._noisy(x, weight, scales)
        mean = matrix.new_zeros(len(x))
        if y is None:
            known_x, known_y, known_weight = self.training
            across = self._covariance(known_x, x, scales)
            carried = torch.linalg.solve(self._noisy(known_x, known_weight, scales), across)
            mean = known_y[:, 0] @ carried
            matrix = matrix - across.mT @ carried
        rows = dist.MultivariateNormal(mean, scale_tril=torch.linalg.cholesky(matrix))
        as_column = dist.transforms.ReshapeTransform(torch.Size([len(x)]), torch.Size([len(x), 1]))
        observed = None if y is None else y.double().reshape(len(x), 1)
        return pyro.sample("y", dist.TransformedDistribution(rows, [as_column]), obs=observed)
