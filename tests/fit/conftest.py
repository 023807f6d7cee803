"""Every likelihood, and networks that have every kind of block."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from nrd_pyro import Bernoulli, Categorical, Gaussian, HyperPrior, Structure, Student
from nrd_pyro.likelihoods import Binomial, Counts, Ordinal, Positive, Proportion, Survival
from nrd_pyro.wide.network import WideStructure
from nrd_pyro.wide.sigmoids import Sigmoid

SHARP = HyperPrior(8.0, 4.0)
LIKELIHOODS = {
    "gaussian": (Gaussian(hyper=SHARP), 1),
    "varying": (Gaussian(True, SHARP), 2),
    "student": (Student(hyper=SHARP), 2),
    "student-varying": (Student(True, SHARP), 1),
    "bernoulli": (Bernoulli(), 1),
    "categorical": (Categorical(), 3),
    "ordinal": (Ordinal((0, 1, 2, 3)), 1),
    "counts": (Counts(), 1),
    "binomial": (Binomial(), 1),
    "proportion": (Proportion(), 1),
    "proportion with ends": (Proportion(True), 1),
    "positive": (Positive(), 1),
    "positive with zeros": (Positive(True), 2),
    "survival": (Survival(), 1),
}


@pytest.fixture(params=LIKELIHOODS)
def likelihood_and_outputs(request):
    return LIKELIHOODS[request.param]


@pytest.fixture
def simulated():
    """Targets from a model at some sites' values, rounded as the kernels read them."""

    def targets(model, sites, x):
        likelihood = model.likelihood
        given = torch.arange(len(x)).double()[:, None] % 3 + 2

        output, spread = model.function(sites["weights"], x)
        y = likelihood.observe(output, spread, sites, given)[0].sample().float().double()
        if isinstance(likelihood, Survival):
            y, given = y.clamp(max=1.0), (y[:, :1] < 1.0).double()
        if likelihood == Proportion():
            y = y.clamp(1e-30, 1 - 1e-6).float().double()
        return torch.cat([y, given], 1) if likelihood.conditioned else y

    return targets


@pytest.fixture
def every_block():
    """Rows with three rare columns, and a structure with every block and one weight cut."""

    def made(likelihood, outputs):
        sigmoids = (
            Sigmoid(0, -0.5, 0.3),
            Sigmoid(0, 0.4, 0.2),
            Sigmoid(2, 0.0, 1.0),
            Sigmoid(2, 1.0, 0.5),
        )
        structure = Structure(
            (1, 3, 1, 2), (0, 1, 2, 3), tuple(range(7)), outputs, True, linear=(3,)
        )
        structure = WideStructure.of(
            structure.without(structure.weights[1:2]),
            sigmoids=sigmoids,
            curves=2,
            ramps=2,
            deep=3,
            deeper=2,
        )
        if likelihood.has_spread:
            structure = replace(structure, spread=(0, 1), curved_noise=True)
        rng = np.random.default_rng(0)
        x = rng.normal(size=(300, 7))
        x[:, 1:4] = (rng.integers(120, size=(300, 1)) == np.arange(3)) - 0.1
        return structure, torch.tensor(x)

    return made
