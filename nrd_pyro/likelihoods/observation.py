"""A likelihood's sites in the Pyro model, and the check of its targets."""

import pyro
import pyro.distributions as dist
from torch import Tensor

from nrd_pyro.likelihoods.values import Latents, Observer


def sample_latents(likelihood: Observer, ones: Tensor) -> Latents:
    """Run the model's Pyro site for each parameter. `ones` has a 1 for each output."""
    latents = {}
    for name, parameter in likelihood.parameters(len(ones)).items():
        if parameter.size:
            shape, rate = (ones.new_full((parameter.size,), at) for at in parameter.prior)
            latents[name] = pyro.sample(name, dist.Gamma(shape, rate).to_event(1))
        else:
            latents[name] = ones[:0]
    return latents


def first_latents(likelihood: Observer, output: Tensor) -> Latents:
    """Each parameter at its first value, for an `output` of rows × outputs."""
    parameters = likelihood.parameters(output.shape[-1]).items()
    return {name: output.new_full((size,), first) for name, (first, _, size) in parameters}


def check_targets(likelihood: Observer, outputs: int, y: Tensor) -> None:
    """Refuse a y of rows × columns that the model would. Compiled kernels check nothing."""
    zeros = y.new_zeros(1, outputs)
    latents = first_latents(likelihood, zeros)
    wanted = likelihood.observe(zeros, zeros, latents, None)[0].event_shape[-1]
    if y.shape[1] != wanted + likelihood.conditioned:
        given = ", and then the exposure, trials or event" if likelihood.conditioned else ""
        raise ValueError(
            f"y has {y.shape[1]} columns, but with {outputs} outputs the {likelihood.name} "
            f"likelihood needs {wanted}{given}"
        )
    if likelihood.conditioned and (y[:, -1] < 0).any():
        raise ValueError(f"The last column of y is negative on row {int(y[:, -1].argmin())}")
    targets, observed = likelihood.observe(zeros, zeros, latents, y)
    assert targets.support is not None
    allowed = targets.support.check(observed)
    if not allowed.all():
        row = int(allowed.byte().argmin())
        raise ValueError(
            f"y is {y[row].tolist()} on row {row}, which the {likelihood.name} likelihood "
            "does not allow"
        )
