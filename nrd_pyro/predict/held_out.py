"""Rows as a predictor judges them: new ones, and its own when each is left out."""

from typing import NamedTuple

import numpy as np

from nrd_pyro.predict import measures
from nrd_pyro.predict.general import observed
from nrd_pyro.predict.left_out import TrainingRows
from nrd_pyro.predict.mixture import Mixture, NumberMixture
from nrd_pyro.predict.predictor import Predictor
from nrd_pyro.predict.sample import Sample


class Checked(NamedTuple):
    """Targets, or classes, × rows. `rank` is the chance of a value below the one observed."""

    sample: Sample
    mean: np.ndarray
    rank: np.ndarray | None
    log_density: np.ndarray
    influential: float = 0.0


def _judged(mixture: Mixture, sample: Sample) -> Checked:
    rank = None
    if isinstance(mixture, NumberMixture):
        # A point mass spreads its ranks evenly over its own chance, as does a censored time.
        units = np.array([scale.spread for scale in mixture.targets.scales])
        low = mixture.cdf(sample.values - 1e-9 * units)
        high = np.where(sample.given > 0, mixture.cdf(sample.values), 1)
        rank = low + np.random.default_rng(0).random(low.shape) * (high - low)
    return Checked(sample, mixture.mean(), rank, mixture.log_density(sample.values))


def _left_out(predictor: Predictor, sample: Sample) -> tuple[Mixture, float]:
    targets = predictor.targets
    y = observed(predictor.likelihood, targets, sample.values, sample.given)
    x = predictor.encoded(sample.codes)
    rows = TrainingRows(predictor.likelihood, x, y, sample.weight, len(targets.classes))
    left_out = predictor.left_out(rows)
    return predictor.of_parts(left_out.parts, sample.given), left_out.influential


def left_out_densities(predictor: Predictor, sample: Sample) -> tuple[np.ndarray, float]:
    """Each training row's log density without it, and the share of rows of high leverage."""
    mixture, influential = _left_out(predictor, sample)
    return mixture.log_density(sample.values), influential


def training_rows_left_out(predictor: Predictor, sample: Sample) -> Checked:
    """`sample` is the first of the distinct training rows, in the fit's order."""
    mixture, influential = _left_out(predictor, sample)
    return _judged(mixture, sample)._replace(influential=influential)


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
