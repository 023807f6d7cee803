"""Time to the bound that stock SVI has after 20,000 steps: concrete, 16 nodes, diagonal guide."""

import time

import numpy as np
import pandas as pd
import pyro
import torch
from pyro.infer import SVI, Trace_ELBO
from pyro.optim import Adam

from benchmarks.harness import DATA, Record
from nrd_pyro import ClosedFormELBO, Guide, Network, Newton, Structure
from nrd_pyro.core.isolation import isolated
from nrd_pyro.likelihoods.gaussian import NOISE_HYPER_PRIOR

STEPS, RATES = 20_000, (0.003, 0.01, 0.03)


def _problem() -> tuple[Network, torch.Tensor, torch.Tensor]:
    table = torch.tensor(pd.read_csv(DATA / "uci" / "concrete.csv").to_numpy(float))
    table = (table - table.mean(0)) / table.std(0)
    return Network(Structure.full(8, 16)), table[:, :-1], table[:, -1]


def _fast_path(aim: float) -> Record:
    """The median of five runs from the start that Adam had."""
    model, x, y = _problem()
    times, steps = [], 0
    for _ in range(5):
        with isolated():
            start, guide, newton = time.perf_counter(), Guide(model, "diagonal"), Newton()
            svi = SVI(model, guide, newton, newton.loss)
            while svi.evaluate_loss(x, y) > -aim and newton.steps < 1000:
                svi.step(x, y)
            times.append(time.perf_counter() - start)
            steps, reached = newton.steps, svi.evaluate_loss(x, y) <= -aim
    return {"ours": float(np.median(times)) if reached else float("inf"), "steps": steps}


def against_pyro(rate: float) -> Record:
    model, x, y = _problem()
    with isolated(), pyro.validation_enabled(False):
        torch.manual_seed(0)
        guide = Guide(model, "diagonal")
        svi, start = SVI(model, guide, Adam({"lr": rate}), Trace_ELBO()), time.perf_counter()
        for _ in range(STEPS):
            svi.step(x, y)
        seconds, bound = time.perf_counter() - start, -ClosedFormELBO().loss(model, guide, x, y)
    return {"peer": seconds, "bound": bound} | _fast_path(bound)


def against_numpyro(rate: float) -> Record:
    import jax
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist

    numpyro.enable_x64()
    network, x, y = _problem()
    with isolated():
        first = {
            name: value.detach().numpy()
            for name, value in Guide(network, "diagonal").parameters().items()
        }
    tying, inputs, targets = network.tying, jnp.array(x.numpy()), jnp.array(y.numpy())

    def model() -> None:
        precisions = numpyro.sample(
            "precisions",
            dist.Gamma(tying.hyper_shape.numpy(), tying.hyper_rate.numpy()).to_event(1),
        )
        weights = numpyro.sample(
            "weights", dist.Normal(0, precisions[tying.index.numpy()].prod(-1) ** -0.5).to_event(1)
        )
        noise = numpyro.sample("noise", dist.Gamma(*NOISE_HYPER_PRIOR).expand([1]).to_event(1))
        hidden, output = weights[:144].reshape(16, 9), weights[144:]
        mean = (
            jax.scipy.special.erf((inputs @ hidden[:, :8].T + hidden[:, 8]) / 2**0.5) @ output[:16]
            + output[16]
        )
        numpyro.sample("y", dist.Normal(mean, noise**-0.5).to_event(1), obs=targets)

    def guide() -> None:
        p = {name: numpyro.param(name, jnp.array(value)) for name, value in first.items()}
        shape, log_sd = (
            jnp.exp(p["precision_log_shape"]),
            jnp.append(p["hidden_root"], p["output_root"]),
        )
        numpyro.sample(
            "precisions", dist.Gamma(shape, shape / jnp.exp(p["precision_log_mean"])).to_event(1)
        )
        numpyro.sample("weights", dist.Normal(p["weight_mean"], jnp.exp(log_sd)).to_event(1))
        numpyro.sample(
            "noise",
            dist.Gamma(jnp.exp(p["noise_log_shape"]), jnp.exp(p["noise_log_rate"])).to_event(1),
        )

    svi = numpyro.infer.SVI(model, guide, numpyro.optim.Adam(rate), numpyro.infer.Trace_ELBO())
    state = svi.init(jax.random.PRNGKey(0))
    loop = (
        jax.jit(lambda s: jax.lax.scan(lambda s, _: svi.update(s), s, length=STEPS)[0])
        .lower(state)
        .compile()
    )
    start = time.perf_counter()
    state = jax.block_until_ready(loop(state))
    seconds = time.perf_counter() - start
    with isolated():
        for name, value in svi.get_params(state).items():
            pyro.param(name, torch.tensor(np.asarray(value)))
        bound = -ClosedFormELBO().loss(network, Guide(network, "diagonal"), x, y)
    return {"peer": seconds, "bound": bound} | _fast_path(bound)
