"""SVI really drives the fit."""

import pyro
import pytest
import torch
from pyro.infer import SVI, Predictive, Trace_ELBO
from pyro.optim import Adam

from nrd_pyro import ClosedFormELBO, Guide, Network, Newton, Structure
from nrd_pyro.core.isolation import seeded


@pytest.fixture
def model():
    return Network(Structure.full(3, 2))


def newton_svi(model, guide):
    newton = Newton(hold=5)
    return SVI(model, guide, newton, newton.loss)


@pytest.mark.parametrize("family", ["diagonal", "node", "joint"])
@pytest.mark.parametrize("pair", ["exact, Newton", "exact, Adam", "sampled, Adam"])
def test_three_pairs_fit_one_model_and_guide(pair, family, model, tensors):
    guide, exact = Guide(model, family), ClosedFormELBO()
    loss = exact if pair.startswith("exact") else Trace_ELBO()
    svi = (
        newton_svi(model, guide)
        if "Newton" in pair
        else SVI(model, guide, Adam({"lr": 0.05}), loss)
    )
    before = exact.loss(model, guide, *tensors)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        for _ in range(40 if "Newton" in pair else 200):
            svi.step(*tensors)
    x, y = tensors
    fitted = model.function(guide.posterior().mean, x)[0][:, 0]
    # Predicting the mean leaves an sd of 0.9, and the best straight line 0.3.
    assert exact.loss(model, guide, *tensors) < min(before / 4, 90)
    assert (fitted - y).std() < 0.27


def test_the_store_is_the_only_state(model, tensors):
    svi = newton_svi(model, Guide(model))
    for _ in range(5):
        svi.step(*tensors)
    loss = svi.evaluate_loss(*tensors)
    assert ClosedFormELBO().loss(model, Guide(model, seed=7), *tensors) == pytest.approx(loss)
    pyro.param("weight_mean").data.mul_(0.5)
    spoilt = ClosedFormELBO().loss(model, svi.guide, *tensors)
    assert svi.step(*tensors) == pytest.approx(spoilt) and spoilt > loss + 10


def test_new_data_is_noticed(model, tensors):
    svi, (x, y) = newton_svi(model, Guide(model)), tensors
    svi.step(x, y)
    y.mul_(3)
    assert svi.evaluate_loss(x, y) == pytest.approx(ClosedFormELBO().loss(model, svi.guide, x, y))


def test_the_small_network_is_fitted_only_through_svi_step(monkeypatch, quick, curve):
    assert quick().fit(*curve).best_network().score(*curve) > 0.95
    monkeypatch.setattr(
        Newton, "__call__", lambda self, params: setattr(self.loss, "waiting", None)
    )
    assert quick().fit(*curve).best_network().score(*curve) < 0.3


def test_posterior_predictive(model, tensors):
    svi, (x, y) = newton_svi(model, Guide(model)), tensors
    for _ in range(30):
        svi.step(x, y)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        draws = Predictive(model, guide=svi.guide, num_samples=100)(x)["y"]
    assert (draws.mean(0).squeeze() - y).std() < 0.2


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: pyro.poutine.scale(model, 2.0),
        lambda model: pyro.poutine.mask(model, mask=False),
        lambda model: pyro.condition(model, {"noise_precision": torch.ones(1)}),
        lambda model: lambda x, y: (pyro.factor("extra", torch.ones(())), model(x, y)),
    ],
)
def test_refuses_a_model_that_it_cannot_see(wrap, model, tensors):
    with pytest.raises(TypeError, match="Trace_ELBO"):
        newton_svi(wrap(model), Guide(model)).step(*tensors)


def test_refuses_subsampling_and_the_wrong_loss(model, tensors):
    with (
        pyro.plate("some", 600, subsample=torch.arange(60)),
        pytest.raises(TypeError, match="cannot see"),
    ):
        ClosedFormELBO().loss(model, Guide(model), *tensors)
    with pytest.raises(TypeError, match="pair"):
        SVI(model, Guide(model), Newton(), Trace_ELBO()).step(*tensors)


def test_a_stale_store_is_named(model, tensors):
    newton_svi(model, Guide(model)).step(*tensors)
    other = Network(Structure.full(3, 4))
    with pytest.raises(ValueError, match="another network"):
        newton_svi(other, Guide(other)).step(*tensors)


@pytest.mark.parametrize(
    "name",
    ["AutoDelta", "AutoDiagonalNormal", "AutoMultivariateNormal", "AutoLowRankMultivariateNormal"],
)
def test_autoguides_fit_at_their_defaults(name, model, tensors):
    x, y = tensors
    with seeded(0):
        guide = getattr(pyro.infer.autoguide, name)(model)
        svi = SVI(model, guide, Adam({"lr": 0.03}), Trace_ELBO())
        for _ in range(300):
            svi.step(x.float(), y.float())
        draws = Predictive(model, guide=guide, num_samples=100, parallel=True)(x)["y"]
    assert (draws.mean(0)[:, 0] - y).std() < 0.35 and draws.std(0).mean() < 1


def test_the_prior_predicts_usable_numbers(model, tensors):
    with seeded(0):
        draws = Predictive(model, num_samples=400, parallel=True)(tensors[0])["y"]
    assert draws.shape == (400, 60, 1) and 0.3 < draws.abs().median() < 100


def test_a_linearised_guide_refuses_to_predict(model, tensors):
    svi = newton_svi(model, Guide(model, "joint"))
    svi.step(*tensors)
    with pytest.raises(ValueError, match="linearised"):
        Predictive(model, guide=svi.guide, num_samples=2)(tensors[0])
