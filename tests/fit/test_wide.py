"""The wide network of a default fit: one graph for all priors, its effort, and its Pyro form."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from pyro.infer import MCMC, NUTS, Predictive, Trace_ELBO

from nrd_pyro import NRD, HyperPrior, Langevin, NRDClassifier, NRDRegressor, Prior, compare_priors
from nrd_pyro.core import compiling
from nrd_pyro.core.isolation import seeded
from nrd_pyro.report.summary import as_data


class BothEnds(Prior):
    """NRD, as a user would write it."""

    def factors(self, weight):
        return NRD().factors(weight)

    def hyper_prior(self, key):
        return HyperPrior(0.5, 0.5)


@pytest.fixture(scope="module")
def product():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 3))
    return x, np.sign(x[:, 0]) * x[:, 1] + 0.1 * rng.normal(size=300)


def test_every_prior_gets_the_same_graph(product, quick):
    usual, users, single = (
        quick(prior=prior).fit(*product) for prior in ("nrd", BothEnds(), "single")
    )
    assert np.array_equal(usual.predict(product[0]), users.predict(product[0]))
    graphs = [model.to_pyro().model.structure for model in (usual, single)]
    assert len({(graph.deep, graph.sigmoids, graph.curves) for graph in graphs}) == 1
    assert graphs[1].deep and graphs[1].sigmoids


def test_the_default_fit_samples_through_the_public_kernel(product, quick, monkeypatch):
    monkeypatch.setattr(Langevin, "sample", lambda self, params: self.hurry(1.0) or params)
    monkeypatch.setattr(Langevin, "warmed", 1.0)
    monkeypatch.setattr("nrd_pyro.fit.recipe.stacked", lambda wide, *others: wide)
    weights = quick(chains=1).fit(*product).to_pyro().draws["weights"]
    assert (weights == weights[0]).all()


def test_chains_draws_and_width_override_the_effort(product, quick):
    posterior = quick(chains=3, draws=30, width=5).fit(*product).to_arviz(network="wide").posterior
    assert [posterior.sizes[axis] for axis in ("chain", "draw", "hidden")] == [3, 10, 5]
    with pytest.raises(ValueError, match="chains must be a whole number"):
        quick(chains=0).fit(*product)


def test_the_summary_says_what_the_draws_are_worth(product, quick):
    model = quick(chains=2, draws=8).fit(*product)
    assert as_data(model._fitted)["effective_draws"] < 10
    assert "error bars are rough" in " ".join(model.summary().split())
    assert "independent, draws" in model.summary(details=True)


def test_the_network_grows_with_the_rows_and_uses_mini_batches(quick, wide_predicts):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(9000, 4))
    y = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + 0.3 * rng.normal(size=9000)
    short, long = (quick().fit(x[:rows], y[:rows]) for rows in (300, 8000))
    sizes = [model._fitted.predictor.network.structure.size for model in (short, long)]
    lower, upper = long.predict_interval(x[8000:])
    assert sizes[1] > 2 * sizes[0]
    assert np.std(long.predict(x[8000:]) - y[8000:]) < 0.33
    assert 0.87 < np.mean((lower < y[8000:]) & (y[8000:] < upper)) < 0.93


@pytest.mark.filterwarnings("ignore::nrd_pyro.TableWarning")
@pytest.mark.parametrize("small", [False, True])
@pytest.mark.parametrize("kind", ["real", "counts", "exposure", "classes"])
def test_to_pyro_gives_the_fits_own_predictive_distribution(kind, small):
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"a": rng.normal(size=300), "years": rng.uniform(1, 5, 300)})
    curve = np.tanh(2 * x.a)
    options = {"effort": "quick", "random_state": 0}
    model, y = {
        "real": (
            NRDRegressor(likelihood="gaussian", warp=False, **options),
            curve + rng.normal(0, 0.2, 300),
        ),
        "counts": (NRDRegressor(likelihood="counts", **options), rng.poisson(20 * np.exp(curve))),
        "exposure": (
            NRDRegressor(exposure="years", **options),
            rng.poisson(5 * x.years * np.exp(curve)),
        ),
        "classes": (NRDClassifier(**options), 3 * curve > rng.logistic(size=300)),
    }[kind]
    model.fit(x, y)
    model = model.best_network() if small else model
    fit = model.to_pyro(draws=400)
    with seeded(0):
        drawn = np.concatenate(
            [Predictive(fit.model, fit.draws, parallel=True)(fit.x)["y"] for _ in range(5)]
        )[..., 0]
        assert (fit.guide is not None) == small
        if small:
            bound = -Trace_ELBO(15_000, vectorize_particles=True, max_plate_nesting=1).loss(
                fit.model, fit.guide, fit.x, fit.y
            )
            jacobian = -300 * np.log(np.std(y)) * (kind == "real")
            assert bound + jacobian == pytest.approx(model.estimate_, abs=1.5)
    if kind == "classes":
        assert np.abs(drawn.mean(0) - model.predict_proba(x)[:, 1]).mean() < 0.025
        return
    drawn = drawn * np.std(y) + np.mean(y) if kind == "real" else drawn
    mean, sd = model.predict(x, return_std=True)
    assert np.abs((drawn.mean(0) - mean) / sd).mean() < 0.06
    assert np.mean(drawn.std(0) / sd) == pytest.approx(1, abs=0.03)


def test_nuts_runs_on_the_fits_model(product, quick):
    fit = quick(width=3).fit(*product).to_pyro()
    with seeded(0):
        mcmc = MCMC(NUTS(fit.model, max_tree_depth=2), 3, 3, disable_progbar=True)
        mcmc.run(fit.x, fit.y)
    assert set(mcmc.get_samples()) == set(fit.draws)


@pytest.mark.slow
def test_a_comparison_shares_its_choices_and_pairs_its_differences(houses):
    table = compare_priors(*houses, ["single", "nrd"], folds=2, effort="quick", n_jobs=1)
    alone = NRDRegressor("single", effort="quick", restarts=1, random_state=0).fit(*houses)
    assert table.loc["single", "elbo"] == alone.elbo_
    assert all("price" in names for names in table["log_scale"])
    assert table["difference"].iloc[0] == 0 == table["small_difference"].max()
    assert table["difference"].iloc[1] == pytest.approx(table["log_density"].diff().iloc[1])
    assert 0 < table["difference_se"].iloc[1] < table["log_density_se"].min()


@pytest.mark.parametrize(
    ("changed", "counts"), [("kernel", True), ("constants", True), ("unrelated", False)]
)
def test_the_cache_key_follows_all_that_is_compiled_in(changed, counts, tmp_path):
    sources = {
        "kernel": "from nrd_pyro.constants import SIZE\n@compiled\ndef f(): return SIZE + 1",
        "constants": "SIZE = 1",
        "unrelated": "OTHER = 1",
    }
    for folder, suffix in (("old", ""), ("new", "0")):
        (tmp_path / folder).mkdir()
        for name, source in sources.items():
            (tmp_path / folder / f"{name}.py").write_text(source + suffix * (name == changed))
    old, new = (compiling.sources_digest(tmp_path / folder) for folder in ("old", "new"))
    assert (old != new) == counts


def test_a_failed_cache_write_does_not_end_a_call(monkeypatch):
    def full_disk(*arguments):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("numba.core.caching.IndexDataCacheFile.save", full_disk)
    assert compiling.compiled(lambda value: 2 * value)(21) == 42


def test_a_fit_needs_no_compiler_and_vectors_follow_the_target():
    code = """
import numpy as np, nrd_pyro
from nrd_pyro.core import lanes
from nrd_pyro.wide import effort
from dataclasses import replace
effort.SHORT["quick"] = replace(effort.SHORT["quick"], gradients=60, draws=20, chains=1)
x = np.linspace(-1, 1, 30)[:, None]
y = np.cos(x[:, 0] * 9) / 20 + x[:, 0]
model = nrd_pyro.NRDRegressor(effort="quick", likelihood="student", random_state=0).fit(x, y)
lower, upper = model.predict_interval(x[:2])
assert model.score(x, x[:, 0]) > 0.9
assert (lower < upper).all()
assert lanes.LANES == 8
"""
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1", "NUMBA_CPU_NAME": "generic"}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
