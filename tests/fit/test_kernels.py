"""The two MCMC kernels: Geweke's test, Pyro's protocol, and one against the other."""

import pickle
from dataclasses import replace

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer import MCMC, SVI, Predictive
from scipy import stats

from nrd_pyro import (
    Bernoulli,
    Gaussian,
    GibbsHMC,
    Guide,
    HyperPrior,
    Langevin,
    Network,
    Newton,
    Structure,
)
from nrd_pyro.core.isolation import seeded
from nrd_pyro.likelihoods import Counts, Student
from nrd_pyro.nrd.precisions import Precisions
from nrd_pyro.nrd.priors import PRIORS
from nrd_pyro.wide.network import WideStructure, network_of
from nrd_pyro.wide.priors import Keeping, Widened, usual_gains
from nrd_pyro.wide.sampling.gibbs_hmc import along_the_gauges
from nrd_pyro.wide.sampling.state import site_sizes, state_of
from nrd_pyro.wide.sigmoids import Sigmoid

KERNELS = [GibbsHMC, Langevin]


def geweke(model, simulated, sweeps=1050, rows=4, weight=1.0):
    """z-scores of the ranks, within the prior, of a chain that redraws its data at every sweep.

    The likelihood of the last data at the new draw is among the features, as it alone notices a
    sampler that ignores the data.
    """
    x = torch.tensor(np.random.default_rng(0).normal(size=(rows, 2)))
    parameters = dict(list(site_sizes(model).items())[2:])

    def features(sites, y):
        targets, observed = model.likelihood.observe(*model.function(sites["weights"], x), sites, y)
        weights = sites["weights"]
        parts = [weights[[0, -1]].abs(), weights[[2, -2]], sites["precisions"][[0, -1]]]
        return torch.cat(
            [*parts, *map(sites.get, parameters), targets.log_prob(observed).sum()[None]]
        )

    def from_the_prior():
        precisions = Precisions(model.tying).sample()
        weights = dist.Normal(0, model.tying.product(precisions).rsqrt()).sample()
        # Gammas that are sharp keep the simulated data within single precision.
        latents = {
            n: dist.Gamma(8.0, 2.0).sample((size,)).double() for n, size in parameters.items()
        }
        return {"weights": weights, "precisions": precisions} | latents

    with seeded(0), pyro.validation_enabled(False):
        starts = [from_the_prior() for _ in range(600)]
        prior = np.array([features(sites, simulated(model, sites, x)) for sites in starts])
        sites = starts[0]
        kernel = GibbsHMC(model, 12, seed=0)
        kernel.setup(0, x, simulated(model, sites, x))
        kernel._theta_shape[:] = 8.0
        kernel._theta_rate[:] = 2.0
        kernel._step = 0.25
        kernel._walks[:] = 0.6
        kernel._information = np.full(2 * model.structure.outputs, 8.0)
        chain = []
        for _ in range(sweeps):
            y = simulated(model, sites, x)
            kernel.engine.read(x, y, torch.full((rows,), weight))
            sites = kernel.sample(sites)
            chain.append(features(sites, y))
    pairs = zip(prior.T, np.array(chain).T, strict=True)
    ranks = np.column_stack([np.searchsorted(np.sort(p), drawn) / len(p) for p, drawn in pairs])
    batches = ranks.reshape(15, -1, ranks.shape[1]).mean(1)
    return np.abs(batches.mean(0) - 0.5) / np.sqrt(
        batches.var(0, ddof=1) / 15 + 1 / 12 / len(prior)
    )


def sharp(prior):
    class Sharp(type(prior)):
        def hyper_prior(self, key):
            return HyperPrior(6.0, 4.0)

    return Sharp(**vars(prior))


@pytest.mark.parametrize("name", [*PRIORS, "wide", "keeping"])
@pytest.mark.slow
def test_geweke_for_each_prior(name, simulated):
    structure = Structure.full(2, 2, skip=True)
    prior = PRIORS.get(name) or Keeping(inputs=(0,))
    if name == "wide":
        structure = WideStructure.of(
            structure, deep=2, curves=1, sigmoids=(Sigmoid(0, -0.5, 0.5), Sigmoid(0, 0.5, 0.5))
        )
        prior = Widened(usual=usual_gains(structure, False))
    assert (
        geweke(network_of(WideStructure.of(structure), sharp(prior), Gaussian()), simulated).max()
        < 4
    )


@pytest.mark.slow
def test_geweke_for_each_likelihood(likelihood_and_outputs, simulated):
    likelihood, outputs = likelihood_and_outputs
    varying = likelihood.has_spread
    structure = WideStructure.of(
        Structure.full(2, 2, outputs), spread=(0,) * varying, curved_noise=varying
    )
    assert geweke(network_of(structure, sharp(PRIORS["nrd"]), likelihood), simulated).max() < 4


def test_geweke_sees_a_wrong_gibbs_draw(simulated):
    model = Network(Structure.full(2, 2), sharp(PRIORS["nrd"]))
    vars(model.tying)["shape"] = model.tying.shape + 1
    assert geweke(model, simulated).max() > 5


def test_geweke_sees_a_likelihood_that_is_switched_off(simulated):
    model = Network(Structure.full(2, 2), sharp(PRIORS["nrd"]))
    assert geweke(model, simulated, weight=0.0).max() > 5


def run(kernel, *data, draws=100, warm_up=100, seed=0):
    with seeded(seed):
        mcmc = MCMC(kernel, draws, warm_up, disable_progbar=True)
        mcmc.run(*data)
    return mcmc


@pytest.mark.parametrize("kind", KERNELS)
def test_it_is_a_pyro_kernel_and_pickles(kind, tensors):
    model = Network(Structure.full(3, 6, skip=True))
    x, y = tensors
    mcmc = pickle.loads(pickle.dumps(run(kind(model), x.float(), y.float())))
    draws = mcmc.get_samples()
    with seeded(0):
        new = Predictive(model, draws, parallel=True)(x)["y"]
    assert set(draws) == {"weights", "precisions", "noise_precision"}
    assert draws["noise_precision"].rsqrt().mean() == pytest.approx(0.1, rel=0.3)
    assert new.shape == (100, 60, 1) and (new.mean(0)[:, 0] - y).std() < 0.12
    assert mcmc.diagnostics()["divergences"]["chain 0"] == []


def test_warm_up_tunes_the_step_to_accept_nine_moves_in_ten(tensors):
    kernel = GibbsHMC(Network(Structure.full(3, 6, skip=True)))
    # After 100 sweeps the precisions are still moving, and the rate may be up to 0.96.
    mcmc = run(kernel, *tensors, draws=400, warm_up=400)
    assert 0.85 < mcmc.diagnostics()["acceptance rate"]["chain 0"] < 0.95


@pytest.mark.parametrize("kind", KERNELS)
def test_a_draw_starts_from_the_params_that_it_is_given(kind, tensors):
    kernel = kind(Network(Structure.full(3, 2)), 1, seed=0)
    kernel.setup(0, *tensors)
    far = kernel.initial_params | {"weights": torch.full((11,), 30.0).double()}
    assert kernel.sample(far)["weights"].mean() > 15
    with pytest.raises(ValueError, match="'weights' needs 11 values"):
        kernel.sample(far | {"weights": torch.zeros(3)})


@pytest.mark.parametrize("fitter", [*KERNELS, Newton])
@pytest.mark.parametrize(
    ("likelihood", "change", "words"),
    [
        (Gaussian(), lambda x, y: (x, y[:, None].repeat(1, 10)), "10 columns"),
        (Gaussian(), lambda x, y: (x[:, :2], y), "x has 2 columns"),
        (Gaussian(), lambda x, y: (x, y, -torch.ones(60)), "negative"),
        (Bernoulli(), lambda x, y: (x, 1.0 + (y > 0)), "does not allow"),
        (Counts(), lambda x, y: (x, y.abs().round()), "exposure"),
    ],
)
def test_shapes_and_support_are_checked_first(fitter, likelihood, change, words, tensors):
    model = Network(Structure.full(3, 2), likelihood=likelihood)
    with pytest.raises(ValueError, match=words):
        if fitter is Newton:
            newton = Newton()
            SVI(model, Guide(model), newton, newton.loss).step(*change(*tensors))
        else:
            run(fitter(model), *change(*tensors))


def test_predictive_uses_each_draws_own_parameters():
    with seeded(0):
        x = torch.randn(300, 1)
        y = torch.cat([torch.poisson(torch.full((300, 1), 20.0)), torch.ones(300, 1)], 1)
        model = Network(Structure.full(1, 0), likelihood=Counts())
        new = Predictive(model, run(GibbsHMC(model), x, y).get_samples())(x)["y"]
    assert float(new.std()) == pytest.approx(20**0.5, rel=0.12)


@pytest.mark.parametrize(("rows", "batch"), [(200, None), (3000, 256)])
@pytest.mark.slow
def test_langevins_function_has_the_exact_samplers_mean_and_sd(rows, batch):
    rng = np.random.default_rng(0)
    x = torch.tensor(rng.normal(size=(rows, 3)))
    y = x[:, 0].sin() + 0.5 * x[:, 1] + 0.3 * torch.tensor(rng.normal(size=rows))
    model = Network(Structure.full(3, 6, skip=True))

    def functions(kernel, draws):
        # An exact chain can keep to one number of active nodes for a thousand draws. With only
        # a few chains, two runs of the reference differ by as much as the tolerance.
        chains = (run(kernel(), x, y, draws=draws, warm_up=200, seed=s) for s in range(10))
        weights = torch.cat([chain.get_samples()["weights"] for chain in chains])
        return model.function(weights, x[:100])[0]

    exact = functions(lambda: GibbsHMC(model), 1250)
    approximate = functions(lambda: Langevin(model, batch_size=batch), 500)
    sd = exact.std(0)
    assert ((approximate.mean(0) - exact.mean(0)) / sd).square().mean().sqrt() < 0.4
    assert float((approximate.std(0) / sd).median()) == pytest.approx(1, abs=0.2)


@pytest.mark.slow
def test_langevin_matches_the_exact_sampler_with_gates_steps_and_student_noise():
    rng = np.random.default_rng(0)
    x = torch.tensor(rng.normal(size=(120, 3)))
    x[:, 2] = x[:, 1] + 0.3 * x[:, 2]
    y = x[:, 0].sin() + 0.5 * x[:, 1] + 0.3 * torch.tensor(rng.standard_t(4, 120))
    steps = tuple(Sigmoid(id, centre, 0.5) for id in range(2) for centre in (-1.0, 0.0, 1.0))
    structure = WideStructure.of(Structure.full(3, 4, skip=True), sigmoids=steps, curves=1)
    model = network_of(structure, Widened(usual=usual_gains(structure, False)), Student())
    exact, approximate = (
        model.function(run(kernel, x, y, draws=draws).get_samples()["weights"], x)[0]
        for kernel, draws in ((GibbsHMC(model), 2000), (Langevin(model), 600))
    )
    sd = exact.std(0)
    assert ((approximate.mean(0) - exact.mean(0)) / sd).square().mean().sqrt() < 0.4
    assert float((approximate.std(0) / sd).median()) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("kind", KERNELS)
def test_a_seeded_kernels_chains_differ_and_repeat(kind, tensors):
    def first_draws():
        kernel = kind(Network(Structure.full(3, 2)), 2, seed=0)
        for _ in range(2):
            kernel.setup(0, *tensors)
            yield kernel.sample(kernel.initial_params)["weights"]

    one, two = first_draws()
    assert not torch.equal(one, two)
    assert torch.equal(one, next(first_draws()))


def test_noise_varies_only_once_the_mean_has_had_half_of_the_warm_up():
    rng = np.random.default_rng(0)
    x = torch.tensor(rng.normal(size=(300, 1)))
    y = x[:, 0].exp() * torch.tensor(rng.normal(size=300))
    structure = replace(Structure.full(1, 2), spread=(0,))
    kernel = Langevin(Network(structure, likelihood=Gaussian(varying=True)), seed=0)
    kernel.setup(20, x, y)
    sites = kernel.initial_params
    slopes = []
    for _ in range(30):
        sites = kernel.sample(sites)
        spread = kernel.model.function(sites["weights"], x)[1]
        slopes.append(float(spread.std()))
    assert max(slopes[2:10]) < 0.1
    assert slopes[-1] == pytest.approx(2, abs=0.4)


def test_a_chain_from_afar_finds_small_noise_within_a_short_warm_up():
    rng = np.random.default_rng(0)
    x = torch.tensor(rng.normal(size=(200, 2)))
    y = x[:, 0].tanh() + 0.02 * torch.tensor(rng.normal(size=200))
    for seed in range(4):
        kernel = Langevin(Network(Structure.full(2, 6, skip=True)), 45, seed=seed)
        draws = run(kernel, x, y, draws=5, warm_up=27).get_samples()
        assert draws["noise_precision"].rsqrt().mean() < 0.04


@pytest.mark.slow
def test_simulation_based_calibration_of_the_precisions():
    """A true value's rank among draws from its own posterior is uniform (Talts et al. 2018).

    That holds too among data sets that are picked by their targets. The prior's tails give some of
    size 100, which a fit would standardise, and which a short chain does not reach.
    """
    noise = HyperPrior(8.0, 1.0)
    model = Network(Structure.full(3, 3), "nrd", Gaussian(hyper=noise))
    rng = np.random.default_rng(0)
    x = torch.tensor(rng.normal(size=(20, 3)) + rng.normal(size=(20, 1)))
    ranks = []
    with seeded(0), pyro.validation_enabled(False):
        for seed in range(200):
            traces = (pyro.poutine.trace(model).get_trace(x) for _ in range(100))
            trace = next(each for each in traces if each.nodes["y"]["value"].square().mean() < 9)
            kernel = GibbsHMC(model, 100, seed=[seed])
            kernel.setup(100, x, trace.nodes["y"]["value"])
            states = [state_of(model, kernel.initial_params)]
            for _ in range(100 + 19 * 20):
                states.append(kernel.next_state(states[-1]))
            drawn = np.vstack([state.precisions for state in states[120::20]])
            ranks.append((drawn < trace.nodes["precisions"]["value"].numpy()).sum(0))
    inputs = [at for at, key in enumerate(model.tying.keys) if key.kind == "input"]
    for of_one in np.array(ranks).T[inputs]:
        assert stats.chisquare(np.bincount(of_one // 4, minlength=5)).pvalue > 0.005


def test_the_gauge_move_keeps_the_hyper_prior_and_every_product():
    tying, rng = Network(Structure.full(3, 2)).tying, np.random.default_rng(0)
    before = rng.gamma(0.5, 2.0, (3000, len(tying.keys)))
    after = np.array([along_the_gauges(tying, one, rng) for one in before])
    assert tying.product(torch.tensor(after)) == pytest.approx(tying.product(torch.tensor(before)))
    assert np.abs(np.log(after / before)).mean() > 0.2
    assert min(stats.kstest(one, "gamma", (0.5, 0, 2.0)).pvalue for one in after.T) > 0.001
