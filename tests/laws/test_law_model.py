"""The compiled least squares and the law's posterior, held to the Pyro model."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pyro.infer import Trace_ELBO

from nrd_pyro import NRD
from nrd_pyro.core.isolation import isolated
from nrd_pyro.laws.posterior import _linearised, law_of
from nrd_pyro.laws.sheet import Sheet
from nrd_pyro.laws.tree import COS, EXP, LOG, ONE, SIN, SUM, Factor, Term, node, tidied

RNG = np.random.default_rng(0)
X = RNG.uniform(1, 3, (2, 150))
A, B = Factor(0), Factor(1)
TREES = {
    "power": node(SUM, Term(1.0, (Factor(0, 1.3, True), Factor(1, -1.0)))),
    "ratio": node(SUM, Term(2.0, (A, Factor(node(SUM, ONE, Term(0.7, (B,))), -1.0)))),
    "decay": node(SUM, Term(0.5), Term(2.0, (Factor(node(EXP, Term(-1.5, (A, B)))),))),
    "logarithm": node(SUM, Term(1.0, (B, Factor(node(LOG, Term(4.0, (A,))))))),
    "waves": node(
        SUM,
        Term(3.0),
        Term(1.0, (Factor(node(SIN, Term(3.0, (A,)))),)),
        Term(1.0, (Factor(node(COS, Term(4.0, (B,)))),)),
    ),
}


def values_of(tree):
    sheet = Sheet(X, np.ones(150) + X[0], np.ones(150))
    return sheet.linearised(tree, 0).f


def law_and_sheet(tree, noise):
    y = values_of(tree) * np.exp(0.01 * np.random.default_rng(1).normal(size=150))
    sheet = Sheet(X, y, np.ones(150))
    return law_of(sheet.fitted(tree, noise, 100), sheet, NRD()), sheet, y


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize("name", TREES)
def test_the_kernel_has_the_models_residuals_and_slopes(name, noise):
    law, sheet, y = law_and_sheet(TREES[name], noise)
    model = law.model

    def linked(weights):
        return model.linked(model.function(weights, torch.tensor(X.T)))

    mean = torch.tensor(law.mean)
    residuals, slopes = _linearised(model, sheet, noise, law.mean)
    assert np.allclose(residuals, model.standard(torch.tensor(y)) - linked(mean), atol=1e-8)
    assert np.allclose(slopes.T, torch.autograd.functional.jacobian(linked, mean), atol=1e-7)


@pytest.mark.parametrize(("name", "noise"), [("power", 1), ("ratio", 0), ("decay", 1)])
def test_the_objective_is_pyros_elbo(name, noise):
    law, _, y = law_and_sheet(TREES[name], noise)
    elbo = Trace_ELBO(num_particles=4000, vectorize_particles=True, max_plate_nesting=1)
    with isolated():
        torch.manual_seed(0)
        loss = elbo.loss(
            law.model, law.guide, torch.tensor(X.T), law.model.standard(torch.tensor(y))
        )
    assert -loss == pytest.approx(law.objective, abs=0.7)


constants = st.floats(0.5, 2)
inputs = st.builds(Factor, st.integers(0, 1), st.sampled_from([-2.0, -1.0, 0.5, 1.0, 2.0]))


def terms_with(factors):
    return st.builds(Term, constants, st.lists(factors, max_size=2).map(tuple))


def nodes_with(factors, kinds):
    terms = st.lists(terms_with(factors), min_size=1, max_size=2)
    return st.builds(lambda kind, terms: node(kind, *terms), st.sampled_from(kinds), terms)


inner = st.builds(Factor, nodes_with(inputs, [SUM, EXP]), st.sampled_from([-1.0, 0.5, 1.0]))


@given(nodes_with(inputs | inner, [SUM]))
def test_tidying_keeps_the_function(tree):
    assert np.allclose(values_of(tidied(tree, frozenset({0, 1}))), values_of(tree), rtol=1e-9)


def test_a_pole_is_seen_only_among_the_rows():
    sheet = Sheet(X, X[0], np.ones(150))

    def with_pole_at(place):
        return node(SUM, Term(1.0, (Factor(node(SUM, Term(-place), Term(1.0, (A,))), -1.0),)))

    assert sheet.has_a_pole(with_pole_at(1.0))
    assert not sheet.has_a_pole(with_pole_at(5.0))
