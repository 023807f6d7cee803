"""Every "sure", score and interval, on tables that once made them false."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.model_selection import cross_val_score

from nrd_pyro import NRDClassifier, NRDRegressor, TableWarning, forecast
from nrd_pyro.predict.held_out import training_rows_left_out
from nrd_pyro.tables.smoothing import Smoothing
from nrd_pyro.tables.subjects import is_lagged, subjects_of

QUICK = {"effort": "quick", "random_state": 0, "n_jobs": 1}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("kind", ["numbers", "classes", "counts", "times"])
def test_idle_rare_levels_are_not_sure(rng, kind):
    levels = ["common"] * 220 + [f"rare {n}" for n in range(40) for _ in range(1 + n % 3)]
    x = pd.DataFrame({"level": levels, "a": rng.normal(size=len(levels))})
    model, y = {
        "numbers": (NRDRegressor(**QUICK), x.a + rng.normal(size=len(x))),
        "classes": (NRDClassifier(**QUICK), rng.random(len(x)) < expit(x.a)),
        "counts": (NRDRegressor(likelihood="counts", **QUICK), rng.poisson(np.exp(x.a / 2))),
        "times": (
            NRDRegressor(likelihood="survival", **QUICK),
            np.exp(x.a / 2) * rng.weibull(1.5, len(x)),
        ),
    }[kind]
    idle = model.fit(x, y).effects().loc["level"]
    assert (idle.probability > 0.99).sum() <= 2 and idle.direction.isin(["up", "down"]).sum() <= 4
    assert idle.change.str.endswith("vs common").all() and (idle.reference_count == 220).all()
    assert sorted(set(idle["count"])) == [1, 2, 3]


def test_the_effect_is_the_populations_where_treatment_is_rare(rng):
    old = rng.random(1900) < 0.5
    x = pd.DataFrame({"t": 1 * (rng.random(1900) < np.where(old, 0.05, 0.5)), "old": 1 * old})
    y = 0.8 * x.t * old + 0.3 * rng.normal(size=1900)
    # A straight line gives the overlap's effect, 0.13, so all of the rest is the correction's.
    line = NRDRegressor(hidden=0, search="none", **QUICK).fit(x, y)
    assert line.contrast("t", 0, 1).estimate == pytest.approx(0.4, abs=0.06)
    x["t"] *= ~old
    of_the_young = line.fit(x, y).contrast("t", 0, 1)
    assert of_the_young.lower < 0 < of_the_young.upper
    assert of_the_young.share == pytest.approx(0.5, abs=0.03)


def test_inputs_that_determine_each_other_keep_their_joint_size(rng):
    colour = rng.choice(["red", "green", "blue"], 320)
    x = pd.get_dummies(colour).assign(a=rng.uniform(5, 9, 320), b=rng.normal(size=320))
    x["square"] = x.a**2
    x.loc[::10, "b"] = np.nan
    y = 2 * x.red + x.a + 3 * x.b.isna() + 0.2 * rng.normal(size=320)
    model = NRDRegressor(**QUICK).fit(x, y)
    size = model.relevance().effect
    assert size["blue"] == size["red"] == pytest.approx((2 * x.red).std(), rel=0.25)
    assert size["square"] == size["a"] == pytest.approx(x.a.std(), rel=0.25)
    assert model.feature_importances_[:3].sum() == pytest.approx(0.31, abs=0.08)
    gaps = model.effects().query("change == '(missing) vs the median'")
    assert gaps.estimate["b"] == pytest.approx(3, abs=0.2) and gaps["count"]["b"] == 32


def test_subjects_are_found_and_chance_makes_none(rng):
    subject = np.repeat(np.arange(60), 4)
    x = rng.normal(size=(60, 4))[subject]
    assert (subjects_of(x).reshape(60, 4).std(1) == 0).all() and subjects_of(x).max() > 50
    visits = np.column_stack([rng.normal(size=(60, 2))[subject], rng.normal(size=(240, 3))])
    assert (subjects_of(visits) == subject).all()
    for columns in (1, 2, 5):
        assert subjects_of(rng.normal(size=(240, columns))) is None
        assert subjects_of(rng.integers(0, 20, (240, columns)) * 1.0) is None


@pytest.mark.slow
def test_the_summary_scores_new_subjects(rng):
    x = np.repeat(rng.normal(size=(30, 4)), 4, 0)
    y = np.repeat(rng.normal(size=30), 4) + 0.1 * rng.normal(size=120)
    model = NRDRegressor(**QUICK).fit(x, y)
    assert "withheld, as a fair test needs new subjects" in model.summary()
    model.validate(folds=3)
    line = next(line for line in model.summary().splitlines() if line.startswith("Held out"))
    assert "new subjects" in line and float(line.split("R² ")[1].split(";")[0]) < 0.3


def test_a_lagged_series_is_recognised(rng):
    series = rng.normal(size=101).cumsum()[:, None]
    assert is_lagged(series[:-1], series[1:]) and is_lagged(series[:-1][::-1], series[1:][::-1])
    assert not is_lagged(series, series + rng.normal(size=(101, 1)))


def test_copies_add_no_evidence_unless_they_are_called_repeats(rng):
    x = rng.normal(size=(60, 3))
    y = x[:, 0] + rng.normal(size=60)
    once = NRDRegressor(**QUICK).fit(x, y)
    with pytest.warns(TableWarning, match="count as copies"):
        thrice = NRDRegressor(**QUICK).fit(x.repeat(3, 0), y.repeat(3))
    assert thrice.predict(x, return_std=True)[1] == pytest.approx(once.predict(x, True)[1], rel=0.1)


def test_the_small_network_is_scored_as_itself_and_only_on_request(curve, monkeypatch):
    model = NRDRegressor(**QUICK).fit(*curve)
    constant = model.best_network(max_weights=1)
    with monkeypatch.context() as patched:
        patched.setattr("nrd_pyro.fit.refitting.fitted_on", None)
        assert "withheld" in constant.summary() and "validate()" in constant.summary()
    wide, small = (each.validate(folds=2).estimate["rmse"] for each in (model, constant))
    assert wide < 0.3 and small == pytest.approx(curve[1].std(), rel=0.15)
    assert f"error {small:.3g}; " in constant.summary() and "(cross-validated" in constant.summary()


def test_censored_times_are_never_scored_as_events(rng):
    x, time = rng.normal(size=(60, 1)), rng.weibull(1.5, 60)
    model = NRDRegressor(**QUICK).fit(x, time, censored=time > 1)
    for judge in (model.score, model.validate, model.log_density):
        with pytest.raises(ValueError, match="without their censoring"):
            judge(x, time)
    with pytest.raises(ValueError, match="without their censoring"):
        cross_val_score(model, x, time, cv=2, params={"censored": time > 1}, error_score="raise")


@pytest.mark.parametrize("kind", ["line", "counts"])
def test_an_interval_holds_the_trend_past_a_limit(rng, kind):
    x = pd.DataFrame({"year": rng.uniform(0, 20, 400)})
    trend = (lambda year: 100 + 5 * year) if kind == "line" else (lambda year: np.exp(year / 6))
    y = trend(x.year) + rng.normal(size=400) if kind == "line" else rng.poisson(trend(x.year))
    model = NRDRegressor(**QUICK).fit(x, y)
    table = model.predict_table(pd.DataFrame({"year": [30, 1e9]}))
    assert table.lower[0] < trend(30) < table.upper[0] < 2.5 * trend(30)
    assert trend(20) < table["mean"][1] < table["mean"][0] < 1.1 * trend(30)
    best = model.optimum(bounds={"year": (29.0, 30.0)}).iloc[-1]
    assert best.lower < trend(29.5) < best.upper


def test_a_second_mode_counts_in_the_mean(rng):
    x = pd.DataFrame(rng.normal(size=(600, 3)), columns=list("abc"))
    y = x.a + 20 * ((x.b > 0) & (rng.random(600) < 0.12)) + 0.5 * rng.normal(size=600)
    model = NRDRegressor(random_state=0).fit(x, y)
    assert model.predict(x[x.b > 0]).mean() == pytest.approx(y[x.b > 0].mean(), abs=1)
    # No model can foretell which rows jump, so the error is about the target's own sd.
    left_out = training_rows_left_out(model._fitted.predictor, model._fitted.sample)
    assert np.std(left_out.mean[0] - y) == pytest.approx(y.std(), rel=0.2)


def test_a_level_never_seen_is_named(rng):
    x = pd.DataFrame({"smokes": rng.choice(["yes", "no"], 60)})
    model = NRDClassifier(**QUICK).fit(x, (x.smokes == "yes") ^ (rng.random(60) < 0.1))
    with pytest.warns(TableWarning, match="'smokes' has 'YES'"):
        model.predict_proba(pd.DataFrame({"smokes": ["YES"]}))


def test_smoothing_continues_a_trend_and_a_season(rng):
    steps = np.arange(72)
    truth = 0.5 * steps + 3 * np.sin(steps * np.pi / 3)
    paths = Smoothing.of((truth + 0.2 * rng.normal(size=72))[:60], 6).paths(12, 500, rng)
    assert paths.mean(0) == pytest.approx(truth[60:], abs=0.4)
    assert paths.std(0)[0] == pytest.approx(0.2, rel=0.3)


def test_forecasts_meet_no_ceiling_and_no_floor(rng):
    growth = 100 * 1.1 ** np.arange(60) * np.exp(0.01 * rng.normal(size=60))
    fall = 80 - 2 * np.arange(60) + 0.3 * rng.normal(size=60)
    for series in (growth, fall):
        last = forecast(series[:36], lags=2, steps=24, paths=200, **QUICK).table.iloc[-1]
        assert last["mean"] == pytest.approx(series[-1], rel=0.2) and last.sd > 0


def test_a_holiday_among_the_last_lags_is_bridged(rng):
    days = pd.bdate_range("2024-09-02", "2024-12-27").drop(pd.Timestamp("2024-12-25"))
    with pytest.warns(TableWarning, match="gaps"):
        result = forecast(pd.Series(rng.normal(50, 1, len(days)), days), lags=5, steps=2, **QUICK)
    assert result.table["mean"].to_numpy() == pytest.approx(50, abs=1.5)
