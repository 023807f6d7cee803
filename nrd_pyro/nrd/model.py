"""The Pyro model: precisions, then weights, then the network, and then the targets.

α_i ~ Gamma(a, b)                           one for each node
w_ij ~ N(0, 1 / (α_i α_j))                  the weights u and v
f(x) = Σ_h v_h g(u_h·x + u_h0) + v_0        with g(z) = erf(z/√2)
y ~ N(f(x), 1/β)                            or any other likelihood
"""

import copy
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self

import pyro
import pyro.distributions as dist
import torch
from pyro.poutine.plate_messenger import block_plate
from pyro.poutine.runtime import effectful
from torch import Tensor
from torch.nn.functional import pad

from nrd_pyro.likelihoods.base import Likelihood
from nrd_pyro.likelihoods.gaussian import Gaussian
from nrd_pyro.likelihoods.observation import check_targets, sample_latents
from nrd_pyro.nrd.activation import activation
from nrd_pyro.nrd.precisions import Precisions
from nrd_pyro.nrd.priors import Prior, as_prior
from nrd_pyro.nrd.structure import Structure
from nrd_pyro.nrd.tying import Tying, tie


def site_name(network: str, site: str) -> str:
    return f"{network}.{site}" if network else site


def sample_weights(tying: Tying, name: str = "") -> Tensor:
    """The prior's two sites. `tying` says which precisions multiply for each weight."""
    precisions = pyro.sample(site_name(name, "precisions"), Precisions(tying))
    sd = tying.product(precisions).rsqrt()
    prior = dist.Normal(torch.zeros_like(sd), sd).to_event(1)
    return pyro.sample(site_name(name, "weights"), prior)


def affine(matrix: Tensor, values: Tensor) -> Tensor:
    """Rows × nodes, for a matrix that has a row for each node and the biases in its last column."""
    return pad(values, (0, 1), value=1.0) @ matrix.mT


@effectful(type="network")
def _in_use(network: "Network") -> "Network":
    """An effect, by which `select` finds the networks in a model and puts smaller ones there."""
    return network


class Network:
    """A network whose weights have their scales from products of precisions.

    Called, it is a whole model of standardised tensors: `x` of rows × columns, and `y` of rows or
    of rows × outputs. `weight` counts how often each row is repeated. The sites are `precisions`
    (labelled by `tying.keys`), `weights` (labelled by `structure.weights`), the likelihood's
    own, such as `noise_precision`, and `y`.

    `sample` makes it a part of any other model.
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
        self.tying = tie(self.prior, structure.weights, structure.cut, device)
        if structure.signs and len(structure.signs) != sum(structure.widths):
            raise ValueError(f"signs must hold one for each of the {sum(structure.widths)} columns")
        if structure.drives_noise and not self.likelihood.has_spread:
            raise ValueError(f"The {self.likelihood.name} likelihood takes no spread inputs")

    def activation(self, z: Tensor) -> Tensor:
        """g(z). Override this for another activation."""
        return activation(z)

    def function(self, weights: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """f(x) and the log factor on the noise precision, each … × rows × outputs."""
        x = x.to(weights)
        w = self.structure.matrices(weights)
        values = self.structure.cells(x, self.structure.fed)
        for layer in self.structure.layer_names:
            values = self.activation(affine(w[layer], values))
        return self.outputs_from(values, w, x)

    def outputs_from(
        self, hidden: Tensor, w: dict[str, Tensor], x: Tensor
    ) -> tuple[Tensor, Tensor]:
        """From the last layer's values, and from any inputs that skip it or drive the noise."""
        structure = self.structure
        nodes = hidden.shape[-1]
        through_nodes = hidden @ w["output"][..., :nodes].mT
        straight = affine(w["output"][..., nodes:], structure.cells(x, structure.skipping))
        spread = structure.cells(x, structure.spread) @ w["spread"].mT
        return through_nodes + straight, spread

    def _sampled(self, name: str, x: Tensor) -> tuple[Tensor, Tensor]:
        network = _in_use(self, name=name)  # type: ignore[call-arg]
        weights = sample_weights(network.tying, name)
        if weights.ndim > 1:
            # Vectorised particles arrive with a unit dimension where the rows go.
            weights = weights.squeeze(-2)
        return network.function(weights, x)

    def sample(self, name: str, x: Tensor) -> Tensor:
        """Sample the sites `name.precisions` and `name.weights`, and return f(x).

        That has a value for each row, or is rows × outputs if there are several. No likelihood
        is involved. All the rows share the weights, even if this is called inside their plate.
        """
        with block_plate(dim=-1, strict=False):
            output, _ = self._sampled(name, x)
        return output.squeeze(-1).to(x.dtype if x.is_floating_point() else output.dtype)

    def __call__(self, x: Tensor, y: Tensor | None = None, weight: Tensor | None = None) -> Tensor:
        output, spread = self._sampled("", x)
        latents = sample_latents(self.likelihood, output.new_ones(self.structure.outputs))
        # Vectorised particles have a unit dimension for the rows, but `Predictive` leaves it out.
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

    def rebuilt(self, **changes: Any) -> Self:
        """A copy, of the same subclass, with another structure, prior, likelihood or device."""
        other = copy.copy(self)
        given = {
            name: getattr(self, name) for name in ("structure", "prior", "likelihood", "device")
        }
        Network.__init__(other, **given | changes)
        return other

    @property
    def own_activation(self) -> Callable[[Tensor], Tensor] | None:
        """`activation`, if a subclass has replaced it."""
        return None if type(self).activation is Network.activation else self.activation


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
