"""A likelihood's part of the Pyro model."""

from collections.abc import Callable
from typing import Any, ClassVar

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from nrd_pyro.likelihoods.values import Latents, Parameter, elementwise


class Observation:
    """The distribution of the targets, its parameters' sites, and how a target is encoded."""

    # Whether the last column of y is no target, but reaches `distribution` as latents["given"].
    conditioned: ClassVar[bool] = False
    # kernel(f, y, θ, gradient, value) fills ∂ ln p/∂f, and ln p if `value` has rows. It is plain
    # loops for Numba, over rows × columns. Without one, the sampler differentiates `distribution`.
    kernel: ClassVar[Callable[..., None] | None] = None

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def has_spread(self) -> bool:
        """Whether inputs may drive the noise."""
        return False

    def distribution(
        self, output: Tensor, spread: Tensor, latents: Latents
    ) -> dist.TorchDistribution:
        """Of each row's targets. `output` is rows × outputs, and `latents` holds the parameters."""
        raise NotImplementedError(
            f"{type(self).__name__} must define distribution(output, spread, latents)"
        )

    def parameters(self, outputs: int) -> dict[str, Parameter]:
        """The likelihood's own unknowns, by the names of their sites."""
        return {}

    def outputs(self, count: int) -> int:
        """The network's outputs, for this many targets or classes."""
        return count

    def encode(self, values: Tensor, count: int) -> Tensor:
        """From rows × targets, with classes as codes, to what `distribution` observes."""
        return values

    def sample_latents(self, ones: Tensor) -> Latents:
        """Run the model's Pyro site for each parameter. `ones` has a 1 for each output."""
        latents = {}
        for name, parameter in self.parameters(len(ones)).items():
            if parameter.size:
                shape, rate = (ones.new_full((parameter.size,), at) for at in parameter.prior)
                latents[name] = pyro.sample(name, dist.Gamma(shape, rate).to_event(1))
            else:
                latents[name] = ones[:0]
        return latents

    def observe(
        self, output: Tensor, spread: Tensor, latents: Latents, y: Tensor | None
    ) -> tuple[dist.TorchDistribution, Any]:
        """The distribution of whole rows, and the part of y that it observes."""
        if self.conditioned and y is None:
            latents = latents | {"given": output.new_ones(1, 1)}
        elif self.conditioned and y is not None:
            latents = latents | {"given": y[..., -1:]}
            y = y[..., :-1]
        targets = self.distribution(output, spread, latents)
        return (targets if targets.event_shape else targets.to_event(1)), y

    def support(self, count: int = 1) -> Any:
        """The constraint on one target."""
        zeros = torch.zeros(1, self.outputs(count), dtype=torch.float64)
        latents = first_latents(self, zeros) | {"given": zeros[:, :1] + 1}
        return elementwise(self.distribution(zeros, zeros, latents)).support

    def is_density(self, y: Tensor, given: Tensor) -> Tensor:
        """Where `log_prob` is a density, which changes with the units, and not a probability."""
        return torch.full_like(y, not self.support(y.shape[-1]).is_discrete, dtype=torch.bool)


def first_latents(likelihood: Observation, output: Tensor) -> Latents:
    """Each parameter at its first value, for an `output` of rows × outputs."""
    parameters = likelihood.parameters(output.shape[-1]).items()
    return {name: output.new_full((size,), first) for name, (first, _, size) in parameters}


def check_targets(likelihood: Observation, outputs: int, y: Tensor) -> None:
    """Refuse a y of rows × columns that the model would. Compiled kernels check nothing."""
    zeros = y.new_zeros(1, outputs)
    latents = first_latents(likelihood, zeros)
    wanted = likelihood.observe(zeros, zeros, latents, None)[0].event_shape[-1]
    if y.shape[1] != wanted + likelihood.conditioned:
        given = ", and then the exposure, trials or event" if likelihood.conditioned else ""
        raise ValueError(
            f"y has {y.shape[1]} columns, but with {outputs} outputs the {likelihood.name} "
            f"likelihood needs {wanted}{given}"
        )
    if likelihood.conditioned and (y[:, -1] < 0).any():
        raise ValueError(f"The last column of y is negative on row {int(y[:, -1].argmin())}")
    targets, observed = likelihood.observe(zeros, zeros, latents, y)
    assert targets.support is not None
    allowed = targets.support.check(observed)
    if not allowed.all():
        row = int(allowed.byte().argmin())
        raise ValueError(
            f"y is {y[row].tolist()} on row {row}, which the {likelihood.name} likelihood "
            "does not allow"
        )
