"""From a user's module and data to a Pyro model in standard units."""

from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from nrd_pyro.likelihoods import Likelihood
from nrd_pyro.modules import units
from nrd_pyro.modules.data import Batch, Data
from nrd_pyro.modules.dissection import anatomy_of
from nrd_pyro.modules.held_back import Judge, is_better
from nrd_pyro.modules.inputs import output_of, taken
from nrd_pyro.modules.model import ModuleNetwork
from nrd_pyro.modules.targets import likelihood_for
from nrd_pyro.nrd.priors import Prior
from nrd_pyro.predict.general import observed
from nrd_pyro.tables.targets import Targets

_SURVEYED_BATCHES = 8


class Start(NamedTuple):
    """`given` is a copy of the user's module. It counts as trained if it beats a constant."""

    given: nn.Module
    model: ModuleNetwork
    targets: Targets
    link: units.Link
    is_trained: bool
    added_biases: list[str]

    def observed(self, batch: Batch) -> Batch:
        """With its targets as the likelihood reads them."""
        y = observed(self.model.likelihood, self.targets, batch.y.numpy(), np.ones(len(batch.y)))
        return Batch(batch.x, y.to(self.model.units.unit))


@torch.no_grad()
def start_from(module: nn.Module, data: Data, asked: str | Likelihood, prior: Prior) -> Start:
    batches = data.sample[:_SURVEYED_BATCHES]
    example = taken(batches[0].x, slice(2))
    anatomy = anatomy_of(module, example)
    given = anatomy.plain()
    outputs = output_of(given, batches[0].x).numel() // len(batches[0].y)
    likelihood, targets = likelihood_for(asked, data.targets, outputs)
    link, is_direct = units.link_for(anatomy, targets, example)

    judge = Judge(likelihood, targets, link, batches)
    noise = likelihood.expectations.initial(torch.ones(outputs, dtype=torch.float64))
    is_trained = is_better(judge.of_module(given, noise), judge.of_constant(data.targets), 3.0)
    if not is_trained:
        units.calibrate_norms(
            anatomy.module, lambda: [output_of(anatomy.module, x) for x, _ in batches]
        )

    seen = units.survey(anatomy, batches)
    added_biases = units.add_biases(anatomy, seen, link, is_direct)
    model = ModuleNetwork(anatomy, example, prior, likelihood, data.rows)
    units.standardise(model, seen, link, is_direct, is_trained)
    if not is_trained:
        units.calibrate_norms(
            anatomy.module, lambda: [model.function(model.weights(), x) for x, _ in batches]
        )
    return Start(given, model, targets, link, is_trained, added_biases)
