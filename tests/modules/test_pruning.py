import copy
import io

import numpy as np
import pytest
import torch
from pyro.infer import SVI, Trace_ELBO
from pyro.optim import Adam
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from nrd_pyro import (
    ClosedFormELBO,
    Guide,
    LocalELBO,
    ModuleGuide,
    ModuleNetwork,
    Network,
    Newton,
    Structure,
    prune_module,
)
from nrd_pyro.core.isolation import own_store, seeded
from nrd_pyro.modules.dissection import anatomy_of
from nrd_pyro.nrd.diagonal import Diagonal


class Erf(nn.Module):
    def forward(self, z):
        return torch.erf(z / 2**0.5)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.norm = nn.Conv2d(1, 6, 3, padding=1), nn.BatchNorm2d(6)
        self.inner, self.outer = nn.Conv2d(6, 5, 3, padding=1), nn.Conv2d(5, 6, 1)
        self.head = nn.Sequential(nn.MaxPool2d(3), nn.Flatten(), nn.Dropout(), nn.Linear(24, 2))

    def forward(self, x):
        x = self.norm(self.stem(x)).relu()
        return self.head(x + self.outer(self.inner(x).relu()))


class Awkward(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.memory = nn.Linear(3, 4), nn.GRU(4, 5)
        self.b, self.c, self.d = nn.Linear(5, 6), nn.Linear(6, 7), nn.Linear(7, 1)

    def forward(self, x):
        return self.d(self.c(self.b(self.memory(self.a(x))[0]).view(len(x), 6)).tanh())


@pytest.fixture(scope="module")
def pruned():
    with seeded(0):
        x = torch.randn(1300, 10)
        y = 100 + 20 * (x[:, 2].abs() + x[:, 7] + 0.2 * torch.randn(1300))
        module = nn.Sequential(
            nn.Linear(10, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 1)
        )
    before, state = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    found = prune_module(
        module,
        DataLoader(TensorDataset(x[:900], y[:900]), 100, shuffle=True),
        random_state=0,
        effort="quick",
    )
    assert all(torch.equal(value, module.state_dict()[name]) for name, value in before.items())
    assert torch.equal(state, torch.get_rng_state())
    return found, x[900:], y[900:]


def test_it_keeps_the_true_inputs_and_honest_error_bars(pruned):
    found, x, y = pruned
    assert found.kept_inputs == [2, 7] and found.weights_after < 0.25 * found.weights_before
    (mean, sd), (lower, upper) = found.predict(x, return_std=True), found.predict_interval(x)
    assert (mean - y).std() < 4.6 and sd.mean() == pytest.approx(4.4, rel=0.25)
    assert 0.85 < ((lower < y) & (y < upper)).double().mean() < 0.97
    trials = found.trials.query("prior_weight == 1")
    assert (trials["accepted"] == (trials["after"] > trials["before"])).all() and (
        trials["error"] > 0
    ).any()
    assert f"10-32-32-1 → {found.after}" in found.summary() and found.plot().patches
    assert found.to_arviz(x, y, draws=7).log_likelihood["y"].shape == (1, 7, 400)


@pytest.mark.parametrize("temper", [True, False])
@pytest.mark.slow
def test_a_weakened_prior_is_declared_and_can_be_refused(temper):
    x = torch.randn(1000, 6, generator=torch.Generator().manual_seed(0))
    with seeded(0):
        module = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 1))
    y = x[:, 0].abs() + 0.3 * x[:, 5]
    found = prune_module(module, (x, y), effort="quick", temper=temper, random_state=0)
    trials, text = found.trials, found.summary()
    full = trials[trials["prior_weight"] == 1]
    assert (full["accepted"] == (full["after"] > full["before"])).all()
    assert trials["prior_weight"].min() == (0.5 if temper else 1)
    assert trials["prior_weight"].iloc[-1] == found.search_weight
    assert ("The search gave" in text) == (found.search_weight < 1)
    assert ("The last refit" in text) == (found.prior_weight == 0.1) <= temper


def test_the_module_is_plain_torch(pruned):
    found, x, y = pruned
    assert sum(value.numel() for value in found.module.parameters()) == found.weights_after
    torch.save(found.module, saved := io.BytesIO())
    assert b"nrd_pyro" not in saved.getvalue() and b"torch_pruning" not in saved.getvalue()
    loaded = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
    exported = torch.export.export(found.module, (x,)).module()
    assert (
        torch.allclose(loaded(x), exported(x))
        and (loaded(x)[:, 0] - y).square().mean().sqrt() < 4.8
    )


def test_layers_joined_by_a_sum_lose_nodes_together():
    with seeded(0):
        module, x = Residual().eval(), torch.randn(4, 1, 6, 6)
    anatomy = anatomy_of(module, x)
    assert [len(group) for group in anatomy.groups] == [6, 5] and not anatomy.left_whole
    with torch.no_grad():
        module.inner.weight[:, 2] = module.head[3].weight[:, 8:12] = 0
    smaller = anatomy_of(module, x).without([int(anatomy.groups[0][2])]).plain()
    assert smaller.stem.out_channels == smaller.outer.out_channels == smaller.norm.num_features == 5
    assert torch.allclose(smaller(x), module(x), atol=1e-6)


def test_what_it_cannot_handle_is_left_whole_and_named():
    anatomy = anatomy_of(Awkward(), torch.zeros(2, 3))
    assert set(anatomy.left_whole) == {"a", "memory", "b"} and [len(g) for g in anatomy.groups] == [
        3,
        7,
    ]


def test_classes_from_images_within_a_time_limit():
    with seeded(0):
        module, x = Residual(), torch.randn(200, 1, 6, 6)
    y = (x[:, 0, :3].mean((1, 2)) > 0).long()
    found = prune_module(module, (x, y), "classes", random_state=0, max_time=1e-3)
    assert "stopped early" in found.summary() and found.predict(x).sum(1) == pytest.approx(1)
    with pytest.raises(ValueError, match="not 2 as on row"):
        prune_module(module, (x, y + 1), "classes")


def test_the_sampled_bound_is_the_closed_forms(tensors):
    (x, y), network = tensors, Network(Structure.full(3, 4))
    with own_store():
        guide, newton = Guide(network, "diagonal"), Newton(3)
        svi = SVI(network, guide, newton, newton.loss)
        for _ in range(20):
            svi.step(x, y)
        exact, fitted = ClosedFormELBO().loss(network, guide, x, y), guide.posterior()

    def reordered(flat):
        hidden, output, _ = network.structure.split(flat)
        return torch.cat([hidden[:, :-1].reshape(-1), hidden[:, -1], output[0]])

    model = ModuleNetwork(nn.Sequential(nn.Linear(3, 4), Erf(), nn.Linear(4, 1)).double(), x)
    order = [network.tying.keys.index(key) for key in model.tying.keys]
    start = Diagonal(
        reordered(fitted.mean),
        reordered(fitted.variance.log() / 2),
        fitted.shape[order],
        fitted.rate[order],
    )
    guide = ModuleGuide(model, start, fitted.noise)
    with seeded(0):
        for loss in (LocalELBO(), Trace_ELBO()):
            values = [loss.loss(model, guide, x, y) for _ in range(300)]
            assert abs(np.mean(values) - exact) < 3.5 * np.std(values) / 300**0.5 < 1


def test_a_users_own_loop_has_the_gradient_of_the_loss(tensors):
    x, y = tensors
    with seeded(0):
        model = ModuleNetwork(
            nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1)).double(), x, rows=600
        )
    guide, loss = ModuleGuide(model), LocalELBO()
    with seeded(1):
        value = loss.loss_and_grads(model, guide, x, y)
    weights = [guide.parameters()[name] for name in ("weight_mean", "weight_log_sd")]
    with seeded(1):
        again = loss.differentiable_loss(model, guide, x, y)
    assert value == pytest.approx(again.item())
    assert all(
        torch.allclose(w.grad, g)
        for w, g in zip(weights, torch.autograd.grad(again, weights), strict=True)
    )
    svi = SVI(model, guide, Adam({"lr": 0.03}), loss)
    with seeded(2):
        assert [svi.step(x, y) for _ in range(100)][-1] < value / 3
