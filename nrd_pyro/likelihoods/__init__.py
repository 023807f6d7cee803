"""One file for each likelihood, and their names."""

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

_KINDS = (Gaussian, Student, Counts, Binomial, Proportion, Positive, Survival)
BUILT_IN: dict[str, type[Likelihood]] = {
    kind.__name__: kind for kind in (*_KINDS, Bernoulli, Categorical, Ordinal)
}
NOISES = {n.name: n for n in (Gaussian(), Student(), Gaussian(varying=True), Student(varying=True))}
FOR_NUMBERS = ("auto", *NOISES, "counts", "proportion", "positive", "survival")
FOR_CLASSES = ("auto", "classes", "ordinal")


def for_classes(count: int) -> Likelihood:
    return Bernoulli() if count == 2 else Categorical()
