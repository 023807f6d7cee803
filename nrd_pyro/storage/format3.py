"""Format 3's data as format 4's. This reads and writes plain data only, and is never edited."""

import re
from typing import Any

import numpy as np

Data = dict[str, Any]
# The notes that quote a row's label or a cell, each with the part that does not.
_QUOTING = re.compile(
    r"(Discounted as outliers \([\d,]+\)|.* has wild values, held at the edge of its range): ",
    re.DOTALL,
)


def _note(text: str) -> list[str]:
    """The note, and its anonymous form."""
    if "looks like a code for a missing value" in text:
        return [text, "A column has a value that looks like a code for a missing one."]
    quoting = _QUOTING.match(text)
    return [text, f"{quoting[1]}." if quoting else text]


def _recorded(old: Data) -> Data:
    """The summary was kept whole, with the notes inside it."""
    if not old:
        return old
    *answer, workings, _, details = old["details"]
    return {
        "effects": old["effects"],
        "sizes": [each["effect"] for each in old["data"]["inputs"]],
        "importances": [each["effect"] for each in old["data"]["inputs"]],
        "noise_sd": old["data"]["noise_sd"],
        "answer": answer,
        "workings": [workings],
        "details": [details],
        "data": old["data"] | {"notes": []},
    }


def _infinite(old: Data | None) -> Data | None:
    """It had the usual hyper-priors, whatever was asked for."""
    if not old:
        return old
    count = old["inputs"][1].shape[1] + 1
    return old | {"inputs": [*old["inputs"], np.zeros(count), np.ones(count)]}


def _parameters(old: Data) -> Data:
    """`noise` was a second name for `likelihood`."""
    others = {name: value for name, value in old.items() if name != "noise"}
    return others | {"likelihood": old.get("likelihood") or old.get("noise")}


def migrated(whole: Data) -> Data:
    if whole["kind"] != "table":
        return whole
    old = whole["fitted"]
    near = old["neighbourhood"]
    columns = [column | {"salt": "", "ordered": True} for column in old["schema"]["columns"]]
    fitted = old | {
        "schema": old["schema"] | {"columns": columns},
        "notes": [_note(text) for text in old["notes"]],
        "neighbourhood": near and near | {"anchors_are_rows": True},
        "recorded": _recorded(old["recorded"]),
        "predicts": old["predicts"] | {"infinite": _infinite(old["predicts"].get("infinite"))},
        "stand_ins": None,
        "linear": None,
        "continues": False,
        "budget": None,
        "searched": None,
        "extra_error": None,
        "path": [],
        "first_nodes": [],
    }
    estimator = whole["estimator"] | {"parameters": _parameters(whole["estimator"]["parameters"])}
    return whole | {"estimator": estimator, "fitted": fitted}
