"""Two judges of a view by its evidence: a little network, and the Gaussian process.

Each has the default prior whatever was asked for, so that priors are compared on the same scales.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from nrd_pyro.fit.process import density_of
from nrd_pyro.fit.selection.restart import full_structure
from nrd_pyro.fit.settings import Settings, Stream
from nrd_pyro.fit.views import View
from nrd_pyro.nrd.model import Network
from nrd_pyro.nrd.moves.proposals import active_inputs, affordable
from nrd_pyro.nrd.posterior import Posterior
from nrd_pyro.nrd.priors import NRD
from nrd_pyro.nrd.sweep.optimiser import Fit, optimise
from nrd_pyro.predict.sample import Sample
from nrd_pyro.search.schedule import Pace
from nrd_pyro.search.watch import Watch
from nrd_pyro.tables.scaling import PIVOTS
from nrd_pyro.tables.targets import Targets, warped_targets
from nrd_pyro.wide.process.inference import Mode

_NODES = 6
_MOST_WEIGHTS = 100
FIRST = Pace(20, hold=6, tolerance=0.5)
# Another scale or likelihood shows its worth within this.
_TRIAL = Pace(8, tolerance=0.5)
# A simulator's output can gain from a far gentler logarithm than a noisy target does.
_GENTLE_PIVOTS = (0.1, 0.5, 1.5, 5.0)
# Few runs seldom include the largest output, so the logarithm holds this far past them.
_REACH = 2.0

Solution = TypeVar("Solution")


class Candidate(NamedTuple, Generic[Solution]):
    """`evidence` is in the user's units, so that views compare."""

    view: View
    solution: Solution
    evidence: float


class Judge(ABC, Generic[Solution]):
    sample: Sample

    @abstractmethod
    def first(self, view: View) -> Candidate[Solution]: ...

    @abstractmethod
    def refitted(self, old: Candidate[Solution], view: View) -> Candidate[Solution]: ...

    @abstractmethod
    def log_targets(self, plain: Targets, values: np.ndarray) -> list[Targets]:
        """The logarithms that it can tell apart, ever stronger."""


class LittleNetwork(Judge[Posterior]):
    def __init__(self, settings: Settings, sample: Sample, watch: Watch) -> None:
        self.settings = settings
        self.sample = sample
        self.watch = watch
        self.rng = np.random.default_rng([settings.seed, Stream.CHOICE])

    def _fitted(self, view: View, start: Posterior, pace: Pace) -> Candidate[Posterior]:
        fit = optimise(Fit(start), view.rows(self.sample), pace, lambda _: self.watch.expired())
        return Candidate(view, fit.posterior, fit.score.total + view.log_jacobian(self.sample))

    def first(self, view: View) -> Candidate[Posterior]:
        structure = replace(full_structure(self.settings, view), skip=True)
        inputs = {*active_inputs(structure, view.rows(self.sample)), *view.fixed}
        structure = replace(structure, inputs=tuple(sorted(inputs)))
        nodes = affordable(structure, _NODES, _MOST_WEIGHTS) if structure.hidden else 0
        structure = replace(structure, hidden=tuple(range(nodes)))
        model = Network(structure, view.prior(NRD()), view.likelihood)
        return self._fitted(view, Posterior.initial(model, "joint", self.rng), FIRST)

    def refitted(
        self, old: Candidate[Posterior], view: View, pace: Pace = _TRIAL
    ) -> Candidate[Posterior]:
        model = old.solution.model.rebuilt(likelihood=view.likelihood)
        return self._fitted(view, old.solution.moved(model, self.rng), pace)

    def log_targets(self, plain: Targets, values: np.ndarray) -> list[Targets]:
        return warped_targets(plain, values, PIVOTS)


class ProcessJudge(Judge[Mode]):
    """A little network cannot follow precise data, so it favours any scale that simplifies them."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample

    def _climbed(self, view: View, start: np.ndarray | None) -> Candidate[Mode]:
        density = density_of(view, self.sample, NRD())
        if start is not None and len(start) == len(density.mean):
            mode = density.climbed(start)
        else:
            mode = density.first_mode()
        return Candidate(view, mode, mode.log_density + view.log_jacobian(self.sample))

    def first(self, view: View) -> Candidate[Mode]:
        return self._climbed(view, None)

    def refitted(self, old: Candidate[Mode], view: View) -> Candidate[Mode]:
        return self._climbed(view, old.solution.point)

    def log_targets(self, plain: Targets, values: np.ndarray) -> list[Targets]:
        return [
            replace(each, scales=(each.scales[0].reaching(_REACH),))
            for each in warped_targets(plain, values, _GENTLE_PIVOTS)
        ]
