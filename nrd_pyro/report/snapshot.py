"""The answers that need the training rows, as plain data for a model file that will lack them.

`kept_as` marks each function whose answer is here, under the same name.
"""

from typing import Any

import numpy as np

from nrd_pyro.explain.explainer import average_prediction
from nrd_pyro.predict.fitted import Fitted
from nrd_pyro.report import findings
from nrd_pyro.report.average_effects import effects, recorded_effects
from nrd_pyro.report.changes import level_counts
from nrd_pyro.report.effects import importances, joint_importances, tied_sets
from nrd_pyro.report.interactions import additive_share, interactions
from nrd_pyro.report.population import population_of
from nrd_pyro.report.summary import lacks_kept_inputs, shown_inputs

# What the rows say whichever network is asked, since the residuals have corrected it.
OF_THE_ROWS = ("usual", "steps", "horizon", "counts", "mean")
# What `validate` changes.
OF_THE_CHECK = ("held_out", "held_out_words", "accuracy")
# Each input's corrected effect costs a pass over all the others, so only the largest are kept.
_MOST_EFFECTS = 60


def check_snapshot(fitted: Fitted) -> dict[str, Any]:
    return {
        "held_out": findings.held_out(fitted),
        "held_out_words": findings.held_out_words(fitted),
        "accuracy": findings.accuracy(fitted),
    }


def snapshot_of(fitted: Fitted) -> dict[str, Any]:
    """It holds no note. Notes are kept apart, where they can be made anonymous."""
    rows = population_of(fitted)
    largest = np.argsort(-joint_importances(fitted), kind="stable")[:_MOST_EFFECTS].tolist()
    corrected = sorted({*largest, *shown_inputs(fitted), *fitted.read})
    table = effects(rows, 0.95, ids=corrected, shared=True).reset_index()
    public = [id for id in range(len(fitted.names)) if id not in fitted.private_ids]
    usual = {
        str(id): recorded_effects(rows, id) for id in corrected if id not in fitted.private_ids
    }
    has_classes = bool(fitted.predictor.targets.classes)
    return check_snapshot(fitted) | {
        "effects": {
            "columns": list(table),
            "rows": table.to_numpy().tolist(),
            "attrs": table.attrs,
        },
        "usual": usual,
        "steps": {
            id: each[0]["step"] for id, each in usual.items() if each and not each[0]["pair"]
        },
        "horizon": rows.horizon,
        "counts": {str(id): level_counts(fitted, id) for id in public},
        "has_gaps": lacks_kept_inputs(fitted),
        "mean": average_prediction(fitted).tolist(),
        "importances": importances(fitted).tolist(),
        "sizes": joint_importances(fitted).tolist(),
        "tied": tied_sets(fitted),
        "interactions": {"0.95": interactions(fitted, 0.95).to_dict("list")},
        "additive": additive_share(fitted),
        "noise_sd": None if has_classes else findings.noise_sd(fitted).tolist(),
        "formula_errors": findings.formula_errors(fitted),
        "events": findings.events_and_censored(fitted),
        "mixing": findings.mixing(fitted),
        "closeness": findings.closeness(fitted),
        "caution": findings.poor_summary(fitted),
    }
