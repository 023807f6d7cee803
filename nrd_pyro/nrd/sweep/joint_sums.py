"""The sums over a batch of rows that the joint sweep needs, on NumPy and BLAS.

At these sizes torch would spend its time on calls. Output k's Jacobian is one `basis`, shared by
all outputs, with each of its rows scaled: by v_kh for a weight into hidden node h, and else by 1.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.linalg import blas
from torch import Tensor

from nrd_pyro.core.arrays import as_array
from nrd_pyro.likelihoods.expectations import Expectations
from nrd_pyro.likelihoods.values import Marginals, Noise, Terms
from nrd_pyro.nrd.activation import value_and_slope
from nrd_pyro.nrd.model import Network
from nrd_pyro.nrd.posterior import Posterior
from nrd_pyro.nrd.sweep import algebra
from nrd_pyro.nrd.sweep.objective import Pass
from nrd_pyro.nrd.sweep.rows import Batch


def in_arrays(batch: Batch) -> Batch:
    return Batch._make(as_array(part) if isinstance(part, Tensor) else part for part in batch)


def _converted(value: Any, kind: type, convert: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {name: convert(part) for name, part in value.items()}
    if isinstance(value, Marginals | Terms):
        parts: list[Any] = [None if part is None else convert(part) for part in value]
        return type(value)(*parts)
    return convert(value) if isinstance(value, kind) else value


def on_arrays(expectations: Expectations, method: str, *given: Any) -> Any:
    """Call one of a likelihood's expectations, by way of torch if it takes no arrays."""
    if expectations.takes_arrays:
        return getattr(expectations, method)(*given)
    tensors = (_converted(each, np.ndarray | np.generic, torch.as_tensor) for each in given)  # type: ignore[arg-type]
    return _converted(getattr(expectations, method)(*tensors), Tensor, as_array)


class HiddenLayer:
    """The hidden nodes at one set of weights. With `remember`, a batch is worked out only once."""

    def __init__(self, model: Network, mean: np.ndarray, remember: bool) -> None:
        nodes, columns = model.structure.shapes[0]
        self.weights = mean[: nodes * columns].reshape(nodes, columns)
        self.activation = model.own_activation
        self.remember = remember
        self._features: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._bases: dict[int, np.ndarray] = {}

    def features(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """What the outputs read, and the hidden nodes' slopes."""
        if id(batch.x) in self._features:
            return self._features[id(batch.x)]
        z = torch.from_numpy(self.weights @ batch.x)
        values, slopes = value_and_slope(z, self.activation)
        pair = np.concatenate([values.numpy(), batch.direct]), slopes.numpy()
        if self.remember:
            self._features[id(batch.x)] = pair
        return pair

    def basis(self, batch: Batch, dtype: type) -> np.ndarray:
        """Each slope times each column, and then the features."""
        if id(batch.x) in self._bases:
            return self._bases[id(batch.x)]
        features, slopes = self.features(batch)
        rows = features.shape[1]
        basis: np.ndarray = np.empty((self.weights.size + len(features), rows), dtype)
        products = basis[: self.weights.size].reshape(*self.weights.shape, rows)
        np.multiply(slopes.astype(dtype)[:, None], batch.x.astype(dtype), out=products)
        basis[self.weights.size :] = features
        if self.remember:
            self._bases[id(batch.x)] = basis
        return basis


class OutputSums(NamedTuple):
    """Enough to solve for the output weights."""

    value: np.ndarray
    gradient: np.ndarray
    grams: np.ndarray


class Review(NamedTuple):
    """Enough to judge a step, and to update the likelihood's parameters."""

    value: np.ndarray
    statistics: np.ndarray


class StepSums(NamedTuple):
    """Enough for the next step. `grams` is Σ τ·basis·basisᵀ for each output."""

    value: np.ndarray
    gradient: np.ndarray
    grams: np.ndarray
    spread_grams: np.ndarray
    total_tau: np.ndarray
    weighted_variance: np.ndarray  # Σ τ·variance


class Value(NamedTuple):
    value: np.ndarray


class JointPass:
    """Passes at one mean. Each row's variance is the one that its batch carries."""

    def __init__(
        self,
        model: Network,
        layer: HiddenLayer,
        mean: np.ndarray,
        noise: Noise,
        spread_roots: np.ndarray,
    ) -> None:
        _, output_shape, spread_shape = model.structure.shapes
        spread_start = len(mean) - spread_shape[0] * spread_shape[1]
        self.expectations = model.likelihood.expectations
        self.layer = layer
        self.noise = noise
        self.output = mean[layer.weights.size : spread_start].reshape(output_shape)
        self.spread = mean[spread_start:].reshape(spread_shape)
        self.spread_roots = spread_roots

    def _marginals(self, batch: Batch) -> Marginals:
        mean = self.output @ self.layer.features(batch)[0]
        moments = [mean, batch.variance]
        if batch.spread is not None:
            drivers = batch.spread
            carried = self.spread_roots.swapaxes(1, 2) @ drivers
            moments += [self.spread @ drivers, (carried * carried).sum(1)]
        return Marginals(*moments)

    def _terms(self, marginals: Marginals, batch: Batch) -> list[np.ndarray]:
        """The likelihood's `Terms` that exist, each times its row's weight."""
        terms = on_arrays(self.expectations, "terms", batch.y, marginals, self.noise, False)
        present = [term for term in terms if term is not None]
        return present if batch.plain else [term * batch.weight for term in present]

    def value(self, batch: Batch) -> Value:
        return Value(self._terms(self._marginals(batch), batch)[0].sum())

    def output_sums(self, batch: Batch) -> OutputSums:
        value, gradient, tau, *_ = self._terms(self._marginals(batch), batch)
        features = self.layer.features(batch)[0]
        return OutputSums(
            value.sum(), gradient @ features.T, (tau[:, None] * features) @ features.T
        )

    def review(self, batch: Batch) -> Review:
        marginals = self._marginals(batch)
        statistics = on_arrays(
            self.expectations, "statistics", batch.y, marginals, self.noise, batch.weight
        )
        return Review(self._terms(marginals, batch)[0].sum(), statistics)

    def step_sums(self, dtype: type, batch: Batch) -> StepSums:
        value, gradient, tau, *of_spread = self._terms(self._marginals(batch), batch)
        features, slopes = self.layer.features(batch)
        by_z = (self.output[:, : len(slopes)].T @ gradient) * slopes
        gradients = [by_z @ batch.x.T, gradient @ features.T]
        spread_grams = np.zeros((len(tau), 0, 0))
        if batch.spread is not None:
            drivers = batch.spread
            gradients.append(of_spread[0] @ drivers.T)
            spread_grams = (of_spread[1][:, None] * drivers) @ drivers.T
        basis = self.layer.basis(batch, dtype)
        weighted = (basis * root for root in np.sqrt(tau).astype(dtype))
        return StepSums(
            value=value.sum(),
            gradient=np.concatenate([part.ravel() for part in gradients]),
            grams=np.array([each @ each.T for each in weighted], float),
            spread_grams=spread_grams,
            total_tau=tau.sum(),
            weighted_variance=(tau * batch.variance).sum(),
        )


def with_variance(layer: HiddenLayer, roots: list[np.ndarray], dtype: type, batch: Batch) -> Batch:
    """The batch with each row's JᵀΣJ, from each output's triangular root of Σ over the basis."""
    basis = layer.basis(batch, dtype)
    triangular_product = blas.get_blas_funcs("trmm", [basis])
    variance = np.empty((len(roots), basis.shape[1]))
    for output, root in enumerate(roots):
        carried = triangular_product(1.0, root.astype(basis.dtype), basis.T, side=1, lower=1)
        variance[output] = np.einsum("np,np->n", carried, carried)
    return batch._replace(variance=variance)


def with_even_variance(variance: float, batch: Batch) -> Batch:
    return batch._replace(variance=np.full((1, len(batch.weight)), variance))


class LinearisedPass(Pass):
    """The output's mean is the network's, and its variance is JᵀΣJ. It is differentiable."""

    def __init__(self, posterior: Posterior) -> None:
        super().__init__(posterior)
        columns = self.layers.hidden.shape[1]
        self.folded = algebra.Folded.of(posterior.covariance(0)[0], self.into_output, columns)

    def __call__(self, batch: Batch) -> Marginals:
        hidden, slopes = value_and_slope(self.layers.hidden @ batch.x, self.activation)
        features: Tensor = self.features(hidden, batch)
        return self.marginals(features, self.folded.variance(batch.x, slopes, features), batch)
