"""The sampler as a Pyro kernel."""

from collections import OrderedDict
from typing import Any

import numpy as np
import pyro
import torch
from pyro.infer.mcmc.mcmc_kernel import MCMCKernel
from torch import Tensor

from nrd_pyro.core.isolation import check_handlers
from nrd_pyro.tabular.network.model import Network
from nrd_pyro.tabular.sampling.chain import Sampler, State
from nrd_pyro.tabular.variational.elbo import checked_rows

# Sweeps in which weights find the data before the precisions may switch them off.
HOLD = 3


class GibbsHMC(MCMCKernel):
    """Hamiltonian steps on a `Network`'s weights, and Gibbs draws of its precisions.

        mcmc = MCMC(GibbsHMC(network), num_samples=300, warmup_steps=300)
        mcmc.run(x, y)

    A trajectory has `num_steps` leaps. The likelihood's parameters get Metropolis moves. Step
    sizes adapt during warm-up only. The seed comes from torch's generator.
    """

    def __init__(self, model: Network, num_steps: int = 50) -> None:
        if type(model).__call__ is not Network.__call__:
            raise TypeError("GibbsHMC needs a Network with its own sites, unwrapped. Use NUTS.")
        if num_steps < 1:
            raise ValueError(f"num_steps must be at least 1, not {num_steps!r}")
        self.model, self.num_steps = model, num_steps
        self.transforms: dict[str, Any] = {}
        self._initial: dict[str, Tensor] | None = None

    def setup(self, warmup_steps: int, *data: Any, **named: Any) -> None:
        check_handlers()
        self._sampler = sampler = Sampler(self.model, *checked_rows(*data, **named))
        self._rng = np.random.default_rng(int(torch.randint(2**62, ())))
        self._warmup, self._sweeps, self._accepted = warmup_steps, 0, 0.0
        self._divergences: list[int] = []
        size = len(self.model.structure.weights)
        start = {"weights": torch.from_numpy(self._rng.standard_normal(size) / 4)}
        start["precisions"] = torch.ones(len(sampler.shape))
        start |= {name: torch.full((p.size,), p.first) for name, p in sampler.parameters.items()}
        weights, precisions, *own = (
            (self._initial or {}).get(name, first).detach().cpu().double().numpy()
            for name, first in start.items()
        )
        self._state = sampler.start(weights, precisions, np.concatenate([np.zeros(0), *own]))
        self._tuning = sampler.first_tuning(self._state)

    def _sites(self, state: State) -> dict[str, Tensor]:
        sizes = {name: parameter.size for name, parameter in self._sampler.parameters.items()}
        own = np.split(state.theta, np.cumsum(list(sizes.values()), dtype=int))
        sites = {"precisions": state.precisions, "weights": state.weights}
        sites |= dict(zip(sizes, own, strict=False))
        return {
            name: torch.tensor(value, device=self.model.device) for name, value in sites.items()
        }

    @property
    def initial_params(self) -> dict[str, Tensor]:
        return self._sites(self._state)

    @initial_params.setter
    def initial_params(self, params: dict[str, Tensor]) -> None:
        self._initial = params

    def sample(self, params: dict[str, Tensor]) -> dict[str, Tensor]:
        sampler, number = self._sampler, self._sweeps - self._warmup
        hold = self._sweeps < min(HOLD, self._warmup)
        with pyro.validation_enabled(False):
            self._state, record = sampler.sweep(
                self._state, self._tuning, self.num_steps, self._rng, hold
            )
        if number < 0:
            done = self._sweeps / self._warmup
            self._tuning = sampler.tuned(self._tuning, self._state, record, done)
        else:
            self._accepted += (record.acceptance - self._accepted) / (number + 1)
            if record.diverging:
                self._divergences.append(number)
        self._sweeps += 1
        return self._sites(self._state)

    def logging(self) -> OrderedDict[str, str]:
        return OrderedDict(step=f"{self._tuning.step:.2e}", accepted=f"{self._accepted:.2f}")

    def diagnostics(self) -> dict[str, Any]:
        return {"divergences": self._divergences, "acceptance rate": self._accepted}
