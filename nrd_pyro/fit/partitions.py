"""Dask arrays and DataFrames: the search sees a sample, and the chains stream all the rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import dask
import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nrd_pyro.fit.class_weights import class_weighted
from nrd_pyro.fit.intake import Intake, class_codes, real_values
from nrd_pyro.fit.views import SAMPLE_ROWS, Everything, View
from nrd_pyro.nrd.sweep.rows import Batch, Rows, Sums, add_up
from nrd_pyro.predict.sample import Sample, chosen_rows
from nrd_pyro.tables.cells import Codes
from nrd_pyro.tables.errors import TableError, as_list
from nrd_pyro.tables.frames import as_frame, target_frame
from nrd_pyro.tables.row_facts import event_seen, given_values, row_weights
from nrd_pyro.tables.schema import NO_LEVEL, labels
from nrd_pyro.wide.sampling.chains import Pages

# The chains see a page of about so many rows at a time, drawn from every partition.
_PAGE_ROWS = 2**17

_PAIRING_ADVICE = "Their rows cannot be paired safely: join them by a key, and take both from that."

Part = tuple[pd.DataFrame, pd.DataFrame, np.ndarray, np.ndarray]


def _map(function: Callable[[Batch], Batch], batches: list[Batch]) -> list[Batch]:
    return [function(batch) for batch in batches]


def _sum(function: Callable[[Batch], Sums], batches: list[Batch]) -> Sums:
    return add_up(map(function, batches))


@dataclass(frozen=True)
class PartitionedRows(Rows):
    """Each of `batches` is a delayed list of batches. Dask remakes those of a lost worker."""

    def _tasks(self, apply: Callable[..., Any], function: object) -> list[Any]:
        shared = dask.delayed(function, traverse=False)
        return [dask.delayed(apply)(shared, part) for part in self.batches]

    def map(self, function: Callable[[Batch], Batch]) -> Rows:
        return replace(self, batches=list(dask.persist(*self._tasks(_map, function))))

    def sum(self, function: Callable[[Batch], Sums]) -> Sums:
        return add_up(dask.compute(*self._tasks(_sum, function)))


def _array_pieces(values: Any, like: Any, name: str) -> list[Any]:
    if np.isnan(values.chunks[0]).any():
        raise TableError(
            f"{name} is a Dask array of unknown lengths, so its rows cannot be paired safely. "
            "Pass Dask DataFrames."
        )
    if len(values) != len(like):
        raise TableError(f"X has {len(like):,} rows, but {name} has {len(values):,}")
    values = values.rechunk({0: like.chunks[0]} | ({1: -1} if values.ndim > 1 else {}))
    return list(np.ravel(values.to_delayed()))


def _apart(joined: pd.DataFrame, layout: dict[str, Any]) -> dict[str, Any]:
    added = {key for columns in layout.values() for key in columns}
    others = {
        name: joined[list(columns)].rename(columns=columns) for name, columns in layout.items()
    }
    extras = {name: part if name == "y" else part.iloc[:, 0] for name, part in others.items()}
    return extras | {"X": joined.drop(columns=list(added))}


def _is_cut_from(x: Any, values: Any) -> bool:
    """Whether both come, partition by partition, from one frame.

    Only then does Dask assign one to the other with no step that aligns them.
    """
    column = values[values.columns[0]] if values.ndim > 1 else values
    is_plain = type(x.assign(__probe=column).expr).__name__ == "Assign"
    return bool(values.npartitions == x.npartitions and is_plain)


def _by_place(x: pd.DataFrame, *columns: pd.Series, names: list[str]) -> pd.DataFrame:
    """As pandas data are paired. The same labels in another order leave that in doubt."""
    for column in columns:
        is_reordered = not column.index.equals(x.index) and column.index.isin(x.index).all()
        if len(column) != len(x) or is_reordered:
            raise TableError(f"X and {column.name!r} differ in their index. {_PAIRING_ADVICE}")
    return x.assign(**{name: column.array for name, column in zip(names, columns, strict=True)})


def _by_label(**parts: Any) -> dict[str, Any]:
    index = parts["X"].index
    for name, part in parts.items():
        if not part.index.is_unique or len(part) != len(index) or not part.index.isin(index).all():
            raise TableError(
                f"{name} and X do not have the same distinct labels. {_PAIRING_ADVICE}"
            )
    return {name: part.loc[index] for name, part in parts.items()}


def _pieces_by_label(given: dict[str, Any]) -> list[Any]:
    """Collections with no common source pair only by an index that is known, shared and unique."""
    x = given["X"]
    for name, values in list(given.items())[1:]:
        if not x.known_divisions or values.divisions != x.divisions:
            raise TableError(f"X and {name} do not come from one Dask frame. {_PAIRING_ADVICE}")
    partitions = zip(*(values.to_delayed() for values in given.values()), strict=True)
    return [dask.delayed(_by_label)(**dict(zip(given, parts, strict=True))) for parts in partitions]


def _pieces(given: dict[str, Any]) -> list[Any]:
    """For each partition, a delayed dictionary of X, y and so on.

    Dask optimises each collection alone, and may shuffle each in its own way. So frames are
    joined before they are cut up.
    """
    x = given["X"]
    for name, values in given.items():
        if not dask.is_dask_collection(values) or hasattr(values, "chunks") != hasattr(x, "chunks"):
            raise TableError(f"X is a Dask collection, so {name} must be one of the same kind")
    if hasattr(x, "chunks"):
        each = zip(*(_array_pieces(values, x, name) for name, values in given.items()), strict=True)
        return [dask.delayed(dict)(**dict(zip(given, piece, strict=True))) for piece in each]
    if not all(_is_cut_from(x, values) for values in given.values()):
        return _pieces_by_label(given)
    layout = dict[str, Any]()
    added = dict[str, Any]()
    for name, values in list(given.items())[1:]:
        columns = (
            {c: values[c] for c in values.columns}
            if values.ndim > 1
            else {values.name or name: values}
        )
        layout[name] = {f"__{name} {at}": column for at, column in enumerate(columns)}
        added |= dict(zip(layout[name], columns.values(), strict=True))
    joined = x.map_partitions(_by_place, *added.values(), names=list(added), enforce_metadata=False)
    return [dask.delayed(_apart)(part, layout) for part in joined.to_delayed()]


def _usable(piece: dict[str, Any], classify: bool, codes: Codes) -> tuple[Part, int]:
    """The rows that have a target, and the number of those that have none."""
    frame = as_frame(piece["X"])
    targets = target_frame(piece["y"], frame.index)
    weight = row_weights(piece.get("sample_weight"), frame.index, whole_table=False)
    if classify:
        which, texts = labels(targets.iloc[:, 0], codes)
        absent = np.array(texts)[which] == NO_LEVEL
    else:
        absent = np.isnan(real_values(targets, codes)).any(1)
    used = ~absent & (weight > 0)
    seen = event_seen(piece.get("censored", 0), frame.index, used)
    return (frame[used], targets[used], weight[used], seen), int(absent.sum())


def _counts(usable: tuple[Part, int]) -> tuple[int, float, float, int]:
    (_, _, weight, _), absent = usable
    return len(weight), float(weight.sum()), float(weight @ weight), absent


def _take(usable: tuple[Part, int], rows: np.ndarray) -> Part:
    frame, targets, weight, seen = usable[0]
    return frame.iloc[rows], targets.iloc[rows], weight[rows], seen[rows]


def _sample(usable: tuple[Part, int], intake: Intake, factor: float) -> Sample:
    frame, targets, weight, seen = usable[0]
    schema = intake.schema
    codes = Codes(schema.missing)
    classes = intake.classes
    values = real_values(targets, codes) if classes is None else class_codes(targets, classes)
    given = given_values(frame, intake.role, intake.given, codes) if intake.given else seen
    return class_weighted(
        Sample(schema.codes(frame), values, factor * weight, given), intake.class_factors
    )


def _total_weight(sample: Sample) -> float:
    return float(sample.weight.sum())


def _page(tensors: tuple[Tensor, ...], partition: int, number: int, count: int) -> list[Tensor]:
    """One of `count` random parts of a partition. Those of one round share out its rows."""
    order = np.random.default_rng([partition, number // count]).permutation(len(tensors[0]))
    return [tensor[order[number % count :: count]] for tensor in tensors]


def take_in(
    x: Any, y: Any, weight: Any, censored: Any, classify: bool, options: dict[str, Any]
) -> tuple[Intake, Everything | None]:
    given = {"X": x, "y": y, "sample_weight": weight, "censored": censored}
    pieces = _pieces({n: v for n, v in given.items() if v is not None})
    codes = Codes(as_list(options["missing"]))
    parts = [dask.delayed(_usable)(piece, classify, codes) for piece in pieces]
    counts = dask.compute(*map(dask.delayed(_counts), parts))
    sizes, totals, squares, absent = zip(*counts, strict=True)
    starts = np.cumsum([0, *sizes])
    chosen = chosen_rows(sum(sizes), SAMPLE_ROWS)
    rows = np.split(chosen, np.searchsorted(chosen, starts[1:-1]))
    taken = [
        dask.delayed(_take)(*each)
        for each in zip(parts, map(np.subtract, rows, starts), strict=True)
    ]
    frames, targets, weights, seen = zip(*dask.compute(*taken), strict=True)
    frame = pd.concat(frames).set_axis(chosen)
    censored = None if censored is None else 1 - np.concatenate(seen)
    intake = Intake.of(
        frame, pd.concat(targets), np.concatenate(weights), censored, classify, options
    )
    intake = replace(intake, positions=chosen)
    if sum(absent):
        intake.notes.append(f"Left out {sum(absent):,} rows, which have no target.")
    if sum(sizes) <= SAMPLE_ROWS:
        return intake, None
    intake.notes.append(f"Notes on columns and rows come from a sample of {SAMPLE_ROWS:,} rows.")
    factor = intake.weight_factor
    if options["weight_kind"] == "survey":
        factor = sum(totals) / sum(squares)
    bare = replace(
        intake, sample=intake.sample.take(slice(0)), positions=chosen[:0], index=frame.index[:0]
    )
    shared = dask.delayed(bare, traverse=False)
    samples = [
        dask.delayed(_sample)(p, shared, factor)
        for p, size in zip(parts, sizes, strict=True)
        if size
    ]

    count = sum(dask.compute(*(dask.delayed(_total_weight)(sample) for sample in samples)))

    def all_rows(view: View) -> Rows:
        encode = dask.delayed(view.batches)
        return PartitionedRows(list(dask.persist(*map(encode, samples))), sum(sizes), count)

    def log_jacobian(view: View) -> float:
        return float(sum(dask.compute(*map(dask.delayed(view.log_jacobian), samples))))

    def pages(view: View, device: str) -> Pages:
        encoded = dask.persist(*map(dask.delayed(view.tensors), samples))
        page_count = -(-sum(sizes) // _PAGE_ROWS)

        def page(number: int) -> tuple[Tensor, Tensor, Tensor]:
            tasks = (
                dask.delayed(_page)(part, at, number, page_count) for at, part in enumerate(encoded)
            )
            x, y, weight = (
                torch.cat(p).to(device) for p in zip(*dask.compute(*tasks), strict=True)
            )
            return x, y, weight

        return page

    return intake, Everything(sum(sizes), all_rows, pages, log_jacobian)
