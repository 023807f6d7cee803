"""Shapley values, the probability that an input matters, and what their users also need."""

import math
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import nrd_pyro
from nrd_pyro import NRDClassifier, NRDRegressor, plots
from nrd_pyro.explain.explainer import ShapleyExplainer
from nrd_pyro.explain.shapley import contributions, orders_for

QUICK = {"effort": "quick", "random_state": 0}


def enumerated(predict, row, background):
    """Exact Shapley values, from every coalition."""
    count = len(row)
    masks = np.array(list(product([False, True], repeat=count)))
    rows = np.where(masks[:, None], row, background).reshape(-1, count)
    worth = predict(rows).reshape(len(masks), -1).mean(1)
    sizes = masks.sum(1)[:, None] - masks
    weights = 1 / (count * np.vectorize(math.comb)(count - 1, sizes))
    return worth @ (np.where(masks, 1, -1) * weights)


def test_an_order_and_its_reverse_are_exact_for_pairs():
    rng = np.random.default_rng(0)
    x, background, form = rng.normal(size=(2, 8)), rng.normal(size=(3, 8)), rng.normal(size=(8, 8))

    def quadratic(rows):
        return ((rows @ form) * rows).sum(1)

    turns = orders_for(8, 3, 1, rng)
    values = contributions(lambda rows: quadratic(rows)[None], x, background, np.arange(8), turns)
    assert values[0, 1] == pytest.approx(enumerated(quadratic, x[1], background))


@pytest.fixture(scope="module")
def known():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.uniform(-1, 1, (500, 8)), columns=list("abcdefgh"))
    y = 3 * x.a + 2 * x.b**2 + 2 * x.c * x.d + 0.2 * rng.normal(size=500)
    return x, NRDRegressor(random_state=0).fit(x, y)


def test_values_match_enumeration_well_inside_their_bounds(known):
    x, model = known
    for each in (model, model.best_network()):
        result = each.explain(x[:3])
        exact = [
            enumerated(each.predict, row, result.background.to_numpy()) for row in x[:3].values
        ]
        # Against the whole table, each input's shares average zero. A few backgrounds miss that.
        explainer = ShapleyExplainer(each._fitted, 0)
        offsets = pd.Series(explainer.offsets, explainer.names).reindex(x.columns, fill_value=0)
        exact = np.array(exact) - offsets.to_numpy()
        half_widths = (result.upper - result.values).to_numpy()
        assert (np.abs(result.values - exact) <= 0.6 * half_widths + 1e-3).all(axis=None)


def test_values_match_a_known_function(known):
    x, model = known
    result = model.explain(x[:100])
    truth = 0 * x.assign(a=0.0)
    truth = truth.assign(a=3 * (x.a - x.a.mean()), b=2 * (x.b**2 - (x.b**2).mean()))
    truth = truth.assign(c=x.c * x.d, d=x.c * x.d)[:100]
    assert (result.values - truth).abs().mean().max() < 0.08
    assert ((result.lower <= truth) & (truth <= result.upper)).mean(axis=None) > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["log scale", "classes", "exposure", "ratings", "times"])
def test_they_add_up_to_the_prediction_with_or_without_rows(kind, tmp_path):
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"a": rng.normal(size=320), "zone": rng.choice(list("pqr"), 320)})
    x = x.assign(years=rng.uniform(1, 3, 320), same=1)
    signal = x.a + (x.zone == "p") + 0.3 * rng.normal(size=320)
    model, y = {
        "log scale": (NRDRegressor(**QUICK), np.exp(signal)),
        "classes": (NRDClassifier(**QUICK), rng.random(320) < expit(2 * signal)),
        "exposure": (
            NRDRegressor(exposure="years", **QUICK),
            rng.poisson(x.years * np.exp(signal)),
        ),
        "ratings": (NRDClassifier(likelihood="ordinal", **QUICK), np.digitize(signal, [0, 1])),
        "times": (NRDRegressor(likelihood="survival", **QUICK), np.exp(signal)),
    }[kind]
    model.fit(x, y).save(tmp_path / "m.nrd")
    for each in (model, nrd_pyro.load(tmp_path / "m.nrd").best_network()):
        result = each.explain(x[:9], 2 if kind == "ratings" else None)
        is_classes = isinstance(each, NRDClassifier)
        predicted = each.predict_proba(x[:9])[:, -1] if is_classes else each.predict(x[:9])
        assert (result.base + result.values.sum(axis=1)).to_numpy() == pytest.approx(predicted)
        assert list(result.values) == list(x) and not result.values["same"].any()
        assert (result.lower["a"] < result.upper["a"]).all()
        assert result.values["a"].corr(x.a[:9]) > 0.7
    assert plots.waterfall(result, 1).patches and plots.contributions(result).collections


def test_shap_gets_the_bounds(known):
    pytest.importorskip("shap")
    result = known[1].explain(known[0][:2])
    assert np.array_equal(result.to_shap()[1].upper_bounds, result.upper.iloc[1])


def test_probabilities_tell_true_inputs_from_idle_ones(known):
    model = known[1]
    chances = model.relevance().probability
    assert chances[:4].min() > 0.99 and chances[4:].max() < 0.5
    assert model.get_support(indices=True, fdr=0.05).tolist() == [0, 1, 2, 3]
    idle = 1 - chances.sort_values(ascending=False)
    count = model.get_support(fdr=0.3).sum()
    assert idle[:count].mean() <= 0.3 < idle[: count + 1].mean()
    with pytest.raises(ValueError, match="fdr must lie between"):
        model.get_support(fdr=10)


def test_stand_ins_are_a_set_and_noise_gives_nothing():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(150, 30))).add_prefix("x")
    x["twin"] = x.x0 + 0.02 * rng.normal(size=150)
    table = NRDRegressor(**QUICK).fit(x, x.x0 + x.x1 + rng.normal(size=150)).relevance()
    pair = table.loc[["x0", "twin"]]
    assert (pair.one_of == "x0, twin").all() and pair.set_probability.min() > 0.99
    assert pair.probability.between(0.1, 0.9).all() and table.one_of["x1"] == ""
    assert not NRDRegressor(**QUICK).fit(x, rng.normal(size=150)).get_support(fdr=0.1).any()


def test_quantiles_never_cross_and_rows_may_be_dicts(known):
    x, model = known
    quantiles = model.predict_quantiles(x[:20], [0.95, 0.05, 0.5, 0.5 + 1e-13])
    assert np.allclose(quantiles[:, [1, 0]].T, model.predict_interval(x[:20]))
    assert (np.diff(quantiles[:, [1, 2, 3, 0]]) >= 0).all()
    records = x[x.columns[::-1]][:2].to_dict("records")
    assert model.predict(records) == pytest.approx(model.predict(x[:2]))
    assert model.predict(records[0]) == pytest.approx(model.predict(x[:1]))


def test_class_weights_move_the_odds_by_their_ratio(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 1))
    y = np.where(rng.random(600) < expit(x[:, 0] - 2), "bad", "good")
    plain, weighted = (NRDClassifier(class_weight=w, **QUICK).fit(x, y) for w in (None, {"bad": 4}))
    odds = [np.divide(*model.predict_proba([[1.0]])[0]) for model in (plain, weighted)]
    assert odds[1] / odds[0] == pytest.approx(4, rel=0.3)
    weighted.save(tmp_path / "m.nrd")
    assert nrd_pyro.load(tmp_path / "m.nrd").class_weight == {"bad": 4}
    with pytest.raises(ValueError, match="names 'Bad'"):
        NRDClassifier(class_weight={"Bad": 4}).fit(x, y)


def test_shap_can_draw_dates_and_gaps(quick):
    shap = pytest.importorskip("shap")
    rng = np.random.default_rng(0)
    days = pd.date_range("2020", periods=60, tz="UTC")
    x = pd.DataFrame({"day": days, "count": pd.array([None, *rng.integers(9, size=59)], "Int64")})
    why = quick().fit(x, np.arange(60) + rng.normal(size=60)).explain(x[:8]).to_shap()
    assert why.data[0] == pytest.approx([2020, np.nan], abs=0.01, nan_ok=True)
    assert shap.plots.bar(why[0], show=False).patches
