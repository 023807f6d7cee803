"""Priors against each other, on the same folds, seeds, likelihood, scales and graph."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import pandas as pd

from nrd_pyro.core.arguments import whole
from nrd_pyro.core.workers import in_parallel
from nrd_pyro.estimators.choosing import taken_in
from nrd_pyro.fit.intake import Intake
from nrd_pyro.fit.refitting import Split, fitted_fold, splits, workers_for
from nrd_pyro.fit.settings import Settings
from nrd_pyro.fit.table import fitted_on
from nrd_pyro.nrd.priors import Prior, as_prior
from nrd_pyro.predict.held_out import Checked, error_of, joined, losses, on_new_rows
from nrd_pyro.predict.measures import mean_and_error
from nrd_pyro.report.findings import warped
from nrd_pyro.search.watch import Watch


def _described(settings: Settings, intake: Intake) -> dict[str, Any]:
    """The fit on all the rows."""
    start = time.perf_counter()
    fitted = fitted_on(settings, intake, intake.sample, Watch())
    assert fitted.bound is not None
    return {
        "structure": str(fitted.best.structure),
        "weights": fitted.best.structure.size,
        "elbo": fitted.bound.total,
        "elbo_fit": fitted.bound.fit,
        "elbo_weights": fitted.bound.weights,
        "elbo_hyper_priors": fitted.bound.hyper_priors,
        "likelihood": fitted.predictor.likelihood.name,
        "log_scale": ", ".join(name for names in warped(fitted) for name in names),
        "seconds": time.perf_counter() - start,
    }


def _tested(settings: Settings, intake: Intake, split: Split) -> tuple[Checked, Checked]:
    """The held-out rows under the network that predicts, and under the small one."""
    fitted, test_rows = fitted_fold(settings, intake, split)
    return on_new_rows(fitted.predictor, test_rows), on_new_rows(fitted.small, test_rows)


def _scores(by_prior: list[Checked]) -> pd.DataFrame:
    """Each prior's scores. A difference from the best is paired, row by row."""
    weight = by_prior[0].sample.weight
    best = max((rows.log_density for rows in by_prior), key=weight.dot)
    scores = [
        (
            *error_of(rows, losses(rows).mean(0)),
            *mean_and_error(rows.log_density, weight),
            *mean_and_error(rows.log_density - best, weight),
        )
        for rows in by_prior
    ]
    measures = ("error", "log_density", "difference")
    return pd.DataFrame(scores, columns=[name + end for name in measures for end in ("", "_se")])


def compare_priors(
    X: Any,
    y: Any,
    priors: Sequence[str | Prior] = ("single", "grouped", "ard", "nrd"),
    *,
    folds: int = 5,
    series: bool = False,
    classify: bool | None = None,
    restarts: int = 1,
    random_state: Any = 0,
    **parameters: Any,
) -> pd.DataFrame:
    """One row for each prior, best held-out log density first.

    Each row scores what `fit` gives. That chooses the `log_scale` columns alike under any prior.
    `difference` is the log density less the best, with a paired standard error. Columns that start
    with `small_` score the small network. With `series`, each fold is tested on later rows only.
    `sample_weight` and `censored` go to `fit`, and other arguments to the estimator.
    """
    # Names stay names, since the paper's procedure gives those its own hyper-priors.
    chosen = [priors] if isinstance(priors, str | Prior) else list(priors)
    names = [as_prior(prior).name for prior in chosen]
    if not chosen:
        raise ValueError("priors is empty")
    parameters |= {"restarts": restarts, "random_state": random_state}
    intake, parameters = taken_in(X, y, classify, parameters)
    folds = whole("folds", folds, 2, 1000)
    parted = splits(intake, folds, series, parameters["random_state"])
    tasks: list[Any] = []
    for prior in chosen:
        settings = Settings.of(parameters | {"prior": prior, "n_jobs": 1})
        tasks.append(partial(_described, settings, intake))
        tasks += [partial(_tested, settings, intake, split) for split in parted]
    results = list(in_parallel(tasks, workers_for(parameters["n_jobs"], intake, folds)))
    tested = [results[at + 1 : at + 1 + folds] for at in range(0, len(results), folds + 1)]
    wide = _scores([joined([wide for wide, _ in each]) for each in tested])
    small = _scores([joined([small for _, small in each]) for each in tested])
    table = pd.concat(
        [pd.DataFrame(results[:: folds + 1]), wide, small.add_prefix("small_")], axis=1
    )
    table["seconds"] = table.pop("seconds")
    for name in ("likelihood", "log_scale"):
        table[name] = table.pop(name)
    names = [f"{name} {at + 1}" if names.count(name) > 1 else name for at, name in enumerate(names)]
    table.index = pd.Index(names, name="prior")
    return table.sort_values("log_density", ascending=False, kind="stable")
