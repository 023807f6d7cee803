"""The rows that effects are averaged over, and what the draws say of them."""

from collections.abc import Callable
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import special

from nrd_pyro.fit.views import canonical
from nrd_pyro.predict.answers import kept_as, remembered
from nrd_pyro.predict.fitted import Fitted
from nrd_pyro.predict.general import observed
from nrd_pyro.predict.parts import Parts
from nrd_pyro.predict.sample import chosen_rows
from nrd_pyro.report.correction import (
    Arm,
    Residuals,
    SamplingUnits,
    logistic_coefficients,
    overlapping,
    ridge_coefficients,
)
from nrd_pyro.report.probe import probe
from nrd_pyro.tables.scaling import Scale
from nrd_pyro.tables.schema import NO_LEVEL

# Draws × rows × outputs that one response may cost, and the draws that it always has.
_CELLS = 400_000
_LEAST_DRAWS = 8
_MOST_DRAWS = 300
_CHUNK_ROWS = 2**15
# The model's change is averaged over at most so many rows, and the interval counts their error.
_AVERAGED_ROWS = 100_000
# An input is predicted from the others on so many rows, with so many columns, and with bends at
# these quantiles of the steepest few numbers.
_PROJECTED_ROWS = 5000
_MOST_COLUMNS = 150
_BENT_INPUTS = 12
_BENDS = (0.1, 0.3, 0.5, 0.7, 0.9)
# A likely confounder follows the input by this many standard errors. Its gaps cost their rows,
# for as long as this share of the rows is left.
_CONFOUNDING = 1.0
_LEAST_COMPLETE = 0.25
# A designed experiment sets each input to at most so many values.
_MOST_SETTINGS = 12
# A level of fewer rows than this, or of a smaller share, is too rare to learn a propensity for.
_LEAST_FOR_PROPENSITY = 15
_LEAST_SHARE_FOR_PROPENSITY = 0.02
# A number's variance is learned from so many rows, and is held above this share of its mean.
_LEAST_FOR_VARIANCE = 100
_LEAST_VARIANCE = 0.25
# The levels of one input share so many averaged rows, and each has at least so many.
_ROWS_FOR_LEVELS = 30_000
_LEAST_ROWS_A_LEVEL = 100
_FEW_LEVELS = 10
# In a likelihood's score, the output moves by this for finite differences.
_NUDGE = 1e-3


class Response(NamedTuple):
    """Draws × quantities × rows: what an effect is on, and the scale on which ratios are taken."""

    mean: np.ndarray
    link: np.ndarray


@kept_as("horizon")
def usual_horizon(fitted: Fitted) -> float:
    """A round time that a tenth of the rows outlast, so that the data still say something of it."""
    times = fitted.stored.values[:, 0]
    return min(float(f"{np.quantile(times, 0.9):.2g}"), float(times.max()))


def _is_balanced(codes: np.ndarray, weight: np.ndarray) -> bool:
    """Whether every pair of inputs is exactly independent, as only a design makes them."""
    ranks = [np.unique(column, return_inverse=True)[1] for column in codes.T[:_MOST_SETTINGS]]
    if len(ranks) < 2 or max(rank.max() for rank in ranks) >= _MOST_SETTINGS:
        return False
    for first, second in combinations(ranks, 2):
        counts = np.zeros((first.max() + 1, second.max() + 1))
        np.add.at(counts, (first, second), weight)
        if not np.allclose(counts * counts.sum(), np.outer(counts.sum(1), counts.sum(0)), 1e-9):
            return False
    return True


class Population:
    """Every row that the model has. For times, a mean is restricted to the `horizon`."""

    def __init__(self, fitted: Fitted, horizon: float | None) -> None:
        self.fitted = fitted
        self.predictor = predictor = fitted.predictor
        self.horizon = horizon
        self.effects: dict[tuple[Any, ...], Any] = {}
        self._propensities: dict[tuple[Any, ...], np.ndarray] = {}
        sample = fitted.all_rows or fitted.typical
        merges = not fitted.survey and len(sample.weight) <= _PROJECTED_ROWS
        self.sample = sample = canonical(sample) if merges else sample
        rows = len(sample.weight)
        groups = fitted.group_ids
        self.group_id = groups[0] if groups else None
        group = sample.codes[:, groups[0]].astype(int) if groups else None
        self.units = SamplingUnits(sample.weight, group, not fitted.survey)
        self.size = sample.given if predictor.targets.given else np.ones(rows)
        self.is_designed = not groups and _is_balanced(sample.codes, sample.weight)
        self.averaged = chosen_rows(rows, _AVERAGED_ROWS)
        affordable = _CELLS // (min(rows, _AVERAGED_ROWS) * predictor.targets.count)
        count = int(np.clip(affordable, _LEAST_DRAWS, _MOST_DRAWS))
        self.functions = predictor.functions(count, np.random.default_rng(0))
        self.constants = self.functions.parts(predictor.encoded(sample.codes[:1])).constants

    @property
    def span(self) -> Scale:
        """Where the target is a chance, the scale that puts it between 0 and 1."""
        scales = self.predictor.targets.scales
        return (
            scales[0]
            if scales and self.predictor.likelihood.wording.ratio == "odds"
            else Scale(0, 1)
        )

    def _chunks(self, rows: np.ndarray) -> list[np.ndarray]:
        return np.array_split(rows, -(-len(rows) // _CHUNK_ROWS))

    def _restricted_mean(self, output: torch.Tensor) -> np.ndarray:
        """A Weibull's ∫₀^horizon S(t) dt."""
        unit = np.array([[scale.spread] for scale in self.predictor.targets.scales])
        scale = unit * output.clamp(-30, 30).exp().mT.numpy()
        shape = self.constants["time_shape"][..., None].clip(min=0.02)
        share = special.gammainc(1 / shape, (self.horizon / scale) ** shape)
        return np.asarray((scale * special.gamma(1 + 1 / shape) * share).clip(max=self.horizon))

    def _response(self, x: np.ndarray, given: np.ndarray) -> Response:
        predictor = self.predictor
        mixture = self.functions.at(x, given)
        output = mixture.parts.output
        if self.horizon:
            return Response(self._restricted_mean(output), output.mT.numpy())
        mean = mixture.means()
        kind = predictor.likelihood.wording.ratio
        if kind is None or output.shape[-1] == len(predictor.targets.names):
            return Response(mean, output.mT.numpy())
        if kind == "odds":
            return Response(mean, special.logit(mean.clip(1e-12, 1 - 1e-12)))
        return Response(mean, np.log(mean.clip(min=1e-12)))

    @cached_property
    def _x(self) -> np.ndarray:
        return self.predictor.encoded(self.sample.codes[self.averaged])

    def places_for(self, id: int) -> np.ndarray:
        """Among the averaged rows, those that the changes of this input are averaged over."""
        levels = len(self.fitted.schema.columns[id].levels)
        if levels <= _FEW_LEVELS:
            return np.arange(len(self.averaged))
        return chosen_rows(len(self.averaged), max(_LEAST_ROWS_A_LEVEL, _ROWS_FOR_LEVELS // levels))

    def respond(
        self, id: int, codes: np.ndarray | float, rows: np.ndarray | None = None
    ) -> Response:
        """On the averaged rows, or some places among them, with one input set to these codes."""
        encoder = self.predictor.encoder
        rows = np.arange(len(self.averaged)) if rows is None else rows
        columns = np.array(encoder.coders[id].encode(np.broadcast_to(codes, len(rows))))
        if not self.predictor.extrapolate:
            columns = columns.clip(*encoder.limits([id]))
        start = sum(encoder.widths[:id])
        parts = []
        for some in self._chunks(np.arange(len(rows))):
            x = self._x[rows[some]]
            x[:, start : start + len(columns)] = columns.T[some]
            parts.append(self._response(x, self.sample.given[self.averaged[rows[some]]]))
        return Response(*(np.concatenate(each, -1) for each in zip(*parts, strict=True)))

    @cached_property
    def _as_observed(self) -> Response:
        parts = [
            self._response(self.predictor.encoded(self.sample.codes[some]), self.sample.given[some])
            for some in self._chunks(np.arange(len(self.size)))
        ]
        return Response(*(np.concatenate(each, -1) for each in zip(*parts, strict=True)))

    @cached_property
    def mean_residuals(self) -> Residuals:
        """In the target's units. An effect is for each trial, or each unit of exposure."""
        y = self.sample.values.T
        if self.predictor.targets.classes:
            y = y == np.arange(self.predictor.targets.count)[:, None]
        reach = np.broadcast_to(self.size, y.shape)
        return Residuals(y - self._as_observed.mean, reach, self._variance_function, self.units)

    @cached_property
    def _variance_function(self) -> np.ndarray:
        """Quantities × rows: how a row's variance goes with its mean."""
        likelihood = self.predictor.likelihood
        mean = self._as_observed.mean
        if self.predictor.targets.classes or likelihood.wording.ratio == "odds":
            mean = (mean - self.span.centre) / self.span.spread
            return np.asarray((mean * (1 - mean / self.size)).mean(0))
        return np.asarray(mean.mean(0)) if likelihood.wording.ratio else np.ones(mean.shape[1:])

    @cached_property
    def link_residuals(self) -> Residuals:
        """Working residuals on the scale of ratios."""
        # A censored time has no residual, and ratings share one output among their classes.
        is_rating = hasattr(self.predictor.likelihood, "ranks")
        if self.horizon or is_rating:
            return self._scores()
        # Of two classes, only the second has a link.
        links = slice(-self._as_observed.link.shape[1], None)
        reach = self._variance_function[links]
        return Residuals(
            self.mean_residuals.values[:, links] / self.span.spread, reach, reach, self.units
        )

    def _scores(self) -> Residuals:
        """The likelihood's own slope and curvature, where no mean says all that a row does."""
        predictor = self.predictor
        y = observed(predictor.likelihood, predictor.targets, self.sample.values, self.sample.given)
        output = torch.from_numpy(self._as_observed.link).mT
        latents = Parts.of_draws(output, self.constants).latents

        def log_prob(nudge: float) -> np.ndarray:
            targets, seen = predictor.likelihood.observe(output + nudge, 0 * output, latents, y)
            return targets.base_dist.log_prob(seen).mT.numpy()

        below, at, above = map(log_prob, (-_NUDGE, 0.0, _NUDGE))
        curvature = (2 * at - above - below).mean(0) / _NUDGE**2
        # A row's own curvature depends on its outcome, which one row alone would then confirm.
        expected = np.average(curvature, 1, self.sample.weight)[:, None] * np.ones_like(curvature)
        return Residuals((above - below) / (2 * _NUDGE), expected, expected, self.units)

    @cached_property
    def mean_per_link(self) -> np.ndarray:
        """For times: how far the restricted mean moves with the output, on average."""
        output = torch.from_numpy(self._as_observed.link).mT
        rise = self._restricted_mean(output + _NUDGE) - self._as_observed.mean
        return np.asarray(np.average(rise.mean(0), 1, self.sample.weight) / _NUDGE)

    def is_known(self, id: int) -> np.ndarray:
        levels = self.fitted.schema.columns[id].levels
        codes = self.sample.codes[:, id]
        return codes != levels.index(NO_LEVEL) if NO_LEVEL in levels else ~np.isnan(codes)

    def complete(self, id: int, t: np.ndarray, used: np.ndarray) -> np.ndarray:
        """`used`, less the rows that lack a likely confounder, which no model can adjust for."""
        strengths = {}
        for other in set(self.fitted.best.structure.inputs) - {id}:
            known = used & self.is_known(other)
            if known.sum() == used.sum() or known.sum() < 3 or not np.ptp(t[known]):
                continue
            x = self.predictor.encoder.encode(self.sample.codes[known], [other])
            # A confounder may act through its size, and not its sign.
            x = np.vstack([x, x[:1] ** 2])
            x = x[np.ptp(x, axis=1) > 1e-9]
            correlations = [abs(np.corrcoef(column, t[known])[0, 1]) for column in x]
            strengths[other] = max(correlations, default=0.0) * known.sum() ** 0.5
        least = _LEAST_COMPLETE * used.sum()
        for other in sorted(strengths, key=lambda other: -strengths[other]):
            fewer = used & self.is_known(other)
            if strengths[other] > _CONFOUNDING and fewer.sum() >= least:
                used = fewer
        return used

    @cached_property
    def _basis(self) -> tuple[np.ndarray, np.ndarray]:
        """Rows × columns from which one input is predicted, and each column's own input."""
        encoder = self.predictor.encoder
        columns = [np.zeros((0, len(self.size)), np.float32)]
        owners: list[int] = []
        ranked = [
            id for id in probe(self.fitted, 600, 40).ranked if id not in self.fitted.group_ids
        ]
        for rank, id in enumerate(ranked):
            if len(owners) + encoder.widths[id] > _MOST_COLUMNS:
                continue
            x = (
                encoder.encode(self.sample.codes, [id])
                .clip(*encoder.limits([id]))
                .astype(np.float32)
            )
            some = x[0, chosen_rows(x.shape[1], _PROJECTED_ROWS)]
            if rank < _BENT_INPUTS and len(np.unique(some)) > 2:
                bends = np.unique(np.quantile(some, _BENDS)).astype(np.float32)
                x = np.vstack([x, np.abs(x[0] - bends[:, None])])
            columns.append(x)
            owners += [id] * len(x)
        return np.vstack(columns).T, np.array(owners, int)

    def _regressed(
        self, id: int, values: np.ndarray, weight: np.ndarray, fit: Callable[..., np.ndarray]
    ) -> np.ndarray:
        """For every row, the linear predictor of `values` from the inputs other than this one."""
        basis, owners = self._basis
        rows = np.flatnonzero(weight > 0)
        rows = rows[chosen_rows(len(rows), _PROJECTED_ROWS)]
        others = np.append(owners != id, True)
        coefficients = np.zeros(len(others), np.float32)
        coefficients[others] = fit(
            basis[rows][:, others[:-1]].astype(float), values[rows], weight[rows]
        )
        return np.asarray(basis @ coefficients[:-1] + coefficients[-1], float)

    def instrument(self, id: int, t: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """What the other inputs do not predict of a number t, over its variance given them."""
        free = t - self._regressed(id, t, weight, ridge_coefficients)
        if np.count_nonzero(weight) >= _LEAST_FOR_VARIANCE:
            squares = free**2 / (np.average(free**2, weights=weight) + 1e-300)
            variance = self._regressed(id, squares, weight, ridge_coefficients)
            free = free / variance.clip(min=_LEAST_VARIANCE)
        return np.asarray((free - np.average(free, weights=weight)) * (weight > 0))

    def _propensity(self, id: int, at_level: np.ndarray, used: np.ndarray) -> np.ndarray:
        """Each row's chance of this level of an input, as the `used` rows give it."""
        key = id, hash(at_level.tobytes()), hash(used.tobytes())
        if key in self._propensities:
            return self._propensities[key]
        weight = self.units.weight * used
        # A row of many trials, or of a long exposure, is that much more of the population.
        sized = weight * self.size
        fewer = min(weight @ at_level, weight @ ~at_level)
        if fewer < max(_LEAST_FOR_PROPENSITY, _LEAST_SHARE_FOR_PROPENSITY * weight.sum()):
            return np.full(len(used), np.average(at_level, weights=sized))
        log_odds = self._regressed(id, 1.0 * at_level, sized, logistic_coefficients)
        self._propensities[key] = special.expit(log_odds)
        return self._propensities[key]

    def arm(self, id: int, at_level: np.ndarray, used: np.ndarray) -> Arm:
        """The rows at one level of an input, weighted to stand for all those that are `used`."""
        return Arm.of(at_level, self._propensity(id, at_level, used), self.units.weight * used)

    def overlap(self, id: int, arms: tuple[np.ndarray, np.ndarray], used: np.ndarray) -> np.ndarray:
        """The `used` rows in which both levels occur often enough to be compared."""
        propensities = np.array([self._propensity(id, at_level, used) for at_level in arms])
        kept = overlapping(propensities, self.units.weight * used)
        fewest = min(self.units.weight @ (kept & at_level) for at_level in arms)
        return kept if fewest >= _LEAST_FOR_PROPENSITY else used

    def described(self) -> str:
        """Which rows were used, and what they stand for."""
        fitted = self.fitted
        if not fitted.has_rows:
            return (
                f"synthetic rows for the {fitted.rows:,} rows, which the model file does not hold"
            )
        count = round(self.sample.weight.sum())
        rows = (
            f"all {fitted.unweighted_rows:,} rows"
            if count >= fitted.rows
            else f"{count:,} of the {fitted.rows:,} rows"
        )
        if self.group_id is not None:
            name = fitted.names[self.group_id]
            return f"{rows}, for the population that the groups of {name!r} came from"
        if self.is_designed:
            return f"{rows}, as the settings of a balanced design"
        return f"{rows}, for the population that they came from"


@remembered
def population(fitted: Fitted, horizon: float | None) -> Population:
    return Population(fitted, horizon)


def population_of(fitted: Fitted, horizon: float | None = None) -> Population:
    """Check a user's horizon, or find the usual one for a model of times."""
    if not fitted.predictor.likelihood.wording.is_of_times:
        if horizon is not None:
            raise ValueError("horizon needs a model of times to an event")
        return population(fitted, None)
    if horizon is not None and not 0 < horizon < np.inf:
        raise ValueError(f"horizon must be a positive time, not {horizon!r}")
    return population(fitted, horizon or usual_horizon(fitted))
