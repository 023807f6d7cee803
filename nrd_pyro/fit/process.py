"""Whether the Gaussian process joins a fit, and its fit under the user's prior."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from nrd_pyro.core.graph import Node, Weight
from nrd_pyro.core.isolation import one_thread
from nrd_pyro.fit.views import View
from nrd_pyro.nrd.priors import NRD, Prior
from nrd_pyro.predict.sample import Sample
from nrd_pyro.search.watch import Watch
from nrd_pyro.tables.encoding import Encoder
from nrd_pyro.tables.scaling import without_outliers
from nrd_pyro.wide.process.covariance import Inputs
from nrd_pyro.wide.process.functions import ProcessFit
from nrd_pyro.wide.process.inference import SCHEDULE, Density, drawn_points

# On fewer rows than this it cannot tell noise from a function, and takes it for one.
_LEAST_ROWS = 10
# A density costs the square of the rows times the columns.
_MOST_ROWS = 300
_MOST_CELLS = 400_000
_MOST_COLUMNS = 40
# On a part of the rows it can win only where there is little noise: a share of the variance that
# falls as this power of the part, down to a floor. So no size of table sees a sudden change.
_FADING = 6
_PRECISE = 0.01
# Chains that are run again for a user to inspect have at most so many draws each.
_MOST_DRAWS_EACH = 40
# Past this, a vague hyper-prior would let precisions overflow.
_MOST_WIDENING = 2.0


def affordable_rows(view: View) -> int:
    """It is fitted to the first so many of the shuffled rows."""
    return min(_MOST_ROWS, int((_MOST_CELLS / sum(view.encoder.widths)) ** 0.5))


def suits(view: View, sample: Sample, unexplained: float) -> bool:
    """`unexplained` is the share of the target's variance that a rough fit leaves."""
    rows = len(sample.weight)
    if rows < _LEAST_ROWS or not 0 < sum(view.encoder.widths) <= _MOST_COLUMNS:
        return False
    part = affordable_rows(view) / rows
    # Its noise is Gaussian, so one outlier would ruin it.
    is_tame = len(without_outliers(sample.values[:, 0])) == rows
    return is_tame and (part >= 1 or unexplained < max(_PRECISE, part**_FADING))


def _log_moments(prior: Prior, keys: Sequence[Hashable]) -> np.ndarray:
    """The mean and the variance of the logarithm of a product of precisions."""
    moments = np.array([0.0, 1e-12])
    for key in keys:
        shape, rate = prior.hyper_prior(key)
        moments += special.digamma(shape) - np.log(rate), special.polygamma(1, shape)
        if (learned := prior.learned_rate(key)) is not None:
            shape, rate = prior.hyper_prior(learned)
            moments += np.log(rate) - special.digamma(shape), special.polygamma(1, shape)
    return moments


def inputs_of(encoder: Encoder, prior: Prior, x: np.ndarray) -> Inputs:
    """Inputs share a precision where the prior gives their weights into a node the same ones."""
    count = len(encoder.widths)
    keys = [tuple(prior.factors(Weight(Node("input", id), Node("hidden")))) for id in range(count)]
    distinct = list(dict.fromkeys(keys))
    outgoing = Weight(Node("hidden"), Node("output"))
    products = [*distinct, prior.factors(outgoing)]
    means, variances = np.array([_log_moments(prior, each) for each in products]).T
    usual_mean, usual_variance = _log_moments(NRD(), NRD().factors(outgoing))
    # Two values cannot show a bend.
    bends = encoder.holds_numbers & np.array([len(np.unique(column)) > 2 for column in x.T])
    return Inputs(
        members=np.eye(count).repeat(encoder.widths, 0),
        tied=np.eye(len(distinct))[[distinct.index(key) for key in keys]],
        bending=np.ascontiguousarray(np.eye(len(bends))[:, bends]),
        shifts=means - usual_mean,
        widenings=np.sqrt(variances / usual_variance).clip(max=_MOST_WIDENING),
    )


def density_of(view: View, sample: Sample, prior: Prior) -> Density:
    x, y, weight = (part.numpy() for part in view.tensors(sample))
    return Density(inputs_of(view.encoder, prior, x), x, y[:, 0], weight)


def fit_process(
    view: View, sample: Sample, prior: Prior, rng: np.random.Generator, watch: Watch
) -> ProcessFit | None:
    """None means that time ran out, or that the rows have no density."""
    if watch.expired():
        return None
    density = density_of(view, sample.take(slice(affordable_rows(view))), prior)
    mode = density.first_mode()
    if watch.expired() or not np.isfinite(density(mode.point)[0]):
        return None
    points = drawn_points(density, density.modes(mode, rng), rng)
    return ProcessFit(density.inputs, density.x, density.y, density.weight, points)


@one_thread()
def with_longer_chains(fit: ProcessFit, draws: int, rng: np.random.Generator) -> ProcessFit:
    """With up to so many draws, where the fit's few are too few to judge. That needs its rows."""
    each = min(draws // SCHEDULE.chains, _MOST_DRAWS_EACH)
    if fit.is_anchored or each <= SCHEDULE.draws_each:
        return fit
    density = Density(fit.inputs, fit.x, fit.y, fit.weight)
    modes = [density.climbed(chain[-1]) for chain in np.split(fit.points, SCHEDULE.chains)]
    modes.sort(key=lambda mode: -mode.log_density)
    return replace(fit, points=drawn_points(density, modes, rng, each))
