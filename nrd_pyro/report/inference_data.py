"""Labelled arrays as ArviZ data, under ArviZ 0.23 and 1.x."""

from typing import Any

import arviz as az
import numpy as np

# For each variable, its array and the names of its axes. Draws run along a first, unnamed axis.
Labelled = dict[str, tuple[np.ndarray, list[str]]]
_FIXED = ("observed_data", "constant_data")
_OLD = az.__version__.startswith("0.")


def assembled(groups: dict[str, Labelled], coords: dict[str, Any], chains: int) -> Any:
    datasets = {}
    for group, variables in groups.items():
        lead = (1 if group.startswith("prior") else chains, -1)
        variables = {name: pair for name, pair in variables.items() if pair[0].size}
        arrays = {
            name: a if group in _FIXED else a.reshape(*lead, *a.shape[1:])
            for name, (a, _) in variables.items()
        }
        dims = {name: axes for name, (_, axes) in variables.items()}
        used = {axis: coords[axis] for axes in dims.values() for axis in axes if axis in coords}
        if arrays and _OLD:
            named: dict[str, Any] = {group: arrays}
            datasets[group] = az.from_dict(**named, coords=used, dims=dims)[group]
        elif arrays:
            found = az.from_dict({group: arrays}, coords=used, dims=dims)
            datasets[group] = found[group].to_dataset()
    if _OLD:
        return az.InferenceData(**datasets)
    import xarray

    return xarray.DataTree.from_dict(datasets)
