"""Format 4's data as format 5's. This reads and writes plain data only, and is never edited."""

import math
import re
from typing import Any

Data = dict[str, Any]


def _components(predicts: Data) -> list[Data]:
    if predicts["by"] != "draws":
        return [{"kind": "variational", "share": 1.0, "posterior": None, "points": 48} | predicts]
    if not (infinite := predicts["infinite"]):
        return [predicts | {"kind": "sampled", "share": 1.0}]
    sampled = predicts | {"kind": "sampled", "share": 1 - infinite["share"]}
    return [sampled, infinite | {"kind": "process"}]


def _effects(old: Data) -> Data:
    """With the columns that it lacked, before the last."""
    usual = {"share": 1.0, "count": math.nan, "reference_count": math.nan}
    added = {name: value for name, value in usual.items() if name not in old["columns"]}
    return old | {
        "columns": [*old["columns"][:-1], *added, old["columns"][-1]],
        "rows": [[*row[:-1], *added.values(), row[-1]] for row in old["rows"]],
    }


def _snapshot(old: Data, names: list[str]) -> Data:
    """The summary was kept as text, which alone has some of the figures."""
    if "answer" not in old:
        return old
    blocks = [*old["answer"], *old["details"]]
    lines = [line for kind, block in blocks if kind == "Facts" for line in block[0]]
    text = "\n".join(f"{name} {words}" for name, words in lines)
    events = re.search(r"^Times ([\d,]+) events, and ([\d,]+)", text, re.MULTILINE)
    closeness = re.search(r"the small network gives (\d+)%", text)
    tied = [words for name, words in lines if name == "Tied"]
    data = old["data"]
    r_hat = math.nan if data["r_hat"] is None else data["r_hat"]
    rendered = "answer", "workings", "details", "data", "interactions"
    return {name: value for name, value in old.items() if name not in rendered} | {
        "effects": _effects(old["effects"]),
        "interactions": {"0.95": old["interactions"]} if "interactions" in old else {},
        "additive": old.get("additive"),
        "held_out": data["held_out"],
        "held_out_words": dict(lines)["Held out"],
        "accuracy": f"The check on rows that it had not seen gave this: {dict(lines)['Held out']}.",
        "events": events and [int(count.replace(",", "")) for count in events.groups()],
        "has_gaps": "leaves out the rows that lack" in text,
        "tied": [
            [
                id
                for id, name in enumerate(names)
                if f" {name}," in f" {words},".replace(" determine", ",")
            ]
            for words in tied
        ],
        "mixing": data["effective_draws"] and [data["effective_draws"], r_hat],
        "closeness": closeness and int(closeness[1]) / 100,
        "caution": data.get("caution"),
    }


def migrated(whole: Data) -> Data:
    if whole["kind"] != "table":
        return whole
    old = whole["fitted"]
    columns = [column | {"spellings": []} for column in old["schema"]["columns"]]
    fitted = old | {
        "components": _components(old["predicts"]),
        "by_committee": old["predicts"]["by"] == "format 1 committee",
        "caps": [old["targets"]["bounds"], old["targets"]["ceiling"], old["continues"]],
        "keeps_mean": True,
        "skew": None,
        "power": 1.0,
        "laws": [],
        "law": None,
        "schema": old["schema"] | {"columns": columns, "file_columns": [], "file_name": ""},
        "snapshot": _snapshot(old["recorded"], [each["name"] for each in columns]),
        "small_skew": None,
        "path": [[*student, None] for student in old["path"]],
        "class_factors": None,
        "subject_ids": [],
    }
    return whole | {"fitted": fitted}
