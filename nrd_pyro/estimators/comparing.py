"""Priors against each other, on the same folds, seeds, likelihood, scales and graph."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from nrd_pyro.core.priors import Prior, as_prior
from nrd_pyro.core.workers import in_parallel
from nrd_pyro.estimators.choosing import Model
from nrd_pyro.estimators.folds import Folds, held_out, joined, loss_and_error, mean_and_error
from nrd_pyro.report.summary import warped
from nrd_pyro.tabular.refitting import Split

Rows = dict[str, np.ndarray]


def _described(data: Folds, model: Model) -> dict[str, Any]:
    start = time.perf_counter()
    model = data.fitted(model, slice(None))
    parts = model.elbo_parts_
    return {
        "structure": str(model.structure_),
        "weights": model.structure_.size,
        "elbo": parts.total,
        "elbo_fit": parts.fit,
        "elbo_weights": parts.weights,
        "elbo_hyper_priors": parts.hyper_priors,
        "likelihood": model._fitted.predictor.likelihood.name,
        "log_scale": ", ".join(name for names in warped(model._fitted) for name in names),
        "seconds": time.perf_counter() - start,
    }


def _tested(data: Folds, model: Model, split: Split) -> tuple[Rows, Rows]:
    """The held-out rows under the network that predicts, and under the small one."""
    train, test = split
    model = data.fitted(model, train)
    return held_out(data, model, test), held_out(data, model.best_network(), test)


def _scores(by_prior: list[Rows], classify: bool) -> pd.DataFrame:
    """Each prior's scores. A difference from the best is paired, row by row."""
    best = max(by_prior, key=lambda rows: rows["density"] @ rows["weight"])
    scores = [
        (
            *loss_and_error(rows["loss"], rows["seen"], classify),
            *mean_and_error(rows["density"], rows["weight"]),
            *mean_and_error(rows["density"] - best["density"], rows["weight"]),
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
    data = Folds.of(X, y, folds, series, classify, parameters)
    tasks: list[Any] = []
    for prior in chosen:
        model = clone(data.model).set_params(prior=prior)
        tasks.append(partial(_described, data, model))
        tasks += [partial(_tested, data, model, split) for split in data.splits]
    results = list(in_parallel(tasks, data.workers))

    starts = range(0, len(results), folds + 1)
    tested = [results[at + 1 : at + 1 + folds] for at in starts]
    has_classes = data.intake.classes is not None
    wide, small = (
        _scores([joined([fold[network] for fold in each]) for each in tested], has_classes)
        for network in range(2)
    )
    table = pd.concat(
        [pd.DataFrame(results[:: folds + 1]), wide, small.add_prefix("small_")], axis=1
    )
    table["seconds"] = table.pop("seconds")
    for name in ("likelihood", "log_scale"):
        table[name] = table.pop(name)
    names = [f"{name} {at + 1}" if names.count(name) > 1 else name for at, name in enumerate(names)]
    table.index = pd.Index(names, name="prior")
    return table.sort_values("log_density", ascending=False, kind="stable")
