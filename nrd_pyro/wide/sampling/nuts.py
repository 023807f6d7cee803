"""Pyro's NUTS on a network, started from its variational fit."""

import torch
from pyro.infer import MCMC, NUTS
from pyro.infer.autoguide import init_to_value
from pyro.infer.mcmc.util import initialize_model
from torch import Tensor

from nrd_pyro.core.isolation import isolated, seeded
from nrd_pyro.likelihoods.values import elementwise
from nrd_pyro.nrd.posterior import Posterior


def run_chain(
    posterior: Posterior, data: tuple[Tensor, ...], draws: int, warmup: int, seed: int
) -> tuple[dict[str, Tensor], Tensor]:
    """One chain's draws at each site, and which of them diverged.

    The sampler moves in coordinates in which the variational posterior is a standard normal.
    """
    of_latents = posterior.model.likelihood.expectations.latent_posteriors(posterior.noise)
    gammas = {"precisions": (posterior.shape, posterior.rate)}
    gammas |= {
        n: (elementwise(g).concentration, elementwise(g).rate) for n, g in of_latents.items()
    }
    start = {"weights": posterior.mean} | {
        name: shape / rate for name, (shape, rate) in gammas.items()
    }
    root = posterior.dense_root()

    def unconstrained(white: dict[str, Tensor]) -> dict[str, Tensor]:
        logs = {name: start[name].log() + white[name] * gammas[name][0].rsqrt() for name in gammas}
        return logs | {"weights": posterior.mean + white["weights"] @ root.T}

    with isolated(), seeded(seed), torch.enable_grad():
        strategy = init_to_value(values=start)
        potential = initialize_model(
            posterior.model, data, init_strategy=strategy, max_plate_nesting=1
        )[1]
        kernel = NUTS(potential_fn=lambda white: potential(unconstrained(white)), max_tree_depth=7)
        first = {name: 0.1 * torch.randn_like(value) for name, value in start.items()}
        chain = MCMC(kernel, draws, warmup, first, disable_progbar=True)
        chain.run()
    free = {name: value.detach() for name, value in unconstrained(chain.get_samples()).items()}
    diverged = torch.zeros(draws, dtype=torch.bool)
    diverged[chain._diagnostics[0]["divergences"]] = True
    return free | {name: free[name].exp() for name in gammas}, diverged
