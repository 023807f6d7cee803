"""The paper's network as ArviZ data to publish. `posterior` has only what its symmetries keep.

Hidden nodes can swap places and change sign, so the weights go in a group of their own.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nrd_pyro.core.graph import Node
from nrd_pyro.predict.diagnostics import mixing_of_each
from nrd_pyro.predict.fitted import Fitted
from nrd_pyro.predict.mixture import NumberMixture, by_target
from nrd_pyro.predict.networks import Sampled
from nrd_pyro.predict.sample import Sample, chosen_rows
from nrd_pyro.report.inference_data import Labelled, assembled, by_row, implied, row_groups
from nrd_pyro.report.to_arviz import (
    constant_data,
    draws_from_the_prior,
    labelled_unknowns,
    table_coords,
)
from nrd_pyro.tables.errors import listed

# Chains go on until they pass the checks of Vehtari et al. (2021), which ArviZ recommends.
_GOOD_R_HAT = 1.01
_GOOD_DRAWS = 400
# Past the older limit on R-hat, or with fewer effective draws, they are said to disagree.
_BAD_R_HAT = 1.05
_BAD_DRAWS = 100
# Past this they sit in different places, and do not just move slowly.
_APART_R_HAT = 1.3
_CHECKED_DRAWS = 1000
# The function is checked at so many rows while the chains run, and at more in the end.
_WATCHED_ROWS = 30
_CHECKED_ROWS = 1000


class Check(NamedTuple):
    name: str
    r_hat: float
    effective_draws: float


def _node_precisions(network: Sampled, kind: str, ids: Sequence[int]) -> np.ndarray:
    """Draws × nodes. A prior that gives a node none has the geometric mean over its weights."""
    tying = network.model.tying
    precisions = network.draws.precisions.double()
    logs = tying.product(precisions).log()
    columns = [np.zeros((len(precisions), 0))]
    for node in (Node(kind, id) for id in ids):
        if node in tying.keys:
            columns.append(precisions[:, tying.keys.index(node)].numpy())
        else:
            columns.append(logs[:, network.structure.places[node]].mean(1).exp().numpy())
    return np.column_stack(columns)


def _identified(fitted: Fitted, network: Sampled, sample: Sample) -> Labelled:
    predictor = fitted.predictor.alone(network)
    structure = network.structure
    mixture = predictor.of_parts(network.parts(predictor.encoded(sample.codes)), sample.given)
    of_nodes = np.sort(_node_precisions(network, "hidden", structure.hidden), 1)
    variables: Labelled = {
        "input_precision": (_node_precisions(network, "input", structure.inputs), ["input"]),
        "hidden_precision": (of_nodes, ["hidden"]),
    }
    if isinstance(mixture, NumberMixture):
        sds = by_target(mixture.units * mixture.part_moments(True).variance.sqrt())
        variables["noise_sd"] = np.median(sds, -1), ["target"]
    axis = "class" if predictor.targets.classes else "target"
    return variables | {"f": by_row(mixture.means(), axis)}


def _parameters(fitted: Fitted, network: Sampled) -> tuple[Labelled, dict[str, Any]]:
    """In each draw, the node of least precision comes first, and feeds the first output upwards."""
    variables, coords = labelled_unknowns(fitted, network.model, network.draws)
    into_outputs = variables["output_weight"][0]
    precisions = _node_precisions(network, "hidden", network.structure.hidden)
    order = np.lexsort([-np.linalg.norm(into_outputs, axis=1), precisions])
    signs = np.where(into_outputs[:, 0] < 0, -1.0, 1.0)
    draws = np.arange(len(order))[:, None]
    ordered: Labelled = {}
    for name, (values, axes) in variables.items():
        if "hidden" in axes and values.size:
            axis = 1 + axes.index("hidden")
            by_node = np.moveaxis(values, axis, 1)
            by_node = by_node * signs.reshape(*signs.shape, *[1] * (values.ndim - 2))
            values = np.moveaxis(by_node[draws, order], 1, axis)
        if name not in ("input_precision", "hidden_precision", "precision"):
            ordered[name] = values, axes
    return ordered, coords


def checks(fitted: Fitted, network: Sampled, sample: Sample, rows: int) -> list[Check]:
    """The worst figures of each input's precision, and of each other variable in `posterior`."""
    some = sample.take(chosen_rows(len(sample.weight), rows))
    results: list[Check] = []
    for name, (values, _) in _identified(fitted, network, some).items():
        if not values.size:
            continue
        by_chain = values.reshape(network.draws.chains, len(values) // network.draws.chains, -1)
        effective, r_hat = mixing_of_each(by_chain)
        if name == "input_precision":
            names = (f"input_precision[{each}]" for each in fitted.names)
            results += map(Check, names, r_hat, effective)
        else:
            # A probability that rounds to 1 in every draw has no R-hat.
            results.append(Check(name, np.nanmax(r_hat, initial=1.0), np.nanmin(effective)))
    return results


def _thinned(network: Sampled, most: int) -> Sampled:
    return network.with_draws(network.draws.thinned(most))


def passes(fitted: Fitted, sample: Sample, network: Sampled) -> bool:
    results = checks(fitted, _thinned(network, _CHECKED_DRAWS), sample, _WATCHED_ROWS)
    return all(one.r_hat <= _GOOD_R_HAT and one.effective_draws >= _GOOD_DRAWS for one in results)


def disagreement(fitted: Fitted, network: Sampled, sample: Sample) -> str | None:
    """Which quantities the chains disagree about, and the likely cause; or None if they agree."""
    results = checks(fitted, _thinned(network, _CHECKED_DRAWS), sample, _CHECKED_ROWS)
    failed = [
        one
        for one in results
        if not (one.r_hat <= _BAD_R_HAT and one.effective_draws >= _BAD_DRAWS)
    ]
    if not failed:
        return None
    failed.sort(key=lambda one: -one.r_hat)
    named = (
        f"{name} (R-hat {r_hat:.2f}, {draws:.0f} effective draws)" for name, r_hat, draws in failed
    )
    if failed[0].r_hat > _APART_R_HAT:
        cause = (
            "They sit in different places, so the posterior probably has several modes, as when "
            "inputs can stand in for each other. Longer chains seldom mend that."
        )
    else:
        cause = 'They move slowly. A fit with effort="thorough" samples five times as long.'
    return f"The chains disagree about {listed(named, 6)}. {cause}"


def published(
    fitted: Fitted,
    network: Sampled,
    count: int,
    sample: Sample,
    labels: Sequence[Any],
    rng: np.random.Generator,
    with_prior: bool,
) -> Any:
    """Up to `count` of the draws, with what they say of these rows."""
    network = _thinned(network, count)
    predictor = fitted.predictor.alone(network)
    x = predictor.encoded(sample.codes)
    mixture = predictor.of_parts(network.parts(x), sample.given)
    parameters, coords = _parameters(fitted, network)
    groups: dict[str, Any] = row_groups(mixture, sample.values, rng) | {
        "posterior": _identified(fitted, network, sample),
        "parameters": parameters,
        "sample_stats": {"diverging": (network.draws.diverging.numpy(), [])},
        "constant_data": constant_data(sample),
    }
    if with_prior:
        before = network.with_draws(draws_from_the_prior(network.model, len(network), rng))
        groups["prior"] = _identified(fitted, before, sample)
        groups["prior_predictive"] = implied(predictor.of_parts(before.parts(x), sample.given), rng)
    coords |= table_coords(fitted, labels) | {"input": fitted.names}
    return assembled(groups, coords, network.draws.chains, "paper")
