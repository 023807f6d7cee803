import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nrd_pyro import NRD, Node, Prior, Structure
from nrd_pyro.nrd.precisions import best_gauge
from nrd_pyro.nrd.priors import PRIORS
from nrd_pyro.nrd.tying import tie


@pytest.mark.parametrize(
    ("name", "count"), [("single", 1), ("grouped", 4), ("ard", 6), ("nrd", 8), ("per-weight", 11)]
)
def test_number_of_precisions(name, count):
    assert len(tie(PRIORS[name], Structure.full(3, 2).weights).keys) == count


def test_a_category_has_one_precision_and_leaves_whole():
    structure = Structure(widths=(1, 3), inputs=(0, 1), hidden=(0, 1))
    tying = tie(NRD(), structure.weights)
    assert tying.counts[tying.keys.index(Node("input", 1))] == 6
    assert structure.size - structure.without([Node("input", 1)]).size == 6


@given(st.integers(1, 4), st.integers(1, 4), st.booleans(), st.integers(0, 1000))
def test_the_gauge_keeps_products_and_is_the_best_on_its_line(inputs, hidden, skip, seed):
    tying = tie(NRD(), Structure.full(inputs, hidden, skip=skip).weights)
    start = (
        torch.randn(len(tying.keys), generator=torch.Generator().manual_seed(seed)).double().exp()
    )
    moved, (up, down) = best_gauge(tying, start), tying.gauges[0]

    def merit(precisions):
        return (tying.hyper_shape * precisions.log() - tying.hyper_rate * precisions).sum()

    assert torch.allclose(tying.product(moved), tying.product(start))
    assert all(merit(moved) > merit(moved * ratio ** (up - down)) for ratio in (0.99, 1.01))


def test_a_key_that_is_not_in_a_list_is_refused():
    class Careless(Prior):
        def factors(self, weight):
            return weight.block

    with pytest.raises(ValueError, match="list of distinct keys"):
        tie(Careless(), Structure.full(1, 1).weights)
