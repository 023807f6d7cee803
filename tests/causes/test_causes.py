import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from pyro import poutine
from pyro.infer import TraceEnum_ELBO
from scipy.special import expit
from sklearn.base import clone

import nrd_pyro
from nrd_pyro import NRD, BeliefNetwork, BoltzmannMachine, TableError
from nrd_pyro.causes import kernels
from nrd_pyro.causes.answers import Answers
from nrd_pyro.causes.belief import Belief
from nrd_pyro.causes.boltzmann import Boltzmann
from nrd_pyro.causes.laplace import SecondOrderELBO, fit_and_gradient
from nrd_pyro.causes.layout import Layout
from nrd_pyro.causes.model import CausesGuide
from nrd_pyro.core.isolation import seeded
from nrd_pyro.nrd.diagonal import Diagonal

EVERY = np.array(list(itertools.product([0.0, 1.0], repeat=5)))
KINDS = pytest.mark.parametrize(
    ("kind", "links"), list(itertools.product([Belief, Boltzmann], [False, True]))
)


def network(kind, links, items=5):
    layout = Layout(
        items, (0, 1), tuple(range(items - 1)), Layout(items).pairs[::2] if links else ()
    )
    rng = np.random.default_rng(0)
    model = kind(layout, NRD(), torch.tensor(rng.uniform(0.3, 0.7, items)))
    return model, torch.tensor(rng.normal(size=len(layout.weights)))


def brute_force(model, weights):
    """The probability of each row of EVERY, straight from the definitions."""
    w, b, c, links = (part.numpy() for part in model.layout.split(weights))
    centred = EVERY - model.centre.numpy()
    total = 0
    for h in np.array(list(itertools.product([-0.5, 0.5], repeat=2))):
        if isinstance(model, Belief):
            chance = expit(b + h @ w + centred @ links.T)
            total += expit(2 * h * c).prod() * np.where(EVERY, chance, 1 - chance).prod(1)
        else:
            total += np.exp(
                EVERY @ b + h @ c + centred @ (h @ w) + (centred @ links * centred).sum(1)
            )
    return total if isinstance(model, Belief) else total / total.sum()


def log_probs(model, weights, rows):
    answers, which = Answers.of(rows, model.centre)
    return model.log_prob(model.layout.split(weights), answers)[which].numpy()


@KINDS
def test_probabilities_are_brute_forces_and_missing_cells_are_summed_out(kind, links):
    model, weights = network(kind, links)
    chances = brute_force(model, weights)
    assert chances.sum() == pytest.approx(1) and np.exp(
        log_probs(model, weights, EVERY)
    ) == pytest.approx(chances)
    row, fitting = np.array([[1, np.nan, 0, np.nan, 1]]), (EVERY[:, [0, 2, 4]] == [1, 0, 1]).all(1)
    assert np.exp(log_probs(model, weights, row)) == pytest.approx(chances[fitting].sum())
    inferred = model.inferred(model.layout.split(weights), Answers.of(row, model.centre)[0])
    assert inferred.items[0].numpy() == pytest.approx(
        np.average(EVERY[fitting], 0, chances[fitting])
    )
    drawn = model.sample(model.layout.split(weights), 20_000, np.random.default_rng(0)).numpy()
    assert np.bincount(
        (drawn @ 2 ** np.arange(5)[::-1]).astype(int), minlength=32
    ) / 20_000 == pytest.approx(chances, abs=0.012)


@KINDS
@pytest.mark.parametrize("gaps", [0.0, 0.2])
def test_the_fit_and_its_gradient_are_pyros_by_enumeration(kind, links, gaps):
    (model, weights), rng = network(kind, links), np.random.default_rng(1)
    rows = np.where(rng.random((60, 5)) < gaps, np.nan, EVERY[rng.integers(32, size=60)])
    answers, weights = Answers.of(rows, model.centre)[0], weights.requires_grad_()
    given = poutine.block(
        poutine.condition(model, {"weights": weights}), hide=["weights", "precisions"]
    )
    with seeded(0):
        exact = -TraceEnum_ELBO(max_plate_nesting=1).differentiable_loss(
            given, lambda _: None, answers
        )
    fit, gradient = fit_and_gradient(model, weights, answers)
    assert fit == pytest.approx(exact.item(), abs=1e-3)
    assert torch.allclose(gradient, torch.autograd.grad(exact, weights)[0], atol=1e-3)


@pytest.mark.parametrize("kind", [BeliefNetwork, BoltzmannMachine])
def test_the_second_order_elbo_is_near_pyros(kind, planted):
    found = kind(random_state=0).fit(planted)._fitted
    answers = Answers.of(found.items.codes(planted))[0]
    guide = CausesGuide(Diagonal(*found.posterior))
    with seeded(0):
        sampled = TraceEnum_ELBO(num_particles=150, max_plate_nesting=1).loss(
            found.model, guide, answers
        )
    assert SecondOrderELBO().loss(found.model, guide, answers) == pytest.approx(sampled, rel=0.003)


def test_the_compiled_sum_is_its_twin():
    parts = [
        3
        * torch.randn(rows, 40, generator=torch.Generator().manual_seed(rows))
        .double()
        .requires_grad_()
        for rows in (8, 5)
    ]
    ours, twin = kernels.normalisers(*parts), kernels.plain(*parts)
    assert torch.allclose(ours, twin)
    assert all(
        map(
            torch.allclose,
            *(torch.autograd.grad(each.square().sum(), parts) for each in (ours, twin)),
        )
    )


def test_pseudo_likelihood_and_annealing_against_enumeration():
    model, weights = network(Boltzmann, True)
    m, chances = model.layout.split(weights), brute_force(model, weights)
    assert float(model._annealed(m)) == pytest.approx(float(model.log_partition(m)), abs=0.03)
    flipped = np.arange(32)[:, None] ^ 2 ** np.arange(5)
    by_hand = np.log(chances[:, None] / (chances[:, None] + chances[flipped])).sum() / 2
    assert float(model.pseudo_fit(m, Answers.of(EVERY, model.centre)[0])) == pytest.approx(by_hand)


@pytest.fixture(scope="module")
def planted():
    """Two causes of four items each, an idle item, and gaps."""
    rng = np.random.default_rng(0)
    chances = np.where(rng.random((800, 2)) < 0.5, 0.88, 0.12).repeat(4, 1)
    answers = rng.random((800, 9)) < np.column_stack([chances, np.full(800, 0.3)])
    return (
        pd.DataFrame(np.where(answers, "yes", "no"))
        .add_prefix("q")
        .mask(rng.random((800, 9)) < 0.05)
    )


@pytest.mark.parametrize("kind", [BeliefNetwork, BoltzmannMachine])
def test_planted_causes_are_found_and_the_model_is_whole(kind, planted, tmp_path):
    model = clone(kind(random_state=0)).fit(planted)
    assert (
        model.hidden_nodes_ == 2
        and model.unreached_ == ["q8"]
        and "No cause reaches 'q8'" in model.summary()
    )
    large = model.loadings().query("estimate > 2")
    assert sorted(large.groupby("cause")["item"].sum()) == ["q0q1q2q3", "q4q5q6q7"]
    assert ((large["lower"] < 3.98) & (large["upper"] > 3.98)).mean() >= 0.75
    row = pd.DataFrame([[None, *["yes"] * 3, *["no"] * 5]], columns=planted.columns)
    assert sorted(model.transform(row)[0].round(1)) == [0, 1] and model.predict_proba(row)[
        0, 0
    ] == pytest.approx(0.88, abs=0.05)
    assert set(model.sample(50, random_state=0)["q0"]) == {"yes", "no"} and model.is_exact(planted)
    model.save(tmp_path / "m")
    for copy in (nrd_pyro.load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        assert copy.summary() == model.summary() and copy.score(planted) == model.score(planted)
    assert (
        model.to_arviz(planted, draws=5).posterior["loading"].shape == (1, 5, 2, 9)
        and model.plot().images
    )


@pytest.mark.parametrize("kind", [BeliefNetwork, BoltzmannMachine])
def test_a_chain_of_links_needs_no_cause(kind):
    flips = np.random.default_rng(0).random((1500, 6)) < [0.5, 0.25, 0.25, 0.25, 0.25, 0.5]
    model = kind(links=True, random_state=0).fit(flips.cumsum(1) % 2)
    assert model.hidden_nodes_ == 0
    assert sorted(model.edges()["first"] + model.edges()["second"]) == [
        "x0x1",
        "x1x2",
        "x2x3",
        "x3x4",
    ]
    assert model.edges()["estimate"].to_numpy() == pytest.approx(np.log(9), abs=0.35)


def test_other_columns_and_values_are_named(planted):
    with pytest.raises(TableError, match="'age' must hold two values.*Cut it in two"):
        BeliefNetwork().fit(planted.assign(age=np.arange(800) % 3))
    with pytest.raises(TableError, match="'q1' has 'maybe' on row 0"):
        BeliefNetwork(hidden=0).fit(planted).score(planted.assign(q1="maybe"))


@pytest.mark.parametrize(("no", "yes"), [("Unchecked", "Checked"), ("not done", "done")])
def test_the_label_that_denies_is_the_no(no, yes):
    rng = np.random.default_rng(0)
    cause = rng.random((150, 1)) < 0.4
    ticked = rng.random((150, 4)) < np.where(cause, 0.9, 0.1)
    items = pd.DataFrame(ticked, columns=list("abcd")).assign(a=np.where(ticked[:, 0], yes, no))
    model = BeliefNetwork(restarts=1, random_state=0).fit(items)
    assert np.sign(model.loadings()["estimate"]).nunique() == 1
    assert yes in model.summary()


def test_copied_rows_get_a_warning():
    flips = np.random.default_rng(0).random((30, 8)) < 0.5
    with pytest.warns(nrd_pyro.TableWarning, match="repeat"):
        BeliefNetwork(restarts=1, random_state=0).fit(np.tile(flips, (10, 1)))
