"""Which weights and nodes a student loses next: those that cost least for each weight freed."""

from collections.abc import Collection

import numpy as np

from nrd_pyro.core.graph import Node, Part
from nrd_pyro.nrd.moves.rankings import LocalEstimate
from nrd_pyro.nrd.structure import Structure


class Cutter:
    """It conditions the `estimate` on each cut, so that of two stand-ins only one goes.

    Each input in `held` keeps a weight at the least. Biases go only with their nodes.
    """

    def __init__(
        self, structure: Structure, estimate: LocalEstimate, held: Collection[int]
    ) -> None:
        weights = structure.weights
        self.structure = structure
        self.estimate = estimate
        self.alive = structure.mask.numpy().copy()
        self.gone: list[Part] = []
        # For each weight: the input that it leaves, and the hidden node at each end, or else -1.
        self.input = np.array([w.source.id if w.source.kind == "input" else -1 for w in weights])
        self.into = np.array([w.target.id if w.target.kind == "hidden" else -1 for w in weights])
        self.out_of = np.array([w.source.id if w.source.kind == "hidden" else -1 for w in weights])
        self.is_held = np.isin(self.input, list(held))
        is_fixed = np.isin(self.input, structure.direct) & (self.into < 0)
        self.may_go = ((self.input >= 0) | (self.out_of >= 0)) & ~is_fixed
        self.node_costs = {id: self._node_cost(id) for id in structure.hidden}

    @property
    def size(self) -> int:
        return int(self.alive.sum())

    def _of_node(self, id: int) -> np.ndarray:
        return np.asarray(self.alive & ((self.into == id) | (self.out_of == id)))

    def _node_cost(self, id: int) -> float:
        of_node = self._of_node(id)
        elsewhere = set(self.input[self.alive & ~of_node].tolist())
        if not elsewhere.issuperset(self.input[of_node & self.is_held].tolist()):
            return np.inf
        return self.estimate.cost(Node("hidden", id)) / int(of_node.sum())

    def _is_last(self, owner: np.ndarray, among: np.ndarray | bool = True) -> np.ndarray:
        """Whether each weight is the only living one of its owner."""
        counted = self.alive & (owner >= 0) & among
        counts = np.bincount(owner[counted], minlength=owner.max() + 2)
        return np.asarray(counted & (counts[owner] == 1))

    def _weight_costs(self) -> np.ndarray:
        is_needed = self._is_last(self.into, self.input >= 0) | self._is_last(self.out_of)
        is_needed |= self._is_last(self.input, self.is_held)
        return np.where(self.alive & self.may_go & ~is_needed, self.estimate.costs(), np.inf)

    def _remove(self, part: Part, places: np.ndarray | int) -> None:
        self.estimate.remove(part)
        self.alive[places] = False
        self.gone.append(part)

    def cut_one(self) -> bool:
        """Cut the cheapest weight or node. False means that nothing may go."""
        costs = self._weight_costs()
        place = int(costs.argmin())
        # A node's cost is worked out anew only when its old one would win.
        for id in sorted(self.node_costs, key=self.node_costs.__getitem__):
            if self.node_costs[id] >= costs[place]:
                break
            self.node_costs[id] = self._node_cost(id)
            if self.node_costs[id] < costs[place]:
                self._remove(Node("hidden", id), self._of_node(id))
                del self.node_costs[id]
                return True
        if np.isinf(costs[place]):
            return False
        self._remove(self.structure.weights[place], place)
        return True

    def cut_an_input(self) -> bool:
        """Cut the cheapest whole input. False means that none may go."""
        inputs = set(self.input[self.alive].tolist()) - {-1, *self.structure.direct}
        if not inputs:
            return False
        id = min(sorted(inputs), key=lambda id: self.estimate.cost(Node("input", id)))
        self._remove(Node("input", id), self.input == id)
        return True

    def smaller(self) -> Structure:
        """The structure that is left, without any input or node that has been cut off."""
        structure = self.structure
        read = set(self.input[self.alive].tolist())
        fed = set(self.into[self.alive & (self.input >= 0)].tolist())
        loose = [Node("input", id) for id in structure.inputs if id not in read]
        loose += [Node("hidden", id) for id in structure.hidden if id not in fed]
        return structure.without([*self.gone, *loose])
