"""Independent Gaussian weights and Gamma precisions, for any set of edges."""

from typing import NamedTuple

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from nrd_pyro.nrd import precisions
from nrd_pyro.nrd.tying import Tying


class Diagonal(NamedTuple):
    mean: Tensor
    log_sd: Tensor
    shape: Tensor
    rate: Tensor

    @property
    def variance(self) -> Tensor:
        return (2 * self.log_sd).exp()

    def prior_precision(self, tying: Tying) -> Tensor:
        return tying.product(self.shape / self.rate)

    def determined(self, tying: Tying) -> Tensor:
        """MacKay's γ for each weight."""
        return 1 - self.prior_precision(tying) * self.variance

    def weight_terms(self, prior_precision: Tensor) -> Tensor:
        """Each weight's −KL, but for ½⟨ln prior precision⟩."""
        return (
            self.log_sd
            + 0.5
            - 0.5 * prior_precision * torch.addcmul(self.variance, self.mean, self.mean)
        )

    def penalties(self, tying: Tying) -> tuple[Tensor, Tensor]:
        """The parts of the bound that need no rows: −KL of the weights, and of the precisions."""
        log_precisions, divergence = precisions.bound_terms(tying, self.shape, self.rate)
        return self.weight_terms(
            self.prior_precision(tying)
        ).sum() + log_precisions.sum(), -divergence.sum()

    def parameters(self) -> dict[str, Tensor]:
        """Unconstrained, under their names in Pyro's store."""
        return {
            "weight_mean": self.mean,
            "weight_log_sd": self.log_sd,
            "precision_log_shape": self.shape.log(),
            "precision_log_mean": (self.shape / self.rate).log(),
        }

    @classmethod
    def of(cls, parameters: dict[str, Tensor]) -> "Diagonal":
        log_shape = parameters["precision_log_shape"]
        rate = (log_shape - parameters["precision_log_mean"]).exp()
        return cls(parameters["weight_mean"], parameters["weight_log_sd"], log_shape.exp(), rate)

    def sample_sites(self) -> dict[str, Tensor]:
        return {
            "precisions": pyro.sample("precisions", dist.Gamma(self.shape, self.rate).to_event(1)),
            "weights": pyro.sample(
                "weights", dist.Normal(self.mean, self.log_sd.exp()).to_event(1)
            ),
        }


def stored(first: dict[str, Tensor], prefix: str = "") -> dict[str, Tensor]:
    """The tensors in Pyro's store, which start as copies of these."""
    parameters = {name: pyro.param(prefix + name, value.clone) for name, value in first.items()}
    for name, value in parameters.items():
        if value.shape != first[name].shape:
            raise ValueError(
                f"Pyro's store holds {name!r} from another network: "
                "call pyro.clear_param_store(), or fit inside the store's scope()"
            )
    return parameters
