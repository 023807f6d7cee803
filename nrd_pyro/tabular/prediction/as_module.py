"""The network that predicts, as a differentiable torch module. A test holds it to `predict`."""

import math
from typing import Any

import numpy as np
import pandas as pd
import pyro
import torch
from scipy import special
from torch import Tensor, nn

from nrd_pyro.likelihoods import Ordinal, Survival
from nrd_pyro.likelihoods.values import Latents, elementwise
from nrd_pyro.predict.general import under_ceiling
from nrd_pyro.predict.mixture import LEAST_FREEDOM, noise_points
from nrd_pyro.tables.cells import Codes
from nrd_pyro.tables.encoding import LevelCoder, NumberCoder
from nrd_pyro.tables.scaling import Scale
from nrd_pyro.tables.schema import Schema
from nrd_pyro.tabular.infinite.covariance import Inputs, Scales
from nrd_pyro.tabular.infinite.functions import Conditioned, moments
from nrd_pyro.tabular.network.model import forward
from nrd_pyro.tabular.prediction.blend import Blend
from nrd_pyro.tabular.prediction.posteriors import Sampled
from nrd_pyro.tabular.prediction.predictor import Predictor
from nrd_pyro.tabular.variational.families import objective_for
from nrd_pyro.tabular.variational.rows import Batch, narrowing


def _standard(scale: Scale, values: Tensor) -> Tensor:
    """`Scale.forward`."""
    if scale.bend:
        pivot, sign, near, far = scale.bend
        distance = sign * (values - pivot)
        inside = distance.clamp(near, far)
        values = sign * (inside.log() + distance / inside - 1)
    return (values - scale.centre) / scale.spread


def _in_users_units(scale: Scale, standard: Tensor) -> Tensor:
    """`Scale.inverse`."""
    values = scale.centre + scale.spread * standard
    if not scale.bend:
        return values
    pivot, sign, near, far = scale.bend
    inside = (sign * values).clamp(math.log(near), math.log(far))
    return pivot + sign * inside.exp() * (1 + sign * values - inside)


def _within(values: Tensor, low: float, high: float) -> Tensor:
    values = values.clamp(min=low) if math.isfinite(low) else values
    return values.clamp(max=high) if math.isfinite(high) else values


def _encoded(coder: NumberCoder | LevelCoder, codes: Tensor, extrapolate: bool) -> Tensor:
    """Rows × the input's columns."""
    missing = codes != codes
    if isinstance(coder, LevelCoder):
        codes = torch.where(missing | (codes < 0), coder.shown[-1] if coder.grouping else -1, codes)
        indicators = (codes[:, None] == codes.new_tensor(coder.shown)).double()
        return (indicators - codes.new_tensor(coder.shares)) * coder.gain * (codes[:, None] >= 0)
    standard = _standard(coder.scale, torch.where(missing, coder.median, codes))
    standard = standard if extrapolate else standard.clamp(*coder.limits)
    return torch.stack([standard, missing.double() - coder.share_missing][: coder.width], 1)


class PredictingModule(nn.Module):
    """From rows × `columns` to the mean and sd, or to the classes' probabilities.

    A category is the place of its level in `levels[name]`, or -1 if it is new. A date is days since
    1970, and a missing number is NaN. It works in double precision, and returns its input's type.
    Inside, a mixture's tensors are parts × rows × targets.
    """

    def __init__(self, predictor: Predictor, schema: Schema) -> None:
        super().__init__()
        self.schema = schema
        self.columns = list(schema.names)
        self.levels = {
            column.name: list(column.levels) for column in schema.columns if column.levels
        }
        self.places = [self.columns.index(column.name) for column in schema.columns]
        self.coders = predictor.encoder.coders
        self.targets = predictor.targets
        self.likelihood = predictor.likelihood
        self.extrapolate = predictor.extrapolate
        network = predictor.network
        self.structure = network.structure
        self.infinite_share = network.share if isinstance(network, Blend) else 0.0
        if isinstance(network, Sampled):
            self.register_buffer("weights", network.kept.weights.double())
            self.latents = {name: value[:, None] for name, value in network.kept.latents.items()}
            self.variational = None
        else:
            posterior = network.posterior
            self.latents = {
                n: v[None, None] for n, v in self.likelihood.latents(posterior.noise).items()
            }
            self.variational = objective_for(posterior).forward_pass(posterior)
            self.points = network.quadrature()
        if isinstance(network, Blend):
            infinite = network.infinite
            kinds = (
                (Inputs, infinite.inputs),
                (Scales, infinite.scales),
                (Conditioned, infinite.conditioned),
            )
            self.infinite: list[Any] = [
                kind._make(map(torch.tensor, arrays)) for kind, arrays in kinds
            ]
            self.infinite_noise = torch.tensor(infinite.noise)[:, None, None]
        # NumPy works these out, so they must be ready before a trace.
        self.gaussian_points, self.point_weights = (part.tolist() for part in noise_points(np.inf))
        self.freedom = self.latents.get("freedom", torch.full((1, 1, self.targets.count), math.inf))
        self.noise_points = torch.tensor(noise_points(self.freedom.numpy()[..., None])[0])
        if isinstance(self.likelihood, Survival):
            shape = self.latents["time_shape"].numpy().clip(min=0.1)
            self.time_moments = [torch.tensor(special.gamma(1 + k / shape)) for k in (1, 2)]

    def code(self, name: str, label: object) -> float:
        """The number that stands for a category's level, or for a group."""
        column = next(column for column in self.schema.columns if column.name == name)
        return float(column.codes(pd.Series([label]), Codes(self.schema.missing))[0])

    def _outputs(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor | float, Tensor | None]:
        """Each part's share and output, and a real target's function variance and noise."""
        if self.variational is None:
            output, spread = forward(self.structure, self.weights, x)  # type: ignore[arg-type]
            real = self.likelihood.location_scale(spread, self.latents)
            return (
                output.new_full((len(output),), 1 / len(output)),
                output,
                0.0,
                real[0] if real else None,
            )
        belief = self.variational(narrowing(self.structure)(Batch(x.T, x.T[:1], x.T[:1])))
        mean = belief.mean.T[None]
        variance = belief.variance.T[None]
        noise = None
        if self.likelihood.location_scale(0 * mean, self.latents):
            noise = self.likelihood.noise_variance(belief, self.variational.noise).T[None]
            if "freedom" not in self.latents:
                return mean.new_ones(1), mean, variance, noise
        points, shares = self.points
        return shares, mean + variance.sqrt() * points[:, None], 0.0, noise

    def _chances(self, output: Tensor, latents: Latents) -> Tensor:
        targets = elementwise(self.likelihood.observe(output, 0 * output, latents, None)[0])
        if isinstance(self.likelihood, Ordinal):
            return targets.probs[..., 0, list(self.likelihood.ranks)]
        return (
            torch.cat([(-output).sigmoid(), output.sigmoid()], -1)
            if output.shape[-1] == 1
            else targets.probs
        )

    def _real_moments(
        self,
        centre: Tensor,
        function: Tensor | float,
        noise: Tensor,
        freedom: Tensor,
        points: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Each part's mean and variance in the user's units, as `RealMixture` takes them."""
        weights = centre.new_tensor(self.point_weights)
        function = function + 0 * centre
        means = []
        variances = []
        for k, scale in enumerate(self.targets.scales):
            middle = (
                centre[..., k] if self.extrapolate else _within(centre[..., k], *scale.limits())
            )
            if not scale.bend:
                widened = noise[..., k] / (1 - 2 / freedom[..., k].clamp(min=LEAST_FREEDOM))
                means.append(_in_users_units(scale, middle))
                variances.append(scale.spread**2 * (function[..., k] + widened))
                continue
            width = (
                sum(part[..., k].clamp(max=scale.most_variance) for part in (function, noise))
                ** 0.5
            )
            values = _in_users_units(
                scale, middle[..., None] + width[..., None] * points[..., k, :]
            )  # type: ignore[index]
            values = _within(values, *self.targets.reach(k))
            means.append((values * weights).sum(-1))
            variances.append(((values - means[-1][..., None]) ** 2 * weights).sum(-1))
        return torch.stack(means, -1), torch.stack(variances, -1)

    def _general_moments(self, output: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        targets = self.targets
        unit = output.new_tensor([scale.spread for scale in targets.scales])
        if isinstance(self.likelihood, Survival):
            scale = unit * output.clamp(-30, 30).exp()
            first, second = self.time_moments
            return scale * first, scale**2 * (second - first**2)
        given = (
            rows[:, self.columns.index(targets.given), None]
            if targets.given
            else output.new_ones(1, 1)
        )
        output = under_ceiling(targets, output)
        parts = self.likelihood.observe(
            output, 0 * output, self.latents, given * targets.given_scale
        )[0]
        return unit * parts.mean, unit**2 * parts.variance

    def _predicted(self, rows: Tensor) -> list[Tensor]:
        columns = [
            _encoded(c, rows[:, at], self.extrapolate)
            for c, at in zip(self.coders, self.places, strict=True)
        ]
        x = torch.cat(columns, 1) if columns else rows[:, :0]
        share, output, function, noise = self._outputs(x)
        if self.targets.classes:
            return [(share[:, None, None] * self._chances(output, self.latents)).sum(0)]
        if noise is None:
            means, variances = self._general_moments(output, rows)
        else:
            means, variances = self._real_moments(
                output, function, noise, self.freedom, self.noise_points
            )
        if self.infinite_share:
            centre, doubt = (part[..., None] for part in moments(torch, x, *self.infinite))
            gaussian = centre.new_full((1, 1, 1), math.inf)
            points = centre.new_tensor(self.gaussian_points).view(1, 1, 1, -1)
            its_means, its_variances = self._real_moments(
                centre, doubt, self.infinite_noise, gaussian, points
            )
            its_share = centre.new_full((len(centre),), self.infinite_share / len(centre))
            share = torch.cat([share * (1 - self.infinite_share), its_share])
            means = torch.cat([means, its_means])
            variances = torch.cat([variances, its_variances])
        mean = (share[:, None, None] * means).sum(0)
        sd = (share[:, None, None] * (variances + (means - mean) ** 2)).sum(0).sqrt()
        if self.targets.bounds:
            mean = torch.stack(
                [_within(mean[:, k], *ends) for k, ends in enumerate(self.targets.bounds)], 1
            )
        return [mean.squeeze(1), sd.squeeze(1)]

    def forward(self, rows: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        if rows.ndim != 2 or rows.shape[1] != len(self.columns):
            raise ValueError(
                f"The module takes rows × {len(self.columns)} columns, not {tuple(rows.shape)}"
            )
        with pyro.validation_enabled(False):
            results = self._predicted(rows.double())
        first, *rest = (
            part.to(rows.dtype) if rows.is_floating_point() else part for part in results
        )
        return (first, rest[0]) if rest else first
