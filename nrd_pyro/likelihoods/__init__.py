"""One file for each likelihood, and their names."""

from nrd_pyro.likelihoods.base import Likelihood
from nrd_pyro.likelihoods.bernoulli import Bernoulli
from nrd_pyro.likelihoods.categorical import Categorical
from nrd_pyro.likelihoods.gaussian import Gaussian
from nrd_pyro.likelihoods.student import Student

BUILT_IN: dict[str, type[Likelihood]] = {
    kind.__name__: kind for kind in (Gaussian, Student, Bernoulli, Categorical)
}
NOISES = {n.name: n for n in (Gaussian(), Student(), Gaussian(varying=True), Student(varying=True))}


def for_classes(count: int) -> Likelihood:
    return Bernoulli() if count == 2 else Categorical()
