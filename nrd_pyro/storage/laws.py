"""A law as data, and back. The names spelt out here are format 5."""

from typing import Any

from nrd_pyro.laws.kernels import program_of
from nrd_pyro.laws.model import ProductNetwork, edges_of
from nrd_pyro.laws.posterior import Law
from nrd_pyro.laws.tree import KINDS, Factor, Node, Term
from nrd_pyro.laws.units import Units
from nrd_pyro.storage.model_file import Data
from nrd_pyro.storage.priors import prior_data, prior_from

_PLAIN = ["mean", "root", "shape", "rate", "noise", "freedom", "objective", "evidence"]
_PLAIN += ["form", "extra_error", "probability"]


def law_data(law: Law) -> Data:
    """A node is [kind, terms], a term [constant, factors, free], and a factor [base, power,
    free].
    """
    model = law.model
    return {name: getattr(law, name) for name in _PLAIN} | {
        "columns": law.columns,
        "tree": model.tree,
        "units": model.units,
        "scales": model.scales,
        "knee": model.knee,
        "spread": model.spread,
        "prior": prior_data(model.prior, model.tying),
    }


def _node(data: list[Any]) -> Node:
    def factor(base: Any, power: float, free: bool) -> Factor:
        return Factor(base if isinstance(base, int) else _node(base), float(power), free)

    kind, terms = data
    if kind not in KINDS:
        raise ValueError(f"a law has no node of the kind {kind!r}")
    return Node(
        kind,
        tuple(
            Term(float(c), tuple(factor(*f) for f in factors), free) for c, factors, free in terms
        ),
    )


def law_from(data: Data) -> Law:
    tree = _node(data["tree"])
    units = Units(*data["units"])
    inputs = len(units.inputs)
    prior = prior_from(data["prior"], edges_of(program_of(tree, inputs), inputs))
    model = ProductNetwork(tree, units, data["scales"], data["knee"], data["spread"], prior)
    columns = tuple((id, column) for id, column in data["columns"])
    return Law(model, columns=columns, **{name: data[name] for name in _PLAIN})
