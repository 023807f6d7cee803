"""Second-order and conjugate updates as a Pyro optimiser."""

from dataclasses import replace
from typing import Any

import torch
from pyro.optim import PyroOptim
from torch import Tensor

from nrd_pyro.core.score import Score
from nrd_pyro.nrd.guide import Guide
from nrd_pyro.nrd.model import Network
from nrd_pyro.nrd.sweep.elbo import ClosedFormELBO, as_rows, check_visible
from nrd_pyro.nrd.sweep.families import objective_for
from nrd_pyro.nrd.sweep.objective import FIRST_DAMPING, State
from nrd_pyro.nrd.sweep.rows import narrowing

_PAIRING = "Newton and its loss work as a pair: SVI(model, guide, newton, newton.loss)"


class _SharedLoss(ClosedFormELBO):
    """Pyro gives an optimiser no closure, so the loss leaves its work here for the step."""

    def __init__(self) -> None:
        super().__init__()
        self.state: State | None = None
        self.waiting: tuple[Guide, dict[str, Tensor]] | None = None
        self._data: list[tuple[Any, int]] = []

    def _state(self, guide: Guide, parameters: dict[str, Tensor], data: Any, named: Any) -> State:
        posterior = guide.posterior(parameters)
        given = [(part, getattr(part, "_version", 0)) for part in (*data, *named.values())]
        same_data = [(id(p), v) for p, v in given] == [(id(p), v) for p, v in self._data]
        if self.state is None or self.state.posterior is not posterior or not same_data:
            rows = as_rows(posterior.model, *data, **named).map(narrowing(posterior.structure))
            self.state = objective_for(posterior).start(posterior, rows)
            self._data = given
        return self.state

    def score(self, model: Network, guide: Guide, *data: Any, **named: Any) -> Score:
        check_visible(model, guide)
        return self._state(guide, guide.parameters(), data, named).score

    def loss_and_grads(self, model: Network, guide: Guide, *data: Any, **named: Any) -> float:
        check_visible(model, guide)
        if self.waiting:
            raise TypeError(_PAIRING)
        parameters = guide.parameters()
        state = self._state(guide, parameters, data, named)
        self.waiting = (guide, parameters)
        guide.linearised = guide.family == "joint"
        return -state.score.total


class Newton(PyroOptim):
    """One sweep over all the guide's parameters for each `svi.step`.

        newton = Newton()
        svi = SVI(model, guide, newton, newton.loss)

    The precisions and the noise stay fixed for the first `hold` steps, so that no node is
    switched off before it has learned anything.
    """

    def __init__(self, hold: int = 10) -> None:
        self.loss = _SharedLoss()
        self.hold = hold
        self.steps = 0
        self.damping = FIRST_DAMPING

    def __call__(self, params: Any, *args: Any, **kwargs: Any) -> None:
        waiting = self.loss.waiting
        state = self.loss.state
        self.loss.waiting = None
        if waiting is None or state is None:
            raise TypeError(_PAIRING)
        guide, parameters = waiting
        objective = objective_for(state.posterior)
        # Inference mode saves a fifth of the time, but its tensors must not reach autograd.
        with torch.inference_mode():
            state = objective.improve(replace(state, damping=self.damping), self.steps < self.hold)
        state = replace(state, posterior=state.posterior.copied())
        guide.write(state.posterior, parameters)
        self.loss.state, self.damping, self.steps = state, state.damping, self.steps + 1

    def get_state(self) -> dict[str, Any]:
        return {"steps": self.steps, "damping": self.damping}

    def set_state(self, state_dict: dict[str, Any]) -> None:
        self.steps = state_dict["steps"]
        self.damping = state_dict["damping"]
