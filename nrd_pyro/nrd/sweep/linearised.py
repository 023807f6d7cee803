"""The moments of the output, for a Gaussian over all weights and the network linearised."""

from torch import Tensor

from nrd_pyro.likelihoods.values import Marginals
from nrd_pyro.nrd.activation import value_and_slope
from nrd_pyro.nrd.posterior import Posterior
from nrd_pyro.nrd.sweep import algebra
from nrd_pyro.nrd.sweep.objective import Pass
from nrd_pyro.nrd.sweep.rows import Batch


class LinearisedPass(Pass):
    """The output's mean is the network's, and its variance is JᵀΣJ. It is differentiable."""

    def __init__(self, posterior: Posterior) -> None:
        super().__init__(posterior)
        columns = self.layers.hidden.shape[1]
        self.folded = algebra.Folded.of(posterior.covariance(0)[0], self.into_output, columns)

    def __call__(self, batch: Batch) -> Marginals:
        hidden, slopes = value_and_slope(self.layers.hidden @ batch.x, self.activation)
        features: Tensor = self.features(hidden, batch)
        return self.marginals(features, self.folded.variance(batch.x, slopes, features), batch)
