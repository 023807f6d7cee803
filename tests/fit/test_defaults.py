"""The default fit on the kinds of table that are hard for a sampler."""

import numpy as np
import pytest
from sklearn.datasets import make_friedman1

from nrd_pyro import NRD, HyperPrior, NRDRegressor


def fitted(x, y, **given):
    return NRDRegressor(random_state=0, n_jobs=1, **given).fit(x, y)


def error(model, x, y):
    return np.sqrt(np.mean((model.predict(x) - y) ** 2))


@pytest.mark.slow
def test_precise_data_get_a_precise_answer():
    rng = np.random.default_rng(0)
    slopes = np.array([1, 2, 3, -1, 0.5])
    x = rng.normal(size=(1000, 5))
    model = fitted(x, x @ slopes + 1e-3 * rng.normal(size=1000))
    new = rng.normal(size=(500, 5)).clip(-2.5, 2.5)
    assert error(model, new, new @ slopes) < 3e-4
    assert np.median(model.predict(new, return_std=True)[1]) < 0.003


@pytest.mark.slow
def test_one_more_row_than_the_gaussian_process_takes_changes_little():
    x = np.random.default_rng(1).random((1301, 3))
    y = np.sin(6 * x[:, 0]) * np.cos(4 * x[:, 1]) + x[:, 2] ** 2
    before, after = (error(fitted(x[:n], y[:n]), x[301:], y[301:]) for n in (300, 301))
    assert after < 2 * before < 0.01


def test_noise_is_not_fitted_on_a_wide_table():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1100, 500))
    y = rng.normal(size=1100)
    assert fitted(x[:100], y[:100]).score(x[100:], y[100:]) > -0.06


@pytest.mark.slow
def test_an_inputs_precision_says_whether_it_matters():
    model = fitted(*make_friedman1(320, 10, noise=1, random_state=0))
    precision = (
        model.to_arviz(network="wide")
        .posterior["input_precision"]
        .median(["chain", "draw"])
        .to_numpy()
    )
    assert 3 * precision[:5].max() < precision[5:10].min()


def test_the_hyper_prior_acts_on_few_rows_and_a_fit_keeps_its_settings():
    x, y = make_friedman1(40, 6, noise=1, random_state=0)
    usual = fitted(x, y, effort="quick")
    absurd = fitted(x, y, effort="quick", prior=NRD(HyperPrior(1e6, 1)))
    assert error(absurd, x, y) > 2 * error(usual, x, y)
    score = usual.validate(folds=2).loc["rmse", "estimate"]
    usual.set_params(prior=absurd.prior)
    assert usual.validate(folds=2).loc["rmse", "estimate"] == pytest.approx(score)
