"""Format 1's data as format 2's. This reads and writes plain data only, and is never edited."""

import math
from typing import Any

import numpy as np

Data = dict[str, Any]
_NOISE_HYPER_PRIOR = [math.sqrt(3) * 1e-4, 1e-4]
_NOISES = {
    "gaussian": ("Gaussian", False),
    "varying": ("Gaussian", True),
    "student": ("Student", False),
    "student-varying": ("Student", True),
}
_PRIORS = {
    "single": "Single",
    "grouped": "Grouped",
    "ard": "ARD",
    "nrd": "NRD",
    "per-weight": "PerWeight",
}


def _likelihood(name: str) -> Data:
    if name not in _NOISES:
        return {
            "class": {"bernoulli": "Bernoulli", "categorical": "Categorical"}[name],
            "given": {},
        }
    kind, varying = _NOISES[name]
    return {"class": kind, "given": {"varying": varying, "hyper": _NOISE_HYPER_PRIOR}}


def _prior(old: Data) -> Data:
    if "keys" not in old:
        return {"class": _PRIORS[old["name"]], "hyper": old["hyper"]}
    none = len(old["keys"])
    return old | {"index": np.array(old["index"]), "rate_of": [none] * none}


def _member(old: Data) -> Data:
    unused = {"direct": [], "linear": [], "deep": 0, "curved_noise": False, "steps": []}
    network = {
        "structure": old["structure"] | unused,
        "prior": _prior(old["prior"]),
        "likelihood": _likelihood(old["likelihood"]),
    }
    same = ("family", "mean", "roots", "shape", "rate", "noise")
    return {"network": network} | {name: old[name] for name in same}


def _doubt(old: Data) -> Data:
    """Its arrays covered only the columns that some member read."""
    widths = [
        len(c["shown"]) if "shown" in c else 1 + (c["share_missing"] > 0) for c in old["coders"]
    ]
    structures = [member["structure"] for member in old["members"]]
    read = np.zeros(len(widths), bool)
    read[[id for each in structures for id in each["inputs"] + each["spread"]]] = True
    read = np.repeat(read, widths)
    doubt = old["doubt"]
    slopes = np.zeros(len(read))
    anchors = np.zeros((len(doubt["anchors"]), len(read)))
    slopes[read] = doubt["slopes"]
    anchors[:, read] = doubt["anchors"]
    return {"slopes": slopes, "anchors": anchors, "radius": doubt["radius"], "correlations": None}


def _reading(column: Data) -> list[Any]:
    """Format 1 kept none: any unit was left off, 12% was 12, and dates were day first."""
    if column["levels"]:
        return ["label"]
    return (
        ["date", ".", "", False, False, "day/month"]
        if column["dated"]
        else ["number", ".", "*", False, True]
    )


def migrated(whole: Data) -> Data:
    old = whole["fitted"]
    codes, values, weight = old["sample"]
    columns = [column | {"reading": _reading(column)} for column in old["schema"]["columns"]]
    same = ("start", "score", "bound", "moves", "rows", "notes", "discounted")
    fitted = {name: old[name] for name in (*same, "stopped_early", "extrapolate")} | {
        "schema": old["schema"] | {"columns": columns, "others": {}},
        "targets": old["targets"] | {"bounds": [], "given": None, "given_scale": 1.0},
        "coders": [coder | {"grouping": False} for coder in old["coders"]],
        "relevance": [[row[0], *row[2:]] for row in old["relevance"]],
        "committee": [_member(member) for member in old["members"]],
        "predicts": {"by": "format 1 committee"},
        "neighbourhood": old["doubt"] and _doubt(old),
        "sample": [codes, values, weight, np.ones(len(weight))],
        "labels": list(range(len(weight))),
    }
    return whole | {"kind": "table", "fitted": fitted}
