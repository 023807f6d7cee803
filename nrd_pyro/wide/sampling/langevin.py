"""The default sampler: Langevin steps for the weights, and Gibbs draws of the precisions."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

import numpy as np

from nrd_pyro.core.lanes import STRIDE
from nrd_pyro.nrd.model import Network
from nrd_pyro.wide.sampling.langevin_step import Motion, Pace, Stretch
from nrd_pyro.wide.sampling.network_kernel import NetworkKernel
from nrd_pyro.wide.sampling.state import State
from nrd_pyro.wide.sampling.whitening import Whitener

# A step takes its normal numbers from one of so many places in a pool, since making them anew
# would cost a third of the step.
_POOL_PLACES = 2**16
# A prior precision that pins a weight to zero.
_PINNED = 1e5


@dataclass(frozen=True)
class Dynamics:
    """The sampler's tuned numbers. docs/measurements.md says on which rows they were chosen."""

    # A step's length, in each weight's own sd. Longer steps heat the stiffest directions.
    step_size: float = 0.2
    # The share of its momentum that a weight loses in a step.
    friction: float = 0.035
    # The share of the way to the latest squared gradient that a curvature moves in a step.
    adapting: float = 0.01
    # Steps grow to their full length over this many, while the curvatures are still unknown.
    ramp_steps: int = 60
    # Adam's rate, which holds for half of the warm-up and then fades out.
    adam_rate: float = 0.0
    # The share of the warm-up in which weights find the data before precisions may drop them.
    held_share: float = 0.1
    # The share of the warm-up in which the noise is the same on every row. Noise that could vary
    # from the start would explain away whatever the mean has not yet learned.
    even_share: float = 0.5
    # The share of the warm-up before the weights are whitened. The first stretch never is.
    plain_share: float = 0.0
    # Steps between draws of the precisions and of the likelihood's parameters.
    stretch: int = 40
    # Moves of the likelihood's parameters after each stretch of the warm-up. A chain from the prior
    # may have to shrink its noise fiftyfold, and it learns no faster than that happens.
    warm_up_moves: int = 8
    # With mini-batches, the likelihood's parameters are drawn given this many rows at a time.
    parameter_rows: int = 1024
    # A stretch has diverged if the squared gradients grow so many times in it, as when a dormant
    # rectifier swings into the rows. Earlier in the warm-up they grow as the noise shrinks.
    diverging_growth: float = 20.0
    watched_share: float = 0.7


WHOLE_BATCHES = Dynamics()
# A mini-batch's gradient is noisy, which calls for shorter steps, and those need Adam to arrive.
MINI_BATCHES = Dynamics(step_size=0.15, friction=0.02, adam_rate=0.005, plain_share=0.5, stretch=50)


class Langevin(NetworkKernel):
    """Whitened Langevin steps on a `Network`'s weights, and Gibbs draws of its precisions.

        mcmc = MCMC(Langevin(network), num_samples=100, warmup_steps=50)
        mcmc.run(x, y)

    There are `num_steps` steps between draws. With `batch_size`, a multiple of 64, a step sees
    that many random rows, so its cost does not grow with the table. There is no Metropolis test,
    and each weight's scale keeps adapting, so draws are approximate: `GibbsHMC` is the exact
    reference. Values with a first axis for chains move as one batch. `total_rows` counts the whole
    table, if the rows in hand are only a part of it.
    """

    def __init__(
        self,
        model: Network,
        num_steps: int = 100,
        *,
        batch_size: int | None = None,
        total_rows: int | None = None,
        seed: Any = None,
    ) -> None:
        super().__init__(model, num_steps, seed)
        if batch_size is not None and (batch_size < 1 or batch_size % STRIDE):
            raise ValueError(f"batch_size must be a multiple of {STRIDE}, not {batch_size!r}")
        self.batch_size = batch_size
        self.total_rows = total_rows

    def setup(self, warmup_steps: int, *data: Any, **named: Any) -> None:
        super().setup(warmup_steps, *data, **named)
        rows = self.total_rows or self.engine.rows
        self._batch = self.batch_size if self.batch_size and self.batch_size < rows else 0
        self._dynamics = MINI_BATCHES if self._batch else WHOLE_BATCHES
        size = _POOL_PLACES + len(self.model.structure.weights)
        self._pool = self._rng.standard_normal(size, np.float32)
        chains = len(np.atleast_2d(self.initial_params["weights"].cpu()))
        self._whitener = Whitener(self.model.structure, self.engine.some_rows, chains, self._rng)
        self._motion = Motion._make(np.zeros((5, chains, len(self._whitener.order)), np.float32))
        self._whitens = False
        self._drives_noise = np.array(
            [weight.target.kind == "noise" for weight in self.model.structure.weights]
        )
        self._steps_taken = 0
        self._divergences: list[int] = []

    def cleanup(self) -> None:
        super().cleanup()
        vars(self).pop("_whitener", None)

    def hurry(self, share: float) -> None:
        """Skip ahead to this share of the warm-up, as a time limit may need."""
        self._calls = max(self._calls, min(self._warm_up, int(share * self._warm_up)))

    def _stretch(self, steps: int, chains: int) -> Stretch:
        dynamics = self._dynamics
        taken = self._steps_taken + np.arange(1, steps + 1, dtype=np.float32)
        pace = Pace(
            friction=dynamics.friction,
            longest=dynamics.step_size**2 / dynamics.friction,
            adam_rate=dynamics.adam_rate * min(1.0, 2 - 2 * self.warmed),
            batched=bool(self._batch),
            rows_over_batch=(self.total_rows or self.engine.rows)
            / (self._batch or self.engine.rows),
        )
        return Stretch(
            pace=Pace._make(map(np.float32, pace)),
            adapting=np.maximum(dynamics.adapting, 2 / (taken + 1)),
            ramp=np.minimum(1.0, taken / dynamics.ramp_steps) ** 3,
            rows=self._rng.integers(self.engine.rows, size=(steps, self._batch)),
            pool=self._pool,
            offsets=self._rng.integers(_POOL_PLACES, size=(chains, steps)),
        )

    def _stepped(self, state: State, prior: np.ndarray, steps: int) -> State:
        """A stretch of steps. A chain that diverges goes back; one that overflows restarts."""
        dynamics = self._dynamics
        if self.warmed < dynamics.even_share:
            prior = np.where(self._drives_noise, _PINNED, prior)
        if not self._whitens and self._steps_taken and self.warmed >= dynamics.plain_share:
            # The curvatures must be learned afresh in the new coordinates.
            self._whitens = True
            self._steps_taken = 0
        stretch = self._stretch(steps, len(prior))
        motion = self._motion
        order = self._whitener.order
        motion.weights[:] = state.weights[:, order]
        motion.prior[:] = prior[:, order]
        if self._whitens:
            # A mini-batch's noise adds a multiple of the curvature to the gradient's mean square.
            fisher = motion.squared_force / (
                1 + stretch.pace.batched * stretch.pace.rows_over_batch
            )
            whitening = self._whitener.at(state.weights, fisher, prior)
        else:
            whitening = self._whitener.plain(prior)
        before = Motion._make(part.copy() for part in motion)
        is_watched = (
            self.warmed >= dynamics.watched_share and self._steps_taken > dynamics.ramp_steps
        )
        self.engine.langevin_steps(motion, state.theta, stretch, whitening)
        self._steps_taken += steps
        if not np.isfinite(motion).all():
            for part in motion:
                part[:] = 0
            self._steps_taken = 0
            self._whitens = False
            self._divergences += [self._calls - self._warm_up] * (self.warmed == 1)
            return state
        growth = motion.curvature.sum(1) / (before.curvature.sum(1) + 1e-30)
        if is_watched and (diverged := growth > dynamics.diverging_growth).any():
            for part, earlier in zip(motion, before, strict=True):
                part[diverged] = earlier[diverged]
            motion.momentum[diverged] *= -1
            self._divergences += [self._calls - self._warm_up] * (self.warmed == 1)
        weights = np.zeros_like(state.weights)
        weights[:, order] = motion.weights
        return state._replace(weights=weights)

    def _advance(self, state: State) -> State:
        dynamics = self._dynamics
        prior = self._prior_precision(state)
        stretches = max(1, round(self.num_steps / dynamics.stretch))
        for number in range(stretches):
            state = self._stepped(state, prior, (self.num_steps + number) // stretches)
            if state.theta.size:
                rows = None
                if self._batch and self.engine.rows > dynamics.parameter_rows:
                    rows = self._rng.integers(self.engine.rows, size=dynamics.parameter_rows)
                outputs = self.engine.outputs(state.weights, rows)
                for _ in range(dynamics.warm_up_moves if self.warmed < 1 else 1):
                    state = self._walk_parameters(state, outputs)
            if self.warmed >= dynamics.held_share:
                state, prior = self._draw_precisions(state)
        return state

    def logging(self) -> OrderedDict[str, str]:
        return OrderedDict(divergences=str(len(self._divergences)))

    def diagnostics(self) -> dict[str, Any]:
        return {"divergences": sorted(set(self._divergences))}
