"""A sampler's state, as arrays and as the values at the Pyro model's sites."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nrd_pyro.likelihoods.values import Latents
from nrd_pyro.nrd.model import Network


class State(NamedTuple):
    """Each array has a row for each chain. `theta` joins the likelihood's parameters."""

    weights: np.ndarray
    precisions: np.ndarray
    theta: np.ndarray


def site_sizes(model: Network) -> dict[str, int]:
    parameters = model.likelihood.parameters(model.structure.outputs)
    sizes = {"weights": len(model.structure.weights), "precisions": len(model.tying.keys)}
    return sizes | {
        name: parameter.size for name, parameter in parameters.items() if parameter.size
    }


def named_parameters(model: Network, theta: Tensor) -> Latents:
    """Cut the last axis of `theta` into the likelihood's parameters."""
    parameters = model.likelihood.parameters(model.structure.outputs)
    sizes = [parameter.size for parameter in parameters.values()]
    return dict(zip(parameters, theta.split(sizes, -1), strict=False))


def state_of(model: Network, sites: dict[str, Tensor]) -> State:
    """Check the values at the model's sites, and give each a row for each chain."""
    arrays = []
    for name, size in site_sizes(model).items():
        if name not in sites or sites[name].shape != (*sites["weights"].shape[:-1], size):
            raise ValueError(f"The site {name!r} needs {size} values for each chain")
        values = np.array(sites[name].numpy(force=True), float).reshape(-1, size)
        if not np.isfinite(values).all() or (name != "weights" and values.min() <= 0):
            raise ValueError(f"The site {name!r} has a value outside its support")
        arrays.append(values)
    weights, precisions, *parameters = arrays
    return State(weights, precisions, np.hstack([weights[:, :0], *parameters]))


def sites_of(model: Network, state: State, batched: bool) -> dict[str, Tensor]:
    """The state by sites. Unless `batched`, it is one chain, and has no axis for chains."""
    weights, precisions, theta = (
        torch.tensor(part if batched else part[0], dtype=torch.float64, device=model.device)
        for part in state
    )
    parameters = {name: v for name, v in named_parameters(model, theta).items() if v.shape[-1]}
    return {"precisions": precisions, "weights": weights} | parameters
