"""The Pyro guide. Its parameters are the only posterior state during a fit."""

from dataclasses import replace

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from nrd_pyro.core.diagonal import stored
from nrd_pyro.tabular.network.model import Network
from nrd_pyro.tabular.variational.posterior import Posterior


class Guide:
    """Gaussian weights and Gamma precisions for a `Network`.

    `family` says which weights are correlated: "diagonal" (none, as in the paper), "node"
    (those that enter one node) or "joint" (all).
    """

    # Whether the closed form fitted a joint guide, for the network linearised at its mean.
    linearised = False
    # It goes before each parameter's name in the store, so that several guides can share one.
    prefix = ""

    def __init__(self, model: Network, family: str = "node", seed: int = 0) -> None:
        self._begin(Posterior.initial(model, family, np.random.default_rng(seed)))

    @classmethod
    def starting_at(cls, posterior: Posterior) -> "Guide":
        guide = cls.__new__(cls)
        guide._begin(posterior)
        guide.linearised = posterior.family == "joint"
        return guide

    def _begin(self, posterior: Posterior) -> None:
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
        return ["hidden_root", "output_root", "spread_root"]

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
        sites = distributions(self.decode(self.parameters()))
        return {name: pyro.sample(name, distribution) for name, distribution in sites.items()}


def distributions(posterior: Posterior) -> dict[str, dist.TorchDistribution]:
    """The posterior at each of the model's latent sites."""
    if posterior.family == "diagonal":
        weights = dist.Normal(posterior.mean, posterior.variance.sqrt()).to_event(1)
    else:
        weights = dist.MultivariateNormal(posterior.mean, scale_tril=posterior.dense_root())
    precisions = dist.Gamma(posterior.shape, posterior.rate).to_event(1)
    latents = posterior.model.likelihood.expectations.latent_posteriors(posterior.noise)
    return {"precisions": precisions, "weights": weights} | latents
