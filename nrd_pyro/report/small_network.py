"""Tables of the small network: its path of sizes, and its nodes before and after pruning."""

from dataclasses import replace

import numpy as np
import pandas as pd

from nrd_pyro.fit.projection.path import front
from nrd_pyro.fit.selection.relevance import node_records
from nrd_pyro.laws.tree import nodes_of
from nrd_pyro.predict.anonymous import synthetic_rows
from nrd_pyro.predict.fitted import Fitted, NodeRecord
from nrd_pyro.report.languages import one_line


def path_table(fitted: Fitted) -> pd.DataFrame:
    """A row for each size that beats all smaller ones, and for each close law; the smallest
    first.
    """
    # A loaded model has only these rows, and must write the same digits.
    fitted = fitted.with_cache(
        synthetic=fitted.synthetic or (synthetic_rows(fitted) if fitted.has_rows else None)
    )
    rows = []
    for each in front(fitted.path):
        alone = replace(fitted, committee=(each.posterior,), small_skew=each.skew, law=None)
        # It is only to be written out, which needs no verdict on it.
        alone = replace(alone, snapshot={"caution": None, "formula_errors": None})
        hidden = len(each.posterior.structure.hidden)
        rows.append((each.weights, each.inputs, hidden, each.extra_error, np.nan, one_line(alone)))
    for law in fitted.laws:
        hidden = len(list(nodes_of(law.model.tree))) - 1
        text = one_line(fitted.with_law(law))
        rows.append((law.weights, law.inputs, hidden, law.extra_error, law.probability, text))
    columns = ["weights", "inputs", "hidden", "extra_error", "probability", "formula"]
    return pd.DataFrame(rows, columns=columns).sort_values(
        "weights", kind="stable", ignore_index=True
    )


def node_table(fitted: Fitted) -> pd.DataFrame:
    """A kept hidden node has its name in the formula. A figure is NaN where the node is absent."""
    # A node that the projection added may have the number of one that the search pruned.
    fresh = 1 + max((record.id for record in fitted.first_nodes), default=0)
    searched = fitted.evidence.structure.hidden
    ids = {id: id if id in searched else id + fresh for id in fitted.best.structure.hidden}
    last_nodes = [
        record._replace(id=ids[record.id]) if record.kind == "hidden" else record
        for record in node_records(fitted.best)
    ]
    before, after = (
        pd.DataFrame(list(records), columns=NodeRecord._fields).set_index(["kind", "id"])
        for records in (fitted.first_nodes, last_nodes)
    )
    table = before.join(after, how="outer", lsuffix="_before", rsuffix="_after").astype(float)
    table["kept"] = table["gamma_after"].notna()
    table = table.reset_index().sort_values(["kind", "id"], ascending=[False, True])
    hidden = list(ids.values())

    def name(kind: str, id: int) -> str:
        if kind == "input":
            return fitted.names[id]
        return f"h{hidden.index(id) + 1}" if id in hidden else f"pruned {id + 1}"

    names = list(map(name, table["kind"], table["id"]))
    return table.drop(columns="id").set_axis(pd.Index(names, name="node"))
