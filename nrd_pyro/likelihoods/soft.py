"""Classes whose y holds probabilities, which a small network copies from the wide one.

Those were averaged over a posterior already, so the terms are taken at the mean output.
"""

from torch import Tensor
from torch.nn.functional import softplus

from nrd_pyro.likelihoods.bernoulli import Bernoulli
from nrd_pyro.likelihoods.categorical import Categorical
from nrd_pyro.likelihoods.expectations import Expectations
from nrd_pyro.likelihoods.values import Marginals, Noise, Terms


class _TwoAtTheMean(Expectations):
    def terms(self, y: Tensor, marginals: Marginals, noise: Noise, bound: bool) -> Terms:
        chance = marginals.mean.sigmoid()
        return Terms(
            y * marginals.mean - softplus(marginals.mean), y - chance, chance * (1 - chance)
        )


class _ManyAtTheMean(Expectations):
    def terms(self, y: Tensor, marginals: Marginals, noise: Noise, bound: bool) -> Terms:
        log_chance = marginals.mean.log_softmax(0)
        chance = log_chance.clamp(min=-30.0).exp()
        return Terms(y * log_chance, y - chance, 2 * chance * (1 - chance))


class SoftBernoulli(Bernoulli):
    closed_forms = _TwoAtTheMean


class SoftCategorical(Categorical):
    closed_forms = _ManyAtTheMean
