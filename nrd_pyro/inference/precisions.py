"""The conjugate updates of a prior's precisions. They know nothing of the network."""

import torch
from torch import Tensor

from nrd_pyro.model.tying import Tying


def update(
    tying: Tying, precisions: Tensor, squares: Tensor, counts: Tensor
) -> tuple[Tensor, Tensor]:
    """The shape and rate of every precision, from its present mean.

    A precision's mean becomes (a + counts/2) / (b + ½ Σ squares × the weight's other factors).
    With ⟨w²⟩ and the numbers of weights this is the conjugate update. With ⟨w⟩² and the numbers
    of well-determined weights it is MacKay's, which has the same fixed point and is faster.
    """
    numerator = tying.hyper_shape + counts / 2
    for turn in tying.turns:
        others = tying.total(squares * tying.product(precisions)) / precisions
        precisions = torch.where(turn, numerator / (tying.hyper_rate + others / 2), precisions)
    shape = tying.hyper_shape + tying.counts / 2
    return shape, shape / best_gauge(tying, precisions)


def best_gauge(tying: Tying, precisions: Tensor) -> Tensor:
    """Slide along each direction that changes no product, to where the hyper-priors are best.

    Scaling one side by r and the other by 1/r adds d·ln r − p·r − q/r to the bound.
    """
    for sides in tying.gauges:
        p, q = (sides @ (tying.hyper_rate * precisions)).tolist()
        d = float((sides[0] - sides[1]) @ tying.hyper_shape)
        precisions = precisions * ((d + (d * d + 4 * p * q) ** 0.5) / (2 * p)) ** (
            sides[0] - sides[1]
        )
    return precisions
