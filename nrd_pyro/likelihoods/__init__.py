"""One file for each likelihood, and the one registry of their names."""

from collections.abc import Callable

import numpy as np

from nrd_pyro.likelihoods.base import Likelihood
from nrd_pyro.likelihoods.bernoulli import Bernoulli
from nrd_pyro.likelihoods.binomial import Binomial
from nrd_pyro.likelihoods.categorical import Categorical
from nrd_pyro.likelihoods.counts import Counts
from nrd_pyro.likelihoods.gaussian import Gaussian
from nrd_pyro.likelihoods.ordinal import Ordinal
from nrd_pyro.likelihoods.positive import Positive
from nrd_pyro.likelihoods.proportion import Proportion
from nrd_pyro.likelihoods.student import Student
from nrd_pyro.likelihoods.survival import Survival


def for_classes(count: int) -> Likelihood:
    return Bernoulli() if count == 2 else Categorical()


# From a name to the likelihood for some target values, which for classes are codes from 0.
BY_NAME: dict[str, Callable[[np.ndarray], Likelihood]] = {
    "gaussian": lambda values: Gaussian(),
    "student": lambda values: Student(),
    "varying": lambda values: Gaussian(varying=True),
    "student-varying": lambda values: Student(varying=True),
    "counts": lambda values: Counts(),
    "proportion": lambda values: Proportion(ends=bool(np.isin(values, (0, 1)).any())),
    "positive": lambda values: Positive(zeros=bool((values == 0).any())),
    "survival": lambda values: Survival(),
    "classes": lambda codes: for_classes(int(codes.max()) + 1),
    "ordinal": lambda codes: Ordinal(tuple(range(max(3, int(codes.max()) + 1)))),
}
FOR_CLASSES = ("auto", "classes", "ordinal")
FOR_NUMBERS = ("auto", *(name for name in BY_NAME if name not in FOR_CLASSES))

# Model files name a likelihood by its class.
_KINDS = (Gaussian, Student, Counts, Binomial, Proportion, Positive, Survival)
BUILT_IN: dict[str, type[Likelihood]] = {
    kind.__name__: kind for kind in (*_KINDS, Bernoulli, Categorical, Ordinal)
}
