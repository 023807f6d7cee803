"""Keep a mean a mean: the average prediction on the training rows is the targets' average.

Student noise is even about the output, and a log scale is never quite right. What either leaves
in the residuals' mean goes into a `Skew`, whose shape is the likeliest that has that mean.
"""

from dataclasses import replace
from itertools import product

import numpy as np
import torch
from scipy import optimize

from nrd_pyro.predict.diagnostics import discounted
from nrd_pyro.predict.fitted import Fitted
from nrd_pyro.predict.measures import mean_and_error
from nrd_pyro.predict.mixture import Skew
from nrd_pyro.predict.parts import Parts
from nrd_pyro.predict.predictor import Predictor
from nrd_pyro.predict.sample import Sample

# The mean of so many rows has an error of under 1% of the noise.
_ROWS = 20_000
# At most so many outliers are left out of the mean, and only if they are so many times as far
# off as all the other outliers together.
_HANDFUL = 5
_DWARFS = 5.0
# The shapes that are tried: shares of the rows, and sds in multiples of the shift.
_SHARES = (0.3, 0.1, 0.05, 0.02, 0.005)
_SDS = (0.3, 1.0)
_FIRST_SHIFT = 0.25
_MOST_DOUBLINGS = 60


def _means(predictor: Predictor, sample: Sample) -> tuple[np.ndarray, Parts]:
    """Targets × rows, and the same rows with one part each."""
    means = []
    collapsed = []
    for start in range(0, len(sample.weight), predictor.chunk_rows):
        some = sample.take(slice(start, start + predictor.chunk_rows))
        parts = predictor.parts(predictor.encoded(some.codes))
        means.append(predictor.of_parts(parts, some.given).mean())
        collapsed.append(parts.collapsed())
    whole = {
        name: torch.cat([getattr(each, name).expand_as(each.output) for each in collapsed], 1)
        for name in ("output", "variance", "spread")
    }
    return np.hstack(means), collapsed[0]._replace(**whole)  # type: ignore[arg-type]


def written_off(small: Predictor, sample: Sample, outliers: np.ndarray) -> np.ndarray:
    """Of the places of the `outliers`, the few gross ones that do not count in the mean."""
    if not len(outliers):
        return outliers
    some = sample.take(outliers)
    errors = (some.values.T - _means(replace(small, skew=None), some)[0]).T / small.targets.units
    sizes = np.abs(errors).max(1)
    order = np.argsort(-sizes, kind="stable")
    counts = [
        count
        for count in range(1, min(_HANDFUL, len(order)) + 1)
        if sizes[order[count - 1]] > _DWARFS * np.hypot.reduce(sizes[order[count:]], initial=0)
    ]
    return np.sort(outliers[order[: max(counts, default=0)]])


def counted_rows(small: Predictor, shuffled: Sample) -> Sample:
    """The rows whose mean the predictions must have."""
    sample = shuffled.take(slice(_ROWS))
    gross = written_off(small, sample, discounted(small, sample))
    return sample.take(np.setdiff1d(np.arange(len(sample.weight)), gross))


def _owed(residuals: np.ndarray, weight: np.ndarray) -> float:
    """The residuals' mean, shrunk by what sampling would explain (James and Stein)."""
    unit = np.abs(residuals).max() or 1.0
    mean, error = mean_and_error(residuals / unit, weight)
    return float(unit * (mean - error**2 / mean)) if abs(mean) > error else 0.0


def _with_target(skew: Skew, k: int, share: float, shift: float, sd: float) -> Skew:
    changed = Skew._make(np.copy(field) for field in skew)
    changed.share[k] = share
    changed.shift[k] = shift
    changed.sd[k] = sd
    return changed


def _likeliest(
    predictor: Predictor, parts: Parts, sample: Sample, k: int, owed: float
) -> Skew | None:
    """The predictor's skew, changed so as to raise target k's average by `owed`."""
    count = predictor.targets.count
    before = predictor.skew or Skew._make(np.zeros((3, count)))

    def average(skew: Skew) -> float:
        means = replace(predictor, skew=skew).of_parts(parts, sample.given).mean()[k]
        return float(np.average(means, weights=sample.weight))

    def log_likelihood(skew: Skew) -> float:
        mixture = replace(predictor, skew=skew).of_parts(parts, sample.given)
        return float(mixture.log_likelihoods(sample.values)[0, k] @ sample.weight)

    start = average(before)

    def solved(share: float, sd: float) -> Skew | None:
        def shaped(shift: float) -> Skew:
            return _with_target(before, k, share, shift, sd * abs(shift))

        def shortfall(shift: float) -> float:
            return 1 - (average(shaped(shift)) - start) / owed

        ends = np.sign(owed) * _FIRST_SHIFT / share * 2.0 ** np.arange(_MOST_DOUBLINGS)
        end = next((end for end in ends if shortfall(end) < 0), None)
        return None if end is None else shaped(optimize.brentq(shortfall, 0, end, rtol=1e-8))

    shapes = [(1.0, 0.0), *(product(_SHARES, _SDS) if predictor.likelihood.is_real else ())]
    skews = [skew for shape in shapes if (skew := solved(*shape))]
    return max(skews, key=log_likelihood, default=predictor.skew)


def with_skew(predictor: Predictor, counted: Sample) -> Predictor:
    """Classes need none, and censored times have no mean to be held to."""
    predictor = replace(predictor, skew=None)
    if predictor.targets.classes or not counted.given.all():
        return predictor
    means, parts = _means(predictor, counted)
    for k, residuals in enumerate(counted.values.T - means):
        if owed := _owed(residuals, counted.weight):
            predictor = replace(predictor, skew=_likeliest(predictor, parts, counted, k, owed))
    return predictor


def with_skews(fitted: Fitted, shuffled: Sample) -> Fitted:
    """For the predictions, and for the formula."""
    counted = counted_rows(fitted.small_network, shuffled)
    return replace(
        fitted,
        predictor=with_skew(fitted.predictor, counted),
        small_skew=with_skew(fitted.small_network, counted).skew,
    )
