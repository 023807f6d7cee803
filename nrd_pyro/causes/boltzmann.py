"""A Boltzmann machine with no links among its causes. With no causes, it is an Ising network."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, softplus

from nrd_pyro.causes.answers import Answers
from nrd_pyro.causes.layout import Matrices, states
from nrd_pyro.causes.model import CausesNetwork

# With links, every possible row is enumerated: in training up to this many items, and in scoring.
EXACT_TRAINING = 12
EXACT_SCORING = 20
# The states of so many items are enumerated in one block, to bound the memory.
_ITEMS_AT_ONCE = 14
# Annealed importance sampling: chains, and temperatures.
_CHAINS = 200
_TEMPERATURES = 400
_GIBBS_SWEEPS = 200


def _log_2cosh(fields: Tensor) -> Tensor:
    """A cause of ±½ summed out."""
    return softplus(fields) - fields / 2


class Boltzmann(CausesNetwork):
    name = "boltzmann"

    def state_logits(self, m: Matrices) -> Tensor:
        return self.states @ (m.cause_bias - m.loadings @ self.centre) + softplus(
            self.item_logits(m)
        ).sum(1)

    def _fields(self, m: Matrices, values: Tensor) -> Tensor:
        return (values - self.centre) @ m.loadings.T + m.cause_bias

    def linked(self, m: Matrices, values: Tensor) -> tuple[Tensor, Tensor]:
        fields = self._fields(m, values)
        centred = values - self.centre
        return values @ m.item_bias + (centred @ m.links * centred).sum(1) + _log_2cosh(fields).sum(
            1
        ), fields.sigmoid()

    def is_exact(self, answers: Answers) -> bool:
        return super().is_exact(answers) and (
            not self.layout.links or self.layout.items <= EXACT_SCORING
        )

    def log_partition(self, m: Matrices) -> Tensor | float:
        if not self.layout.links:
            return self.state_logits(m).logsumexp(0)
        if self.layout.items > EXACT_SCORING:
            return self._annealed(m)
        low = min(self.layout.items, _ITEMS_AT_ONCE)
        blocks = (
            torch.cat([states(low), high.expand(2**low, -1)], 1)
            for high in states(self.layout.items - low)
        )
        return torch.stack([self.linked(m, block)[0].logsumexp(0) for block in blocks]).logsumexp(0)

    @property
    def is_pseudo(self) -> bool:
        return self.with_links and self.layout.items > EXACT_TRAINING

    @property
    def objective(self) -> str:
        return "by half the pseudo-likelihood" if self.is_pseudo else super().objective

    def pseudo_fit(self, m: Matrices, answers: Answers) -> Tensor:
        """Besag's: each observed cell given the rest of its row.

        It is halved, since what a link explains shows in two such terms.
        """
        filled = answers.completions
        rows = len(answers.count)
        centred = filled.values - self.centre
        side = 2 * filled.values - 1
        fields = self._fields(m, filled.values)
        flipped = _log_2cosh(fields[:, :, None] - m.loadings * side[:, None]).sum(1)
        odds = (
            side * (m.item_bias + centred @ (m.links + m.links.T))
            + _log_2cosh(fields).sum(1, keepdim=True)
            - flipped
        )
        shares = filled.shares(self.linked(m, filled.values)[0], rows)
        cells = logsigmoid(odds) * answers.seen[filled.owner]
        return cells.sum(1) @ (shares * answers.count[filled.owner]) / 2

    def fit(self, m: Matrices, answers: Answers) -> Tensor:
        if self.is_pseudo:
            return self.pseudo_fit(m, answers)
        if self.layout.links or not answers.whole.all():
            return super().fit(m, answers)
        return (self.linked(m, answers.yes)[0] - self.log_partition(m)) @ answers.count

    def curvature(self, m: Matrices, answers: Answers) -> Matrices:
        of_items = self._item_curvature(m, answers, m.links + m.links.T)
        of_items = of_items._replace(links=(of_items.links + of_items.links.T) / 2)
        return of_items._replace(item_bias=of_items.item_bias / 2) if self.is_pseudo else of_items

    def _gibbs(self, m: Matrices, values: Tensor, rng: np.random.Generator) -> Tensor:
        def drawn(logits: Tensor) -> Tensor:
            return (torch.from_numpy(rng.random(logits.shape)) < logits.sigmoid()).double()

        logits = (drawn(self._fields(m, values)) - 0.5) @ m.loadings + m.item_bias
        both = m.links + m.links.T
        centred = values - self.centre
        for item in range(self.layout.items):
            centred[:, item] = drawn(logits[:, item] + centred @ both[item]) - self.centre[item]
        return (centred + self.centre).round()

    def _cooled(
        self, m: Matrices, count: int, steps: int, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """Rows annealed from independent items (Neal 2001), with their log weights."""
        base = Matrices(0 * m.loadings, self.centre.logit(), 0 * m.cause_bias, 0 * m.links)
        values = (torch.from_numpy(rng.random((count, self.layout.items))) < self.centre).double()
        logs = (softplus(base.item_bias).sum() + len(m.cause_bias) * math.log(2)).repeat(count)
        before = base
        for share in np.linspace(0, 1, steps + 1)[1:].tolist():
            now = Matrices._make(torch.lerp(a, b, share) for a, b in zip(base, m, strict=True))
            logs += self.linked(now, values)[0] - self.linked(before, values)[0]
            before = now
            values = self._gibbs(now, values, rng)
        return values, logs

    @torch.no_grad()
    def _annealed(self, m: Matrices) -> Tensor:
        logs = self._cooled(m, _CHAINS, _TEMPERATURES, np.random.default_rng(0))[1]
        return logs.logsumexp(0) - math.log(_CHAINS)

    def sample(self, m: Matrices, count: int, rng: np.random.Generator) -> Tensor:
        if not self.layout.links:
            chosen = rng.choice(len(self.states), count, p=self.state_logits(m).softmax(0).numpy())
            chances = self.item_logits(m)[chosen].sigmoid()
            return (torch.from_numpy(rng.random(chances.shape)) < chances).double()
        if self.layout.items <= EXACT_TRAINING:
            every = states(self.layout.items)
            return every[
                rng.choice(len(every), count, p=self.linked(m, every)[0].softmax(0).numpy())
            ]
        values, logs = self._cooled(m, max(count, _CHAINS), _GIBBS_SWEEPS, rng)
        values = values[rng.choice(len(values), count, p=logs.softmax(0).numpy())]
        for _ in range(_GIBBS_SWEEPS // 4):
            values = self._gibbs(m, values, rng)
        return values
