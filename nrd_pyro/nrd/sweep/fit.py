"""Run SVI on one network for tables."""

from typing import NamedTuple

from pyro.infer import SVI

from nrd_pyro.core.isolation import isolated
from nrd_pyro.core.score import Score
from nrd_pyro.nrd.guide import Guide
from nrd_pyro.nrd.posterior import Posterior
from nrd_pyro.nrd.sweep.objective import FIRST_DAMPING
from nrd_pyro.nrd.sweep.optimiser import Newton
from nrd_pyro.nrd.sweep.rows import Rows
from nrd_pyro.search.protocol import Stop
from nrd_pyro.search.schedule import Pace


class Fit(NamedTuple):
    """A start has no score yet."""

    posterior: Posterior
    score: Score = Score(-float("inf"), 0.0, 0.0, False)
    steps: int = 0
    damping: float = FIRST_DAMPING


def optimise(start: Fit, rows: Rows, pace: Pace, stop: Stop = lambda scores: False) -> Fit:
    """The best state that the sweeps pass through."""
    with isolated():
        model = start.posterior.model
        guide = Guide.starting_at(start.posterior)
        newton = Newton(pace.hold)
        newton.damping = start.damping
        svi = SVI(model, guide, newton, newton.loss)
        scores: list[float] = []
        best = start._replace(score=newton.loss.score(model, guide, rows))
        for step in range(pace.steps):
            svi.step(rows)
            state = newton.loss.state
            assert state is not None
            # An estimate can fall while the fit improves, so held steps are no candidates.
            if step <= pace.hold or state.score.total > best.score.total:
                best = Fit(state.posterior, state.score, 0, state.damping)
            scores.append(best.score.total)
            if pace.has_settled(scores) or stop(scores):
                break
    return best._replace(steps=len(scores))
