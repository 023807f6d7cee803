"""A fitted table as data, and back. The names spelt out here are format 5."""

from dataclasses import asdict
from functools import singledispatch
from typing import Any

import numpy as np
import torch

from nrd_pyro.core.gamma import HyperPrior
from nrd_pyro.core.graph import Node, Weight
from nrd_pyro.core.score import Score
from nrd_pyro.likelihoods import BUILT_IN, Likelihood
from nrd_pyro.nrd.model import Network
from nrd_pyro.nrd.posterior import Posterior, block_shapes
from nrd_pyro.predict.component import Component, Weighted
from nrd_pyro.predict.fitted import Budget, Fitted, NodeRecord, Note, Relevance, Student
from nrd_pyro.predict.law import Lawful
from nrd_pyro.predict.linear import LinearModel
from nrd_pyro.predict.mixture import Skew
from nrd_pyro.predict.networks import Sampled, Variational
from nrd_pyro.predict.predictor import Predictor
from nrd_pyro.predict.process import Process
from nrd_pyro.predict.sample import Sample
from nrd_pyro.predict.unusual import Correlations, Neighbourhood
from nrd_pyro.search.trials import Move
from nrd_pyro.storage.capped import Capped, Caps, with_caps
from nrd_pyro.storage.format1.committee import Committee
from nrd_pyro.storage.laws import law_data, law_from
from nrd_pyro.storage.model_file import Data, ModelFileError
from nrd_pyro.storage.priors import prior_data, prior_from
from nrd_pyro.tables.encoding import Coder, Encoder, LevelCoder, NumberCoder
from nrd_pyro.tables.readings import Reading
from nrd_pyro.tables.scaling import Bend, Scale
from nrd_pyro.tables.schema import Column, Schema
from nrd_pyro.tables.targets import Targets
from nrd_pyro.wide.draws import Draws
from nrd_pyro.wide.network import WideStructure, network_of
from nrd_pyro.wide.process.covariance import Inputs
from nrd_pyro.wide.process.functions import ProcessFit
from nrd_pyro.wide.sigmoids import Sigmoid

_SHARP = 1e9
# The fields that are saved as they are. Renaming one in its class needs a migration.
_FIELDS: dict[type, tuple[str, ...]] = {
    WideStructure: ("widths", "inputs", "hidden", "outputs", "skip", "spread")
    + ("direct", "linear", "deep", "curved_noise", "curves", "ramps", "deeper"),
    Scale: ("centre", "spread"),
    ProcessFit: ("x", "y", "weight", "points"),
    NumberCoder: ("low", "high", "median", "share_missing"),
    LevelCoder: ("shown", "shares", "gain", "grouping", "cumulative"),
    Column: ("name", "levels", "dated", "salt", "ordered", "spellings"),
    Schema: ("names", "aside", "missing", "file_columns", "file_name"),
    Targets: ("names", "classes", "given", "given_scale"),
    Neighbourhood: ("slopes", "anchors", "radius", "anchors_are_rows"),
    Fitted: ("start", "rows", "discounted", "stopped_early", "labels", "survey", "extra_error")
    + ("class_factors", "subject_ids"),
}


def _plain(value: Any, **more: Any) -> Data:
    return {name: getattr(value, name) for name in _FIELDS[type(value)]} | more


def frozen(value: Any) -> Any:
    return tuple(map(frozen, value)) if isinstance(value, list) else value


def _built(kind: type, data: Data, **more: Any) -> Any:
    return kind(**{name: frozen(data[name]) for name in _FIELDS[kind]}, **more)


def likelihood_data(likelihood: Likelihood) -> Data:
    built_in = type(likelihood) in BUILT_IN.values()
    return {"class": type(likelihood).__name__, "given": asdict(likelihood) if built_in else None}


def likelihood_from(data: Data, users_likelihood: Likelihood | None) -> Likelihood:
    if data["given"] is not None:
        given = data["given"].items()
        return BUILT_IN[data["class"]](
            **{n: HyperPrior(*v) if n == "hyper" else frozen(v) for n, v in given}
        )
    if type(users_likelihood).__name__ != data["class"] or users_likelihood is None:
        raise ModelFileError(
            "A model file holds no code: open this one "
            f"with load(path, likelihood={data['class']}())"
        )
    return users_likelihood


def _network_data(model: Network) -> Data:
    structure = WideStructure.of(model.structure)
    return {
        "structure": _plain(
            structure, cut=sorted(structure.cut), steps=structure.sigmoids, signs=structure.signs
        ),
        "prior": prior_data(model.prior, model.tying),
        "likelihood": likelihood_data(model.likelihood),
    }


def _network(data: Data, users_likelihood: Likelihood | None) -> Network:
    cut = frozenset(Weight(Node(*a), Node(*b), column) for a, b, column in data["structure"]["cut"])
    sigmoids = tuple(Sigmoid(*each) for each in data["structure"]["steps"])
    signs = tuple(data["structure"].get("signs", ()))
    structure = _built(WideStructure, data["structure"], cut=cut, sigmoids=sigmoids, signs=signs)
    prior = prior_from(data["prior"], structure.weights)
    return network_of(structure, prior, likelihood_from(data["likelihood"], users_likelihood))


def _arrays(tensors: dict[str, torch.Tensor]) -> Data:
    return {name: tensor.numpy() for name, tensor in tensors.items()}


def _tensors(arrays: Data) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def _posterior_data(posterior: Posterior) -> Data:
    return _arrays({name: getattr(posterior, name) for name in ("mean", "shape", "rate")}) | {
        "network": _network_data(posterior.model),
        "family": posterior.family,
        "roots": [root.numpy() for root in posterior.roots],
        "noise": _arrays(posterior.noise),
    }


def _posterior(data: Data, users_likelihood: Likelihood | None) -> Posterior:
    model = _network(data["network"], users_likelihood)
    roots = tuple(map(torch.from_numpy, data["roots"]))
    if [root.shape[:2] for root in roots] != block_shapes(model.structure, data["family"]):
        raise ValueError("the weights do not fit the network")
    mean, shape, rate = (torch.from_numpy(data[name]) for name in ("mean", "shape", "rate"))
    # Before format 3 a likelihood's parameter was a point, which is a very sharp Gamma.
    usual = model.likelihood.expectations.initial(mean.new_ones(model.structure.outputs))
    sharp = {name: torch.full_like(value, _SHARP) for name, value in usual.items()}
    return Posterior(
        model, data["family"], mean, roots, shape, rate, sharp | _tensors(data["noise"])
    )


@singledispatch
def _component_data(network: Component, best: Posterior) -> Data:
    raise TypeError(f"A {type(network).__name__} cannot be saved.")


@_component_data.register
def _(network: Sampled, best: Posterior) -> Data:
    draws = network.draws
    named = {name: getattr(draws, name) for name in ("weights", "precisions", "diverging")}
    return _arrays(named) | {
        "network": _network_data(network.model),
        "latents": _arrays(draws.latents),
        "chains": draws.chains,
    }


@_component_data.register
def _(network: Variational, best: Posterior) -> Data:
    separate = None if network.posterior is best else _posterior_data(network.posterior)
    return {"posterior": separate, "points": network.points}


@_component_data.register
def _(network: Process, best: Posterior) -> Data:
    return _plain(network.fit, inputs=network.fit.inputs)


@_component_data.register
def _(network: Lawful, best: Posterior) -> Data:
    return law_data(network.law) | {"target_range": network.target_range}


def _component(
    data: Data,
    best: Posterior,
    encoder: Encoder,
    targets: Targets,
    users_likelihood: Likelihood | None,
) -> Component:
    if data["kind"] == Lawful.name:
        target_range = data["target_range"] and tuple(data["target_range"])
        return Lawful(law_from(data), encoder, targets.scales[0], target_range)
    if data["kind"] == Process.name:
        return Process(_built(ProcessFit, data, inputs=Inputs(*data["inputs"])))
    if data["kind"] == Variational.name:
        posterior = _posterior(data["posterior"], users_likelihood) if data["posterior"] else best
        return Variational(posterior, data["points"])
    named = _tensors({name: data[name] for name in ("weights", "precisions", "diverging")})
    draws = Draws(latents=_tensors(data["latents"]), chains=data["chains"], **named)  # type: ignore[arg-type]
    return Sampled(_network(data["network"], users_likelihood), draws)


def _skew(data: list[np.ndarray] | None) -> Skew | None:
    return Skew(*data) if data else None


def _scale_data(scale: Scale) -> Data:
    return _plain(scale, bend=scale.bend)


def _scale(data: Data) -> Scale:
    scale: Scale = _built(Scale, data, bend=data["bend"] and Bend(*data["bend"]))
    return scale


def _coder_data(coder: Coder) -> Data:
    return (
        _plain(coder)
        if isinstance(coder, LevelCoder)
        else _plain(coder, scale=_scale_data(coder.scale))
    )


def _coder(data: Data) -> Any:
    return (
        _built(NumberCoder, data, scale=_scale(data["scale"]))
        if "scale" in data
        else _built(LevelCoder, {"cumulative": 0} | data)
    )


def _linear_data(model: LinearModel) -> Data:
    coders = [_coder_data(coder) for coder in model.encoder.coders]
    return {"kind": model.kind, "coders": coders, "slopes": model.slopes, "noise": model.noise}


def _linear(data: Data) -> LinearModel:
    encoder = Encoder(tuple(map(_coder, data["coders"])))
    return LinearModel(data["kind"], encoder, data["slopes"], data["noise"])


def _predictor_data(predictor: Predictor, best: Posterior) -> Data:
    targets = predictor.targets
    near = predictor.neighbourhood
    return {
        "coders": [_coder_data(coder) for coder in predictor.encoder.coders],
        "targets": {name: getattr(targets, name) for name in _FIELDS[Targets]}
        | {"scales": list(map(_scale_data, targets.scales))},
        "components": [
            _component_data(component, best) | {"kind": component.name, "share": share}
            for share, component in predictor.components
        ],
        "extrapolate": predictor.extrapolate,
        "neighbourhood": near and _plain(near, correlations=near.correlations),
        "skew": predictor.skew,
        "keeps_mean": predictor.keeps_mean,
        "power": predictor.power,
        "caps": predictor.caps if isinstance(predictor, Capped) else None,
        "by_committee": isinstance(predictor, Committee),
    }


def _neighbourhood(data: Data) -> Any:
    correlations = data["correlations"] and Correlations(*data["correlations"])
    return _built(Neighbourhood, data, correlations=correlations)


def _predictor(
    data: Data, committee: tuple[Posterior, ...], users_likelihood: Likelihood | None
) -> Predictor:
    encoder = Encoder(tuple(map(_coder, data["coders"])))
    targets = _built(Targets, data["targets"], scales=tuple(map(_scale, data["targets"]["scales"])))
    predictor = Predictor(
        encoder=encoder,
        targets=targets,
        components=tuple(
            Weighted(
                each["share"], _component(each, committee[0], encoder, targets, users_likelihood)
            )
            for each in data["components"]
        ),
        extrapolate=data["extrapolate"],
        neighbourhood=data["neighbourhood"] and _neighbourhood(data["neighbourhood"]),
        skew=_skew(data["skew"]),
        keeps_mean=data["keeps_mean"],
        power=data["power"],
    )
    if not data["caps"]:
        return predictor
    capped = with_caps(predictor, Caps(*frozen(data["caps"])))
    return Committee(**vars(capped), members=committee) if data["by_committee"] else capped


def fitted_data(fitted: Fitted) -> Data:
    schema = fitted.schema
    return _plain(
        fitted,
        **_predictor_data(fitted.predictor, fitted.best),
        schema=_plain(
            schema,
            columns=[_plain(column, reading=column.reading) for column in schema.columns],
            others=schema.others,
        ),
        committee=[_posterior_data(member) for member in fitted.committee],
        small_skew=fitted.small_skew,
        score=fitted.score,
        bound=fitted.bound,
        relevance=fitted.relevance,
        moves=fitted.moves,
        notes=fitted.notes,
        sample=fitted.sample,
        stand_ins=fitted.synthetic,
        linear=fitted.linear and _linear_data(fitted.linear),
        snapshot=fitted.snapshot,
        budget=fitted.budget,
        searched=fitted.searched and _posterior_data(fitted.searched),
        path=[
            [_posterior_data(each.posterior), each.extra_error, each.skew] for each in fitted.path
        ],
        first_nodes=fitted.first_nodes,
        laws=list(map(law_data, fitted.laws)),
        law=fitted.law and fitted.laws.index(fitted.law),
    )


def fitted_from(data: Data, users_likelihood: Likelihood | None) -> Fitted:
    committee = tuple(_posterior(member, users_likelihood) for member in data["committee"])
    columns = tuple(
        _built(Column, column, reading=Reading(*column["reading"]))
        for column in data["schema"]["columns"]
    )
    laws = tuple(map(law_from, data["laws"]))
    fitted: Fitted = _built(
        Fitted,
        data,
        schema=_built(
            Schema,
            data["schema"],
            columns=columns,
            others={n: Reading(*r) for n, r in data["schema"]["others"].items()},
        ),
        predictor=_predictor(data, committee, users_likelihood),
        small_skew=_skew(data["small_skew"]),
        committee=committee,
        score=data["score"] and Score(*data["score"]),
        bound=data["bound"] and Score(*data["bound"]),
        relevance=tuple(Relevance(*row) for row in data["relevance"]),
        moves=tuple(Move(*row) for row in data["moves"]),
        notes=tuple(Note(*pair) for pair in data["notes"]),
        sample=Sample(*data["sample"]),
        synthetic=data["stand_ins"] and Sample(*data["stand_ins"]),
        linear=data["linear"] and _linear(data["linear"]),
        snapshot=data["snapshot"],
        searched=data["searched"] and _posterior(data["searched"], users_likelihood),
        path=tuple(
            Student(_posterior(each, users_likelihood), extra, _skew(skew))
            for each, extra, skew in data["path"]
        ),
        first_nodes=tuple(NodeRecord(*record) for record in data["first_nodes"]),
        laws=laws,
        law=None if data["law"] is None else laws[data["law"]],
        budget=data["budget"] and Budget(*data["budget"]),
    )
    all_missing = np.array([[-1 if column.levels else np.nan for column in columns]], float)
    if not np.isfinite(fitted.predictor.mixture(all_missing).mean()).all():
        raise ValueError("its numbers are not finite")
    return fitted
