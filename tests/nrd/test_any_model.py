"""The network as a part of a user's own model, and `select` on such a model."""

import math

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from pyro.infer import MCMC, SVI, Predictive, Trace_ELBO
from pyro.optim import Adam

from nrd_pyro import NRD, ClosedFormELBO, GibbsHMC, Guide, Network, Structure, select
from nrd_pyro.core.isolation import seeded
from nrd_pyro.nrd.model import checked_rows
from nrd_pyro.nrd.moves.any_model import ModelSpace
from nrd_pyro.search.schedule import Pace
from nrd_pyro.wide.sampling.compiled_engine import CompiledEngine

NETWORK = Network(Structure.full(3, 3))


def schools(x, school, y=None):
    spread = pyro.sample("spread", dist.HalfNormal(1.0))
    noise = pyro.sample("noise", dist.HalfNormal(1.0))
    with pyro.plate("schools", 10):
        intercept = pyro.sample("intercept", dist.Normal(0.0, spread))
    with pyro.plate("rows", len(x)):
        f = NETWORK.sample("f", x)
        return pyro.sample("y", dist.Normal(f + intercept[school], noise), obs=y)


@pytest.fixture(scope="module")
def pupils():
    with seeded(0):
        x, school, intercept = torch.randn(300, 3), torch.arange(300) % 10, 0.5 * torch.randn(10)
        y = torch.tanh(2 * x[:, 0]) + intercept[school] + 0.2 * torch.randn(300)
    return x, school, y, intercept


@pytest.fixture(scope="module")
def chosen(pupils):
    return select(schools, *pupils[:3])


def test_one_call_gives_the_prior_sites_and_a_value_for_each_row(pupils):
    def two(x):
        return NETWORK.sample("mean", x), NETWORK.sample("scale", x)

    trace = poutine.trace(two).get_trace(pupils[0])
    assert trace.stochastic_nodes == [
        f"{name}.{site}" for name in ("mean", "scale") for site in ("precisions", "weights")
    ]
    mean, scale = trace.nodes["_RETURN"]["value"]
    assert mean.shape == (300,) and mean.dtype == torch.float32 and not mean.equal(scale)
    inside_a_plate = poutine.trace(schools).get_trace(*pupils[:3])
    assert inside_a_plate.nodes["f.weights"]["value"].shape == (16,)


def test_layers_compose_in_the_model_and_in_the_compiled_passes(tensors):
    model = Network(Structure.full(3, (4, 2)))
    with seeded(0):
        weights = torch.randn(model.structure.size, dtype=torch.float64)
    first, last, second = weights[:16].view(4, 4), weights[16:19], weights[19:].view(2, 5)
    values = tensors[0]
    for matrix in (first, second):
        values = torch.erf((values @ matrix[:, :-1].T + matrix[:, -1]) / math.sqrt(2))
    expected = values @ last[:-1] + last[-1]
    assert str(model.structure) == "3×4×2×1"
    assert model.function(weights, tensors[0])[0][:, 0] == pytest.approx(expected)
    f, _ = CompiledEngine(model, *checked_rows(model, *tensors)).outputs(weights.numpy()[None])
    assert f[0, 0, 0, :60] == pytest.approx(expected.numpy(), abs=1e-5)


@pytest.mark.slow
def test_two_layers_are_fitted_sampled_and_pruned(tensors):
    x, y = tensors
    model = Network(Structure.full(3, (3, 2)))
    guide = Guide(model)
    with pytest.raises(TypeError, match="one hidden layer"):
        ClosedFormELBO().loss(model, guide, x, y)
    with seeded(0):
        svi = SVI(model, guide, Adam({"lr": 0.05}), Trace_ELBO())
        for _ in range(200):
            svi.step(x, y)
        mcmc = MCMC(GibbsHMC(model), 20, 60, disable_progbar=True)
        mcmc.run(x, y)
    for weights in (guide.posterior().mean, mcmc.get_samples()["weights"][-1]):
        assert (model.function(weights, x)[0][:, 0] - y).std() < 0.3
    pruned = select(guide.posterior(), x, y).posterior
    assert pruned.structure.inputs == (0, 1) and pruned.structure.size < model.structure.size


@pytest.mark.slow
def test_select_prunes_a_hierarchical_model(chosen, pupils):
    x, school, y, intercept = pupils
    assert str(chosen.posteriors["f"].structure) == "1×1×1"
    assert chosen.posterior.structure.inputs == (0,) and NETWORK.structure.size == 16
    assert all(trial.accepted == (trial.after > trial.before) for trial in chosen.trials)
    with seeded(0):
        draws = Predictive(chosen.model, guide=chosen.guide, num_samples=50)(x, school)
    assert (draws["y"].mean(0) - y).std() < 0.22
    assert (draws["intercept"].mean(0) - intercept).std() < 0.06
    assert not list(pyro.get_param_store().keys())


@pytest.mark.slow
def test_the_score_is_pyros_own_elbo_of_the_result(chosen, pupils):
    with seeded(0):
        loss = Trace_ELBO(num_particles=300).loss(chosen.model, chosen.guide, *pupils[:3])
    assert chosen.score.total == pytest.approx(-loss, abs=1.5)


def test_a_removal_leaves_the_other_sites_their_random_numbers(pupils):
    seen = []

    def watched(*data):
        seen.append(poutine.trace(schools).get_trace(*data).nodes["intercept"]["value"].detach())

    rng = np.random.default_rng(0)
    with seeded(0):
        space = ModelSpace(watched, None, {"f": Guide(NETWORK).posterior()}, pupils[:3], {}, rng)
        start = space.start()
        firsts = []
        for fit in (start, space.without(start, space.parts(start, "hidden")[:1])):
            seen.clear()
            space.refit(fit, Pace(1), lambda scores: False)
            firsts.append(seen[0])
    assert firsts[0].equal(firsts[1]) and not seen[0].equal(seen[1])


@pytest.mark.slow
def test_two_networks_and_an_enumerated_site():
    with seeded(1):
        x = torch.randn(300, 2)
        y = x[:, 0].tanh() + 0.2 * x[:, 1].tanh().exp() * torch.randn(300)
    y[:9] += 5
    network = Network(Structure.full(2, 2))

    def model(x, y):
        mean, log_sd = network.sample("mean", x), network.sample("log_sd", x)
        with pyro.plate("rows", len(x)):
            outlying = pyro.sample("wild", dist.Bernoulli(0.03), infer={"enumerate": "parallel"})
            pyro.sample("y", dist.Normal(mean + 5 * outlying, log_sd.exp()), obs=y)

    posteriors = select(model, x, y, prune="inputs").posteriors
    assert [each.structure.inputs for each in posteriors.values()] == [(0,), (1,)]


def test_what_cannot_be_selected_is_named(pupils):
    def with_a_coin(x):
        return NETWORK.sample("f", x) * pyro.sample("coin", dist.Bernoulli(0.5))

    with pytest.raises(ValueError, match="'coin' is discrete"):
        select(with_a_coin, pupils[0])
    with pytest.raises(ValueError, match="no network"):
        select(lambda x: x, pupils[0])
    with pytest.raises(ValueError, match="closed form"):
        select(schools, *pupils[:3], search="grow")


def test_the_papers_search_takes_its_hyper_priors_unless_others_were_given(tensors):
    by_name = select(Network(Structure.full(3, 2), "nrd"), *tensors).posterior.model
    assert by_name.prior.hyper == pytest.approx((0.0173, 0.0316), rel=0.01)
    assert by_name.likelihood.hyper.rate == 1e-4
    assert select(Network(Structure.full(3, 2), NRD()), *tensors).posterior.model.prior == NRD()
