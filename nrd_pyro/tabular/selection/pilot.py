"""A first search, and the choices of scales and likelihood that short refits of it decide."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nrd_pyro.likelihoods import Likelihood
from nrd_pyro.search.pruning import prune
from nrd_pyro.search.trials import Trial
from nrd_pyro.search.watch import Watch
from nrd_pyro.tables.encoding import Encoder
from nrd_pyro.tables.schema import Schema
from nrd_pyro.tables.targets import warped_targets
from nrd_pyro.tabular.prediction.diagnostics import discounted
from nrd_pyro.tabular.prediction.fitted import Sample
from nrd_pyro.tabular.prediction.posteriors import Variational
from nrd_pyro.tabular.prediction.predictor import Predictor
from nrd_pyro.tabular.selection.choices import Choices
from nrd_pyro.tabular.selection.proposals import readmitted, residuals
from nrd_pyro.tabular.selection.restart import TableSearch, fresh_start, search_for
from nrd_pyro.tabular.settings import Settings, Stream
from nrd_pyro.tabular.variational.fit import Fit
from nrd_pyro.tabular.views import PILOT_ROWS, View

# Student noise is refused if it worsens the squared error by so many standard errors.
_CLEARLY_WORSE = 2.0


class Pilot(NamedTuple):
    """`merit` is in the user's units, so that views compare."""

    view: View
    fit: Fit
    merit: float
    changed: bool = False

    @property
    def predictor(self) -> Predictor:
        network = Variational(self.fit.posterior)
        return Predictor(self.view.encoder, self.view.targets, network)


class _Chooser:
    def __init__(self, settings: Settings, sample: Sample, watch: Watch) -> None:
        self.settings = settings
        self.sample = sample
        self.watch = watch
        # A warp, or noise that varies, is one more fitted number, and pays for it as in the BIC.
        self.price = 0.5 * math.log(max(sample.weight.sum(), 2.0))

    def search(self, view: View) -> TableSearch:
        rows = view.rows(self.sample)
        return search_for(self.settings, view, rows, self.watch, Stream.PILOT)

    def pilot(self, view: View, search: TableSearch, fit: Fit) -> Pilot:
        return Pilot(view, fit, search.merit(fit) + view.log_jacobian(self.sample))

    def refitted(self, old: Pilot, view: View) -> Pilot | None:
        if view == old.view or self.watch.expired():
            return None
        search = self.search(view)
        posterior = old.fit.posterior
        space = search.space
        start = posterior.moved(posterior.model.rebuilt(likelihood=view.likelihood), space.rng)
        new_spread = view.likelihood.has_spread and not old.view.likelihood.has_spread
        if new_spread:
            proposed = readmitted(start.structure, *residuals(start, space.rows))
            if not (added := [node for node in proposed if node.kind == "spread"]):
                return None
            start = space.moved(start, start.structure.with_nodes(added))
        fit = search.refit(Fit(start, damping=old.fit.damping), search.schedule.choice)
        if new_spread and "inputs" in search.prune:
            fit = prune(replace(search, prune=("inputs",)), fit)
        idle = new_spread and not fit.posterior.structure.spread
        return None if idle else self.pilot(view, search, fit)

    def challenge(self, old: Pilot, view: View, price: float) -> Pilot:
        """The refit under `view`, if it gains more than `price`."""
        new = self.refitted(old, view)
        return new._replace(changed=True) if new and new.merit > old.merit + price else old

    def _held_back_errors(self, pilot: Pilot, view: View) -> np.ndarray:
        """Each row's squared error in standard units, after a short refit on the other half."""
        posterior = pilot.fit.posterior
        errors = np.empty(len(self.sample.weight))
        for half in (0, 1):
            rows = view.rows(self.sample.take(slice(1 - half, None, 2)))
            search = search_for(self.settings, view, rows, self.watch, Stream.PILOT, half)
            model = posterior.model.rebuilt(likelihood=view.likelihood)
            fit = search.refit(Fit(posterior.moved(model, search.space.rng)), search.schedule.half)
            x, y, _ = view.tensors(self.sample.take(slice(half, None, 2)))
            mean = fit.posterior.model.function(fit.posterior.mean, x)[0]
            errors[half::2] = ((mean - y) ** 2).sum(1).numpy()
        return errors

    def writes_off_signal(self, pilot: Pilot, trusting: Likelihood) -> bool:
        """Whether discounting rows clearly worsens the squared error on rows held back.

        It then hides a second mode or a pattern, and not outliers.
        """
        if self.watch.expired() or not len(discounted(pilot.predictor, self.sample)):
            return False
        discounting = self._held_back_errors(pilot, pilot.view)
        harm = discounting - self._held_back_errors(pilot, replace(pilot.view, likelihood=trusting))
        share = self.sample.weight / self.sample.weight.sum()
        mean = share @ harm
        return bool(mean > _CLEARLY_WORSE * np.linalg.norm(share * (harm - mean)))

    def against_rival(self, old: Pilot, rival: View) -> Pilot:
        """A density meets a rival of whole numbers as the chance of rounding to each."""
        if self.watch.expired():
            return old
        sample = self.sample
        merit = old.merit
        if rival.likelihood.support().is_discrete:
            mixture = old.predictor.numbers(sample.codes)
            chance = mixture.average(
                mixture.cdfs(sample.values + 0.5) - mixture.cdfs(sample.values - 0.5)
            )[0]
            merit += (
                np.log(chance.clip(min=1e-16)) - mixture.log_density(sample.values)
            ) @ sample.weight
        view = replace(rival, encoder=old.view.encoder)
        search = self.search(view)
        posterior = old.fit.posterior
        structure = replace(posterior.structure, spread=())
        model = posterior.model.rebuilt(structure=structure, likelihood=view.likelihood)
        start = Fit(posterior.moved(model, search.space.rng))
        new = self.pilot(view, search, search.refit(start, search.schedule.growth))
        return new._replace(changed=True) if new.merit > merit else old

    def with_warps(self, pilot: Pilot, schema: Schema, sample: Sample, of_target: bool) -> Pilot:
        plain = pilot.view.targets
        for warped in warped_targets(plain, sample.values) if of_target else ():
            price = self.price if pilot.view.targets == plain else 0.0
            before = pilot
            pilot = self.challenge(pilot, replace(pilot.view, targets=warped), price)
            if pilot is before:
                break
        if self.watch.expired():
            return pilot
        # After the target, since log inputs often pay only beside a log target.
        encoder = Encoder.of(schema.columns, sample.codes, True, pilot.view.groups)
        return self.challenge(pilot, replace(pilot.view, encoder=encoder), 0.0)


def run_pilot(
    settings: Settings, schema: Schema, choices: Choices, sample: Sample, watch: Watch
) -> tuple[Pilot, list[Trial], Choices]:
    """On the sample's first rows. The trials are in the units of the choices' `first`."""
    chooser = _Chooser(settings, choices.first.searched(sample, PILOT_ROWS), watch)
    first = choices.first
    search = chooser.search(first)
    fit = settings.search.run(search, fresh_start(settings, first, search.space), True)
    pilot = chooser.pilot(first, search, fit)
    if settings.warp:
        pilot = chooser.with_warps(pilot, schema, sample, choices.warps)
    if choices.trusting and chooser.writes_off_signal(pilot, choices.trusting.first.likelihood):
        choices = choices.trusting
        trusting = chooser.refitted(pilot, replace(pilot.view, likelihood=choices.first.likelihood))
        pilot = (trusting or pilot)._replace(changed=True)
    for change, parameters in choices.changes:
        view = replace(pilot.view, likelihood=change(pilot.view.likelihood))
        pilot = chooser.challenge(pilot, view, parameters * chooser.price)
    if choices.rival:
        pilot = chooser.against_rival(pilot, choices.rival)
    return pilot, search.trials, choices
