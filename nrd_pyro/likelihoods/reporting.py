"""What predictions, formulas and summaries ask of a likelihood."""

import pyro.distributions as dist
import torch
from torch import Tensor

from nrd_pyro.likelihoods.expectations import Expectations
from nrd_pyro.likelihoods.values import Belief, Latents, Noise, elementwise


class Reporting(Expectations):
    """Each answer has a default that needs only the distribution."""

    def described(self, noise: Noise) -> str:
        """In a few words, for the summary."""
        words = [self.name]
        for name, values in self.latents(noise).items():
            if len(values):
                words.append(f"{name} " + ", ".join(f"{value:.3g}" for value in values.tolist()))
        return "; ".join(words)

    def noise_variance(self, belief: Belief, noise: Noise) -> Tensor:
        """The squared scale of the noise on a real target."""
        output = belief.mean.T
        return self.observe(output, 0 * output, self.latents(noise), None)[0].variance.T

    def location_scale(self, spread: Tensor, latents: Latents) -> tuple[Tensor, Tensor] | None:
        """If y is the output plus Student noise: its squared scale, and degrees of freedom."""
        return None

    def cdf(self, found: dist.TorchDistribution, y: Tensor) -> Tensor:
        """P(Y ≤ y) under `found`, a result of `distribution`. Without it, intervals use draws."""
        return elementwise(found).cdf(y)

    def log_chances(self, output: Tensor, latents: Latents, count: int) -> Tensor:
        """For a target of classes: … × rows × classes."""
        targets = self.observe(output, 0 * output, latents, None)[0]
        codes = torch.arange(count).to(output)[:, None, None]
        return torch.stack([targets.log_prob(self.encode(code, count)) for code in codes], -1)

    def links(self) -> tuple[str, ...]:
        """For the formula. The mean is a constant times each output's inverse "log" or "logit".

        Or it is the output itself, under "identity". With none, the formula gives the outputs.
        """
        return ()

    def ratio(self) -> str | None:
        """What effects are customarily a ratio of: "odds", "rate", "time" or "mean"."""
        return None
