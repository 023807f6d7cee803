"""Draws of a network's unknowns, and of the targets that they imply."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import special, stats
from torch import Tensor

from nrd_pyro.inference.posterior import Posterior
from nrd_pyro.inference.rows import Batch, narrowing
from nrd_pyro.model.activation import activation, slope
from nrd_pyro.results.mixture import Mixture
from nrd_pyro.results.predictor import Predictor

_CHUNK = 50


class Draws(NamedTuple):
    """Each is draws × its own size. A likelihood without noise has no precisions of its own."""

    weights: Tensor
    precisions: Tensor
    noise_precision: Tensor


def variational_draws(posterior: Posterior, count: int, rng: np.random.Generator) -> Draws:
    def gamma(shape: Tensor, rate: Tensor) -> Tensor:
        return torch.from_numpy(rng.gamma(shape.numpy(), size=(count, len(shape)))) / rate

    normal = torch.from_numpy(rng.standard_normal((count, len(posterior.mean))))
    noise = (posterior.noise.get(name, posterior.mean[:0]) for name in ("shape", "rate"))
    return Draws(
        posterior.mean + normal @ posterior.dense_root().T,
        gamma(posterior.shape, posterior.rate),
        gamma(*noise),
    )


def _linearised(posterior: Posterior, weights: Tensor, x: Tensor) -> Tensor:
    """Draws × outputs × rows, for the network linearised at its mean."""
    structure, mean = posterior.structure, posterior.layers
    drawn, kept = structure.split(weights), narrowing(structure)(Batch(x, x, x)).x
    z = mean.hidden @ kept
    features = torch.cat([activation(z), kept if structure.skip else kept[-1:]])
    return drawn.output @ features + mean.output[:, : len(z)] @ (
        slope(z) * (drawn.hidden @ kept - z)
    )


def predictive(
    predictor: Predictor,
    number: int,
    draws: Draws,
    linearise: bool,
    codes: np.ndarray,
    values: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each draw: the function and new targets (draws × outputs × rows), and log likelihoods."""
    free = predictor.encoder.encode(codes)
    x = torch.from_numpy(free if predictor.extrapolate else free.clip(*predictor.encoder.limits()))
    member, outputs, spreads = predictor.members[number], [], []
    for weights in draws.weights.split(_CHUNK):
        output, spread = (part.mT for part in member.model.function(weights, x.T))
        outputs.append(_linearised(member, weights, x) if linearise else output)
        spreads.append(spread)
    function, targets = torch.cat(outputs).numpy(), predictor.targets
    # The committee moves its members' means, and adds doubt away from the training rows.
    told = predictor.beliefs(codes)[number]
    own = predictor.own_beliefs(predictor.encoder.encode(codes, predictor.inputs))[number]
    extra = (told.variance - own.variance).clamp(min=0).sqrt().numpy()
    function += (told.mean - own.mean).numpy() + extra * rng.standard_normal(
        (*function.shape[:2], 1)
    )
    if targets.classes:
        logits = function if targets.outputs > 1 else np.concatenate([0 * function, function], 1)
        log_chances = special.log_softmax(logits, 1)
        new = (log_chances + rng.gumbel(size=logits.shape)).argmax(1, keepdims=True)
        return (
            np.exp(log_chances),
            new,
            log_chances[:, values[:, 0].astype(int), np.arange(len(codes))],
        )
    width = (draws.noise_precision[:, :, None] * torch.cat(spreads).exp()).rsqrt().numpy()
    freedom = member.noise.get("freedom")
    unit = stats.norm() if freedom is None else stats.t(freedom.numpy()[:, None])
    to_user = Mixture(function, width, width, None, targets.scales).to_user
    density = (unit.logpdf((targets.encode(values) - function) / width) - np.log(width)).sum(1)
    new = function + width * unit.rvs(function.shape, random_state=rng)
    return to_user(function), to_user(new), density + targets.log_jacobian(values)
