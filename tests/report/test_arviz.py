"""CI runs these under ArviZ 0.23 and 1.x."""

import warnings

import arviz as az
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy.special import erf, logsumexp
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import cross_validate

from nrd_pyro import NRDRegressor, load
from nrd_pyro.fit.settings import EFFORTS

OLD = az.__version__.startswith("0.")
pytestmark = pytest.mark.filterwarnings("ignore:Estimated shape parameter")


@pytest.fixture(scope="module")
def data(house_model):
    return house_model.to_arviz(draws=2000, network="wide")


def test_draws_have_the_models_mean_interval_and_density(data, house_model, houses):
    table, found = house_model.predict_table(houses[0]), data.posterior_predictive
    assert found["f"].mean(["chain", "draw"]).to_numpy() == pytest.approx(table["mean"].to_numpy())
    inside = (found["y"] > table["lower"].to_numpy()) & (found["y"] < table["upper"].to_numpy())
    assert float(inside.mean()) == pytest.approx(0.9, abs=0.006)
    logs = data.log_likelihood["y"].to_numpy()
    density = logsumexp(logs, (0, 1)) - np.log(logs[..., 0].size)
    assert density == pytest.approx(house_model.log_density(*houses))
    assert np.array_equal(data.observed_data["y"], houses[1])


@pytest.mark.parametrize("search", ["grow", "none"])
def test_intervals_and_draws_agree_under_student_noise_in_a_gap(search, quick):
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 3, (100, 1)) * rng.choice([-1, 1], (100, 1))
    model = quick(search=search, posterior="joint", likelihood="student").fit(
        x, np.sin(2 * x[:, 0]) + 0.1 * rng.standard_t(2, 100)
    )
    draws = model.to_arviz(
        np.zeros((40, 1)), np.zeros(40), draws=2000, network="wide"
    ).posterior_predictive["y"]
    lower, upper = model.predict_interval([[0.0]])
    assert np.quantile(draws, [0.05, 0.95]) == pytest.approx(
        [*lower, *upper], abs=0.06 * (upper - lower)[0]
    )


def test_chains_are_real_and_everything_is_labelled(data, house_model, houses):
    assert data.posterior.sizes["chain"] > 2
    assert float(az.rhat(data.posterior_predictive)["f"].median()) < 1.2
    assert list(data.posterior["input"]) == ["floor area", "age", "zone", "luck"]
    assert "zone=river" in data.posterior["feature"]
    x, y = (part.set_axis([f"house {at}" for at in range(250)])[:5] for part in houses)
    assert list(house_model.to_arviz(x, y, network="wide").observed_data["row"]) == list(x.index)


def test_it_warns_when_it_has_only_some_rows(quick, curve, monkeypatch):
    for module in ("recipe", "table"):
        monkeypatch.setattr(f"nrd_pyro.fit.{module}.STORED_ROWS", 20)
    with pytest.warns(UserWarning, match="only 20 of its training rows"):
        data = quick(hidden=1).fit(*curve).to_arviz(network="wide")
    assert np.array_equal(data.observed_data["y"], curve[1][data.observed_data["row"]])


def test_the_prior_predicts_usable_numbers(quick, curve):
    data = quick(width=8).fit(*curve).to_arviz(prior=True, network="wide")
    assert 0.1 < np.median(np.abs(data.prior_predictive["y"])) < 30 and "input_weight" in data.prior


@pytest.mark.slow
def test_arviz_functions(house_model, houses, quick, tmp_path):
    data = house_model.to_arviz(draws=300, network="wide")
    poor = quick(drop=["floor area"]).fit(*houses).to_arviz(draws=300, network="wide")
    assert "input_precision[age]" in az.summary(data, kind="stats").index
    loo = az.loo(data)
    folds = cross_validate(
        house_model, *houses, cv=3, scoring=lambda m, x, y: m.log_density(x, y).sum()
    )
    elpd = loo.elpd_loo if OLD else loo.elpd
    # Leaving one row out is harder than leaving none, and easier than leaving a third.
    assert folds["test_score"].sum() - 3 < elpd < house_model.log_density(*houses).sum() - 5
    assert az.compare({"poor": poor, "good": data}).index[0] == "good"
    az.plot_forest(data)
    az.plot_ppc(data, num_pp_samples=5) if OLD else az.plot_ppc_dist(
        data, num_samples=5, var_names=["y"]
    )
    pyplot.close("all")
    data.to_netcdf(str(tmp_path / "draws.nc"))
    back = az.from_netcdf(tmp_path / "draws.nc")
    assert back.posterior["input_precision"].equals(data.posterior["input_precision"])
    assert np.array_equal(back.constant_data["x"], data.constant_data["x"], equal_nan=True)


def test_classes_and_several_outputs(flower_model, flowers, quick, curve):
    drawn = (
        flower_model.to_arviz(draws=1000, network="wide")
        .posterior_predictive["probability"]
        .mean(["chain", "draw"])
    )
    assert np.abs(drawn.to_numpy() - flower_model.predict_proba(flowers[0])).mean() < 0.02
    x, y = curve
    model = quick(likelihood="student").fit(x, np.column_stack([y, 10 * x[:, 0] - y]))
    drawn = (
        model.to_arviz(draws=1000, network="wide").posterior_predictive["f"].mean(["chain", "draw"])
    )
    assert drawn.to_numpy() == pytest.approx(model.predict(x), abs=0.05)
    for data, shape in (
        (model.to_arviz(network="wide"), (60, 2)),
        (flower_model.to_arviz(network="wide"), (150,)),
    ):
        ranks = np.asarray(az.loo_pit(data, y="y") if OLD else az.loo_pit(data, var_names="y")["y"])
        assert ranks.shape == shape and ranks.min() >= 0 and ranks.max() <= 1 + 1e-9
        az.plot_ppc(data, num_pp_samples=3) if OLD else az.plot_ppc_dist(
            data, num_samples=3, var_names=["y"]
        )
    pyplot.close("all")


@pytest.mark.slow
def test_nuts_agrees_on_a_linear_network(quick, curve):
    model = quick(hidden=0, search="none", prior="single").fit(*curve)
    chains, guide = model.sample_nuts(draws=150, warmup=80), model.to_arviz(network="wide")
    assert (
        chains.posterior.sizes["chain"] == 2 and float(az.rhat(chains)["skip_weight"].max()) < 1.1
    )
    for moment, tolerance in [("mean", {"abs": 0.015}), ("std", {"rel": 0.2})]:
        own, other = (
            getattr(d.posterior["skip_weight"], moment)(["chain", "draw"]).to_numpy()
            for d in (chains, guide)
        )
        assert own == pytest.approx(other, **tolerance)


POSTERIOR = ["input_precision", "hidden_precision", "noise_sd", "f"]


@pytest.fixture(scope="module")
def weak_and_idle():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, 2))
    y = 10 * np.tanh(2 * x[:, 0]) + 3 * rng.normal(size=50)
    return NRDRegressor(likelihood="gaussian", random_state=0).fit(x, y), x, y


@pytest.fixture(scope="module")
def default_posterior(weak_and_idle):
    """The data, and whether a warning said that the chains disagree."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        data = weak_and_idle[0].to_arviz()
    return data, any(each.category is ConvergenceWarning for each in caught)


@pytest.mark.slow
@pytest.mark.xfail(reason="x0's precision reaches 200 effective draws on about half of all seeds")
def test_the_default_posterior_passes_arviz_checks(default_posterior):
    data, warned = default_posterior
    assert not warned
    assert all(az.rhat(data)[name].max() < 1.05 for name in POSTERIOR)
    assert all(az.ess(data)[name].min() > 200 for name in POSTERIOR)


@pytest.mark.slow
def test_the_default_posterior_finds_the_truth_and_warns_of_slow_chains(default_posterior):
    data, warned = default_posterior
    r_hat, effective = az.rhat(data), az.ess(data)
    assert warned == any(
        r_hat[name].max() > 1.05 or effective[name].min() < 100 for name in POSTERIOR
    )
    assert r_hat["noise_sd"] < 1.05 and effective["noise_sd"] > 200
    assert r_hat["input_precision"][1] < 1.05 and effective["input_precision"][1] > 200
    relevant, idle = data.posterior["input_precision"].median(["chain", "draw"]).to_numpy()
    assert idle > 5 * relevant and float(data.posterior["noise_sd"].mean()) == pytest.approx(
        3, rel=0.2
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_ordered_weights_still_give_each_draws_function(little_work, weak_and_idle, tmp_path):
    model, x, y = weak_and_idle
    data = model.to_arviz(prior=True)
    assert list(data.posterior.data_vars) == list(data.prior.data_vars) == POSTERIOR
    assert (data.posterior["hidden_precision"].diff("hidden") >= 0).all()
    drawn = {name: value[2, 7].to_numpy() for name, value in data.parameters.data_vars.items()}
    z = (x - x.mean(0)) / x.std(0) @ drawn["input_weight"].T + drawn["hidden_bias"]
    f = erf(z / 2**0.5) @ drawn["output_weight"][0] + drawn["output_bias"][0]
    assert (drawn["output_weight"] >= 0).all()
    assert y.mean() + y.std() * f == pytest.approx(data.posterior["f"][2, 7].to_numpy(), abs=1e-3)
    data.to_netcdf(str(tmp_path / "draws.nc"))
    assert az.from_netcdf(tmp_path / "draws.nc").parameters["input_weight"].shape == (4, 20, 8, 2)


@pytest.fixture
def little_work(monkeypatch):
    for name, effort in EFFORTS.items():
        monkeypatch.setitem(EFFORTS, name, effort._replace(exact_work=0))
    monkeypatch.setattr("nrd_pyro.fit.exact._WARM_UP", 20)
    monkeypatch.setattr("nrd_pyro.fit.exact._FIRST_LENGTH", 20)


def test_chains_that_disagree_are_named_whatever_the_table(
    little_work, house_model, flower_model, quick, curve
):
    with pytest.warns(ConvergenceWarning, match=r"input_precision\[.*\] \(R-hat.*several modes"):
        assert list(house_model.to_arviz().posterior.data_vars) == POSTERIOR
    with pytest.warns(ConvergenceWarning):
        assert list(quick(prior="single").fit(*curve).to_arviz().posterior.data_vars) == POSTERIOR
        assert flower_model.to_arviz().posterior["f"].dims[2:] == ("row", "class")
    assert house_model.best_network().to_arviz().posterior.attrs["network"] == "variational"


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_new_rows_are_predicted_and_not_learned(little_work, weak_and_idle, tmp_path):
    model, x, y = weak_and_idle
    model.save(tmp_path / "model.nrd")
    wanted = model.to_arviz().posterior["input_precision"]
    for data in (model.to_arviz(x[:5], -y[:5]), load(tmp_path / "model.nrd").to_arviz(x, y)):
        assert data.posterior["input_precision"].equals(wanted)


@pytest.mark.parametrize(
    "index",
    [
        pd.period_range("2020", periods=60, freq="M"),
        pd.date_range("2020", periods=60, tz="Europe/London"),
        pd.interval_range(0, 60),
    ],
)
def test_rows_of_any_label_can_be_saved(index, quick, curve, tmp_path):
    model = quick().fit(pd.DataFrame(curve[0], index), curve[1])
    model.to_arviz(draws=8, network="wide").to_netcdf(str(tmp_path / "d.nc"))
    labels = az.from_netcdf(str(tmp_path / "d.nc")).observed_data["row"]
    assert labels.values.tolist() == list(map(str, index))
