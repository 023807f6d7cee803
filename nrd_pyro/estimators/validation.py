"""What `nrd check` prints: errors beside a linear model's, and coverage by thirds."""

from typing import Any

import numpy as np

from nrd_pyro.core.arguments import whole
from nrd_pyro.estimators.choosing import taken_in
from nrd_pyro.fit.refitting import Tested, cross_validated
from nrd_pyro.predict.held_out import Checked, error_of, losses
from nrd_pyro.report.validation import resampled, validation_table
from nrd_pyro.search.watch import Watch


def _thirds(checked: Checked, target: int, seen: np.ndarray) -> list[dict[str, float]]:
    """How often the interval, or the likeliest class, is right in each third of the predictions."""
    if checked.rank is None:
        predicted = checked.mean.max(0)
        hit = 1 - losses(checked)[target]
    else:
        predicted = checked.mean[target]
        hit = np.abs(checked.rank[target] - 0.5) <= 0.45
    return [
        {
            "low": predicted[part].min(),
            "high": predicted[part].max(),
            "mean": predicted[part].mean(),
            "coverage": np.average(hit[part], weights=seen[part] + 1e-300),
        }
        for part in np.array_split(np.argsort(predicted, kind="stable"), min(3, len(seen)))
    ]


def check_data(tested: Tested, names: tuple[str, ...], folds: int) -> dict[str, Any]:
    """Errors leave out the rows that are censored."""
    network = tested.network
    sample = network.sample
    seen = sample.weight * (sample.given > 0)
    classes = network.rank is None
    targets = []
    for at, name in enumerate(names):
        record: dict[str, Any] = {"target": name}
        for key, checked in zip(("error", "linear_error"), tested, strict=True):
            if checked:
                record[key], record[f"{key}_se"] = error_of(checked, losses(checked)[at])
        targets.append(record | {"thirds": _thirds(network, at, seen)})
    return {
        "rows": len(seen),
        "folds": folds,
        "classes": classes,
        "log_density": float(np.average(network.log_density, weights=sample.weight)),
        "targets": targets,
    }


def check(
    x: Any, y: Any, folds: int, series: bool, classify: bool, parameters: dict[str, Any]
) -> dict[str, Any]:
    """Cross-validate a table. The key `validation` holds a DataFrame."""
    intake, options = taken_in(x, y, classify, parameters)
    tested = cross_validated(intake, options, whole("folds", folds, 2, 1000), series, None, Watch())
    sample = tested.network.sample
    group = sample.codes[:, intake.groups[0]] if intake.groups else None
    weights = resampled(sample.weight, group, options["weight_kind"] != "survey")
    times = intake.role == "censored" or options["likelihood"] == "survival"
    table = validation_table(*tested, intake.names, times, weights, 0.95)
    return check_data(tested, intake.names, folds) | {"validation": table}
