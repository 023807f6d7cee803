"""Each likelihood against Pyro's sampled ELBO, and its predictions against its own draws."""

import numpy as np
import pyro.distributions as dist
import pytest
import torch
from pyro.infer import SVI, Trace_ELBO

import nrd_pyro
from nrd_pyro import (
    ClosedFormELBO,
    Gaussian,
    Guide,
    Likelihood,
    Network,
    Newton,
    Parameter,
    Structure,
    select,
)
from nrd_pyro.core.isolation import seeded
from nrd_pyro.likelihoods import Binomial, Counts, Ordinal, Positive, Proportion, Survival
from nrd_pyro.nrd.sweep.families import sampled_fit
from nrd_pyro.nrd.sweep.rows import Rows


class Laplace(Likelihood):
    def parameters(self, outputs):
        return {"scale": Parameter(0.5, size=outputs)}

    def distribution(self, output, spread, latents):
        return dist.Laplace(output, latents["scale"])


class Tanh(Network):
    def activation(self, z):
        return torch.tanh(z)


OWN = [
    Counts(),
    Binomial(),
    Proportion(),
    Proportion(True),
    Positive(),
    Positive(True),
    Survival(),
    Ordinal((0, 1, 2, 3)),
    Laplace(),
]


def fitted(model, *data):
    guide, newton = Guide(model, "node"), Newton(hold=3)
    svi = SVI(model, guide, newton, newton.loss)
    losses = [svi.step(*data) for _ in range(15)]
    assert losses[-1] < losses[0] - 5
    with seeded(0):
        return guide, -Trace_ELBO(
            num_particles=4000, vectorize_particles=True, max_plate_nesting=1
        ).loss(model, guide, *data)


@pytest.mark.parametrize("likelihood", OWN, ids=repr)
def test_quadrature_is_near_the_sampled_elbo_and_the_reported_bound_is_below(likelihood, tensors):
    (x, f), outputs = tensors, likelihood.outputs(1)
    given = (1 + torch.arange(60.0)[:, None] % 4).double() % (2 if likelihood == Survival() else 9)
    with seeded(0):
        output = 1.5 * f[:, None].expand(-1, outputs)
        latents = likelihood.expectations.initial(torch.ones(outputs).double())
        y = likelihood.observe(output, 0 * output, latents, given)[0].sample().double()
    y = torch.cat([y, given], 1) if likelihood.conditioned else y
    model = Network(Structure.full(3, 2, outputs, skip=True), "nrd", likelihood)
    guide, sampled = fitted(model, x, y)
    score = ClosedFormELBO().score(model, guide, x, y)
    assert not score.is_bound and score.total == pytest.approx(sampled, abs=1.0)
    assert (
        sampled - 2.5
        < score._replace(fit=sampled_fit(guide.posterior(), Rows.of(x, y))).total
        < sampled + 0.1
    )


def test_another_activation_has_its_own_bound_and_search(tensors):
    model = Tanh(Structure.full(3, 3))
    guide, sampled = fitted(model, *tensors)
    assert -ClosedFormELBO().loss(model, guide, *tensors) == pytest.approx(sampled, abs=0.4)
    chosen = select(guide.posterior(), *tensors, search="grow").posterior
    assert type(chosen.model) is Tanh and chosen.structure.inputs == (0, 1)
    assert (chosen.model.function(chosen.mean, tensors[0])[0][:, 0] - tensors[1]).std() < 0.15


@pytest.mark.slow
def test_a_users_likelihood_selects_fits_and_loads(tensors, quick, tmp_path):
    start = Guide(Network(Structure.full(3, 2), likelihood=Laplace()), "joint").posterior()
    assert select(start, *tensors, search="grow").posterior.structure.inputs == (0, 1)
    x, y = tensors[0].numpy(), 50 + 10 * tensors[1].numpy()
    model = quick(likelihood=Laplace(), hidden=2).fit(x, y)
    lower, upper = model.predict_interval(x)
    assert (
        model.score(x, y) > 0.97
        and np.mean((lower < y) & (y < upper)) > 0.85
        and model.elbo_parts_.is_bound
    )
    model.save(tmp_path / "m")
    with pytest.raises(nrd_pyro.ModelFileError, match=r"likelihood=Laplace\(\)"):
        nrd_pyro.load(tmp_path / "m")
    assert np.array_equal(nrd_pyro.load(tmp_path / "m", Laplace()).predict(x), model.predict(x))


def test_closed_forms_for_another_distribution_are_not_inherited(tensors):
    class Disguised(Gaussian):
        def distribution(self, output, spread, latents):
            return dist.Laplace(output, latents["noise_precision"].rsqrt()).to_event(1)

    model = Network(Structure.full(3, 2), likelihood=Disguised())
    guide, sampled = fitted(model, *tensors)
    assert -ClosedFormELBO().loss(model, guide, *tensors) == pytest.approx(sampled, abs=1.5)
