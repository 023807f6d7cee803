"""The samplers' passes in torch: any device, activation or likelihood, with chains in a batch."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from nrd_pyro.nrd.model import Network
from nrd_pyro.wide.sampling.langevin_step import Motion, Pace, Stretch, step_with
from nrd_pyro.wide.sampling.state import named_parameters
from nrd_pyro.wide.sampling.whitening import ROWS, Whitening

_step = step_with(torch.sqrt, torch.minimum, torch.maximum)


class TorchEngine:
    """An `Engine` that differentiates the model's own `function` and distribution."""

    def __init__(self, model: Network, x: Tensor, y: Tensor, weight: Tensor) -> None:
        self.model = model
        self.read(x, y, weight)

    def read(self, x: Tensor, y: Tensor, weight: Tensor) -> None:
        self.x = x
        self.y = y
        self.weight = weight
        self.rows = len(x)
        self.some_rows = x[:ROWS].numpy(force=True)

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float64, device=self.x.device)

    def _f(self, weights: Tensor, rows: Any) -> Tensor:
        output, spread = self.model.function(weights, self.x[rows])
        return torch.cat([output, spread], -1) if self.model.likelihood.has_spread else output

    def _log_probs(self, f: Tensor, theta: Tensor, rows: Any) -> Tensor:
        """Chains × rows."""
        likelihood = self.model.likelihood
        outputs = self.model.structure.outputs
        spread = f[..., outputs:] if likelihood.has_spread else torch.zeros_like(f)
        latents = named_parameters(self.model, theta[:, None])
        targets, observed = likelihood.observe(f[..., :outputs], spread, latents, self.y[rows])
        return targets.log_prob(observed)

    def _force(self, weights: Tensor, theta: Tensor, rows: Any = slice(None)) -> Tensor:
        with torch.enable_grad():
            weights = weights.detach().requires_grad_()
            fit = self._log_probs(self._f(weights, rows), theta, rows) @ self.weight[rows]
            return torch.autograd.grad(fit.sum(), weights)[0]

    def outputs(self, weights: np.ndarray, rows: np.ndarray | None = None) -> Any:
        chosen = slice(None) if rows is None else torch.as_tensor(rows, device=self.x.device)
        return self._f(self._tensor(weights), chosen).detach(), chosen

    def log_likelihood(self, outputs: Any, theta: np.ndarray) -> np.ndarray:
        f, rows = outputs
        return (self._log_probs(f, self._tensor(theta), rows) @ self.weight[rows]).numpy(force=True)

    def information(self, outputs: Any, theta: np.ndarray) -> np.ndarray:
        with torch.enable_grad():
            f = outputs[0].detach().requires_grad_()
            fit = self._log_probs(f, self._tensor(theta), outputs[1]).sum()
            (gradient,) = torch.autograd.grad(fit, f)
        return (self.weight @ gradient[0] ** 2).numpy(force=True)

    def leapfrog(
        self, moving: np.ndarray, roots: np.ndarray, theta: np.ndarray, leaps: int
    ) -> np.ndarray:
        w, momentum, step, prior = self._tensor(moving)
        parameters = self._tensor(theta[None])
        blocks = self._tensor(roots)
        nodes, side, _ = blocks.shape

        def turned(matrices: Tensor, values: Tensor) -> Tensor:
            of_nodes = matrices @ values[: nodes * side].view(nodes, side, 1)
            return torch.cat([of_nodes.view(-1), values[nodes * side :]])

        for leap in range(leaps + 1):
            force = self._force(w[None], parameters)[0] - prior * w
            momentum = momentum + (1 if 0 < leap < leaps else 0.5) * turned(blocks.mT, step * force)
            if leap < leaps:
                w = w + step * turned(blocks, momentum)
        return torch.stack([w, momentum]).numpy(force=True)

    def langevin_steps(
        self, motion: Motion, theta: np.ndarray, stretch: Stretch, whitening: Whitening
    ) -> None:
        weights, momentum, curvature, squared_force, prior = map(self._tensor, motion)
        left, right, whitened_prior = map(self._tensor, whitening[2:])
        parameters = self._tensor(theta)
        pool = self._tensor(stretch.pool)
        pace = Pace._make(map(self._tensor, stretch.pace))
        device = weights.device
        order = torch.as_tensor(whitening.order, device=device)
        places = torch.arange(len(order), device=device)
        node = torch.searchsorted(places.new_tensor(whitening.starts), places, right=True) - 1
        offsets = torch.as_tensor(stretch.offsets, device=device)
        flat = weights.new_zeros(len(weights), len(self.model.structure.weights))

        def projected_out(values: Tensor, onto: Tensor, along: Tensor) -> Tensor:
            sums = onto.new_zeros(*onto.shape[:2], len(whitening.starts))
            sums.index_add_(2, node, onto * values[:, None])
            return values - (along * sums[..., node]).sum(1)

        for number, batch in enumerate(torch.as_tensor(stretch.rows, device=device)):
            flat[:, order] = weights
            force = self._force(flat, parameters, batch if len(batch) else slice(None))
            force = pace.rows_over_batch * force[:, order]
            adapting = float(stretch.adapting[number])
            squared_force = squared_force.lerp(force**2, adapting)
            force = projected_out(force, left, right)
            curvature = curvature.lerp(force**2, adapting)
            push = force - projected_out(prior * weights, left, right)
            normal = pool[offsets[:, number, None] + places]
            move, momentum = _step(momentum, curvature, push, whitened_prior, normal, pace)
            weights = weights + float(stretch.ramp[number]) * projected_out(move, right, left)
        for array, moved in zip(
            motion, (weights, momentum, curvature, squared_force), strict=False
        ):
            array[:] = moved.numpy(force=True)
