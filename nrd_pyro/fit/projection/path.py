"""A path of ever smaller students: SVI on the teacher's rows, and then a cut of the cheapest."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nrd_pyro.fit.projection.cutting import Cutter
from nrd_pyro.fit.projection.start import dense_structure, first_student
from nrd_pyro.fit.projection.teacher import Teacher
from nrd_pyro.nrd.moves.space import TableSpace
from nrd_pyro.nrd.posterior import Posterior, shared_places
from nrd_pyro.nrd.structure import Structure
from nrd_pyro.nrd.sweep.optimiser import Fit
from nrd_pyro.predict.fitted import Student
from nrd_pyro.search.schedule import Pace
from nrd_pyro.search.watch import Watch

_FIRST = Pace(10, hold=2)
_AFTER_A_CUT = Pace(3)
# A network with no hidden node is solved at once.
_STRAIGHT = Pace(2)
# A step keeps this share of the weights, or the second while there are many.
_KEPT = 0.85
_KEPT_OF_MANY = 0.75
_MANY = 80


@dataclass
class Projector:
    """Each input in `held` keeps a weight in every student."""

    teacher: Teacher
    searched: Posterior
    rng: np.random.Generator
    watch: Watch
    held: Collection[int] = ()

    @property
    def _space(self) -> TableSpace:
        return TableSpace(self.teacher.rows, self.rng)

    def _refitted(self, start: Fit, pace: Pace) -> Fit:
        return self._space.refit(start, pace, lambda _: self.watch.expired())

    def first(self, structure: Structure) -> Fit:
        start = first_student(self.teacher, self.searched, structure, self.rng)
        return self._refitted(Fit(start), _FIRST)

    def cutter(self, fit: Fit) -> Cutter:
        return Cutter(fit.posterior.structure, self._space.ranking(fit), self.held)

    def after(self, fit: Fit, cutter: Cutter) -> Fit:
        """The refit of what a cutter has left. The others make up for a cut, if that helps."""
        old = fit.posterior
        smaller = cutter.smaller()
        plain = self._space.moved(old, smaller)
        here, _ = shared_places(old.structure.weights, smaller.weights)
        shifted = smaller.masked(old.mean.new_tensor(cutter.estimate.mean)[here])
        start = min(plain, replace(plain, mean=shifted), key=self.teacher.extra_error)
        pace = _AFTER_A_CUT if smaller.hidden else _STRAIGHT
        return self._refitted(Fit(start, damping=fit.damping), pace)

    def student(self, fit: Fit) -> Student:
        return Student(fit.posterior, self.teacher.extra_error(fit.posterior))

    def by_weights(self, fit: Fit) -> Iterator[Student]:
        """From this fit down, until nothing more may go."""
        yield self.student(fit)
        while not self.watch.expired():
            cutter = self.cutter(fit)
            wanted = int(cutter.size * (_KEPT_OF_MANY if cutter.size > _MANY else _KEPT))
            while cutter.size > wanted and cutter.cut_one():
                pass
            if not cutter.gone:
                return
            fit = self.after(fit, cutter)
            yield self.student(fit)

    def by_inputs(self, fit: Fit) -> Iterator[Student]:
        """Below this fit, with ever fewer inputs."""
        while len(inputs := fit.posterior.structure.inputs) > 1:
            cutter = self.cutter(fit)
            if not all(cutter.cut_an_input() for _ in range(max(1, len(inputs) // 5))):
                return
            fit = self._refitted(self.after(fit, cutter), _AFTER_A_CUT)
            yield self.student(fit)

    def paths(self, inputs: Sequence[int], weights: int) -> list[Iterator[Student]]:
        """One from a dense network, and one from a line, which cuts alone seldom arrive at."""
        dense = dense_structure(self.teacher, self.searched.structure, inputs, weights)
        line = replace(dense, hidden=(), skip=True)
        return [self.by_weights(self.first(each)) for each in dict.fromkeys((dense, line))]


def front(students: Iterable[Student]) -> list[Student]:
    """Those that no other beats in both size and error, the smallest first."""
    best: list[Student] = []
    for student in sorted(students, key=lambda each: (each.weights, each.extra_error)):
        if not best or student.extra_error < best[-1].extra_error:
            best.append(student)
    return best
