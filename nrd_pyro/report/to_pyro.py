"""A fit as plain Pyro: a model, its arguments, and draws at its sites."""

import uuid
from dataclasses import replace
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nrd_pyro.fit.views import View
from nrd_pyro.likelihoods.base import gamma_draws
from nrd_pyro.nrd.guide import Guide
from nrd_pyro.nrd.model import Network
from nrd_pyro.nrd.posterior import Posterior
from nrd_pyro.predict.component import Component
from nrd_pyro.predict.law import Lawful
from nrd_pyro.predict.networks import FiniteNetwork, Variational, linearised
from nrd_pyro.predict.predictor import Predictor
from nrd_pyro.predict.process import Process
from nrd_pyro.predict.sample import Sample
from nrd_pyro.wide.process.functions import FUNCTIONS_EACH
from nrd_pyro.wide.process.model import GaussianProcess


class PyroFit(NamedTuple):
    """`Predictive(model, draws)(x)` is the fit's predictive distribution, in standard units.

    `model(x, y, weight)` is what was fitted, and `weight` is None if every row counts once.
    `guide` is None unless the network is variational. `network` says in words which one this is.
    """

    model: Any
    x: Tensor
    y: Tensor
    draws: dict[str, Tensor]
    guide: Any
    weight: Tensor | None
    network: str


class LinearisedNetwork(Network):
    """A network linearised `about` some weights, which is what a joint posterior describes."""

    about: Tensor

    def function(self, weights: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        return linearised(super().function, self.about, weights, x)


def _model_of(posterior: Posterior) -> Network:
    model = posterior.model
    if posterior.family != "joint" or not model.structure.hidden:
        return model.rebuilt()
    straight = LinearisedNetwork(model.structure, model.prior, model.likelihood)
    straight.about = posterior.mean
    return straight


Rows = tuple[Tensor, Tensor, Tensor]


def _unless_ones(weight: Tensor) -> Tensor | None:
    return None if (weight == 1).all() else weight


@singledispatch
def _as_pyro(network: Component, rows: Rows, most: int, rng: np.random.Generator) -> PyroFit:
    raise TypeError(f"A {type(network).__name__} has no Pyro model.")


@_as_pyro.register
def _(network: FiniteNetwork, rows: Rows, most: int, rng: np.random.Generator) -> PyroFit:
    x, y, weight = rows
    drawn = network.functions(most, rng).draws
    draws = {"weights": drawn.weights.double(), "precisions": drawn.precisions.double()}
    draws |= {name: value.clone() for name, value in drawn.latents.items() if value.shape[1]}
    return PyroFit(network.model.rebuilt(), x, y, draws, None, _unless_ones(weight), network.name)


@_as_pyro.register
def _(network: Variational, rows: Rows, most: int, rng: np.random.Generator) -> PyroFit:
    model = _model_of(network.posterior)
    guide = Guide.starting_at(replace(network.posterior, model=model))
    guide.linearised = False
    guide.prefix = f"fit_{uuid.uuid4().hex[:8]}."
    unguided = _as_pyro.dispatch(FiniteNetwork)(network, rows, most, rng)
    return unguided._replace(model=model, guide=guide)


@_as_pyro.register
def _(network: Process, rows: Rows, most: int, rng: np.random.Generator) -> PyroFit:
    """Each draw of the precisions is repeated, once for each function that goes with it."""
    fit = network.fit
    x, y, weight = rows
    own_rows = torch.tensor(fit.x), torch.tensor(fit.y[..., None]), torch.tensor(fit.weight)
    places = np.sort(fit.numbers(most)) // FUNCTIONS_EACH
    draws = {
        name: torch.tensor(v[places]) for name, v in fit.scales._asdict().items() if v.shape[1]
    }
    model = GaussianProcess(fit.inputs, rows if fit.is_anchored else own_rows)
    return PyroFit(model, x, y, draws, None, _unless_ones(weight), network.name)


@_as_pyro.register
def _(network: Lawful, rows: Rows, most: int, rng: np.random.Generator) -> PyroFit:
    """A law reads its own columns in the user's units, and has its own scale for y."""
    law = network.law
    x, y, weight = rows
    draws = {
        "weights": torch.tensor(law.draws(most, rng)),
        "precisions": gamma_draws(torch.tensor(law.shape), torch.tensor(law.rate), most, rng),
        "noise_precision": gamma_draws(
            torch.tensor(law.noise["shape"]), torch.tensor(law.noise["rate"]), most, rng
        ),
    }
    y = law.model.standard(network.scale.inverse(y))
    return PyroFit(
        law.model, network.users_inputs(x), y, draws, law.guide, _unless_ones(weight), network.name
    )


def as_pyro(
    predictor: Predictor, sample: Sample, most_draws: int, rng: np.random.Generator
) -> PyroFit:
    """The component that leads."""
    rows = View(predictor.encoder, predictor.targets, predictor.likelihood).tensors(sample)
    fit = _as_pyro(predictor.leader, rows, most_draws, rng)
    if predictor.likelihood.conditioned:
        given = fit.y[:, -1:]
        fit.model.given = given if predictor.targets.given else given.amax(0, keepdim=True)
    return fit
