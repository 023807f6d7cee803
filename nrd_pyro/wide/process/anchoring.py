"""The Gaussian process on synthetic rows, whose targets and noise give it the same posterior."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from nrd_pyro.core.isolation import one_thread
from nrd_pyro.wide.process.covariance import covariance, scaled
from nrd_pyro.wide.process.functions import ProcessFit

# Anchors for each training row, and their least and greatest number.
_ANCHORS_A_ROW = 2
_ANCHORS = 200, 400
# The variances at the anchors are near their aims after so many rounds.
_MATCHING_ROUNDS = 12
# The mean is copied to this share of a prediction's sd and no closer, since the rest of it is
# what would let a reader solve for the targets.
_TOLERANCE = 0.05
# The grids, in sds and in logarithms, of what each draw has for itself at an anchor.
_DISPUTE_GRID = 0.2
_LOG_NOISE_GRID = 0.25
# Directions weaker than this, beside the strongest, hold only rounding.
_WEAKEST = 1e-12


def _rounded(values: np.ndarray, grid: float) -> np.ndarray:
    return np.asarray(np.round(values / grid) * grid)


def anchor_count(fit: ProcessFit) -> int:
    return int(np.clip(_ANCHORS_A_ROW * len(fit.x), *_ANCHORS))


def _matched_noise(matrix: np.ndarray, wanted: np.ndarray, least: float) -> np.ndarray:
    """Each anchor's noise variance, such that a prior `matrix` has the `wanted` variances left.

    These are the site updates of expectation propagation, damped.
    """
    noise = wanted + least
    for _ in range(_MATCHING_ROUNDS):
        inverse = linalg.lapack.dpotri(linalg.cholesky(matrix + np.diag(noise)))[0]
        left = (noise - noise**2 * inverse.diagonal()).clip(min=least)
        noise = (noise * (wanted / left).clip(0.2, 5)).clip(min=least)
    return np.asarray(noise)


def _mean_maps(fit: ProcessFit, x: np.ndarray) -> np.ndarray:
    """For each draw, the matrix that takes the fit's targets to its mean at the rows x."""
    maps = []
    for draw, (rows, _, whitener) in enumerate(zip(*fit.conditioned, strict=True)):
        scales = fit.scales_of(draw)
        across = covariance(np, scaled(np, x, fit.inputs, scales), rows, fit.inputs, scales)
        maps.append(across @ whitener.T @ whitener)
    return np.array(maps)


def _agreeing(maps: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """For each draw, the change of the `shared` targets that brings its mean to the draws' average.

    With little noise, draws would otherwise make very different functions of the same targets.
    """
    means = maps @ shared
    changes = []
    for design, gap in zip(maps, means.mean(0) - means, strict=True):
        gram = design.T @ design
        ridge = _WEAKEST * gram.trace() * np.eye(len(gram))
        changes.append(linalg.solve(gram + ridge, gap @ design, assume_a="pos"))
    return np.array(changes)


def _coarsest_solution(design: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Least squares on the fewest leading directions that leave no error past the tolerance."""
    left, sizes, right = np.linalg.svd(design, full_matrices=False)
    usable = sizes > _WEAKEST * sizes[0]
    along = wanted @ left[:, usable]
    errors = np.abs((left[:, usable] * along).cumsum(1) - wanted[:, None]).max(0)
    count = 1 + int(np.argmax(errors <= max(_TOLERANCE, 1.05 * errors.min())))
    return np.asarray((along[:count] / sizes[:count]) @ right[:count])


@one_thread()
def anchored(fit: ProcessFit, anchors: np.ndarray, probes: np.ndarray) -> ProcessFit:
    """The fit on `anchors` in place of its rows. Its mean is matched at those and the `probes`."""
    probes = np.vstack([anchors, probes, fit.x])
    means, variances = fit.moments(probes)
    sd = np.sqrt(means.var(0) + variances.mean(0) + fit.noise.mean())
    noise = []
    for draw, wanted in enumerate(variances[:, : len(anchors)]):
        scales = fit.scales_of(draw)
        rows = scaled(np, anchors, fit.inputs, scales)
        matrix = covariance(np, rows, rows, fit.inputs, scales)
        noise.append(_matched_noise(matrix, wanted, 1e-10 * matrix[0, 0]))
    # Kept to the last digit, the noise would say where the rows lay, and the draws' disputes
    # about the mean would say what their targets were.
    weight = np.exp(_rounded(np.log(fit.noise[:, None] / np.array(noise)), _LOG_NOISE_GRID))
    disputed = _rounded((means - means.mean(0))[:, : len(anchors)], _DISPUTE_GRID * np.median(sd))
    blank = replace(fit, x=anchors, y=disputed, weight=weight)
    missed = means.mean(0) - blank.moments(probes)[0].mean(0)
    maps = _mean_maps(blank, probes) / sd[:, None]
    shared = _coarsest_solution(maps.mean(0), missed / sd)
    # At synthetic rows alone, so that it tells nothing more of the real ones.
    agreeing = _agreeing(maps[:, : -len(fit.x)], shared)
    return replace(blank, y=shared + agreeing + disputed)
