"""Predictions from numbers and level codes."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from nrd_pyro.likelihoods.base import Likelihood
from nrd_pyro.predict.continued import Continued, continued_output
from nrd_pyro.predict.draws import Draws
from nrd_pyro.predict.general import mixture_of
from nrd_pyro.predict.mixture import Mixture, NumberMixture, RealMixture, real_mixture
from nrd_pyro.tables.encoding import Encoder
from nrd_pyro.tables.targets import Targets
from nrd_pyro.tabular.network.model import forward
from nrd_pyro.tabular.prediction.blend import Blend
from nrd_pyro.tabular.prediction.posteriors import Sampled, Variational
from nrd_pyro.tabular.prediction.unusual import Neighbourhood
from nrd_pyro.tabular.variational.posterior import Posterior

# Parts × rows, or columns × rows, in one stretch of a long table.
_CHUNK_CELLS = 2**19
_SLOPE_ROWS = 300
_SLOPE_DRAWS = 10
# An input is watched for unusual values if its slope is this share of the steepest.
_WATCHED = 0.15


@dataclass(frozen=True)
class Predictor:
    """`given` is a number for each row that the likelihood may read, such as an exposure."""

    encoder: Encoder
    targets: Targets
    network: Variational | Sampled
    extrapolate: bool = False
    neighbourhood: Neighbourhood | None = field(default=None, repr=False)
    # Whether intervals hold a trend past a limit. Those of models before format 4 did not.
    continues: bool = True

    @property
    def likelihood(self) -> Likelihood:
        return self.network.model.likelihood

    @property
    def inputs(self) -> list[int]:
        """Those that the network reads."""
        return sorted({*self.network.structure.inputs, *self.network.structure.spread})

    @property
    def chunk_rows(self) -> int:
        network = self.network
        parts = len(network.kept.weights) if isinstance(network, Sampled) else network.points
        cells = max(parts * self.targets.count, sum(self.encoder.widths))
        return 256 * max(1, _CHUNK_CELLS // cells // 256)

    def encoded(self, codes: np.ndarray) -> np.ndarray:
        """Rows × columns, as the network reads them."""
        x = self.encoder.encode(codes)
        return (x.clip(-1e15, 1e15) if self.extrapolate else x.clip(*self.encoder.limits())).T

    def alone(self, posterior: Posterior) -> Self:
        """With this network in place of its own."""
        return replace(self, network=Variational(posterior), neighbourhood=None)

    def drawn(self, draws: Draws, codes: np.ndarray, given: np.ndarray | None = None) -> Mixture:
        """One part for each of the draws."""
        return self.of_outputs(draws, *self.network.outputs(draws, self.encoded(codes)), given)

    def of_outputs(
        self, draws: Draws, output: Tensor, spread: Tensor, given: np.ndarray | None
    ) -> Mixture:
        latents = {name: value[:, None] for name, value in draws.latents.items()}
        share = np.full(len(output), 1 / len(output))
        in_range = not self.extrapolate
        return mixture_of(
            self.targets, self.likelihood, output, spread, latents, share, given, in_range
        )

    def of_infinite(self, mean: np.ndarray, variance: np.ndarray, noise: np.ndarray) -> RealMixture:
        """Gaussian parts of equal share, from arrays of draws × rows."""
        parts = (torch.from_numpy(part)[..., None] for part in (mean, variance, noise))
        freedom = torch.full((len(mean), 1, 1), np.inf, dtype=torch.float64)
        share = np.full(len(mean), 1 / len(mean))
        return real_mixture(self.targets, share, *parts, freedom, not self.extrapolate)  # type: ignore[call-arg, arg-type]

    def _blended(self, network: Blend, codes: np.ndarray) -> RealMixture:
        """The infinite network's parts are exact, as a density from its draws would be ragged."""
        x = self.encoded(codes)
        infinite = self.of_infinite(*network.infinite.moments(x), network.infinite.noise[:, None])
        if network.share == 1:
            return infinite
        finite = self.of_outputs(network.kept, *network.outputs(network.kept, x), None)
        assert isinstance(finite, RealMixture)
        return infinite.mixed_with(finite, network.share)

    def mixture(self, codes: np.ndarray, given: np.ndarray | None = None) -> Mixture:
        network = self.network
        likelihood = self.likelihood
        if isinstance(network, Blend):
            return self._blended(network, codes)
        if isinstance(network, Sampled):
            return self.drawn(network.kept, codes, given)
        marginals = network.marginals(self.encoded(codes))
        noise = network.posterior.noise
        latents = {
            name: value[None, None]
            for name, value in likelihood.expectations.latents(noise).items()
        }
        mean = marginals.mean.T[None]
        variance = marginals.variance.T[None]
        points, weights = network.quadrature()
        output = mean + variance.sqrt() * points[:, None]
        share = weights.numpy()
        shape = likelihood.location_scale(0 * mean[:, :1], latents)
        if shape is None:
            return mixture_of(self.targets, likelihood, output, 0 * output, latents, share, given)
        # Gaussian noise absorbs the doubt about the function exactly.
        if shape[1].isinf().all():
            output = mean
            share = np.ones(1)
        else:
            variance = 0 * variance[:, :1]
        scale = likelihood.expectations.noise_variance(marginals, noise).T[None]
        return real_mixture(
            self.targets, share, output, variance, scale, shape[1], not self.extrapolate
        )

    def path_step(self, draws: Draws, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A new target for each row. Rows take the draws in turn."""
        rows = np.arange(len(codes))
        return self.drawn(draws, codes).draws(rng)[rows % len(draws.weights), 0, rows]

    def numbers(self, codes: np.ndarray, given: np.ndarray | None = None) -> NumberMixture:
        mixture = self.mixture(codes, given)
        assert isinstance(mixture, NumberMixture)
        return mixture

    def continued(self, codes: np.ndarray, given: np.ndarray | None = None) -> Continued:
        """`numbers`, with the doubt that any limit would hide."""
        held = self.numbers(codes, given)
        return Continued(held, partial(self._trend_gap, held, codes))

    def _trend_gap(self, held: NumberMixture, codes: np.ndarray) -> np.ndarray:
        gap = np.zeros((self.targets.count, len(codes)))
        if self.extrapolate or not self.continues or not self.inputs:
            return gap
        x = self.encoder.encode(codes).T.clip(-1e15, 1e15)
        low, high = self.encoder.limits()[..., 0]
        rows = np.flatnonzero(((x < low) | (x > high)).any(1) | held.is_limited())
        if len(rows):
            outputs = continued_output(self.network.mean_output, x[rows], low, high)
            gap[:, rows] = held.trend_gap(*outputs, rows)
        return gap

    def column_slopes(self, x: np.ndarray) -> np.ndarray:
        """The root mean square slope of the outputs along each encoded column."""
        network = self.network
        if isinstance(network, Sampled):
            some = network.kept.thinned(_SLOPE_DRAWS).weights.double()
        else:
            some = network.posterior.mean[None]
        with torch.inference_mode(False), torch.enable_grad():
            total = torch.zeros(x.shape[1], dtype=torch.float64)
            rows = torch.tensor(x[:_SLOPE_ROWS], requires_grad=True)
            for output in forward(network.structure, some.clone(), rows)[0].mean(0).T:
                (slopes,) = torch.autograd.grad(output.sum(), rows, retain_graph=True)
                total += (slopes**2).mean(0) / network.structure.outputs
        if not isinstance(network, Blend):
            return total.sqrt().numpy()
        return np.asarray(
            np.sqrt(
                (1 - network.share) * total.numpy() + network.share * network.infinite.slope_squares
            )
        )

    def calibrated(self, codes: np.ndarray) -> Self:
        """With the neighbourhood of these training rows, which are in random order."""
        x = self.encoder.for_training(codes).T
        slopes = self.column_slopes(x) * ~self.encoder.marks_groups
        return replace(self, neighbourhood=Neighbourhood.of(x, slopes, self.encoder.holds_numbers))

    def far(self, codes: np.ndarray, kept: tuple[int, ...]) -> np.ndarray:
        """Rows × inputs: where a row is unlike the training rows in an input that matters."""
        flags = np.zeros(codes.shape, bool)
        near = self.neighbourhood
        if not near or not self.inputs:
            return flags
        owners = np.repeat(np.arange(codes.shape[1]), self.encoder.widths)
        for id in {*kept, *owners[near.slopes > _WATCHED * max(near.slopes.max(), 0.3)]}:
            flags[:, id] = self.encoder.coders[id].strange(codes[:, id])
        rows, columns = near.strays(self.encoder.encode(codes).T)
        unexplained = ~flags[rows].any(1)
        flags[rows[unexplained], owners[columns[unexplained]]] = True
        return flags
