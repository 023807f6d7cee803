"""Draws as labelled ArviZ data, under ArviZ 0.23 and 1.x."""

from typing import Any

import arviz as az
import numpy as np
import torch

from nrd_pyro.inference.nuts import run_chain
from nrd_pyro.results.draws import Draws, predictive, variational_draws
from nrd_pyro.results.fitted import Fitted, Sample
from nrd_pyro.tables.encoding import LevelCoder

Labelled = dict[str, tuple[np.ndarray, list[str]]]


def column_labels(fitted: Fitted, inputs: tuple[int, ...]) -> list[str]:
    labels = []
    for id in inputs:
        column, coder = fitted.schema.columns[id], fitted.predictor.encoder.coders[id]
        if isinstance(coder, LevelCoder):
            labels += [f"{column.name}={column.levels[level]}" for level in coder.shown]
        else:
            labels += [column.name, f"{column.name} is missing"][: coder.width]
    return labels


def _unknowns(fitted: Fitted, draws: Draws) -> tuple[Labelled, dict[str, list[Any]]]:
    structure, targets, keys = (
        fitted.best.structure,
        fitted.predictor.targets,
        fitted.best.model.tying.keys,
    )
    hidden, output, spread = (layer.numpy() for layer in structure.split(draws.weights))
    nodes, precisions = len(structure.hidden), draws.precisions.numpy()
    kinds = [getattr(key, "kind", None) for key in keys]
    of_inputs, of_nodes = (
        [at for at, k in enumerate(kinds) if k == kind] for kind in ("input", "hidden")
    )
    others = [at for at in range(len(keys)) if at not in of_inputs + of_nodes]
    variables: Labelled = {
        "input_weight": (hidden[..., :-1], ["hidden", "feature"]),
        "hidden_bias": (hidden[..., -1], ["hidden"]),
        "output_weight": (output[..., :nodes], ["output", "hidden"]),
        "skip_weight": (output[..., nodes:-1], ["output", "feature"]),
        "output_bias": (output[..., -1], ["output"]),
        "spread_weight": (spread, ["output", "spread_feature"]),
        "input_precision": (precisions[:, of_inputs], ["input"]),
        "hidden_precision": (precisions[:, of_nodes], ["hidden_node"]),
        "precision": (precisions[:, others], ["factor"]),
        "noise_precision": (draws.noise_precision.numpy(), ["output"]),
    }
    if targets.scales and not any(scale.bend for scale in targets.scales):
        spreads = np.array([scale.spread for scale in targets.scales])
        variables["noise_sd"] = (spreads * draws.noise_precision.rsqrt().numpy(), ["output"])
    coords: dict[str, list[Any]] = {
        "hidden": list(range(1, nodes + 1)),
        "hidden_node": [structure.hidden.index(keys[at].id) + 1 for at in of_nodes],  # type: ignore[attr-defined]
        "feature": column_labels(fitted, structure.inputs),
        "spread_feature": column_labels(fitted, structure.spread),
        "input": [fitted.names[keys[at].id] for at in of_inputs],  # type: ignore[attr-defined]
        "factor": [str(keys[at]) for at in others],
        "output": list(targets.classes[-targets.outputs :] or targets.names),
    }
    return {name: pair for name, pair in variables.items() if pair[0].size}, coords


def _assembled(
    fitted: Fitted,
    sample: Sample,
    draws: Draws,
    implied: list[np.ndarray],
    chains: int,
    stats: Labelled,
) -> Any:
    targets, (function, new, density) = fitted.predictor.targets, implied
    unknowns, coords = _unknowns(fitted, draws)
    coords |= {
        "table_input": fitted.names,
        "target": list(targets.names),
        "class": list(targets.classes),
    }
    several = len(targets.names) > 1

    def by_row(array: np.ndarray, axis: str, keep: bool) -> tuple[np.ndarray, list[str]]:
        return (np.swapaxes(array, -1, -2), ["row", axis]) if keep else (array[..., 0, :], ["row"])

    mean = (
        {"probability": by_row(function, "class", True)}
        if targets.classes
        else {"f": by_row(function, "target", several)}
    )
    observed = sample.values.T.astype(int) if targets.classes else sample.values.T
    drawn: dict[str, Labelled] = {
        "posterior": unknowns,
        "posterior_predictive": {"y": by_row(new, "target", several)} | mean,
        "log_likelihood": {"y": (density * sample.weight, ["row"])},
        "sample_stats": stats,
    }
    fixed: dict[str, Labelled] = {
        "observed_data": {"y": by_row(observed, "target", several)},
        "constant_data": {"x": (sample.codes, ["row", "table_input"])},
    }
    datasets = {}
    for group, variables in (drawn | fixed).items():
        lead = (chains, -1) if group in drawn else None
        arrays = {
            name: a.reshape(*lead, *a.shape[1:]) if lead else a
            for name, (a, _) in variables.items()
        }
        dims = {name: axes for name, (_, axes) in variables.items()}
        used = {axis: coords[axis] for axes in dims.values() for axis in axes if axis in coords}
        if arrays:
            datasets[group] = _group(group, arrays, used, dims)
    if int(az.__version__.split(".")[0]) < 1:
        return az.InferenceData(**datasets)
    import xarray

    return xarray.DataTree.from_dict(datasets)


def _group(
    group: str, arrays: dict[str, np.ndarray], coords: dict[str, Any], dims: dict[str, list[str]]
) -> Any:
    """One group at a time, since "y" has other axes in the log likelihood than elsewhere."""
    if int(az.__version__.split(".")[0]) < 1:
        groups: dict[str, Any] = {group: arrays}
        return az.from_dict(**groups, coords=coords, dims=dims)[group]
    return az.from_dict({group: arrays}, coords=coords, dims=dims)[group].to_dataset()


def from_guide(fitted: Fitted, sample: Sample, count: int, rng: np.random.Generator) -> Any:
    """The posterior is the best network's. Predictions take the members in turn."""
    predictor, members = fitted.predictor, fitted.predictor.members
    own = variational_draws(fitted.best, count, rng)
    parts = []
    voters = predictor.voters[:count]
    turns = [np.arange(at, count, len(voters)) for at in range(len(voters))]
    for number, turn in zip(voters, turns, strict=True):
        member = members[number]
        draws = (
            variational_draws(member, len(turn), rng)
            if number
            else Draws._make(p[turn] for p in own)
        )
        parts.append(
            predictive(
                predictor, number, draws, member.family == "joint", sample.codes, sample.values, rng
            )
        )
    order = np.argsort(np.concatenate(turns))
    return _assembled(
        fitted,
        sample,
        own,
        [np.concatenate(each)[order] for each in zip(*parts, strict=True)],
        1,
        {},
    )


def from_nuts(
    fitted: Fitted, sample: Sample, count: int, warmup: int, chains: int, rng: np.random.Generator
) -> Any:
    predictor, best = fitted.predictor.only(0), fitted.best
    arrays = (
        predictor.encoder.for_training(sample.codes).T,
        predictor.targets.for_training(sample.values).T,
    )
    data = tuple(
        torch.tensor(array)
        for array in (*arrays, *[sample.weight][: int((sample.weight != 1).any())])
    )
    runs = [run_chain(best, data, count, warmup, int(rng.integers(2**31))) for _ in range(chains)]
    nothing = best.mean.new_zeros(count, 0)
    draws = Draws._make(
        torch.cat([sites.get(name, nothing) for sites, _ in runs]) for name in Draws._fields
    )
    implied = predictive(predictor, 0, draws, False, sample.codes, sample.values, rng)
    diverging = torch.cat([diverged for _, diverged in runs]).numpy()
    return _assembled(fitted, sample, draws, list(implied), chains, {"diverging": (diverging, [])})
