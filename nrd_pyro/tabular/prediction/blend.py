"""The sampled network and the infinite one, as one posterior."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from nrd_pyro.predict.draws import Draws
from nrd_pyro.tabular.infinite.functions import FUNCTIONS_EACH, InfiniteFit
from nrd_pyro.tabular.prediction.posteriors import Sampled

# Student noise of so many degrees of freedom is Gaussian.
_GAUSSIAN_FREEDOM = 1e6


@dataclass(frozen=True, eq=False)
class Blend(Sampled):
    """The `infinite` network has this `share` of the draws. `kept` are still the sampled one's.

    In a blend's own draws, `weights` holds only numbers: of a kept draw, or from -1 down of one of
    the infinite network's functions.
    """

    infinite: InfiniteFit
    share: float

    @property
    def finite(self) -> Sampled:
        return Sampled(self.model, self.kept)

    @property
    def infinite_leads(self) -> bool:
        return self.share > 0.5

    def described(self) -> str:
        return (
            f"infinitely wide ({self.share:.0%}), and {super().described()} ({1 - self.share:.0%})"
        )

    def _numbered(self, kept: np.ndarray, functions: np.ndarray) -> Draws:
        precision = torch.from_numpy(1 / self.infinite.noise[functions // FUNCTIONS_EACH, None])
        own_latents = {"noise_precision": precision, "freedom": 0 * precision + _GAUSSIAN_FREEDOM}
        numbers = torch.from_numpy(np.append(kept, -1 - functions))
        # Shuffled, so that each half of the draws stands for the whole.
        order = np.random.default_rng(0).permutation(len(numbers))
        latents = {
            name: torch.cat([value[kept], own_latents[name]])[order]
            for name, value in self.kept.latents.items()
        }
        return Draws(
            numbers[order],
            torch.zeros(len(numbers), 0),
            latents,
            torch.zeros(len(numbers), dtype=torch.bool),
        )

    def draws(self, most: int, rng: np.random.Generator) -> Draws:
        available = len(self.kept.weights)
        count = min(most, available, FUNCTIONS_EACH * len(self.infinite.points))
        functions = self.infinite.numbers(2 * round(count * self.share / 2))
        kept = np.linspace(0, available - 1, max(0, count - len(functions))).round().astype(int)
        return self._numbered(kept, functions)

    def outputs(self, draws: Draws, x: np.ndarray) -> tuple[Tensor, Tensor]:
        if draws.weights.is_floating_point():
            return super().outputs(draws, x)
        numbers = draws.weights
        is_kept = numbers >= 0
        output = torch.empty(len(numbers), len(x), 1, dtype=torch.float64)
        spread = torch.zeros_like(output)
        if is_kept.any():
            some = self.kept._replace(weights=self.kept.weights[numbers[is_kept]])
            output[is_kept], spread[is_kept] = super().outputs(some, x)
        functions = self.infinite.functions(-1 - numbers[~is_kept].numpy(), x)
        output[~is_kept] = torch.from_numpy(functions)[..., None]
        return output, spread

    def mean_output(self, x: np.ndarray) -> np.ndarray:
        infinite = self.infinite.rough_mean(x)[:, None]
        return np.asarray(self.share * infinite + (1 - self.share) * super().mean_output(x))
