"""Faults that users of similar tools have met."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyro
import pytest
import torch

import nrd_pyro
from nrd_pyro import NRDRegressor, TableError


@pytest.mark.parametrize(("factor", "origin"), [(1e-9, 0), (1e9, 0), (1.8, 32)])
def test_units_change_only_the_units(factor, origin, curve):
    x, y = curve
    other = x * [5000, 0.001, 1e-15] + [273.15, -4, 0]
    plain, scaled = (
        NRDRegressor(effort="quick", random_state=0).fit(*data)
        for data in [(x, y), (other, y * factor + origin)]
    )
    (mean, sd), (scaled_mean, scaled_sd) = plain.predict(x, True), scaled.predict(other, True)
    assert scaled.structure_ == plain.structure_
    assert (scaled_mean - origin) / factor == pytest.approx(mean, abs=1e-7)
    assert scaled_sd / factor == pytest.approx(sd, rel=1e-6)
    assert scaled.elbo_ + 60 * np.log(factor) == pytest.approx(plain.elbo_, abs=1e-5)


@pytest.mark.parametrize("case", ["constant target", "every input pruned", "no usable input"])
def test_an_empty_network_does_everything(case, curve, tmp_path):
    x = np.ones((60, 2)) if case == "no usable input" else curve[0]
    y = np.full(60, 7.0) if case == "constant target" else np.random.default_rng(5).normal(7, 1, 60)
    model = NRDRegressor(effort="quick", random_state=0).fit(x, y)
    assert not model.get_support().any() and "0×0×1" in model.summary(details=True)
    assert model.best_network().predict(x) == pytest.approx(y.mean(), abs=0.1 * y.std() + 1e-6)
    model.report(tmp_path / "page.html")
    model.save(tmp_path / "model", rows=True)
    assert np.array_equal(nrd_pyro.load(tmp_path / "model").predict(x), model.predict(x))
    model.save(tmp_path / "model")
    assert np.isfinite(nrd_pyro.load(tmp_path / "model").predict(x)).all()
    assert np.isfinite(model.to_arviz(draws=20, network="wide").posterior_predictive["y"]).all()
    assert model.formula().startswith("y = ")


@pytest.mark.parametrize("rows", [0, 1, 2])
def test_too_few_rows(rows, quick):
    with pytest.raises(TableError, match="Too few rows"):
        quick().fit(np.ones((rows, 2)), np.ones(rows))


def test_rounding_is_constant_but_a_tiny_column_stays(quick, curve):
    x, y = curve
    frame = pd.DataFrame({"rounding": np.where(y > 0, 0.3, 0.1 + 0.2), "tiny": x[:, 0] * 1e-15})
    model = quick().fit(frame, y)
    assert (
        model.get_support().tolist() == [False, True]
        and "(constant): 'rounding'" in model.summary()
    )


@pytest.mark.parametrize(
    "kind", ["column", "float32", "int64", "bool", "read-only", "list", "tensor"]
)
def test_array_types_give_the_fit_of_their_float64_copy(kind, quick, curve):
    x, y = (part.copy() for part in curve)
    if kind in ("float32", "int64", "bool"):
        x, y = (
            (4 * part).round().clip(0 if kind == "bool" else None).astype(kind) for part in (x, y)
        )
    x.flags.writeable = y.flags.writeable = kind != "read-only"
    given = {
        "column": (x, y[:, None]),
        "list": (x.tolist(), y.tolist()),
        "tensor": (torch.tensor(x), torch.tensor(y)),
    }
    plain = quick(hidden=2).fit(x.astype(float), y.astype(float))
    assert np.array_equal(
        quick(hidden=2).fit(*given.get(kind, (x, y))).predict(x), plain.predict(x)
    )


@pytest.mark.parametrize(
    "case", ["duplicate columns", "noiseless", "wide", "constants", "huge outlier"]
)
def test_hard_tables_give_finite_fits(case, curve):
    x, y = curve
    wide = np.random.default_rng(0).normal(size=(20, 200))
    x, y = {
        "duplicate columns": (x[:, [0, 0, 1, 1]], y),
        "noiseless": (x, 2 * x[:, 0] - x[:, 1]),
        "wide": (wide, wide[:, 3]),
        "constants": (np.ones((3, 2)), np.ones(3)),
        "huge outlier": (x, np.append(y[:-1], 1e30)),
    }[case]
    model = NRDRegressor(effort="quick", random_state=0).fit(x, y)
    mean, sd = model.predict(x, return_std=True)
    assert np.isfinite([*sd, model.elbo_]).all() and np.median(np.abs(mean - y)) < 0.15


def test_three_rows_give_intervals_that_hold_them(curve):
    x, y = curve[0][:3], curve[1][:3]
    model = NRDRegressor(random_state=0).fit(x, y)
    lower, upper = model.predict_interval(x)
    assert (lower < y).all() and (y < upper).all()
    assert np.ptp(y) / 2 < np.median(upper - lower) < 20 * np.ptp(y)


def test_fits_are_independent_in_turn_and_in_threads(quick, curve):
    x, y = curve

    def fit(power):
        return quick(hidden=2).fit(x, y**power)

    first = fit(1)
    before = first.predict(x)
    in_turn = [first, *map(fit, (2, 3, 4))]
    with ThreadPoolExecutor(4) as pool:
        threaded = list(pool.map(fit, (1, 2, 3, 4)))
    assert np.array_equal(first.predict(x), before)
    assert [model.elbo_ for model in threaded] == [model.elbo_ for model in in_turn]


def test_global_state_is_left_alone(curve):
    pyro.param("weight_mean", torch.ones(2))

    def state():
        seeds = (
            torch.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(),
            np.random.get_state()[2],
            random.getstate(),
        )
        store = {name: value.tolist() for name, value in pyro.get_param_store().items()}
        return seeds, store, torch.get_default_dtype(), torch.get_num_threads()

    torch.set_num_threads(2)
    try:
        before = state()
        model = NRDRegressor(hidden=2, effort="quick").fit(*curve)
        model.to_arviz(draws=5, network="wide")
        model.sample_nuts(draws=3, warmup=3, chains=1)
        assert state() == before
    finally:
        torch.set_num_threads(1)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([[1.0], [np.inf], [2], [3]], [1, 2, 3, 4], "'x0' has inf on row 1"),
        ([[1.0], [2], [3], [4]], [1, 2, -np.inf, 4], "'y' has -inf on row 2"),
        ([[1.0], [2], [3], [4]], [1, 2, "oops", 4], "row 2 has the text 'oops'"),
        ([[1.0], [2], [3], [4]], [1, 2, 3], "4 rows, but y has 3"),
        ([1.0, 2, 3, 4], [1, 2, 3, 4], "Reshape"),
        (np.zeros((3, 10_001)), [1, 2, 3], "limit is 10,000"),
        (
            pd.DataFrame({"code": [f"c{n % 1001}" for n in range(4004)]}),
            np.arange(4004),
            "limit is 1,000",
        ),
    ],
)
def test_bad_input_is_named(x, y, message, quick):
    with pytest.raises(TableError, match=message):
        quick().fit(x, y)


@pytest.mark.parametrize(
    "given",
    [
        {"prior": "flat"},
        {"hidden": -1},
        {"likelihood": "pink"},
        {"search": "all"},
        {"effort": "heroic"},
        {"weight_kind": "heavy"},
        {"prune": ["rows"]},
        {"max_time": 0},
        {"device": "abacus"},
    ],
)
def test_bad_parameters_are_named(given, quick, curve):
    with pytest.raises(ValueError, match=next(iter(given))):
        quick(**given).fit(*curve)
