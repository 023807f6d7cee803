"""The covariance of infinitely many cosine nodes (Neal 1996), for NumPy and torch alike.

Nodes of one sharp precision give the Gaussian kernel, and nodes whose precisions are Gamma give
Matérn's. A third kind read one input each, and give it a curve of its own. Before any node reads
a number, it is bent by (exp(c·x) − 1)/c, which can stand in for a logarithm or a power.
"""

from typing import Any, NamedTuple

import numpy as np

# Over the function's variance: the least noise, which keeps the matrix fit to factor.
JITTER = 1e-10
# Bends are exponentials of inputs in standard units, which are held within this.
_REACH = 12.0


class Inputs(NamedTuple):
    """`members` is columns × inputs, and `tied` is inputs × precisions. Both hold 0 and 1.

    `bending` is columns × bends, and picks out the numbers. The user's hyper-priors add `shifts`
    to the usual means of the log precisions, and multiply their sds by `widenings`. Each has a
    value for each of the inputs' precisions, and a last one for the outputs'.
    """

    members: Any
    tied: Any
    bending: Any
    shifts: Any
    widenings: Any


class Scales(NamedTuple):
    """Each field may have first axes for draws. All but `bend` are precisions."""

    input_precision: Any  # of the weights out of each input, or each set of tied inputs
    bend: Any
    output_precision: Any  # of the weights out of the three kinds of node
    curve_precision: Any  # multiplies an input's, for the nodes that read it alone
    noise_precision: Any


def prior_of(inputs: Inputs) -> tuple[Scales, Scales]:
    """The means and the sds of the normal priors on each bend, and on each log precision."""
    count = len(inputs.tied)
    bends = inputs.bending.shape[1]
    means = Scales(
        input_precision=np.log(10 * count) + inputs.shifts[:-1],
        bend=np.zeros(bends),
        output_precision=np.array([-1.0, 0.0, 0.0]) + inputs.shifts[-1],
        curve_precision=np.zeros(1),
        noise_precision=np.array([7.0]),
    )
    # They are broad, so that an idle input can go, and the noise can be all or nothing.
    sds = Scales(
        input_precision=4.0 * inputs.widenings[:-1],
        bend=np.full(bends, 0.1),
        output_precision=np.array([3.0, 3.0, 2.0]) * inputs.widenings[-1],
        curve_precision=np.array([1.5]),
        noise_precision=np.array([6.0]),
    )
    return means, sds


def bent(xp: Any, x: Any, rate: Any) -> Any:
    """(exp(rate·x) − 1)/rate. A rate of zero is nudged, which leaves x as it is."""
    rate = xp.where(abs(rate) < 1e-7, 1e-7 + 0 * rate, rate)
    return (xp.exp(rate * x.clip(-_REACH, _REACH)) - 1) / rate


def scaled(xp: Any, x: Any, inputs: Inputs, scales: Scales) -> Any:
    """… × rows × columns, as the nodes read them."""
    rate = scales.bend @ inputs.bending.T
    variance = (1 / scales.input_precision) @ inputs.tied.T @ inputs.members.T
    return bent(xp, x, rate[..., None, :]) * xp.sqrt(variance)[..., None, :]


def kinds(xp: Any, squares: Any, curve_precision: Any) -> tuple[Any, Any, Any, Any]:
    """From squared distances along a last axis of inputs: the three kinds' correlations.

    The third has one for each input. Last comes √5 times the distance.
    """
    total = squares.sum(-1)
    root = xp.sqrt(5 * total + 1e-30)
    matern = (1 + root + root * root / 3) * xp.exp(-root)
    return xp.exp(-total / 2), matern, xp.exp(squares * (-0.5 / curve_precision)), root


def covariance(xp: Any, a: Any, b: Any, inputs: Inputs, scales: Scales) -> Any:
    """… × rows of a × rows of b, for rows that are `scaled`. The 1 is the output's bias."""
    squares = (a[..., :, None, :] - b[..., None, :, :]) ** 2 @ inputs.members
    gaussian, matern, curves, _ = kinds(xp, squares, scales.curve_precision[..., None, None, :])
    variance = 1 / scales.output_precision[..., None, None, :]
    return (
        1
        + variance[..., 0] * gaussian
        + variance[..., 1] * matern
        + variance[..., 2] * curves.mean(-1)
    )


def prior_variance(scales: Scales) -> Any:
    return 1 + (1 / scales.output_precision).sum(-1)


def noise_variance(scales: Scales) -> Any:
    return 1 / scales.noise_precision[..., 0] + JITTER * prior_variance(scales)
