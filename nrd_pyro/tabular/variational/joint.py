"""A Gaussian over all weights, with the network linearised at its mean (MacKay; "Laplace").

The objective is the bound of the linearised network. For the real one it is only an estimate.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from nrd_pyro.core import precisions
from nrd_pyro.likelihoods.base import Belief
from nrd_pyro.tabular.network.activation import activation, own_slope, slope
from nrd_pyro.tabular.variational import algebra
from nrd_pyro.tabular.variational.objective import (
    ATTEMPTS,
    OutputSums,
    Pass,
    State,
    Sums,
    curvature_of,
    damped_mean,
    eased,
    solve_outputs,
    spread_precision,
    stiffened,
)
from nrd_pyro.tabular.variational.posterior import Posterior
from nrd_pyro.tabular.variational.rows import BATCH_ROWS, Batch, Rows

# The full Occam term switches nodes off before they have learned.
OCCAM_SHARE = 0.6
# In nats. A step may lose this much to rounding.
TOLERATED_FALL = 1e-3


def _activate(each: Pass, batch: Batch) -> tuple[Tensor, Tensor]:
    """The hidden nodes' inputs, and the output's features. A sweep asks for the same five times."""
    hidden, memo = each.layers.hidden, batch.memo
    if memo and torch.equal(memo[0], hidden):
        return memo[1], memo[2]
    z = hidden @ batch.x
    features = each.features((each.activation or activation)(z), batch)
    if memo is not None:
        memo[:] = hidden, z, features
    return z, features


def _slopes(each: Pass, z: Tensor) -> Tensor:
    return own_slope(each.activation, z) if each.activation else slope(z)


class VariancePass(Pass):
    """The output's mean is the network's, and its variance is JᵀΣJ."""

    def __init__(self, posterior: Posterior, dtype: torch.dtype = torch.float64) -> None:
        super().__init__(posterior, dtype)
        columns = self.layers.hidden.shape[1]
        covariance = posterior.covariance(0, dtype)[0]
        self.folded = algebra.Folded.of(covariance, self.into_output.to(dtype), columns)

    def __call__(self, batch: Batch) -> Belief:
        z, features = _activate(self, batch)
        return self.belief(
            features, self.folded.variance(batch.x, _slopes(self, z), features), batch
        )

    def hold(self, batch: Batch) -> Batch:
        return batch._replace(variance=self(batch).variance)


class Review(NamedTuple):
    value: Tensor
    noise: Tensor


class HeldPass(Pass):
    """Passes in which each row's variance is held, as the covariance belongs to the old mean."""

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor, Belief]:
        assert batch.variance is not None
        z, features = _activate(self, batch)
        return z, features, self.belief(features, batch.variance, batch)

    def __call__(self, batch: Batch) -> Belief:
        return self.forward(batch)[-1]

    def output_sums(self, batch: Batch) -> OutputSums:
        _, features, belief = self.forward(batch)
        terms = self.terms(belief, batch)
        grams = algebra.gram(features, terms.tau)
        return OutputSums(terms.value.sum(), terms.gradient @ features.T, grams)

    def review(self, batch: Batch) -> Review:
        belief = self(batch)
        return Review(self.terms(belief, batch).value.sum(), self.noise_sums(belief, batch))

    def sums(self, batch: Batch) -> Sums:
        z, features, belief = self.forward(batch)
        terms, slopes = self.terms(belief, batch), _slopes(self, z)
        by_hidden = ((self.into_output.T @ terms.gradient) * slopes) @ batch.x.T
        by_noise, spread_grams = self.spread_sums(terms, batch)
        by_output = terms.gradient @ features.T
        coupling = algebra.pair_products(self.into_output.T).T
        return Sums(
            terms.value.sum(),
            torch.cat([by_hidden.view(-1), by_output.view(-1), by_noise.view(-1)]),
            algebra.gram(features, terms.tau),
            z.new_zeros(()),
            *algebra.hidden_sums(batch.x, slopes, features, terms.tau, coupling, self.dtype),
            spread_grams,
            torch.stack([terms.tau.sum(), (terms.tau * belief.variance).sum()]),
        )


def _hold_constant(variance: Tensor, batch: Batch) -> Batch:
    return batch._replace(variance=variance)


def conjugate_updates(
    old: Posterior, new: Posterior, noise_sums: Tensor, count: float
) -> Posterior:
    """`new`, with MacKay's update of the precisions and the likelihood's own of the noise."""
    tying = old.model.tying
    counts = tying.total(old.determined.clamp(min=0))
    shape, rate = precisions.update(tying, old.precisions, new.mean**2, counts)
    return replace(
        new, shape=shape, rate=rate, noise=old.model.likelihood.update(noise_sums, count, old.noise)
    )


class Joint:
    """A sweep moves the mean, then the precisions and the noise, then the covariance.

    It is MacKay's fixed-point scheme, which does not climb the estimate at every step: the mean
    moves under held variances. `optimise` therefore returns the best state that it passed.
    """

    def forward_pass(self, posterior: Posterior) -> Pass:
        return VariancePass(posterior)

    def start(self, posterior: Posterior, rows: Rows) -> State:
        if rows.size <= BATCH_ROWS:
            rows = rows.map(lambda batch: batch._replace(memo=[]))
        held = rows.map(VariancePass(posterior).hold)
        sums = held.sum(HeldPass(posterior).sums)
        curvature = curvature_of(posterior, sums)
        return State(posterior, posterior.score(sums.value), held, sums, curvature, bare_rows=rows)

    def improve(self, state: State, hold: bool) -> State:
        old, bare = state.posterior, state.bare_rows
        assert bare is not None
        new, noise_sums, damping = _move_mean(state, hold)
        if not hold:
            new = conjugate_updates(old, new, noise_sums, state.rows.count)
        dtype = torch.float64
        if state.settled:
            dtype = algebra.safe_dtype(state.curvature, old.variance)
        sums = state.rows.sum(HeldPass(new, dtype).sums)
        curvature = curvature_of(new, sums)
        precision = algebra.plus_diagonal(curvature, new.prior_precision[: len(curvature)])
        spread = (
            algebra.root_of(spread_precision(new, sums)) if new.structure.spread else new.roots[1]
        )
        new = replace(new, roots=(algebra.root_of(precision[None]), spread))
        if new.model.likelihood.even and new.structure.outputs == 1:
            # Only the mean variance matters, and Σ τ·variance is the sum of γ.
            total_tau, held_doubt = sums.extra
            doubt = new.determined.sum()
            held = bare.map(partial(_hold_constant, (doubt / total_tau).view(1, 1)))
            value = sums.value + 0.5 * (held_doubt - doubt)
        else:
            held = bare.map(VariancePass(new, algebra.safe_dtype(curvature, new.variance)).hold)
            value = held.sum(HeldPass(new).value).value
        return State(new, new.score(value), held, sums, curvature, damping, bare, settled=True)


def _occam_precision(posterior: Posterior) -> Tensor:
    """A penalty on each hidden-output weight v, for the volume that it takes from the posterior.

    The derivative of ½ ln det Σ⁻¹ by ln v is the γ of the weights into that node. MacKay's
    scheme leaves this out, and then v grows without limit while the estimate falls.
    """
    nodes, columns = posterior.structure.shapes[0]
    extra = torch.zeros_like(posterior.mean)
    determined = posterior.determined[: nodes * columns].view(nodes, columns).sum(1).clamp(min=0)
    squares = (posterior.layers.output[:, :nodes] ** 2).sum(0) + 1e-12
    outputs = posterior.structure.shapes[1]
    block = extra[nodes * columns :][: outputs[0] * outputs[1]].view(outputs)
    block[:, :nodes] = OCCAM_SHARE * determined / squares
    return extra


def _move_mean(state: State, hold: bool) -> tuple[Posterior, Tensor, float]:
    old, damping = state.posterior, state.damping
    prior = old.prior_precision if hold else old.prior_precision + _occam_precision(old)

    def penalised(value: Tensor | float, mean: Tensor) -> float:
        return float(value - 0.5 * (prior * mean) @ mean)

    before = penalised(state.score.fit, old.mean)
    for attempt in range(ATTEMPTS):
        # A new node has no output weight yet, so a step would only shrink its input weights.
        waiting = hold and not state.settled and attempt == 0
        mean = old.mean if waiting else damped_mean(state, old, prior, damping, 0.5**attempt)
        trial = replace(old, mean=mean)
        sums = state.rows.sum(HeldPass(trial).output_sums)
        if sums.value.isfinite():
            trial = solve_outputs(trial, prior, sums)[0]
            seen = state.rows.sum(HeldPass(trial).review)
            if penalised(seen.value, trial.mean) >= before - TOLERATED_FALL:
                return trial, seen.noise, damping if attempt else eased(damping)
        damping = stiffened(damping, attempt)
    return old, state.rows.sum(HeldPass(old).review).noise, damping
