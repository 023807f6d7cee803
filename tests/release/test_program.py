"""A program written against the first release. Only a step in CHANGELOG.md changes it."""

import numpy as np
import pyro
import pytest
import torch
from pyro.infer import SVI
from sklearn.base import clone

import nrd_pyro
from nrd_pyro import Guide, HyperPrior, Network, Newton, NRDRegressor, Prior, Structure, select


class Outgoing(Prior):
    def factors(self, weight):
        return [weight.source, {"hidden-output": "late"}.get(weight.block, weight.block)]

    def hyper_prior(self, key):
        return HyperPrior(shape=0.02, rate=0.03)


@pytest.mark.slow
def test_an_analysts_script(houses, tmp_path):
    x, y = houses
    model = NRDRegressor("nrd", 4, likelihood="auto", restarts=2, drop=["luck"], random_state=0)
    mean, sd = model.fit(x, y, np.ones(len(y))).predict(x, True)
    lower, upper = model.predict_interval(x, 0.9)
    assert (lower < mean).all() and (mean < upper).all() and (sd > 0).all()
    assert model.score(x, y) > 0.9 and np.isfinite(model.log_density(x, y)).all()
    table = model.relevance()
    assert list(table.index[table["kept"]]) == ["floor area", "age", "zone"]
    fit, weights, hyper_priors, is_bound = model.elbo_parts_
    assert is_bound and weights < 0 and hyper_priors < 0
    assert model.elbo_ < fit < model.best_network().log_density(x, y).sum()
    assert model.committee_[0].structure == model.structure_ and len(model.trials_) > 0
    assert isinstance(model.noise_, str) and model.noise_sd_ > 0 and "price" in model.formula(3)
    model.save(tmp_path / "m.nrd", rows=True)
    assert nrd_pyro.load(tmp_path / "m.nrd").predict(x) == pytest.approx(mean)
    assert model.best_network().score(x, y) > 0.9
    assert clone(model).set_params(prior=Outgoing()).fit(x, y).score(x, y) > 0.9


def test_a_pyro_users_script(tensors):
    model = Network(Structure.full(inputs=3, hidden=4), prior=Outgoing())
    guide, newton = Guide(model, "node"), Newton()
    svi = SVI(model, guide, newton, newton.loss)
    for _ in range(30):
        svi.step(*tensors)
    posterior, score, trials = select(guide.posterior(), *tensors, search="grow")
    assert posterior.structure.inputs == (0, 1) and score.is_bound and trials[0].move == "remove"
    pyro.clear_param_store()
    with torch.random.fork_rng():
        weights = Guide.starting_at(posterior)()["weights"]
    output, _ = posterior.model.function(weights, tensors[0])
    assert (output[:, 0] - tensors[1]).std() < 0.25
