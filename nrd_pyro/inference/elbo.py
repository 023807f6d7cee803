"""The closed-form objective as a Pyro loss."""

from typing import Any

import torch
from pyro.infer import ELBO
from pyro.poutine.block_messenger import BlockMessenger
from pyro.poutine.runtime import _PYRO_STACK
from pyro.poutine.trace_messenger import TraceMessenger
from torch import Tensor

from nrd_pyro.inference.guide import Guide
from nrd_pyro.inference.joint import Joint
from nrd_pyro.inference.meanfield import MeanField
from nrd_pyro.inference.objective import Objective
from nrd_pyro.inference.posterior import Posterior, Score
from nrd_pyro.inference.rows import Rows, narrowing
from nrd_pyro.model.network import Network


def objective_for(posterior: Posterior) -> Objective:
    return Joint() if posterior.family == "joint" else MeanField()


def expected_fit(posterior: Posterior, rows: Rows) -> Tensor:
    """The expected log likelihood of rows that have all the table's columns."""
    believer = objective_for(posterior).believe(posterior)
    return rows.map(narrowing(posterior.structure)).sum(believer.value).value


def as_rows(x: Tensor | Rows, y: Tensor | None = None, weight: Tensor | None = None) -> Rows:
    if isinstance(x, Rows):
        return x
    if y is None:
        raise ValueError("The bound needs the targets: call svi.step(x, y)")
    if not (x.isfinite().all() and y.isfinite().all()):
        raise ValueError("x and y must hold finite numbers")
    return Rows.of(x, y, weight)


def check_visible(model: object, guide: object) -> None:
    """Refuse whatever would change the ELBO unseen, as the closed form never runs the model."""
    advice = "Use pyro.infer.Trace_ELBO with a stock optimiser."
    for given, kind, methods in [
        (model, Network, ("__call__", "function", "activation")),
        (guide, Guide, ("__call__",)),
    ]:
        if any(getattr(type(given), name, None) is not getattr(kind, name) for name in methods):
            raise TypeError(f"The closed form needs a plain {kind.__name__}, unwrapped. {advice}")
    if getattr(guide, "model", None) is not model:
        raise ValueError("The guide was made for another model")
    for handler in reversed(_PYRO_STACK):
        if isinstance(handler, BlockMessenger):
            break
        if not isinstance(handler, TraceMessenger):
            raise TypeError(f"The closed form cannot see a {type(handler).__name__}. {advice}")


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
        return posterior.score(expected_fit(posterior, as_rows(*data, **named)))

    def loss(self, model: Network, guide: Guide, *data: Any, **named: Any) -> float:
        return -self.score(model, guide, *data, **named).total

    def differentiable_loss(self, model: Network, guide: Guide, *data: Any, **named: Any) -> Tensor:
        check_visible(model, guide)
        posterior = guide.decode(guide.parameters())
        return -expected_fit(posterior, as_rows(*data, **named)) - sum(posterior.penalties())

    def loss_and_grads(self, model: Network, guide: Guide, *data: Any, **named: Any) -> float:
        with torch.enable_grad():
            loss = self.differentiable_loss(model, guide, *data, **named)
            loss.backward()
        return loss.item()
