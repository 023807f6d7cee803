import warnings

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from nrd_pyro import TableWarning, prune_module
from nrd_pyro.core.isolation import seeded
from nrd_pyro.modules.attention import SlimAttention
from nrd_pyro.modules.dissection import anatomy_of
from nrd_pyro.modules.inputs import output_of
from tests.modules.architectures import ARCHITECTURES, Wired, numbers, perceptron, transformer

QUICK = {"effort": "quick", "random_state": 0}


@pytest.fixture(autouse=True)
def seed():
    with seeded(0):
        yield


def trained(module, x, y):
    output_of(module, x)
    adam = torch.optim.Adam(module.parameters(), 0.02)
    for _ in range(120):
        adam.zero_grad()
        (output_of(module, x).flatten() - y).square().mean().backward()
        adam.step()
    return module.eval()


@torch.no_grad()
def error(module, x, y):
    return float((output_of(module, x).flatten() - y).square().mean().sqrt())


def count(module):
    return sum(value.numel() for value in module.parameters())


@pytest.mark.parametrize("name", ARCHITECTURES)
@pytest.mark.slow
def test_an_ordinary_module_shrinks_and_is_no_worse_or_says_so(name):
    build, rows = ARCHITECTURES[name]
    training, unseen, new = rows(600), rows(400), rows(1000)
    dense = trained(build(), *training)
    with warnings.catch_warnings(record=True, action="always") as said:
        result = prune_module(dense, training, validation=unseen, **QUICK)
    assert (result.weights_before, result.weights_after) == (count(dense), count(result.module))
    assert result.weights_after < result.weights_before
    assert result.held_back.rmse["after"] == pytest.approx(error(result.module, *unseen), 1e-3)
    assert result.held_back.rmse["before"] == pytest.approx(error(dense, *unseen), 1e-3)
    is_warned = any("worse" in str(warning.message) for warning in said)
    assert is_warned or error(result.module, *new) < 1.1 * error(dense, *new)
    assert result.predict(new[0]).shape == (1000,)
    if rows is numbers:
        assert {1, 4} <= set(result.kept_inputs)
    if name == "recurrent":
        assert result.kept_inputs is None and result.left_whole == ["memory"]


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("joined to its inputs", [6, 32]),
        ("channels last", [12]),
        ("residual", [8]),
        ("transformer", [4, 24]),
        ("a tuple of inputs", [6, 6, 16]),
        ("lazy", [6, 16]),
    ],
)
def test_the_nodes_that_may_go(name, sizes):
    build, rows = ARCHITECTURES[name]
    assert [len(group) for group in anatomy_of(build(), rows(2)[0]).groups] == sizes


@pytest.mark.parametrize("batch_first", [True, False])
def test_slim_attention_is_torchs(batch_first):
    given = nn.MultiheadAttention(8, 4, kdim=5, vdim=5, batch_first=batch_first).eval()
    query, memory = torch.randn(3, 3, 8), torch.randn(3, 3, 5)
    masks = {"key_padding_mask": torch.eye(3).bool().flip(0), "attn_mask": torch.eye(3).bool()}
    ours = SlimAttention(given)(query, memory, memory, **masks)
    assert all(
        map(
            lambda a, b: torch.allclose(a, b, atol=1e-6),
            ours,
            given(query, memory, memory, **masks),
        )
    )


def test_size_takes_heads_too_and_an_impossible_one_is_refused():
    x, y = ARCHITECTURES["transformer"][1](300)
    dense = trained(transformer(), x, y)
    result = prune_module(dense, (x, y), size=0.2, **QUICK)
    assert count(result.module) <= 0.2 * count(dense)
    assert result.module.encoder.layers[0].self_attn.num_heads < 4
    assert torch.allclose(torch.export.export(result.module, (x,)).module()(x), result.module(x))
    with pytest.raises(ValueError, match="cannot be reached"):
        prune_module(dense, (x, y), size=0.01)


@pytest.mark.parametrize(
    "build",
    [lambda: perceptron(bias=False), lambda: nn.Sequential(nn.BatchNorm1d(6), perceptron())],
)
def test_units_and_origins_do_not_matter_to_a_fresh_module(build):
    (x, y), (new, truth) = numbers(400), numbers(400)
    units = torch.tensor([1, 0.01, 1, 1, 1000, 1])
    result = prune_module(build(), (units * (x + 20), 100 * y + 500), **QUICK)
    assert error(result.module, units * (new + 20), 100 * truth + 500) < 26


def test_a_trained_module_keeps_its_function_in_any_units_and_is_cut_at_once():
    x, y = numbers(400)
    dense = trained(perceptron(), x, y)
    with torch.no_grad():
        dense[0].weight /= 1000
        dense[0].bias -= 5000 * dense[0].weight.sum(1)
    result = prune_module(dense, (1000 * x + 5000, y), max_time=1e-3, random_state=0)
    assert result.weights_after < result.weights_before and "stopped early" in result.summary()
    assert error(result.module, 1000 * x + 5000, y) < 0.3


def test_a_worse_result_comes_with_a_warning():
    x, y = numbers(400)
    with pytest.warns(TableWarning, match="worse than"):
        result = prune_module(trained(perceptron(), x, y), (x, y), size=0.04, **QUICK)
    assert "worse than" in result.summary()


def test_frozen_layers_stay_and_a_softmax_is_read_as_probabilities():
    x = torch.randn(400, 6)
    module = nn.Sequential(nn.Linear(6, 12).requires_grad_(False), perceptron(12, 3), nn.Softmax(1))
    result = prune_module(module, (x, (x[:, 1] > 0).long() + (x[:, 1] > 1)), "classes", **QUICK)
    assert torch.equal(result.module[0].weight, module[0].weight) and "frozen" in result.summary()
    assert result.predict(x).max() > 0.9 and torch.allclose(
        result.module(x).sum(1), torch.ones(400)
    )


def test_an_input_that_only_a_comparison_reads_is_not_called_dropped():
    module = Wired(lambda m, x: m.body(x) + (x[:, :1] > 0), body=perceptron())
    x, y = numbers(400)
    kept = prune_module(module, (x, y + (x[:, 0] > 0)), **QUICK).kept_inputs
    assert kept is None or 0 in kept


def test_refusals_name_the_layer_and_the_remedy():
    data = numbers(50)
    masked = perceptron()
    prune.l1_unstructured(masked[2], "weight", 0.3)
    with pytest.raises(ValueError, match=r"layer '2'.*prune\.remove"):
        prune_module(masked, data)
    with pytest.raises(ValueError, match="could not be run on these data"):
        prune_module(perceptron(5), data)
    normed = perceptron()
    parametrizations.weight_norm(normed[0])
    assert "remove_parametrizations" in anatomy_of(normed, data[0]).left_whole["0"]


class Stream(IterableDataset):
    def __init__(self, x, y):
        self.rows = TensorDataset(x, y)
        self.passes = 0

    def __iter__(self):
        self.passes += 1
        return (self.rows[at] for at in range(len(self.rows)))


def test_a_stream_is_read_again_on_every_pass():
    x, y = numbers(640)
    stream = Stream(x, y)
    result = prune_module(trained(perceptron(), x, y), DataLoader(stream, 32), **QUICK)
    assert stream.passes > 5 and "on 64 held-back rows" in result.summary()
    assert error(result.module, x, y) < 0.25
