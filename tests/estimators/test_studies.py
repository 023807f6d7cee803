"""Targets and rows as real studies have them."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit

import nrd_pyro
from nrd_pyro import NRDClassifier, NRDRegressor, TableError, TableWarning
from nrd_pyro.estimators.choosing import taken_in
from nrd_pyro.fit.refitting import splits
from nrd_pyro.report.formula import formula


def study(kind, rows=300, sample=0):
    """Only `a` matters. Returns X, y, the estimator's options, `fit`'s, and the true mean."""
    rng = np.random.default_rng(sample)
    x = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["a", "b"])
    size, mean = rng.integers(5, 20, rows), np.exp(0.8 * x.a.to_numpy())
    chance = expit(np.log(mean))
    if kind == "counts":
        return x, rng.poisson(mean), {}, {}, mean
    if kind == "exposure":
        return x.assign(t=size), rng.poisson(size * mean), {"exposure": "t"}, {}, size * mean
    if kind == "trials":
        return x.assign(n=size), rng.binomial(size, chance), {"trials": "n"}, {}, size * chance
    if kind == "shares":
        return x, rng.beta(6 * chance, 6 * (1 - chance)), {"likelihood": "proportion"}, {}, chance
    if kind == "zeros":
        return x, (rng.random(rows) < chance) * rng.gamma(5, 20 * mean), {}, {}, 100 * mean * chance
    times, ends = 100 * mean * rng.weibull(2, rows), rng.uniform(20, 400, rows)
    return x, np.minimum(times, ends), {}, {"censored": times > ends}, 88.6 * mean


NAMES = {
    "counts": "counts",
    "exposure": "counts",
    "trials": "proportion",
    "shares": "proportion",
    "zeros": "positive",
    "times": "survival",
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", NAMES)
def test_each_kind_of_target_is_whole(kind, tmp_path):
    x, y, options, extras, truth = study(kind)
    model = NRDRegressor(effort="quick", random_state=0, **options).fit(x, y, **extras)
    table = model.predict_table(x)
    assert model.noise_ == NAMES[kind] and NAMES[kind] in model.summary(details=True)
    assert model.get_support(indices=True).tolist() == [0]
    assert (table["lower"] >= 0).all() and (
        table["upper"] <= x.get("n", 1 if kind == "shares" else np.inf)
    ).all()
    data = model.to_arviz(network="wide")
    draws = data.posterior_predictive["y"].to_numpy()
    assert (
        np.mean(draws < table["lower"].to_numpy())
        < 0.056
        < np.mean(draws <= table["lower"].to_numpy()) + 0.012
    )
    assert np.mean(draws > table["upper"].to_numpy()) < 0.056
    assert np.log(
        np.exp(data.log_likelihood["y"]).mean(["chain", "draw"])
    ).to_numpy() == pytest.approx(model.log_density(x, y, **extras))
    effect = model.effects().loc["a"]
    assert effect["lower"] > 0 and (
        kind == "zeros" or effect["ratio"] == pytest.approx(np.exp(0.8 * effect["step"]), rel=0.25)
    )
    assert np.median(
        formula(model._fitted, 8).values()[0] / model.best_network().predict(x)
    ) == pytest.approx(1, abs=0.02)
    model.save(tmp_path / "m")
    assert nrd_pyro.load(tmp_path / "m").predict_table(x).equals(table)
    errors = [np.median(np.abs(table["mean"] / truth - 1))]
    # One sample's chance wiggles can triple its error, so three are averaged.
    for sample in (1, 2):
        x, y, _, extras, truth = study(kind, sample=sample)
        errors.append(np.median(np.abs(model.fit(x, y, **extras).predict(x) / truth - 1)))
    assert np.mean(errors) < 0.15


def test_survival_chances_follow_the_true_curve():
    x, y, _, extras, truth = study("times")
    chances = (
        NRDRegressor(effort="quick", random_state=0)
        .fit(x, y, **extras)
        .predict_survival(x, [50, 150])
    )
    assert (
        np.abs(chances - np.exp(-((np.array([50, 150]) * 0.886 / truth[:, None]) ** 2))).mean()
        < 0.04
    )


def test_ratings_keep_their_order():
    rng, order = np.random.default_rng(0), ["low", "medium", "high"]
    x = rng.normal(size=(300, 2))
    y = pd.Categorical.from_codes(
        np.digitize(2 * x[:, 0] + rng.logistic(size=300), [-1, 1.5]), order, ordered=True
    )
    asked, found = (
        NRDClassifier(likelihood=name, effort="quick", random_state=0).fit(x, y)
        for name in ("ordinal", None)
    )
    assert asked.classes_.tolist() == order and found.classes_.tolist() == sorted(order)
    assert "low, medium, high (lowest first)" in found.summary()
    assert asked.structure_.outputs == found.structure_.outputs == 1
    expected = np.diff([0, *expit([-1, 1.5]), 1])
    assert asked.predict_proba([[0, 0]])[0] == pytest.approx(expected, abs=0.08)
    assert found.predict_proba([[0, 0]])[0] == pytest.approx(expected[[2, 0, 1]], abs=0.08)
    with pytest.raises(TableError, match="no order"):
        asked.fit(x, np.asarray(y))


@pytest.mark.parametrize(
    ("options", "extras", "y", "message"),
    [
        ({"likelihood": "counts"}, {}, [1, 2.5, 0, 4], "2.5 on row 1"),
        ({"likelihood": "positive"}, {}, [1, 2, -3, 4], "-3 on row 2"),
        ({"likelihood": "proportion"}, {}, [0.1, 0.2, 0.3, 4], "4 on row 3"),
        ({"trials": "n"}, {}, [1, 2, 9, 1], "9 on row 2"),
        ({"exposure": "a"}, {}, [1, 2, 0, 1], "exposure 'a' is 0.0 on row 0"),
        ({}, {"censored": [0, 1, 2, 0]}, [1, 2, 3, 4], "censored is 2 on row 2"),
        ({}, {"censored": [0, 1, 0, 0]}, [1, 0, 3, 4], "0 on row 1"),
        ({"groups": "site"}, {}, [1, 2, 3, 4], "no column 'site'"),
    ],
)
def test_impossible_values_are_named(options, extras, y, message):
    with pytest.raises(TableError, match=message):
        NRDRegressor(**options).fit(pd.DataFrame({"a": [0, 1, 2, 3], "n": 5}), y, **extras)


def test_a_second_mode_is_no_outlier():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(2300, 3))
    y = x[:, 0] + 10 * (rng.random(2300) < expit(2 * x[:, 1] - 2.5)) + 0.3 * rng.normal(size=2300)
    model = NRDRegressor(random_state=0).fit(x[:300], y[:300])
    assert model.score(x[300:], y[300:]) > 0.25 and not len(model.discounted_rows_)


def test_a_thin_one_sided_tail_is_no_second_mode(quick):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 3))
    y, low = x[:, 0] + 0.1 * rng.normal(size=600), rng.permutation(np.argsort(x[:, 1])[:80])[:10]
    y[low] -= 3
    model = quick(likelihood="auto").fit(x, y)
    assert set(low) <= set(model.discounted_rows_) and model.noise_.startswith("student")


def test_noise_that_rises_and_falls():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (400, 1))
    model = NRDRegressor(random_state=0).fit(
        x, x[:, 0] + (0.1 + np.exp(-2 * x[:, 0] ** 2)) * rng.normal(size=400)
    )
    assert model.predict([[-1.8], [0], [1.8]], True)[1] == pytest.approx([0.1, 1.1, 0.1], rel=0.4)


@pytest.fixture(scope="module")
def subjects():
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(25), 8)
    x = pd.DataFrame(
        {"subject": subject, "dose": rng.normal(size=200), "luck": rng.normal(size=25)[subject]}
    )
    return x, 2 * rng.normal(size=25)[subject] + x["dose"] + 0.3 * rng.normal(size=200)


def test_a_new_group_gets_a_wider_interval(subjects):
    x, y = subjects
    # Short chains leave the groups' scale about a tenth uncertain, so seeds are averaged.
    sds = []
    for seed in range(4):
        model = NRDRegressor(groups="subject", likelihood="gaussian", random_state=seed).fit(x, y)
        new = model.predict_table(x.assign(subject=99))
        assert model.get_support().tolist() == [True, True, False] and (new["far"] == "").all()
        assert model.predict_table(x)["sd"].mean() == pytest.approx(0.33, rel=0.25)
        sds.append(new["sd"].mean())
    among_subjects = (y - x["dose"]).groupby(x["subject"]).mean().std()
    # The predictive sd of a 26th subject, under flat priors on their mean and sd.
    assert np.mean(sds) == pytest.approx(among_subjects * np.sqrt(24 / 21 * 26 / 25), rel=0.15)


def test_unnamed_groups_are_noticed_and_folds_hold_out_whole_ones(subjects, quick):
    x, y = subjects
    with pytest.warns(TableWarning, match="look grouped: 'subject'"):
        quick(hidden=1).fit(x, y)
    for train, test in splits(taken_in(x, y, False, {"groups": "subject"})[0], 5, False, 0):
        assert not set(x["subject"][train]) & set(x["subject"][test])


def test_copies_are_noticed_and_share_a_fold(curve):
    x, y = np.tile(curve[0], (2, 1)), np.tile(curve[1], 2)
    with pytest.warns(TableWarning, match="60 of the 120 rows repeat"):
        NRDRegressor(hidden=0, search="none").fit(x, y)
    folds = splits(taken_in(x, y, False, {})[0], 4, False, 0)
    assert all(not set(train % 60) & set(test % 60) for train, test in folds)


def test_survey_weights_have_no_scale(curve, quick):
    weight = np.random.default_rng(0).uniform(1, 3, 60)
    small, large = (
        quick(weight_kind="survey").fit(*curve, factor * weight) for factor in (1, 1024)
    )
    assert small.elbo_ == pytest.approx(large.elbo_) and 50 < small._fitted.rows < 60
    with pytest.warns(TableWarning, match="weight_kind"):
        quick(hidden=1).fit(*curve, 1000 * weight)


def test_every_level_counts(quick):
    rng = np.random.default_rng(0)
    shop = rng.integers(100, size=800)
    x = pd.DataFrame({"shop": [f"S{at}" for at in shop]})
    y = 2 * rng.normal(size=100)[shop] + 0.3 * rng.normal(size=800)
    model = quick().fit(x, y)
    assert model.score(x, y) > 0.97 and model.best_network().score(x, y) > 0.97


@pytest.mark.parametrize("likelihood", ["counts", "positive"])
def test_a_log_link_has_no_cap_of_its_own(likelihood, quick):
    """The target grows with each input in turn, so its logarithm adds up at an unseen corner."""
    rng = np.random.default_rng(0)
    x = np.zeros((300, 4))
    x[np.arange(300), rng.integers(4, size=300)] = rng.random(300)
    y = 1 + rng.poisson(np.exp(4.5 * x.sum(1)))
    corner = np.ones((1, 4))
    model = quick(likelihood=likelihood).fit(x, y)
    for network in (model, model.best_network()):
        assert 10 * y.max() < network.predict(corner)[0] < 3 * np.exp(18)
        assert network.to_torch()(torch.tensor(corner))[0].item() == pytest.approx(
            network.predict(corner)[0]
        )


def test_a_score_that_piles_at_its_top_is_no_count(quick):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 2))
    y = 10 * np.round(8 * x[:, 0] - 2 + rng.normal(size=400)).clip(0, 10)
    model = quick(likelihood="auto").fit(x, y)
    assert model.noise_ != "counts"
    assert model.score(x, y) > 0.9
