"""From a network's outputs to what it predicts: a mean, or each class's probability."""

import numpy as np
import torch
from sympy import Symbol

from nrd_pyro.likelihoods import Ordinal, Proportion
from nrd_pyro.nrd.activation import activation
from nrd_pyro.nrd.sweep.joint import output_jacobians
from nrd_pyro.nrd.sweep.rows import Batch, narrowing
from nrd_pyro.predict.fitted import Fitted
from nrd_pyro.predict.networks import Variational
from nrd_pyro.report.expressions import (
    Expression,
    applied,
    minus,
    product,
    ratio,
    total,
)
from nrd_pyro.report.formula_builder import Builder, Input, Terms, in_terms
from nrd_pyro.tables.schema import Column

# Uncertainty about a logarithm raises its mean. Lines are added until it is right to this share.
_CLOSE_ENOUGH = 0.005
_MOST_UNCERTAINTY_LINES = 4
_ROWS = 1000


def _has_mean(fitted: Fitted) -> bool:
    likelihood = fitted.best.model.likelihood
    return bool(likelihood.wording.links) or isinstance(likelihood, Proportion)


def ending_names(fitted: Fitted) -> list[str]:
    """A user's own likelihood with no `links` ends in the network's outputs."""
    targets = fitted.predictor.targets
    if targets.classes:
        return [f"p_{name}" for name in targets.classes[len(targets.classes) == 2 :]]
    if _has_mean(fitted):
        return list(targets.names)
    return [f"output_{name}" for name in targets.output_names(fitted.best.structure.outputs)]


def _logistic(value: Expression) -> Expression:
    return ratio(1.0, total(1.0, applied("exp", minus(value))))


def _ratings(builder: Builder, logit: Symbol, likelihood: Ordinal) -> list[Expression]:
    gaps = builder.fitted.best.noise["cut_gaps"].numpy()
    cuts = np.append(0, gaps.cumsum()) - gaps.sum() / 2
    classes = builder.fitted.predictor.targets.classes
    above: list[Expression] = [1.0]
    for rank, cut in enumerate(cuts):
        point = builder.let(f"cut_{rank + 1}", builder.number(cut))
        name = f"above_{classes[likelihood.ranks.index(rank)]}"
        above.append(builder.let(name, _logistic(total(logit, minus(point)))))
    chances = [total(upper, minus(lower)) for upper, lower in zip(above, above[1:], strict=False)]
    return [[*chances, above[-1]][rank] for rank in likelihood.ranks]


def _classes(builder: Builder, lines: list[Expression]) -> list[Expression]:
    targets = builder.fitted.predictor.targets
    likelihood = builder.fitted.best.model.likelihood
    pairs = zip(targets.output_names(len(lines)), lines, strict=True)
    logits = [builder.let(f"logit_{name}", line) for name, line in pairs]
    if isinstance(likelihood, Ordinal):
        return _ratings(builder, logits[0], likelihood)
    if len(logits) == 1:
        return [_logistic(logits[0])]
    whole = builder.let("total", total(*(applied("exp", logit) for logit in logits)))
    return [ratio(applied("exp", logit), whole) for logit in logits]


def _share_with_ends(builder: Builder, line: Expression, target: int) -> Expression:
    """Not 0; and then either 1, or a Beta's mean."""
    fitted = builder.fitted
    logit = builder.let(f"output_{fitted.predictor.targets.names[target]}", line)
    zero, one = (
        builder.number(float(fitted.best.noise[name][target].log()))
        for name in ("odds_of_zero", "odds_of_one")
    )
    short_of_one = product(_logistic(total(-one, minus(logit))), _logistic(minus(logit)))
    return product(_logistic(total(-zero, logit)), total(1.0, minus(short_of_one)))


def _uncertainty(
    builder: Builder, output: int, features: list[Terms]
) -> tuple[float, list[Expression]]:
    """Half an output's posterior variance, as a constant plus the squares of a few lines.

    The lines come from the best quadratic in the output's own features, on the training rows.
    """
    fitted = builder.fitted
    posterior = fitted.best
    codes = builder.rows.codes[:_ROWS].copy()
    codes[:, fitted.group_ids] = -1
    x = fitted.predictor.encoded(codes)
    half = Variational(posterior).marginals(x).variance[output].numpy() / 2
    if np.ptp(half) < 2 * _CLOSE_ENOUGH:
        return float(half.max() + half.min()) / 2, []
    # A square would turn back along an input that has a sign.
    if builder.plain or posterior.structure.signs:
        return float(np.median(half)), []
    columns = torch.from_numpy(x.T)
    batch = narrowing(posterior.structure)(Batch(columns, columns[:1], columns[:1]))
    values = torch.cat([activation(posterior.layers.hidden @ batch.x), batch.direct]).numpy().T
    jacobian = output_jacobians(posterior, Batch(columns, columns[:1], columns[:1]))[output]
    carried = jacobian @ posterior.dense_root().numpy() / 2**0.5
    slopes = np.linalg.lstsq(values, carried, rcond=1e-6)[0]
    axes = np.linalg.svd(values @ slopes, full_matrices=False)[2]
    squares: list[Expression] = []
    left = half
    for weights in (slopes @ axes.T).T[:_MOST_UNCERTAINTY_LINES]:
        if np.ptp(left) < 2 * _CLOSE_ENOUGH:
            break
        left = left - (values @ weights) ** 2
        remark = (
            ""
            if squares
            else "and any like it are the uncertainty about the logarithm, which raises a mean"
        )
        line = builder.let(
            f"uncertainty{len(squares) + 1}", builder.line(*in_terms(weights, features)), remark
        )
        squares.append(product(line, line))
    return float(np.median(left)), squares


def _linked(
    builder: Builder, lines: list[Expression], target: int, features: list[Terms]
) -> Expression:
    """The product of the target's inverse links, times what the mean is beside it."""
    fitted = builder.fitted
    likelihood = fitted.best.model.likelihood
    targets = fitted.predictor.targets
    zero = torch.zeros(1, len(lines), dtype=torch.float64)
    latents = likelihood.expectations.latents(fitted.best.noise)
    at_zero = likelihood.observe(zero, zero, latents, zero[:, :1] + targets.given_scale)[0]
    constant = float(at_zero.mean[0, target]) * targets.scales[target].spread
    factors: list[Expression] = []
    for link, output in zip(
        likelihood.wording.links, range(target, len(lines), targets.count), strict=True
    ):
        if link == "log":
            shift, squares = _uncertainty(builder, output, features)
            constant *= np.exp(shift)
            factors.append(applied("exp", total(lines[output], *squares)))
        else:
            constant *= 2
            factors.append(_logistic(lines[output]))
    scale = targets.scales[target]
    return total(
        builder.number(scale.centre, scale.spread), product(builder.number(constant), *factors)
    )


def ending(builder: Builder, lines: list[Expression], features: list[Terms]) -> list[Expression]:
    """One expression for each of `ending_names`, from the outputs' `lines` in those `features`."""
    fitted = builder.fitted
    targets = fitted.predictor.targets
    if targets.classes:
        return _classes(builder, lines)
    if not _has_mean(fitted):
        return lines
    if not fitted.best.model.likelihood.wording.links:
        return [_share_with_ends(builder, line, target) for target, line in enumerate(lines)]
    means = [_linked(builder, lines, target, features) for target in range(targets.count)]
    if not targets.given:
        return means
    builder.inputs.append(
        Input(builder.name(targets.given), Column(targets.given), False, builder.rows.given)
    )
    return [product(Symbol(builder.inputs[-1].name), mean) for mean in means]
