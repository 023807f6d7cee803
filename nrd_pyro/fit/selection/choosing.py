"""The one choice of scales, ranges and likelihood, each by the evidence on a few rows."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nrd_pyro.fit.process import affordable_rows, suits
from nrd_pyro.fit.selection.choices import Choices
from nrd_pyro.fit.selection.judges import (
    FIRST,
    Candidate,
    Judge,
    LittleNetwork,
    ProcessJudge,
    Solution,
)
from nrd_pyro.fit.selection.restart import price_of_a_number
from nrd_pyro.fit.settings import Settings
from nrd_pyro.fit.views import SEARCH_ROWS, View
from nrd_pyro.likelihoods import Gaussian
from nrd_pyro.nrd.posterior import Posterior
from nrd_pyro.predict.diagnostics import discounted
from nrd_pyro.predict.networks import Variational
from nrd_pyro.predict.predictor import Predictor
from nrd_pyro.predict.sample import Sample
from nrd_pyro.search.watch import Watch
from nrd_pyro.tables.encoding import Encoder, NumberCoder
from nrd_pyro.tables.schema import Schema
from nrd_pyro.tables.targets import Targets

_ROWS = 600
# So many rows with a far cell join those, and so many of their columns get a trial.
_FAR_ROWS = 30
_FAR_COLUMNS = 3
# Residuals lean one way if their z-score is this much past the largest that chance would give.
_CLEARLY = 1.5

Fitting = Candidate[Posterior]


class Choice(NamedTuple):
    """The first of `choices` is the chosen view."""

    choices: Choices
    process_joins: bool


def _predictor(candidate: Fitting) -> Predictor:
    view = candidate.view
    return Predictor.of(view.encoder, view.targets, Variational(candidate.solution))


def _with_best_scales(
    judge: Judge[Solution], plain: Candidate[Solution], log_targets: list[Targets], logs: Encoder
) -> Candidate[Solution]:
    """Try ever stronger logarithms of the target, for as long as each gains. Then the inputs'."""
    best = plain
    for targets in log_targets:
        rival = judge.refitted(best, replace(plain.view, targets=targets))
        if not rival.evidence > best.evidence:
            break
        best = rival
    if best.evidence <= plain.evidence + price_of_a_number(judge.sample.weight.sum()):
        best = plain
    # After the target, since log inputs often pay only beside a log target.
    if logs != plain.view.encoder:
        rival = judge.refitted(best, replace(best.view, encoder=logs))
        best = max(best, rival, key=lambda candidate: candidate.evidence)
    return best


def _far_cells(encoder: Encoder, codes: np.ndarray) -> np.ndarray:
    """Rows × inputs."""
    far = np.zeros(codes.shape, bool)
    for id, coder in enumerate(encoder.coders):
        if isinstance(coder, NumberCoder):
            far[:, id] = coder.is_past(codes[:, id])
    return far


def _freed(view: View, id: int, sample: Sample) -> View:
    """With this input's far cells as they are, and the targets' scales reaching their rows."""
    coders = list(view.encoder.coders)
    coder = coders[id]
    assert isinstance(coder, NumberCoder)
    coders[id] = coder.freed(sample.codes[:, id])
    values = sample.values[coder.is_past(sample.codes[:, id])]
    scales = tuple(scale.covering(values[:, k]) for k, scale in enumerate(view.targets.scales))
    return replace(
        view, encoder=Encoder(tuple(coders)), targets=replace(view.targets, scales=scales)
    )


def _with_far_cells_freed(judge: LittleNetwork, best: Fitting, sample: Sample) -> Fitting:
    """A far cell is held at the edge, unless its row is likelier with the cell as it is."""
    rows = judge.sample
    far = _far_cells(best.view.encoder, rows.codes)
    if not far.any():
        return best
    densities = _predictor(best).mixture(rows.codes, rows.given).log_density(rows.values)
    # What freeing a column could gain, if its far rows became as likely as a usual one.
    at_stake = ((np.median(densities) - densities) * rows.weight) @ far
    price = price_of_a_number(rows.weight.sum())
    for id in np.argsort(-at_stake, kind="stable")[:_FAR_COLUMNS]:
        if at_stake[id] > price:
            # From a fresh start, as the old fit has learned to overlook those rows.
            rival = judge.refitted(judge.first(view := _freed(best.view, id, sample)), view)
            best = rival if rival.evidence > best.evidence + price else best
    return best


def _against_rival(judge: LittleNetwork, old: Fitting, rival: View) -> Fitting:
    """A density meets a rival of whole numbers as the chance of rounding to each."""
    sample = judge.sample
    evidence = old.evidence
    if rival.likelihood.support().is_discrete:
        mixture = _predictor(old).numbers(sample.codes)
        rounded = mixture.cdf(sample.values + 0.5) - mixture.cdf(sample.values - 0.5)
        log_chance = np.log(rounded[0].clip(min=1e-16))
        evidence += (log_chance - mixture.log_density(sample.values)) @ sample.weight
    new = judge.refitted(old, replace(rival, encoder=old.view.encoder), FIRST._replace(hold=4))
    return new if new.evidence > evidence else old


def _residuals(candidate: Fitting, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """The rows as the network reads them, and what it leaves of each target."""
    x, y, _ = candidate.view.tensors(sample)
    posterior = candidate.solution
    return x.numpy(), (y - posterior.model.function(posterior.mean, x)[0]).numpy()


def _writes_off_signal(candidate: Fitting, sample: Sample) -> bool:
    """Whether the rows that are discounted shift the mean along an input.

    They are then a pattern, and not outliers. One outlier cannot show that.
    """
    outliers = discounted(_predictor(candidate), sample)
    if not len(outliers) or not sample.codes.size:
        return False
    x, residuals = _residuals(candidate, sample.take(outliers))
    weight = sample.weight[outliers, None]
    sums = (weight * x).T @ residuals
    z = np.abs(sums) / np.sqrt((weight * x**2).T @ residuals**2 + 1e-300)
    return bool(z.max() > math.sqrt(2 * math.log(2 * z.size)) + _CLEARLY)


def _process_joins(settings: Settings, view: View, sample: Sample, unexplained: float) -> bool:
    """For one real target, unless the user has asked for what only a finite network has."""
    left_open = settings.likelihood in (None, "auto") and "hidden" in settings.prune
    is_real = isinstance(view.likelihood, Gaussian) and view.targets.count == 1
    has_whole_rows = round(sample.weight.sum()) >= len(sample.weight)
    asked_for_finite = settings.width or view.fixed or view.signs or not settings.search.adapts
    may_join = left_open and is_real and has_whole_rows and not asked_for_finite
    return may_join and suits(view, sample, unexplained)


def _judged_rows(view: View, sample: Sample) -> Sample:
    first = len(view.searched(sample, _ROWS).weight)
    far = first + np.flatnonzero(_far_cells(view.encoder, sample.codes[first:]).any(1))
    return sample.take(np.append(np.arange(first), far[:_FAR_ROWS]))


def chosen(
    settings: Settings, schema: Schema, choices: Choices, sample: Sample, watch: Watch
) -> Choice:
    """Choose the scales, then the ranges, and then the kind of likelihood."""
    plain = choices.first
    warps = settings.warp and choices.warps
    judge = LittleNetwork(settings, _judged_rows(plain, sample), watch)
    log_targets = judge.log_targets(plain.targets, sample.values) if warps else []
    logs = Encoder.of(schema.columns, sample.codes, settings.warp, plain.groups, plain.signs)
    has_scales = bool(log_targets) or logs != plain.encoder
    has_far_cells = _far_cells(plain.encoder, judge.sample.codes).any()
    if not (has_scales or has_far_cells or choices.trusting or choices.rival):
        return Choice(choices, _process_joins(settings, plain, sample, 1.0))
    best = judge.first(plain)
    if has_scales or has_far_cells:
        # Or mere training would pass for a gain.
        best = judge.refitted(best, plain)
    scaled = _with_best_scales(judge, best, log_targets, logs)
    best = _with_far_cells_freed(judge, scaled, sample)
    holds_far_cells = best is scaled
    if choices.trusting and _writes_off_signal(best, sample.take(slice(SEARCH_ROWS))):
        choices = choices.trusting
        best = judge.refitted(best, replace(best.view, likelihood=choices.first.likelihood))
    if choices.rival and (winner := _against_rival(judge, best, choices.rival)) is not best:
        return Choice(Choices(winner.view), False)
    view = best.view
    unexplained = float(_residuals(best, judge.sample)[1].var()) if choices.warps else 1.0
    process_joins = _process_joins(settings, view, sample, unexplained)
    sees_all = process_joins and len(sample.weight) <= affordable_rows(view)
    if sees_all and warps and has_scales and holds_far_cells and not watch.expired():
        # Where the Gaussian process can see every row, it is the better judge of the scales.
        better = ProcessJudge(sample)
        first = better.first(replace(plain, likelihood=view.likelihood))
        log_targets = better.log_targets(plain.targets, sample.values)
        view = _with_best_scales(better, first, log_targets, logs).view
    return Choice(choices._replace(first=view), process_joins)
