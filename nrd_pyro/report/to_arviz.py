"""A table's network as ArviZ data. Every group comes from the same draws."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch

from nrd_pyro.core.graph import Node
from nrd_pyro.core.isolation import seeded
from nrd_pyro.core.precisions import Precisions
from nrd_pyro.predict.draws import Draws
from nrd_pyro.predict.mixture import RealMixture
from nrd_pyro.report.inference_data import Labelled, assembled, implied, row_groups
from nrd_pyro.tables.encoding import LevelCoder
from nrd_pyro.tabular.network.model import Network
from nrd_pyro.tabular.prediction.fitted import Fitted, Sample
from nrd_pyro.tabular.prediction.predictor import Predictor
from nrd_pyro.tabular.sampling.nuts import run_chain
from nrd_pyro.tabular.views import View


def column_labels(fitted: Fitted, inputs: tuple[int, ...]) -> list[str]:
    labels = []
    for id in inputs:
        column, coder = fitted.schema.columns[id], fitted.predictor.encoder.coders[id]
        if isinstance(coder, LevelCoder):
            levels = [*column.levels, "(new)"]
            labels += [f"{column.name}={levels[level]}" for level in coder.shown]
        else:
            labels += [column.name, f"{column.name} is missing"][: coder.width]
    return labels


def _unknowns(fitted: Fitted, model: Network, draws: Draws) -> tuple[Labelled, dict[str, Any]]:
    structure, keys, weights = model.structure, model.tying.keys, draws.weights.double()
    hidden, output, spread = (layer.numpy() for layer in structure.split(weights))
    deep, from_deep, curved, steps = (layer.numpy() for layer in structure.split_deep(weights))
    nodes, precisions = len(structure.hidden), draws.precisions.numpy()
    of_inputs, of_nodes = (
        {at: key.id for at, key in enumerate(keys) if isinstance(key, Node) and key.kind == kind}
        for kind in ("input", "hidden")
    )
    others = [at for at in range(len(keys)) if at not in of_inputs and at not in of_nodes]
    skipping = "feature" if structure.skipping == structure.fed else "skip_feature"
    variables: Labelled = {
        "input_weight": (hidden[..., :-1], ["hidden", "feature"]),
        "hidden_bias": (hidden[..., -1], ["hidden"]),
        "output_weight": (output[..., :nodes], ["output", "hidden"]),
        "skip_weight": (output[..., nodes:-1], ["output", skipping]),
        "output_bias": (output[..., -1], ["output"]),
        "spread_weight": (spread, ["output", "spread_feature"]),
        "hidden_spread_weight": (curved, ["output", "hidden"]),
        "deep_weight": (deep[..., :-1], ["deep", "hidden"]),
        "deep_bias": (deep[..., -1], ["deep"]),
        "deep_output_weight": (from_deep, ["output", "deep"]),
        "step_weight": (steps, ["output", "step"]),
        "input_precision": (precisions[:, list(of_inputs)], ["input"]),
        "hidden_precision": (precisions[:, list(of_nodes)], ["hidden_node"]),
        "precision": (precisions[:, others], ["factor"]),
    }
    for name, value in draws.latents.items():
        axis = "output" if value.shape[1] == structure.outputs else f"{name}_index"
        variables[name] = value.numpy(), [axis]
    return variables, {
        "hidden": list(range(1, nodes + 1)),
        "hidden_node": [structure.hidden.index(id) + 1 for id in of_nodes.values()],
        "feature": column_labels(fitted, structure.fed),
        "skip_feature": column_labels(fitted, structure.skipping),
        "spread_feature": column_labels(fitted, structure.spread),
        "step": [
            f"{fitted.names[step.input]} at {step.centre:+.7g} sd" for step in structure.steps
        ],
        "input": [fitted.names[id] for id in of_inputs.values()],
        "factor": [str(keys[at]) for at in others],
        "output": fitted.predictor.targets.output_names(structure.outputs),
    }


def _prior_draws(model: Network, count: int, rng: np.random.Generator) -> Draws:
    parameters = model.likelihood.parameters(model.structure.outputs).items()
    with seeded(int(rng.integers(2**62))):
        precisions = Precisions(model.tying).sample((count,))
        weights = dist.Normal(0, model.tying.product(precisions).rsqrt()).sample()
        latents = {
            name: dist.Gamma(*precisions.new_tensor(p.prior)).sample((count, p.size)).clamp(1e-10)
            for name, p in parameters
        }
    return Draws(weights, precisions, latents, torch.zeros(count, dtype=torch.bool))


def exported(
    fitted: Fitted,
    predictor: Predictor,
    draws: Draws,
    sample: Sample,
    labels: Sequence[Any],
    rng: np.random.Generator,
    with_prior: bool = False,
) -> Any:
    targets, model = predictor.targets, predictor.network.model
    mixture = predictor.drawn(draws, sample.codes, sample.given)
    unknowns, coords = _unknowns(fitted, model, draws)
    if isinstance(mixture, RealMixture) and not any(scale.bend for scale in targets.scales):
        spreads = np.array([scale.spread for scale in targets.scales])
        unknowns["noise_sd"] = spreads * np.sqrt(np.median(mixture.noise, 2)), ["output"]
    groups: dict[str, Any] = row_groups(mixture, sample.values, rng, sample.weight) | {
        "posterior": unknowns,
        "sample_stats": {"diverging": (draws.diverging.numpy(), [])},
        "constant_data": {"x": (sample.codes, ["row", "table_input"])},
    }
    if with_prior:
        before = _prior_draws(model, len(draws.weights), rng)
        groups["prior"] = _unknowns(fitted, model, before)[0]
        groups["prior_predictive"] = implied(
            predictor.drawn(before, sample.codes, sample.given), rng
        )
    coords |= {"table_input": fitted.names, "target": list(targets.names)}
    coords |= {"class": list(targets.classes)}
    # ArviZ cannot select by labels that repeat, nor store tuples.
    if len(set(labels)) == len(labels):
        coords["row"] = [str(label) if isinstance(label, tuple) else label for label in labels]
    return assembled(groups, coords, draws.chains)


def nuts_draws(
    fitted: Fitted, sample: Sample, count: int, warmup: int, chains: int, rng: np.random.Generator
) -> Draws:
    best, predictor = fitted.best, fitted.predictor
    view = View(predictor.encoder, predictor.targets, best.model.likelihood)
    data = view.tensors(sample)[: 2 if (sample.weight == 1).all() else 3]
    runs = [run_chain(best, data, count, warmup, int(rng.integers(2**31))) for _ in range(chains)]
    sites = {name: torch.cat([each[name] for each, _ in runs]) for name in runs[0][0]}
    fixed = view.likelihood.latents(best.noise).items()
    latents = {name: sites.get(name, value.expand(count * chains, -1)) for name, value in fixed}
    diverging = torch.cat([diverged for _, diverged in runs])
    return Draws(sites["weights"], sites["precisions"], latents, diverging, chains)
