"""The wide network's outputs as targets, on training rows and on synthetic rows between them.

Fitted to noisy targets, a small network spends its weights on finding the signal. Fitted to these,
it only has to draw it (Piironen and Vehtari 2017; Buciluă et al. 2006).
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import special
from scipy.spatial.distance import cdist
from torch import Tensor

from nrd_pyro.core.gamma import HyperPrior
from nrd_pyro.likelihoods import Bernoulli, Categorical, Gaussian
from nrd_pyro.likelihoods.base import Likelihood
from nrd_pyro.likelihoods.soft import SoftBernoulli, SoftCategorical
from nrd_pyro.nrd.model import Network
from nrd_pyro.nrd.posterior import Posterior, shared_places
from nrd_pyro.nrd.sweep.joint import settled_about_the_mean
from nrd_pyro.nrd.sweep.optimiser import Fit
from nrd_pyro.nrd.sweep.rows import Rows
from nrd_pyro.predict.held_out import training_rows_left_out
from nrd_pyro.predict.networks import Variational
from nrd_pyro.predict.parts import Constants, Parts
from nrd_pyro.predict.predictor import Predictor
from nrd_pyro.predict.sample import Sample
from nrd_pyro.tables.encoding import NumberCoder, on_grid

_JUDGED_ROWS = 1000
_ERROR_ROWS = 600
_NEIGHBOURS = 20
# A synthetic row lies on the line through two neighbours, this far about its middle as an sd.
_SPREAD = 0.5
# In this share of the synthetic rows, each input has a place of its own on that line.
_CROSSED = 0.7
# A number of up to so many values is taken whole from one of the two.
_FEW_VALUES = 10
# A copy need be no closer than this share of the wide network's own error variance.
_CLOSE_ENOUGH = 0.08
# A probability carries no sampling noise, so it counts as so many rows of observed classes.
_ROWS_A_PROBABILITY = 8.0
# Rows count by their squared slope to the user's units, plus this share of its mean.
_EVEN_SHARE = 0.25
# The rows chose the searched network's structure too, so leave-one-out flatters its error.
_SELECTION_ALLOWANCE = 1.3


def between_neighbours(
    wide: Predictor, sample: Sample, slopes: np.ndarray, count: int, rng: np.random.Generator
) -> Sample:
    """Synthetic rows. Two rows are near if they are so in the columns of steepest `slopes`."""
    x = wide.encoded(sample.codes) * slopes
    apart = cdist(x, x, "sqeuclidean")
    reach = min(_NEIGHBOURS, len(x) - 1)
    nearest = np.argpartition(apart, reach, 1)[:, : reach + 1]
    first = rng.choice(len(x), count, p=sample.weight / sample.weight.sum())
    second = nearest[first, rng.integers(reach + 1, size=count)]
    is_crossed = rng.random((count, 1)) < _CROSSED
    along = rng.normal(0.5, _SPREAD, (count, 1))
    places = np.where(is_crossed, rng.normal(0.5, _SPREAD, (count, sample.codes.shape[1])), along)
    made = sample.take(first)
    made.codes[:] = np.where(places < 0.5, sample.codes[first], sample.codes[second])
    coders = {
        id: coder
        for id, coder in enumerate(wide.encoder.coders)
        if isinstance(coder, NumberCoder) and len(np.unique(sample.codes[:, id])) > _FEW_VALUES
    }
    if coders:
        ids = list(coders)
        values = sample.codes[:, ids]
        step = values[second] - values[first]
        aside = _correlated_as(values, (places[:, ids] - along) * step)
        lows, highs = np.array([(coder.low, coder.high) for coder in coders.values()]).T
        mixed = (values[first] + along * step + aside).clip(lows, highs)
        made.codes[:, ids] = np.where(np.isnan(mixed), made.codes[:, ids], mixed)
    return made._replace(weight=np.full(count, sample.weight.mean()))


def _correlated_as(values: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Independent moves of the columns, made to go together as their values do.

    Otherwise the channels of a spectrum would part, and make rows unlike any real one.
    """
    sds = np.nanstd(values, 0)
    standard = np.nan_to_num((values - np.nanmean(values, 0)) / sds)
    _, sizes, axes = np.linalg.svd(standard / len(values) ** 0.5, full_matrices=False)
    return np.asarray((np.nan_to_num(moves / sds) @ axes.T * sizes) @ axes * sds)


def _left_out_error(wide: Predictor, sample: Sample) -> np.ndarray:
    """By leave-one-out: the log loss, or each target's mean squared error in its own spread."""
    checked = training_rows_left_out(wide, sample)
    if wide.targets.classes:
        return np.array([-np.average(checked.log_density, weights=sample.weight)])
    errors = (checked.mean - sample.values.T) / _units(wide)
    seen = sample.weight * (sample.given > 0) + 1e-300
    return np.asarray(np.average(errors**2, 1, seen) + 1e-12)


def _units(wide: Predictor) -> np.ndarray:
    return np.array(wide.targets.units)[:, None]


def _joined(first: Sample, second: Sample) -> Sample:
    return Sample._make(map(np.concatenate, zip(first, second, strict=True)))


def _expected(wide: Predictor, usual: Constants, outputs: Tensor, given: np.ndarray) -> np.ndarray:
    """Targets, or classes, × rows, for one set of outputs and the likelihood's usual constants."""
    return wide.of_parts(Parts.of_draws(outputs[None], usual), given).mean()


def _lesson(
    wide: Predictor, usual: Constants, sample: Sample, outputs: np.ndarray
) -> tuple[Likelihood, np.ndarray, np.ndarray]:
    """The likelihood by which the outputs are copied, its y, and the rows' weights."""
    weight = sample.weight / sample.weight.mean()
    if isinstance(wide.likelihood, Bernoulli | Categorical):
        chances = wide.mixture(sample.codes).mean().T
        if outputs.shape[1] == 1:
            return SoftBernoulli(), chances[:, 1:], _ROWS_A_PROBABILITY * weight
        return SoftCategorical(), chances, _ROWS_A_PROBABILITY * weight
    at, above = (
        _expected(wide, usual, torch.from_numpy(outputs + d), sample.given) for d in (0, 0.01)
    )
    rises = np.abs(above - at) / (np.abs(above - at).max(1, keepdims=True) + 1e-300)
    squares = (rises**2).sum(0) + 1e-300
    weight = weight * (squares / squares.mean() + _EVEN_SHARE) / (1 + _EVEN_SHARE)
    return Gaussian(), outputs, weight


@dataclass(frozen=True)
class Teacher:
    """`rows` are to be fitted under `likelihood`. `x` and `outputs` are the same, as arrays.

    `judged` are other rows, on which the wide network has these `means`. `error` is its own.
    """

    wide: Predictor
    usual: Constants
    likelihood: Likelihood
    rows: Rows
    x: np.ndarray
    outputs: np.ndarray
    slopes: np.ndarray
    judged: Sample
    judged_x: Tensor
    means: np.ndarray
    error: np.ndarray

    @classmethod
    def of(cls, wide: Predictor, sample: Sample, count: int, rng: np.random.Generator) -> "Teacher":
        """On `count` rows, from the shuffled training rows. Every row is of a new group."""
        some = sample.take(slice(_JUDGED_ROWS))
        error = _left_out_error(wide, sample.take(slice(_ERROR_ROWS)))
        slopes = wide.column_slopes(wide.encoder.for_training(some.codes).T)
        slopes = slopes * ~wide.encoder.marks_groups
        real = sample.take(slice(count))
        judged = sample.take(slice(count, count + 2 * _JUDGED_ROWS))
        lacking = count - len(real.weight)
        if len(judged.weight) < 2 * _JUDGED_ROWS:
            made = between_neighbours(wide, some, slopes, lacking + _JUDGED_ROWS, rng)
            judged = _joined(made.take(slice(lacking, None)), some)
            real = _joined(real, made.take(slice(lacking)))
        is_group = np.array([getattr(coder, "grouping", False) for coder in wide.encoder.coders])
        real, judged = (s._replace(codes=np.where(is_group, -1, s.codes)) for s in (real, judged))

        x = wide.encoder.for_training(real.codes).T
        outputs = on_grid(wide.mean_output(x).numpy())
        usual = wide.parts(x[:1]).collapsed().constants
        likelihood, y, weight = _lesson(wide, usual, real, outputs)
        judged_x = wide.encoder.for_training(judged.codes).T
        if wide.targets.classes:
            means = wide.mixture(judged.codes).mean()
        else:
            means = _expected(wide, usual, wide.mean_output(judged_x), judged.given)
        if isinstance(likelihood, Gaussian):
            unexplained = _unexplained(wide, means, error)
            least_variance = _CLOSE_ENOUGH * unexplained * (outputs.var(0).mean() + 1e-12)
            likelihood = Gaussian(hyper=HyperPrior(1.0, count / 2 * least_variance))
        rows = Rows.of(torch.from_numpy(x), torch.from_numpy(y), torch.from_numpy(on_grid(weight)))
        return cls(
            wide,
            usual,
            likelihood,
            rows,
            x,
            outputs,
            slopes,
            judged,
            torch.from_numpy(judged_x),
            means,
            error,
        )

    def extra_error(self, student: Posterior) -> float:
        """The share by which its error is expected to exceed the wide network's.

        What the student misses is taken to be independent of what the wide network does.
        """
        outputs = student.model.function(student.mean, self.judged_x)[0]
        means = _expected(self.wide, self.usual, outputs, self.judged.given)
        if self.wide.targets.classes:
            lost = special.rel_entr(self.means, means).sum(0, keepdims=True)
        else:
            lost = ((means - self.means) / _units(self.wide)) ** 2
        weight = self.judged.weight
        # Synthetic rows lack the real ones' extremes, and the real ones may have been fitted.
        parts = slice(_JUDGED_ROWS), slice(_JUDGED_ROWS, None)
        worse = np.max([np.average(lost[:, part], 1, weight[part]) for part in parts], 0)
        return self._as_a_share(worse.clip(min=0))

    def left_out_extra_error(self, searched: Posterior, sample: Sample) -> float:
        """The same share for a network that was fitted to the real rows, by leave-one-out."""
        alone = self.wide.alone(Variational(searched))
        error = _left_out_error(alone, sample.take(slice(_ERROR_ROWS)))
        return self._as_a_share((_SELECTION_ALLOWANCE * error - self.error).clip(min=0))

    def _as_a_share(self, added_error: np.ndarray) -> float:
        share = added_error / self.error
        return float(share[0] if self.wide.targets.classes else np.sqrt(1 + share).mean() - 1)


def _unexplained(wide: Predictor, means: np.ndarray, error: np.ndarray) -> float:
    """The wide network's error variance, over the variance of its predictions."""
    if wide.targets.classes:
        return float(error[0])
    return float(np.min(error / ((means / _units(wide)).var(1) + 1e-12)).round(9) + 1e-9)


_SWEEPS = 5


def on_real_rows(student: Posterior, searched: Posterior, rows: Rows, varies: bool) -> Fit:
    """The student's weights, with their covariance, biases and noise from the real rows.

    If the noise `varies`, it does so as in the searched network.
    """
    likelihood = searched.model.likelihood
    if isinstance(likelihood, Gaussian) and not varies:
        likelihood = replace(likelihood, varying=False)
    structure = replace(student.structure, spread=searched.structure.spread if varies else ())
    model = Network(structure, searched.model.prior, likelihood)
    start = student.moved(model, np.random.default_rng(0))
    here, there = shared_places(searched.structure.weights, structure.weights)
    drives_noise = there >= len(student.mean)
    start.mean[there[drives_noise]] = searched.mean[here[drives_noise]]
    start = replace(start, noise=searched.noise)
    # A copy of probabilities has the classes' shares already. A copy of outputs favours large rows.
    moves_biases = isinstance(student.model.likelihood, Gaussian)
    return Fit(*settled_about_the_mean(start, rows, _SWEEPS, moves_biases))
