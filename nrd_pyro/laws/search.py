"""The search for a law: grow a candidate, prune the best of its children, and keep every form."""

import math
from collections import Counter

import numpy as np

from nrd_pyro.laws.growth import Grower
from nrd_pyro.laws.pruning import pruned, with_unit_constants
from nrd_pyro.laws.sheet import Candidate, Sheet
from nrd_pyro.laws.starts import everyday_curves, plain_starts, scaled_by_flag
from nrd_pyro.laws.tree import Node, form_of, inputs_of
from nrd_pyro.search.watch import Watch

# Sweeps for a glance at a child, and for the best few of them.
_GLANCE = 10
_WHOLE_FIT = 40
_CHILDREN_KEPT = 4
# The everyday curves are tried along so many inputs, and for each level of so many flags.
_CURVED_INPUTS = 3
_SCALING_FLAGS = 2
# Much of the prior is on those curves, so the form of one costs this for each input that it names.
_EVERYDAY_NATS = 1.0
# A pole among the rows can fit one of them alone, and is seldom meant.
_POLE_NATS = 10.0
# A parent is one of so many best under a random limit of size, which is at least this many nats.
_PARENTS = 5
_LEAST_LIMIT = 6.0
# The share of the parents that have the leading kind of noise.
_LEADING_SHARE = 0.7
# Rows that leave this share of their variance unexplained can tell few laws apart, and get only a
# share of the rounds. Past the second, a wave would mostly fit their noise.
_PRECISE = 0.05
_NOISY_ROUNDS = 0.35
_TOO_NOISY_FOR_WAVES = 0.15
# A law may leave no more, since among so many forms one explains a little of any noise.
MOST_UNEXPLAINED = 0.5


class LawSearch:
    """The inputs come likeliest first. `best` has the best candidate of each form and noise."""

    def __init__(self, sheet: Sheet, rng: np.random.Generator) -> None:
        self.sheet = sheet
        self.rng = rng
        self.best: dict[tuple[str, int], Candidate] = {}
        self.finished: dict[tuple[str, int], Candidate] = {}
        self.least_squares: dict[tuple[str, int], float] = {}
        self.visits: Counter[tuple[str, int]] = Counter()
        self.everyday: set[str] = set()
        self.leaders = [-math.inf] * len(sheet.noises)

    def _record(self, candidate: Candidate) -> bool:
        """Whether it now leads under its noise."""
        form = form_of(candidate.tree)
        key = form, candidate.noise
        if not candidate.squares < self.least_squares.get(key, math.inf) * (
            1 - 1 / self.sheet.count
        ):
            return False
        self.least_squares[key] = candidate.squares
        finished = with_unit_constants(self.sheet, candidate)
        bonus = -_POLE_NATS * self.sheet.has_a_pole(candidate.tree)
        if form in self.everyday:
            bonus += max(0.0, candidate.form - _EVERYDAY_NATS * len(inputs_of(candidate.tree)))
        merit = finished.merit + bonus
        self.finished[key] = finished._replace(merit=merit, form=finished.form - bonus)
        self.best[key] = candidate._replace(merit=merit)
        self.visits[key] = 0
        leads = merit > self.leaders[candidate.noise]
        self.leaders[candidate.noise] = max(self.leaders[candidate.noise], merit)
        return leads

    def _settled(self, tree: Node, noise: int) -> Candidate:
        return pruned(self.sheet, self.sheet.fitted(tree, noise, _WHOLE_FIT))

    def keep(self, tree: Node, noise: int) -> None:
        """A new leader is tried under the other kinds of noise too."""
        candidate = self._settled(tree, noise)
        if self._record(candidate):
            for other in set(range(len(self.leaders))) - {noise}:
                self._record(self._settled(candidate.tree, other))

    def start(self) -> None:
        sheet = self.sheet
        numbers = [base for base in range(sheet.inputs) if base not in sheet.flags]
        curves = [
            tree for base in numbers[:_CURVED_INPUTS] for tree in everyday_curves(sheet, base)
        ]
        flags = sorted(sheet.flags)[:_SCALING_FLAGS]
        curves += [scaled_by_flag(tree, flag) for tree in curves for flag in flags]
        for noise in range(len(self.leaders)):
            for tree in curves:
                candidate = sheet.fitted(tree, noise, _WHOLE_FIT)
                self.everyday.add(form_of(candidate.tree))
                self._record(candidate)
            for tree in plain_starts(sheet):
                self.keep(tree, noise)

    def _parent(self) -> Candidate:
        """One of the best of its size, so that small stepping stones outlive large
        approximations.
        """
        noise = int(np.argmax(self.leaders))
        # Across a change of sign, relative noise may lead and yet not guide.
        is_misleading = self.sheet.noises[noise].targets.knee and self.sheet.noises[-1].scaffolding
        if is_misleading or self.rng.random() > _LEADING_SHARE:
            noise = int(self.rng.choice(np.flatnonzero(np.isfinite(self.leaders))))
        keys = [key for key in self.best if key[1] == noise]
        keys.sort(key=lambda key: -self.best[key].merit)
        largest = max(2 * _LEAST_LIMIT, 1.1 * self.best[keys[0]].nats)
        limit = _LEAST_LIMIT * (largest / _LEAST_LIMIT) ** self.rng.random()
        small = [key for key in keys if self.best[key].nats <= limit][:_PARENTS] or keys[:1]
        key = min(small, key=lambda key: (1 + small.index(key)) * (1 + self.visits[key]))
        self.visits[key] += 1
        return self.best[key]

    def grow(self, grower: Grower) -> None:
        parent = self._parent()
        children = [
            self.sheet.fitted(tree, parent.noise, _GLANCE) for tree in grower.children(parent)
        ]
        # Their idle numbers are still to be pruned, so they pay half their price.
        children.sort(key=lambda child: self.sheet.count * math.log(child.squares) + child.nats)
        for child in children[:_CHILDREN_KEPT]:
            if child.nats < math.inf:
                self.keep(child.tree, child.noise)

    @np.errstate(all="ignore")
    def run(self, rounds: int, unexplained: float, watch: Watch) -> list[Candidate]:
        """Finished candidates, the best first. It ends once half of the rounds have gained nothing.

        `unexplained` is the share of the target's variance that another model has left. If neither
        that model nor any start explains enough, there are no candidates.
        """
        self.start()
        unexplained = min([unexplained, *map(self.sheet.unexplained, self.best.values())])
        if unexplained > MOST_UNEXPLAINED:
            return []
        grower = Grower(self.sheet, unexplained < _TOO_NOISY_FOR_WAVES, self.rng)
        rounds = rounds if unexplained < _PRECISE else round(_NOISY_ROUNDS * rounds)
        best = -math.inf
        last_gain = 0
        for number in range(rounds):
            if max(self.leaders) > best + 1:
                best = max(self.leaders)
                last_gain = number
            if number >= last_gain + rounds / 2 or best == -math.inf or watch.expired():
                break
            self.grow(grower)
        finished = (
            each for each in self.finished.values() if not self.sheet.noises[each.noise].scaffolding
        )
        return sorted(finished, key=lambda each: -each.merit)
