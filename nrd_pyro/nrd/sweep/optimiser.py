"""Second-order and conjugate updates as a Pyro optimiser."""

from dataclasses import replace
from typing import Any, NamedTuple

from pyro.infer import SVI
from pyro.optim import PyroOptim
from torch import Tensor

from nrd_pyro.core.isolation import isolated
from nrd_pyro.core.score import Score
from nrd_pyro.nrd.guide import Guide
from nrd_pyro.nrd.model import Network
from nrd_pyro.nrd.posterior import Posterior
from nrd_pyro.nrd.sweep.elbo import ClosedFormELBO, as_rows, check_visible
from nrd_pyro.nrd.sweep.families import objective_for
from nrd_pyro.nrd.sweep.objective import FIRST_DAMPING, Objective
from nrd_pyro.nrd.sweep.rows import Rows, narrowing
from nrd_pyro.search.protocol import Stop
from nrd_pyro.search.schedule import Pace

_PAIRING = "Newton and its loss work as a pair: SVI(model, guide, newton, newton.loss)"


class _SharedLoss(ClosedFormELBO):
    """Pyro gives an optimiser no closure, so the loss leaves its work here for the step."""

    def __init__(self) -> None:
        super().__init__()
        self.state: Any = None
        self.posterior: Posterior | None = None  # the state's, as the guide knows it
        self.waiting: tuple[Guide, dict[str, Tensor]] | None = None
        self._data: list[tuple[Any, int]] = []

    def _state(self, guide: Guide, parameters: dict[str, Tensor], data: Any, named: Any) -> Any:
        posterior = guide.posterior(parameters)
        given = [(part, getattr(part, "_version", 0)) for part in (*data, *named.values())]
        same_data = [(id(p), v) for p, v in given] == [(id(p), v) for p, v in self._data]
        if self.posterior is not posterior or not same_data:
            rows = as_rows(posterior.model, *data, **named).map(narrowing(posterior.structure))
            self.state = objective_for(posterior).start(posterior, rows)
            self.posterior = posterior
            self._data = given
        return self.state

    def score(self, model: Network, guide: Guide, *data: Any, **named: Any) -> Score:
        check_visible(model, guide)
        score: Score = self._state(guide, guide.parameters(), data, named).score
        return score

    def loss_and_grads(self, model: Network, guide: Guide, *data: Any, **named: Any) -> float:
        check_visible(model, guide)
        if self.waiting:
            raise TypeError(_PAIRING)
        parameters = guide.parameters()
        state = self._state(guide, parameters, data, named)
        self.waiting = (guide, parameters)
        guide.linearised = guide.family == "joint"
        return -float(state.score.total)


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
        state = self._advanced(objective_for(guide.posterior(parameters)), state)
        posterior = state.posterior
        guide.write(posterior, parameters)
        self.loss.state = state
        self.loss.posterior = posterior

    def _swept(self, objective: Objective, state: Any) -> Any:
        state = objective.improve(replace(state, damping=self.damping), self.steps < self.hold)
        self.damping = state.damping
        self.steps += 1
        return state

    def _advanced(self, objective: Objective, state: Any) -> Any:
        return self._swept(objective, state)

    def get_state(self) -> dict[str, Any]:
        return {"steps": self.steps, "damping": self.damping}

    def set_state(self, state_dict: dict[str, Any]) -> None:
        self.steps = state_dict["steps"]
        self.damping = state_dict["damping"]


class Refit(Newton):
    """A whole run of sweeps in one `svi.step`, which leaves the guide at the best of them."""

    def __init__(self, pace: Pace, stop: Stop, damping: float) -> None:
        super().__init__(pace.hold)
        self.pace = pace
        self.stop = stop
        self.damping = damping

    def _advanced(self, objective: Objective, state: Any) -> Any:
        best = replace(state, damping=self.damping)
        scores: list[float] = []
        for step in range(self.pace.steps):
            state = self._swept(objective, state)
            # An estimate can fall while the fit improves, so held steps are no candidates.
            if step <= self.hold or state.score.total > best.score.total:
                best = state
            scores.append(best.score.total)
            if self.pace.has_settled(scores) or self.stop(scores):
                break
        return best


class Fit(NamedTuple):
    """A start has no score yet."""

    posterior: Posterior
    score: Score = Score(-float("inf"), 0.0, 0.0, False)
    steps: int = 0
    damping: float = FIRST_DAMPING


def optimise(start: Fit, rows: Rows, pace: Pace, stop: Stop = lambda scores: False) -> Fit:
    """The best state that the sweeps pass through."""
    with isolated():
        guide = Guide.starting_at(start.posterior)
        refit = Refit(pace, stop, start.damping)
        SVI(guide.model, guide, refit, refit.loss).step(rows)
        best = refit.loss.state
        return Fit(guide.posterior(), best.score, refit.steps, best.damping)
