"""The nats at stake for each input. Predictions need none, so they wait until asked for."""

from nrd_pyro.core.graph import Node
from nrd_pyro.core.isolation import isolated
from nrd_pyro.nrd.sweep.optimiser import Fit
from nrd_pyro.search.stakes import stakes
from nrd_pyro.search.watch import Watch
from nrd_pyro.tabular.prediction.fitted import Fitted
from nrd_pyro.tabular.selection.restart import TableSearch, search_for
from nrd_pyro.tabular.settings import Settings, Stream
from nrd_pyro.tabular.views import canonical, fitted_view


def resumed(fitted: Fitted, settings: Settings) -> tuple[TableSearch, Fit]:
    """A search on the stored rows, and the evidence's own network settled on them."""
    view = fitted_view(fitted)
    rows = view.rows(view.searched(canonical(fitted.sample)))
    search = search_for(settings, view, rows, Watch(), Stream.STAKES)
    return search, search.refit(Fit(fitted.evidence), search.schedule.settling)


def with_stakes(fitted: Fitted, settings: Settings) -> Fitted:
    """Refit the small network without each input, or with it, on the stored rows.

    A fit that was stopped early has not converged, so it gets no figures.
    """
    if fitted.has_stakes or fitted.stopped_early:
        return fitted
    with isolated():
        search, fit = resumed(fitted, settings)
        nats = stakes(search, fit, search.space.readmit, settle=False).nats
    relevance = tuple(
        row._replace(nats=nats.get(Node("input", id)), noise_nats=nats.get(Node("spread", id)))
        for id, row in enumerate(fitted.relevance)
    )
    return fitted.with_cache(relevance=relevance, has_stakes=True)
