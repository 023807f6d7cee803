"""The closed-form objective as a Pyro loss."""

from typing import Any

import torch
from pyro.infer import ELBO
from torch import Tensor

from nrd_pyro.core.isolation import check_handlers
from nrd_pyro.core.score import Score
from nrd_pyro.nrd.guide import Guide
from nrd_pyro.nrd.model import Network, checked_rows
from nrd_pyro.nrd.sweep.families import expected_fit
from nrd_pyro.nrd.sweep.rows import Rows

_ADVICE = "Use pyro.infer.Trace_ELBO with a stock optimiser, or NUTS."


def as_rows(
    model: Network, x: Tensor | Rows, y: Tensor | None = None, weight: Tensor | None = None
) -> Rows:
    return x if isinstance(x, Rows) else Rows.of(*checked_rows(model, x, y, weight))


def has_closed_form(model: Any) -> bool:
    """For the paper's network of one hidden layer, with its own sites and function."""
    methods = "__call__", "function"
    is_plain = all(getattr(type(model), name, None) is getattr(Network, name) for name in methods)
    return is_plain and not model.structure.later


def check_visible(model: Any, guide: Any) -> None:
    """Refuse whatever would change the ELBO unseen, as the closed form never runs the model."""
    if not has_closed_form(model):
        raise TypeError(
            f"The closed form needs a plain Network of one hidden layer, unwrapped. {_ADVICE}"
        )
    if type(guide).__call__ is not Guide.__call__ or guide.name is not None:
        raise TypeError(f"The closed form needs a plain Guide, unwrapped. {_ADVICE}")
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
