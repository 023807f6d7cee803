import numpy as np
import pandas as pd
import pytest
from scipy import integrate
from sklearn.datasets import make_friedman1
from sklearn.linear_model import RidgeCV

from nrd_pyro import NRDRegressor, TableError, TableWarning, compare_priors, lagged, sunspots
from nrd_pyro.estimators import comparing
from nrd_pyro.predict.diagnostics import mixing_of, poor_mixing


def test_a_table_as_it_comes(house_model):
    text = house_model.summary(details=True)
    assert house_model.feature_names_in_[house_model.get_support()].tolist() == [
        "floor area",
        "age",
        "zone",
    ]
    for words in [
        "(an identifier): 'id'",
        "(constant): 'country'",
        "'age' is missing in 15",
        "Log scale  price",
        "it is no bound",
    ]:
        assert words in text


def test_density_moments_and_interval_agree_in_the_users_units(house_model, houses):
    row = houses[0].iloc[[3]]
    found = house_model.predict_table(row, coverage=0.8).iloc[0]
    grid = np.linspace(found["mean"] - 12 * found["sd"], found["mean"] + 12 * found["sd"], 4001)
    density = np.exp(house_model.log_density(row.iloc[[0] * len(grid)], grid))
    cumulative = integrate.cumulative_trapezoid(density, grid, initial=0)
    assert cumulative[-1] == pytest.approx(1, abs=1e-3)
    assert np.interp(found[["lower", "upper"]].tolist(), grid, cumulative) == pytest.approx(
        [0.1, 0.9], abs=1e-3
    )
    assert np.average(grid, weights=density) == pytest.approx(found["mean"], rel=1e-3)
    assert np.cov(grid, aweights=density) ** 0.5 == pytest.approx(found["sd"], rel=0.02)
    assert np.hypot(found["noise_sd"], found["function_sd"]) == pytest.approx(found["sd"])


def test_an_outlying_value_gives_a_tame_flagged_answer(house_model, houses):
    x, y = houses
    rows = x.iloc[[1, 1, 1]].assign(
        **{"floor area": [150, 1e7, 150], "zone": ["river", "river", "moon"]}
    )
    table = house_model.predict_table(rows)
    assert table["far"].tolist() == ["", "floor area", "zone"]
    assert table["mean"].iloc[1] < 3 * y.max() and table["sd"].iloc[1] > 2 * table["sd"].iloc[0]
    assert (house_model.predict_table(x)["far"] == "").all()


def test_vast_variance_on_a_log_scale_leaves_the_mean_finite(house_model, houses, monkeypatch):
    forms = type(house_model.committee_[0].model.likelihood.expectations)
    monkeypatch.setattr(
        forms, "noise_variance", lambda self, marginals, noise: 1e6 + 0 * marginals.mean
    )
    assert np.isfinite(house_model.best_network().predict(houses[0], return_std=True)).all()


def test_a_dropped_column_may_be_absent(house_model, houses):
    x = houses[0]
    with pytest.warns(TableWarning, match="lacks 'luck'.*count as missing"):
        found = house_model.predict(x.drop(columns="luck"))
    assert np.array_equal(found, house_model.predict(x.assign(luck=np.nan)))


def test_many_weak_inputs_are_not_thrown_away():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(2300, 40))
    y = 0.16 * x.sum(1) + rng.normal(size=2300)
    ours, ridge = (
        m.fit(x[:300], y[:300]) for m in (NRDRegressor(random_state=0), RidgeCV([1, 10, 30, 100]))
    )
    assert ours.score(x[300:], y[300:]) > 0.8 * ridge.score(x[300:], y[300:]) > 0.3


def test_chains_that_disagree_are_reported(house_model):
    fitted = house_model._fitted
    network = fitted.predictor.network
    weights = network.draws.weights.clone()
    weights[: len(weights) // 2] *= 0.8
    apart = fitted.predictor.alone(network.with_draws(network.draws._replace(weights=weights)))
    assert not poor_mixing(mixing_of(fitted.predictor, fitted.sample))
    assert "chains disagree" in poor_mixing(mixing_of(apart, fitted.sample))[0]


def test_columns_match_by_name(house_model, houses):
    x = houses[0]
    other = x.iloc[:, ::-1].drop(columns="id").assign(extra="?").rename(columns=str.upper)
    assert np.array_equal(house_model.predict(other), house_model.predict(x))
    with pytest.raises(TableError, match="lacks.*'age', 'zone'"):
        house_model.predict(x.drop(columns=["age", "zone"]))


def test_overrides_and_rows_without_a_target(quick):
    rng = np.random.default_rng(0)
    code, level = rng.integers(1, 5, 120), rng.normal(size=120)
    y = np.array([0, 3, -2, 4, 0.0])[code] + level + rng.normal(0, 0.1, 120)
    x = pd.DataFrame({"code": code, "level": level, "leak": y})
    x.loc[5, "level"], y[:3] = -9999, [np.nan, -9999, np.nan]
    model = quick(categorical="code", drop=["leak"], missing=-9999).fit(x, y)
    assert model.get_support().tolist() == [True, True, False] and model.structure_.widths == (4, 2)
    assert "Left out 3 of 120 rows" in model.summary()


def test_an_outlying_training_cell_is_named_and_squashes_nothing(quick, curve):
    x, y = curve[0].copy(), curve[1]
    x[9, 0] = 1e6 * np.sign(x[9, 0])
    model = quick().fit(x, y)
    assert "1e+06 on row 9" in model.summary() and model.score(x, y) > 0.97


def test_extrapolation_on_request(quick, curve):
    x = curve[0][:, :1]
    held, free = (
        quick(extrapolate=flag).fit(x, 2 * x[:, 0] + 0.01 * curve[0][:, 2])
        for flag in (False, True)
    )
    assert held.predict([[50.0]]) < 7 and free.predict([[50.0]]) == pytest.approx(100, rel=0.05)


def test_intervals_widen_in_a_gap(quick):
    rng = np.random.default_rng(100)
    x = rng.uniform(1, 3, 150) * rng.choice([-1, 1], 150)
    model = quick().fit(x[:, None], np.sin(2 * x) + rng.normal(0, 0.1, 150))
    table = model.predict_table(np.array([[0.0], [2.0]]))
    assert table["function_sd"][0] > 3 * table["function_sd"][1] and table["far"].tolist() == [
        "x0",
        "",
    ]


@pytest.mark.parametrize("noise", ["student", "auto"])
def test_outliers_are_discounted_and_named(noise, quick):
    x, y = make_friedman1(300, 7, noise=1.0, random_state=100)
    spoilt = y + 60 * (np.arange(300) % 20 == 0)
    model = quick(likelihood=noise).fit(x, spoilt)
    assert model.get_support(indices=True).tolist() == [0, 1, 2, 3, 4]
    assert (
        set(range(0, 300, 20)) <= set(model.discounted_rows_) and len(model.discounted_rows_) < 20
    )
    assert np.std(model.predict(x) - y) < 1.15


@pytest.mark.parametrize("noise", ["varying", "auto"])
def test_the_input_that_drives_the_noise_is_found(noise, quick):
    rng = np.random.default_rng(0)
    x = rng.random((400, 3))
    model = quick(likelihood=noise).fit(
        x, 3 * x[:, 0] + 0.05 * 10 ** x[:, 1] * rng.normal(size=400)
    )
    assert model.noise_ == "varying" and model.structure_.inputs == (0,)
    assert model.relevance()["noise_factor"].tolist() == pytest.approx([1, 10**0.9, 1], rel=0.25)


def test_auto_keeps_plain_noise_plain(quick, curve):
    model = quick(likelihood="auto").fit(*curve)
    assert model.noise_ == "gaussian" and model.noise_sd_ == pytest.approx(0.1, rel=0.25)


def test_several_outputs_have_their_own_noise(quick, curve):
    x, y = curve
    targets = pd.DataFrame(
        {"a": y, "b": 100 * (np.tanh(2 * x[:, 0]) + np.random.default_rng(1).normal(0, 0.4, 60))}
    )
    model = quick().fit(x, targets)
    assert model.noise_sd_ == pytest.approx([0.1, 40], rel=0.3)
    assert model.predict(x)[:, 1] == pytest.approx(model.predict_table(x)["b_mean"].to_numpy())
    assert np.array_equal(model.log_density(x, targets[["b", "a"]]), model.log_density(x, targets))


def test_weights_are_repeats(quick, curve):
    (x, y), counts, model = curve, np.arange(60) % 3, quick(weight_kind="repeats")
    assert model.fit(x, y, counts).elbo_ == model.fit(x.repeat(counts, 0), y.repeat(counts)).elbo_


def test_max_time_returns_a_usable_network(curve):
    model = NRDRegressor(max_time=1e-6, random_state=0).fit(*curve)
    assert (
        "stopped early" in model.summary()
        and model.score(*curve) > 0.5
        and np.isfinite(model.elbo_)
    )


def test_compare_priors_ranks_by_held_out_density(curve):
    table = compare_priors(
        *curve, ["single", "horseshoe"], folds=2, effort="quick", likelihood="gaussian", hidden=2
    )
    assert (
        set(table.index) == {"single", "horseshoe"} and table["log_density"].is_monotonic_decreasing
    )
    parts = table[["elbo_fit", "elbo_weights", "elbo_hyper_priors"]].sum(axis=1)
    assert parts.to_numpy() == pytest.approx(table["elbo"].to_numpy())
    assert table["error"].between(0.08, 0.35).all()


def test_a_series_is_validated_on_later_rows_only(monkeypatch):
    seen, original = [], comparing.fitted_fold

    def spy(settings, intake, split):
        seen.append((len(split[0]), split[1].min()))
        return original(settings, intake, split)

    monkeypatch.setattr(comparing, "fitted_fold", spy)
    compare_priors(
        *lagged(sunspots(), "sunspots", lags=2),
        ["nrd"],
        folds=2,
        series=True,
        hidden=0,
        search="none",
    )
    assert len(set(seen)) == 2
    assert all(first_tested == rows for rows, first_tested in seen)
