"""Predictions of a committee from numbers and level codes. No Pyro calls, so threads are safe."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from nrd_pyro.inference.elbo import objective_for
from nrd_pyro.inference.objective import Believer
from nrd_pyro.inference.posterior import Posterior
from nrd_pyro.inference.rows import Batch, narrow
from nrd_pyro.model.activation import slope
from nrd_pyro.model.classes import Classes
from nrd_pyro.model.likelihood import Belief
from nrd_pyro.model.structure import Structure
from nrd_pyro.results.doubt import Doubt
from nrd_pyro.results.mixture import Mixture
from nrd_pyro.tables.encoding import Encoder
from nrd_pyro.tables.targets import Targets

_CHUNK_ROWS = 8192
# A row is far if its distance adds this much sd, in units of the target's.
_FAR_SD = 0.25
# Beside Student members, a Gaussian one is a Student with this many degrees of freedom.
_GAUSSIAN_FREEDOM = 1e6


@dataclass(frozen=True)
class Predictor:
    """`members` lists the best network first."""

    encoder: Encoder
    targets: Targets
    members: tuple[Posterior, ...]
    extrapolate: bool = False
    doubt: Doubt | None = field(default=None, repr=False)

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def inputs(self) -> list[int]:
        """The inputs that any member reads."""
        structures = (member.structure for member in self.members)
        return sorted(
            {id for structure in structures for id in structure.inputs + structure.spread}
        )

    @property
    def voters(self) -> range:
        """The members that predictions average. For classes, the smallest is too timid."""
        return range(int(bool(self.targets.classes) and len(self.members) > 1), len(self.members))

    def _places(self, structure: Structure, ids: tuple[int, ...]) -> list[int]:
        read = {column: at for at, column in enumerate(structure.columns(self.inputs))}
        return [read[column] for column in structure.columns(ids)]

    @cached_property
    def _readers(self) -> list[tuple[Believer, list[int], list[int]]]:
        return [
            (objective_for(m).believe(m), self._places(s, s.inputs), self._places(s, s.spread))
            for m in self.members
            for s in [m.structure]
        ]

    def held(self, x: np.ndarray) -> Tensor:
        return torch.from_numpy(
            x if self.extrapolate else x.clip(*self.encoder.limits(self.inputs))
        )

    def calibrated(self, codes: np.ndarray) -> "Predictor":
        """With the doubt that these training rows imply."""
        x = replace(self, extrapolate=False).held(self.encoder.encode(codes, self.inputs))
        squares = x.new_zeros(len(x))
        for member, (_, kept, _) in zip(self.members, self._readers, strict=True):
            hidden, output, _ = member.layers
            z = hidden[:, :-1] @ x[kept, :1000] + hidden[:, -1:]
            gradient = hidden[:, :-1].T @ (output[:, : len(hidden), None] * slope(z))
            if member.structure.skip:
                gradient = gradient + output[:, len(hidden) : -1, None]
            squares[kept] += (gradient * gradient).mean((0, 2)) / len(self.members)
        return replace(self, doubt=Doubt.of(x, squares.sqrt()))

    def only(self, member: int) -> "Predictor":
        """One member alone, with no extra doubt."""
        return replace(self, members=(self.members[member],), doubt=None)

    def beliefs(self, codes: np.ndarray) -> list[Belief]:
        """Each member's, with the extra doubt in its variance."""
        x = self.encoder.encode(codes, self.inputs)
        chunks = [
            self._beliefs(x[:, at : at + _CHUNK_ROWS])
            for at in range(0, max(1, len(codes)), _CHUNK_ROWS)
        ]
        return [
            Belief._make(
                None if parts[0] is None else torch.cat(parts, -1)
                for parts in zip(*member, strict=True)
            )
            for member in zip(*chunks, strict=True)
        ]

    def own_beliefs(self, x: np.ndarray) -> list[Belief]:
        """Each member's, just as its posterior has it."""
        held = self.held(x)
        batch = Batch(held, held[:1], held[:1])
        return [believer(narrow(kept, spread, batch)) for believer, kept, spread in self._readers]

    def _overshoot(self, mean: Tensor) -> Tensor:
        """How far a mean on a log scale has run past the training targets."""
        if self.extrapolate or not any(scale.bend for scale in self.targets.scales):
            return mean.new_zeros(1, 1)
        low, high = mean.new_tensor([scale.limits() for scale in self.targets.scales]).T[:, :, None]
        return mean - mean.clamp(low, high)

    @torch.inference_mode()
    def _beliefs(self, x: np.ndarray) -> list[Belief]:
        extra = torch.from_numpy(self.doubt.extra_sd(x) ** 2) if self.doubt else 0.0
        found = []
        for belief in self.own_beliefs(x):
            over = self._overshoot(belief.mean)
            found.append(
                belief._replace(
                    mean=belief.mean - over, variance=belief.variance + (extra + over * over)
                )
            )
        if self.targets.classes or len(found) == 1:
            return found
        # Each member's variance already allows for its own errors, which the average cancels in
        # part. Their full disagreement on top would count those twice.
        average = torch.stack([belief.mean for belief in found]).mean(0)
        return [belief._replace(mean=(belief.mean + average) / 2) for belief in found]

    def mixture(self, codes: np.ndarray) -> Mixture:
        beliefs = self.beliefs(codes)
        pairs = zip(self.members, beliefs, strict=True)
        noises = [m.model.likelihood.noise_variance(b, m.noise).expand_as(b.mean) for m, b in pairs]
        freedoms = [
            m.noise.get("freedom", torch.full_like(m.noise["rate"], _GAUSSIAN_FREEDOM))
            for m in self.members
        ]
        heavy = any("freedom" in member.noise for member in self.members)
        most = np.array([[scale.most_variance] for scale in self.targets.scales])
        return Mixture(
            np.stack([belief.mean.numpy() for belief in beliefs]),
            np.stack([belief.variance.numpy() for belief in beliefs]).clip(max=most),
            torch.stack(noises).numpy().clip(max=most),
            torch.stack(freedoms)[:, :, None].numpy() if heavy else None,
            self.targets.scales,
        )

    def probabilities(self, codes: np.ndarray) -> np.ndarray:
        """Classes × rows."""
        likelihood = self.members[0].model.likelihood
        assert isinstance(likelihood, Classes)
        chances = torch.stack(
            [likelihood.probabilities(b) for b in self.beliefs(codes)[self.voters[0] :]]
        ).mean(0)
        chances = chances.clamp(min=1e-15)
        return (chances / chances.sum(0)).numpy()

    def drawn_probabilities(self, codes: np.ndarray, draws: int = 200) -> np.ndarray:
        """Draws × classes × rows. All rows share their random numbers, so bands are smooth."""
        noise = torch.from_numpy(
            np.random.default_rng(0).standard_normal((draws, self.targets.outputs, 1))
        )
        logits = torch.cat(
            [
                belief.mean + belief.variance.sqrt() * noise
                for belief in self.beliefs(codes)[self.voters[0] :]
            ]
        )
        return (
            (logits if self.targets.outputs > 1 else torch.cat([0 * logits, logits], 1))
            .softmax(1)
            .numpy()
        )

    def expected(self, codes: np.ndarray) -> np.ndarray:
        """The mean of each target, or the probability of each class, by rows."""
        return (
            self.probabilities(codes) if self.targets.classes else self.mixture(codes).moments()[0]
        )

    def log_density(self, codes: np.ndarray, values: np.ndarray) -> np.ndarray:
        if self.targets.classes:
            return np.log(
                self.probabilities(codes)[values[:, 0].astype(int), np.arange(len(codes))]
            )
        standard = self.targets.encode(values)
        return self.mixture(codes).log_density(standard) + self.targets.log_jacobian(values)

    def far(self, codes: np.ndarray) -> np.ndarray:
        """Rows × inputs: where a row is unlike the training rows."""
        flags = np.zeros(codes.shape, bool)
        for id in self.inputs:
            flags[:, id] = self.encoder.coders[id].strange(codes[:, id])
        if self.doubt and self.inputs:
            x = self.encoder.encode(codes, self.inputs)
            distant = np.flatnonzero((self.doubt.extra_sd(x) > _FAR_SD) & ~flags.any(1))
            owners = np.repeat(self.inputs, [self.encoder.widths[id] for id in self.inputs])
            flags[distant, owners[self.doubt.culprits(x[:, distant])]] = True
            over = self._overshoot(self.own_beliefs(x)[0].mean)
            beyond = np.flatnonzero(over.any(0).numpy() & ~flags.any(1))
            flags[beyond, owners[np.abs(x[:, beyond].T * self.doubt.slopes).argmax(1)]] = True
        return flags
