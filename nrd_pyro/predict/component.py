"""What a predictor asks of each of its components. No Pyro sites are run.

`x` is rows × encoded columns. Given an array, a component takes its quickest path. Given a tensor,
it takes one that torch can differentiate and export.
"""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple, Self

import numpy as np
from torch import Tensor

from nrd_pyro.core.arrays import Array
from nrd_pyro.predict.left_out import LeftOut, TrainingRows, by_cavity
from nrd_pyro.predict.parts import Parts
from nrd_pyro.tables.encoding import Encoder

_LEFT_OUT_DRAWS = 400


class FunctionSet(ABC):
    """Equally likely whole functions, from one component."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def parts(self, x: Array) -> Parts:
        """One for each function."""

    @abstractmethod
    def taken(self, places: np.ndarray) -> Self: ...

    def narrowed(self) -> tuple[Self, float]:
        """Functions of which a few already average to the prediction, and how much narrower."""
        return self, 1.0


class Component(ABC):
    name: ClassVar[str]
    # How many training ranges past the limits its own values are trusted.
    reach: ClassVar[float] = 0.0

    @property
    def inputs(self) -> list[int] | None:
        """Those that it reads, if they are not the finite network's."""
        return None

    @abstractmethod
    def parts(self, x: Array) -> Parts:
        """Its own predictive mixture, as exactly as it can be had."""

    @abstractmethod
    def functions(self, most: int, rng: np.random.Generator) -> FunctionSet: ...

    @abstractmethod
    def mean_output(self, x: Array) -> Tensor:
        """Rows × outputs. It serves for slopes and copies, so it may be rough."""

    @abstractmethod
    def slope_squares(self, x: np.ndarray) -> np.ndarray:
        """The outputs' mean square slope along each column."""

    @abstractmethod
    def described(self) -> str: ...

    @property
    @abstractmethod
    def part_count(self) -> int: ...

    @property
    def most_functions(self) -> float:
        return np.inf

    def left_out(self, rows: TrainingRows) -> LeftOut:
        functions = self.functions(_LEFT_OUT_DRAWS, np.random.default_rng(0))
        return by_cavity(functions.parts(rows.x), rows)

    def by_chain(self, x: np.ndarray) -> np.ndarray | None:
        """Chains × draws × outputs at the rows, if chains explored its functions."""
        return None

    def anonymous(self, encoder: Encoder) -> Self:
        """With nothing in it that is a training row."""
        return self

    def exportable(self) -> Self:
        """The same function, in a form that ONNX can hold."""
        return self


class Weighted(NamedTuple):
    share: float
    component: Component
