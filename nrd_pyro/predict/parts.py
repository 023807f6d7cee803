"""What every component of a predictor gives: weighted draws of the network's outputs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nrd_pyro.likelihoods.values import Latents

# The likelihood's parameters, each as parts × its size. They never depend on a row.
Constants = dict[str, np.ndarray]


def as_tensor(values: np.ndarray | Tensor) -> Tensor:
    return values if isinstance(values, Tensor) else torch.tensor(values)


def as_constants(latents: Latents) -> Constants:
    return {name: value.double().cpu().numpy() for name, value in latents.items()}


class Parts(NamedTuple):
    """Tensors are parts × rows × outputs, and `share` is parts × rows. An axis of 1 repeats.

    `variance` is any Gaussian uncertainty about a part's output, and `spread` is the log factor on
    its noise precision.
    """

    share: Tensor
    output: Tensor
    variance: Tensor
    spread: Tensor
    constants: Constants

    @classmethod
    def of_draws(
        cls, output: Tensor, constants: Constants, spread: Tensor | None = None
    ) -> "Parts":
        """Equally likely parts, each of one whole function."""
        share = output.new_full((len(output), 1), 1 / len(output))
        zero = output.new_zeros(1, 1, 1)
        return cls(share, output, zero, zero if spread is None else spread, constants)

    @property
    def latents(self) -> Latents:
        """The constants as a likelihood takes them, with an axis for the rows."""
        return {
            name: self.output.new_tensor(value[:, None]) for name, value in self.constants.items()
        }

    def average(self, by_part: Tensor) -> Tensor:
        return (self.share[..., None] * by_part).sum(0)

    def taken(self, places: np.ndarray) -> "Parts":
        """The parts at these places, which may repeat, with shares that sum to 1 again."""
        index = places.tolist()
        share, output, variance, spread = (
            values[index] if len(values) > 1 else values.expand(len(index), *values.shape[1:])
            for values in self[:-1]
        )
        constants = {name: _each(value, self)[places] for name, value in self.constants.items()}
        return Parts(share / share.sum(0), output, variance, spread, constants)

    def sharpened(self, power: float) -> "Parts":
        """For logits: parts whose average chances go as this power of the old ones."""
        if power == 1:
            return self
        chances = self.output.softmax(-1)
        tilt = self.average(chances).clamp(min=1e-30) ** (power - 1)
        share = self.share * (chances * tilt).sum(-1)
        return self._replace(share=share / share.sum(0), output=self.output + tilt.log())

    def collapsed(self) -> "Parts":
        """One part, with the mean and the variance of them all."""
        output = self.average(self.output)[None]
        variance = self.average(self.variance + (self.output - output) ** 2)[None]
        spread = self.average(self.spread)[None]
        constants = {name: np.median(value, 0)[None] for name, value in self.constants.items()}
        return Parts(output.new_ones(1, 1), output, variance, spread, constants)


def _each(constant: np.ndarray, parts: Parts) -> np.ndarray:
    return np.broadcast_to(constant, (len(parts.output), constant.shape[1]))


def joined(weighted: Sequence[tuple[Tensor | float, Parts]]) -> Parts:
    """One mixture. Each set of parts has a weight: a number, or one for each row."""
    if len(weighted) == 1:
        return weighted[0][1]
    sets = [parts._replace(share=weight * parts.share) for weight, parts in weighted]

    def stacked(field: str) -> Tensor:
        tensors = [getattr(parts, field) for parts in sets]
        shape = torch.broadcast_shapes(*(tensor.shape[1:] for tensor in tensors))
        pairs = zip(tensors, sets, strict=True)
        return torch.cat([tensor.expand(len(parts.output), *shape) for tensor, parts in pairs])

    constants = {
        name: np.concatenate([_each(parts.constants[name], parts) for parts in sets])
        for name in sets[0].constants
    }
    return Parts(
        stacked("share"), stacked("output"), stacked("variance"), stacked("spread"), constants
    )
