"""Effects where the model, or the rows that were averaged, would mislead."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from nrd_pyro import NRDRegressor, TableError, TableWarning

QUICK = {"effort": "quick", "random_state": 0}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def treated(rng, rows):
    return pd.DataFrame({"t": rng.integers(0, 2, rows), "a": rng.normal(size=rows)})


def test_a_confounder_with_gaps_makes_no_effect(rng):
    a = rng.normal(size=600)
    x = pd.DataFrame({"t": 1 * (rng.random(600) < expit(1.5 * a)), "a": a})
    x.loc[rng.random(600) < 0.3, "a"] = np.nan
    model = NRDRegressor(keep=["t", "a"], **QUICK).fit(x, 1.5 * a + rng.normal(size=600))
    effect = model.contrast("t", 0, 1)
    assert effect.lower < 0 < effect.upper and effect.rows == x.a.count()
    assert model.contrast("t", 0, 1, corrected=False).lower > 0


def test_the_effect_is_on_the_mean_though_the_noise_is_student(rng):
    x = treated(rng, 1000)
    y = x.a + x.t * (1 - 20 * (rng.random(1000) < 0.15)) + 0.3 * rng.normal(size=1000)
    effect = NRDRegressor(likelihood="student", keep=["t"], **QUICK).fit(x, y).contrast("t", 0, 1)
    assert effect.lower < -2 < effect.upper < 0


def test_a_whole_wave_goes_both_ways_and_a_plateau_does_not(rng):
    x = pd.DataFrame(rng.random((200, 2)), columns=["wave", "plateau"])
    y = np.sin(2 * np.pi * x["wave"]) - np.exp(-9 * x["plateau"]) + 0.1 * rng.normal(size=200)
    effects = NRDRegressor(**QUICK).fit(x, y).effects()
    assert effects["direction"].to_dict() == {"wave": "both ways", "plateau": "up"}


def test_an_effect_that_averages_to_nothing_goes_both_ways(rng):
    x = treated(rng, 900)
    model = NRDRegressor(**QUICK).fit(x, 2 * x.t * x.a + 0.3 * rng.normal(size=900))
    effect = model.effects(steps={"a": 0.5})
    assert effect.direction["t"] == "both ways"
    assert effect.upper["t"] - effect.lower["t"] == pytest.approx(2 * 1.96 * 2 / 30, rel=0.25)
    assert effect.estimate["a"] == pytest.approx(0.5, abs=0.08) and effect.change["a"] == "+0.5"


def test_a_slope_is_as_uncertain_as_the_subjects_own_slopes_say(rng):
    x = pd.DataFrame({"id": np.repeat(np.arange(20), 8), "t": np.tile(np.arange(8), 20)})
    slopes = 0.5 * rng.normal(size=20)
    y = rng.normal(size=20)[x.id] + slopes[x.id] * (x.t - 3.5) + 0.2 * rng.normal(size=160)
    table = NRDRegressor(groups="id", keep=["t"], **QUICK).fit(x, y).effects(steps={"t": 1})
    half_width = (table.upper["t"] - table.lower["t"]) / 2
    assert half_width == pytest.approx(2.09 * slopes.std(ddof=1) / 20**0.5, rel=0.25)
    assert table.direction["id"] == "variance" and len(table) == 2


def test_rows_count_by_their_trials():
    x = pd.DataFrame({"arm": [0, 1] * 6, "n": [50_000, 50_000] + [100, 100] * 5})
    successes = [5000, 6000] + [14, 9] * 5
    effect = NRDRegressor(trials="n", keep=["arm"], **QUICK).fit(x, successes).contrast("arm", 0, 1)
    assert effect.estimate > 0 and effect.ratio == pytest.approx(1.2, abs=0.06)


def test_rare_successes_in_very_many_trials(rng):
    x = pd.DataFrame({"a": rng.normal(size=300), "n": 10**5})
    y = rng.binomial(10**5, expit(0.5 * x.a - 10))
    assert NRDRegressor(trials="n", **QUICK).fit(x, y).predict(x).mean() == pytest.approx(
        y.mean(), 0.1
    )


def test_survival_has_its_usual_outputs(rng, tmp_path):
    x = treated(rng, 500)
    time = 10 * np.exp(0.7 * x.t.to_numpy()) * rng.weibull(1.5, 500)
    end = rng.uniform(0, 25, 500)
    y = np.rec.fromarrays([time < end, np.minimum(time, end)], names="event,time")
    model = NRDRegressor(**QUICK).fit(x, np.asarray(y))
    effect = model.contrast("t", 0, 1, horizon=10)
    assert effect.hazard_ratio_lower < np.exp(-1.5 * 0.7) < effect.hazard_ratio_upper
    restricted = np.minimum(time, 10)
    assert effect.estimate == pytest.approx(
        np.diff(pd.Series(restricted).groupby(x.t).mean())[0], abs=0.4
    )
    assert 0.55 < model.score(x, np.asarray(y)) < 0.75
    assert "concordance" in model.summary() and f"{(time < end).sum()} events" in model.summary()
    model.report(tmp_path / "page.html")
    assert "Kaplan" in (tmp_path / "page.html").read_text("utf-8")
    with pytest.raises(TableError, match="Every time is censored"):
        model.fit(x, time, censored=np.ones(500, bool))
    with pytest.warns(TableWarning, match="'died'"):
        model.fit(x[:40], time[:40], censored=pd.Series(time < end, name="died")[:40].astype(int))


def test_too_little_information_gets_honest_widths(rng):
    x, y = rng.normal(size=(508, 3)), rng.normal(size=508)
    model = NRDRegressor(random_state=0).fit(x[:8], y[:8])
    lower, upper = model.predict_interval(x[8:])
    assert np.mean(upper - lower) > 0.9 * 2 * 2.01 * y[:8].std(ddof=1)
    assert "only 8 rows" in model.summary()
    alone = pd.DataFrame({"id": np.arange(100), "a": x[:100, 0]})
    model = NRDRegressor(groups="id", width=8, **QUICK).fit(alone, alone.a + y[:100])
    assert model.predict_table(alone).noise_sd.mean() == pytest.approx(1, abs=0.25)


def test_a_stopped_fit_claims_no_nats(rng):
    x = treated(rng, 2000)
    model = NRDRegressor(max_time=1e-3, random_state=0).fit(x, 5 * x.a + rng.normal(size=2000))
    assert model.relevance().nats.isna().all()
