"""A first search, and the choices of scales and likelihood that short refits of it decide."""

import math
from dataclasses import replace
from typing import NamedTuple

from nrd_pyro.fitting.choices import Choices
from nrd_pyro.fitting.restart import TableSearch, fresh_start, search_for
from nrd_pyro.fitting.settings import Settings
from nrd_pyro.fitting.views import View
from nrd_pyro.inference.fit import Fit
from nrd_pyro.networks.shallow.proposals import readmitted, residuals
from nrd_pyro.predict.fitted import Sample
from nrd_pyro.search.pruning import prune
from nrd_pyro.search.trials import Trial
from nrd_pyro.search.watch import Watch
from nrd_pyro.tables.encoding import Encoder
from nrd_pyro.tables.schema import Schema
from nrd_pyro.tables.targets import warped_targets


class Pilot(NamedTuple):
    """`merit` is in the user's units, so that views compare."""

    view: View
    fit: Fit
    merit: float
    changed: bool = False


class _Chooser:
    def __init__(self, settings: Settings, sample: Sample, watch: Watch) -> None:
        self.settings, self.sample, self.watch = settings, sample, watch
        # A warp or Student's ν is one more fitted number, and pays for it as in the BIC.
        self.price = 0.5 * math.log(max(sample.weight.sum(), 2.0))

    def search(self, view: View) -> TableSearch:
        rows = view.rows(self.sample, self.settings.device)
        return search_for(self.settings, view, rows, self.watch, 0)

    def pilot(self, view: View, search: TableSearch, fit: Fit) -> Pilot:
        return Pilot(view, fit, search.merit(fit) + view.log_jacobian(self.sample))

    def refitted(self, old: Pilot, view: View) -> Pilot | None:
        if view == old.view or self.watch.expired():
            return None
        search, posterior = self.search(view), old.fit.posterior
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

    def with_warps(self, pilot: Pilot, schema: Schema, sample: Sample, of_target: bool) -> Pilot:
        plain = pilot.view.targets
        for warped in warped_targets(plain, sample.values) if of_target else ():
            price = self.price if pilot.view.targets == plain else 0.0
            before, pilot = pilot, self.challenge(pilot, replace(pilot.view, targets=warped), price)
            if pilot is before:
                break
        # After the target, since log inputs often pay only beside a log target.
        encoder = Encoder.of(schema.columns, sample.codes, warp=True)
        return self.challenge(pilot, replace(pilot.view, encoder=encoder), 0.0)


def run_pilot(
    settings: Settings, schema: Schema, choices: Choices, sample: Sample, rows: int, watch: Watch
) -> tuple[Pilot, list[Trial]]:
    """On the first `rows` of the sample. The trials are in the units of `choices.first`."""
    chooser, first = _Chooser(settings, sample.take(slice(rows)), watch), choices.first
    search = chooser.search(first)
    fit = settings.search.run(search, fresh_start(settings, first, search.space), True)
    pilot = chooser.pilot(first, search, fit)
    if settings.warp:
        pilot = chooser.with_warps(pilot, schema, sample, choices.warps)
    for change, parameters in choices.changes:
        view = replace(pilot.view, likelihood=change(pilot.view.likelihood))
        pilot = chooser.challenge(pilot, view, parameters * chooser.price)
    return pilot, search.trials
