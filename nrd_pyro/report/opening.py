"""The three sentences that open a summary: how well it predicts, what matters, and a caution."""

from typing import Any

import numpy as np

from nrd_pyro.predict.diagnostics import poor_mixing
from nrd_pyro.predict.fitted import Fitted
from nrd_pyro.report.average_effects import usual_effects
from nrd_pyro.report.effects import importances, outcomes
from nrd_pyro.report.findings import accuracy, held_out, mixing, poor_summary
from nrd_pyro.tables.schema import NO_LEVEL

# A formula with this share more error than the wide network is no substitute for it.
FAR_BEHIND = 0.25
_NAMED_INPUTS = 3
_LOOKED_AT = 6
_MOST_LEVELS = 5
_FEW_ROWS = 30
# Intervals that should hold 90% of the rows are too narrow if they hold fewer than this.
_POOR_COVER = 0.8
_VERBS = {
    "up": "raises it",
    "down": "lowers it",
    "both ways": "raises it in some rows and lowers it in others",
}


def _outcome(fitted: Fitted) -> str:
    targets = fitted.predictor.targets
    if len(targets.classes) == 2:
        return f"chance that {targets.names[0]} is {targets.classes[1]}"
    return targets.names[0] if len(targets.names) == 1 else "set of targets"


def _way(fitted: Fitted, id: int, shared: bool) -> str | None:
    """The input's name and what it does, or None if it does nothing clearly."""
    name = fitted.names[id]
    table = usual_effects(fitted, [id], _MOST_LEVELS, shared)
    clear = table[
        table["direction"].isin(list(_VERBS)) & ~table["change"].str.contains(NO_LEVEL, regex=False)
    ]
    if clear.empty:
        return None
    if len(outcomes(fitted)) > 1:
        return name
    row: Any = clear.iloc[clear["estimate"].abs().argmax()]
    level = "" if row["change"].startswith("+") else f" being {row['change'].partition(' vs ')[0]}"
    return f"{name}{level}, which {_VERBS[row['direction']]}"


def _what_matters(fitted: Fitted, shared: bool) -> str:
    ranked = np.argsort(-importances(fitted), kind="stable")[:_LOOKED_AT].tolist()
    ways = (_way(fitted, id, shared) for id in ranked if id not in fitted.private_ids)
    named = list(filter(None, ways))[:_NAMED_INPUTS]
    if not named:
        return f"No input has a clear average effect on the predicted {_outcome(fitted)}."
    first, *others = named
    mark = ";" if any("," in each for each in named) else ","
    then = f"{mark} then on {f'{mark} and on '.join(others)}" if others else ""
    return f"The predicted {_outcome(fitted)} depends most on {first}{then}."


def _cautions(fitted: Fitted) -> str:
    checked = held_out(fitted)
    cover = min(checked.get("coverage", [1.0])) if checked["method"] else 1.0
    chains = mixing(fitted)
    is_formula_poor = (fitted.formula_extra_error or 0) > FAR_BEHIND or poor_summary(fitted)
    cautions = {
        "the fit was stopped before it had settled": fitted.stopped_early,
        f"there are only {fitted.unweighted_rows} rows": fitted.unweighted_rows < _FEW_ROWS,
        f"its 90% intervals hold only {cover:.0%} of rows": cover < _POOR_COVER,
        "the error bars are rough": chains and poor_mixing(chains),
        "the formula is far less accurate than the model": is_formula_poor,
        "the notes below name some quirks of the data": fitted.notes,
    }
    listed = [words for words, applies in cautions.items() if applies]
    always = "the effects are associations, which need not be causes"
    return f"Take care: {'; '.join([*listed, always])}."


def opening(fitted: Fitted, shared: bool = False) -> list[str]:
    return [accuracy(fitted), _what_matters(fitted, shared), _cautions(fitted)]
