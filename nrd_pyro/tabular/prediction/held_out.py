"""Each training row as predicted without it.

Over the draws, a row's outputs are taken for Gaussian, and the row's own pull on them is undone.
That is the cavity of expectation propagation, and is exact for a linear model with Gaussian noise.
Importance sampling would need far more draws.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy import special
from torch import Tensor

from nrd_pyro.predict import measures
from nrd_pyro.predict.draws import Draws
from nrd_pyro.predict.general import observed
from nrd_pyro.predict.mixture import Mixture, NumberMixture
from nrd_pyro.tabular.infinite.functions import InfiniteFit
from nrd_pyro.tabular.prediction.blend import Blend
from nrd_pyro.tabular.prediction.fitted import Sample
from nrd_pyro.tabular.prediction.predictor import Predictor

# Few draws give noisy leverages, and 1/(1 - h) magnifies that. With this cap, leave-one-out errors
# match test errors on average. Above `_INFLUENTIAL` a row sways the fit too much to be judged.
_MOST_LEVERAGE = 0.6
_INFLUENTIAL = 0.7
# A row's pull is undone to first order, which overshoots once its log density varies by more than
# so many nats over the draws, as an outlier's does under uneven noise.
_LINEAR_NATS = 1.0
_DRAWS = 400


class Checked(NamedTuple):
    """Targets, or classes, × rows. `rank` is the chance of a value below the one observed."""

    sample: Sample
    mean: np.ndarray
    rank: np.ndarray | None
    log_density: np.ndarray
    influential: float = 0.0


def _without_own_pull(f: Tensor, fit: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
    """The moved draws and the leverages. `fit` is draws × rows, and the others have columns too."""
    apart = f - f.mean(0)
    leverage = -torch.einsum("snj,snk->njk", apart, gradient) / len(f)
    total = leverage.diagonal(dim1=1, dim2=2).sum(1)
    sizes = torch.linalg.matrix_norm(leverage).clamp(min=_MOST_LEVERAGE)
    left = torch.eye(f.shape[-1]) - leverage * (_MOST_LEVERAGE / sizes)[:, None, None]
    fit = fit * (_LINEAR_NATS / fit.std(0, correction=0)).clamp(max=1)
    # For Gaussian draws this is their covariance times the mean gradient (Stein's lemma), but
    # that product runs wild on the skewed logits of classes that are well apart.
    shift = torch.linalg.solve(left, (apart * fit[..., None]).mean(0))
    widening = left.diagonal(dim1=1, dim2=2).rsqrt()
    # Widened about their mean, the smaller of skewed logits would change their sign.
    centre = f.median(0).values
    return centre - shift + (f - centre) * widening, total


@torch.inference_mode(False)
def _left_out(predictor: Predictor, draws: Draws, sample: Sample) -> tuple[Mixture, float]:
    """Each training row's prediction without it, and the share of rows of high leverage."""
    likelihood = predictor.likelihood
    output, spread = predictor.network.outputs(draws, predictor.encoded(sample.codes))
    count = output.shape[-1]
    y = observed(likelihood, predictor.targets, sample.values, sample.given)
    if count == len(predictor.targets.classes):
        output = output - output.mean(-1, keepdim=True)
    with torch.enable_grad():
        f = (torch.cat([output, spread], -1) if likelihood.has_spread else output).requires_grad_()
        latents = {name: value[:, None] for name, value in draws.latents.items()}
        of_noise = f[..., -count:] * likelihood.has_spread
        distribution, seen = likelihood.observe(
            f[..., :count], of_noise, latents, y.clamp(-1e15, 1e15)
        )
        fit = distribution.log_prob(seen) * torch.tensor(sample.weight)
        (gradient,) = torch.autograd.grad(fit.sum(), f)
    f, leverage = _without_own_pull(f.detach(), fit.detach(), gradient)
    spread = f[..., count:] if likelihood.has_spread else spread
    influential = float(np.average(leverage.numpy() > _INFLUENTIAL, weights=sample.weight))
    return predictor.of_outputs(draws, f[..., :count], spread, sample.given), influential


def left_out_densities(
    predictor: Predictor, draws: Draws, sample: Sample
) -> tuple[np.ndarray, float]:
    """Each training row's log density without it, and the share of rows of high leverage."""
    mixture, influential = _left_out(predictor, draws, sample)
    return mixture.log_density(sample.values), influential


def checked(predictor: Predictor, draws: Draws, sample: Sample) -> Checked:
    """Training rows, each as predicted without it."""
    mixture, influential = _left_out(predictor, draws, sample)
    return _judged(mixture, sample)._replace(influential=influential)


def _judged(mixture: Mixture, sample: Sample) -> Checked:
    rank = None
    if isinstance(mixture, NumberMixture):
        # A point mass spreads its ranks evenly over its own chance, as does a censored time.
        units = np.array([scale.spread for scale in mixture.targets.scales])
        low = mixture.average(mixture.cdfs(sample.values - 1e-9 * units))
        high = np.where(sample.given > 0, mixture.average(mixture.cdfs(sample.values)), 1)
        rank = low + np.random.default_rng(0).random(low.shape) * (high - low)
    return Checked(sample, mixture.mean(), rank, mixture.log_density(sample.values))


def infinite_left_out(predictor: Predictor, infinite: InfiniteFit, sample: Sample) -> Checked:
    """`sample` starts with the rows that it was fitted to, in their order. It saw no others."""
    unseen = predictor.encoded(sample.codes[len(infinite.x) :])
    mean, variance = infinite.left_out()
    if len(unseen):
        unseen_mean, unseen_variance = infinite.moments(unseen)
        mean = np.hstack([mean, unseen_mean])
        variance = np.hstack([variance, unseen_variance + infinite.noise[:, None]])
    return _judged(predictor.of_infinite(mean, 0 * mean, variance), sample)


def training_rows_left_out(predictor: Predictor, sample: Sample) -> Checked:
    """`sample` is distinct training rows. For a blend they are the first, in the fit's order."""
    network = predictor.network
    if isinstance(network, Blend) and network.infinite.is_anchored:
        # It no longer knows which row said what.
        return checked(predictor, network.kept, sample)
    if not isinstance(network, Blend):
        return checked(predictor, network.draws(_DRAWS, np.random.default_rng(0)), sample)
    infinite = infinite_left_out(predictor, network.infinite, sample)
    sampled = checked(predictor, network.kept, sample)
    share = np.array([network.share, 1 - network.share])
    return Checked(
        sample,
        np.tensordot(share, [infinite.mean, sampled.mean], 1),
        np.tensordot(share, np.array([infinite.rank, sampled.rank]), 1),
        special.logsumexp([infinite.log_density, sampled.log_density], 0, share[:, None]),
        share[1] * sampled.influential,
    )


def joined(parts: list[Checked]) -> Checked:
    """One after another."""
    samples, means, ranks, densities, _ = zip(*parts, strict=True)
    sample = Sample._make(map(np.concatenate, zip(*samples, strict=True)))
    rank = None if ranks[0] is None else np.hstack(ranks)
    return Checked(sample, np.hstack(means), rank, np.concatenate(densities))


def on_new_rows(predictor: Predictor, sample: Sample) -> Checked:
    """The predictor's own mixture on rows that it did not see, a stretch at a time."""
    parts = []
    for start in range(0, len(sample.weight), predictor.chunk_rows):
        some = sample.take(slice(start, start + predictor.chunk_rows))
        parts.append(_judged(predictor.mixture(some.codes, some.given), some))
    return joined(parts)


def losses(rows: Checked) -> np.ndarray:
    """Targets × rows: the squared error, or 1 where the likeliest class is wrong."""
    values = rows.sample.values.T
    return np.asarray(
        rows.mean.argmax(0) != values if rows.rank is None else (rows.mean - values) ** 2, float
    )


def error_of(rows: Checked, loss: np.ndarray) -> tuple[float, float]:
    """The share of wrong classes, or the RMSE of uncensored rows; and its standard error."""
    mean, error = measures.mean_and_error(loss, rows.sample.weight * (rows.sample.given > 0))
    return (mean, error) if rows.rank is None or not mean else (mean**0.5, error / (2 * mean**0.5))


def scores(rows: Checked, classes: bool) -> dict[str, list[float] | float]:
    """Errors leave out the rows that are censored."""
    values = rows.sample.values.T
    weight = rows.sample.weight
    result: dict[str, list[float] | float] = {
        "log_density": float(np.average(rows.log_density, weights=weight)),
        "shaky_rows": rows.influential,
    }
    if classes or rows.rank is None:
        commonest = np.bincount(values[0].astype(int), weight).max() / weight.sum()
        right = np.average(rows.mean.argmax(0) == values[0], weights=weight)
        return result | {"accuracy": float(right), "commonest_share": float(commonest)}
    seen = (weight * (rows.sample.given > 0) + 1e-300)[None]
    pairs = list(zip(rows.mean, values, strict=True))
    return result | {
        "rmse": [float(measures.rmse(*pair, seen)[0]) for pair in pairs],
        "r2": [float(np.nan_to_num(measures.r2(*pair, seen)[0])) for pair in pairs],
        "coverage": np.average(np.abs(rows.rank - 0.5) <= 0.45, 1, weight).tolist(),
    }
