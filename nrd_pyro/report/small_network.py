"""Tables of the small network: its path of sizes, and its nodes before and after pruning."""

import pandas as pd

from nrd_pyro.fit.projection.path import front
from nrd_pyro.fit.selection.relevance import node_records
from nrd_pyro.predict.fitted import Fitted, NodeRecord


def path_table(fitted: Fitted) -> pd.DataFrame:
    """A row for each size that beats all smaller ones, the smallest first."""
    rows = [
        (each.weights, each.inputs, len(each.posterior.structure.hidden), each.extra_error)
        for each in front(fitted.path)
    ]
    return pd.DataFrame(rows, columns=["weights", "inputs", "hidden", "extra_error"])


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
