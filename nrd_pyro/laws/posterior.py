"""A law's posterior: a Gaussian over its weights, about which it is linearised, and Gammas.

The sweep is the joint family's, with a law's own Jacobian. Its objective estimates the evidence.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch

from nrd_pyro.core import gamma
from nrd_pyro.laws.kernels import CURVED, KIND, MOVES, NO_UNIT, NODE, UNIT
from nrd_pyro.laws.model import NOISE, ProductNetwork
from nrd_pyro.laws.sheet import Candidate, Linearised, Sheet
from nrd_pyro.laws.tree import KINDS, SUM, inputs_of, with_numbers
from nrd_pyro.laws.units import in_users_units
from nrd_pyro.nrd.guide import updated_gammas
from nrd_pyro.nrd.precisions import penalties
from nrd_pyro.nrd.priors import Prior
from nrd_pyro.nrd.sweep.algebra import root_of

_SWEEPS = 8
_FIRST_SWEEPS = 40


@dataclass(frozen=True, eq=False)
class Law:
    """`columns` has, for each of the model's inputs, the table's input and which of its columns.

    `objective` is in standard units. `evidence` is in the user's, and has paid `form` nats for the
    law's form. `freedom` counts the rows that the weights have left for the noise. The law's error
    is expected to exceed the wide network's by the share `extra_error`, and it has this
    `probability` among its rivals.
    """

    model: ProductNetwork
    mean: np.ndarray
    root: np.ndarray
    shape: np.ndarray
    rate: np.ndarray
    noise: dict[str, np.ndarray]
    freedom: float
    objective: float
    evidence: float
    form: float = 0.0
    columns: tuple[tuple[int, int], ...] = ()
    extra_error: float = 0.0
    probability: float = 1.0

    @property
    def weights(self) -> int:
        return len(self.mean)

    @property
    def ids(self) -> list[int]:
        """The table's inputs that it reads."""
        return sorted({self.columns[base][0] for base in inputs_of(self.model.tree)})

    @property
    def inputs(self) -> int:
        return len(self.ids)

    @property
    def noise_variance(self) -> float:
        """In standard units."""
        return float(self.noise["rate"][0] / self.noise["shape"][0])

    @property
    def mean_factor(self) -> float:
        """Relative noise puts the mean above the law. One whose scale is exactly 1 is the mean."""
        if not self.model.knee or not all(term.free for term in self.model.tree.terms):
            return 1.0
        return math.exp(self.noise_variance * self.model.spread**2 / 2)

    def draws(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Of the weights, with Student's tails for the uncertainty about the noise."""
        normal = rng.standard_normal((count, self.weights))
        widening = np.sqrt(self.freedom / rng.chisquare(self.freedom, (count, 1)))
        return np.asarray(self.mean + widening * normal @ self.root.T)

    def in_users_units(self, weights: np.ndarray) -> np.ndarray:
        """All the tree's numbers, as the formula of the mean has them."""
        model = self.model
        numbers = model.numbers(weights)
        units = model.units._replace(target=model.units.target * self.mean_factor)
        tree = with_numbers(model.tree, numbers.tolist())
        numbers[model.program.layout[:, UNIT] == NO_UNIT] = in_users_units(tree, units)
        return numbers

    def guide(self, *data: Any, **named: Any) -> None:
        """A Pyro guide for its `model`."""
        mean, root, shape, rate = map(torch.tensor, (self.mean, self.root, self.shape, self.rate))
        noise = dist.Gamma(torch.tensor(self.noise["shape"]), torch.tensor(self.noise["rate"]))
        pyro.sample("precisions", dist.Gamma(shape, rate).to_event(1))
        pyro.sample("weights", dist.MultivariateNormal(mean, scale_tril=root))
        pyro.sample("noise_precision", noise.to_event(1))


def _scales(line: Linearised) -> np.ndarray:
    """For each free number, the size at which its term is about as large as the sum that it
    joins.
    """
    layout, numbers = line.program
    is_constant = layout[:, UNIT] == NO_UNIT
    scales = np.ones(len(numbers))
    for row in np.flatnonzero(is_constant):
        node = layout[row, NODE]
        whole = line.slopes[node]
        if KINDS[layout[row, KIND]] == SUM:
            siblings = is_constant & (layout[:, NODE] == node)
            whole = numbers[siblings] @ line.jacobian[siblings]
        size = np.linalg.norm(whole) / np.linalg.norm(line.jacobian[row])
        scales[row] = math.copysign(size, numbers[row]) if layout[row, MOVES] == CURVED else size
    return np.asarray(scales[line.free])


def _linearised(
    model: ProductNetwork, sheet: Sheet, noise: int, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """The residuals, and their slopes along the weights, in standard units."""
    numbers = model.numbers(weights)
    line = sheet.linearised(with_numbers(model.tree, numbers.tolist()), noise)
    if line is None:
        return None
    chain = np.where(model.is_curved, numbers[model.free], model.scales)
    return line.residuals / model.spread, line.jacobian[model.free] * chain[:, None] / model.spread


def _scored(law: Law, sheet: Sheet, residuals: np.ndarray, jacobian: np.ndarray) -> Law:
    """With the best covariance about its mean, and the objective that it then has."""
    tying = law.model.tying.on_arrays
    prior = tying.product(law.shape / law.rate)
    curvature = jacobian @ jacobian.T / law.noise_variance + np.diag(prior)
    root = root_of(torch.from_numpy(curvature)).numpy()
    variance = (root**2).sum(1)
    determined = (1 - prior * variance).sum()

    misfit = residuals @ residuals / law.noise_variance + determined
    log_precision = gamma.mean_log(law.noise["shape"], law.noise["rate"])[0]
    fit = sheet.count * (log_precision - math.log(2 * math.pi)) / 2 - misfit / 2
    weights, gammas = penalties(tying, law.shape, law.rate, law.mean**2 + variance, root.diagonal())
    objective = float(fit + weights + gammas - NOISE.expectations.divergence(law.noise))
    return replace(law, root=root, freedom=max(1.0, sheet.count - determined), objective=objective)


def _stepped(law: Law, sheet: Sheet, residuals: np.ndarray, jacobian: np.ndarray) -> Law:
    """A Gauss-Newton step for the mean, and the conjugate updates of the Gammas."""
    tying = law.model.tying.on_arrays
    precisions = law.shape / law.rate
    gradient = jacobian @ residuals / law.noise_variance - tying.product(precisions) * law.mean
    mean = law.mean + law.root @ (gradient @ law.root)
    shape, rate = updated_gammas(tying, precisions, mean**2 + (law.root**2).sum(1), tying.counts)
    misfit = residuals @ residuals / law.noise_variance + sheet.count - law.freedom
    noise = NOISE.expectations.update(np.array([misfit]), sheet.count, law.noise)
    return replace(law, mean=mean, shape=shape, rate=rate, noise=noise)


def _first_law(candidate: Candidate, sheet: Sheet, prior: Prior) -> Law | None:
    """At the least squares' numbers."""
    noise = sheet.noises[candidate.noise]
    line = (
        sheet.linearised(candidate.tree, candidate.noise) if candidate.squares < math.inf else None
    )
    if line is None or not len(line.free) or not np.isfinite(scales := _scales(line)).all():
        return None
    model = ProductNetwork(
        candidate.tree, sheet.units, scales, noise.targets.knee, noise.spread, prior
    )
    sizes = line.program.numbers[line.free] / scales
    mean = np.where(model.is_curved, np.log(np.abs(sizes)), sizes)
    tying = model.tying.on_arrays
    gammas = updated_gammas(tying, np.ones(len(tying.keys)), mean**2, tying.counts)
    misfit = candidate.squares / noise.spread**2 * sheet.count / (sheet.count - len(mean))
    unit = {"shape": np.ones(1), "rate": np.ones(1)}
    first_noise = NOISE.expectations.update(np.array([misfit]), sheet.count, unit)
    return Law(
        model, mean, np.eye(len(mean)), *gammas, first_noise, sheet.count, -math.inf, -math.inf
    )


@np.errstate(all="ignore")
def law_of(candidate: Candidate, sheet: Sheet, prior: Prior) -> Law | None:
    """The posterior of a candidate's form on these rows, or None if it is not finite on them."""
    refitted = sheet.fitted_as_it_is(candidate.tree, candidate.noise, _FIRST_SWEEPS)
    law = best = _first_law(refitted, sheet, prior)
    for _ in range(_SWEEPS):
        line = law and _linearised(law.model, sheet, candidate.noise, law.mean)
        if not (law and best and line) or not np.abs(line[1]).max() < 1e100:
            break
        law = _scored(law, sheet, *line)
        best = max(best, law, key=lambda each: each.objective)
        law = _stepped(law, sheet, *line)
    if best is None or not best.objective > -math.inf:
        return None
    noise = sheet.noises[candidate.noise]
    to_user = noise.log_jacobian - sheet.count * math.log(noise.spread * sheet.units.target)
    return replace(best, evidence=best.objective + to_user - candidate.form, form=candidate.form)
