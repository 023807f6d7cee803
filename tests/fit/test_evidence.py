"""`elbo_` against the evidence, by quadrature, on a network that is only a bias."""

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from scipy import stats

from nrd_pyro import HyperPrior, NRDClassifier, NRDRegressor, Single
from nrd_pyro.fit.views import fitted_view

RNG = np.random.default_rng(0)
ROWS = 150
CASES = {
    "gaussian": RNG.normal(size=ROWS),
    "student": RNG.standard_t(3, ROWS),
    "counts": RNG.negative_binomial(3, 0.4, ROWS),
    "proportion": RNG.beta(2, 5, ROWS),
    "shares with ends": RNG.normal(0.5, 0.4, ROWS).clip(0, 1),
    "positive": RNG.gamma(3, size=ROWS),
    "amounts with zeros": RNG.gamma(3, size=ROWS) * (RNG.random(ROWS) < 0.7),
    "survival": RNG.weibull(1.5, ROWS),
    "trials": RNG.binomial(10, RNG.beta(3, 5, ROWS)),
    "two classes": RNG.random(ROWS) < 0.3,
    "three classes": RNG.integers(3, size=ROWS),
    "seven ratings": RNG.binomial(6, 0.5, ROWS).tolist()[:-2] + [0, 6],
}
NAMES = {"shares with ends": "proportion", "amounts with zeros": "positive", "trials": "proportion"}


def log_evidence(fitted):
    """Quasi-random quadrature over the biases and the log parameters, about their posterior mode.

    The prior pins every weight's precision at 1.
    """
    view = fitted_view(fitted)
    likelihood = view.likelihood
    y = view.tensors(fitted.sample)[1]
    outputs = fitted.best.structure.outputs
    parameters = likelihood.parameters(outputs)

    def log_joint(points):
        bias, *logs = points.split([outputs, *(p.size for p in parameters.values())], -1)
        latents = {name: log.exp()[:, None] for name, log in zip(parameters, logs, strict=True)}
        targets, observed = likelihood.observe(bias[:, None], 0 * bias[:, None], latents, y)
        total = targets.log_prob(observed).sum(1) + dist.Normal(0, 1).log_prob(bias).sum(1)
        for parameter, log in zip(parameters.values(), logs, strict=True):
            total = total + (dist.Gamma(*parameter.prior).log_prob(log.exp()) + log).sum(1)
        return total

    logs = [value.log() for value in likelihood.expectations.latents(fitted.best.noise).values()]
    centre = torch.cat([fitted.best.mean, *logs])
    curvature = -torch.autograd.functional.hessian(lambda at: log_joint(at[None])[0], centre)
    proposal = dist.MultivariateNormal(centre, 2 * curvature.inverse())
    normal = torch.tensor(stats.norm.ppf(stats.qmc.Sobol(len(centre), seed=0).random(4096)))
    points = centre + normal @ proposal.scale_tril.T
    ratios = log_joint(points) - proposal.log_prob(points)
    return float(ratios.logsumexp(0)) - np.log(len(points)) + view.log_jacobian(fitted.sample)


@pytest.mark.filterwarnings("ignore::nrd_pyro.TableWarning")
@pytest.mark.parametrize("name", CASES)
def test_the_bound_lies_a_little_below_the_evidence(name):
    x = pd.DataFrame({"constant": np.full(ROWS, 10)})
    options = {
        "prior": Single(HyperPrior(1e7, 1e7)),
        "hidden": 0,
        "search": "none",
        "random_state": 0,
    }
    if "classes" in name or "ratings" in name:
        model = NRDClassifier(likelihood="ordinal" if "ratings" in name else None, **options)
    else:
        trials = "constant" if name == "trials" else None
        model = NRDRegressor(likelihood=NAMES.get(name, name), trials=trials, **options)
    model.fit(x, CASES[name])
    assert model.structure_.size == model.structure_.outputs
    assert -4 < model.elbo_ - log_evidence(model._fitted) < 0.01
