"""Each compiled pass against the Pyro model's own trace, or an independent formula."""

import copy

import numpy as np
import pyro
import pytest
import torch
from scipy import stats

from nrd_pyro import Langevin, Network, NRDRegressor, Prior, Structure
from nrd_pyro.core.isolation import seeded
from nrd_pyro.nrd import precisions
from nrd_pyro.nrd.guide import in_turns
from nrd_pyro.nrd.priors import PRIORS
from nrd_pyro.predict import kernels
from nrd_pyro.predict.diagnostics import mixing_of_values
from nrd_pyro.wide.network import WideNetwork, WideStructure
from nrd_pyro.wide.sampling.compiled_engine import CompiledEngine, compiled_outputs
from nrd_pyro.wide.sampling.plan import packing_of
from nrd_pyro.wide.sampling.state import site_sizes, state_of
from nrd_pyro.wide.sampling.torch_engine import TorchEngine
from nrd_pyro.wide.sigmoids import Sigmoid, sigmoids_along


class Outgoing(Prior):
    def factors(self, weight):
        return [weight.source, weight.block]


def traced(model, sites, *data):
    trace = pyro.poutine.trace(pyro.condition(model, sites)).get_trace(*data)
    trace.compute_log_prob()
    return trace


def some_sites(model):
    rng = np.random.default_rng(1)
    sites = {
        name: torch.tensor(rng.uniform(1.5, 2.5, size)) for name, size in site_sizes(model).items()
    }
    sites["weights"] = model.structure.masked(
        torch.tensor(0.2 * rng.normal(size=len(sites["weights"])))
    )
    return sites


def assert_the_engine_is_the_trace(model, sites, *data):
    """The log likelihood, and the force on each weight, which a trajectory of no leaps shows."""
    engine = CompiledEngine(model, *data)
    state = state_of(model, sites)
    weights = sites["weights"].clone().requires_grad_()
    trace = traced(model, sites | {"weights": weights}, *data)
    (force,) = torch.autograd.grad(trace.log_prob_sum(), weights)
    fit = engine.log_likelihood(engine.outputs(state.weights), state.theta)[0]
    assert fit == pytest.approx(trace.nodes["y"]["log_prob_sum"].item(), abs=0.05)

    prior = Langevin(model)._prior_precision(state)[0]
    exists = model.structure.mask.numpy()
    moving = np.array([state.weights[0], 0 * prior, 2.0 * exists, prior])
    kicked = engine.leapfrog(moving, np.zeros((0, 0, 0)), state.theta[0], 0)[1]
    assert kicked == pytest.approx(
        force.numpy() * exists, rel=2e-3, abs=1e-3 * float(force.abs().max())
    )


def test_the_passes_are_the_trace_for_every_likelihood(
    likelihood_and_outputs, every_block, simulated
):
    structure, x = every_block(*likelihood_and_outputs)
    model = WideNetwork(structure, "nrd", likelihood_and_outputs[0])
    sites = some_sites(model)
    with seeded(0):
        y = simulated(model, sites, x)
    weight = 1 + x[:, 0].abs()
    assert len(CompiledEngine(model, x, y, weight).packing.sparse) == 3
    assert_the_engine_is_the_trace(model, sites, x, y, weight)

    packing = packing_of(structure, model.likelihood.has_spread)
    f = compiled_outputs(packing, packing.packed(sites["weights"][None].numpy()), x.numpy())
    wanted = model.function(sites["weights"], x)[0].numpy()
    assert f[0, :, : structure.outputs] == pytest.approx(wanted, abs=1e-4)


@pytest.mark.parametrize("prior", [*PRIORS, Outgoing()], ids=str)
def test_the_default_wide_network_is_its_trace_for_every_prior(prior, houses):
    """A Gibbs draw with the shapes for numerators ends at a mode of each log precision."""
    fit = (
        NRDRegressor(prior, keep=["age"], chains=1, draws=4, random_state=0).fit(*houses).to_pyro()
    )
    model = fit.model
    sites = {name: value[-1] for name, value in fit.draws.items()}
    assert model.structure.deep and model.structure.curves
    assert_the_engine_is_the_trace(model, sites, fit.x, fit.y, torch.ones(len(fit.x)).double())

    given = sites["precisions"], sites["weights"] ** 2, model.tying.shape
    swept = precisions.compiled_sweep(*model.tying.arrays, *(part.numpy() for part in given))[0]
    for turn in range(len(model.tying.turns)):
        done = torch.stack(model.tying.turns[: turn + 1]).any(0)
        logs = torch.tensor(swept).where(done, sites["precisions"]).log().requires_grad_()
        density = traced(model, sites | {"precisions": logs.exp()}, fit.x, fit.y).log_prob_sum()
        (slope,) = torch.autograd.grad(density + logs.sum(), logs)
        assert slope[model.tying.turns[turn]].abs().max() < 1e-6


@pytest.mark.parametrize("batch", [None, 128])
def test_langevin_steps_are_the_same_compiled_and_in_a_torch_batch(
    batch, likelihood_and_outputs, every_block, simulated
):
    structure, x = every_block(*likelihood_and_outputs)
    model = WideNetwork(structure, "nrd", likelihood_and_outputs[0])
    sites = some_sites(model)
    with seeded(0):
        data = x, simulated(model, sites, x), 1 + x[:, 0].abs()
    two = {name: torch.stack([value, 0.9 * value]) for name, value in sites.items()}
    compiled = CompiledEngine(model, *data)
    twin = TorchEngine(model, *data)
    moved = []
    for engine in (compiled, twin):
        kernel = Langevin(model, 30, batch_size=batch, seed=0)
        kernel.initial_params = two
        kernel.setup(0, copy.copy(engine))
        moved.append(kernel.sample(kernel.initial_params))
    assert (moved[0]["weights"] - two["weights"]).abs().max() > 0.005
    for name in sites:
        assert moved[0][name].numpy() == pytest.approx(moved[1][name].numpy(), rel=0.01, abs=1e-4)


def test_steps_share_out_the_rows_and_a_weight_counts_as_repeats():
    rng = np.random.default_rng(0)
    values = rng.lognormal(size=400)
    counts = rng.integers(1, 4, 400)
    rows = values.repeat(counts)
    steps = sigmoids_along(3, values, values, counts, 8, 0)
    assert steps == sigmoids_along(3, rows, rows, np.ones(len(rows)), 8, 0)
    below = [np.mean(rows < step.centre) for step in steps]
    assert below == pytest.approx(np.arange(1, 16, 2) / 16, abs=0.015)
    assert sigmoids_along(0, np.array([0.0, 1, 1]), np.zeros(3), np.ones(3), 8, 0) == []
    three = sigmoids_along(0, np.array([0.0, 2, 4]), np.zeros(3), np.ones(3), 8, 0)
    assert three == [Sigmoid(0, 1, 1), Sigmoid(0, 3, 1)]


def test_a_tree_puts_a_step_where_a_mostly_tied_input_matters():
    values = np.r_[np.zeros(9200), np.arange(1.0, 801)]
    steps = sigmoids_along(0, values, 1.0 * (values > 333), np.ones(10_000), 8, 2)
    assert 333.5 in [step.centre for step in steps] and len(steps) > 5


def test_no_rows_give_no_outputs():
    structure = WideStructure.of(Structure.full(2, 2), sigmoids=(Sigmoid(0, 0.0, 1.0),))
    packing = packing_of(structure, False)
    f = compiled_outputs(packing, packing.packed(np.ones((3, structure.size))), np.zeros((0, 2)))
    assert f.shape == (3, 0, 1)


def test_effective_draws_are_those_of_an_autoregression():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(4, 500, 50))
    for at in range(1, 500):
        values[:, at] = 0.6 * values[:, at - 1] + 0.8 * values[:, at]
    mixing = mixing_of_values(values)
    assert mixing.effective_draws == pytest.approx(2000 * 0.4 / 1.6, rel=0.1)
    assert mixing.r_hat < 1.02
    apart = mixing_of_values(values + 3 * np.arange(4)[:, None, None])
    assert apart.effective_draws < 8 and apart.r_hat > 2
    values[0] *= 0.01
    assert mixing_of_values(values).r_hat > 1.3


@pytest.mark.parametrize("name", ["nrd", "horseshoe", "single"])
def test_the_compiled_gamma_sweep_is_its_twin(name):
    tying, rng = Network(Structure.full(3, 2, skip=True), name).tying, np.random.default_rng(0)
    given = [
        rng.gamma(2, size=size) for size in (len(tying.keys), len(tying.index), len(tying.keys))
    ]
    ours, products = precisions.compiled_sweep(*tying.arrays, *given)
    twins = in_turns(tying, *map(torch.tensor, given))
    assert ours == pytest.approx(twins.numpy()) and products == pytest.approx(
        tying.product(twins).numpy()
    )


@pytest.mark.parametrize("level", [0.001, 0.3, 0.95])
def test_compiled_quantiles_invert_scipys_cdf(level):
    rng, freedom = np.random.default_rng(0), np.array([1.2, 3.0, 17.0, np.inf])
    centre, width, share = rng.normal(size=(20, 4)), rng.uniform(0.1, 2, (20, 4)), np.full(4, 0.25)
    found = kernels.quantiles(
        centre,
        width,
        np.tile(share, (20, 1)),
        kernels.tail_tables(freedom),
        stats.t.ppf(level, freedom),
        level,
    )
    assert stats.t.cdf((found[:, None] - centre) / width, freedom) @ share == pytest.approx(
        level, abs=1e-6
    )
