"""A Gaussian over all weights, with the network linearised at its mean (MacKay; "Laplace").

The objective is the bound of the linearised network. For the real one it is only an estimate.
Flat vectors hold the hidden weights, the output weights and then the spread weights.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import lapack

from nrd_pyro.core.arrays import as_array
from nrd_pyro.core.score import Score
from nrd_pyro.likelihoods.values import Noise
from nrd_pyro.nrd.guide import updated_gammas
from nrd_pyro.nrd.model import Network
from nrd_pyro.nrd.posterior import Posterior
from nrd_pyro.nrd.precisions import penalties
from nrd_pyro.nrd.structure import Structure
from nrd_pyro.nrd.sweep import algebra
from nrd_pyro.nrd.sweep.joint_sums import (
    HiddenLayer,
    JointPass,
    LinearisedPass,
    OutputSums,
    StepSums,
    in_arrays,
    on_arrays,
    with_even_variance,
    with_variance,
)
from nrd_pyro.nrd.sweep.objective import ATTEMPTS, FIRST_DAMPING, Pass, eased, stiffened
from nrd_pyro.nrd.sweep.rows import Batch, Rows, narrowing

# The full Occam term switches nodes off before they have learned.
_OCCAM_SHARE = 0.6
# In nats. A step may lose this much to rounding.
_TOLERATED_FALL = 1e-3
# Σ curvature × variance, past which single precision spoils the inverse.
_MOST_INFLATION = 1e5
# A layer's values are kept between passes on up to so many rows.
_REMEMBERED_ROWS = 8192


class Slope(NamedTuple):
    """The expected fit's gradient and Gauss-Newton curvature, which a sweep leaves the next."""

    gradient: np.ndarray
    curvature: np.ndarray
    spread_grams: np.ndarray


def _plus_diagonal(matrix: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    lifted = matrix.copy()
    lifted.flat[:: len(diagonal) + 1] += diagonal
    return lifted


def _solve(matrix: np.ndarray, diagonal: np.ndarray, vector: np.ndarray) -> np.ndarray:
    lifted = _plus_diagonal(matrix, diagonal)
    _, solution, failed = lapack.dposv(lifted, vector)
    if failed:
        return as_array(algebra.solve(torch.from_numpy(lifted), torch.from_numpy(vector)))
    return np.asarray(solution)


def _solve_keeping_signs(
    matrix: np.ndarray,
    diagonal: np.ndarray,
    vector: np.ndarray,
    mean: np.ndarray,
    signs: np.ndarray,
) -> np.ndarray:
    """The step from `mean`. A weight that would cross zero stops there, and the others make up."""
    if not signs.any():
        return _solve(matrix, diagonal, vector)
    stopped = (mean == 0) & (signs * vector < 0)
    while True:
        step = np.where(stopped, -mean, 0.0)
        free = np.flatnonzero(~stopped)
        pull = vector[free] - matrix[free] @ step
        step[free] = _solve(matrix[np.ix_(free, free)], diagonal[free], pull)
        crossed = signs * (mean + step) < 0
        if not crossed.any():
            return step
        stopped |= crossed


def _root(matrix: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    """The lower-triangular root of the inverse of the matrix plus this diagonal."""
    if not len(diagonal):
        return matrix
    lifted = _plus_diagonal(matrix, diagonal)
    factor, failed = lapack.dpotrf(lifted[::-1, ::-1], lower=1, clean=1)
    if failed or not np.isfinite(factor[-1, -1]):
        return as_array(algebra.root_of(torch.from_numpy(lifted)))
    return np.array(lapack.dtrtri(factor, lower=1)[0].T[::-1, ::-1], order="C")


class _Places:
    """Where a structure's weights lie in the flat vector."""

    def __init__(self, structure: Structure) -> None:
        (self.nodes, self.columns), (self.outputs, self.features), _ = structure.shapes
        self.hidden = slice(0, self.nodes * self.columns)
        self.output = slice(self.hidden.stop, self.hidden.stop + self.outputs * self.features)
        self.network = slice(0, self.output.stop)
        self.spread = slice(self.output.stop, None)
        self.mask = as_array(structure.mask) if structure.cut else np.ones(structure.size, bool)
        self.signs = as_array(structure.weight_signs) if structure.signs else 0 * self.mask
        everything = np.arange(self.output.stop)
        of_outputs = self.by_output(everything, self.output)
        # For each output, the weights that move it.
        self.moving = [np.concatenate([everything[self.hidden], one]) for one in of_outputs]

    def by_output(self, flat: np.ndarray, part: slice) -> np.ndarray:
        return flat[part].reshape(self.outputs, -1)

    def jacobians(self, mean: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each output, the weights that move it, and the scale of each in the basis."""
        scales = np.ones((self.outputs, self.hidden.stop + self.features))
        into_outputs = self.by_output(mean, self.output)[:, : self.nodes]
        scales[:, self.hidden] = into_outputs.repeat(self.columns, 1)
        pairs = zip(self.moving, scales, strict=True)
        return [(places, scale * self.mask[places]) for places, scale in pairs]

    def slope(self, mean: np.ndarray, sums: StepSums) -> Slope:
        curvature = np.zeros((self.output.stop, self.output.stop))
        hidden = self.hidden
        rest = slice(hidden.stop, None)
        for (places, scale), gram in zip(self.jacobians(mean), sums.grams, strict=True):
            block = gram * scale * scale[:, None]
            own = slice(places[hidden.stop], places[-1] + 1)
            curvature[hidden, hidden] += block[hidden, hidden]
            curvature[hidden, own] = block[hidden, rest]
            curvature[own, hidden] = block[rest, hidden]
            curvature[own, own] = block[rest, rest]
        return Slope(sums.gradient * self.mask, curvature, sums.spread_grams)

    def basis_roots(self, mean: np.ndarray, root: np.ndarray) -> list[np.ndarray]:
        """For each output, a lower-triangular root of the covariance over the basis."""
        roots = [scale[:, None] * root[places] for places, scale in self.jacobians(mean)]
        if self.outputs == 1:
            return roots
        return [np.transpose(np.linalg.qr(wide.T, mode="r")) for wide in roots]


@dataclass(frozen=True)
class _Gaussian:
    """A `Posterior` as arrays. `root` is for the network, and `spread_roots` for each noise."""

    model: Network
    mean: np.ndarray
    root: np.ndarray
    spread_roots: np.ndarray
    shape: np.ndarray
    rate: np.ndarray
    noise: Noise

    @cached_property
    def prior(self) -> np.ndarray:
        return np.asarray(self.model.tying.on_arrays.product(self.shape / self.rate))

    @cached_property
    def variance(self) -> np.ndarray:
        return np.concatenate([(self.root**2).sum(1), (self.spread_roots**2).sum(2).ravel()])

    @property
    def determined(self) -> np.ndarray:
        return np.asarray(1 - self.prior * self.variance)

    def score(self, fit: float) -> Score:
        sds = np.concatenate([self.root.diagonal(), self.spread_roots.diagonal(0, 1, 2).ravel()])
        tying = self.model.tying.on_arrays
        weights, gammas = penalties(tying, self.shape, self.rate, self.mean**2 + self.variance, sds)
        of_noise = on_arrays(self.model.likelihood.expectations, "divergence", self.noise)
        return Score(float(fit), float(weights), float(gammas - of_noise), False)


@dataclass(frozen=True)
class JointState:
    """`rows` carry their outputs' variances. It is `settled` if those came from this curvature."""

    places: _Places
    at: _Gaussian
    score: Score
    rows: Rows
    slope: Slope
    damping: float = FIRST_DAMPING
    settled: bool = False

    @property
    def posterior(self) -> Posterior:
        at = self.at
        tensor = partial(torch.tensor, dtype=torch.float64, device=at.model.device)
        roots = tensor(at.root[None]), tensor(at.spread_roots)
        noise = {name: tensor(value) for name, value in at.noise.items()}
        gammas = tensor(at.shape), tensor(at.rate)
        return Posterior(at.model, "joint", tensor(at.mean), roots, *gammas, noise)

    def layer(self, mean: np.ndarray) -> HiddenLayer:
        return HiddenLayer(self.at.model, mean, self.rows.size <= _REMEMBERED_ROWS)

    def passes(self, layer: HiddenLayer, mean: np.ndarray) -> JointPass:
        return JointPass(self.at.model, layer, mean, self.at.noise, self.at.spread_roots)


def _occam_precision(places: _Places, at: _Gaussian) -> np.ndarray:
    """A penalty on each hidden-output weight v, for the volume that it takes from the posterior.

    The derivative of ½ ln det Σ⁻¹ by ln v is the γ of the weights into that node. MacKay's
    scheme leaves this out, and then v grows without limit while the estimate falls.
    """
    into_node = at.determined[places.hidden].reshape(places.nodes, places.columns)
    squares = (places.by_output(at.mean, places.output)[:, : places.nodes] ** 2).sum(0) + 1e-12
    penalty = np.zeros(len(at.mean))
    per_node = _OCCAM_SHARE * into_node.sum(1).clip(min=0) / squares
    places.by_output(penalty, places.output)[:, : places.nodes] = per_node
    return penalty


def _step(
    places: _Places, slope: Slope, mean: np.ndarray, prior: np.ndarray, damping: float, share: float
) -> np.ndarray:
    """A Levenberg-Marquardt step for the network, and `share` of a Newton step for the spread."""
    gradient = slope.gradient - prior * mean
    diagonal = prior[places.network].copy()
    if places.nodes:
        diagonal[places.hidden] += damping * slope.curvature.diagonal()[places.hidden].mean()
    network = places.network
    step = _solve_keeping_signs(
        slope.curvature, diagonal, gradient[network], mean[network], places.signs[network]
    )
    if not places.nodes:
        step = step * share
    if not slope.spread_grams.size:
        return step
    priors = places.by_output(prior, places.spread)
    gradients = places.by_output(gradient, places.spread)
    newton = np.concatenate(list(map(_solve, slope.spread_grams, priors, gradients)))
    # Newton's method overshoots on an exponential.
    return np.concatenate([step, newton * (share / max(1.0, 2 * np.abs(newton).max()))])


def _with_best_outputs(
    places: _Places, mean: np.ndarray, prior: np.ndarray, sums: OutputSums
) -> np.ndarray:
    mask = places.by_output(places.mask, places.output)
    pulls = mask * (sums.gradient - places.by_output(prior * mean, places.output))
    grams = sums.grams * mask[:, None] * mask[:, :, None]
    solved = mean.copy()
    priors, means, signs = (
        places.by_output(flat, places.output) for flat in (prior, mean, places.signs)
    )
    steps = map(_solve_keeping_signs, grams, priors, pulls, means, signs)
    solved[places.output] += np.concatenate(list(steps))
    return solved


class _Move(NamedTuple):
    mean: np.ndarray
    layer: HiddenLayer
    statistics: np.ndarray
    damping: float


def _move_mean(state: JointState, hold: bool) -> _Move:
    """Try ever shorter steps until one raises the penalised fit. If none does, stay."""
    places = state.places
    first = state.at.mean
    prior = state.at.prior if hold else state.at.prior + _occam_precision(places, state.at)
    needed = state.score.fit - 0.5 * prior @ first**2 - _TOLERATED_FALL
    damping = state.damping
    for attempt in range(ATTEMPTS):
        # A new node has no output weight yet, so a step would only shrink its input weights.
        if hold and not state.settled and attempt == 0:
            mean = first
        else:
            mean = first + _step(places, state.slope, first, prior, damping, 0.5**attempt)
        layer = state.layer(mean)
        sums = state.rows.sum(state.passes(layer, mean).output_sums)
        if np.isfinite(sums.value):
            mean = _with_best_outputs(places, mean, prior, sums)
            review = state.rows.sum(state.passes(layer, mean).review)
            if review.value - 0.5 * prior @ mean**2 >= needed:
                return _Move(mean, layer, review.statistics, damping if attempt else eased(damping))
        damping = stiffened(damping, attempt)
    return _move_to(state, first, damping)


def _move_to(state: JointState, mean: np.ndarray, damping: float) -> _Move:
    """To a mean that needs no test."""
    layer = state.layer(mean)
    return _Move(mean, layer, state.rows.sum(state.passes(layer, mean).review).statistics, damping)


def _with_better_biases(state: JointState) -> np.ndarray:
    """A Newton step for the outputs' biases alone. It is short, as exponentials overshoot."""
    biases = [places[-1] for places in state.places.moving]
    mean = state.at.mean.copy()
    step = state.slope.gradient[biases] / (state.slope.curvature.diagonal()[biases] + 1e-300)
    mean[biases] += step.clip(-1, 1)
    return mean


def _with_gammas_updated(old: _Gaussian, move: _Move, count: float) -> _Gaussian:
    """At the new mean, with MacKay's update of the precisions and the likelihood's of its noise."""
    tying = old.model.tying.on_arrays
    counts = tying.total(np.maximum(old.determined, 0))
    shape, rate = updated_gammas(tying, old.shape / old.rate, move.mean**2, counts)
    expectations = old.model.likelihood.expectations
    noise = on_arrays(expectations, "update", move.statistics, count, old.noise)
    return replace(old, mean=move.mean, shape=shape, rate=rate, noise=noise)


def _safe_dtype(state: JointState) -> type:
    """Single precision, twice as fast, unless correlated weights would magnify its rounding."""
    curvature = state.slope.curvature.diagonal()
    inflation = curvature @ state.at.variance[: len(curvature)]
    return np.float32 if state.settled and inflation < _MOST_INFLATION else np.float64


def _after(state: JointState, move: _Move, hold: bool) -> JointState:
    """The rest of a sweep, once the mean has moved."""
    places = state.places
    mean, layer, _, damping = move
    if hold:
        at = replace(state.at, mean=mean)
    else:
        at = _with_gammas_updated(state.at, move, state.rows.count)

    dtype = _safe_dtype(state)
    passes = JointPass(at.model, layer, mean, at.noise, at.spread_roots)
    sums = state.rows.sum(partial(passes.step_sums, dtype))
    slope = places.slope(mean, sums)
    prior = at.prior
    root = _root(slope.curvature, prior[places.network])
    spread_roots = np.array(
        list(map(_root, slope.spread_grams, places.by_output(prior, places.spread)))
    )
    at = replace(at, root=root, spread_roots=spread_roots)

    if at.model.likelihood.expectations.even and places.outputs == 1:
        # Only the mean variance matters, and Σ τ·variance is the sum of γ.
        weighted_variance = len(root) - prior @ at.variance
        rows = state.rows.map(partial(with_even_variance, weighted_variance / sums.total_tau))
        value = sums.value + 0.5 * (sums.weighted_variance - weighted_variance)
    else:
        rows = state.rows.map(partial(with_variance, layer, places.basis_roots(mean, root), dtype))
        value = rows.sum(JointPass(at.model, layer, mean, at.noise, spread_roots).value).value
    return JointState(places, at, at.score(value), rows, slope, damping, settled=True)


class Joint:
    """A sweep moves the mean, then the precisions and the noise, then the covariance.

    It is MacKay's fixed-point scheme, which does not climb the estimate at every step: the mean
    moves under fixed variances. `Newton` therefore keeps the best state that a run passed.
    """

    def forward_pass(self, posterior: Posterior) -> Pass:
        return LinearisedPass(posterior)

    def start(self, posterior: Posterior, rows: Rows) -> JointState:
        model = posterior.model
        places = _Places(posterior.structure)
        mean = as_array(posterior.structure.masked(posterior.mean)).copy()
        (root,), spread_roots = map(as_array, posterior.roots)
        noise = {name: as_array(value) for name, value in posterior.noise.items()}
        gammas = as_array(posterior.shape), as_array(posterior.rate)
        at = _Gaussian(model, mean, root, spread_roots, *gammas, noise)

        layer = HiddenLayer(model, mean, rows.size <= _REMEMBERED_ROWS)
        roots = places.basis_roots(mean, root)
        rows = rows.map(in_arrays).map(partial(with_variance, layer, roots, np.float64))
        passes = JointPass(model, layer, mean, noise, spread_roots)
        sums = rows.sum(partial(passes.step_sums, np.float64))
        return JointState(places, at, at.score(float(sums.value)), rows, places.slope(mean, sums))

    @np.errstate(all="ignore")
    def improve(self, state: JointState, hold: bool) -> JointState:
        return _after(state, _move_mean(state, hold), hold)


@np.errstate(all="ignore")
def settled_about_the_mean(
    posterior: Posterior, rows: Rows, sweeps: int, moves_biases: bool = False
) -> tuple[Posterior, Score]:
    """Sweeps that leave the weights' mean where it is. The first holds the precisions and noise."""
    state = Joint().start(posterior, rows.map(narrowing(posterior.structure)))
    for sweep in range(sweeps):
        mean = _with_better_biases(state) if moves_biases and sweep else state.at.mean
        state = _after(state, _move_to(state, mean, state.damping), hold=not sweep)
    return state.posterior, state.score


def output_jacobians(posterior: Posterior, batch: Batch) -> np.ndarray:
    """Outputs × rows × weights, at the mean. The batch has all the table's columns."""
    places = _Places(posterior.structure)
    mean = as_array(posterior.mean) * places.mask
    narrowed = in_arrays(narrowing(posterior.structure)(batch))
    basis = HiddenLayer(posterior.model, mean, False).basis(narrowed, float)
    jacobians = np.zeros((places.outputs, basis.shape[1], len(mean)))
    for jacobian, (moving, scale) in zip(jacobians, places.jacobians(mean), strict=True):
        jacobian[:, moving] = basis.T * scale
    return jacobians
