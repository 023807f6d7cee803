"""The digamma function, for kernels."""

import math

from nrd_pyro.core.compiling import compiled


@compiled
def digamma(x: float) -> float:
    """Three steps of the recurrence, then the asymptotic series: good to 1e-6."""
    z = x + 3
    square = 1 / (z * z)
    series = math.log(z) - 0.5 / z - square * (1 / 12 - square * (1 / 120 - square / 252))
    return series - 1 / x - 1 / (x + 1) - 1 / (x + 2)
