"""No prediction, formula or export goes against a constraint."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pyro.infer import Predictive
from scipy import special, stats

from nrd_pyro import Network, NRDClassifier, NRDRegressor, Structure, TableError, TableWarning, load
from nrd_pyro.core.isolation import isolated
from nrd_pyro.wide.network import WideNetwork, WideStructure
from nrd_pyro.wide.sampling.compiled_engine import CompiledEngine
from nrd_pyro.wide.sampling.torch_engine import TorchEngine
from nrd_pyro.wide.sigmoids import Sigmoid

GRADES = pd.CategoricalDtype(["poor", "fair", "good", "fine"], ordered=True)
SIGNS = {"up": 1, "down": -1, "grade": 1}
KINDS = ["plain", "logged", "counts", "zeros", "shares", "times", "two classes", "ordinal"]
GRIDS = {
    "up": np.r_[1e-3, np.geomspace(0.05, 30, 15), 1e2, 1e4],
    "down": np.r_[-1e4, -30, np.linspace(-6, 6, 15), 30, 1e4],
    "grade": pd.Categorical(GRADES.categories, dtype=GRADES),
}


def table(kind, seed, rows=150):
    """Its true function dips against each constraint, and its noise follows the marked inputs."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["up", "down", "free"])
    grade = rng.integers(4, size=rows)
    f = (
        x["up"]
        + np.sin(3 * x["up"])
        - x["down"] * (0.5 + x["free"])
        + np.array([0, 1, 0, 2])[grade]
    )
    f = (f / 2).to_numpy()
    noise = (
        rng.normal(size=rows) * 0.2 * np.exp(-0.8 * x["up"].to_numpy() + 0.4 * x["free"].to_numpy())
    )
    x["up"] = np.exp(x["up"])
    x["grade"] = pd.Categorical.from_codes(grade, dtype=GRADES)
    x.loc[::9, "free"] = np.nan
    x.loc[1::15, "grade"] = np.nan
    y = {
        "plain": f + noise,
        "logged": np.exp(f + noise),
        "counts": rng.poisson(np.exp(f)),
        "zeros": np.exp(f + noise) * (rng.random(rows) < special.expit(f)),
        "shares": special.expit(f + noise),
        "times": np.exp(f + noise),
        "two classes": f + noise > 0.3,
        "ordinal": np.digitize(f + noise, [0, 0.8]),
    }[kind]
    return x, pd.Series(y, name="y")


def fitted(kind, seed, **more):
    x, y = table(kind, seed)
    named = {"counts": "counts", "shares": "proportion", "ordinal": "ordinal"}
    given = {"monotonic_cst": SIGNS, "effort": "quick", "likelihood": named.get(kind)} | more
    if kind in ("two classes", "ordinal"):
        return NRDClassifier(random_state=seed, **given).fit(x, y), x
    censored = np.arange(len(y)) % 4 == 0 if kind == "times" else None
    return NRDRegressor(random_state=seed, **given).fit(x, y, censored=censored), x


def mean_of(model):
    if isinstance(model, NRDRegressor):
        return model.predict
    return lambda x: model.predict_proba(x) @ np.arange(len(model.classes_))


def assert_obeys(predict, x):
    # Some rows are far out in an input that has no constraint.
    rows = x[:12].assign(free=x["free"][:12] * np.repeat([1, 1, 8], 4))
    for name, grid in GRIDS.items():
        varied = rows.loc[rows.index.repeat(len(grid))].reset_index(drop=True)
        varied[name] = grid.take(np.tile(np.arange(len(grid)), len(rows)))
        means = np.asarray(predict(varied), float).reshape(len(rows), -1)
        # Single precision rounds the wide network's outputs.
        rounding = 1e-5 * (np.abs(means[:, 1:]) + np.median(np.abs(means)))
        assert (SIGNS[name] * np.diff(means) >= -rounding).all(), name


def of_formula(model, **budget):
    def predict(x):
        scope = vars(np) | {"erf": special.erf} | {n: np.asarray(x[n]) for n in x}
        exec(model.formula(**budget), scope)
        return scope["y"] + np.zeros(len(x))

    return predict


@pytest.mark.filterwarnings("ignore::nrd_pyro.TableWarning")
@settings(max_examples=6)
@given(st.sampled_from(KINDS), st.integers(1, 100))
@example("logged", 0)
@example("zeros", 3)
@example("times", 0)
@example("ordinal", 0)
@example("shares", 0)
def test_no_slope_is_wrong(kind, seed):
    model, x = fitted(kind, seed)
    assert_obeys(mean_of(model), x)
    assert_obeys(mean_of(model.best_network()), x)
    if isinstance(model, NRDRegressor):
        assert_obeys(of_formula(model), x)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::nrd_pyro.TableWarning")
def test_it_holds_at_each_size_in_a_file_and_in_onnx(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    model, x = fitted("logged", 1, effort="normal")
    with pytest.raises(AssertionError):
        assert_obeys(fitted("logged", 1, monotonic_cst=None)[0].predict, x)
    for size in (3, 8, 20):
        assert_obeys(of_formula(model, max_weights=size), x)
        assert_obeys(model.best_network(max_weights=size).predict, x)
    model.save(tmp_path / "m.nrd")
    loaded = load(tmp_path / "m.nrd")
    assert loaded.monotonic_cst == SIGNS
    assert_obeys(loaded.predict, x)
    loaded.export(tmp_path / "m.onnx")
    session = runtime.InferenceSession(tmp_path / "m.onnx")

    def exported(rows):
        coded = rows.assign(grade=rows["grade"].cat.codes.replace(-1, 4))
        return session.run(None, {"x": coded.to_numpy(float)})[0]

    assert np.allclose(exported(x).ravel(), loaded.predict(x), rtol=1e-3)
    assert_obeys(exported, x)
    for each in (model, loaded, model.best_network()):
        effects = each.effects()
        effects = effects[~effects["change"].str.contains("missing")].filter(regex="lower|upper")
        for name in set(SIGNS) & set(effects.index):
            assert (SIGNS[name] * effects.loc[[name], ["lower", "upper"]] >= 0).all(axis=None)
    assert "up, as constrained" in model.summary()
    assert np.isfinite(model.elbo_)


def test_the_prior_is_half_normal():
    structure = Structure((1, 1), (0, 1), (0, 1), skip=True, signs=(-1, 0))
    network = Network(structure)
    with isolated():
        torch.manual_seed(0)
        draws = Predictive(network, num_samples=600)(torch.zeros(1, 2, dtype=torch.float64))
    sds = network.tying.product(draws["precisions"]).rsqrt()
    standard = (structure.masked(draws["weights"]) / sds).reshape(600, -1)
    signs = structure.weight_signs
    assert signs.tolist() == [-1, 0, 0, -1, 0, 0, 1, 1, -1, 0, 0]
    assert stats.kstest((signs * standard)[:, signs != 0].ravel(), "halfnorm").pvalue > 0.01
    assert stats.kstest(standard[:, signs == 0].ravel(), "norm").pvalue > 0.01


def test_the_compiled_sampler_follows_the_model(tensors):
    x, y = tensors
    steps = Sigmoid(0, 0.0, 0.5), Sigmoid(0, 1.0, 0.5), Sigmoid(1, 0.0, 1.0)
    plain = Structure((1, 1, 1), (0, 1, 2), (0, 1, 2, 3), skip=True, signs=(-1, 0, 1))
    model = WideNetwork(WideStructure.of(plain, deep=4, sigmoids=steps, curves=1))
    moving = np.random.default_rng(0).normal(size=(4, len(model.structure.weights)))
    moving[2:] = [[0.01], [1.0]]
    rows = x, y[:, None], torch.ones_like(y)
    compiled, by_torch = (
        engine(model, *rows).leapfrog(moving, np.zeros((0, 1, 1)), np.ones(1), 5)
        for engine in (CompiledEngine, TorchEngine)
    )
    assert np.allclose(compiled, by_torch, atol=1e-3)


def test_rows_that_contradict_a_constraint_are_named(quick, recwarn):
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"dose": rng.normal(size=200), "day": pd.date_range("2020", periods=200)})
    y = x["dose"] + np.arange(200) / 50 + rng.normal(size=200)
    quick(monotonic_cst=[1, 1]).fit(x, y)
    assert not [each for each in recwarn if "may only" in str(each.message)]
    with pytest.warns(TableWarning, match="'dose' may only lower"):
        quick(monotonic_cst=[-1, 1]).fit(x, y)


@pytest.mark.parametrize(
    ("signs", "words"),
    [
        ({"flor area": 1}, "floor area"),
        ({"zone": 1}, "'zone' have no order"),
        ({"age": 2}, "1, -1 or 0"),
        ([1, 0], "each of the 6 columns"),
    ],
)
def test_a_bad_constraint_is_refused(houses, signs, words):
    with pytest.raises(TableError, match=words):
        NRDRegressor(monotonic_cst=signs).fit(*houses)


def test_classes_without_an_order_are_refused(flowers):
    with pytest.raises(TableError, match="3 classes with no order"):
        NRDClassifier(monotonic_cst=[1, 0, 0, 0]).fit(*flowers)


def test_an_input_that_lowers_many_predictions_goes_both_ways():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(400, 2)), columns=["debt", "income"])
    y = (x["debt"] + 0.5) ** 2 - x["income"] + 0.5 * rng.normal(size=400)
    effects = NRDRegressor(random_state=0).fit(x, y).effects()
    assert effects.loc["debt", "lower"] > 0
    assert effects["direction"].to_dict() == {"debt": "both ways", "income": "down"}
