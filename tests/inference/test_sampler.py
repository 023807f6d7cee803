"""The sampler against its twin, and against the prior by Geweke's test."""

from dataclasses import replace

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer import MCMC
from scipy import stats

from nrd_pyro import (
    Bernoulli,
    Categorical,
    Gaussian,
    GibbsHMC,
    HyperPrior,
    Network,
    Structure,
    Student,
)
from nrd_pyro.core import precisions
from nrd_pyro.core.isolation import seeded
from nrd_pyro.core.priors import PRIORS
from nrd_pyro.likelihoods import Binomial, Counts, Ordinal, Positive, Proportion, Survival
from nrd_pyro.predict import kernels
from nrd_pyro.tabular.network.model import forward
from nrd_pyro.tabular.network.priors import Keeping, WideNRD
from nrd_pyro.tabular.network.steps import Step, steps_along
from nrd_pyro.tabular.sampling.chain import Sampler, Tuning
from nrd_pyro.tabular.sampling.dynamics import (
    CompiledDynamics,
    TorchDynamics,
    compiled_outputs,
    in_blocks,
)

SHARP = HyperPrior(8.0, 4.0)
LIKELIHOODS = {
    "gaussian": (Gaussian(hyper=SHARP), 1),
    "varying": (Gaussian(True, SHARP), 2),
    "student": (Student(hyper=SHARP), 2),
    "student-varying": (Student(True, SHARP), 1),
    "bernoulli": (Bernoulli(), 1),
    "categorical": (Categorical(), 3),
    "ordinal": (Ordinal((0, 1, 2, 3)), 1),
    "counts": (Counts(), 1),
    "binomial": (Binomial(), 1),
    "proportion": (Proportion(), 1),
    "proportion with ends": (Proportion(True), 1),
    "positive": (Positive(), 1),
    "positive with zeros": (Positive(True), 2),
    "survival": (Survival(), 1),
}


def simulated(model, weights, latents, x, given):
    output, spread = model.function(weights, x)
    y = model.likelihood.observe(output, spread, latents, given)[0].sample().double()
    return torch.cat([y, given], 1) if model.likelihood.conditioned else y


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_a_compiled_trajectory_is_its_twins(name):
    (likelihood, outputs), rng = LIKELIHOODS[name], np.random.default_rng(0)
    structure = Structure((1, 3, 1, 2), (0, 1, 2, 3), (0, 1, 2), outputs, True, linear=(3,), deep=2)
    if likelihood.has_spread:
        structure = replace(structure, spread=(0, 1), curved_noise=True)
    steps = Step(0, -0.5, 0.3), Step(0, 0.4, 0.2), Step(2, 0.0, 1.0)
    structure = replace(structure.without(structure.weights[1:2]), steps=steps)
    x = rng.normal(size=(300, 7))
    x[:, 1:4] = (rng.integers(120, size=(300, 1)) == np.arange(3)) - 0.1
    model, size, x = Network(structure, "nrd", likelihood), len(structure.weights), torch.tensor(x)
    weights = 0.3 * rng.normal(size=size) * structure.mask.numpy()
    latents = {
        n: torch.full((p.size,), 2.0).double() for n, p in likelihood.parameters(outputs).items()
    }
    given = torch.tensor(rng.integers(1, 6, (300, 1)) % (2 if name == "survival" else 6)).double()
    with seeded(0):
        y = simulated(model, torch.tensor(weights), latents, x, given)
    data = (
        model,
        x,
        y.float().double().clamp(max=1 - 1e-6 if name == "proportion" else 1e9),
        torch.tensor(rng.uniform(0.5, 2, 300)),
    )
    theta, step = np.full(sum(map(len, latents.values())), 2.0), 2e-3 * structure.mask.numpy()
    start = weights, rng.normal(size=size), step, np.full(size, 3.0), theta, 5
    fast, plain = CompiledDynamics(*data), TorchDynamics(*data)
    ours, twins = fast.leapfrog(*start), plain.leapfrog(*start)
    assert len(fast.packing.sparse) == 3
    f = ours[2].swapaxes(1, 2).reshape(-1, ours[2].shape[1])[: len(x)]
    for own, other in zip([*ours[:2], f], twins, strict=True):
        assert own == pytest.approx(np.asarray(other), abs=2e-3)
    assert fast.log_likelihood(ours[2], theta) == pytest.approx(
        plain.log_likelihood(twins[2], theta), abs=0.05
    )
    assert fast.information(ours[2], theta) == pytest.approx(
        plain.information(twins[2], theta), rel=1e-2
    )
    drawn = compiled_outputs(structure, likelihood.has_spread, weights[None], x.numpy())
    assert drawn[0, :, :outputs] == pytest.approx(
        forward(structure, torch.tensor(weights), x)[0].numpy(), abs=1e-5
    )


def test_steps_share_out_the_rows_and_a_weight_counts_as_repeats():
    rng = np.random.default_rng(0)
    values, counts = rng.lognormal(size=400), rng.integers(1, 4, 400)
    steps, rows = steps_along(3, values, counts), values.repeat(counts)
    assert steps == steps_along(3, rows, np.ones(len(rows)))
    below = [np.mean(rows < step.centre) for step in steps]
    assert below == pytest.approx(np.arange(1, 16, 2) / 16, abs=0.01)
    assert steps_along(0, np.array([0.0, 1, 1]), np.ones(3)) == []
    assert steps_along(0, np.array([0.0, 2, 4]), np.ones(3)) == [Step(0, 1, 1), Step(0, 3, 1)]


def test_no_rows_give_no_outputs():
    structure = replace(Structure.full(2, 2), steps=(Step(0, 0.0, 1.0),))
    found = compiled_outputs(structure, False, np.ones((3, structure.size)), np.zeros((0, 2)))
    assert found.shape == (3, 0, 1)


def geweke(model, sweeps=1500, rows=4):
    """z-scores of the ranks, within the prior, of a chain that redraws its data at every sweep."""
    rng, likelihood = np.random.default_rng(0), model.likelihood
    x, given = (
        torch.tensor(rng.normal(size=(rows, 2))),
        torch.full((rows, 1), 1.0 if isinstance(likelihood, Survival) else 3.0).double(),
    )
    parameters = likelihood.parameters(model.structure.outputs)
    sizes = [p.size for p in parameters.values()]

    def data(state):
        latents = dict(zip(parameters, torch.tensor(state[2]).split(sizes), strict=False))
        y = simulated(model, torch.tensor(state[0]), latents, x, given)
        return y.clamp(1e-30, 1 - 1e-7) if likelihood == Proportion() else y

    def features(weights, alphas, theta):
        return np.column_stack(
            [np.abs(weights[:, [0, -1]]), weights[:, [2, -2]], alphas[:, [0, -1]], theta]
        )

    with seeded(0), pyro.validation_enabled(False):
        alphas = precisions.Precisions(model.tying).sample((4000,))
        weights = dist.Normal(0, model.tying.product(alphas).rsqrt()).sample().numpy()
        sampler = Sampler(
            model, x, data((weights[0], None, np.ones(sum(sizes)))), torch.ones(rows).double()
        )
        # Gammas that are sharp keep the simulated data within single precision.
        sampler.theta_shape[:], sampler.theta_rate[:] = 8.0, 2.0
        theta = rng.gamma(8.0, 0.5, (4000, sum(sizes)))
        tuning = Tuning(0.25, np.full(2 * model.structure.outputs, 8.0), np.full(sum(sizes), 0.6))
        state, chain = (weights[0], alphas[0].numpy(), theta[0]), []
        for _ in range(sweeps):
            sampler.dynamics.y = in_blocks(data(state).numpy())
            state = sampler.sweep(sampler.start(*state), tuning, 12, rng)[0][:3]
            chain.append(state)
    prior, drawn = (
        features(weights, alphas.numpy(), theta),
        features(*map(np.array, zip(*chain, strict=True))),
    )
    ranks = np.column_stack(
        [np.searchsorted(np.sort(p), d) / len(p) for p, d in zip(prior.T, drawn.T, strict=True)]
    )
    batches = ranks.reshape(15, -1, ranks.shape[1]).mean(1)
    return (batches.mean(0) - 0.5) / np.sqrt(batches.var(0, ddof=1) / 15 + 1 / 12 / 4000)


def sharp(prior):
    class Sharp(type(prior)):
        def hyper_prior(self, key):
            return HyperPrior(6.0, 4.0)

    return Sharp(**vars(prior))


@pytest.mark.parametrize("name", [*PRIORS, "wide", "keeping"])
def test_geweke_for_each_prior(name):
    prior = PRIORS.get(name) or (WideNRD() if name == "wide" else Keeping(inputs=(0,)))
    structure = replace(Structure.full(2, 2, skip=True), deep=2 * (name == "wide"))
    structure = replace(structure, steps=(Step(0, -0.5, 0.5), Step(0, 0.5, 0.5)) * (name == "wide"))
    assert np.abs(geweke(Network(structure, sharp(prior), Gaussian()))).max() < 4


@pytest.mark.parametrize("name", list(LIKELIHOODS)[1:])
def test_geweke_for_each_likelihood(name):
    likelihood, outputs = LIKELIHOODS[name]
    varying = likelihood.has_spread
    structure = replace(Structure.full(2, 2, outputs), spread=(0,) * varying, curved_noise=varying)
    assert np.abs(geweke(Network(structure, sharp(PRIORS["nrd"]), likelihood))).max() < 4


def test_geweke_sees_a_wrong_gibbs_draw():
    model = Network(Structure.full(2, 2), sharp(PRIORS["nrd"]))
    vars(model.tying)["shape"] = model.tying.shape + 1
    assert np.abs(geweke(model)).max() > 5


@pytest.mark.parametrize("name", ["nrd", "horseshoe", "single"])
def test_the_compiled_gamma_sweep_is_its_twin(name):
    tying, rng = Network(Structure.full(3, 2, skip=True), name).tying, np.random.default_rng(0)
    given = [
        rng.gamma(2, size=size) for size in (len(tying.keys), len(tying.index), len(tying.keys))
    ]
    ours, products = precisions.compiled_sweep(*precisions.Ties.of(tying), *given)
    twins = precisions.sweep(tying, *map(torch.tensor, given))
    assert ours == pytest.approx(twins.numpy()) and products == pytest.approx(
        tying.product(twins).numpy()
    )


@pytest.mark.parametrize("level", [0.001, 0.3, 0.95])
def test_compiled_quantiles_invert_scipys_cdf(level):
    rng, freedom = np.random.default_rng(0), np.array([1.2, 3.0, 17.0, np.inf])
    centre, width, share = rng.normal(size=(20, 4)), rng.uniform(0.1, 2, (20, 4)), np.full(4, 0.25)
    found = kernels.quantiles(
        centre, width, share, kernels.tail_tables(freedom), stats.t.ppf(level, freedom), level
    )
    assert stats.t.cdf((found[:, None] - centre) / width, freedom) @ share == pytest.approx(
        level, abs=1e-6
    )


def test_it_is_a_pyro_kernel(tensors):
    model, (x, y) = Network(Structure.full(3, 6, skip=True)), tensors
    with seeded(0):
        mcmc = MCMC(GibbsHMC(model), num_samples=100, warmup_steps=100, disable_progbar=True)
        mcmc.run(x.float(), y.float())
        draws = mcmc.get_samples()
        new = pyro.infer.Predictive(model, draws, parallel=True)(x)["y"]
    assert set(draws) == {"weights", "precisions", "noise_precision"}
    assert draws["noise_precision"].rsqrt().mean() == pytest.approx(0.1, rel=0.3)
    assert new.shape == (100, 60, 1) and (new.mean(0)[:, 0] - y).std() < 0.12
    assert 0.5 < mcmc.diagnostics()["acceptance rate"]["chain 0"] < 0.95
