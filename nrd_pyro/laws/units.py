"""A law in the user's units. The search sees each column over its typical size."""

import math
from typing import NamedTuple

import numpy as np

from nrd_pyro.laws.tree import SUM, Node, Term, nodes_of, reference


class Units(NamedTuple):
    """The typical size of each input, and of the target."""

    inputs: np.ndarray
    target: float


def _log_unit(term: Term, units: Units) -> float:
    """ln of what turns the term's constant into the user's, if each sum is over its reference."""
    total = 0.0
    for base, power, _ in term.factors:
        if isinstance(base, int):
            total -= power * math.log(units.inputs[base])
        elif base.kind == SUM:
            total += power * _log_size(reference(base), units)
    return total


def _log_size(term: Term, units: Units) -> float:
    return math.log(abs(term.constant) + 1e-300) + _log_unit(term, units)


def in_users_units(tree: Node, units: Units) -> np.ndarray:
    """Each term's constant, in the order of the tree's walk."""
    logs = []
    signs = []
    for each in nodes_of(tree):
        if each is tree:
            shift = math.log(units.target)
        else:
            shift = -_log_size(reference(each), units) if each.kind == SUM else 0.0
        logs += [_log_size(term, units) + shift for term in each.terms]
        signs += [term.constant for term in each.terms]
    return np.asarray(np.copysign(np.exp(np.clip(logs, -700, 700)), signs))
