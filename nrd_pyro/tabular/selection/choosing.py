"""The one choice of scales and likelihood, by the evidence of a little network on a few rows.

It has the default prior whatever was asked for, so that priors are compared on the same scales.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nrd_pyro.core.priors import NRD
from nrd_pyro.search.schedule import Pace
from nrd_pyro.search.watch import Watch
from nrd_pyro.tables.encoding import Encoder
from nrd_pyro.tables.schema import Schema
from nrd_pyro.tables.targets import warped_targets
from nrd_pyro.tabular.network.model import Network
from nrd_pyro.tabular.prediction.diagnostics import discounted
from nrd_pyro.tabular.prediction.fitted import Sample
from nrd_pyro.tabular.prediction.posteriors import Variational
from nrd_pyro.tabular.prediction.predictor import Predictor
from nrd_pyro.tabular.selection.choices import Choices
from nrd_pyro.tabular.selection.proposals import active_inputs, affordable
from nrd_pyro.tabular.selection.restart import full_structure, price_of_a_number
from nrd_pyro.tabular.settings import Settings, Stream
from nrd_pyro.tabular.variational.fit import Fit, optimise
from nrd_pyro.tabular.variational.posterior import Posterior
from nrd_pyro.tabular.views import SEARCH_ROWS, View

_ROWS = 600
_NODES = 6
_MOST_WEIGHTS = 100
_FIRST = Pace(20, hold=6, tolerance=0.5)
# Another scale or likelihood shows its worth within this.
_TRIAL = Pace(8, tolerance=0.5)
# Residuals lean one way if their z-score is this much past the largest that chance would give.
_CLEARLY = 1.5
# Rows that no input foretells are errors of measurement, unless they are this share of all.
_COMMON = 0.07


class Choice(NamedTuple):
    """The first of `choices` is the chosen view. `unexplained` is a share of the variance."""

    choices: Choices
    unexplained: float = 1.0


class _Candidate(NamedTuple):
    """`evidence` is in the user's units, so that views compare."""

    view: View
    fit: Fit
    evidence: float

    @property
    def predictor(self) -> Predictor:
        return Predictor(self.view.encoder, self.view.targets, Variational(self.fit.posterior))


class _Chooser:
    def __init__(self, settings: Settings, sample: Sample, watch: Watch) -> None:
        self.settings = settings
        self.sample = sample
        self.watch = watch
        self.rng = np.random.default_rng([settings.seed, Stream.CHOICE])

    def _fitted(self, view: View, start: Posterior, pace: Pace) -> _Candidate:
        fit = optimise(Fit(start), view.rows(self.sample), pace, lambda _: self.watch.expired())
        return _Candidate(view, fit, fit.score.total + view.log_jacobian(self.sample))

    def first(self, view: View) -> _Candidate:
        structure = replace(full_structure(self.settings, view), skip=True)
        inputs = {*active_inputs(structure, view.rows(self.sample)), *view.fixed}
        structure = replace(structure, inputs=tuple(sorted(inputs)))
        nodes = affordable(structure, _NODES, _MOST_WEIGHTS) if structure.hidden else 0
        structure = replace(structure, hidden=tuple(range(nodes)))
        model = Network(structure, view.prior(NRD()), view.likelihood)
        return self._fitted(view, Posterior.initial(model, "joint", self.rng), _FIRST)

    def refitted(self, old: _Candidate, view: View, pace: Pace = _TRIAL) -> _Candidate:
        posterior = old.fit.posterior
        start = posterior.moved(posterior.model.rebuilt(likelihood=view.likelihood), self.rng)
        return self._fitted(view, start, pace)

    def with_log_target(self, plain: _Candidate, views: list[View]) -> _Candidate:
        """Try ever stronger logarithms, for as long as each gains."""
        best = plain
        price = price_of_a_number(self.sample.weight.sum())
        for view in views:
            rival = self.refitted(best, view)
            if rival.evidence <= best.evidence:
                break
            best = rival
        return best if best.evidence > plain.evidence + price else plain

    def against_rival(self, old: _Candidate, rival: View) -> _Candidate:
        """A density meets a rival of whole numbers as the chance of rounding to each."""
        sample = self.sample
        evidence = old.evidence
        if rival.likelihood.support().is_discrete:
            mixture = old.predictor.numbers(sample.codes)
            rounded = mixture.cdfs(sample.values + 0.5) - mixture.cdfs(sample.values - 0.5)
            log_chance = np.log(mixture.average(rounded)[0].clip(min=1e-16))
            evidence += (log_chance - mixture.log_density(sample.values)) @ sample.weight
        new = self.refitted(old, replace(rival, encoder=old.view.encoder), _FIRST._replace(hold=4))
        return new if new.evidence > evidence else old


def _residuals(candidate: _Candidate, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """The rows as the network reads them, and what it leaves of each target."""
    x, y, _ = candidate.view.tensors(sample)
    posterior = candidate.fit.posterior
    return x.numpy(), (y - posterior.model.function(posterior.mean, x)[0]).numpy()


def _writes_off_signal(candidate: _Candidate, sample: Sample) -> bool:
    """Whether the rows that are discounted shift the mean, overall or along an input.

    They are then a second mode or a pattern, and not outliers. One wild row cannot show that.
    """
    outliers = discounted(candidate.predictor, sample)
    if not len(outliers):
        return False
    x, residuals = _residuals(candidate, sample.take(outliers))
    is_common = sample.weight[outliers].sum() > _COMMON * sample.weight.sum()
    columns = np.column_stack([np.full(len(x), is_common), x])
    weight = sample.weight[outliers, None]
    sums = (weight * columns).T @ residuals
    z = np.abs(sums) / np.sqrt((weight * columns**2).T @ residuals**2 + 1e-300)
    return bool(z.max() > math.sqrt(2 * math.log(2 * z.size)) + _CLEARLY)


def chosen(
    settings: Settings, schema: Schema, choices: Choices, sample: Sample, watch: Watch
) -> Choice:
    """Choose the target's scale, then the inputs', and then the kind of likelihood."""
    view = choices.first
    warps = settings.warp and choices.warps
    log_targets = warped_targets(view.targets, sample.values) if warps else []
    log_inputs = Encoder.of(schema.columns, sample.codes, settings.warp, view.groups)
    if not (log_targets or log_inputs != view.encoder or choices.trusting or choices.rival):
        return Choice(choices)
    chooser = _Chooser(settings, view.searched(sample, _ROWS), watch)
    best = chooser.first(view)
    if log_targets or log_inputs != view.encoder:
        # Or mere training would pass for a gain.
        best = chooser.refitted(best, view)
    best = chooser.with_log_target(best, [replace(view, targets=each) for each in log_targets])
    # After the target, since log inputs often pay only beside a log target.
    if log_inputs != view.encoder:
        rival = chooser.refitted(best, replace(best.view, encoder=log_inputs))
        best = max(best, rival, key=lambda candidate: candidate.evidence)
    if choices.trusting and _writes_off_signal(best, sample.take(slice(SEARCH_ROWS))):
        choices = choices.trusting
        best = chooser.refitted(best, replace(best.view, likelihood=choices.first.likelihood))
    if choices.rival and (winner := chooser.against_rival(best, choices.rival)) is not best:
        return Choice(Choices(winner.view))
    unexplained = _residuals(best, chooser.sample)[1].var() if choices.warps else 1.0
    return Choice(choices._replace(first=best.view), float(unexplained))
