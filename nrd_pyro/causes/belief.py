"""Neal's sigmoid belief network: independent causes, and each item given them and earlier items."""

import numpy as np
import torch
from torch import Tensor

from nrd_pyro.causes import kernels
from nrd_pyro.causes.answers import Answers
from nrd_pyro.causes.layout import Matrices
from nrd_pyro.causes.model import CausesNetwork


class Belief(CausesNetwork):
    name = "belief"

    def state_logits(self, m: Matrices) -> Tensor:
        return self.states @ m.cause_bias

    def _parts(self, m: Matrices, values: Tensor) -> tuple[Tensor, Tensor]:
        return kernels.bounded(self.states @ m.loadings), kernels.bounded(
            m.item_bias + (values - self.centre) @ m.links.T
        )

    def linked(self, m: Matrices, values: Tensor) -> tuple[Tensor, Tensor]:
        by_state, by_row = self._parts(m, values)
        joint = (
            values @ by_state.T
            + self.state_logits(m).log_softmax(0)
            - kernels.normalisers(by_state, by_row)
        )
        return joint.logsumexp(1) + (values * by_row).sum(1), joint.detach().softmax(
            1
        ) @ self.states + 0.5

    def curvature(self, m: Matrices, answers: Answers) -> Matrices:
        return self._item_curvature(m, answers, m.links)

    def _generates(self, answers: Answers) -> bool:
        return not self.layout.links or bool(answers.whole.all())

    def sample(self, m: Matrices, count: int, rng: np.random.Generator) -> Tensor:
        chosen = rng.choice(len(self.states), count, p=self.state_logits(m).softmax(0).numpy())
        logits = self.item_logits(m)[chosen]
        values = self.centre.repeat(count, 1)
        for item, uniform in enumerate(torch.from_numpy(rng.random((self.layout.items, count)))):
            values[:, item] = (
                uniform < (logits[:, item] + (values - self.centre) @ m.links[item]).sigmoid()
            )
        return values
