"""The order of a whole fit: pilot, restarts, stakes, all rows, and the bound."""

from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor
from dataclasses import replace
from functools import partial

from nrd_pyro.inference.fit import Fit, isolated, optimise
from nrd_pyro.inference.posterior import Score
from nrd_pyro.inference.rows import Rows
from nrd_pyro.model.structure import SKIP, Node, Part, Weight
from nrd_pyro.results.fitted import Fitted, Move, Sample, chosen_rows
from nrd_pyro.results.predictor import Predictor
from nrd_pyro.selection.committee import Outcome, spread, worker_count, worth_keeping
from nrd_pyro.selection.stakes import stakes
from nrd_pyro.selection.trials import Bench, Trial, step_cost
from nrd_pyro.selection.watch import Watch
from nrd_pyro.tables.schema import Schema
from nrd_pyro.tables.targets import Targets
from nrd_pyro.training.pilot import Pilot, fly
from nrd_pyro.training.relevance import relevances
from nrd_pyro.training.restart import bench_for, full_structure, restart
from nrd_pyro.training.settings import Settings
from nrd_pyro.training.views import PILOT_ROWS, SEARCH_ROWS, Everything, canonical

STORED_ROWS = 5000
# About what it costs to start workers, in the units of `step_cost`.
_WORKERS_PAY_FROM = 9000
_LAST_STEPS = 3


def _restarts(settings: Settings, pilot: Pilot, sample: Sample, watch: Watch) -> list[Outcome]:
    start = pilot.fit.posterior
    work = (
        150
        * settings.restarts
        * step_cost(start.structure, min(len(sample.weight), 2 * SEARCH_ROWS))
    )
    workers = worker_count(settings.n_jobs, work > _WORKERS_PAY_FROM and settings.device == "cpu")

    def task(number: int) -> "partial[Outcome | None]":
        own = watch.at((number + 1) / (settings.restarts + 2))
        own = own if workers == 1 else replace(own, listener=None)
        return partial(restart, settings, pilot.view, sample, start, number, own)

    outcomes: list[Outcome] = []
    try:
        for outcome in spread(
            [task(n) for n in range(settings.restarts * (not watch.expired()))], workers
        ):
            if outcome:
                outcomes.append(outcome)
                best = max(outcomes, key=lambda outcome: outcome.merit).fit
                watch.at((len(outcomes) + 1) / (settings.restarts + 2)).report(
                    best.posterior.structure, best.score
                )
    except (BrokenExecutor, KeyboardInterrupt):
        # Ctrl-C can end a worker that is still starting.
        if not watch.expired():
            raise
    return outcomes


def _bound(fit: Fit, bench: Bench, rows: Rows) -> Score:
    """A true bound for the fit's structure: its own, or a mean-field guide's fitted from it."""
    if fit.score.is_bound:
        return fit.score
    posterior = fit.posterior.moved(fit.posterior.model, bench.rng, "node")
    near = bench.fit(posterior, 25, tolerance=0.3)
    if rows is bench.rows:
        return near.score
    return optimise(near.posterior, rows, _LAST_STEPS, stop=lambda _: bench.watch.expired()).score


def part_name(part: Part, names: Sequence[str]) -> str:
    if isinstance(part, Weight):
        return f"{part_name(part.source, names)} → {part_name(part.target, names)}"
    if part.kind in ("input", "spread"):
        return names[part.id] + " (noise)" * (part.kind == "spread")
    return "skip weights" if part == SKIP else str(part)


def _moves(trials: Sequence[Trial], names: Sequence[str], jacobian: float) -> list[Move]:
    return [
        Move(
            trial.move,
            ", ".join(part_name(part, names) for part in trial.parts),
            trial.gamma,
            trial.before + jacobian,
            trial.after + jacobian,
            *trial[-3:],
        )
        for trial in trials
    ]


def _stakes(
    settings: Settings, bench: Bench, best: Outcome, whole: bool
) -> tuple[Fit, dict[Node, float]]:
    if whole:
        return stakes(bench, best.fit, settings.search.adapts and "inputs" in settings.prune)
    return best.fit, stakes(
        bench, bench.fit(best.fit.posterior, 12, damping=best.fit.damping), False
    )[1]


def train(
    settings: Settings,
    schema: Schema,
    make_targets: Callable[[Sample], Targets],
    given: Sample,
    watch: Watch,
    everything: Everything | None = None,
) -> Fitted:
    """`given` is all the rows, or a sample of them if there is `everything`."""
    sample, names = canonical(given), [column.name for column in schema.columns]
    with isolated():
        pilot, first = fly(settings, schema, make_targets(sample), sample, watch)
    outcomes, view = _restarts(settings, pilot, sample, watch), pilot.view
    pilot_rows = sample.take(slice(PILOT_ROWS))
    moves = _moves(pilot.trials, names, first.log_jacobian(pilot_rows))
    if not outcomes:
        outcomes, sample = [Outcome(pilot.fit, pilot.merit, [], pilot.fit)], pilot_rows
    ranked = worth_keeping(outcomes, float(sample.weight.sum()))
    searched, watch = sample.take(slice(SEARCH_ROWS)), watch.at(1 - 1 / (settings.restarts + 2))
    whole = len(sample.weight) <= SEARCH_ROWS
    with isolated():
        bench = bench_for(settings, view.rows(searched, settings.device), watch, 2)
        best, nats = _stakes(settings, bench, ranked[0], whole)
        fits = [best]
        if settings.search.adapts and settings.restarts > 1:
            fits += [o.wider for o in ranked if o is not ranked[0] or o.wider is not o.fit]
        rows = (
            bench.rows
            if whole
            else view.rows(sample, settings.device, worker_count(settings.n_jobs, True))
        )
        jacobian = view.log_jacobian(sample)
        if everything and not watch.expired():
            rows, jacobian = everything.rows(view), everything.log_jacobian(view)
            fits = _on_all_rows(fits, rows, watch)
        bound = _bound(fits[0], bench, rows)
        members = tuple(fit.posterior.copied("cpu") for fit in fits)
        predictor = Predictor(view.encoder, view.targets, members, settings.extrapolate)
        predictor = predictor.calibrated(searched.codes)
        structures = [best.posterior.structure, *(o.fit.posterior.structure for o in ranked[1:])]
        relevance = relevances(predictor, searched.codes, names, nats, structures)
    continued = moves if ranked[0] is outcomes[0] else []
    return Fitted(
        schema=schema,
        predictor=predictor,
        start=str(full_structure(settings, view)),
        score=fits[0].score._replace(fit=fits[0].score.fit + jacobian),
        bound=bound._replace(fit=bound.fit + jacobian),
        relevance=relevance,
        moves=(
            *continued,
            *_moves([*ranked[0].trials, *bench.trials], names, view.log_jacobian(searched)),
        ),
        sample=given.take(chosen_rows(len(given.weight), STORED_ROWS)),
        rows=round(rows.count),
        notes=(),
        stopped_early=watch.expired(),
    )


def _on_all_rows(fits: list[Fit], rows: Rows, watch: Watch) -> list[Fit]:
    done: list[Fit] = []
    for fit in fits:
        if not (done and watch.expired()):
            done.append(
                optimise(
                    fit.posterior,
                    rows,
                    _LAST_STEPS,
                    damping=fit.damping,
                    stop=lambda _: watch.expired(),
                )
            )
            watch.report(done[0].posterior.structure, done[0].score)
    return done
