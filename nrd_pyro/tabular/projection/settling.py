"""From a student to a network of the real rows, whose intervals include what it lost."""

from dataclasses import replace

import numpy as np

from nrd_pyro.likelihoods import Gaussian
from nrd_pyro.nrd.model import Network
from nrd_pyro.nrd.posterior import Posterior, shared_places
from nrd_pyro.nrd.sweep.joint import settled_about_the_mean
from nrd_pyro.nrd.sweep.optimiser import Fit
from nrd_pyro.nrd.sweep.rows import Rows

_SWEEPS = 5


def on_real_rows(student: Posterior, searched: Posterior, rows: Rows, varies: bool) -> Fit:
    """The student's weights, with their covariance, biases and noise from the real rows.

    If the noise `varies`, it does so as in the searched network.
    """
    likelihood = searched.model.likelihood
    if isinstance(likelihood, Gaussian) and not varies:
        likelihood = replace(likelihood, varying=False)
    structure = replace(student.structure, spread=searched.structure.spread if varies else ())
    model = Network(structure, searched.model.prior, likelihood)
    start = student.moved(model, np.random.default_rng(0))
    here, there = shared_places(searched.structure.weights, structure.weights)
    drives_noise = there >= len(student.mean)
    start.mean[there[drives_noise]] = searched.mean[here[drives_noise]]
    start = replace(start, noise=searched.noise)
    # A copy of probabilities has the classes' shares already. A copy of outputs favours large rows.
    moves_biases = isinstance(student.model.likelihood, Gaussian)
    return Fit(*settled_about_the_mean(start, rows, _SWEEPS, moves_biases))
