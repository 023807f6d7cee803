"""A fit as plain Pyro: a model, its arguments, and draws at its sites."""

import uuid
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nrd_pyro.tabular.infinite.functions import FUNCTIONS_EACH, InfiniteFit
from nrd_pyro.tabular.infinite.model import InfiniteNetwork
from nrd_pyro.tabular.network.model import Network
from nrd_pyro.tabular.prediction.blend import Blend
from nrd_pyro.tabular.prediction.fitted import Sample
from nrd_pyro.tabular.prediction.posteriors import Variational, drawn_outputs
from nrd_pyro.tabular.prediction.predictor import Predictor
from nrd_pyro.tabular.variational.guide import Guide
from nrd_pyro.tabular.variational.posterior import Posterior
from nrd_pyro.tabular.views import View


class PyroFit(NamedTuple):
    """`Predictive(model, draws)(x)` is the fit's predictive distribution, in standard units.

    `model(x, y, weight)` is what was fitted, and `weight` is None if every row counts once.
    `guide` is None unless the network is variational. `network` says in words which one this is.
    """

    model: Any
    x: Tensor
    y: Tensor
    draws: dict[str, Tensor]
    guide: Guide | None
    weight: Tensor | None
    network: str


class LinearisedNetwork(Network):
    """A network linearised `about` some weights, which is what a joint posterior describes."""

    about: Tensor

    def function(self, weights: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        output, spread = drawn_outputs(self.structure, weights, x.to(weights), self.about)
        return output, spread


def _model_of(posterior: Posterior) -> Network:
    model = posterior.model
    if posterior.family != "joint" or not model.structure.hidden:
        return model.rebuilt()
    linearised = LinearisedNetwork(model.structure, model.prior, model.likelihood)
    linearised.about = posterior.mean
    return linearised


def _infinite(fit: InfiniteFit, rows: tuple[Tensor, Tensor, Tensor], most_draws: int) -> PyroFit:
    """Each draw of the precisions is repeated, once for each function that goes with it."""
    x, y, weight = rows
    own_rows = torch.tensor(fit.x), torch.tensor(fit.y[..., None]), torch.tensor(fit.weight)
    training = rows if fit.is_anchored else own_rows
    places = np.sort(fit.numbers(most_draws)) // FUNCTIONS_EACH
    draws = {
        name: torch.tensor(v[places]) for name, v in fit.scales._asdict().items() if v.shape[1]
    }
    model = InfiniteNetwork(fit.inputs, training)
    return PyroFit(model, x, y, draws, None, None if (weight == 1).all() else weight, "infinite")


def as_pyro(
    predictor: Predictor, sample: Sample, most_draws: int, rng: np.random.Generator
) -> PyroFit:
    network = predictor.network
    x, y, weight = View(predictor.encoder, predictor.targets, predictor.likelihood).tensors(sample)
    if isinstance(network, Blend) and network.infinite_leads:
        return _infinite(network.infinite, (x, y, weight), most_draws)
    network = network.finite if isinstance(network, Blend) else network
    drawn = network.draws(most_draws, rng)
    draws = {"weights": drawn.weights.double(), "precisions": drawn.precisions.double()}
    draws |= {name: value.clone() for name, value in drawn.latents.items() if value.shape[1]}
    guide = None
    if isinstance(network, Variational):
        model = _model_of(network.posterior)
        guide = Guide.starting_at(replace(network.posterior, model=model))
        guide.linearised = False
        guide.prefix = f"fit_{uuid.uuid4().hex[:8]}."
    else:
        model = network.model.rebuilt()
    if model.likelihood.conditioned:
        model.given = (
            y[:, -1:] if predictor.targets.given else y[:, -1:].max(0, keepdim=True).values
        )
    name = "variational" if guide else "sampled"
    return PyroFit(model, x, y, draws, guide, None if (weight == 1).all() else weight, name)
