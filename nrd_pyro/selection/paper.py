"""The paper's procedure: remove the node of lowest γ for as long as the bound rises."""

from nrd_pyro.inference.fit import Fit
from nrd_pyro.inference.posterior import Posterior
from nrd_pyro.selection.pruning import removable
from nrd_pyro.selection.rankings import gamma
from nrd_pyro.selection.trials import Bench

_HOLD, _STEPS, _REFIT_STEPS, _TOLERANCE = 20, 400, 15, 0.002


def fit_only(bench: Bench, start: Posterior, effort: float = 1.0, fresh: bool = True) -> Fit:
    hold = _HOLD // 2 if start.family == "joint" else _HOLD
    return bench.fit(start, _STEPS, hold * fresh, _TOLERANCE)


def prune_by_gamma(bench: Bench, start: Posterior, effort: float = 1.0, fresh: bool = True) -> Fit:
    fit, before = fit_only(bench, start, effort, fresh), None
    while fit is not before:
        before = fit
        for kind in ("hidden", "inputs", "weights"):
            if kind in bench.prune and not bench.watch.expired():
                fit = _remove_lowest(bench, fit, kind)
    return fit


def _remove_lowest(bench: Bench, fit: Fit, kind: str) -> Fit:
    parts = removable(fit.posterior.structure, (kind,))
    if not parts:
        return fit
    part = min(parts, key=lambda part: gamma(fit.posterior, [part]))
    smaller = bench.moved(fit.posterior, fit.posterior.structure.without([part]))
    trial = bench.fit(smaller, _REFIT_STEPS, tolerance=_TOLERANCE)
    if bench.judge("remove", [part], fit, trial) is fit:
        return fit
    # Converge before the next trial, or mere training would pass for a gain.
    return bench.fit(trial.posterior, _STEPS, tolerance=_TOLERANCE)
