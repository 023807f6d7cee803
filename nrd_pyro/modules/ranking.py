"""Which of a module's nodes are weakest, and how the others take over their work.

Both come from the covariance of what each layer reads: a node that stronger ones predict is spare.
"""

from collections import Counter
from typing import NamedTuple

import torch
from torch import Tensor

from nrd_pyro.modules.data import Batch
from nrd_pyro.modules.fit import ModuleFit
from nrd_pyro.modules.model import response
from nrd_pyro.nrd.diagonal import Diagonal

# Past this many columns a layer's covariance is too dear, and only its diagonal is used.
_MOST_COLUMNS = 2048
_LEAST_DETERMINED = 1e-3
# Times columns over rows: a regression on nearly as many columns as rows would fit by chance.
_RIDGE_FOR_FEW_ROWS = 0.2
# About what a node's own precision costs the bound, in nats.
_NODE_PRICE = 2.0


class Moments(NamedTuple):
    """Of a layer's columns. The centre is zero if there is no bias to take it over."""

    centre: Tensor
    variance: Tensor
    square: Tensor
    correlation: Tensor | None  # with `ridge` added to its diagonal
    ridge: Tensor


def _moments(vectors: Tensor, has_bias: bool, determined: Tensor) -> Moments:
    """A column can stand in for another only as far as the data, not the prior, set its weights."""
    centre = vectors.mean(0) * has_bias
    variance = (vectors - centre).square().mean(0)
    ridge = 1 / determined.clamp(_LEAST_DETERMINED, 1 - _LEAST_DETERMINED) - 1
    ridge = ridge + _RIDGE_FOR_FEW_ROWS * len(centre) / len(vectors)
    correlation = None
    if len(centre) <= _MOST_COLUMNS:
        standard = (vectors - centre) / (variance.sqrt() + 1e-30)
        correlation = (standard.T @ standard).double() / len(vectors)
        correlation.diagonal().copy_(1 + ridge)
    return Moments(centre, variance, variance + centre**2, correlation, ridge)


def _unexplained(moments: Moments, strength: Tensor) -> Tensor:
    """The share of each column's variance that stronger columns do not predict."""
    share = torch.ones_like(strength)
    if moments.correlation is not None:
        order = strength.argsort(descending=True)
        factor = torch.linalg.cholesky(moments.correlation[order][:, order])
        share[order] = (factor.diagonal().square() - moments.ridge[order]).to(share)
    return share


def _by_column(weights: Tensor) -> Tensor:
    return weights.transpose(0, 1).flatten(1)


class Ranking:
    def __init__(self, fit: ModuleFit, batches: list[Batch]) -> None:
        self.fit = fit
        model = fit.model
        posterior = fit.posterior
        # With the posterior's noise, or a dead node's faint mean would seem a fine stand-in.
        seen = [model.layer_inputs(posterior.mean, x, posterior.variance) for x, _ in batches]
        determined = model.split(posterior.determined(model.tying))
        self.moments = {
            name: _moments(
                torch.cat([each[name] for each in seen]),
                model.anatomy.layer(name).bias is not None,
                _by_column(determined[f"{name}.weight"]).mean(1),
            )
            for name in seen[0]
        }
        self.worth = (self._signal() / self._price()).tolist()

    def _per_node(self) -> Tensor:
        """Zeros, with a last one for the biases' source."""
        return self.fit.posterior.mean.new_zeros(len(self.fit.model.anatomy.nodes) + 1)

    def _signal(self) -> Tensor:
        """Σ mean²/variance over the weights out of each node, as far as no other can stand in."""
        model = self.fit.model
        posterior = self.fit.posterior
        ratios = model.split(posterior.mean**2 / posterior.variance)
        plain = self._per_node()
        of_columns = {}
        for name, moments in self.moments.items():
            nodes = model.anatomy.axes[name, "in"].to(plain.device)
            total = _by_column(ratios[f"{name}.weight"]).sum(1)
            of_columns[name] = nodes, total * moments.variance / (moments.square + 1e-30)
            plain.index_add_(0, *of_columns[name])
        signal = self._per_node()
        for name, (nodes, total) in of_columns.items():
            signal.index_add_(0, nodes, total * _unexplained(self.moments[name], plain[nodes]))
        return signal

    def _price(self) -> Tensor:
        """The divergence of the weights into and out of each node."""
        model = self.fit.model
        posterior = self.fit.posterior
        prior = posterior.prior_precision(model.tying).to(posterior.mean)
        divergence = -posterior.weight_terms(prior) - 0.5 * prior.log()
        price = self._per_node() + _NODE_PRICE
        for end in model.ends.T:
            price.index_add_(0, end, divergence)
        return price

    def weakest(self, kinds: tuple[str, ...]) -> list[int]:
        """The nodes that may go together, weakest first. Each side of a layer keeps half."""
        anatomy = self.fit.model.anatomy
        sides = [
            set(nodes.tolist())
            for (name, _), nodes in anatomy.axes.items()
            if name in anatomy.layers
        ]
        free = (node for group in anatomy.groups for node in group.tolist())
        gone: Counter[int] = Counter()
        chosen = []
        for node in sorted(free, key=self.worth.__getitem__):
            its_sides = [at for at, side in enumerate(sides) if node in side]
            has_room = all(gone[at] < len(sides[at]) // 2 for at in its_sides)
            if anatomy.nodes[node].kind in kinds and its_sides and has_room:
                gone.update(its_sides)
                chosen.append(node)
        return chosen

    def _taken_over(self, nodes: list[int]) -> Tensor:
        """The means, once each layer has replaced these nodes by its best guess from the rest."""
        model = self.fit.model
        flat = model.units.to_module(self.fit.posterior.mean)
        values = model.split(flat)
        for name, moments in self.moments.items():
            lost = torch.isin(model.anatomy.axes[name, "in"], torch.tensor(nodes)).to(flat.device)
            if not lost.any():
                continue
            weight = values[f"{name}.weight"]
            change = -weight * lost.view(-1, *[1] * (weight.ndim - 2))
            if moments.correlation is not None:
                sd = moments.variance.sqrt()
                of_kept = moments.correlation[~lost]
                slopes = torch.linalg.solve(of_kept[:, ~lost], of_kept[:, lost]).to(weight)
                slopes *= sd[lost] / (sd[~lost, None] + 1e-30)
                change[:, ~lost] = torch.einsum("ol...,kl->ok...", weight[:, lost], slopes)
            weight += change
            if f"{name}.bias" in values:
                values[f"{name}.bias"] -= response(change, moments.centre)
        return model.units.from_module(flat)

    def without(self, nodes: list[int]) -> ModuleFit:
        model, weights, precisions = self.fit.model.without(nodes)
        old = self.fit.posterior
        shape = model.tying.shape
        rate = shape * (old.rate / old.shape)[precisions]
        posterior = Diagonal(self._taken_over(nodes)[weights], old.log_sd[weights], shape, rate)
        return ModuleFit(model, posterior, self.fit.noise)
