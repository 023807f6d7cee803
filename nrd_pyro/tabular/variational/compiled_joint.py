"""`joint.Joint`'s sweep for one output and one batch, on compiled loops, BLAS and LAPACK.

At these sizes torch spends its time on calls. `Joint` is the twin that a test holds this to.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.linalg import blas, lapack

from nrd_pyro.core.compiling import compiled
from nrd_pyro.likelihoods.base import Belief, Noise
from nrd_pyro.tabular.network.activation import activation, slope
from nrd_pyro.tabular.variational import algebra
from nrd_pyro.tabular.variational.joint import OCCAM_SHARE, TOLERATED_FALL, Joint, conjugate_updates
from nrd_pyro.tabular.variational.objective import ATTEMPTS, State, eased, stiffened
from nrd_pyro.tabular.variational.posterior import Posterior
from nrd_pyro.tabular.variational.rows import Batch, Rows

# Past this, the products that `Joint` saves by symmetry outweigh its calls.
_MOST_WEIGHTS = 220


def suits(posterior: Posterior, rows: Rows) -> bool:
    structure = posterior.structure
    plain = structure.outputs == 1 and not structure.cut and not posterior.model.own_activation
    one_batch = type(rows) is Rows and len(rows.batches) == 1
    return plain and one_batch and posterior.mean.is_cpu and structure.size <= _MOST_WEIGHTS


@compiled
def _jacobian(
    x: np.ndarray,
    slopes: np.ndarray,
    into_output: np.ndarray,
    features: np.ndarray,
    out: np.ndarray,
) -> None:
    """Weights × rows."""
    for h in range(len(slopes)):
        for d in range(len(x)):
            for n in range(x.shape[1]):
                out[h * len(x) + d, n] = into_output[h] * slopes[h, n] * x[d, n]
    for at in range(len(features)):
        for n in range(x.shape[1]):
            out[len(slopes) * len(x) + at, n] = features[at, n]


def _solve(matrix: np.ndarray, diagonal: np.ndarray, vector: np.ndarray) -> np.ndarray:
    lifted = matrix + np.diag(diagonal)
    _, solution, failed = lapack.dposv(lifted, vector)
    return (
        algebra.solve(torch.from_numpy(lifted), torch.from_numpy(vector)).numpy()
        if failed
        else solution
    )


def _root(matrix: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    """As `algebra.root_of`."""
    lifted = matrix + np.diag(diagonal)
    factor, failed = lapack.dpotrf(lifted[::-1, ::-1], lower=1, clean=1)
    if failed or not np.isfinite(factor[-1, -1]):
        return algebra.root_of(torch.from_numpy(lifted)).numpy()
    return np.array(lapack.dtrtri(factor, lower=1)[0].T[::-1, ::-1], order="C")


class _Terms(NamedTuple):
    value: float
    gradient: np.ndarray
    tau: np.ndarray
    spread_gradient: np.ndarray | None
    spread_tau: np.ndarray | None
    belief: Belief


class Held(NamedTuple):
    """What a sweep leaves for the next."""

    variance: np.ndarray
    gradient: np.ndarray
    curvature: np.ndarray
    spread_gram: np.ndarray


class _Sweep:
    """One network on one batch. Flat vectors are hidden weights, output weights, spread weights."""

    def __init__(self, posterior: Posterior, batch: Batch) -> None:
        self.batch, self.likelihood = batch, posterior.model.likelihood
        self.x, self.direct, self.weight = (
            batch.x.numpy(),
            batch.direct.numpy(),
            batch.weight.numpy(),
        )
        self.spread = None if batch.spread is None else batch.spread.numpy()
        (self.nodes, columns), (_, features), _ = posterior.structure.shapes
        self.hidden, self.size = self.nodes * columns, self.nodes * columns + features

    def features(self, mean: np.ndarray) -> tuple[torch.Tensor, np.ndarray]:
        z = torch.from_numpy(mean[: self.hidden].reshape(self.nodes, len(self.x)) @ self.x)
        return z, np.concatenate([activation(z).numpy(), self.direct])

    def spread_variance(self, root: np.ndarray) -> np.ndarray | None:
        return None if self.spread is None else ((root.T @ self.spread) ** 2).sum(0)

    def terms(
        self,
        mean: np.ndarray,
        features: np.ndarray,
        variance: np.ndarray,
        of_spread: np.ndarray | None,
        noise: Noise,
    ) -> _Terms:
        parts = [mean[self.hidden : self.size] @ features, variance]
        parts += [] if of_spread is None else [mean[self.size :] @ self.spread, of_spread]
        belief = Belief(*(torch.from_numpy(part[None]) for part in parts))
        value, *others = self.likelihood.terms(self.batch.y, belief, noise, False)
        weighted: list[Any] = [None if t is None else t.numpy()[0] * self.weight for t in others]
        return _Terms._make([float(value.numpy()[0] @ self.weight), *weighted, belief])

    def jacobian(
        self, mean: np.ndarray, slopes: np.ndarray, features: np.ndarray, single: bool
    ) -> np.ndarray:
        out = np.empty((self.size, self.x.shape[1]), np.float32 if single else np.float64)
        _jacobian(np.ascontiguousarray(self.x), slopes, mean[self.hidden :].copy(), features, out)
        return out

    def held(
        self,
        mean: np.ndarray,
        slopes: np.ndarray,
        features: np.ndarray,
        jacobian: np.ndarray,
        terms: _Terms,
        variance: np.ndarray,
    ) -> Held:
        scaled = jacobian * np.sqrt(terms.tau).astype(jacobian.dtype)
        by_hidden = (slopes * terms.gradient) @ self.x.T * mean[self.hidden :][: self.nodes, None]
        gradients, gram = [by_hidden.ravel(), features @ terms.gradient], np.zeros((0, 0))
        if self.spread is not None:
            gradients.append(self.spread @ terms.spread_gradient)
            gram = (self.spread * terms.spread_tau) @ self.spread.T
        return Held(variance, np.concatenate(gradients), (scaled @ scaled.T).astype(float), gram)

    @staticmethod
    def variance(root: np.ndarray, jacobian: np.ndarray) -> np.ndarray:
        carried = blas.get_blas_funcs("trmm", [jacobian])(
            1.0, root.astype(jacobian.dtype), jacobian.T, side=1, lower=1
        )
        return np.asarray(np.einsum("np,np->n", carried, carried), float)

    def step(
        self, held: Held, mean: np.ndarray, prior: np.ndarray, damping: float, share: float
    ) -> np.ndarray:
        """As `objective.damped_mean`."""
        gradient, diagonal = held.gradient - prior * mean, prior[: self.size].copy()
        if self.hidden:
            diagonal[: self.hidden] += damping * held.curvature.diagonal()[: self.hidden].mean()
        steps = [
            _solve(held.curvature, diagonal, gradient[: self.size]) * (1 if self.hidden else share)
        ]
        if self.spread is not None:
            newton = _solve(held.spread_gram, prior[self.size :], gradient[self.size :])
            steps.append(newton * (share / max(1.0, 2 * np.abs(newton).max())))
        return np.concatenate(steps)


def _is_safe(held: Held, posterior_variance: np.ndarray) -> bool:
    curvature = held.curvature.diagonal()
    return bool(curvature @ posterior_variance[: len(curvature)] < algebra.MOST_INFLATION)


class CompiledJoint(Joint):
    def start(self, posterior: Posterior, rows: Rows) -> State:
        sweep, mean = _Sweep(posterior, rows.batches[0]), posterior.mean.numpy()
        with torch.inference_mode():
            (z, features), (root, spread_root) = (
                sweep.features(mean),
                (r[0].numpy() for r in posterior.roots),
            )
            jacobian = sweep.jacobian(mean, slopes := slope(z).numpy(), features, False)
            variance = sweep.variance(root, jacobian)
            terms = sweep.terms(
                mean, features, variance, sweep.spread_variance(spread_root), posterior.noise
            )
        return State(
            posterior,
            posterior.score(terms.value),
            rows,
            held=sweep.held(mean, slopes, features, jacobian, terms, variance),
        )

    @np.errstate(all="ignore")
    def improve(self, state: State, hold: bool) -> State:
        old, held, damping = state.posterior, state.held, state.damping
        assert isinstance(held, Held)
        sweep, first, prior = (
            _Sweep(old, state.rows.batches[0]),
            old.mean.numpy(),
            old.prior_precision.numpy().copy(),
        )
        outputs, of_spread = (
            slice(sweep.hidden, sweep.size),
            sweep.spread_variance(old.roots[1][0].numpy()),
        )
        if not hold:
            counts = (
                old.determined.numpy()[: sweep.hidden]
                .reshape(sweep.nodes, len(sweep.x))
                .sum(1)
                .clip(min=0)
            )
            prior[outputs][: sweep.nodes] += (
                OCCAM_SHARE * counts / (first[outputs][: sweep.nodes] ** 2 + 1e-12)
            )
        before = state.score.fit - 0.5 * prior @ first**2
        for attempt in range(ATTEMPTS + 1):
            still = attempt == ATTEMPTS or (hold and not state.settled and attempt == 0)
            mean = first + (0 if still else sweep.step(held, first, prior, damping, 0.5**attempt))
            z, features = sweep.features(mean)
            terms = sweep.terms(mean, features, held.variance, of_spread, old.noise)
            if attempt == ATTEMPTS:
                break
            if np.isfinite(terms.value):
                pull = features @ terms.gradient - prior[outputs] * mean[outputs]
                mean[outputs] += _solve((features * terms.tau) @ features.T, prior[outputs], pull)
                terms = sweep.terms(mean, features, held.variance, of_spread, old.noise)
                if terms.value - 0.5 * prior @ mean**2 >= before - TOLERATED_FALL:
                    damping = damping if attempt else eased(damping)
                    break
            damping = stiffened(damping, attempt)

        new = replace(old, mean=torch.from_numpy(mean))
        if not hold:
            sums = sweep.likelihood.statistics(
                sweep.batch.y, terms.belief, old.noise, sweep.batch.weight
            )
            new = conjugate_updates(old, new, sums, state.rows.count)
            terms = sweep.terms(mean, features, held.variance, of_spread, new.noise)
        single, prior = (
            state.settled and _is_safe(held, old.variance.numpy()),
            new.prior_precision.numpy(),
        )
        jacobian = sweep.jacobian(mean, slopes := slope(z).numpy(), features, single)
        held = sweep.held(mean, slopes, features, jacobian, terms, held.variance)
        root = _root(held.curvature, prior[: sweep.size])
        spread_root = (
            held.spread_gram
            if sweep.spread is None
            else _root(held.spread_gram, prior[sweep.size :])
        )
        new = replace(
            new, roots=(torch.from_numpy(root[None]), torch.from_numpy(spread_root[None]))
        )
        if sweep.likelihood.even:
            # Only the mean variance matters, and Σ τ·variance is the sum of γ.
            doubt = sweep.size - prior @ (root * root).sum(1)
            value = terms.value + 0.5 * (terms.tau @ held.variance - doubt)
            variance = np.full(len(terms.tau), doubt / terms.tau.sum())
        else:
            variance = sweep.variance(root, jacobian)
            value = sweep.terms(
                mean, features, variance, sweep.spread_variance(spread_root), new.noise
            ).value
        return State(
            new,
            new.score(value),
            state.rows,
            damping=damping,
            held=held._replace(variance=variance),
            settled=True,
        )
