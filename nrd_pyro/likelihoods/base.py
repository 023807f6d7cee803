"""What a likelihood is. Tensors are outputs × rows, except in Pyro's distributions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from nrd_pyro.core.priors import HyperPrior
from nrd_pyro.likelihoods.quadrature import normal_points

# A likelihood's own variational parameters, all positive.
Noise = dict[str, Tensor]
Latents = dict[str, Tensor]
# An output that is a logarithm is held within this, so that nothing overflows.
MOST_LOG = 30.0
_POINTS = 10
# Stein's identity divides by the sd.
_LEAST_VARIANCE = 1e-8
# A parameter's logarithm moves by at most this in one Newton step.
_LONGEST_STEP = 0.7


class Belief(NamedTuple):
    """The moments of the network's output, and of the log factor on the noise precision."""

    mean: Tensor
    variance: Tensor
    spread_mean: Tensor | None = None
    spread_variance: Tensor | None = None


class Terms(NamedTuple):
    """Each row's expected log density L, with ∂L/∂mean and τ = −2 ∂L/∂variance."""

    value: Tensor
    gradient: Tensor
    tau: Tensor
    spread_gradient: Tensor | None = None
    spread_tau: Tensor | None = None


class Parameter(NamedTuple):
    """A positive unknown, such as a scale: `size` values that start at `first`.

    SVI finds its most probable value under the Gamma `prior`, and the sampler draws it.
    """

    first: float = 1.0
    prior: HyperPrior = HyperPrior(1.0, 0.1)
    size: int = 1


@dataclass(frozen=True)
class Likelihood:
    """Define `distribution`, and `parameters` if it has unknowns of its own.

    Everything else has a default. Expected terms come by quadrature, and the target is scaled as
    the distribution's support allows.
    """

    # Whether the last column of y is no target, but reaches `distribution` as latents["given"].
    conditioned: ClassVar[bool] = False
    # kernel(f, y, θ, gradient, value) fills ∂ ln p/∂f, and ln p if `value` has rows. It is plain
    # loops for Numba, over rows × columns. Without one, the sampler differentiates `distribution`.
    kernel: ClassVar[Callable[..., None] | None] = None
    # Whether `distribution` was replaced under closed forms that were derived for another.
    outdated: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        if "distribution" in vars(cls) and "kernel" not in vars(cls):
            cls.kernel = None
            cls.outdated = cls.terms is not Likelihood.terms and "terms" not in vars(cls)

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def described(self, noise: Noise) -> str:
        """In a few words, for the summary."""
        values = (f"{name} {_figures(value)}" for name, value in noise.items() if len(value))
        return "; ".join([self.name, *values])

    def distribution(
        self, output: Tensor, spread: Tensor, latents: Latents
    ) -> dist.TorchDistribution:
        """Of each row's targets. `output` is rows × outputs, and `latents` holds the parameters."""
        raise NotImplementedError(
            f"{type(self).__name__} must define distribution(output, spread, latents)"
        )

    def parameters(self, outputs: int) -> dict[str, Parameter]:
        return {}

    # The target's encoding.

    def outputs(self, count: int) -> int:
        """The network's outputs, for this many targets or classes."""
        return count

    def encode(self, values: Tensor, count: int) -> Tensor:
        """From rows × targets, with classes as codes, to what `distribution` observes."""
        return values

    def support(self, count: int = 1) -> Any:
        """The constraint on one target."""
        zeros = torch.zeros(1, self.outputs(count), dtype=torch.float64)
        latents = self.latents(self.initial(zeros[0] + 1)) | {"given": zeros[:, :1] + 1}
        return elementwise(self.distribution(zeros, zeros, latents)).support

    def is_density(self, y: Tensor, given: Tensor) -> Tensor:
        """Where `log_prob` is a density, which changes with the units, and not a probability."""
        return torch.full_like(y, not self.support(y.shape[-1]).is_discrete, dtype=torch.bool)

    # The Pyro model.

    def observe(
        self, output: Tensor, spread: Tensor, latents: Latents, y: Tensor | None
    ) -> tuple[dist.TorchDistribution, Any]:
        """The distribution of whole rows, and the part of y that it observes."""
        if self.conditioned:
            given = output.new_ones(1, 1) if y is None else y[..., -1:]
            latents, y = latents | {"given": given}, None if y is None else y[..., :-1]
        found = self.distribution(output, spread, latents)
        return (found if found.event_shape else found.to_event(1)), y

    def sample_latents(self, ones: Tensor) -> Latents:
        """The model's Pyro sites for the likelihood's own unknowns."""
        first = self.initial(ones).items()
        return {name: pyro.param(f"noise_log_{name}", value.log()).exp() for name, value in first}

    def latent_posteriors(self, noise: Noise) -> dict[str, dist.TorchDistribution]:
        """The guide's distribution at each site that is sampled."""
        return {}

    def latents(self, noise: Noise) -> Latents:
        """The parameters' typical values."""
        return dict(noise)

    # Variational inference.

    @property
    def is_bound(self) -> bool:
        """Whether `terms` can give a bound. Quadrature takes the output for Gaussian, so cannot."""
        return type(self).terms is not Likelihood.terms

    @property
    def even(self) -> bool:
        """Whether τ is the same in every row."""
        return False

    @property
    def has_spread(self) -> bool:
        """Whether inputs may drive the noise."""
        return False

    def initial(self, ones: Tensor) -> Noise:
        found = self.parameters(len(ones)).items()
        return {name: ones.new_full((size,), first) for name, (first, _, size) in found}

    def _at_points(self, y: Tensor, belief: Belief) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Outputs at points × rows × outputs; the points over their sds; their weights; and y."""
        points, weights = (part.to(y) for part in normal_points(len(belief.mean), _POINTS))
        sd = (belief.variance + _LEAST_VARIANCE).sqrt().T.clone()
        output = belief.mean.T.clone() + sd * points[:, None]
        return output, points[:, None] / sd, weights, y.T.clone()

    def _log_probs(self, output: Tensor, y: Tensor, noise: Noise) -> Tensor:
        found, observed = self.observe(output, torch.zeros_like(output), self.latents(noise), y)
        return found.log_prob(observed)

    def terms(self, y: Tensor, belief: Belief, noise: Noise, bound: bool) -> Terms:
        """With `bound`, the value must not exceed the truth for any output with these moments."""
        with torch.inference_mode(False), torch.enable_grad():
            output, scaled, weights, y = self._at_points(y, belief)
            tracked = output.requires_grad
            noise = {name: value.clone() for name, value in noise.items()}
            log_probs = self._log_probs(output.requires_grad_(), y, noise)
            (slopes,) = torch.autograd.grad(log_probs.sum(), output, retain_graph=tracked)
        gradient, tau = (torch.tensordot(weights, part, 1).T for part in (slopes, -slopes * scaled))
        value = weights @ (log_probs if tracked else log_probs.detach())
        return Terms(value[None], gradient, tau.detach().clamp(min=0))

    def statistics(self, y: Tensor, belief: Belief, noise: Noise, weight: Tensor) -> Tensor:
        """The sums over rows that `update` needs: a gradient, above a Hessian."""
        sizes = [len(value) for value in noise.values()]
        if not sum(sizes):
            return y.new_zeros(())
        with torch.inference_mode(False), torch.enable_grad():
            output, _, weights, y = self._at_points(y, belief)
            logs = torch.cat(list(noise.values())).detach().log().requires_grad_()
            values = dict(zip(noise, logs.exp().split(sizes), strict=True))
            total = weights @ self._log_probs(output.detach(), y, values) @ weight.clone()
            (gradient,) = torch.autograd.grad(total, logs, create_graph=True)
            rows = [torch.autograd.grad(part, logs, retain_graph=True)[0] for part in gradient]
        return torch.stack([gradient.detach(), *rows])

    def update(self, statistics: Tensor, count: float, noise: Noise) -> Noise:
        """A Newton step on the parameters' logarithms."""
        if not statistics.ndim:
            return noise
        values, sizes = torch.cat(list(noise.values())), [len(value) for value in noise.values()]
        priors = zip(self.parameters(1).values(), sizes, strict=True)
        shape, rate = values.new_tensor([p.prior for p, size in priors for _ in range(size)]).T
        gradient = statistics[0] + shape - rate * values
        curvatures, axes = torch.linalg.eigh(torch.diag(rate * values) - statistics[1:])
        step = axes @ (gradient @ axes / (curvatures.abs() + 1e-6))
        step = step * (_LONGEST_STEP / step.abs().max().clamp(min=_LONGEST_STEP))
        return dict(zip(noise, (values * step.exp()).split(sizes), strict=True))

    def divergence(self, noise: Noise) -> Tensor | float:
        return 0.0

    def trust(self, y: Tensor, belief: Belief, noise: Noise) -> Tensor:
        """The share of its full weight that each row gets."""
        return y.new_ones(y.shape)

    # Prediction.

    def noise_variance(self, belief: Belief, noise: Noise) -> Tensor:
        """The squared scale of the noise on a real target."""
        output = belief.mean.T
        return self.observe(output, 0 * output, self.latents(noise), None)[0].variance.T

    def location_scale(self, spread: Tensor, latents: Latents) -> tuple[Tensor, Tensor] | None:
        """If y is the output plus Student noise: its squared scale, and degrees of freedom."""
        return None

    def cdf(self, found: dist.TorchDistribution, y: Tensor) -> Tensor:
        """Of one of `distribution`'s. Without it, intervals come from draws."""
        return elementwise(found).cdf(y)

    def log_chances(self, output: Tensor, latents: Latents, count: int) -> Tensor:
        """For a target of classes: … × rows × classes."""
        found = self.observe(output, 0 * output, latents, None)[0]
        codes = torch.arange(count).to(output)[:, None, None]
        return torch.stack([found.log_prob(self.encode(code, count)) for code in codes], -1)

    def links(self) -> tuple[str, ...]:
        """For the formula. The mean is a constant times each output's inverse "log" or "logit".

        Or it is the output itself, under "identity". With none, the formula gives the outputs.
        """
        return ()

    def ratio(self) -> str | None:
        """What effects are customarily a ratio of: "odds", "rate", "time" or "mean"."""
        return None


def elementwise(found: Any) -> Any:
    return found.base_dist if isinstance(found, torch.distributions.Independent) else found


def by_scipy(function: Callable[..., Any], *arguments: Tensor) -> Tensor:
    """For the special functions that torch lacks, or has too slowly."""
    return torch.as_tensor(function(*(argument.numpy() for argument in arguments)))


def _figures(values: Tensor) -> str:
    return ", ".join(f"{value:.3g}" for value in values.tolist())
