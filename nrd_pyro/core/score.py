"""What structures are compared by."""

import math
from typing import NamedTuple


class Score(NamedTuple):
    """An objective in nats, in its parts. Unless `is_bound`, it only estimates the evidence."""

    fit: float
    weights: float
    hyper_priors: float
    is_bound: bool

    @property
    def total(self) -> float:
        return self.fit + self.weights + self.hyper_priors


def log_subsets(count: int, chosen: int) -> float:
    """ln C(count, chosen), held past half, where it would fall again and reward idle parts."""
    chosen = min(chosen, count // 2)
    return math.lgamma(count + 1) - math.lgamma(chosen + 1) - math.lgamma(count - chosen + 1)
