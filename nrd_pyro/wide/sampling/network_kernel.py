"""What both MCMC kernels share: Pyro's protocol, and the draws of all but the weights."""

import copy
from multiprocessing import parent_process
from typing import Any

import numpy as np
import torch
from pyro.infer.mcmc.mcmc_kernel import MCMCKernel
from torch import Tensor

from nrd_pyro.core.isolation import check_handlers
from nrd_pyro.likelihoods.observation import first_latents
from nrd_pyro.nrd.model import Network
from nrd_pyro.nrd.precisions import compiled_sweep
from nrd_pyro.wide.sampling.engines import Engine, engine_for
from nrd_pyro.wide.sampling.state import State, sites_of, state_of

# The best share of one-dimensional random-walk moves to accept, and the longest such move.
_WALK_ACCEPTANCE = 0.44
_LONGEST_WALK = 3.0
_FIRST_WALK = 0.15
# Without a start, weights are drawn with this sd.
_FIRST_SD = 0.25


class NetworkKernel(MCMCKernel):
    """A subclass moves the weights, in `_advance`. Without a `seed`, torch gives one."""

    def __init__(self, model: Network, num_steps: int, seed: Any) -> None:
        name = type(self).__name__
        if type(model).__call__ is not Network.__call__:
            raise TypeError(f"{name} needs a Network with its own sites, unwrapped. Use NUTS.")
        if num_steps < 1:
            raise ValueError(f"num_steps must be at least 1, not {num_steps!r}")
        self.model = model
        self.num_steps = num_steps
        self.seed = seed
        self._chains_begun = 0
        self.transforms: dict[str, Any] = {}
        self._given_start: dict[str, Tensor] = {}
        self._start: dict[str, Tensor] = {}

    def setup(self, warmup_steps: int, *data: Any, **named: Any) -> None:
        """Take the model's arguments, or an engine that was made from them, which chains share."""
        check_handlers()
        if data and not isinstance(data[0], Tensor):
            self.engine: Engine = copy.copy(data[0])
        else:
            self.engine = engine_for(self.model, *data, **named)
        self._rng = self._generator()
        self._warm_up = warmup_steps
        self._calls = 0

        structure = self.model.structure
        parameters = self.model.likelihood.parameters(structure.outputs).values()
        priors = [parameter.prior for parameter in parameters for _ in range(parameter.size)]
        self._theta_shape, self._theta_rate = np.array(priors).reshape(-1, 2).T
        self._walks = np.full(len(priors), _FIRST_WALK)
        weights = torch.from_numpy(_FIRST_SD * self._rng.standard_normal(len(structure.weights)))
        start = {"weights": weights, "precisions": torch.ones(len(self.model.tying.keys))}
        start |= first_latents(self.model.likelihood, weights.new_zeros(structure.outputs))
        start |= self._given_start
        self._start = sites_of(self.model, state_of(self.model, start), start["weights"].ndim > 1)

    def _generator(self) -> np.random.Generator:
        """A list of numbers names one stream. Any other seed is mixed with torch's own, by which
        Pyro's `MCMC` tells chains in other processes apart, and with the count of chains so far.
        """
        if self.seed is None:
            return np.random.default_rng(int(torch.randint(2**62, ())))
        if isinstance(self.seed, list):
            return np.random.default_rng(self.seed)
        process = torch.initial_seed() if parent_process() else 0
        self._chains_begun += 1
        return np.random.default_rng([self.seed, process, self._chains_begun])

    def cleanup(self) -> None:
        """Let go of the rows and the compiled code, so that a finished chain pickles."""
        vars(self).pop("engine", None)

    @property
    def initial_params(self) -> dict[str, Tensor]:
        return self._start or self._given_start

    @initial_params.setter
    def initial_params(self, params: dict[str, Tensor]) -> None:
        self._given_start = params
        self._start = {}

    def sample(self, params: dict[str, Tensor]) -> dict[str, Tensor]:
        """The next draw after `params`."""
        state = state_of(self.model, params)
        state = state._replace(weights=state.weights * self.model.structure.mask.numpy())
        return sites_of(self.model, self.next_state(state), params["weights"].ndim > 1)

    def next_state(self, state: State) -> State:
        """`sample`, on arrays that need no check."""
        with np.errstate(all="ignore"):
            state = self._advance(state)
        self._calls += 1
        return state

    def _advance(self, state: State) -> State:
        raise NotImplementedError

    @property
    def warmed(self) -> float:
        """The share of the warm-up that is done."""
        return min(1.0, self._calls / self._warm_up) if self._warm_up else 1.0

    @property
    def _adapting(self) -> float:
        """The gain of Robbins-Monro steps, which shrinks during the warm-up and then is zero."""
        return 0.5 * (1 - self.warmed) ** 2 + 0.03 if self.warmed < 1 else 0.0

    def _prior_precision(self, state: State) -> np.ndarray:
        padded = np.hstack([state.precisions, np.ones((len(state.precisions), 1))])
        return np.asarray(padded[:, self.model.tying.arrays[0]].prod(1))

    def _draw_precisions(self, state: State) -> tuple[State, np.ndarray]:
        """A Gibbs draw of every precision, and each weight's prior precision after it."""
        tying = self.model.tying
        shapes = tying.shape.numpy(force=True)
        sweeps = [
            compiled_sweep(
                *tying.arrays,
                precisions,
                np.square(weights, dtype=float),
                self._rng.standard_gamma(shapes),
            )
            for weights, precisions in zip(state.weights, state.precisions, strict=True)
        ]
        precisions, products = map(np.array, zip(*sweeps, strict=True))
        return state._replace(precisions=precisions), products

    def _walk_parameters(self, state: State, outputs: Any) -> State:
        """A Metropolis move on the logarithm of each of the likelihood's parameters."""
        theta = state.theta
        fit = self.engine.log_likelihood(outputs, theta)
        for at, walk in enumerate(self._walks):
            move = walk * self._rng.standard_normal(len(theta))
            proposed = theta.copy()
            proposed[:, at] *= np.exp(move)
            proposed_fit = self.engine.log_likelihood(outputs, proposed)
            prior_gain = (
                self._theta_shape[at] * move - self._theta_rate[at] * (proposed - theta)[:, at]
            )
            accepted = proposed_fit - fit + prior_gain > -self._rng.exponential(size=len(theta))
            theta = np.where(accepted[:, None], proposed, theta)
            fit = np.where(accepted, proposed_fit, fit)
            if self.warmed < 1:
                change = np.exp(self._adapting * (accepted.mean() - _WALK_ACCEPTANCE))
                self._walks[at] = min(walk * change, _LONGEST_WALK)
        return state._replace(theta=theta)
