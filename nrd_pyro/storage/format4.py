"""Format 4's data as format 5's. This reads and writes plain data only, and is never edited."""

from typing import Any

Data = dict[str, Any]


def _components(predicts: Data) -> list[Data]:
    if predicts["by"] != "draws":
        return [{"kind": "variational", "share": 1.0, "posterior": None, "points": 48} | predicts]
    if not (infinite := predicts["infinite"]):
        return [predicts | {"kind": "sampled", "share": 1.0}]
    sampled = predicts | {"kind": "sampled", "share": 1 - infinite["share"]}
    return [sampled, infinite | {"kind": "infinite"}]


def migrated(whole: Data) -> Data:
    if whole["kind"] != "table":
        return whole
    old = whole["fitted"]
    fitted = old | {
        "components": _components(old["predicts"]),
        "by_committee": old["predicts"]["by"] == "format 1 committee",
        "caps": [old["targets"]["bounds"], old["targets"]["ceiling"], old["continues"]],
        "keeps_mean": True,
        "skew": None,
        "power": 1.0,
        "small_skew": None,
        "path": [[*student, None] for student in old["path"]],
        "class_factors": None,
        "subject_ids": [],
    }
    return whole | {"fitted": fitted}
