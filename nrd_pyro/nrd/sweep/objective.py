"""What the mean-field bound and the joint estimate share: the state of a fit and its steps."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from nrd_pyro.core.score import Score
from nrd_pyro.likelihoods.base import Likelihood
from nrd_pyro.likelihoods.values import Marginals, Noise, Terms
from nrd_pyro.nrd.posterior import Posterior
from nrd_pyro.nrd.structure import Layers
from nrd_pyro.nrd.sweep import algebra
from nrd_pyro.nrd.sweep.rows import Batch, Rows

ATTEMPTS = 8
FIRST_DAMPING = 1e-2
_DAMPING_RANGE = (1e-13, 1e4)


class OutputSums(NamedTuple):
    """Enough to judge a trial step and to solve for its output weights."""

    value: Tensor
    gradient: Tensor
    grams: Tensor


class Sums(NamedTuple):
    """Enough to propose the next step."""

    value: Tensor
    gradient: Tensor
    grams: Tensor
    noise: Tensor
    within: Tensor
    across: Tensor
    spread_grams: Tensor
    extra: Tensor  # the objective's own


@dataclass(frozen=True)
class State:
    """A mean-field posterior with its score, and what the next step can reuse."""

    posterior: Posterior
    score: Score
    rows: Rows
    sums: Sums = Sums._make([torch.empty(0)] * len(Sums._fields))
    curvature: Tensor = torch.empty(0)
    damping: float = FIRST_DAMPING
    share: float | None = None  # how much of its step the last sweep took


class Objective(Protocol):
    def forward_pass(self, posterior: Posterior) -> "Pass":
        """The moments of the output, as a function of rows."""

    def start(self, posterior: Posterior, rows: Rows) -> Any:
        """A state, which has a `posterior`, a `score` and a `damping`."""

    def improve(self, state: Any, hold: bool) -> Any:
        """One sweep. With `hold`, the precisions and the noise stay as they are."""


class Pass:
    """The tensors that a pass over rows needs, small enough to send to a worker."""

    def __init__(self, posterior: Posterior) -> None:
        self.layers: Layers = posterior.layers
        self.likelihood: Likelihood = posterior.model.likelihood
        self.noise: Noise = posterior.noise
        self.activation = posterior.model.own_activation
        self.bound = posterior.family != "joint"
        self.spread_covariance = posterior.spread_covariance

    def __call__(self, batch: Batch) -> Marginals:
        raise NotImplementedError

    @property
    def into_output(self) -> Tensor:
        return self.layers.output[:, : len(self.layers.hidden)]

    def features(self, hidden: Tensor, batch: Batch) -> Tensor:
        return torch.cat([hidden, batch.direct])

    def marginals(self, features: Tensor, variance: Tensor, batch: Batch) -> Marginals:
        mean = self.layers.output @ features
        if batch.spread is None or self.spread_covariance is None:
            return Marginals(mean, variance)
        spread_variance = algebra.quadratic(self.spread_covariance, batch.spread)
        return Marginals(mean, variance, self.layers.spread @ batch.spread, spread_variance)

    def terms(self, marginals: Marginals, batch: Batch) -> Terms:
        """The likelihood's terms, each times its row's weight."""
        terms: Any = self.likelihood.expectations.terms(batch.y, marginals, self.noise, self.bound)
        if batch.plain:
            return Terms._make(terms)
        return Terms._make(None if term is None else term * batch.weight for term in terms)

    def noise_sums(self, marginals: Marginals, batch: Batch) -> Tensor:
        return self.likelihood.expectations.statistics(batch.y, marginals, self.noise, batch.weight)

    def spread_sums(self, terms: Terms, batch: Batch) -> tuple[Tensor, Tensor]:
        """The gradient and the curvature for the spread weights."""
        if batch.spread is None or terms.spread_gradient is None or terms.spread_tau is None:
            return self.layers.spread, self.layers.spread.new_zeros(len(terms.tau), 0, 0)
        return terms.spread_gradient @ batch.spread.T, algebra.gram(batch.spread, terms.spread_tau)

    def value(self, batch: Batch) -> "Value":
        return Value(self.terms(self(batch), batch).value.sum())


class Value(NamedTuple):
    value: Tensor


def curvature_of(posterior: Posterior, sums: Sums) -> Tensor:
    into_output = posterior.layers.output[:, : len(posterior.structure.hidden)]
    matrix = algebra.curvature(sums.within, sums.across, sums.grams, into_output)
    if posterior.structure.cut:
        mask = posterior.structure.mask[: len(matrix)].to(matrix)
        return matrix * mask * mask[:, None]
    return matrix


def damped_mean(
    state: State, posterior: Posterior, prior: Tensor, damping: float, share: float
) -> Tensor:
    """A Levenberg-Marquardt step for the network, and `share` of a Newton step for the spread.

    Only hidden weights are damped: the objective is quadratic in the output weights.
    """
    structure = posterior.structure
    size = len(state.curvature)
    gradient = structure.masked(state.sums.gradient) - prior * posterior.mean
    hidden = structure.shapes[0][0] * structure.shapes[0][1]
    diagonal = prior[:size].clone()
    if hidden:
        diagonal[:hidden] += damping * state.curvature.diagonal()[:hidden].mean()
    step = algebra.solve(algebra.plus_diagonal(state.curvature, diagonal), gradient[:size])
    if not hidden:
        step = step * share
    if structure.spread:
        precision = spread_precision(posterior, state.sums)
        newton = algebra.solve(precision, gradient[size:].view(structure.shapes[2])).view(-1)
        # Newton's method overshoots on an exponential.
        step = torch.cat([step, newton * (share / max(1.0, 2 * float(newton.abs().max())))])
    return posterior.mean + step


def spread_precision(posterior: Posterior, sums: Sums) -> Tensor:
    prior = posterior.by_block(posterior.prior_precision)[-1]
    return algebra.plus_diagonal(posterior.masked(sums.spread_grams, -1), prior)


def solve_outputs(
    posterior: Posterior, prior: Tensor, sums: OutputSums
) -> tuple[Posterior, Tensor, Tensor]:
    """The best output means under the quadratic of weight τ; their precision; and the gain."""
    structure = posterior.structure
    start = structure.shapes[0][0] * structure.shapes[0][1]
    place = slice(start, start + sums.gradient.numel())
    prior = prior[place].view_as(sums.gradient)
    gradient = sums.gradient
    grams = sums.grams
    if structure.cut:
        mask = structure.mask[place].view_as(gradient).to(gradient)
        gradient = gradient * mask
        grams = grams * mask[:, None] * mask[:, :, None]
    gradient = gradient - prior * posterior.mean[place].view_as(gradient)
    precision = algebra.plus_diagonal(grams, prior)
    step = algebra.solve(precision, gradient).reshape(-1)
    mean = posterior.mean.clone()
    mean[place] += step
    return replace(posterior, mean=mean), precision, 0.5 * (step @ gradient.view(-1))


def eased(damping: float) -> float:
    return max(damping / 2.5, _DAMPING_RANGE[0])


def stiffened(damping: float, attempt: int) -> float:
    return min(damping * 4 * 2**attempt, _DAMPING_RANGE[1])
