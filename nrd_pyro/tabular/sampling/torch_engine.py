"""The samplers' passes in torch: any device, activation or likelihood, with chains in a batch."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from nrd_pyro.tabular.network.model import Network
from nrd_pyro.tabular.sampling.langevin_step import Stretch, step_with
from nrd_pyro.tabular.sampling.state import named_parameters

_step = step_with(torch.sqrt, torch.minimum, torch.maximum)


class TorchEngine:
    """An `Engine` that differentiates the model's own `function` and distribution."""

    def __init__(self, model: Network, x: Tensor, y: Tensor, weight: Tensor) -> None:
        self.model = model
        self.pool_places = np.arange(len(model.structure.weights))
        self.read(x, y, weight)

    def read(self, x: Tensor, y: Tensor, weight: Tensor) -> None:
        self.x = x
        self.y = y
        self.weight = weight
        self.rows = len(x)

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

    def leapfrog(self, moving: np.ndarray, theta: np.ndarray, leaps: int) -> np.ndarray:
        w, momentum, step, prior = self._tensor(moving)
        parameters = self._tensor(theta[None])
        for leap in range(leaps + 1):
            force = self._force(w[None], parameters)[0] - prior * w
            momentum = momentum + (1 if 0 < leap < leaps else 0.5) * step * force
            if leap < leaps:
                w = w + step * momentum
        return torch.stack([w, momentum]).numpy(force=True)

    def glide(
        self, moving: np.ndarray, theta: np.ndarray, pool: np.ndarray, stretch: Stretch
    ) -> np.ndarray:
        w, momentum, curvature, prior = self._tensor(moving)
        parameters = self._tensor(theta)
        normals = self._tensor(pool)
        places = torch.as_tensor(self.pool_places, device=w.device)
        offsets = torch.as_tensor(stretch.offsets, device=w.device)
        batches = torch.as_tensor(stretch.rows, device=w.device)
        for pace, offset, batch in zip(self._tensor(stretch.paces), offsets, batches, strict=True):
            force = self._force(w, parameters, batch if len(batch) else slice(None))
            normal = normals[offset[:, None] + places]
            w, momentum, curvature = _step(w, momentum, curvature, force, prior, normal, pace)
            w = self.model.structure.masked(w)
        return torch.stack([w, momentum, curvature]).numpy(force=True)
