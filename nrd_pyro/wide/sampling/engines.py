"""What a sampler needs of a network on some rows."""

from typing import Any, Protocol

import numpy as np
from torch import Tensor

from nrd_pyro.core.compiling import CAN_COMPILE
from nrd_pyro.nrd.model import Network, checked_rows
from nrd_pyro.wide.network import WideNetwork
from nrd_pyro.wide.sampling.compiled_engine import CompiledEngine
from nrd_pyro.wide.sampling.langevin_step import Motion, Stretch
from nrd_pyro.wide.sampling.torch_engine import TorchEngine
from nrd_pyro.wide.sampling.whitening import Whitening


class Engine(Protocol):
    """Weights are in the structure's order. `theta` joins the likelihood's parameters.

    `some_rows` is the first few of x.
    """

    rows: int
    some_rows: np.ndarray

    def read(self, x: Tensor, y: Tensor, weight: Tensor) -> None:
        """Take these rows in place of the old ones."""

    def outputs(self, weights: np.ndarray, rows: np.ndarray | None = None) -> Any:
        """For weights of chains × weights, the outputs on these rows or on all, in any form."""

    def log_likelihood(self, outputs: Any, theta: np.ndarray) -> np.ndarray:
        """For each chain."""

    def information(self, outputs: Any, theta: np.ndarray) -> np.ndarray:
        """For each output and noise of one chain, the sum over rows of the squared gradient."""

    def leapfrog(
        self, moving: np.ndarray, roots: np.ndarray, theta: np.ndarray, leaps: int
    ) -> np.ndarray:
        """From one chain's weights, momenta, steps and precisions, the first two at the end.

        `roots` has a matrix for each of the first nodes, which turns its momenta into its moves.
        """

    def langevin_steps(
        self, motion: Motion, theta: np.ndarray, stretch: Stretch, whitening: Whitening
    ) -> None:
        """Take a stretch of steps for each chain, which change `motion` in place."""


def is_compiled(model: Network, device: str) -> bool:
    """Whether the compiled passes serve. They know only the built-in network and likelihoods."""
    plain = (
        type(model).function in (Network.function, WideNetwork.function)
        and not model.own_activation
    )
    return CAN_COMPILE and plain and model.likelihood.kernel is not None and device == "cpu"


def engine_for(
    model: Network, x: Tensor, y: Tensor | None = None, weight: Tensor | None = None
) -> Engine:
    """Check the rows against the model, and set up the fastest engine that serves."""
    kind = CompiledEngine if is_compiled(model, x.device.type) else TorchEngine
    return kind(model, *checked_rows(model, x, y, weight))
