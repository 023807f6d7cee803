"""One underdamped Langevin step, for compiled loops and for torch alike."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nrd_pyro.core.compiling import compiled, inlined
from nrd_pyro.tabular.sampling import kernels
from nrd_pyro.tabular.sampling.plan import Plan


class Stretch(NamedTuple):
    """The steps between two draws of the precisions. Each array has a row for each step.

    A row of `paces` is: the rate at which the curvature adapts, the friction, the longest step,
    Adam's rate, the rows over the batch's, 1 on a mini-batch, and the share of the step that is
    taken. A step's normal numbers start at its `offsets` in a pool. `rows` are its batch, and have
    no column if that is the table.
    """

    paces: np.ndarray
    offsets: np.ndarray
    rows: np.ndarray


def step_with(sqrt: Callable[..., Any], least: Callable[..., Any], most: Callable[..., Any]) -> Any:
    """The step, written once for any arithmetic that has these three functions."""

    def step(
        w: Any, momentum: Any, curvature: Any, force: Any, prior: Any, normal: Any, pace: Any
    ) -> Any:
        adapting, friction, longest, adam_rate, rows_ratio, batched, ramp = pace
        force = force * rows_ratio
        # In equilibrium the gradient's mean square is the curvature, plus a mini-batch's noise.
        curvature = curvature + adapting * (force * force - curvature)
        root = sqrt(curvature + prior)
        # Far from equilibrium Adam's step is longer. Past the prior's own, a dead weight blows up.
        size = least(most(longest / root, adam_rate), longest * root / prior)
        wanted = (root + root) / size
        brought = least(batched * curvature, wanted)
        push = force - prior * w + sqrt(wanted - brought) * normal
        momentum = momentum + friction * (push / root - momentum)
        return w + ramp * size * momentum, momentum, curvature

    return step


_step = inlined(step_with(np.sqrt, np.minimum, np.maximum))


@compiled
def glide(
    moving: np.ndarray,
    pool: np.ndarray,
    stretch: Stretch,
    plan: Plan,
    table: kernels.Table,
    blocks: kernels.Blocks,
    likelihood: int,
    theta: np.ndarray,
    work: kernels.Work,
) -> None:
    """Take a stretch of steps in place.

    `moving` is the weights, their momenta, curvatures and prior precisions, and 1 where they exist.
    """
    w, momentum, curvature, prior, exists = moving[0], moving[1], moving[2], moving[3], moving[4]
    force = np.empty_like(w)
    batch = blocks.rows.reshape(-1)
    for number in range(len(stretch.paces)):
        if stretch.rows.shape[1]:
            for n in range(len(batch)):
                batch[n] = stretch.rows[number, n]
            kernels.load(plan, table, blocks)
        kernels.gradient(w, plan, table, blocks, likelihood, theta, work, force)
        normal = pool[stretch.offsets[number] :]
        row = stretch.paces[number]
        pace = (row[0], row[1], row[2], row[3], row[4], row[5], row[6])
        for at in range(len(w)):
            moved, momentum[at], curvature[at] = _step(
                w[at], momentum[at], curvature[at], force[at], prior[at], normal[at], pace
            )
            w[at] = moved * exists[at]
