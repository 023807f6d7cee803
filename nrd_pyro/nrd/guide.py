"""The Pyro guide, and its conjugate updates.

    q(w, α, β) = N(w | m, Σ) · Π_i Gamma(α_i | a_i, b_i) · Gamma(β)

Given the rest, each Gamma has a best value in closed form. For a node i that n_i weights meet,

    a_i = a + n_i / 2        b_i = b + ½ Σ_j ⟨α_j⟩⟨w_ij²⟩

where j runs over the nodes at those weights' other ends. The network is not linear in its
weights, so their Gaussian has no such update: `Newton`, or any Pyro optimiser, moves it.
"""

from dataclasses import replace

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from nrd_pyro.core.arrays import Array
from nrd_pyro.nrd.diagonal import stored
from nrd_pyro.nrd.model import Network, site_name
from nrd_pyro.nrd.posterior import Posterior
from nrd_pyro.nrd.precisions import LEAST, MOST, best_gauge, compiled_sweep
from nrd_pyro.nrd.tying import Tying


class Guide:
    """Gaussian weights and Gamma precisions for a `Network`.

    `family` says which weights are correlated: "diagonal" (none, as in the paper), "node"
    (those that enter one node) or "joint" (all). Its parameters in Pyro's store are the only
    posterior state. With a `name`, it guides just the two sites of `network.sample(name, x)`.
    """

    # Whether the closed form fitted a joint guide, for the network linearised at its mean.
    linearised = False

    def __init__(
        self, model: Network, family: str = "node", seed: int = 0, *, name: str | None = None
    ) -> None:
        self._begin(Posterior.initial(model, family, np.random.default_rng(seed)), name)

    @classmethod
    def starting_at(cls, posterior: Posterior, *, name: str | None = None) -> "Guide":
        guide = cls.__new__(cls)
        guide._begin(posterior, name)
        guide.linearised = posterior.family == "joint"
        return guide

    def _begin(self, posterior: Posterior, name: str | None) -> None:
        if name is not None:
            # A part of a model has no likelihood, and so no noise to guide.
            posterior = replace(posterior, noise={})
        self.name = name
        # It goes before each parameter's name in the store, so that several guides can share one.
        self.prefix = site_name(name or "", "")
        self.model = posterior.model
        self.family = posterior.family
        self._known = posterior
        self._known_values = self._encode(posterior)
        self._first_values = self._known_values

    def parameters(self) -> dict[str, Tensor]:
        """The tensors in Pyro's store, all unconstrained."""
        return stored(self._first_values, self.prefix)

    def posterior(self, parameters: dict[str, Tensor] | None = None) -> Posterior:
        """A copy of the present state, as a value that later steps leave alone."""
        values = parameters or self.parameters()
        if not all(torch.equal(values[name], known) for name, known in self._known_values.items()):
            self._known_values = {name: value.detach().clone() for name, value in values.items()}
            self._known = self.decode(self._known_values)
        return self._known

    def write(self, posterior: Posterior, parameters: dict[str, Tensor]) -> None:
        self._known, self._known_values = posterior, self._encode(posterior)
        for name, value in self._known_values.items():
            parameters[name].detach().copy_(value)

    def _root_names(self) -> list[str]:
        if self.family == "joint":
            return ["joint_root", "spread_root"]
        return [f"{block.name}_root" for block in self.model.structure.blocks]

    def _encode(self, posterior: Posterior) -> dict[str, Tensor]:
        values = {"weight_mean": posterior.mean}
        for name, root in zip(self._root_names(), posterior.roots, strict=True):
            if root.numel():
                # Rows are stored relative to their diagonal, so that Adam sees one scale.
                scale = root.diagonal(dim1=1, dim2=2)
                values[name] = scale.log()
                if self.family != "diagonal":
                    relative = root / scale[:, :, None]
                    relative.diagonal(dim1=1, dim2=2).copy_(values[name])
                    values[name] = relative
        values["precision_log_shape"] = posterior.shape.log()
        values["precision_log_mean"] = posterior.precisions.log()
        return values | {f"noise_log_{name}": part.log() for name, part in posterior.noise.items()}

    def decode(self, values: dict[str, Tensor]) -> Posterior:
        """The posterior as a differentiable function of the parameters."""

        def root(stored: Tensor) -> Tensor:
            if self.family == "diagonal":
                return torch.diag_embed(stored.exp())
            scale = stored.diagonal(dim1=1, dim2=2).exp()
            return stored.tril(-1) * scale[:, :, None] + torch.diag_embed(scale)

        blocks = zip(self._root_names(), self._known.roots, strict=True)
        return replace(
            self._known,
            mean=values["weight_mean"],
            roots=tuple(root(values[name]) if name in values else empty for name, empty in blocks),
            shape=values["precision_log_shape"].exp(),
            rate=(values["precision_log_shape"] - values["precision_log_mean"]).exp(),
            noise={name: values[f"noise_log_{name}"].exp() for name in self._known.noise},
        )

    def __call__(self, *data: Tensor | None, **named: Tensor | None) -> dict[str, Tensor]:
        predicting = len(data) + len(named) > 0 and named.get("y", [*data[1:], None][0]) is None
        if predicting and self.linearised and self.model.structure.hidden:
            raise ValueError(
                "This joint guide holds only for the linearised network, so its draws would "
                'predict far too widely. Use the "node" family, or GibbsHMC.'
            )
        return sample_sites(self.decode(self.parameters()), self.name or "")


def distributions(posterior: Posterior) -> dict[str, dist.TorchDistribution]:
    """The posterior at each of the model's latent sites."""
    if posterior.family == "diagonal":
        weights = dist.Normal(posterior.mean, posterior.variance.sqrt()).to_event(1)
    else:
        weights = dist.MultivariateNormal(posterior.mean, scale_tril=posterior.dense_root())
    sites = {
        "precisions": dist.Gamma(posterior.shape, posterior.rate).to_event(1),
        "weights": weights,
    }
    if posterior.noise:
        sites |= posterior.model.likelihood.expectations.latent_posteriors(posterior.noise)
    return sites


def sample_sites(posterior: Posterior, name: str) -> dict[str, Tensor]:
    """Run a Pyro site for each of the posterior's distributions."""
    sites = {site_name(name, site): each for site, each in distributions(posterior).items()}
    return {site: pyro.sample(site, distribution) for site, distribution in sites.items()}


def in_turns(tying: Tying, precisions: Tensor, squares: Tensor, numerators: Tensor) -> Tensor:
    """In turns, each precision becomes numerator / (b + ½ Σ square × the weight's other factors).

    With the Gammas' shapes that is the conjugate update of their means, and with standard Gamma
    draws of those shapes it is a Gibbs draw. A learned rate sums over its precisions instead.
    """
    for turn in tying.turns:
        others = tying.total(squares * tying.product(precisions)) / precisions
        rates = tying.rates(precisions) + tying.from_children(tying.hyper_rate * precisions)
        precisions = torch.where(turn, numerators / (rates + others / 2), precisions)
        precisions = precisions.clamp(LEAST, MOST)
    return precisions


def updated_gammas(
    tying: Tying, precisions: Array, squares: Array, counts: Array
) -> tuple[Array, Array]:
    """The shape and rate of every precision, from its present mean.

    With ⟨w²⟩ and the numbers of weights this is the conjugate update. With ⟨w⟩² and the numbers
    of well-determined weights it is MacKay's, which has the same fixed point and is faster.
    """
    given = precisions, squares, tying.inherited_shape + counts / 2
    if isinstance(precisions, np.ndarray):
        precisions = compiled_sweep(*tying.arrays, *given)[0]
    else:
        precisions = in_turns(tying, *given)
    return tying.shape, tying.shape / best_gauge(tying, precisions)


def with_best_precisions(posterior: Posterior) -> Posterior:
    """The conjugate update, with ⟨w²⟩ = m² + Σ_ww. It never lowers the bound."""
    tying = posterior.model.tying
    squares = posterior.mean**2 + posterior.variance
    shape, rate = updated_gammas(tying, posterior.precisions, squares, tying.counts)
    return replace(posterior, shape=shape, rate=rate)
