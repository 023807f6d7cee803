"""What a likelihood is."""

from dataclasses import dataclass
from typing import ClassVar

from nrd_pyro.likelihoods.reporting import Reporting


@dataclass(frozen=True)
class Likelihood(Reporting):
    """Define `distribution`, and `parameters` if it has unknowns of its own.

    All else has a default, in one of three roles: `Observation` for the Pyro model, `Expectations`
    for SVI, and `Reporting`. The target is scaled as the distribution's support allows.
    """

    # Whether `distribution` was replaced under closed forms that were derived for another.
    outdated: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        """A new distribution inherits no fast path, as each was derived for the old one."""
        if "distribution" in vars(cls) and "kernel" not in vars(cls):
            cls.kernel = None
            cls.outdated = cls.is_bound and "terms" not in vars(cls)
        if "terms" in vars(cls) and "is_bound" not in vars(cls):
            cls.is_bound = True
