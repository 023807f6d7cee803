"""CI runs these under ArviZ 0.23 and 1.x."""

import arviz as az
import numpy as np
import pytest
from matplotlib import pyplot
from scipy.special import logsumexp

OLD = az.__version__.startswith("0.")
pytestmark = pytest.mark.filterwarnings("ignore:Estimated shape parameter")


@pytest.fixture(scope="module")
def data(house_model):
    return house_model.to_arviz(draws=2000)


def test_draws_have_the_models_mean_spread_and_density(data, house_model, houses):
    (mean, sd), draws = (
        house_model.predict(houses[0], True),
        data.posterior_predictive["y"].to_numpy()[0],
    )
    assert np.abs((draws.mean(0) - mean) / sd).max() < 0.1
    assert draws.std(0) == pytest.approx(sd, rel=0.1)
    density = logsumexp(data.log_likelihood["y"].to_numpy()[0], 0) - np.log(2000)
    assert np.abs(density - house_model.log_density(*houses)).mean() < 0.03
    assert np.array_equal(data.observed_data["y"], houses[1])


def test_mean_field_draws_too(quick, curve):
    model = quick(posterior="node", noise="varying").fit(*curve)
    (mean, sd), draws = (
        model.predict(curve[0], True),
        model.to_arviz(draws=3000).posterior_predictive["y"].to_numpy()[0],
    )
    assert np.abs((draws.mean(0) - mean) / sd).max() < 0.1 and draws.std(0) == pytest.approx(
        sd, rel=0.08
    )


def test_inputs_are_labelled_and_nodes_are_the_best_networks(data, house_model):
    assert list(data.posterior["input"]) == ["floor area", "age", "zone"]
    assert "zone=river" in data.posterior["feature"]
    weights = house_model.committee_[0].layers.output[:, -1].numpy()
    assert data.posterior["output_bias"].mean(["chain", "draw"]).to_numpy() == pytest.approx(
        weights, abs=0.05
    )


def test_arviz_functions(house_model, houses, quick, tmp_path):
    data, poor = (
        house_model.to_arviz(draws=300),
        quick(drop=["floor area"]).fit(*houses).to_arviz(draws=300),
    )
    assert "input_precision[age]" in az.summary(data, kind="stats").index
    loo = az.loo(data)
    assert (loo.elpd_loo if OLD else loo.elpd) == pytest.approx(
        house_model.log_density(*houses).sum(), abs=30
    )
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
        flower_model.to_arviz(draws=1000)
        .posterior_predictive["probability"]
        .mean(["chain", "draw"])
    )
    assert np.abs(drawn.to_numpy() - flower_model.predict_proba(flowers[0])).mean() < 0.02
    x, y = curve
    model = quick(noise="student").fit(x, np.column_stack([y, 10 * x[:, 0] - y]))
    drawn = model.to_arviz(draws=1000).posterior_predictive["f"].mean(["chain", "draw"])
    assert drawn.to_numpy() == pytest.approx(model.predict(x), abs=0.05)


def test_nuts_agrees_on_a_linear_network(quick, curve):
    model = quick(hidden=0, search="none", prior="single").fit(*curve)
    chains, guide = model.sample_nuts(draws=150, warmup=80), model.to_arviz()
    assert (
        chains.posterior.sizes["chain"] == 2 and float(az.rhat(chains)["skip_weight"].max()) < 1.1
    )
    for moment, tolerance in [("mean", {"abs": 0.015}), ("std", {"rel": 0.2})]:
        own, other = (
            getattr(d.posterior["skip_weight"], moment)(["chain", "draw"]).to_numpy()
            for d in (chains, guide)
        )
        assert own == pytest.approx(other, **tolerance)
