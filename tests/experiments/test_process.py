import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from pyro import poutine
from pyro.infer import Predictive
from scipy.stats import qmc

import nrd_pyro
from benchmarks.simulators import borehole
from nrd_pyro import NRDRegressor
from nrd_pyro.core.isolation import seeded
from nrd_pyro.wide.process.covariance import Inputs
from nrd_pyro.wide.process.inference import Density, scales_at
from nrd_pyro.wide.process.model import GaussianProcess


def test_the_fast_density_and_its_gradient_are_the_pyro_models():
    rng = np.random.default_rng(0)
    inputs = Inputs(
        np.eye(3).repeat([1, 2, 1], 0),
        np.eye(2)[[0, 1, 1]],
        np.eye(4)[:, [0, 3]].copy(),
        np.array([0.3, -0.2, 0.1]),
        np.array([1.0, 0.5, 1.5]),
    )
    x, y, weight = rng.normal(size=(12, 4)), rng.normal(size=12), rng.integers(1, 3, 12) * 1.0
    density = Density(inputs, x, y, weight)
    point = density.mean + 0.3 * density.sd * rng.normal(size=len(density.mean))
    point[-1] = 2.0
    sites = {
        n: torch.tensor(v, requires_grad=True)
        for n, v in scales_at(point, inputs)._asdict().items()
    }
    rows = tuple(map(torch.tensor, (x, y[:, None], weight)))
    trace = poutine.trace(poutine.condition(GaussianProcess(inputs, rows), sites)).get_trace(*rows)
    jacobian = sum(value.log().sum() for name, value in sites.items() if name != "bend")
    expected = trace.log_prob_sum() + jacobian
    slopes = torch.autograd.grad(expected, list(sites.values()))
    by_point = [
        s * (1 if n == "bend" else sites[n].detach()) for n, s in zip(sites, slopes, strict=True)
    ]
    value, gradient = density(point)
    assert value == pytest.approx(expected.item())
    assert gradient == pytest.approx(torch.cat(by_point).numpy(), rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_montgomerys_factorial(seed):
    x = pd.DataFrame([row[::-1] for row in itertools.product([-1, 1], repeat=4)], columns=[*"ABCD"])
    y = [45, 71, 48, 65, 68, 60, 80, 65, 43, 100, 45, 104, 75, 86, 70, 96]
    model = NRDRegressor(random_state=seed).fit(x, y)
    effects = model.effects()
    assert list(effects.index[effects["lower"] > 0]) == [*"ACD"]
    # C raises the rate by 28 where A is low, and lowers it by 8 where A is high.
    assert effects.direction["C"] == "both ways"
    assert effects.estimate["A"] == pytest.approx(21.6, abs=0.5)
    pairs = model.interactions()
    assert {"".join(sorted(row[:2])) for row in pairs.to_numpy()} == {"AC", "AD"}


@pytest.fixture(scope="module")
def smooth():
    x = np.random.default_rng(0).random((225, 2))
    y = 0.2 + 0.7 * x[:, 0] + 0.1 * np.sin(5 * x[:, 1])
    with pytest.MonkeyPatch.context() as patch:
        # The search would find this law, and these tests are of the Gaussian process.
        patch.setattr("nrd_pyro.fit.recipe.may_have_a_law", lambda *given: False)
        return x, y, NRDRegressor(random_state=0).fit(x[:25], y[:25])


def test_it_leads_without_noise_and_every_face_agrees(smooth, tmp_path):
    x, y, model = smooth
    mean, sd = model.predict(x, return_std=True)
    assert (mean - y)[25:].std() < 0.003 and "Gaussian process" in model.summary(details=True)
    view = model.to_pyro()
    with seeded(0):
        drawn = Predictive(view.model, view.draws)(view.x)["y"]
    assert view.network == "process" and (drawn.mean(0) - view.y).abs().max() < 0.01
    functions = (
        model.to_arviz(x[25:], y[25:], draws=200, network="wide")
        .posterior_predictive["f"]
        .to_numpy()
    )
    assert np.abs((functions.mean((0, 1)) - mean[25:]) / sd[25:]).mean() < 0.3
    assert np.median(functions.std((0, 1)) / sd[25:]) == pytest.approx(1, abs=0.35)
    model.save(tmp_path / "m.nrd", rows=True)
    assert np.array_equal(nrd_pyro.load(tmp_path / "m.nrd").predict(x), mean)


def test_units_do_not_change_an_answer(smooth):
    x, y, model = smooth
    other = NRDRegressor(random_state=0).fit(1000 * x[:25] + 5, 50 * y[:25])
    assert other.predict(1000 * x + 5) / 50 == pytest.approx(model.predict(x), abs=0.003)
    assert model.predict([[1.08, 0.3]]) > 1


def test_copied_rows_do_not_prove_that_there_is_no_noise():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 3))
    y = x[:, 0] + 0.5 * rng.normal(size=40)
    rows = np.r_[:40, :25]
    with pytest.warns(UserWarning, match="cop|repeat"):
        model = NRDRegressor(effort="quick", weight_kind="repeats", random_state=0).fit(
            x[rows], y[rows]
        )
    noise = np.median(model._fitted.predictor.components[1].component.fit.noise) ** 0.5 * y.std()
    assert noise == pytest.approx(0.5, rel=0.4)


@pytest.mark.parametrize("sample", [0, 100, 104])
def test_steep_nodes_do_not_imitate_the_noise(sample):
    rng = np.random.default_rng(sample)
    x = rng.random((150, 3))
    y = 0.4 * np.sin(2 * np.pi * x[:, 0]) + 0.05 * rng.normal(size=150)
    each_alone = Inputs(np.eye(3), np.eye(3), np.eye(3), np.zeros(4), np.ones(4))
    standard_x = (x - x.mean(0)) / x.std(0)
    density = Density(each_alone, standard_x, (y - y.mean()) / y.std(), np.ones(150))
    precision = scales_at(density.first_mode().point, each_alone).noise_precision[0]
    assert y.std() / np.sqrt(precision) == pytest.approx(0.05, rel=0.2)


def test_a_skewed_simulator_gets_a_scale_on_which_it_is_smooth():
    x = qmc.LatinHypercube(8, seed=0).random(40)
    new = np.random.default_rng(0).random((300, 8))
    model = NRDRegressor(effort="quick", random_state=0).fit(x, borehole(x))
    assert np.std(model.predict(new) - borehole(new)) < 0.03 * np.std(borehole(new))
