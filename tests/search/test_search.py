import numpy as np
import pytest
import torch
from sklearn.datasets import make_friedman1

from nrd_pyro import Guide, Network, Node, NRDRegressor, Structure, select
from nrd_pyro.nrd.moves.space import TableSpace
from nrd_pyro.nrd.sweep.families import expected_fit
from nrd_pyro.nrd.sweep.optimiser import Fit
from nrd_pyro.nrd.sweep.rows import Rows
from nrd_pyro.search.pruning import try_removing
from nrd_pyro.search.schedule import Pace
from nrd_pyro.search.trials import Search


def start(structure, family):
    return Guide(Network(structure), family).posterior()


def test_the_papers_procedure_keeps_a_removal_only_if_the_bound_rises(tensors):
    chosen = select(start(Structure.full(3, 4), "diagonal"), *tensors)
    assert chosen.posterior.structure.inputs == (0, 1)
    assert {trial.accepted for trial in chosen.trials} == {True, False}
    assert all(trial.accepted == (trial.after > trial.before) for trial in chosen.trials)
    assert all(len(trial.parts) == 1 and trial.prior_change == 0 for trial in chosen.trials)


def test_allowed_moves_are_an_argument(tensors):
    chosen = select(start(Structure.full(3, 4), "node"), *tensors, search="grow", prune=["inputs"])
    assert str(chosen.posterior.structure) == "2×4×1"


def test_a_rejected_removal_leaves_the_old_fit_untouched(tensors):
    search = Search(TableSpace(Rows.of(*tensors), np.random.default_rng(0)))
    fit = search.refit(Fit(start(Structure.full(3, 2), "node")), Pace(40, hold=5))
    before = fit.posterior.copied()
    assert try_removing(search, fit, [Node("input", 0)]) is fit
    assert not search.trials[-1].accepted
    for name in ("mean", "shape", "rate"):
        assert torch.equal(getattr(fit.posterior, name), getattr(before, name))
    assert fit.posterior.score(expected_fit(fit.posterior, search.space.rows)) == pytest.approx(
        fit.score
    )


def test_the_local_estimate_is_near_a_refit_on_a_linear_network(tensors):
    search = Search(TableSpace(Rows.of(*tensors), np.random.default_rng(0)))
    fit = search.refit(Fit(start(Structure.full(3, 0, skip=True), "joint")), Pace(40, 0, 1e-4))
    refit = search.refit(search.space.without(fit, [Node("input", 2)]), Pace(40))
    gain = search.space.ranking(fit).gain(Node("input", 2))
    assert gain == pytest.approx(refit.score.total - fit.score.total, abs=0.5)


def test_friedman_among_fifty(quick):
    model = quick().fit(*make_friedman1(400, 50, noise=1.0, random_state=100))
    assert model.get_support(indices=True).tolist() == [0, 1, 2, 3, 4]
    table = model.relevance()
    assert (table["nats"].dropna() > 0).equals(table["kept"][table["nats"].notna()])
    # The term 10·x3 has an sd of 10/√12.
    assert table["effect"]["x3"] == pytest.approx(10 / 12**0.5, rel=0.15)


def test_a_pure_product_among_fifty(quick):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((300, 50))
    model = quick().fit(x, x[:, 7] * x[:, 31] + 0.2 * rng.standard_normal(300))
    assert model.get_support(indices=True).tolist() == [7, 31]


@pytest.mark.parametrize("shape", [(200, 10), (40, 500)])
def test_noise_keeps_nothing(shape, quick):
    rng = np.random.default_rng(0)
    assert (
        str(quick().fit(rng.standard_normal(shape), rng.standard_normal(shape[0])).structure_)
        == "0×0×1"
    )


def test_one_starting_node_grows(quick):
    x = np.linspace(-3, 3, 200)[:, None]
    model = quick(hidden=1).fit(
        x, np.sin(3 * x[:, 0]) + np.random.default_rng(0).normal(0, 0.05, 200)
    )
    assert np.std(model.predict(x) - np.sin(3 * x[:, 0])) < 0.05


def test_single_weights_go_on_request(quick):
    x, y = make_friedman1(300, 5, noise=1.0, random_state=100)
    dense, sparse = quick().fit(x, y), quick(prune=("inputs", "hidden", "weights")).fit(x, y)
    searched = [model._fitted.evidence.structure for model in (dense, sparse)]
    assert searched[1].cut and sparse.structure_.cut and searched[1].size < searched[0].size
    assert sparse.score(x, y) > 0.94


def test_stand_ins_and_probabilities(quick, curve):
    x, y = curve
    twin = x[:, 1] + 0.3 * np.random.default_rng(1).standard_normal(60)
    idle = np.random.default_rng(2).standard_normal((60, 4))
    table = quick().fit(np.column_stack([x, twin, idle]), y).relevance()
    assert not table["kept"]["x3"] and table["stand_ins"]["x3"].startswith("x1 (0.9")
    assert table["probability"]["x0"] > 0.99 and table["probability"].iloc[4:].median() < 0.5


@pytest.mark.parametrize(("rows", "nodes", "bound"), [(25, 1, -16.2), (200, 2, 256.4)])
def test_the_papers_search_gives_its_released_figures(rows, nodes, bound):
    rng = np.random.default_rng([rows, 0])
    x = rng.random((rows, 1))
    y = 0.4 * np.sin(2 * np.pi * x[:, 0]) + rng.normal(0, 0.05, rows)
    model = NRDRegressor(hidden=5, restarts=1, search="paper", random_state=0).fit(x, y)
    assert len(model.structure_.hidden) == nodes and model.elbo_ == pytest.approx(bound, abs=0.3)
