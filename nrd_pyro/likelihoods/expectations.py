"""A likelihood's part of the variational objective. Tensors are outputs × rows."""

from typing import ClassVar

import pyro.distributions as dist
import torch
from torch import Tensor

from nrd_pyro.core import gamma
from nrd_pyro.core.arrays import Array
from nrd_pyro.likelihoods.observation import first_latents
from nrd_pyro.likelihoods.quadrature import normal_points
from nrd_pyro.likelihoods.values import Latents, Marginals, Noise, Observer, Terms

# In `Noise`, a parameter's name holds its guide's mean, and the name with this ending its shape.
SHAPE = "_concentration"
FIRST_SHAPE = 100.0
_POINTS = 10
# Stein's identity divides by the sd.
_LEAST_VARIANCE = 1e-8
# A parameter's logarithm moves by at most this in one Newton step.
_LONGEST_STEP = 0.7


class Expectations:
    """A Gamma guide for each parameter, and expected log densities by quadrature.

    Closed forms are a subclass, which overrides `terms`, `statistics` and `update`.
    """

    # Whether `terms` can give a bound. Quadrature takes the output for Gaussian, so it cannot.
    is_bound: ClassVar[bool] = False
    # Whether its methods take NumPy's arrays too, on which a small sweep is several times quicker.
    takes_arrays: ClassVar[bool] = False

    def __init__(self, likelihood: Observer) -> None:
        self.likelihood = likelihood

    @property
    def even(self) -> bool:
        """Whether τ is the same in every row."""
        return False

    def initial(self, ones: Tensor) -> Noise:
        """The guide's first parameters. `ones` has a 1 for each output."""
        means = first_latents(self.likelihood, ones)
        shapes = {name + SHAPE: torch.full_like(mean, FIRST_SHAPE) for name, mean in means.items()}
        return means | shapes

    def latents(self, noise: Noise) -> Latents:
        """The parameters' means under the guide."""
        return {name: noise[name] for name in self.likelihood.parameters(1)}

    def latent_posteriors(self, noise: Noise) -> dict[str, dist.TorchDistribution]:
        """The guide's distribution at each parameter's site."""
        return {
            name: dist.Gamma(noise[name + SHAPE], noise[name + SHAPE] / mean).to_event(1)
            for name, mean in self.latents(noise).items()
            if len(mean)
        }

    def divergence(self, noise: Noise) -> Tensor | float:
        """The KL divergence of the parameters' guide from their prior."""
        if not noise:
            return 0.0
        means, shapes, prior_shapes, prior_rates = self._gammas(noise)
        return gamma.divergence(shapes, shapes / means, prior_shapes, prior_rates).sum()

    def _gammas(self, noise: Noise) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """For all parameters: the guide's means and shapes, and the prior's shapes and rates."""
        parameters = self.likelihood.parameters(1)
        means = torch.cat([noise[name] for name in parameters])
        shapes = torch.cat([noise[name + SHAPE] for name in parameters])
        priors = [parameters[name].prior for name in parameters for _ in range(len(noise[name]))]
        prior_shapes, prior_rates = means.new_tensor(priors).view(-1, 2).T
        return means, shapes, prior_shapes, prior_rates

    def _named(self, values: Tensor, noise: Noise) -> Latents:
        """Cut a last axis of all parameters into one tensor for each."""
        sizes = {name: len(noise[name]) for name in self.likelihood.parameters(1)}
        return dict(zip(sizes, values.split(list(sizes.values()), -1), strict=True))

    def _at_points(self, marginals: Marginals) -> tuple[Tensor, Tensor, Tensor]:
        """Outputs at points × rows × outputs; the points over their sds; and their weights."""
        points, weights = (
            at.to(marginals.mean) for at in normal_points(len(marginals.mean), _POINTS)
        )
        sd = (marginals.variance + _LEAST_VARIANCE).sqrt().T.clone()
        output = marginals.mean.T.clone() + sd * points[:, None]
        return output, points[:, None] / sd, weights

    def _log_probs(self, output: Tensor, y: Tensor, latents: Latents) -> Tensor:
        targets, observed = self.likelihood.observe(
            output, torch.zeros_like(output), latents, y.T.clone()
        )
        return targets.log_prob(observed)

    def _jensen_gap(self, y: Tensor, marginals: Marginals, noise: Noise) -> Tensor | float:
        """What each row gains from the parameters' spread, which is a loss as a rule.

        It is taken at the mean output, from two points for each parameter's logarithm.
        """
        if not any(map(len, noise.values())):
            return 0.0
        means, shapes, _, _ = self._gammas(noise)
        shift = torch.diag(shapes.digamma() - shapes.log())
        sd = torch.diag(shapes.polygamma(1).sqrt())
        values = means * torch.cat([0 * sd[:1], shift + sd, shift - sd]).exp()
        output = marginals.mean.T.expand(len(values), -1, -1)
        log_probs = self._log_probs(output, y, self._named(values[:, None], noise))
        return (log_probs[1:] - log_probs[0]).sum(0) / 2

    def terms(self, y: Tensor, marginals: Marginals, noise: Noise, bound: bool) -> Terms:
        """With `bound`, the value must not exceed the truth for any output with these moments."""
        with torch.inference_mode(False), torch.enable_grad():
            output, scaled, weights = self._at_points(marginals)
            tracked = output.requires_grad
            latents = {name: value.clone() for name, value in self.latents(noise).items()}
            log_probs = self._log_probs(output.requires_grad_(), y, latents)
            (slopes,) = torch.autograd.grad(log_probs.sum(), output, retain_graph=tracked)
        gradient = torch.tensordot(weights, slopes, 1).T
        tau = torch.tensordot(weights, -slopes * scaled, 1).T
        value = weights @ (log_probs if tracked else log_probs.detach())
        value = value + self._jensen_gap(y, marginals, noise)
        return Terms(value[None], gradient, tau.detach().clamp(min=0))

    def statistics(self, y: Tensor, marginals: Marginals, noise: Noise, weight: Tensor) -> Tensor:
        """The sums over rows that `update` needs: a gradient, above a Hessian."""
        if not any(map(len, noise.values())):
            return y.new_zeros(())
        with torch.inference_mode(False), torch.enable_grad():
            output, _, weights = self._at_points(marginals)
            logs = self._gammas(noise)[0].detach().log().requires_grad_()
            log_probs = self._log_probs(output.detach(), y, self._named(logs.exp(), noise))
            total = weights @ log_probs @ weight.clone()
            (gradient,) = torch.autograd.grad(total, logs, create_graph=True)
            rows = [torch.autograd.grad(part, logs, retain_graph=True)[0] for part in gradient]
        return torch.stack([gradient.detach(), *rows])

    def update(self, statistics: Array, count: float, noise: Noise) -> Noise:
        """A Newton step on the logarithms of the means. A shape is its own curvature there."""
        if not statistics.ndim:
            return noise
        means, _, prior_shapes, prior_rates = self._gammas(noise)
        gradient = statistics[0] + prior_shapes - prior_rates * means
        curvature = torch.diag(prior_rates * means) - statistics[1:]
        sizes, axes = torch.linalg.eigh(curvature)
        step = axes @ (gradient @ axes / (sizes.abs() + 1e-6))
        step = step * (_LONGEST_STEP / step.abs().max().clamp(min=_LONGEST_STEP))
        shapes = self._named(curvature.diagonal().clamp(min=prior_shapes.clamp(min=1)), noise)
        return self._named(means * step.exp(), noise) | {
            name + SHAPE: shape for name, shape in shapes.items()
        }

    def trust(self, y: Tensor, marginals: Marginals, noise: Noise) -> Tensor:
        """The share of its full weight that each row gets."""
        return y.new_ones(y.shape)

    def noise_variance(self, marginals: Marginals, noise: Noise) -> Tensor:
        """The squared scale of the noise on a real target."""
        output = marginals.mean.T
        return self.likelihood.observe(output, 0 * output, self.latents(noise), None)[0].variance.T
