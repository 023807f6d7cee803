"""The closed form against Pyro's sampled ELBO, autograd, and Bayesian linear regression."""

from dataclasses import replace

import numpy as np
import pyro
import pytest
import torch
from pyro.infer import SVI, Trace_ELBO
from torch.nn.functional import one_hot

from nrd_pyro import (
    Bernoulli,
    Categorical,
    ClosedFormELBO,
    Guide,
    HyperPrior,
    Network,
    Newton,
    Single,
    Structure,
)
from nrd_pyro.likelihoods import BY_NAME, Gaussian
from nrd_pyro.nrd.priors import PRIORS
from nrd_pyro.nrd.sweep.algebra import unfold
from nrd_pyro.nrd.sweep.families import expected_fit, objective_for
from nrd_pyro.nrd.sweep.joint import Joint
from nrd_pyro.nrd.sweep.optimiser import Fit, optimise
from nrd_pyro.nrd.sweep.rows import Rows, narrowing
from nrd_pyro.search.schedule import Pace

MEAN_FIELD = ["diagonal", "node"]
SMALL = Structure.full(3, 2, skip=True)


def trained(model, family, *data, steps=15):
    guide, newton = Guide(model, family), Newton(hold=3)
    svi = SVI(model, guide, newton, newton.loss)
    return guide, [-svi.step(*data) for _ in range(steps)]


def sampled(model, guide, *data):
    """Pyro's own ELBO, and its standard error."""
    elbo = Trace_ELBO(num_particles=500, vectorize_particles=True, max_plate_nesting=1)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        values = [-elbo.loss(model, guide, *data) for _ in range(24)]
    return np.mean(values), np.std(values, ddof=1) / len(values) ** 0.5


def gap(model, family, *data):
    guide, _ = trained(model, family, *data)
    value, error = sampled(model, guide, *data)
    return -ClosedFormELBO().loss(model, guide, *data) - value, error


def problem(name, tensors):
    x, y = tensors
    if name == "bernoulli":
        return Network(SMALL, "nrd", Bernoulli()), x, (y + x[:, 2] > 0).double()
    if name == "categorical":
        classes = one_hot(torch.bucketize(y + x[:, 2], torch.tensor([-0.6, 0.6]))).double()
        return Network(replace(SMALL, outputs=3), "nrd", Categorical()), x, classes
    if name == "two outputs":
        return Network(replace(SMALL, outputs=2)), x, torch.stack([y, y * y + x[:, 2]], 1)
    if name == "cut":
        return Network(SMALL.without(SMALL.weights[1:3])), x, y
    noise = BY_NAME[name](y.numpy())
    return Network(replace(SMALL, spread=(0, 2) * noise.varying), "nrd", noise), x, y


EXACT = ["gaussian", "varying", "two outputs", "cut"]
BOUNDED = ["student", "student-varying", "bernoulli", "categorical"]


@pytest.mark.parametrize("family", MEAN_FIELD)
@pytest.mark.parametrize("prior", PRIORS)
def test_equals_the_sampled_elbo_for_every_prior(prior, family, tensors):
    difference, error = gap(Network(SMALL, prior), family, *tensors)
    assert abs(difference) < 4 * error < 0.5


@pytest.mark.parametrize("name", EXACT[1:])
def test_equals_the_sampled_elbo_for_exact_likelihoods(name, tensors):
    model, *data = problem(name, tensors)
    difference, error = gap(model, "node", *data)
    assert abs(difference) < 4 * error < 0.5


def test_equals_the_sampled_elbo_with_weighted_rows(tensors):
    difference, error = gap(Network(SMALL), "node", *tensors, 1.0 + torch.arange(60.0).double() % 3)
    assert abs(difference) < 4 * error < 0.5


@pytest.mark.parametrize("name", BOUNDED)
def test_bounds_lie_a_little_below_the_sampled_elbo(name, tensors):
    model, *data = problem(name, tensors)
    difference, error = gap(model, "node", *data)
    assert -6 < difference < 3 * error


@pytest.mark.parametrize(
    ("name", "tolerance"), [("gaussian", 0.2), ("bernoulli", 0.2), ("categorical", 1.5)]
)
def test_the_joint_estimate_is_close_where_linearising_is_exact(name, tolerance, tensors):
    model, *data = problem(name, tensors)
    linear = Network(replace(model.structure, hidden=()), "nrd", model.likelihood)
    assert abs(gap(linear, "joint", *data)[0]) < tolerance


def test_joint_variance_and_curvature_match_the_jacobian(tensors):
    model, x, y = problem("two outputs", tensors)
    posterior = trained(model, "joint", x, y)[0].posterior()
    rows = Rows.of(x, y).map(narrowing(model.structure))
    jacobian = torch.autograd.functional.jacobian(lambda w: model.function(w, x)[0], posterior.mean)
    objective, tau = objective_for(posterior), posterior.noise["shape"] / posterior.noise["rate"]
    variance = ((jacobian @ posterior.dense_root()) ** 2).sum(-1).T
    assert torch.allclose(objective.forward_pass(posterior)(rows.batches[0]).variance, variance)
    curvature = torch.einsum("nkp,k,nkq->pq", jacobian, tau, jacobian)
    state = objective.start(posterior, rows)
    assert np.allclose(state.slope.curvature, curvature, atol=1e-3)
    assert np.allclose(state.rows.batches[0].variance, variance)


@pytest.mark.parametrize("family", MEAN_FIELD)
@pytest.mark.parametrize("name", EXACT + BOUNDED)
def test_gradients_match_autograd(name, family, tensors):
    model, *data = problem(name, tensors)
    posterior, rows = trained(model, family, *data, steps=4)[0].posterior(), Rows.of(*data)
    sums = objective_for(posterior).start(posterior, rows.map(narrowing(model.structure))).sums
    mean = posterior.mean.clone().requires_grad_()
    root = posterior.roots[0].clone().requires_grad_()
    expected_fit(replace(posterior, mean=mean, roots=(root, *posterior.roots[1:])), rows).backward()
    assert torch.allclose(model.structure.masked(sums.gradient), mean.grad, atol=1e-3)
    by_covariance = posterior.masked(unfold(sums.extra, root.shape[1]), 0)
    assert torch.allclose(2 * by_covariance @ root, root.grad, atol=1e-3)


@pytest.mark.parametrize("family", MEAN_FIELD)
@pytest.mark.parametrize("name", [*PRIORS, *EXACT[1:], *BOUNDED])
def test_no_step_lowers_the_bound(name, family, tensors):
    model, *data = (Network(SMALL, name), *tensors) if name in PRIORS else problem(name, tensors)
    bounds = trained(model, family, *data, steps=30)[1]
    assert np.diff(bounds).min() > -1e-7
    assert bounds[-1] > bounds[0] + 5


@pytest.mark.parametrize("family", ["node", "joint"])
def test_a_linear_network_is_bayesian_linear_regression(family, tensors):
    x, y = tensors
    # Sharp hyper-priors pin the prior precision at 2 and the noise precision at 9.
    model = Network(
        Structure.full(3, 0, skip=True),
        Single(HyperPrior(2e7, 1e7)),
        Gaussian(hyper=HyperPrior(9e7, 1e7)),
    )
    fit = optimise(Fit(Guide(model, family).posterior()), Rows.of(x, y), Pace(20, 0, 0.02))
    design = torch.cat([x, torch.ones(60, 1)], 1)
    covariance = design @ design.T / 2 + torch.eye(60) / 9
    evidence = pyro.distributions.MultivariateNormal(0 * y, covariance).log_prob(y)
    assert fit.score.total == pytest.approx(float(evidence), abs=1e-3)
    assert torch.allclose(
        fit.posterior.mean, design.T @ torch.linalg.solve(covariance, y) / 2, atol=1e-5
    )


def test_batches_and_threads_change_nothing(tensors):
    x, y = (part.repeat(150, *[1] * (part.ndim - 1)) for part in tensors)
    start = Fit(Guide(Network(SMALL)).posterior())
    whole, threaded = (
        optimise(start, Rows.of(x, y, threads=threads), Pace(3)) for threads in (1, 2)
    )
    weighted = optimise(start, Rows.of(*tensors, torch.full((60,), 150.0).double()), Pace(3))
    assert whole.score == threaded.score
    assert whole.score.total == pytest.approx(weighted.score.total, rel=1e-6)


@pytest.mark.parametrize("name", EXACT + BOUNDED)
def test_the_joint_sweep_scores_what_the_differentiable_objective_does(name, tensors):
    model, x, y = problem(name, tensors)
    rows = Rows.of(x, y, 1.0 + x[:, 0].abs())
    state = Joint().start(Guide(model, "joint").posterior(), rows.map(narrowing(model.structure)))
    first = state.score.total
    for step in range(6):
        state = Joint().improve(state, step < 2)
        fit = expected_fit(state.posterior.copied(), rows)
        assert state.score.fit == pytest.approx(float(fit), abs=0.01)
    assert state.score.total > first + 5
