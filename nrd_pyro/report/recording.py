"""The answers that need the training rows, worked out for a model file that will lack them."""

from typing import Any

from nrd_pyro.explain.explainer import average_prediction
from nrd_pyro.report import summary
from nrd_pyro.report.average_effects import effects, recorded_effects
from nrd_pyro.report.changes import level_counts
from nrd_pyro.report.effects import importances, sizes
from nrd_pyro.report.interactions import additive_share, interactions
from nrd_pyro.report.population import population_of
from nrd_pyro.report.text import as_plain_data
from nrd_pyro.tabular.prediction.fitted import Fitted

# What the rows say whichever network is asked, since the residuals have corrected it.
OF_THE_ROWS = ("usual", "steps", "horizon", "counts", "mean")


def recorded_answers(fitted: Fitted) -> dict[str, Any]:
    """Plain data, with no note in it. Notes are kept apart, where they can be made anonymous."""
    rows = population_of(fitted)
    table = effects(rows, 0.95, shared=True).reset_index()
    ids = [id for id in range(len(fitted.names)) if id not in fitted.private_ids]
    usual = {str(id): recorded_effects(rows, id) for id in ids}
    data: dict[str, Any] = summary.as_data(fitted) | {"notes": []}
    answers = {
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
        "counts": {str(id): level_counts(fitted, id) for id in ids},
        "mean": average_prediction(fitted).tolist(),
        "importances": importances(fitted).tolist(),
        "sizes": sizes(fitted).tolist(),
        "noise_sd": data["noise_sd"],
        "interactions": interactions(fitted, 0.95).to_dict("list"),
        "additive": additive_share(fitted),
        "answer": as_plain_data(summary.answer(fitted, shared=True)),
        "workings": as_plain_data([summary.workings(fitted)]),
        "details": as_plain_data([summary.details(fitted)]),
        "data": data,
    }
    return {key: answer for key, answer in answers.items() if answer is not None}
