"""The Pyro model."""

import copy
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self

import pyro
import torch
from torch import Tensor
from torch.nn.functional import pad

from nrd_pyro.core.diagonal import sample_weights
from nrd_pyro.core.priors import Prior, as_prior
from nrd_pyro.core.tying import tie
from nrd_pyro.likelihoods.base import Likelihood
from nrd_pyro.likelihoods.gaussian import Gaussian
from nrd_pyro.likelihoods.observation import check_targets, sample_latents
from nrd_pyro.tabular.network.activation import activation, rectified
from nrd_pyro.tabular.network.structure import Structure


def forward(
    structure: Structure,
    weights: Tensor,
    x: Tensor,
    activation: Callable[[Tensor], Tensor] = activation,
) -> tuple[Tensor, Tensor]:
    """The output and the log factor on the noise precision, each … × rows × outputs."""

    def read(inputs: tuple[int, ...]) -> Tensor:
        return x[..., structure.columns(inputs)]

    w = structure.matrices(weights)
    nodes = len(structure.hidden)
    steps = structure.stepped(x) if structure.steps else None
    z = _with_bias(read(structure.fed)) @ w["hidden"].mT
    if steps is not None and structure.curved:
        z = z + _curves(structure, w, steps) @ w["curved hidden"].mT
    hidden = activation(z[..., : nodes - structure.ramps])
    if structure.ramps:
        hidden = torch.cat([hidden, rectified(z[..., nodes - structure.ramps :])], -1)

    output = hidden @ w["output"][..., :nodes].mT
    output = output + _with_bias(read(structure.skipping)) @ w["output"][..., nodes:].mT
    if steps is not None:
        output = output + steps @ w["step output"].mT
    below = hidden
    for name in ("deep", "deeper"):
        if w[name].shape[-2]:
            z = _with_bias(below) @ w[name].mT
            below = rectified(z) if structure.ramps else activation(z)
            output = output + below @ w[f"{name} output"].mT

    spread = read(structure.spread) @ w["spread"].mT
    if structure.curved_noise:
        spread = spread + hidden @ w["curved noise"].mT
    return output, spread


def _with_bias(values: Tensor) -> Tensor:
    return pad(values, (0, 1), value=1.0)


def _curves(structure: Structure, w: dict[str, Tensor], steps: Tensor) -> Tensor:
    """… × rows × curves. Each is a weighted sum of its own input's steps."""
    rows = []
    for number, id in enumerate(structure.curved):
        first = next(at for at, step in enumerate(structure.steps) if step.input == id)
        along = w[f"curve {number}"]
        rows.append(pad(along, (first, len(structure.steps) - first - along.shape[-1])))
    return steps @ torch.cat(rows, -2).mT


class Network:
    """f(x) = Σ_h v_h erf(u_h·x/√2) + s·x + v_0, with weight scales from products of precisions.

    Call it with standardised tensors: `x` of rows × columns, and `y` of rows or of
    rows × outputs. `weight` counts how often each row is repeated. The sites are `precisions`
    (labelled by `tying.keys`), `weights` (labelled by `structure.weights`), the likelihood's
    own, such as `noise_precision`, and `y`.
    """

    # What a conditioned likelihood is told of each row, or of all, when there is no y to say.
    given: Tensor | None = None

    def __init__(
        self,
        structure: Structure,
        prior: str | Prior = "nrd",
        likelihood: Likelihood | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        self.structure = structure
        self.prior = as_prior(prior)
        self.likelihood = likelihood or Gaussian()
        self.device = device
        inputs_of_steps = [step.input for step in structure.steps]
        if structure.curves and inputs_of_steps != sorted(inputs_of_steps):
            raise ValueError("With curves, the steps must be in the order of their inputs")
        self.tying = tie(self.prior, structure.weights, structure.cut, device)
        if (structure.spread or structure.curved_noise) and not self.likelihood.has_spread:
            raise ValueError(f"The {self.likelihood.name} likelihood takes no spread inputs")

    def rebuilt(self, **changes: Any) -> Self:
        """A copy, of the same subclass, with another structure, prior, likelihood or device."""
        other = copy.copy(self)
        given = {
            name: getattr(self, name) for name in ("structure", "prior", "likelihood", "device")
        }
        Network.__init__(other, **given | changes)
        return other

    def activation(self, z: Tensor) -> Tensor:
        """Override this for another activation."""
        return activation(z)

    @property
    def own_activation(self) -> Callable[[Tensor], Tensor] | None:
        """`activation`, if a subclass has replaced it."""
        return None if type(self).activation is Network.activation else self.activation

    def function(self, weights: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """The output and the log factor on the noise precision, each rows × outputs."""
        return forward(self.structure, weights, x.to(weights), self.activation)

    def __call__(self, x: Tensor, y: Tensor | None = None, weight: Tensor | None = None) -> Tensor:
        weights = sample_weights(self.tying)
        latents = sample_latents(self.likelihood, weights.new_ones(self.structure.outputs))
        # Vectorised particles arrive with a unit dimension where the rows go, but `Predictive`
        # leaves it out.
        output, spread = self.function(weights.squeeze(-2) if weights.ndim > 1 else weights, x)
        latents = {n: v if v.ndim < 2 else v.squeeze(-2).unsqueeze(-2) for n, v in latents.items()}
        y = None if y is None else y.reshape(len(x), -1).to(output)
        if y is None and self.given is not None and len(self.given) not in (1, len(x)):
            raise ValueError(
                f"Set the model's `given` to the exposure or trials of these {len(x)} rows"
            )
        with pyro.plate("rows", len(x), dim=-1), ExitStack() as repeats:
            if weight is not None:
                repeats.enter_context(pyro.poutine.mask(mask=weight > 0))  # type: ignore[call-overload]
                repeats.enter_context(pyro.poutine.scale(scale=weight.clamp(min=1e-30)))
            targets, observed = self.likelihood.observe(
                output, spread, latents, self.given if y is None else y
            )
            return pyro.sample("y", targets, obs=None if y is None else observed)


def checked_rows(
    model: Network, x: Tensor, y: Tensor | None = None, weight: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """A model's arguments in double precision, with y as rows × columns, or a `ValueError`."""
    if y is None:
        raise ValueError("A fit needs the targets: pass x and y")
    if x.ndim != 2 or len(x) != len(y) or not len(x):
        raise ValueError(f"x must be rows × columns, with a row for each of {len(y)} targets")
    columns = sum(model.structure.widths)
    if x.shape[1] < columns:
        raise ValueError(f"x has {x.shape[1]} columns, but the structure reads {columns}")
    if not (x.isfinite().all() and y.isfinite().all()):
        raise ValueError("x and y must hold finite numbers")
    weight = x.new_ones(len(x)) if weight is None else weight
    if weight.shape != (len(x),) or not (weight.isfinite() & (weight >= 0)).all():
        raise ValueError(f"weight must hold {len(x)} finite numbers, none of them negative")
    y = y.double().reshape(len(x), -1)
    check_targets(model.likelihood, model.structure.outputs, y)
    return x.double(), y, weight.double()
