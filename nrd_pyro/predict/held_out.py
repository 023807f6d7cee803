"""Each training row as predicted without it, by importance sampling of the draws."""

from typing import NamedTuple

import numpy as np
from scipy import special

from nrd_pyro.predict.fitted import Sample
from nrd_pyro.predict.mixture import NumberMixture
from nrd_pyro.predict.posteriors import Draws
from nrd_pyro.predict.predictor import Predictor

# A row whose weights leave fewer effective draws than this sways the fit too much to be judged.
_LEAST_DRAWS = 8


class Checked(NamedTuple):
    """Targets, or classes, × rows. `rank` is the chance of a value below the one observed."""

    sample: Sample
    mean: np.ndarray
    rank: np.ndarray | None
    log_density: np.ndarray
    shaky: float = 0.0


def checked(predictor: Predictor, draws: Draws, sample: Sample, leave_out: bool) -> Checked:
    """With `leave_out`, for training rows. The ratios are truncated as by Ionides (2008)."""
    mixture = predictor.drawn(draws, sample.codes, sample.given)
    logs = mixture.log_likelihoods(sample.values).sum(1)
    share = special.softmax(-logs * sample.weight * leave_out, 0)
    shaky = float(np.average(1 / (share * share).sum(0) < _LEAST_DRAWS, weights=sample.weight))
    share = share.clip(max=len(share) ** -0.5)
    share /= share.sum(0)
    mean, rank = np.einsum("sn,stn->tn", share, mixture.means()), None
    if isinstance(mixture, NumberMixture):
        # A point mass spreads its ranks evenly over its own chance, as does a censored time.
        units = np.array([scale.spread for scale in predictor.targets.scales])
        low, high = (
            np.einsum("sn,stn->tn", share, mixture.cdfs(values))
            for values in (sample.values - 1e-9 * units, sample.values)
        )
        high = np.where(sample.given > 0, high, 1)
        rank = low + np.random.default_rng(0).random(low.shape) * (high - low)
    return Checked(sample, mean, rank, special.logsumexp(logs, 0, share), shaky)


def scores(found: Checked, classes: bool) -> dict[str, list[float] | float]:
    """Errors leave out the rows that are censored."""
    values, weight = found.sample.values.T, found.sample.weight
    result: dict[str, list[float] | float] = {
        "log_density": float(np.average(found.log_density, weights=weight)),
        "shaky_rows": found.shaky,
    }
    if classes or found.rank is None:
        commonest = np.bincount(values[0].astype(int), weight).max() / weight.sum()
        right = np.average(found.mean.argmax(0) == values[0], weights=weight)
        return result | {"accuracy": float(right), "commonest_share": float(commonest)}
    seen = weight * (found.sample.given > 0) + 1e-300
    unit = np.ptp(values, axis=1, keepdims=True) + 1e-300
    squares = np.average(((found.mean - values) / unit) ** 2, 1, seen)
    centred = (values - np.average(values, 1, seen)[:, None]) / unit
    spread = np.average(centred**2, 1, seen)
    return result | {
        "rmse": (unit[:, 0] * np.sqrt(squares)).tolist(),
        "r2": np.where(spread > 0, 1 - squares / np.maximum(spread, 1e-300), 0).tolist(),
        "coverage": np.average(np.abs(found.rank - 0.5) <= 0.45, 1, weight).tolist(),
    }
