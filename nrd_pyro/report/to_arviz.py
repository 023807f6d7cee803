"""A table's network as ArviZ data. Every group comes from the same draws."""

from collections.abc import Sequence
from functools import singledispatch
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch

from nrd_pyro.core.graph import Node
from nrd_pyro.core.isolation import seeded
from nrd_pyro.fit.process import with_longer_chains
from nrd_pyro.fit.views import View
from nrd_pyro.nrd.model import Network
from nrd_pyro.nrd.precisions import Precisions
from nrd_pyro.predict.component import Component
from nrd_pyro.predict.fitted import Fitted
from nrd_pyro.predict.law import LawDraws, Lawful
from nrd_pyro.predict.networks import FiniteNetwork, GuideDraws, WeightDraws
from nrd_pyro.predict.predictor import Predictor
from nrd_pyro.predict.process import Process, gaussian_parts
from nrd_pyro.predict.real import RealMixture
from nrd_pyro.predict.sample import Sample
from nrd_pyro.report.constants import constants_of
from nrd_pyro.report.inference_data import Labelled, assembled, implied, row_groups
from nrd_pyro.tables.encoding import LevelCoder
from nrd_pyro.wide.draws import Draws
from nrd_pyro.wide.network import WideStructure
from nrd_pyro.wide.process.covariance import Scales, noise_variance
from nrd_pyro.wide.process.functions import FUNCTIONS_EACH, ProcessFit, prior_draws
from nrd_pyro.wide.process.inference import SCHEDULE
from nrd_pyro.wide.sampling.nuts import run_chain


def column_labels(fitted: Fitted, inputs: tuple[int, ...]) -> list[str]:
    labels = []
    for id in inputs:
        column = fitted.schema.columns[id]
        coder = fitted.predictor.encoder.coders[id]
        if isinstance(coder, LevelCoder):
            levels = [*column.levels, "(new)"]
            for at, level in enumerate(coder.shown):
                labels.append(f"{column.name}{'>' * (at < coder.cumulative)}={levels[level]}")
        else:
            labels += [column.name, f"{column.name} is missing"][: coder.width]
    return labels


def labelled_unknowns(
    fitted: Fitted, model: Network, draws: Draws
) -> tuple[Labelled, dict[str, Any]]:
    structure = WideStructure.of(model.structure)
    keys = model.tying.keys
    weights = draws.weights.double()
    hidden, output, spread = (layer.numpy() for layer in structure.split(weights))
    matrices = {name: matrix.numpy() for name, matrix in structure.matrices(weights).items()}
    deep = matrices["deep"]
    nodes = len(structure.hidden)
    precisions = draws.precisions.numpy()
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
        "hidden_spread_weight": (matrices["curved noise"], ["output", "hidden"]),
        "deep_weight": (deep[..., :-1], ["deep", "hidden"]),
        "deep_bias": (deep[..., -1], ["deep"]),
        "deep_output_weight": (matrices["deep output"], ["output", "deep"]),
        "step_weight": (matrices["step output"], ["output", "step"]),
        "input_precision": (precisions[:, list(of_inputs)], ["input"]),
        "hidden_precision": (precisions[:, list(of_nodes)], ["hidden_node"]),
        "precision": (precisions[:, others], ["factor"]),
    }
    if structure.curved:
        along = [matrices[f"curve {number}"][:, 0] for number in range(len(structure.curved))]
        variables["curve_weight"] = matrices["curved hidden"], ["hidden", "curve"]
        variables["curve_step_weight"] = np.hstack(along), ["curve_step"]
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
            f"{fitted.names[each.input]} at {each.centre:+.7g} sd" for each in structure.sigmoids
        ],
        "curve": [
            f"{fitted.names[id]} {at % structure.curves + 1}"
            for at, id in enumerate(structure.curved)
        ],
        "input": [fitted.names[id] for id in of_inputs.values()],
        "factor": [str(keys[at]) for at in others],
        "output": fitted.predictor.targets.output_names(structure.outputs),
    }


def draws_from_the_prior(model: Network, count: int, rng: np.random.Generator) -> Draws:
    parameters = model.likelihood.parameters(model.structure.outputs).items()
    with seeded(int(rng.integers(2**62))):
        precisions = Precisions(model.tying).sample((count,))
        weights = dist.Normal(0, model.tying.product(precisions).rsqrt()).sample()
        latents = {
            name: dist.Gamma(*precisions.new_tensor(p.prior)).sample((count, p.size)).clamp(1e-10)
            for name, p in parameters
        }
    return Draws(weights, precisions, latents, torch.zeros(count, dtype=torch.bool))


def table_coords(fitted: Fitted, labels: Sequence[Any]) -> dict[str, Any]:
    targets = fitted.predictor.targets
    coords = {
        "table_input": fitted.names,
        "target": list(targets.names),
        "class": list(targets.classes),
    }
    # ArviZ cannot select by labels that repeat.
    if len(set(labels)) == len(labels):
        coords["row"] = list(labels)
    return coords


def constant_data(sample: Sample) -> Labelled:
    weights: Labelled = {} if (sample.weight == 1).all() else {"weight": (sample.weight, ["row"])}
    return {"x": (sample.codes, ["row", "table_input"])} | weights


def _process_groups(
    fitted: Fitted,
    process: ProcessFit,
    scales: Scales,
    f: np.ndarray,
    sample: Sample,
    rng: np.random.Generator,
) -> dict[str, Labelled]:
    """For draws of the scales, each with its function's values at the rows."""
    noise = noise_variance(scales)[:, None]
    unknowns: Labelled = {
        "input_precision": (scales.input_precision @ process.inputs.tied.T, ["input"]),
        "bend": (scales.bend, ["bent"]),
        "output_precision": (scales.output_precision, ["node_kind"]),
        "curve_precision": (scales.curve_precision[:, 0], []),
        "noise_precision": (1 / noise, ["output"]),
    }
    if not (scale := fitted.predictor.targets.scales[0]).bend:
        unknowns["noise_sd"] = scale.spread * np.sqrt(noise), ["output"]
    mixture = fitted.predictor.of_parts(gaussian_parts(f, np.zeros_like(noise), noise[:, 0]))
    return row_groups(mixture, sample.values, rng) | {"posterior": unknowns}


@singledispatch
def exported_component(
    network: Component,
    fitted: Fitted,
    count: int,
    sample: Sample,
    labels: Sequence[Any],
    rng: np.random.Generator,
    with_prior: bool,
) -> Any:
    raise TypeError(f"A {type(network).__name__} has no draws for ArviZ.")


@exported_component.register
def _(
    network: FiniteNetwork,
    fitted: Fitted,
    count: int,
    sample: Sample,
    labels: Sequence[Any],
    rng: np.random.Generator,
    with_prior: bool,
) -> Any:
    """One component of the fit's predictor, by up to `count` draws."""
    functions = network.functions(count, rng)
    predictor = fitted.predictor
    return exported(fitted, predictor, functions, network.name, sample, labels, rng, with_prior)


@exported_component.register
def _(
    network: Process,
    fitted: Fitted,
    count: int,
    sample: Sample,
    labels: Sequence[Any],
    rng: np.random.Generator,
    with_prior: bool,
) -> Any:
    """Each draw of the precisions has one function."""
    process = with_longer_chains(network.fit, count, rng)
    numbers = FUNCTIONS_EACH * np.arange(len(process.points))
    scales = process.scales
    x = fitted.predictor.encoded(sample.codes)
    groups: dict[str, Any] = _process_groups(
        fitted, process, scales, process.functions(numbers, x), sample, rng
    )
    groups["constant_data"] = constant_data(sample)
    groups["sample_stats"] = {"diverging": (np.zeros(len(numbers), bool), [])}
    if with_prior:
        before = _process_groups(
            fitted, process, *prior_draws(process.inputs, x, len(numbers), rng), sample, rng
        )
        groups |= {"prior": before["posterior"], "prior_predictive": before["posterior_predictive"]}
    bent = process.inputs.members.T @ process.inputs.bending
    coords = {
        "input": fitted.names,
        "bent": [fitted.names[id] for id in bent.argmax(0)],
        "node_kind": ["gaussian", "matern", "curve"],
        "output": list(fitted.predictor.targets.names),
    }
    return assembled(groups, coords | table_coords(fitted, labels), SCHEDULE.chains, "process")


@exported_component.register
def _(
    network: Lawful,
    fitted: Fitted,
    count: int,
    sample: Sample,
    labels: Sequence[Any],
    rng: np.random.Generator,
    with_prior: bool,
) -> Any:
    """Independent draws of a law's constants, each with its function's values at the rows."""
    if with_prior:
        raise ValueError("Draws from a law's prior overflow, so it has no prior groups")
    law = network.law
    weights = law.draws(count, rng)
    functions = LawDraws(network, np.linalg.solve(law.root, (weights - law.mean).T).T)
    parts = functions.parts(fitted.predictor.encoder.encode(sample.codes).T)
    constants = constants_of(fitted.with_law(law), weights)
    groups: dict[str, Any] = row_groups(fitted.predictor.of_parts(parts), sample.values, rng) | {
        "posterior": {"constant": (constants.draws, ["constant_name"])},
        "constant_data": constant_data(sample),
    }
    return assembled(
        groups, table_coords(fitted, labels) | {"constant_name": constants.names}, 1, "law"
    )


def exported(
    fitted: Fitted,
    predictor: Predictor,
    functions: WeightDraws,
    name: str,
    sample: Sample,
    labels: Sequence[Any],
    rng: np.random.Generator,
    with_prior: bool = False,
) -> Any:
    targets = predictor.targets
    model = functions.model
    draws = functions.draws
    x = predictor.encoded(sample.codes)
    mixture = predictor.of_parts(functions.parts(x), sample.given)
    unknowns, coords = labelled_unknowns(fitted, model, draws)
    if isinstance(mixture, RealMixture) and not any(scale.bend for scale in targets.scales):
        spreads = np.array([scale.spread for scale in targets.scales])
        unknowns["noise_sd"] = spreads * np.sqrt(np.median(mixture.noise, 1)), ["output"]
    groups: dict[str, Any] = row_groups(mixture, sample.values, rng) | {
        "posterior": unknowns,
        "sample_stats": {"diverging": (draws.diverging.numpy(), [])},
        "constant_data": constant_data(sample),
    }
    if predictor.leader.name == "variational" and not fitted.law and model is fitted.best.model:
        constants = constants_of(fitted, draws.weights.numpy())
        unknowns["constant"] = constants.draws, ["constant_name"]
        coords["constant_name"] = constants.names
    if with_prior:
        before = draws_from_the_prior(model, len(draws.weights), rng)
        groups["prior"] = labelled_unknowns(fitted, model, before)[0]
        parts = functions.with_draws(before).parts(x)
        groups["prior_predictive"] = implied(predictor.of_parts(parts, sample.given), rng)
    return assembled(groups, coords | table_coords(fitted, labels), draws.chains, name)


def nuts_draws(
    fitted: Fitted, sample: Sample, count: int, warmup: int, chains: int, rng: np.random.Generator
) -> WeightDraws:
    best = fitted.best
    predictor = fitted.predictor
    view = View(predictor.encoder, predictor.targets, best.model.likelihood)
    data = view.tensors(sample)[: 2 if (sample.weight == 1).all() else 3]
    runs = [run_chain(best, data, count, warmup, int(rng.integers(2**31))) for _ in range(chains)]
    sites = {name: torch.cat([each[name] for each, _ in runs]) for name in runs[0][0]}
    fixed = view.likelihood.expectations.latents(best.noise).items()
    latents = {name: sites.get(name, value.expand(count * chains, -1)) for name, value in fixed}
    diverging = torch.cat([diverged for _, diverged in runs])
    return GuideDraws(
        best, Draws(sites["weights"], sites["precisions"], latents, diverging, chains)
    )
