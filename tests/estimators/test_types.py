"""A type that `fit` accepts is handled rightly afterwards, and a suggested run can be made."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import nrd_pyro
from nrd_pyro import NRDClassifier, NRDRegressor, TableWarning, prune_module

QUICK = {"effort": "quick", "random_state": 0}
LINE = {"hidden": 0, "search": "none", "random_state": 0}


def test_times_may_be_durations(curve):
    days = 50 * np.exp(curve[1])
    model = NRDRegressor(**LINE).fit(curve[0], pd.to_timedelta(days, "D"), censored=days > 120)
    chances = model.predict_survival(curve[0], pd.to_timedelta([30, 100], "D"))
    assert np.array_equal(chances, model.predict_survival(curve[0], [30, 100]))
    assert model.effects(horizon=pd.Timedelta(days=60)).attrs["horizon"] == 60


def test_classes_come_back_as_they_were_given(curve, tmp_path):
    bands = pd.qcut(pd.Series(curve[1]), 3)
    model = NRDClassifier(**LINE).fit(curve[0], bands)
    model.save(tmp_path / "m.nrd")
    for each in (model, nrd_pyro.load(tmp_path / "m.nrd")):
        assert (
            np.mean(each.predict(curve[0]) == bands.to_numpy()) == each.score(curve[0], bands) > 0.8
        )


def test_sobol_indices_follow_the_weights():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"a": np.arange(200) % 2, "b": rng.integers(0, 2, 200)})
    y = x.a + x.b + 0.05 * rng.normal(size=200)
    model = NRDRegressor(weight_kind="repeats", **LINE).fit(x, y, np.where(x.a, 1, 19))
    assert model.sensitivity().loc["a", "first"] == pytest.approx(0.0475 / 0.2975, abs=0.04)


def test_a_fit_under_inference_mode_is_the_same(curve):
    with torch.inference_mode():
        model = NRDRegressor(**QUICK).fit(*curve)
        assert "Held out" in model.summary()
    assert np.array_equal(
        model.predict(curve[0]), NRDRegressor(**QUICK).fit(*curve).predict(curve[0])
    )


class ByKeyword(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(3, 12)
        self.last = nn.Linear(12, 1)

    def forward(self, x):
        return self.last(input=self.first(input=x).tanh())


def test_a_module_in_half_precision_that_calls_layers_by_keyword(tensors):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        module = ByKeyword().half()
    with pytest.warns(TableWarning, match="float32"):
        result = prune_module(module, tensors, effort="quick", random_state=0)
    assert result.module.last.in_features < 12


def test_suggestions_keep_to_a_sum_and_their_bounds_and_differ():
    rng = np.random.default_rng(1)
    x = pd.DataFrame(rng.dirichlet([2, 2, 2], 20), columns=["flour", "sugar", "fat"])
    x["heat"] = rng.uniform(-2.9, 0.1, 20)
    model = NRDRegressor(**QUICK).fit(x, 10 * x.flour + 12 * x.flour * x.sugar + x.heat)
    with pytest.warns(TableWarning, match=r"flour \+ sugar \+ fat = 1,"):
        runs = model.suggest(4, bounds={"heat": (-2.9, 0.1), "fat": 0.2})[list(x)]
    assert runs.iloc[:, :3].sum(axis=1).to_numpy() == pytest.approx(1) and runs.heat.max() <= 0.1
    apart = np.abs(runs.to_numpy()[:, None] - runs.to_numpy()).max(2) + np.eye(4)
    assert (runs.fat == 0.2).all() and apart.min() > 0.01 * np.ptp(x, axis=0).min()
