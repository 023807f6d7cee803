"""How the infinite network joins a fit: it chooses the scales, and is weighed by leave-one-out."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nrd_pyro.core.graph import Node, Weight
from nrd_pyro.core.priors import Prior
from nrd_pyro.search.watch import Watch
from nrd_pyro.tables.encoding import Encoder
from nrd_pyro.tables.scaling import without_wild
from nrd_pyro.tables.schema import Schema
from nrd_pyro.tables.targets import warped_targets
from nrd_pyro.tabular.infinite.covariance import Inputs
from nrd_pyro.tabular.infinite.functions import InfiniteFit
from nrd_pyro.tabular.infinite.inference import Density, Mode, drawn_points
from nrd_pyro.tabular.prediction.blend import Blend
from nrd_pyro.tabular.prediction.fitted import Sample
from nrd_pyro.tabular.prediction.held_out import checked, infinite_left_out
from nrd_pyro.tabular.prediction.posteriors import Sampled
from nrd_pyro.tabular.prediction.predictor import Predictor
from nrd_pyro.tabular.views import View

# On fewer rows than this it cannot tell noise from a function, and takes it for one.
_LEAST_ROWS = 10
# A density costs the square of the rows times the columns.
MOST_ROWS = 300
_MOST_CELLS = 400_000
_MOST_COLUMNS = 40
# A simulator's output can gain from a far gentler logarithm than a noisy target does.
_PIVOTS = (0.1, 0.5, 1.5, 5.0)
# Few runs seldom include the largest output, so the logarithm holds this far past them.
_REACH = 2.0
# The shares that are tried. A Beta prior of this shape pulls them towards a half.
_SHARES = np.linspace(0.025, 0.975, 20)
_SHARE_PRIOR = 2.0
# A network with less than this share is left out of the predictions.
_LEAST_SHARE = 0.1


def suits(view: View, sample: Sample) -> bool:
    rows = len(sample.weight)
    columns = sum(view.encoder.widths)
    # Its noise is Gaussian, so one wild target would ruin it.
    is_tame = len(without_wild(sample.values[:, 0])) == rows
    return (
        is_tame
        and _LEAST_ROWS <= rows <= MOST_ROWS
        and 0 < columns <= _MOST_COLUMNS
        and rows**2 * columns <= _MOST_CELLS
    )


def inputs_of(encoder: Encoder, prior: Prior, x: np.ndarray) -> Inputs:
    """Inputs share a precision where the prior gives their weights into a node the same ones."""
    count = len(encoder.widths)
    keys = [tuple(prior.factors(Weight(Node("input", id), Node("hidden")))) for id in range(count)]
    distinct = list(dict.fromkeys(keys))
    # Two values cannot show a bend.
    bends = encoder.holds_numbers & np.array([len(np.unique(column)) > 2 for column in x.T])
    return Inputs(
        members=np.eye(count).repeat(encoder.widths, 0),
        tied=np.eye(len(distinct))[[distinct.index(key) for key in keys]],
        bending=np.ascontiguousarray(np.eye(len(bends))[:, bends]),
    )


class _Candidate(NamedTuple):
    """`merit` is in the user's units, so that views compare."""

    view: View
    density: Density
    mode: Mode
    merit: float


def _candidate(view: View, sample: Sample, prior: Prior, start: np.ndarray | None) -> _Candidate:
    x, y, weight = (part.numpy() for part in view.tensors(sample))
    density = Density(inputs_of(view.encoder, prior, x), x, y[:, 0], weight)
    if start is not None and len(start) == len(density.mean):
        mode = density.climbed(start)
    else:
        mode = density.first_mode()
    return _Candidate(view, density, mode, mode.log_density + view.log_jacobian(sample))


def _with_scales(best: _Candidate, schema: Schema, sample: Sample, prior: Prior) -> _Candidate:
    """Try ever stronger logarithms of the target, and then those of the skewed inputs."""
    plain = best
    # A logarithm is one more fitted number, and pays for it as in the BIC.
    price = 0.5 * math.log(sample.weight.sum())
    last = best
    for targets in warped_targets(plain.view.targets, sample.values, _PIVOTS):
        targets = replace(targets, scales=(targets.scales[0].reaching(_REACH),))
        rival = _candidate(replace(plain.view, targets=targets), sample, prior, last.mode.point)
        if rival.merit < last.merit:
            break
        last = rival
    best = last if last.merit > plain.merit + price else plain
    encoder = Encoder.of(schema.columns, sample.codes, True)
    if encoder == best.view.encoder:
        return best
    rival = _candidate(replace(best.view, encoder=encoder), sample, prior, best.mode.point)
    return rival if rival.merit > best.merit else best


def fit_infinite(
    view: View,
    schema: Schema,
    sample: Sample,
    prior: Prior,
    warp: bool,
    rng: np.random.Generator,
    watch: Watch,
) -> tuple[View, InfiniteFit] | None:
    """The view whose scales it chose, and the fit. None means that time ran out."""
    best = _candidate(view, sample, prior, None)
    if warp and not watch.expired():
        best = _with_scales(best, schema, sample, prior)
    density = best.density
    if watch.expired() or not np.isfinite(density(best.mode.point)[0]):
        return None
    points = drawn_points(density, density.modes(best.mode, rng), rng)
    return best.view, InfiniteFit(density.inputs, density.x, density.y, density.weight, points)


def blended(view: View, sampled: Sampled, infinite: InfiniteFit, sample: Sample) -> Sampled:
    """Stack the two by each row's leave-one-out density (Yao et al. 2018).

    The sampled network's figure flatters a row that sways it, so it loses the share of such rows.
    """
    predictor = Predictor(view.encoder, view.targets, sampled)
    of_infinite = infinite_left_out(predictor, infinite, sample).log_density
    finite = checked(predictor, sampled.kept, sample, True)
    shares = _SHARES[:, None]
    mixed = np.logaddexp(np.log(shares) + of_infinite, np.log1p(-shares) + finite.log_density)
    log_posterior = mixed.sum(1) + (_SHARE_PRIOR - 1) * np.log(_SHARES * (1 - _SHARES))
    posterior = np.exp(log_posterior - log_posterior.max())
    share = 1 - (1 - posterior @ _SHARES / posterior.sum()) * (1 - finite.shaky)
    if share < _LEAST_SHARE:
        return sampled
    return Blend(
        sampled.model, sampled.kept, infinite, 1.0 if share > 1 - _LEAST_SHARE else float(share)
    )
