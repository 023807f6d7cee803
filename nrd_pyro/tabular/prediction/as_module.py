"""The network that predicts, as a differentiable torch module. A test holds it to `predict`."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyro
import torch
from scipy import special
from torch import Tensor, nn

from nrd_pyro.core.graph import Node
from nrd_pyro.likelihoods.values import Latents
from nrd_pyro.predict.continued import continued_output
from nrd_pyro.predict.general import ends_of_trend, under_ceiling
from nrd_pyro.predict.mixture import LEAST_FREEDOM, noise_points
from nrd_pyro.tables.cells import Codes
from nrd_pyro.tables.encoding import LevelCoder
from nrd_pyro.tables.schema import Schema
from nrd_pyro.tabular.infinite.covariance import Inputs, Scales, noise_variance
from nrd_pyro.tabular.infinite.functions import Conditioned, moments, rough_mean
from nrd_pyro.tabular.network.model import forward
from nrd_pyro.tabular.prediction.blend import Blend
from nrd_pyro.tabular.prediction.posteriors import Sampled
from nrd_pyro.tabular.prediction.predictor import Predictor
from nrd_pyro.tabular.variational.families import objective_for
from nrd_pyro.tabular.variational.posterior import Posterior
from nrd_pyro.tabular.variational.rows import Batch, narrowing


class _Buffers(nn.Module):
    """Named tensors, which move and convert with the module. They are read in double precision."""

    def __init__(self, tensors: Mapping[str, Any]) -> None:
        super().__init__()
        for name, values in tensors.items():
            self.register_buffer(name, torch.as_tensor(np.asarray(values).copy()))

    def read(self) -> dict[str, Tensor]:
        return {name: values.double() for name, values in self.named_buffers()}


def _with_a_node(posterior: Posterior) -> Posterior:
    """The same function, with an idle node if it had none, as ONNX takes no empty layer."""
    if posterior.structure.hidden:
        return posterior
    node = Node("hidden")
    larger = posterior.structure.with_nodes([node])
    idle = larger.without(weight for weight in larger.weights if node in weight[:2])
    return posterior.moved(posterior.model.rebuilt(structure=idle), np.random.default_rng(0))


class PredictingModule(nn.Module):
    """From rows × `columns` to the mean and sd, or to the classes' probabilities.

    A category is the place of its level in `levels[name]`, or -1 if it is new. A date is days since
    1970, and NaN is missing. It works in double precision, and returns its input's type.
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
        self.encoder = predictor.encoder
        self.targets = predictor.targets
        self.likelihood = predictor.likelihood
        self.extrapolate = predictor.extrapolate
        self.continues = predictor.continues and bool(predictor.inputs)
        self.missing_numbers = Codes(schema.missing).numbers
        self.missing_levels = [self.code(column.name, None) for column in schema.columns]
        self.limits = predictor.encoder.limits()[..., 0].tolist()
        network = predictor.network
        self.infinite_share = network.share if isinstance(network, Blend) else 0.0
        self.posterior = None
        if isinstance(network, Sampled):
            self.structure = network.structure
            self.network = _Buffers({"weights": network.kept.weights})
            latents = {name: value[:, None] for name, value in network.kept.latents.items()}
        else:
            self.posterior = posterior = _with_a_node(network.posterior)
            self.structure = posterior.structure
            points, shares = network.quadrature()
            self.network = _Buffers(
                {"weights": posterior.mean[None], "points": points, "shares": shares}
            )
            self.roots = _Buffers({f"block{at}": root for at, root in enumerate(posterior.roots)})
            self.noise = _Buffers(posterior.noise)
            latents = {
                n: v[None, None]
                for n, v in self.likelihood.expectations.latents(posterior.noise).items()
            }
        self.latents = _Buffers(latents)
        if isinstance(network, Blend):
            infinite = network.infinite
            self.infinite_inputs = _Buffers(infinite.inputs._asdict())
            self.infinite_scales = _Buffers(infinite.scales._asdict())
            self.infinite_rows = _Buffers(infinite.conditioned._asdict())
        # SciPy works these out, so they must be ready before a trace.
        freedom = np.asarray(latents.get("freedom", np.full((1, 1, self.targets.count), np.inf)))
        shape = np.asarray(latents.get("time_shape", 1.0)).clip(min=0.1)
        self.constants = _Buffers(
            {
                "freedom": freedom,
                "noise_points": noise_points(freedom[..., None])[0],
                "mean_time": special.gamma(1 + 1 / shape),
                "mean_square_time": special.gamma(1 + 2 / shape),
            }
        )
        self.gaussian_points, self.point_weights = (part.tolist() for part in noise_points(np.inf))

    def code(self, name: str, label: object) -> float:
        """The number that stands for a category's level, or for a group."""
        column = next(column for column in self.schema.columns if column.name == name)
        return float(column.codes(pd.Series([label]), Codes(self.schema.missing))[0])

    def _encoded(self, rows: Tensor) -> Tensor:
        """Rows × the network's columns, not yet held within their limits."""
        columns = [rows.new_zeros(0, rows.shape[0])] * (not self.places)
        for coder, at, missing in zip(
            self.encoder.coders, self.places, self.missing_levels, strict=True
        ):
            codes = rows[:, at]
            if isinstance(coder, LevelCoder):
                codes = torch.where(codes != codes, missing, codes)
            else:
                for number in self.missing_numbers:
                    codes = torch.where(codes == number, math.nan, codes)
            columns.append(coder.encode(codes))
        return torch.cat(columns).T

    def _infinite(self) -> tuple[Inputs, Scales, Conditioned]:
        return (
            Inputs(**self.infinite_inputs.read()),
            Scales(**self.infinite_scales.read()),
            Conditioned(**self.infinite_rows.read()),
        )

    def _outputs(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor | float, Tensor | None]:
        """Each part's share and output, and a real target's function variance and noise."""
        network = self.network.read()
        latents = self.latents.read()
        if self.posterior is None:
            output, spread = forward(self.structure, network["weights"], x)
            real = self.likelihood.location_scale(spread, latents)
            return output.new_full((len(output),), 1 / len(output)), output, 0.0, real and real[0]
        posterior = replace(
            self.posterior,
            mean=network["weights"][0],
            roots=tuple(self.roots.read().values()),
            noise=self.noise.read(),
        )
        batch = narrowing(self.structure)(Batch(x.T, x.T[:1], x.T[:1]))
        marginals = objective_for(posterior).forward_pass(posterior)(batch)
        mean = marginals.mean.T[None]
        variance = marginals.variance.T[None]
        noise = None
        if self.likelihood.location_scale(0 * mean, latents):
            noise = self.likelihood.expectations.noise_variance(marginals, posterior.noise).T[None]
            if "freedom" not in latents:
                return mean.new_ones(1), mean, variance, noise
        return network["shares"], mean + variance.sqrt() * network["points"][:, None], 0.0, noise

    def _mean_output(self, x: Tensor) -> Tensor:
        output = forward(self.structure, self.network.read()["weights"], x)[0].mean(0)
        if not self.infinite_share:
            return output
        infinite = rough_mean(torch, x, *self._infinite())[:, None]
        return self.infinite_share * infinite + (1 - self.infinite_share) * output

    def _trend_gap(self, x: Tensor, rows: Tensor, is_real: bool) -> Tensor:
        """As `Predictor.continued` has it."""
        held, free = continued_output(self._mean_output, x, *x.new_tensor(self.limits))
        if is_real:
            return self.targets.trend_gap(held, free)
        latents = {name: value.mean(0, keepdim=True) for name, value in self.latents.read().items()}
        means = self._general_moments(ends_of_trend(self.targets, held, free), rows, latents, True)[
            0
        ]
        return means[1] - means[0]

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
        function = 0 * centre + function
        means = []
        variances = []
        for k, scale in enumerate(self.targets.scales):
            middle = centre[..., k] if self.extrapolate else centre[..., k].clip(*scale.limits())
            if not scale.bend:
                widened = noise[..., k] / (1 - 2 / freedom[..., k].clamp(min=LEAST_FREEDOM))
                means.append(scale.inverse(middle))
                variances.append(scale.spread**2 * (function[..., k] + widened))
                continue
            most = scale.most_variance
            width = (function[..., k].clamp(max=most) + noise[..., k].clamp(max=most)).sqrt()
            values = scale.inverse(middle[..., None] + width[..., None] * points[..., k, :])
            values = values.clip(*self.targets.reach(k))
            means.append((values * weights).sum(-1))
            variances.append(((values - means[-1][..., None]) ** 2 * weights).sum(-1))
        return torch.stack(means, -1), torch.stack(variances, -1)

    def _general_moments(
        self, output: Tensor, rows: Tensor, latents: Latents, pooled: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Each part's mean and variance. If `pooled`, all parts have the same parameters."""
        targets = self.targets
        unit = output.new_tensor([scale.spread for scale in targets.scales])
        if self.likelihood.wording.is_of_times:
            scale = unit * output.clamp(-30, 30).exp()
            constants = self.constants.read()
            first = constants["mean_time"].mean(0) if pooled else constants["mean_time"]
            second = (
                constants["mean_square_time"].mean(0) if pooled else constants["mean_square_time"]
            )
            return scale * first, scale**2 * (second - first**2)
        given = (
            rows[:, self.columns.index(targets.given), None]
            if targets.given
            else output.new_ones(1, 1)
        )
        parts = self.likelihood.observe(output, 0 * output, latents, given * targets.given_scale)[0]
        return unit * parts.mean, unit**2 * parts.variance

    def _with_infinite(
        self, x: Tensor, share: Tensor, means: Tensor, variances: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The parts' shares, means and variances, with the infinite network's after them."""
        inputs, scales, conditioned = self._infinite()
        centre, function = (
            part[..., None] for part in moments(torch, x, inputs, scales, conditioned)
        )
        noise = noise_variance(scales)[:, None, None]
        gaussian = centre.new_full((1, 1, 1), math.inf)
        points = centre.new_tensor(self.gaussian_points).view(1, 1, 1, -1)
        its_means, its_variances = self._real_moments(centre, function, noise, gaussian, points)
        its_share = centre.new_full((len(centre),), self.infinite_share / len(centre))
        return (
            torch.cat([share * (1 - self.infinite_share), its_share]),
            torch.cat([means, its_means]),
            torch.cat([variances, its_variances]),
        )

    def _predicted(self, rows: Tensor) -> list[Tensor]:
        unheld = self._encoded(rows)
        is_held = not self.extrapolate and bool(self.places)
        x = unheld.clamp(*unheld.new_tensor(self.limits)) if is_held else unheld
        share, output, function, noise = self._outputs(x)
        latents = self.latents.read()
        if self.targets.classes:
            return [
                (
                    share[:, None, None]
                    * self.likelihood.log_chances(output, latents, self.targets.count).exp()
                ).sum(0)
            ]
        if noise is None:
            means, variances = self._general_moments(
                under_ceiling(self.targets, output), rows, latents
            )
        else:
            constants = self.constants.read()
            means, variances = self._real_moments(
                output, function, noise, constants["freedom"], constants["noise_points"]
            )
        if self.infinite_share:
            share, means, variances = self._with_infinite(x, share, means, variances)
        mean = (share[:, None, None] * means).sum(0)
        variance = (share[:, None, None] * (variances + (means - mean) ** 2)).sum(0)
        if is_held and self.continues:
            variance = variance + self._trend_gap(unheld, rows, noise is not None) ** 2
        if self.targets.bounds:
            mean = mean.clamp(*mean.new_tensor(self.targets.bounds).T)
        return [mean.squeeze(1), variance.sqrt().squeeze(1)]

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
