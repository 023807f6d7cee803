"""Does each rule of the default search, and each part of the wide network, pay?"""

import time
import warnings
from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import patch

import numpy as np

from benchmarks.harness import Record, arguments, friedman, geometric_mean, run, show
from benchmarks.splits import split, tables_of
from benchmarks.suite import error
from nrd_pyro import NRDClassifier, NRDRegressor, TableWarning
from nrd_pyro.nrd.select import PROCEDURES
from nrd_pyro.wide.effort import SHORT

# A split on which no figure is reported, and every third table of the suite.
SPLIT = 5
EVERY = 3
SAMPLES = 4


def _schedule(**changes):
    usual = PROCEDURES["grow"]
    changed = usual._replace(schedule=replace(usual.schedule, **changes))
    return lambda: patch.dict(PROCEDURES, grow=changed)


def _wide(**changes):
    return lambda: patch.dict(SHORT, normal=replace(SHORT["normal"], **changes))


def _skipped(name):
    """For a step that takes a search and a fit, and returns a fit."""
    return lambda: patch(f"nrd_pyro.{name}", lambda search, fit: fit)


def _random_inputs(structure, rows):
    return tuple(structure.inputs[-24:])


RULES = {
    "nothing": nullcontext,
    "the first screen": lambda: patch(
        "nrd_pyro.fit.selection.restart.active_inputs", _random_inputs
    ),
    "screens of residuals": lambda: patch(
        "nrd_pyro.nrd.moves.proposals.readmitted", lambda *given: []
    ),
    "growth": _schedule(failed_rounds=0),
    "a second round of growth": _schedule(failed_rounds=1),
    "a second refusal": _schedule(first_patience=1),
    "the empty network's trial": _skipped("search.pruning.try_empty"),
    "more lines, for classes": _skipped("fit.selection.restart._with_more_lines"),
    "the second layer": _wide(deep=0),
    "rectifiers": _wide(ramps=0),
    "sigmoids": _wide(sigmoids=0),
    "curves": _wide(curves=0),
    "longer chains": _wide(rounds=1),
}
SYNTHETIC = (
    "Friedman 300×100",
    "a product of three 400×30",
    "a wave 300×5",
    "a sum of thirty 400×100",
)


def _synthetic(name: str, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Inputs in a random order, the target, and which inputs matter."""
    if name.startswith("Friedman"):
        x, y = friedman(300, 100, int(rng.integers(1000)))
        true = 5
    elif "product" in name:
        x = rng.normal(size=(400, 30))
        y = x[:, :3].prod(1) + 0.3 * rng.normal(size=400)
        true = 3
    elif "sum" in name:
        # More true inputs than the first screen lets in.
        x = rng.normal(size=(400, 100))
        y = x[:, :30].sum(1) + rng.normal(size=400)
        true = 30
    else:
        x = rng.uniform(-1, 1, (300, 5))
        y = np.sin(12 * x[:, 0]) + 0.3 * rng.normal(size=300)
        true = 1
    order = rng.permutation(x.shape[1])
    return x[:, order], y, order < true


def measure(rule: str, name: str, task: str, number: int) -> Record:
    start = time.process_time()
    with warnings.catch_warnings(action="ignore"), RULES[rule]():
        if name in SYNTHETIC:
            x, y, matters = _synthetic(name, np.random.default_rng(number))
            model = NRDRegressor(random_state=0, n_jobs=1).fit(x, y)
            return {"exact": np.array_equal(model.get_support(), matters)}
        x, y, new, truth = split("suite", name, task, number)
        estimator = NRDClassifier if task == "classes" else NRDRegressor
        method = "predict_proba" if task == "classes" else "predict"
        model = estimator(random_state=0, n_jobs=1).fit(x, y)
    return {
        "seconds": time.process_time() - start,
        "error": error(getattr(model, method)(new), y, truth),
        "small": error(getattr(model.best_network(), method)(new), y, truth),
        "size": model.n_weights_,
    }


def main() -> None:
    tables = [(name, task, SPLIT) for name, task in tables_of("suite")[1::EVERY]]
    tables += [(name, "regression", sample) for name in SYNTHETIC for sample in range(SAMPLES)]
    options = arguments(__doc__, rules=RULES, tables=["real", "synthetic"])
    rules = list(dict.fromkeys(["nothing", *options.rules]))
    tables = [
        each
        for each in tables
        if ("synthetic" if each[0] in SYNTHETIC else "real") in options.tables
    ]
    cases = [
        {"rule": rule, "name": name, "task": task, "number": number}
        for rule in rules
        for name, task, number in tables
    ]
    warnings.simplefilter("ignore", TableWarning)
    results = run("ablation", measure, cases, options.jobs, warm=True)
    results = results.reindex(
        columns=["rule", "name", "seconds", "error", "small", "size", "exact"]
    )
    real = results.dropna(subset="error").set_index(["rule", "name"])
    exact = results.groupby(["rule", "name"]).exact.sum()
    words = {
        "error": "error",
        "small": "small network's error",
        "size": "its size",
        "seconds": "time",
    }
    rows = []
    for rule in rules:
        row = {"switched off": rule}
        for column, word in words.items():
            row[word] = f"{geometric_mean(real[column][rule] / real[column]['nothing']):.3f}"
        rows.append(
            row
            | {
                name: f"{exact[rule, name]:.0f} of {SAMPLES}"
                for name in SYNTHETIC
                if (rule, name) in exact
            }
        )
    show("Ratios on real tables, and samples with exactly the true inputs", rows)


if __name__ == "__main__":
    main()
