"""A Gaussian over all weights, with the network linearised at its mean (MacKay; "Laplace").

The objective is the bound of the linearised network. For the real one it is only an estimate.
Flat vectors hold the hidden weights, the output weights and then the spread weights.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import lapack
from torch import Tensor

from nrd_pyro.core.score import Score
from nrd_pyro.nrd.guide import updated_gammas
from nrd_pyro.nrd.posterior import Posterior
from nrd_pyro.nrd.structure import Structure
from nrd_pyro.nrd.sweep import algebra
from nrd_pyro.nrd.sweep.joint_sums import (
    HiddenLayer,
    JointPass,
    OutputSums,
    StepSums,
    array,
    with_even_variance,
    with_variance,
)
from nrd_pyro.nrd.sweep.linearised import LinearisedPass
from nrd_pyro.nrd.sweep.objective import ATTEMPTS, Pass, State, eased, stiffened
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


def _solve(matrix: np.ndarray, diagonal: np.ndarray, vector: np.ndarray) -> np.ndarray:
    lifted = matrix + np.diag(diagonal)
    _, solution, failed = lapack.dposv(lifted, vector)
    if failed:
        return array(algebra.solve(torch.from_numpy(lifted), torch.from_numpy(vector)))
    return np.asarray(solution)


def _root(matrix: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    """The lower-triangular root of the inverse of the matrix plus this diagonal."""
    if not len(diagonal):
        return matrix
    lifted = matrix + np.diag(diagonal)
    factor, failed = lapack.dpotrf(lifted[::-1, ::-1], lower=1, clean=1)
    if failed or not np.isfinite(factor[-1, -1]):
        return array(algebra.root_of(torch.from_numpy(lifted)))
    return np.array(lapack.dtrtri(factor, lower=1)[0].T[::-1, ::-1], order="C")


class _Places:
    """Where a structure's weights lie in the flat vector."""

    def __init__(self, structure: Structure) -> None:
        (self.nodes, self.columns), (self.outputs, self.features), _ = structure.shapes
        self.hidden = slice(0, self.nodes * self.columns)
        self.output = slice(self.hidden.stop, self.hidden.stop + self.outputs * self.features)
        self.network = slice(0, self.output.stop)
        self.spread = slice(self.output.stop, None)
        self.mask = array(structure.mask) if structure.cut else np.ones(structure.size, bool)

    def by_output(self, flat: np.ndarray, part: slice) -> np.ndarray:
        return flat[part].reshape(self.outputs, -1)

    def jacobians(self, mean: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each output, the weights that move it, and the scale of each in the basis."""
        everything = np.arange(self.output.stop)
        pairs = []
        for own_places in self.by_output(everything, self.output):
            places = np.concatenate([everything[self.hidden], own_places])
            into_output = mean[own_places[: self.nodes]].repeat(self.columns)
            scale = np.concatenate([into_output, np.ones(self.features)])
            pairs.append((places, scale * self.mask[places]))
        return pairs

    def slope(self, mean: np.ndarray, sums: StepSums) -> Slope:
        curvature = np.zeros((self.output.stop, self.output.stop))
        for (places, scale), gram in zip(self.jacobians(mean), sums.grams, strict=True):
            cells = np.ix_(places, places) if self.outputs > 1 else ...
            curvature[cells] += gram * scale * scale[:, None]
        return Slope(sums.gradient * self.mask, curvature, sums.spread_grams)

    def basis_roots(self, mean: np.ndarray, root: np.ndarray) -> list[np.ndarray]:
        """For each output, a lower-triangular root of the covariance over the basis."""
        roots = [scale[:, None] * root[places] for places, scale in self.jacobians(mean)]
        if self.outputs == 1:
            return roots
        return [np.transpose(np.linalg.qr(wide.T, mode="r")) for wide in roots]


def _occam_precision(places: _Places, posterior: Posterior) -> np.ndarray:
    """A penalty on each hidden-output weight v, for the volume that it takes from the posterior.

    The derivative of ½ ln det Σ⁻¹ by ln v is the γ of the weights into that node. MacKay's
    scheme leaves this out, and then v grows without limit while the estimate falls.
    """
    mean = array(posterior.mean)
    into_node = array(posterior.determined)[places.hidden].reshape(places.nodes, places.columns)
    squares = (places.by_output(mean, places.output)[:, : places.nodes] ** 2).sum(0) + 1e-12
    penalty = np.zeros(len(mean))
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
    step = _solve(slope.curvature, diagonal, gradient[places.network])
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
    solved[places.output] += np.concatenate(
        list(map(_solve, grams, places.by_output(prior, places.output), pulls))
    )
    return solved


class _Move(NamedTuple):
    mean: np.ndarray
    layer: HiddenLayer
    statistics: Tensor
    damping: float


def _move_mean(places: _Places, state: State, hold: bool) -> _Move:
    """Try ever shorter steps until one raises the penalised fit. If none does, stay."""
    old = state.posterior
    rows = state.rows
    first = array(old.mean)
    spread_roots = array(old.roots[1])
    prior = array(old.prior_precision)
    if not hold:
        prior = prior + _occam_precision(places, old)
    needed = state.score.fit - 0.5 * prior @ first**2 - _TOLERATED_FALL
    damping = state.damping
    for attempt in range(ATTEMPTS):
        # A new node has no output weight yet, so a step would only shrink its input weights.
        if hold and not state.settled and attempt == 0:
            mean = first
        else:
            mean = first + _step(places, state.slope, first, prior, damping, 0.5**attempt)
        layer = HiddenLayer(old, mean, rows.size <= _REMEMBERED_ROWS)
        sums = rows.sum(JointPass(old, layer, mean, old.noise, spread_roots).output_sums)
        if np.isfinite(sums.value):
            mean = _with_best_outputs(places, mean, prior, sums)
            review = rows.sum(JointPass(old, layer, mean, old.noise, spread_roots).review)
            if review.value - 0.5 * prior @ mean**2 >= needed:
                return _Move(mean, layer, review.statistics, damping if attempt else eased(damping))
        damping = stiffened(damping, attempt)
    return _stay(state, damping)


def _stay(state: State, damping: float, mean: np.ndarray | None = None) -> _Move:
    """At the old mean, or at one that needs no test."""
    old = state.posterior
    mean = array(old.mean) if mean is None else mean
    layer = HiddenLayer(old, mean, state.rows.size <= _REMEMBERED_ROWS)
    review = state.rows.sum(JointPass(old, layer, mean, old.noise, array(old.roots[1])).review)
    return _Move(mean, layer, review.statistics, damping)


def _with_better_biases(state: State) -> np.ndarray:
    """A Newton step for the outputs' biases alone. It is short, as exponentials overshoot."""
    posterior = state.posterior
    places = _Places(posterior.structure)
    biases = places.by_output(np.arange(places.output.stop), places.output)[:, -1]
    mean = array(posterior.mean).copy()
    step = state.slope.gradient[biases] / (state.slope.curvature.diagonal()[biases] + 1e-300)
    mean[biases] += step.clip(-1, 1)
    return mean


def _conjugate_updates(
    old: Posterior, new: Posterior, statistics: Tensor, count: float
) -> Posterior:
    """`new`, with MacKay's update of the precisions and the likelihood's own of the noise."""
    tying = old.model.tying
    counts = tying.total(old.determined.clamp(min=0))
    shape, rate = updated_gammas(tying, old.precisions, new.mean**2, counts)
    noise = old.model.likelihood.expectations.update(statistics, count, old.noise)
    return replace(new, shape=shape, rate=rate, noise=noise)


def _safe_dtype(state: State) -> type:
    """Single precision, twice as fast, unless correlated weights would magnify its rounding."""
    curvature = state.slope.curvature.diagonal()
    inflation = curvature @ array(state.posterior.variance)[: len(curvature)]
    return np.float32 if state.settled and inflation < _MOST_INFLATION else np.float64


class Joint:
    """A sweep moves the mean, then the precisions and the noise, then the covariance.

    It is MacKay's fixed-point scheme, which does not climb the estimate at every step: the mean
    moves under fixed variances. `optimise` therefore returns the best state that it passed.
    """

    def forward_pass(self, posterior: Posterior) -> Pass:
        return LinearisedPass(posterior)

    @torch.inference_mode()
    def start(self, posterior: Posterior, rows: Rows) -> State:
        places = _Places(posterior.structure)
        mean = array(posterior.mean) * places.mask
        root, spread_roots = map(array, posterior.roots)
        layer = HiddenLayer(posterior, mean, rows.size <= _REMEMBERED_ROWS)
        rows = rows.map(
            partial(with_variance, layer, places.basis_roots(mean, root[0]), np.float64)
        )
        passes = JointPass(posterior, layer, mean, posterior.noise, spread_roots)
        sums = rows.sum(partial(passes.step_sums, np.float64))
        return State(
            posterior, posterior.score(float(sums.value)), rows, slope=places.slope(mean, sums)
        )

    @np.errstate(all="ignore")
    def improve(self, state: State, hold: bool) -> State:
        return self.after(state, _move_mean(_Places(state.posterior.structure), state, hold), hold)

    @np.errstate(all="ignore")
    def after(self, state: State, move: _Move, hold: bool) -> State:
        """The rest of a sweep, once the mean has moved."""
        old = state.posterior
        places = _Places(old.structure)
        mean, layer, statistics, damping = move
        new = replace(old, mean=torch.from_numpy(mean).to(old.mean))
        if not hold:
            new = _conjugate_updates(old, new, statistics, state.rows.count)

        dtype = _safe_dtype(state)
        passes = JointPass(old, layer, mean, new.noise, array(old.roots[1]))
        sums = state.rows.sum(partial(passes.step_sums, dtype))
        slope = places.slope(mean, sums)
        prior = array(new.prior_precision)
        root = _root(slope.curvature, prior[places.network])
        spread_priors = places.by_output(prior, places.spread)
        spread_roots = np.array(list(map(_root, slope.spread_grams, spread_priors)))
        roots = (torch.from_numpy(part).to(old.mean) for part in (root[None], spread_roots))
        new = replace(new, roots=tuple(roots))

        if new.model.likelihood.expectations.even and places.outputs == 1:
            # Only the mean variance matters, and Σ τ·variance is the sum of γ.
            weighted_variance = len(root) - prior @ (root * root).sum(1)
            rows = state.rows.map(partial(with_even_variance, weighted_variance / sums.total_tau))
            value = sums.value + 0.5 * (sums.weighted_variance - weighted_variance)
        else:
            rows = state.rows.map(
                partial(with_variance, layer, places.basis_roots(mean, root), dtype)
            )
            value = rows.sum(JointPass(old, layer, mean, new.noise, spread_roots).value).value
        return State(new, new.score(float(value)), rows, damping=damping, slope=slope, settled=True)


def settled_about_the_mean(
    posterior: Posterior, rows: Rows, sweeps: int, moves_biases: bool = False
) -> tuple[Posterior, Score]:
    """Sweeps that leave the weights' mean where it is. The first holds the precisions and noise."""
    joint = Joint()
    with torch.inference_mode():
        state = joint.start(posterior, rows.map(narrowing(posterior.structure)))
        for sweep in range(sweeps):
            mean = _with_better_biases(state) if moves_biases and sweep else None
            state = joint.after(state, _stay(state, state.damping, mean), hold=not sweep)
    return state.posterior.copied(), state.score


def output_jacobians(posterior: Posterior, batch: Batch) -> np.ndarray:
    """Outputs × rows × weights, at the mean. The batch has all the table's columns."""
    places = _Places(posterior.structure)
    mean = array(posterior.mean) * places.mask
    basis = HiddenLayer(posterior, mean, False).basis(narrowing(posterior.structure)(batch), float)
    jacobians = np.zeros((places.outputs, basis.shape[1], len(mean)))
    for jacobian, (moving, scale) in zip(jacobians, places.jacobians(mean), strict=True):
        jacobian[:, moving] = basis.T * scale
    return jacobians
