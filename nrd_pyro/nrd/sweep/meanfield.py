"""The evidence bound in closed form, for weights that are independent between nodes."""

from dataclasses import replace

import torch
from torch import Tensor

from nrd_pyro.likelihoods.values import Marginals
from nrd_pyro.nrd.activation import Moments, OwnMoments
from nrd_pyro.nrd.guide import with_best_precisions
from nrd_pyro.nrd.posterior import Posterior
from nrd_pyro.nrd.sweep import algebra
from nrd_pyro.nrd.sweep.objective import (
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
from nrd_pyro.nrd.sweep.rows import Batch, Rows

AnyMoments = Moments | OwnMoments


class MeanFieldPass(Pass):
    """With Φ = [φ, x, 1], the output has mean ⟨v⟩ᵀΦ and variance ΦᵀCov(v)Φ + Σ_h ⟨v_h²⟩ψ_h."""

    def __init__(self, posterior: Posterior) -> None:
        super().__init__(posterior)
        self.hidden_covariance = algebra.fold(posterior.covariance(0))
        self.output_covariance = posterior.covariance(1)
        nodes = len(self.layers.hidden)
        v = self.into_output
        self.second_moments = v[:, :, None] * v[:, None] + self.output_covariance[:, :nodes, :nodes]
        self.squares = self.second_moments.diagonal(dim1=1, dim2=2)

    def forward(
        self, batch: Batch
    ) -> tuple[algebra.Squares, AnyMoments, Tensor, Tensor, Marginals]:
        products = algebra.Squares(batch.x, len(self.layers.hidden))
        spread = products.forms(self.hidden_covariance).clamp(min=0)
        given = self.layers.hidden @ batch.x, spread
        moments = OwnMoments(self.activation, *given) if self.activation else Moments(*given)
        features = self.features(moments.mean, batch)
        carried = self.output_covariance @ features
        variance = torch.addmm((carried * features).sum(1), self.squares, moments.variance)
        return products, moments, features, carried, self.marginals(features, variance, batch)

    def __call__(self, batch: Batch) -> Marginals:
        return self.forward(batch)[-1]

    def _output_sums(
        self, features: Tensor, moments: AnyMoments, gradient: Tensor, tau: Tensor
    ) -> tuple[Tensor, Tensor]:
        nodes = len(moments.mean)
        uncertainty = tau @ moments.variance.T
        by_output = gradient @ features.T
        grams = algebra.gram(features, tau)
        by_output[:, :nodes] -= uncertainty * self.into_output
        grams.diagonal(dim1=1, dim2=2)[:, :nodes] += uncertainty
        return by_output, grams

    def output_sums(self, batch: Batch) -> OutputSums:
        _, moments, features, _, marginals = self.forward(batch)
        terms = self.terms(marginals, batch)
        gradient, grams = self._output_sums(features, moments, terms.gradient, terms.tau)
        return OutputSums(terms.value.sum(), gradient, grams)

    def sums(self, batch: Batch) -> Sums:
        products, moments, features, carried, marginals = self.forward(batch)
        terms = self.terms(marginals, batch)
        nodes = len(moments.mean)
        tau = terms.tau
        by_mean = self.into_output.T @ terms.gradient - (tau[:, None] * carried[:, :nodes]).sum(0)
        by_centre, by_spread, slopes = moments.pull_back(by_mean, (-0.5 * self.squares.T) @ tau)
        by_output, grams = self._output_sums(features, moments, terms.gradient, tau)
        by_noise, spread_grams = self.spread_sums(terms, batch)
        first, second, _ = algebra.pairs(nodes, tau.device)
        coupling = self.second_moments[:, first, second]
        return Sums(
            terms.value.sum(),
            torch.cat([(by_centre @ batch.x.T).view(-1), by_output.view(-1), by_noise.view(-1)]),
            grams,
            self.noise_sums(marginals, batch),
            *algebra.hidden_sums(batch.x, slopes, features, tau, coupling),
            spread_grams,
            products.sums(by_spread),
        )


def precision_step(root: Tensor, target: Tensor, share: float, diagonal: bool) -> Tensor:
    """Move a precision P towards its target by P + ηΔ + ½η²ΔP⁻¹Δ, which stays positive."""
    if diagonal:
        target = torch.diag_embed(target.diagonal(dim1=1, dim2=2))
    precision = algebra.precision_of(root)
    change = share * (target - precision)
    carried = change @ root
    # The second-order term overshoots when a precision is far too low, so long steps are cut.
    length = (root.mT @ carried).flatten(1).norm(dim=1).clamp(min=1.0)[:, None, None].sqrt()
    change = change / length
    carried = carried / length
    return algebra.root_of(precision + change + 0.5 * carried @ carried.mT, diagonal)


class MeanField:
    """No sweep lowers the bound: a trial step is kept only if the bound is seen to rise."""

    def forward_pass(self, posterior: Posterior) -> Pass:
        return MeanFieldPass(posterior)

    def start(self, posterior: Posterior, rows: Rows) -> State:
        sums = rows.sum(MeanFieldPass(posterior).sums)
        return State(
            posterior, posterior.score(sums.value), rows, sums, curvature_of(posterior, sums)
        )

    def improve(self, state: State, hold: bool) -> State:
        # Inference mode saves a fifth of the time, but its tensors must not reach autograd.
        with torch.inference_mode():
            state = self._improved(state, hold)
        return replace(state, posterior=state.posterior.copied())

    def _improved(self, state: State, hold: bool) -> State:
        if hold and state.share is None:
            # A new node has no output weight yet, so a step would only shrink its input weights.
            return replace(
                self.start(_refit_outputs(state.posterior, state.rows)[0], state.rows), share=1.0
            )
        base = state.posterior if hold else _conjugate_updates(state)
        damping = state.damping
        share = min(1.0, 1.5 * (state.share or 1.0))
        for attempt in range(ATTEMPTS):
            trial, bound = _refit_outputs(_trial(state, base, damping, share), state.rows)
            if bound >= state.score.total:
                damping = damping if attempt else eased(damping)
                break
            damping = stiffened(damping, attempt)
            share = share / 2
        else:
            trial = _refit_outputs(base, state.rows)[0]
            share = 0.1
        return replace(self.start(trial, state.rows), damping=damping, share=share)


def _conjugate_updates(state: State) -> Posterior:
    old = state.posterior
    noise = old.model.likelihood.expectations.update(state.sums.noise, state.rows.count, old.noise)
    return replace(with_best_precisions(old), noise=noise)


def _trial(state: State, base: Posterior, damping: float, share: float) -> Posterior:
    hidden, output, spread = base.roots
    diagonal = base.family == "diagonal"
    from_data = base.masked(algebra.unfold(-2 * state.sums.extra, hidden.shape[1]), 0)
    target = algebra.plus_diagonal(from_data, base.by_block(base.prior_precision)[0])
    hidden = precision_step(hidden, target, share, diagonal)
    if base.structure.spread:
        spread = precision_step(spread, spread_precision(base, state.sums), share, diagonal)
    mean = damped_mean(state, base, base.prior_precision, damping, share)
    return replace(base, mean=mean, roots=(hidden, output, spread))


def _refit_outputs(trial: Posterior, rows: Rows) -> tuple[Posterior, float]:
    """The closed-form output weights, and a floor under the bound that they give.

    A likelihood's bound lies above its quadratic of weight τ, so the gain is certain. Terms by
    quadrature promise nothing, so their step is shortened until it is seen to gain.
    """
    sums = rows.sum(MeanFieldPass(trial).output_sums)
    before = trial.score(sums.value).total
    if not abs(before) < float("inf"):
        return trial, -float("inf")
    solved, precision, gain = solve_outputs(trial, trial.prior_precision, sums)
    hidden, old, spread = trial.roots
    new = algebra.root_of(precision, trial.family == "diagonal")
    if not trial.model.likelihood.expectations.is_bound:
        for share in (1.0, 0.5, 0.2, 0.05):
            root = precision_step(old, precision, share, trial.family == "diagonal")
            mean = trial.mean.lerp(solved.mean, share)
            moved = replace(trial, mean=mean, roots=(hidden, root, spread))
            if (after := moved.score(rows.sum(MeanFieldPass(moved).value).value).total) > before:
                return moved, after
        return trial, before
    entropy = (new.diagonal(dim1=1, dim2=2) / old.diagonal(dim1=1, dim2=2)).log().sum()
    gain = gain + entropy + 0.5 * ((precision @ old) * old).sum() - 0.5 * sums.gradient.numel()
    return replace(solved, roots=(hidden, new, spread)), before + float(gain)
