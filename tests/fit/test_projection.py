"""The projected small network, its path, and the sizes that a user can ask for."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from pyro.infer import Trace_ELBO
from scipy.special import erf
from sklearn.datasets import make_friedman1

import nrd_pyro
from nrd_pyro import NRDRegressor, TableWarning, plots
from nrd_pyro.core.isolation import seeded
from nrd_pyro.fit.projection.path import Projector
from nrd_pyro.likelihoods.soft import SoftBernoulli, SoftCategorical
from nrd_pyro.likelihoods.values import Marginals


@pytest.fixture(scope="module")
def friedman():
    x, y = make_friedman1(2500, 8, noise=1.0, random_state=3)
    # A likelihood that is named keeps a law from taking the projection's place.
    model = NRDRegressor(likelihood="gaussian", random_state=0).fit(x[:500], y[:500])
    # So many new rows that their own noise hardly moves an error.
    return model, *make_friedman1(6000, 8, noise=1.0, random_state=4)


def rmse(model, x, y):
    return np.sqrt(np.mean((model.predict(x) - y) ** 2))


def test_the_default_keeps_the_evidences_inputs_in_fewer_weights(friedman):
    model, x, y = friedman
    assert model.get_support(indices=True).tolist() == [0, 1, 2, 3, 4]
    assert model.structure_.inputs == (0, 1, 2, 3, 4) and model.structure_.cut
    assert model.n_weights_ < model._fitted.evidence.structure.size
    assert rmse(model.best_network(), x, y) < 1.12 * rmse(model, x, y)
    assert re.search(
        rf"Formula +{model.n_weights_} fitted numbers, for about \d+% more", model.summary()
    )


def test_the_searched_network_stays_where_no_copy_does_as_well(monkeypatch):
    first = Projector.first

    def a_line(projector, dense):
        return first(projector, replace(dense, hidden=(), skip=True))

    monkeypatch.setattr(Projector, "first", a_line)
    x, y = make_friedman1(1300, 5, noise=1.0, random_state=3)
    model = NRDRegressor(effort="quick", random_state=0).fit(x[:300], y[:300])
    assert model.structure_.hidden and model.structure_ == model._fitted.evidence.structure
    assert rmse(model.best_network(), x[300:], y[300:]) < 2


def test_its_score_is_the_pyro_models_on_the_real_rows(friedman):
    small = friedman[0].best_network(max_weights=15)
    fit = small.to_pyro()
    with seeded(0):
        loss = Trace_ELBO(400, vectorize_particles=True, max_plate_nesting=1).loss(
            fit.model, fit.guide, fit.x, fit.y
        )
    jacobian = small._fitted.predictor.targets.log_slopes(small._fitted.sample.values).sum()
    assert jacobian - loss == pytest.approx(small.estimate_, abs=3)
    assert small.elbo_parts_.is_bound and small.elbo_ < small.estimate_ + 3


def test_the_path_foretells_the_test_error_and_intervals_include_the_loss(friedman):
    model, x, y = friedman
    path = model.path_
    assert path.weights.is_monotonic_increasing and path.extra_error.is_monotonic_decreasing
    for row in path[path.extra_error > 0.1].iloc[[0, -1]].itertuples():
        small = model.best_network(max_weights=row.weights)
        assert small.n_weights_ == row.weights and small.get_support().sum() == row.inputs
        assert rmse(small, x, y) / rmse(model, x, y) == pytest.approx(1 + row.extra_error, rel=0.2)
        lower, upper = small.predict_interval(x)
        assert np.mean((lower < y) & (y < upper)) == pytest.approx(0.9, abs=0.04)


def test_budgets(friedman):
    model = friedman[0]
    assert model.best_network(max_inputs=2).get_support().sum() <= 2
    assert model.best_network(within=1.5).n_weights_ < model.best_network(within=0.1).n_weights_
    with pytest.warns(
        TableWarning, match=r"within 1.0% .* nearest has ([1-9]|10) weights, and about"
    ):
        assert model.best_network(within=0.01, max_weights=10).n_weights_ <= 10
    with pytest.raises(ValueError, match="within must be a share"):
        model.formula(within=-1)


def test_a_saved_model_keeps_its_path(friedman, tmp_path):
    model, x, _ = friedman
    model.save(tmp_path / "m.nrd")
    loaded = nrd_pyro.load(tmp_path / "m.nrd")
    assert loaded.path_.equals(model.path_) and loaded.nodes_.equals(model.nodes_)
    small = loaded.best_network(max_weights=20)
    assert np.array_equal(small.predict(x), model.best_network(max_weights=20).predict(x))
    small.save(tmp_path / "m.nrd")
    assert nrd_pyro.load(tmp_path / "m.nrd").summary() == small.summary()


@pytest.mark.filterwarnings("error")
def test_a_plain_formula_has_a_line_for_each_node_and_only_its_weights(friedman):
    model, x, _ = friedman
    text = model.formula(plain=True, max_weights=25)
    small = model.best_network(max_weights=25)
    lines = [line for line in text.splitlines() if not line.startswith("#")]
    assert len(lines) == len(small.structure_.hidden) + 1 and "clip" not in text
    assert len(re.findall(r"(?<![\w.])\d[\d.e-]*", " ".join(lines))) == small.n_weights_
    assert "Fitted on x0 from" in text and "_held" not in model.formula()
    scope = {"erf": erf, "exp": np.exp} | {f"x{at}": column for at, column in enumerate(x.T)}
    exec(text, scope)
    assert scope["y"] == pytest.approx(small.predict(x), abs=0.05)


def test_nodes_show_why_an_input_went(friedman):
    model = friedman[0]
    inputs = model.nodes_.query("kind == 'input'")
    assert inputs.kept.tolist() == model.get_support().tolist()
    assert inputs.gamma_before[inputs.kept].min() > 0 and inputs.gamma_after[5:].isna().all()
    assert inputs.precision_before[5:].min() > 2 * inputs.precision_before[:3].max()
    assert plots.nodes(model).lines and plots.path(model).lines


@pytest.mark.parametrize(("likelihood", "outputs"), [(SoftBernoulli(), 1), (SoftCategorical(), 3)])
def test_soft_labels_have_the_gradient_of_their_value(likelihood, outputs):
    rng = np.random.default_rng(0)
    y = torch.tensor(rng.dirichlet(np.ones(3), 5).T[:outputs])
    mean = torch.tensor(rng.normal(size=(outputs, 5)), requires_grad=True)
    terms = likelihood.expectations.terms(y, Marginals(mean, 0 * y), {}, False)
    assert torch.allclose(torch.autograd.grad(terms.value.sum(), mean)[0], terms.gradient)
