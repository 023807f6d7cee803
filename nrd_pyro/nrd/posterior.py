"""The variational posterior as a value: Gaussian weights and Gamma precisions. It holds no rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from nrd_pyro.core.score import Score
from nrd_pyro.likelihoods.values import Noise
from nrd_pyro.nrd import precisions
from nrd_pyro.nrd.model import Network
from nrd_pyro.nrd.structure import Layers, Structure
from nrd_pyro.nrd.sweep.algebra import precision_of, root_of

# Which weights may be correlated: none, those that enter one node, or all.
FAMILIES = ("diagonal", "node", "joint")
_FIRST_PRECISION = 1e4


def block_shapes(structure: Structure, family: str) -> list[tuple[int, int]]:
    """The count and the side of each kind of covariance block, in the order of the weights."""
    if family not in FAMILIES:
        raise ValueError(f"posterior must be one of {', '.join(FAMILIES)}, not {family!r}")
    hidden, output, *others = (block.shape for block in structure.blocks)
    if family != "joint":
        return [hidden, output, *others]
    if len(others) > 1:
        raise ValueError('The joint family is for one hidden layer. Use "node".')
    return [(1, hidden[0] * hidden[1] + output[0] * output[1]), *others]


@dataclass(frozen=True, eq=False)
class Posterior:
    model: Network
    family: str
    mean: Tensor
    roots: tuple[Tensor, ...]  # lower-triangular roots of the covariance blocks
    shape: Tensor
    rate: Tensor
    noise: Noise

    @classmethod
    def initial(cls, model: Network, family: str, rng: np.random.Generator) -> "Posterior":
        ones = torch.ones_like(model.tying.hyper_shape)
        shape = model.tying.shape
        mean = _fresh_weights(model.structure, rng).to(ones)
        model.structure.split(mean).output[:, -1] += getattr(model.likelihood, "first_output", 0.0)
        blocks = block_shapes(model.structure, family)
        roots = (torch.diag_embed(ones.new_full(s, _FIRST_PRECISION**-0.5)) for s in blocks)
        noise = model.likelihood.expectations.initial(ones.new_ones(model.structure.outputs))
        return cls(model, family, mean, tuple(roots), shape, shape, noise)

    @property
    def structure(self) -> Structure:
        return self.model.structure

    @cached_property
    def layers(self) -> Layers:
        return self.structure.split(self.mean)

    @cached_property
    def precisions(self) -> Tensor:
        return self.shape / self.rate

    @cached_property
    def prior_precision(self) -> Tensor:
        return self.model.tying.product(self.precisions)

    @cached_property
    def variance(self) -> Tensor:
        return torch.cat([(root * root).sum(-1).view(-1) for root in self.roots])

    @property
    def determined(self) -> Tensor:
        """MacKay's γ for each weight: the share of its precision that the data gave."""
        return 1 - self.prior_precision * self.variance

    def by_block(self, flat: Tensor) -> list[Tensor]:
        """A flat vector in the shapes of the blocks' diagonals."""
        shapes = [root.shape[:2] for root in self.roots]
        pieces = flat.split([count * side for count, side in shapes])
        return [piece.view(shape) for piece, shape in zip(pieces, shapes, strict=True)]

    def masked(self, blocks: Tensor, number: int) -> Tensor:
        """Matrices over one kind of block, with zeros for the cut weights."""
        if not self.structure.cut:
            return blocks
        mask = self.by_block(self.structure.mask.to(blocks))[number]
        return blocks * mask[:, :, None] * mask[:, None]

    def covariance(self, number: int) -> Tensor:
        root = self.roots[number]
        return self.masked(root @ root.mT, number)

    @cached_property
    def spread_covariance(self) -> Tensor | None:
        return self.covariance(-1) if self.structure.spread else None

    def copied(self, device: torch.device | str | None = None) -> "Posterior":
        """The same values in ordinary tensors of their own."""
        model = self.model
        if device is not None and str(device) != str(model.device):
            model = model.rebuilt(device=device)

        def copy(tensor: Tensor) -> Tensor:
            return tensor.to(model.device, copy=True)

        noise = {name: copy(value) for name, value in self.noise.items()}
        roots = tuple(map(copy, self.roots))
        return Posterior(
            model, self.family, copy(self.mean), roots, copy(self.shape), copy(self.rate), noise
        )

    def dense_root(self) -> Tensor:
        return torch.block_diag(*(block for root in self.roots for block in root))

    def penalties(self) -> tuple[Tensor, Tensor]:
        """The parts of the objective that need no rows: −KL of the weights and of the Gammas."""
        sds = torch.cat([root.diagonal(dim1=1, dim2=2).reshape(-1) for root in self.roots])
        squares = torch.addcmul(self.variance, self.mean, self.mean)
        weights, gammas = precisions.penalties(
            self.model.tying, self.shape, self.rate, squares, sds
        )
        of_noise = self.model.likelihood.expectations.divergence(self.noise) if self.noise else 0.0
        return weights, gammas - of_noise

    def score(self, fit: Tensor | float) -> Score:
        weights, hyper_priors = self.penalties()
        is_bound = self.family != "joint" and self.model.likelihood.expectations.is_bound
        return Score(float(fit), float(weights), float(hyper_priors), is_bound)

    def moved(
        self, model: Network, rng: np.random.Generator, family: str | None = None
    ) -> "Posterior":
        """Carry over, by key, all that another model or family shares with this one."""
        fresh = Posterior.initial(model, family or self.family, rng)
        here, there = shared_places(self.structure.weights, model.structure.weights)
        mean = fresh.mean * _new_weight_scale(model.structure, self.structure).to(self.mean)
        mean[there] = self.mean[here]
        # Taking rows of the precision matrix conditions on the removed weights.
        old = torch.block_diag(*(block for root in self.roots for block in precision_of(root)))
        dense = torch.diag(torch.full_like(mean, _FIRST_PRECISION))
        dense[there[:, None], there] = old[here[:, None], here]
        if model.structure.cut:
            mask = model.structure.mask.to(mean)
            dense = dense * mask * mask[:, None] + torch.diag(1 - mask)
        places = fresh.by_block(torch.arange(len(mean), device=mean.device))
        diagonal = fresh.family == "diagonal"
        roots = tuple(root_of(dense[at[:, :, None], at[:, None]], diagonal) for at in places)
        noise = {name: self.noise.get(name, value) for name, value in fresh.noise.items()}
        rate = fresh.shape / self._precisions_for(model)
        return replace(
            fresh, mean=model.structure.masked(mean), roots=roots, rate=rate, noise=noise
        )

    def _precisions_for(self, model: Network) -> Tensor:
        """Old precisions stay. A new one starts at the median of those of its kind."""
        old = dict(zip(self.model.tying.keys, self.precisions.tolist(), strict=True))

        def typical(key: object) -> float:
            kind = getattr(key, "kind", None)
            peers = [value for k, value in old.items() if kind and getattr(k, "kind", None) == kind]
            return float(np.median(peers)) if peers else 1.0

        return self.rate.new_tensor([old.get(key) or typical(key) for key in model.tying.keys])


def shared_places(old: tuple[object, ...], new: tuple[object, ...]) -> Tensor:
    places = {key: place for place, key in enumerate(old)}
    return torch.tensor([(places[key], at) for at, key in enumerate(new) if key in places]).T


def _fresh_weights(structure: Structure, rng: np.random.Generator) -> Tensor:
    """Nodes start with inputs of about unit variance, and with little effect on the outputs."""
    matrices = {block.name: rng.standard_normal(block.shape) for block in structure.blocks}
    for name, matrix in matrices.items():
        if name in structure.layer_names:
            matrix[:, :-1] /= max(1, matrix.shape[1] - 1) ** 0.5
        else:
            matrix *= 0.0 if name == "spread" else 0.1
    flat = np.concatenate([matrix.ravel() for matrix in matrices.values()])
    return structure.masked(torch.from_numpy(flat))


def _new_weight_scale(new: Structure, old: Structure) -> Tensor:
    """Only weights into new hidden nodes start at full size, so the function is undisturbed."""
    scale = torch.zeros(len(new.weights), dtype=torch.float64)
    nodes, columns = new.shapes[0]
    is_new = torch.tensor([id not in old.hidden for id in new.hidden])
    scale[: nodes * columns] = is_new.repeat_interleave(columns)
    return scale
