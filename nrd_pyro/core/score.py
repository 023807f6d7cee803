"""What structures are compared by."""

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
