"""Labelled arrays as ArviZ data, under ArviZ 0.23 and 1.x."""

from typing import Any

import arviz as az
import numpy as np
import pandas as pd

from nrd_pyro.predict.mixture import Mixture

# For each variable, its array and the names of its axes. Draws run along a first, unnamed axis.
Labelled = dict[str, tuple[np.ndarray, list[str]]]
_FIXED = ("observed_data", "constant_data")
_OLD = az.__version__.startswith("0.")


def _storable(labels: Any) -> Any:
    """NetCDF holds numbers, text and times with no zone. Any other label becomes its text."""
    index = pd.Index(labels, tupleize_cols=False).to_flat_index()
    is_plain = isinstance(index.dtype, np.dtype) and index.dtype.kind in "biufmM"
    return index.to_numpy() if is_plain else [str(label) for label in index]


def assembled(
    groups: dict[str, Labelled], coords: dict[str, Any], chains: int, network: str = "variational"
) -> Any:
    """The posterior's attribute `network` says whose draws these are."""
    datasets = {}
    for group, variables in sorted(groups.items(), key=lambda pair: pair[0] != "posterior"):
        lead = (1 if group.startswith("prior") else chains, -1)
        variables = {name: pair for name, pair in variables.items() if pair[0].size}
        arrays = {
            name: a if group in _FIXED else a.reshape(*lead, *a.shape[1:])
            for name, (a, _) in variables.items()
        }
        dims = {name: axes for name, (_, axes) in variables.items()}
        used = {
            axis: _storable(coords[axis])
            for axes in dims.values()
            for axis in axes
            if axis in coords
        }
        # ArviZ converts only the groups that it knows.
        known = "posterior" if group == "parameters" else group
        if arrays and _OLD:
            named: dict[str, Any] = {known: arrays}
            datasets[group] = az.from_dict(**named, coords=used, dims=dims)[known]
        elif arrays:
            converted = az.from_dict({known: arrays}, coords=used, dims=dims)
            datasets[group] = converted[known].to_dataset()
    datasets["posterior"].attrs["network"] = network
    if _OLD:
        return az.InferenceData(**datasets)
    import xarray

    return xarray.DataTree.from_dict(datasets)


def by_row(array: np.ndarray, axis: str = "target") -> tuple[np.ndarray, list[str]]:
    if array.shape[-2] == 1:
        return array[..., 0, :], ["row"]
    return np.swapaxes(array, -1, -2), ["row", axis]


def implied(mixture: Mixture, rng: np.random.Generator) -> Labelled:
    name, axis = ("probability", "class") if mixture.targets.classes else ("f", "target")
    return {"y": by_row(mixture.draws(rng)), name: by_row(mixture.means(), axis)}


def row_groups(
    mixture: Mixture,
    values: np.ndarray | None,
    rng: np.random.Generator,
) -> dict[str, Labelled]:
    """What the draws say of some rows, and of their targets if those are given.

    A row's log likelihood is that of one repeat, so that leaving it out leaves out only one.
    """
    groups = {"posterior_predictive": implied(mixture, rng)}
    if values is None:
        return groups
    observed = values.T.astype(int) if mixture.targets.classes else values.T
    logs = mixture.log_likelihoods(values)
    return groups | {
        "log_likelihood": {"y": by_row(logs)},
        "observed_data": {"y": by_row(observed)},
    }
