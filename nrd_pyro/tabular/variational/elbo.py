"""The closed-form objective as a Pyro loss."""

from typing import Any

import torch
from pyro.infer import ELBO
from torch import Tensor

from nrd_pyro.core.isolation import check_handlers
from nrd_pyro.core.score import Score
from nrd_pyro.tabular.network.model import Network, checked_rows
from nrd_pyro.tabular.variational.families import expected_fit
from nrd_pyro.tabular.variational.guide import Guide
from nrd_pyro.tabular.variational.rows import Rows

_ADVICE = "Use pyro.infer.Trace_ELBO with a stock optimiser, or NUTS."


def as_rows(
    model: Network, x: Tensor | Rows, y: Tensor | None = None, weight: Tensor | None = None
) -> Rows:
    return x if isinstance(x, Rows) else Rows.of(*checked_rows(model, x, y, weight))


def check_visible(model: Any, guide: Any) -> None:
    """Refuse whatever would change the ELBO unseen, as the closed form never runs the model."""
    for given, kind, methods in [
        (model, Network, ("__call__", "function")),
        (guide, Guide, ("__call__",)),
    ]:
        if any(getattr(type(given), name, None) is not getattr(kind, name) for name in methods):
            raise TypeError(f"The closed form needs a plain {kind.__name__}, unwrapped. {_ADVICE}")
    if guide.model is not model:
        raise ValueError("The guide was made for another model")
    check_handlers()


class ClosedFormELBO(ELBO):
    """The negative ELBO without sampling, differentiable for any Pyro optimiser.

    With a joint guide the value is an estimate, not a bound: see `score(...).is_bound`.
    """

    def _get_trace(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("The closed form draws no traces")

    def score(self, model: Network, guide: Guide, *data: Any, **named: Any) -> Score:
        """The objective in its parts."""
        check_visible(model, guide)
        posterior = guide.posterior()
        return posterior.score(expected_fit(posterior, as_rows(model, *data, **named)))

    def loss(self, model: Network, guide: Guide, *data: Any, **named: Any) -> float:
        return -self.score(model, guide, *data, **named).total

    def differentiable_loss(self, model: Network, guide: Guide, *data: Any, **named: Any) -> Tensor:
        check_visible(model, guide)
        guide.linearised = guide.family == "joint"
        posterior = guide.decode(guide.parameters())
        return -expected_fit(posterior, as_rows(model, *data, **named)) - sum(posterior.penalties())

    def loss_and_grads(self, model: Network, guide: Guide, *data: Any, **named: Any) -> float:
        with torch.enable_grad():
            loss = self.differentiable_loss(model, guide, *data, **named)
            loss.backward()
        return loss.item()
