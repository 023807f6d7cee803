"""A real target's mean as an expression. On a log scale it lies above the network's output."""

import math

import numpy as np
from scipy import optimize
from sympy import Add

from nrd_pyro.predict.anonymous import synthetic_rows
from nrd_pyro.predict.fitted import Fitted
from nrd_pyro.report.expressions import (
    Expression,
    applied,
    clip,
    product,
    total,
)
from nrd_pyro.report.formula_builder import Builder, Terms, in_terms
from nrd_pyro.tables.scaling import Bend, Scale

# In the output's standard units: the bias that matches two averages lies within this of the fit's.
_BRACKET = 20.0


def output_weights(fitted: Fitted) -> np.ndarray:
    """Outputs × features, with a last column of biases that hold any skew."""
    weights = fitted.best.layers.output.numpy().copy()
    if skew := fitted.small_skew:
        weights[: len(skew.share), -1] += skew.share * skew.shift
    return weights


def output_places(fitted: Fitted) -> np.ndarray:
    """Where those weights lie in the flat vector."""
    hidden, output, _ = fitted.best.layers
    return hidden.numel() + np.arange(output.numel()).reshape(output.shape)


def noise_inputs(fitted: Fitted) -> tuple[int, ...]:
    """Those that move a mean through the noise alone, as they do on a log scale."""
    is_bent = any(scale.bend for scale in fitted.predictor.targets.scales)
    return fitted.best.structure.spread if is_bent else ()


def _mean_coefficients(builder: Builder, target: int) -> np.ndarray:
    """The mean on the target's own scale, as a line in the output, the noise's variance and 1.

    It is fitted on the synthetic rows, which a loaded model has too, and keeps their average.
    """
    fitted = builder.fitted
    rows = synthetic_rows(fitted) if fitted.has_rows and not fitted.synthetic else builder.rows
    codes = (fitted.synthetic or rows).codes.copy()
    codes[:, fitted.private_ids] = -1
    small = fitted.small_network
    scale = small.targets.scales[target]
    x = small.encoded(codes)
    mean = small.of_parts(small.parts(x)).mean()[target]
    output = small.mean_output(x)[:, target].numpy()
    spread_weights = fitted.best.layers.spread[target].numpy()
    spread = x[:, fitted.best.structure.columns(noise_inputs(fitted))] @ spread_weights
    basis = np.column_stack([output, np.exp(-spread)])
    # Errors count in the user's units.
    weight = np.exp(scale.log_slope(mean).min() - scale.log_slope(mean))
    gap = scale.forward(mean) - output
    centred = basis - np.average(basis, 0, weight**2)
    centred[:, np.ptp(basis, axis=0) == 0] = 0
    slopes = np.linalg.lstsq(centred * weight[:, None], gap * weight)[0] + [1, 0]
    # The mean never falls as the output rises.
    slopes[0] = max(slopes[0], 0.0)
    line = basis @ slopes
    near = float(np.mean(scale.forward(mean) - line))

    def excess(bias: float) -> float:
        return float(np.mean((scale.inverse(line + bias) - mean) / small.targets.units[target]))

    return np.append(slopes, optimize.brentq(excess, near - _BRACKET, near + _BRACKET))


def _exponential(
    builder: Builder, name: str, value: Expression, scale: Scale, bend: Bend
) -> Expression:
    """`Scale.inverse`, from the logarithm of the distance to the pivot."""
    pivot = builder.number(bend.pivot, bend.near)
    if builder.plain:
        return total(pivot, product(bend.sign, applied("exp", value)))
    logged = builder.let(f"log_{name}", value)
    ends = (builder.number(math.log(end), scale.spread) for end in (bend.near, bend.far))
    inside = clip(logged, *ends)
    size = product(applied("exp", inside), total(1.0, logged, product(-1.0, inside)))
    return total(pivot, product(bend.sign, size))


def real_mean(
    builder: Builder, name: str, target: int, features: list[Terms], parts: dict[int, Terms]
) -> Expression:
    """`features` are what the output reads, and `parts` are each input's terms."""
    fitted = builder.fitted
    scale = fitted.predictor.targets.scales[target]
    places = output_places(fitted)[target]
    if not scale.bend:
        weights = output_weights(fitted)[target]
        return builder.fitted_line(
            name, places, weights, scale.spread, features, scale.centre, scale.spread
        )
    of_output, of_noise, bias = _mean_coefficients(builder, target)
    weights = fitted.best.layers.output[target].numpy()
    unit = scale.bend.sign * scale.spread
    shift = unit * bias + scale.bend.sign * scale.centre
    value = builder.fitted_line(
        name, places, weights, unit * of_output, features, shift, scale.spread
    )
    if of_noise:
        falls = np.append(-fitted.best.layers.spread[target].numpy(), 0)
        exponent = builder.line(*in_terms(falls, [parts[id] for id in noise_inputs(fitted)]))
        remark = "" if builder.plain else "follows the noise, which raises a mean"
        noise = builder.let("noise", applied("exp", exponent), remark)
        value = total(*Add.make_args(value), product(builder.number(unit * of_noise), noise))
    return _exponential(builder, name, value, scale, scale.bend)
