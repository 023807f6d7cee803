"""What the two networks share: the Pyro model, its guide, and sums over the causes' states.

A cause is ±½, and an item enters other weights less its usual share. Both keep a weight from
trading with a bias.
"""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import softplus

from nrd_pyro.causes.answers import Answers
from nrd_pyro.causes.kernels import Marginal
from nrd_pyro.causes.layout import Layout, Matrices, states
from nrd_pyro.nrd.diagonal import Diagonal, stored
from nrd_pyro.nrd.model import sample_weights
from nrd_pyro.nrd.priors import Prior
from nrd_pyro.nrd.tying import tie


class Inferred(NamedTuple):
    """For each row: the probability of each cause, and of a yes in each cell."""

    causes: Tensor
    items: Tensor


class CausesNetwork(ABC):
    """Call it with `Answers`. The sites are `precisions`, `weights`, `causes` and `items`.

    `causes` numbers a row's state, for Pyro to enumerate. Where the model has no such form, one
    factor named `items` takes the place of both.
    """

    name: ClassVar[str]

    def __init__(
        self, layout: Layout, prior: Prior, centre: Tensor, with_links: bool = False
    ) -> None:
        self.layout = layout
        self.prior = prior
        self.centre = centre
        # Whether it is compared with networks that have links, and so must share their objective.
        self.with_links = with_links or bool(layout.links)
        self.tying = tie(prior, layout.weights)
        self.states = states(len(layout.hidden)) - 0.5

    @abstractmethod
    def state_logits(self, m: Matrices) -> Tensor:
        """The log prior of each state, up to a constant, if there are no links."""

    @abstractmethod
    def linked(self, m: Matrices, values: Tensor) -> tuple[Tensor, Tensor]:
        """For whole rows: ln p up to `log_partition`, and each cause's probability."""

    @abstractmethod
    def curvature(self, m: Matrices, answers: Answers) -> Matrices:
        """For each weight, the second derivative of the fit with the causes' posterior held."""

    @abstractmethod
    def sample(self, m: Matrices, count: int, rng: np.random.Generator) -> Tensor: ...

    @property
    def objective(self) -> str:
        return "second-order ELBO"

    def log_partition(self, m: Matrices) -> Tensor | float:
        return 0.0

    def is_exact(self, answers: Answers) -> bool:
        """Whether `log_prob` is."""
        return not self.layout.links or answers.is_enumerated

    def item_logits(self, m: Matrices) -> Tensor:
        """States × items, but for links."""
        return self.states @ m.loadings + m.item_bias

    def _joint(self, m: Matrices, yes: Tensor, seen: Tensor) -> Tensor:
        """Rows × states: ln p of both, with no links. Missing cells just drop out."""
        logits = self.item_logits(m)
        table = torch.cat(
            [logits, -softplus(logits), self.state_logits(m).log_softmax(0)[:, None]], 1
        )
        return torch.cat([yes, seen, seen[:, :1] * 0 + 1], 1) @ table.T

    def log_prob(self, m: Matrices, answers: Answers) -> Tensor:
        if not self.layout.links:
            return self._joint(m, answers.yes, answers.seen).logsumexp(1)
        filled = answers.completions
        rows = len(answers.count)
        logs = self.linked(m, filled.values)[0]
        logs = filled.summed(logs, rows) - self.log_partition(m)
        return logs.where(answers.seen.any(1), 0.0)

    def fit(self, m: Matrices, answers: Answers) -> Tensor:
        """What training raises: the log likelihood, unless a subclass says otherwise."""
        if self.layout.links:
            return self.log_prob(m, answers) @ answers.count
        return Marginal.apply(self.item_logits(m), self.state_logits(m).log_softmax(0), answers)

    def _averaged(self, m: Matrices, answers: Answers, by_state: Tensor) -> Tensor:
        """Over each row's posterior, with no links. The floor keeps clear of subnormal numbers."""
        joint = self._joint(m, answers.yes, answers.seen)
        shares = joint.sub_(joint.amax(1, keepdim=True)).clamp_(min=-100).exp_()
        return shares @ by_state / shares.sum(1, keepdim=True)

    def inferred(self, m: Matrices, answers: Answers) -> Inferred:
        if not self.layout.links:
            by_state = torch.cat([self.states + 0.5, self.item_logits(m).sigmoid()], 1)
            causes, items = self._averaged(m, answers, by_state).tensor_split(
                [len(m.cause_bias)], 1
            )
            return Inferred(causes, torch.where(answers.seen > 0, answers.yes, items))
        filled = answers.completions
        rows = len(answers.count)
        logs, causes = self.linked(m, filled.values)
        shares = filled.shares(logs, rows)[:, None]
        return Inferred._make(
            logs.new_zeros(rows, part.shape[1]).index_add(0, filled.owner, shares * part)
            for part in (causes, filled.values)
        )

    def _item_curvature(self, m: Matrices, answers: Answers, links: Tensor) -> Matrices:
        """As for a logistic regression of each item on the causes and the linked items."""
        if self.layout.links:
            causes, items = self.inferred(m, answers)
            others = items - self.centre
            chance = ((causes - 0.5) @ m.loadings + m.item_bias + others @ links.T).sigmoid()
            tau = chance * (1 - chance)
        else:
            chance = self.item_logits(m).sigmoid()
            others = 0 * answers.yes
            by_state = torch.cat([self.states + 0.5, chance * (1 - chance)], 1)
            causes, tau = self._averaged(m, answers, by_state).tensor_split([len(m.cause_bias)], 1)
        tau = tau * answers.seen * answers.count[:, None]
        rows = answers.count.sum()
        share = answers.count @ causes / rows
        by_loading = (tau.sum(0) / 4).expand_as(m.loadings)
        return Matrices(by_loading, tau.sum(0), rows * share * (1 - share), tau.T @ others**2)

    def _generates(self, answers: Answers) -> bool:
        return not self.layout.links

    def __call__(self, answers: Answers) -> None:
        m = self.layout.split(sample_weights(self.tying))
        # Pyro's enumeration takes no weights for rows, so merged ones are spread out again.
        each = answers.count.long()
        yes, seen = (part.repeat_interleave(each, 0) for part in (answers.yes, answers.seen))
        with pyro.plate("rows", len(yes), dim=-1):
            if not self._generates(answers):
                pyro.factor("items", self.log_prob(m, answers).repeat_interleave(each))
                return
            state = pyro.sample(
                "causes",
                dist.Categorical(logits=self.state_logits(m)),
                infer={"enumerate": "parallel"},
            )
            logits = self.item_logits(m)[state] + (yes - self.centre) @ m.links.T
            pyro.sample(
                "items",
                dist.Bernoulli(logits=logits).mask(seen > 0).to_event(1),
                obs=yes,
            )


class CausesGuide:
    """A Gaussian for each weight, and Gamma precisions. The causes are summed out exactly."""

    def __init__(self, start: Diagonal) -> None:
        self._first = start.parameters()

    def parameters(self) -> dict[str, Tensor]:
        return stored(self._first)

    def __call__(self, answers: Answers | None = None) -> dict[str, Tensor]:
        return Diagonal.of(self.parameters()).sample_sites()
