"""The paper's procedure: remove the node of lowest γ for as long as the bound rises."""

from nrd_pyro.search.protocol import F
from nrd_pyro.search.trials import Search


def fit_only(search: Search[F], start: F) -> F:
    return search.refit(start, search.schedule.first)


def prune_by_gamma(search: Search[F], start: F) -> F:
    fit = fit_only(search, start)
    before = None
    while fit is not before:
        before = fit
        for kind in ("hidden", "inputs", "weights"):
            if kind in search.prune and not search.watch.expired():
                fit = _remove_lowest(search, fit, kind)
    return fit


def _remove_lowest(search: Search[F], fit: F, kind: str) -> F:
    parts = search.space.parts(fit, kind)
    if not parts:
        return fit
    part = min(parts, key=lambda part: search.space.gamma(fit, [part]))
    trial = search.refit(search.space.without(fit, [part]), search.schedule.trial)
    if search.judge("remove", [part], fit, trial) is fit:
        return fit
    return search.refit(trial, search.schedule.settling)
