"""Expectations under Gamma distributions, given by shape and rate."""

from typing import NamedTuple

from nrd_pyro.core.arrays import Array, namespace, special


class HyperPrior(NamedTuple):
    """A Gamma distribution over one precision."""

    shape: float
    rate: float


def mean_log(shape: Array, rate: Array) -> Array:
    return special(shape).digamma(shape) - namespace(rate).log(rate)


def divergence(shape: Array, rate: Array, prior_shape: Array, prior_rate: Array) -> Array:
    """KL(Gamma(shape, rate) ‖ Gamma(prior_shape, prior_rate))."""
    functions = special(shape)
    ratio = prior_rate / rate
    return (
        (shape - prior_shape) * functions.digamma(shape)
        - functions.gammaln(shape)
        + functions.gammaln(prior_shape)
        - prior_shape * namespace(ratio).log(ratio)
        + shape * (ratio - 1)
    )
