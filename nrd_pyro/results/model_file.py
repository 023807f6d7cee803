"""Model files: a NumPy archive of float arrays and one JSON text. Loading runs no code."""

import io
import json
import os
import zipfile
import zlib
from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch

from nrd_pyro.inference.posterior import Posterior, Score, block_shapes
from nrd_pyro.model.classes import Bernoulli, Categorical
from nrd_pyro.model.network import Network
from nrd_pyro.model.noise import NOISES
from nrd_pyro.model.priors import PRIORS, HyperPrior, Prior
from nrd_pyro.model.structure import Node, Structure, Weight
from nrd_pyro.results.doubt import Doubt
from nrd_pyro.results.fitted import Fitted, Move, Relevance, Sample
from nrd_pyro.results.predictor import Predictor
from nrd_pyro.results.writing import write_atomically
from nrd_pyro.tables.encoding import Coder, Encoder, LevelCoder, NumberCoder
from nrd_pyro.tables.scaling import Bend, Scale
from nrd_pyro.tables.schema import Column, Schema
from nrd_pyro.tables.targets import Targets

FORMAT, VERSION = "nrd_pyro model", 1
_MOST_BYTES = 2**31
_LIKELIHOODS = {**NOISES, "bernoulli": Bernoulli(), "categorical": Categorical()}
Data = dict[str, Any]


class ModelFileError(ValueError):
    """The file is no model, is damaged, or comes from a newer release."""


@dataclass(frozen=True, eq=False)
class RecordedPrior(Prior):
    """What a user's own prior said of one network, kept without its code."""

    label: str = ""
    table: dict[Weight, list[Hashable]] = field(default_factory=dict, repr=False)
    hypers: dict[Hashable, HyperPrior] = field(default_factory=dict, repr=False)

    @property
    def name(self) -> str:
        return self.label

    def factors(self, weight: Weight) -> Sequence[Hashable]:
        if weight not in self.table:
            raise ValueError(
                f"A model file holds no code: set `prior` to your {self.label!r} prior to refit"
            )
        return self.table[weight]

    def hyper_prior(self, key: Hashable) -> HyperPrior:
        return self.hypers[key]


def _prior_data(model: Network) -> Data:
    prior, tying = model.prior, model.tying
    if type(prior) is type(PRIORS.get(prior.name)):
        return {"name": prior.name, "hyper": prior.hyper}
    hypers = torch.stack([tying.hyper_shape, tying.hyper_rate], 1).tolist()
    names = [str(key) for key in tying.keys]
    keys = [
        key if isinstance(key, Node) else name if names.count(name) == 1 else f"{name} ({at})"
        for at, (key, name) in enumerate(zip(tying.keys, names, strict=True))
    ]
    return {"name": prior.name, "keys": keys, "hypers": hypers, "index": tying.index.tolist()}


def _prior(data: Data, structure: Structure) -> Prior:
    if "keys" not in data:
        return type(PRIORS[data["name"]])(HyperPrior(*data["hyper"]))
    keys: list[Hashable] = [key if isinstance(key, str) else Node(*key) for key in data["keys"]]
    groups: list[list[Hashable]] = [
        [keys[at] for at in row if at < len(keys)] for row in data["index"]
    ]
    hypers = {key: HyperPrior(*pair) for key, pair in zip(keys, data["hypers"], strict=True)}
    return RecordedPrior(
        label=data["name"], table=dict(zip(structure.weights, groups, strict=True)), hypers=hypers
    )


def _member_data(member: Posterior) -> Data:
    structure = member.structure
    return {
        "structure": structure.__getstate__() | {"cut": sorted(structure.cut)},
        "prior": _prior_data(member.model),
        "likelihood": member.model.likelihood.name,
        "family": member.family,
        "mean": member.mean.numpy(),
        "roots": [root.numpy() for root in member.roots],
        "shape": member.shape.numpy(),
        "rate": member.rate.numpy(),
        "noise": {name: value.numpy() for name, value in member.noise.items()},
    }


def _member(data: Data) -> Posterior:
    cut = frozenset(Weight(Node(*a), Node(*b), column) for a, b, column in data["structure"]["cut"])
    structure = Structure(**_tuples(data["structure"], cut=cut))
    roots = tuple(map(torch.from_numpy, data["roots"]))
    if [root.shape[:2] for root in roots] != block_shapes(structure, data["family"]):
        raise ValueError("the weights do not fit the network")
    model = Network(structure, _prior(data["prior"], structure), _LIKELIHOODS[data["likelihood"]])
    mean, shape, rate = (torch.from_numpy(data[name]) for name in ("mean", "shape", "rate"))
    noise = {name: torch.from_numpy(value) for name, value in data["noise"].items()}
    return Posterior(model, data["family"], mean, roots, shape, rate, noise)


def _tuples(data: Data, **replaced: Any) -> Data:
    """A dataclass's fields, with JSON's lists as tuples again."""
    return {name: tuple(v) if isinstance(v, list) else v for name, v in data.items()} | replaced


def _scale(data: Data) -> Scale:
    return Scale(data["centre"], data["spread"], data["bend"] and Bend(*data["bend"]))


def _coder(data: Data) -> Coder:
    return (
        NumberCoder(**_tuples(data, scale=_scale(data["scale"])))
        if "scale" in data
        else LevelCoder(**_tuples(data))
    )


def _fitted_data(fitted: Fitted) -> Data:
    predictor = fitted.predictor
    plain = (
        "start",
        "score",
        "bound",
        "relevance",
        "moves",
        "sample",
        "rows",
        "notes",
        "discounted",
        "stopped_early",
    )
    return {name: getattr(fitted, name) for name in plain} | {
        "schema": asdict(fitted.schema),
        "coders": [asdict(coder) for coder in predictor.encoder.coders],
        "targets": asdict(predictor.targets),
        "members": [_member_data(member) for member in predictor.members],
        "extrapolate": predictor.extrapolate,
        "doubt": predictor.doubt and asdict(predictor.doubt),
    }


def _fitted(data: Data) -> Fitted:
    columns = tuple(Column(**_tuples(column)) for column in data["schema"]["columns"])
    scales = tuple(map(_scale, data["targets"]["scales"]))
    targets = Targets(**_tuples(data["targets"], scales=scales))
    encoder, members = (
        Encoder(tuple(map(_coder, data["coders"]))),
        tuple(map(_member, data["members"])),
    )
    return Fitted(
        schema=Schema(**_tuples(data["schema"], columns=columns)),
        predictor=Predictor(
            encoder, targets, members, data["extrapolate"], data["doubt"] and Doubt(**data["doubt"])
        ),
        start=data["start"],
        score=Score(*data["score"]),
        bound=Score(*data["bound"]),
        relevance=tuple(Relevance(*row) for row in data["relevance"]),
        moves=tuple(Move(*row) for row in data["moves"]),
        sample=Sample(*data["sample"]),
        rows=data["rows"],
        notes=tuple(data["notes"]),
        discounted=tuple(data["discounted"]),
        stopped_early=data["stopped_early"],
    )


def write(path: str | os.PathLike[str], fitted: Fitted, estimator: Data) -> None:
    arrays: dict[str, Any] = {}

    def set_apart(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            return str(value)
        arrays[f"array_{len(arrays)}"] = value.astype(float, order="K")
        return {"__array__": len(arrays) - 1}

    whole = {
        "format": FORMAT,
        "version": VERSION,
        "estimator": estimator,
        "fitted": _fitted_data(fitted),
    }
    text, buffer = json.dumps(whole, default=set_apart), io.BytesIO()
    np.savez_compressed(buffer, model=np.frombuffer(text.encode(), np.uint8), **arrays)
    write_atomically(path, buffer.getvalue())


def read(path: str | os.PathLike[str]) -> tuple[Fitted, Data]:
    with open(path, "rb") as file:
        try:
            if sum(entry.file_size for entry in zipfile.ZipFile(file).infolist()) > _MOST_BYTES:
                raise ValueError("it unpacks to over 2 GB")
            file.seek(0)
            archive = np.load(file, allow_pickle=False)

            def joined(data: Data) -> object:
                is_array = isinstance(data.get("__array__"), int)
                return archive[f"array_{data['__array__']}"] if is_array else data

            whole = json.loads(archive["model"].tobytes(), object_hook=joined)
            if whole["format"] != FORMAT:
                raise ValueError("it has another format")
            if whole["version"] <= VERSION:
                fitted = _fitted(whole["fitted"])
                if not np.isfinite(fitted.predictor.expected(fitted.sample.codes[:2])).all():
                    raise ValueError("its numbers are not finite")
                return fitted, whole["estimator"]
        except (
            zipfile.BadZipFile,
            zlib.error,
            OSError,
            EOFError,
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            RuntimeError,
        ) as error:
            raise ModelFileError(f"{path} is not a model file, or is damaged ({error})") from error
    raise ModelFileError(
        f"{path} has format version {whole['version']}, "
        f"which is newer than this release's {VERSION}. Upgrade nrd_pyro."
    )
