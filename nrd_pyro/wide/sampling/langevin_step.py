"""One underdamped Langevin step, for compiled loops and for torch alike."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nrd_pyro.core.compiling import compiled, inlined
from nrd_pyro.wide.sampling import kernels
from nrd_pyro.wide.sampling.plan import Plan
from nrd_pyro.wide.sampling.whitening import RANK, Whitening, project_out


class Motion(NamedTuple):
    """Each field is chains × weights, in a `Whitening`'s order. Steps change all but `prior`.

    `curvature` is the running mean square of the likelihood's whitened gradient, and
    `squared_force` that of its plain one.
    """

    weights: Any
    momentum: Any
    curvature: Any
    squared_force: Any
    prior: Any


class Pace(NamedTuple):
    """What is the same for every step of a stretch. `batched` is 1 on mini-batches, or else 0."""

    friction: Any
    longest: Any
    adam_rate: Any
    batched: Any
    rows_over_batch: Any


class Stretch(NamedTuple):
    """The steps between two draws of the precisions.

    For each step: the rate at which running means are `adapting`, the share of the move that is
    taken, and the `rows` of its batch, which have no column if that is the table. Its normal
    numbers start at its `offsets` in the `pool`, which are chains × steps.
    """

    pace: Pace
    adapting: np.ndarray
    ramp: np.ndarray
    rows: np.ndarray
    pool: np.ndarray
    offsets: np.ndarray


def step_with(sqrt: Callable[..., Any], least: Callable[..., Any], most: Callable[..., Any]) -> Any:
    """The step, written once for any arithmetic that has these three functions."""

    def step(momentum: Any, curvature: Any, push: Any, prior: Any, normal: Any, pace: Pace) -> Any:
        """The move and the new momentum, where `push` is the log posterior's gradient."""
        root = sqrt(curvature + prior)
        # Far from equilibrium Adam's step is longer. Past the prior's own, a dead weight blows up.
        size = least(most(pace.longest / root, pace.adam_rate), pace.longest * root / prior)
        wanted_noise = (root + root) / size
        batch_noise = least(pace.batched * curvature, wanted_noise)
        push = push + sqrt(wanted_noise - batch_noise) * normal
        momentum = momentum + pace.friction * (push / root - momentum)
        return size * momentum, momentum

    return step


_step = inlined(step_with(np.sqrt, np.minimum, np.maximum))


@compiled
def take_steps(
    motion: Motion,
    stretch: Stretch,
    whitening: Whitening,
    places: np.ndarray,
    packed: np.ndarray,
    plan: Plan,
    table: kernels.Table,
    blocks: kernels.Blocks,
    likelihood: int,
    theta: np.ndarray,
    work: kernels.Work,
) -> None:
    """A stretch of one chain's steps, in place. The plan keeps the weights at `places`."""
    weights, momentum, curvature, squared_force, prior = motion
    pace = stretch.pace
    size = len(weights)
    packed_force = np.empty_like(packed)
    force = np.empty(size + RANK, np.float32)
    pull = np.empty_like(force)
    move = np.empty_like(force)
    batch = blocks.rows.reshape(-1)
    for number in range(len(stretch.ramp)):
        if stretch.rows.shape[1]:
            for n in range(len(batch)):
                batch[n] = stretch.rows[number, n]
            kernels.load(plan, table, blocks)
        for at in range(size):
            packed[np.uint64(places[at])] = weights[at]
        kernels.gradient(packed, plan, table, blocks, likelihood, theta, work, packed_force)
        adapting = stretch.adapting[number]
        for at in range(size):
            force[at] = pace.rows_over_batch * packed_force[np.uint64(places[at])]
        for at in range(size):
            squared_force[at] += adapting * (force[at] * force[at] - squared_force[at])
            pull[at] = prior[at] * weights[at]
        project_out(force, whitening.left, whitening.right, whitening.starts)
        project_out(pull, whitening.left, whitening.right, whitening.starts)
        normal = stretch.pool[stretch.offsets[number] :]
        for at in range(size):
            curvature[at] += adapting * (force[at] * force[at] - curvature[at])
            force[at] -= pull[at]
        for at in range(size):
            move[at], momentum[at] = _step(
                momentum[at], curvature[at], force[at], whitening.prior[at], normal[at], pace
            )
        project_out(move, whitening.right, whitening.left, whitening.starts)
        ramp = stretch.ramp[number]
        for at in range(size):
            weights[at] += ramp * move[at]
