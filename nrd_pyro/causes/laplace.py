"""The ELBO of a network of causes to second order, and its optimiser, for Pyro's `SVI`."""

from typing import Any

import numpy as np
import torch
from pyro.infer import ELBO
from pyro.optim import PyroOptim
from scipy.optimize import minimize
from torch import Tensor

from nrd_pyro.causes.answers import Answers
from nrd_pyro.causes.model import CausesGuide, CausesNetwork
from nrd_pyro.core.score import Score
from nrd_pyro.nrd.diagonal import Diagonal
from nrd_pyro.nrd.guide import updated_gammas

# Quasi-Newton iterations on the means, between updates of the precisions.
_ITERATIONS = 15


def fit_and_gradient(model: CausesNetwork, mean: Tensor, answers: Answers) -> tuple[float, Tensor]:
    with torch.enable_grad():
        mean = mean.detach().requires_grad_()
        fit = model.fit(model.layout.split(mean), answers)
        return fit.item(), torch.autograd.grad(fit, mean)[0]


def score_of(model: CausesNetwork, posterior: Diagonal, fit: float, curvature: Tensor) -> Score:
    """An estimate: the expected fit is that at the mean, less ½ Σ curvature × variance."""
    weights, hyper_priors = posterior.penalties(model.tying)
    return Score(
        fit - float(curvature @ posterior.variance) / 2, float(weights), float(hyper_priors), False
    )


def _curvature(model: CausesNetwork, mean: Tensor, answers: Answers) -> Tensor:
    return model.layout.joined(model.curvature(model.layout.split(mean), answers))


class SecondOrderELBO(ELBO):
    """It leaves its arguments for `Sweep`, since Pyro gives an optimiser no closure."""

    waiting: tuple[CausesNetwork, CausesGuide, Answers]
    last: Score | None = None

    def _get_trace(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("The second-order ELBO draws no traces")

    @torch.no_grad()
    def loss(self, model: CausesNetwork, guide: CausesGuide, answers: Answers) -> float:
        posterior = Diagonal.of(guide.parameters())
        fit = float(model.fit(model.layout.split(posterior.mean), answers))
        return -score_of(model, posterior, fit, _curvature(model, posterior.mean, answers)).total

    def loss_and_grads(self, model: CausesNetwork, guide: CausesGuide, answers: Answers) -> float:
        self.waiting = model, guide, answers
        guide.parameters()
        return -self.last.total if self.last else float("nan")


class Sweep(PyroOptim):
    """L-BFGS for the means, then the variances, then MacKay's update of the precisions."""

    def __init__(self, hold: int) -> None:
        self.loss = SecondOrderELBO()
        self.hold = hold
        self.steps = 0

    @torch.no_grad()
    def __call__(self, params: Any, *args: Any, **kwargs: Any) -> None:
        model, guide, answers = self.loss.waiting
        stored = guide.parameters()
        tying = model.tying
        old = Diagonal.of(stored)
        prior = old.prior_precision(tying)
        scale = old.log_sd.exp()

        def penalised(white: np.ndarray) -> tuple[float, np.ndarray]:
            mean = old.mean + scale * torch.from_numpy(white)
            fit, gradient = fit_and_gradient(model, mean, answers)
            return float(prior @ mean**2) / 2 - fit, ((prior * mean - gradient) * scale).numpy()

        options = {"maxiter": _ITERATIONS, "maxls": 6, "ftol": 1e-8, "gtol": 0.02}
        optimum = minimize(
            penalised, np.zeros(len(scale)), jac=True, method="L-BFGS-B", options=options
        )
        mean = old.mean + scale * torch.from_numpy(optimum.x)
        fit = float(prior @ mean**2) / 2 - optimum.fun
        curvature = _curvature(model, mean, answers)
        new = old._replace(mean=mean, log_sd=-(curvature + prior).log() / 2)
        if self.steps >= self.hold:
            counts = tying.total(new.determined(tying))
            shape, rate = updated_gammas(tying, old.shape / old.rate, mean**2, counts)
            prior = tying.product(shape / rate)
            new = Diagonal(mean, -(curvature + prior).log() / 2, shape, rate)
        self.loss.last, self.steps = score_of(model, new, fit, curvature), self.steps + 1
        for name, value in new.parameters().items():
            stored[name].copy_(value)


def joint_root(model: CausesNetwork, posterior: Diagonal, answers: Answers) -> Tensor:
    """A root of the weights' covariance, by the observed information with the causes summed out.

    The guide's own variances hold the causes fixed, and so are too small for intervals.
    """
    mean = posterior.mean
    scale = posterior.log_sd.exp()
    base = fit_and_gradient(model, mean, answers)[1]
    rows = []
    for step in torch.diag(scale / 4):
        rows.append((base - fit_and_gradient(model, mean + step, answers)[1]) * 4 * scale)
    data = torch.stack(rows)
    values, axes = torch.linalg.eigh((data + data.T) / 2)
    precision = axes * values.clamp(min=0) @ axes.T + torch.diag(
        posterior.prior_precision(model.tying) * scale**2
    )
    return scale[:, None] * torch.linalg.cholesky(torch.linalg.inv(precision))
