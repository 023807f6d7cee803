"""A whole fit, on one page."""

from dataclasses import replace

from nrd_pyro.core.isolation import isolated
from nrd_pyro.search.watch import Watch
from nrd_pyro.tabular import wide
from nrd_pyro.tabular.intake import Intake
from nrd_pyro.tabular.prediction.fitted import Fitted, Sample, chosen_rows
from nrd_pyro.tabular.prediction.posteriors import Sampled, Variational
from nrd_pyro.tabular.prediction.predictor import Predictor
from nrd_pyro.tabular.selection import small
from nrd_pyro.tabular.selection.choices import choices_for
from nrd_pyro.tabular.selection.pilot import run_pilot
from nrd_pyro.tabular.selection.relevance import named_moves, relevances
from nrd_pyro.tabular.selection.restart import full_structure, search_for
from nrd_pyro.tabular.settings import Settings
from nrd_pyro.tabular.views import PILOT_ROWS, SEARCH_ROWS, Everything, canonical

STORED_ROWS = 5000


def train(
    settings: Settings, intake: Intake, given: Sample, watch: Watch, everything: Everything | None
) -> Fitted:
    """`given` is all the rows, or a sample of them if there is `everything`."""
    sample, names = canonical(given), [column.name for column in intake.schema.columns]
    searched, adapts = sample.take(slice(SEARCH_ROWS)), settings.search.adapts
    # Under a time limit, the searches leave the wide network its share.
    early = watch.share(0.5) if adapts else watch

    # 1. A first search, whose network then chooses the scales and the likelihood.
    choices = choices_for(settings, intake, sample)
    with isolated():
        pilot, trials, choices = run_pilot(
            settings, intake.schema, choices, sample, PILOT_ROWS, early
        )
    view = pilot.view
    moves = named_moves(trials, names, choices.first.log_jacobian(sample.take(slice(PILOT_ROWS))))

    # 2. That search goes on, beside any restarts. The best of them is the small network.
    outcomes = small.restarts(settings, pilot, sample, early.at(0.2))
    best = outcomes[0]

    with isolated():
        search = search_for(settings, view, view.rows(searched, settings.device), watch.at(0.3), 2)
        rows = small.AllRows.of(settings, view, sample, search, everything)
        fit = rows.refitted(best.fit, adapts) if rows.is_long else best.fit

        # 3. The wide network starts at the small one. It is sampled where that serves.
        network: Sampled | Variational | None = None
        if adapts and (rows.last.size > wide.SAMPLED_ROWS or not choices.sampled):
            network = wide.variational(settings, fit, rows)
        elif adapts:
            wide_view = replace(view, likelihood=choices.widened(view.likelihood))
            network = wide.sampled(settings, wide_view, sample, fit.posterior, watch.share(0.9))

        # 4. It suggests inputs that the small one missed. Then each verdict is put to the test.
        if network and not rows.is_long:
            suggester = Predictor(view.encoder, view.targets, network)
            fit = small.with_suggestions(search, fit, suggester, searched)
        fit, nats = small.with_stakes(rows, fit, settle=adapts)
        bound = rows.bound(fit)

        fits = [fit, *(outcome.fit for outcome in outcomes[1:])]
        committee = tuple(each.posterior.copied("cpu") for each in fits)
        predictor = Predictor(
            view.encoder, view.targets, network or Variational(committee[0]), settings.extrapolate
        ).calibrated(searched.codes)
        relevance = relevances(predictor, committee, searched, names, nats)
    later = named_moves([*best.trials, *search.trials], names, view.log_jacobian(searched))
    return Fitted(
        schema=intake.schema,
        predictor=predictor,
        committee=committee,
        start=str(full_structure(settings, view)),
        score=fit.score._replace(fit=fit.score.fit + rows.log_jacobian),
        bound=bound._replace(fit=bound.fit + rows.log_jacobian),
        relevance=relevance,
        moves=(*moves, *later) if best.from_pilot else tuple(later),
        sample=given.take(chosen_rows(len(given.weight), STORED_ROWS)),
        rows=round(rows.last.count),
        notes=(),
        stopped_early=bool(watch.missed),
    )
