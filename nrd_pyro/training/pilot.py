"""A first search, and the choices of warps and noise that short refits of its network decide."""

import math
from dataclasses import replace
from typing import NamedTuple

from nrd_pyro.inference.fit import Fit
from nrd_pyro.model.classes import Bernoulli, Categorical
from nrd_pyro.model.likelihood import Likelihood
from nrd_pyro.model.network import Network
from nrd_pyro.model.noise import NOISES, Gaussian, Student
from nrd_pyro.results.fitted import Sample
from nrd_pyro.selection.proposals import readmitted
from nrd_pyro.selection.pruning import prune
from nrd_pyro.selection.trials import Bench, Trial
from nrd_pyro.selection.watch import Watch
from nrd_pyro.tables.encoding import Encoder
from nrd_pyro.tables.schema import Schema
from nrd_pyro.tables.targets import Targets, heavily_tied, warped_targets
from nrd_pyro.training.restart import bench_for, fresh_start
from nrd_pyro.training.settings import Settings
from nrd_pyro.training.views import PILOT_ROWS, View

_EFFORT = 0.6
_STEPS = 12


class Pilot(NamedTuple):
    """`merit` is in the user's units, so that views compare. `trials` are in the first view's."""

    view: View
    fit: Fit
    merit: float
    trials: list[Trial]


def _first_likelihood(settings: Settings, targets: Targets, sample: Sample) -> Likelihood:
    if targets.classes:
        return Bernoulli() if targets.outputs == 1 else Categorical()
    if settings.noise != "auto":
        return NOISES[settings.noise]
    # Outliers would ruin a Gaussian pilot, while a Student pilot suits clean rows too.
    return Gaussian() if heavily_tied(sample.values) else Student()


class _Chooser:
    def __init__(self, settings: Settings, sample: Sample, watch: Watch) -> None:
        self.settings, self.sample, self.watch = settings, sample, watch
        # A warp or Student's ν is one more fitted number, and pays for it as in the BIC.
        self.price = 0.5 * math.log(max(sample.weight.sum(), 2.0))

    def bench(self, view: View) -> Bench:
        return bench_for(self.settings, view.rows(self.sample, self.settings.device), self.watch, 0)

    def pilot(self, view: View, bench: Bench, fit: Fit) -> Pilot:
        return Pilot(view, fit, bench.merit(fit) + view.log_jacobian(self.sample), bench.trials)

    def challenge(self, old: Pilot, view: View, price: float) -> Pilot:
        """The refit under `view`, if it gains more than `price`."""
        if view == old.view or self.watch.expired():
            return old
        bench, posterior = self.bench(view), old.fit.posterior
        model = Network(
            posterior.structure, self.settings.prior, view.likelihood, self.settings.device
        )
        start = posterior.moved(model, bench.rng)
        new_spread = view.likelihood.has_spread and not old.view.likelihood.has_spread
        if new_spread:
            added = [node for node in readmitted(bench, start) if node.kind == "spread"]
            if not added:
                return old
            start = bench.moved(start, start.structure.with_nodes(added))
        fit = bench.fit(start, _STEPS, tolerance=0.2)
        if new_spread:
            fit = (
                prune(replace(bench, prune=("inputs",)), fit, 1) if "inputs" in bench.prune else fit
            )
            if not fit.posterior.structure.spread:
                return old
        new = self.pilot(view, bench, fit)._replace(trials=old.trials)
        return new if new.merit > old.merit + price else old


def fly(
    settings: Settings, schema: Schema, targets: Targets, sample: Sample, watch: Watch
) -> tuple[Pilot, View]:
    """The pilot, and the view in which its own search ran."""
    likelihood = _first_likelihood(settings, targets, sample)
    first = View(Encoder.of(schema.columns, sample.codes), targets, likelihood)
    chooser = _Chooser(settings, sample.take(slice(PILOT_ROWS)), watch)
    bench = chooser.bench(first)
    fit = settings.search.run(bench, fresh_start(settings, first, bench), _EFFORT, True)
    pilot = chooser.pilot(first, bench, fit)
    if settings.warp:
        for warped in warped_targets(targets, sample.values):
            price = chooser.price * (pilot.view.targets == targets)
            before, pilot = (
                pilot,
                chooser.challenge(pilot, replace(pilot.view, targets=warped), price),
            )
            if pilot is before:
                break
        # After the target, since log inputs often pay only beside a log target.
        encoder = Encoder.of(schema.columns, sample.codes, warp=True)
        pilot = chooser.challenge(pilot, replace(pilot.view, encoder=encoder), 0.0)
    if settings.noise == "auto" and not targets.classes:
        varying = type(likelihood)(varying=True)  # type: ignore[call-arg]
        pilot = chooser.challenge(pilot, replace(pilot.view, likelihood=varying), chooser.price)
        plain = Gaussian(varying=pilot.view.likelihood.has_spread)
        pilot = chooser.challenge(pilot, replace(pilot.view, likelihood=plain), -chooser.price)
    return pilot, first
