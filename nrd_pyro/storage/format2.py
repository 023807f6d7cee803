"""Format 2's data as format 3's. This reads and writes plain data only, and is never edited."""

from typing import Any

Data = dict[str, Any]


def _network(old: Data) -> Data:
    return old | {"structure": old["structure"] | {"curves": 0, "ramps": 0, "deeper": 0}}


def _with_network(old: Data | None) -> Data | None:
    return old | {"network": _network(old["network"])} if old and "network" in old else old


def migrated(whole: Data) -> Data:
    if whole["kind"] != "table":
        return whole
    old = whole["fitted"]
    predicts = old["predicts"] | {
        "infinite": None,
        "posterior": _with_network(old["predicts"].get("posterior")),
    }
    fitted = old | {
        "committee": [_with_network(member) for member in old["committee"]],
        "predicts": _with_network(predicts),
        "survey": whole["estimator"]["parameters"].get("weight_kind") == "survey",
        "recorded": {},
        "targets": old["targets"] | {"ceiling": float("inf")},
    }
    return whole | {"fitted": fitted}
