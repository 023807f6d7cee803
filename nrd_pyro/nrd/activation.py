"""The activation g(z) = erf(z/√2), and its moments when z is Gaussian."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from nrd_pyro.likelihoods.quadrature import gauss_hermite

_POINTS, _WEIGHTS = (torch.from_numpy(part) for part in np.polynomial.legendre.leggauss(5))


def activation(z: Tensor) -> Tensor:
    return torch.erf(z * math.sqrt(0.5))


def slope(z: Tensor) -> Tensor:
    # The floor keeps products of slopes clear of subnormal numbers, which are very slow.
    return (z * z).clamp_(max=30.0).mul_(-0.5).exp_() * math.sqrt(2 / math.pi)


class Moments:
    """The mean φ and variance ψ of g(z), for z ~ N(`centre`, `spread`).

    With k = (1+s²)^-½, m = μk and c = (1+2s²)^-½:

        φ = erf(m/√2)        ψ = (4/π) ∫_c^1 exp(−m²(1+u²)/2) / (1+u²) du
    """

    def __init__(self, centre: Tensor, spread: Tensor) -> None:
        self.k = (1 + spread).rsqrt()
        self.m = centre * self.k
        self.c = (1 + 2 * spread).rsqrt()
        self.mean = activation(self.m)
        self.exponent = (self.m * self.m * -0.5).clamp(min=-100.0)
        half = spread * self.c * self.c / (1 + self.c)  # (1 − c)/2, without cancellation
        u = 1 - (1 + _POINTS.to(centre)).view(-1, *[1] * centre.ndim) * half
        u = torch.addcmul(u.new_ones(()), u, u)
        integrand = (u * self.exponent).exp_() / u
        self.variance = torch.tensordot(_WEIGHTS.to(centre) * (4 / math.pi), integrand, 1) * half

    def pull_back(self, by_mean: Tensor, by_variance: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From derivatives by φ and ψ, those by the centre and the spread; and ∂φ/∂μ."""
        density = self.exponent.exp() * math.sqrt(2 / math.pi)
        gap = activation(self.m * self.c) - self.mean
        by_m = torch.addcmul(by_mean, by_variance, gap, value=2) * density
        by_width = (self.exponent * (1 + self.c * self.c)).exp_() * self.c * by_variance
        by_spread = torch.addcmul(by_width * (2 / math.pi), by_m, self.m, value=-0.5)
        return by_m * self.k, by_spread * self.k * self.k, density * self.k


def own_slope(function: Callable[[Tensor], Tensor], z: Tensor) -> Tensor:
    """By central differences, for an activation of the user's."""
    return (function(z + 1e-5) - function(z - 1e-5)) / 2e-5


class OwnMoments:
    """`Moments` of any activation, by quadrature."""

    def __init__(
        self, function: Callable[[Tensor], Tensor], centre: Tensor, spread: Tensor
    ) -> None:
        self.points, self.weights = (part.to(centre) for part in gauss_hermite(32))
        self.function = function
        self.sd = (spread + 1e-12).sqrt()
        self.z = centre[..., None] + self.sd[..., None] * self.points
        values = function(self.z)
        self.mean = values @ self.weights
        self.centred = values - self.mean[..., None]
        self.variance = self.centred**2 @ self.weights

    def pull_back(self, by_mean: Tensor, by_variance: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        slopes = own_slope(self.function, self.z)
        by_z = (by_mean[..., None] + 2 * by_variance[..., None] * self.centred) * slopes
        by_spread = by_z @ (self.weights * self.points) / (2 * self.sd)
        return by_z @ self.weights, by_spread, slopes @ self.weights


def value_and_slope(
    z: Tensor, users_function: Callable[[Tensor], Tensor] | None
) -> tuple[Tensor, Tensor]:
    """Of the user's own activation, or else of the usual one."""
    return (
        (users_function(z), own_slope(users_function, z))
        if users_function
        else (activation(z), slope(z))
    )
