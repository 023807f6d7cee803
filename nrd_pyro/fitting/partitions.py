"""Dask arrays and DataFrames: the search sees a sample, and the last fit sums over partitions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import dask
import numpy as np
import pandas as pd

from nrd_pyro.networks.shallow.rows import Batch, Rows, Sums, add_up
from nrd_pyro.predict.fitted import Sample, chosen_rows
from nrd_pyro.tables.cells import Codes
from nrd_pyro.tables.errors import TableError
from nrd_pyro.tables.reading import as_list
from nrd_pyro.tables.schema import NO_LEVEL, Schema, labels
from nrd_pyro.fitting.intake import (
    Intake,
    as_frame,
    class_codes,
    real_values,
    row_weights,
    target_frame,
)
from nrd_pyro.fitting.views import SAMPLE_ROWS, Everything, View

Part = tuple[pd.DataFrame, pd.DataFrame, np.ndarray]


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


def _pieces(values: Any, like: Any, name: str) -> list[Any]:
    if not dask.is_dask_collection(values):
        raise TableError(
            f"X is a Dask collection, so {name} must be one too, with the same partitions"
        )
    if hasattr(values, "chunks"):
        known = hasattr(like, "chunks") and not np.isnan([*like.chunks[0], *values.chunks[0]]).any()
        if known and len(values) != len(like):
            raise TableError(f"X has {len(like):,} rows, but {name} has {len(values):,}")
        values = values.rechunk(
            ({0: like.chunks[0]} if known else {}) | ({1: -1} if values.ndim > 1 else {})
        )
    return list(np.ravel(values.to_delayed()) if hasattr(values, "chunks") else values.to_delayed())


def _usable(x: Any, y: Any, weight: Any, classify: bool, codes: Codes) -> tuple[Part, int]:
    """The rows that have a target, and the number of those that have none."""
    frame = as_frame(x)
    targets = target_frame(y, frame.index)
    weight = row_weights(weight, frame.index, whole_table=False)
    if classify:
        which, texts = labels(targets.iloc[:, 0], codes)
        absent = np.array(texts)[which] == NO_LEVEL
    else:
        absent = np.isnan(real_values(targets, codes)).any(1)
    used = ~absent & (weight > 0)
    return (frame[used], targets[used], weight[used]), int(absent.sum())


def _counts(usable: tuple[Part, int]) -> tuple[int, float, int]:
    (_, _, weight), absent = usable
    return len(weight), float(weight.sum()), absent


def _take(usable: tuple[Part, int], rows: np.ndarray) -> Part:
    frame, targets, weight = usable[0]
    return frame.iloc[rows], targets.iloc[rows], weight[rows]


def _sample(usable: tuple[Part, int], schema: Schema, classes: np.ndarray | None) -> Sample:
    frame, targets, weight = usable[0]
    values = (
        real_values(targets, Codes(schema.missing))
        if classes is None
        else class_codes(targets, classes)
    )
    return Sample(schema.codes(frame), values, weight, np.ones(len(weight)))


def take_in(
    x: Any, y: Any, weight: Any, classify: bool, options: dict[str, Any]
) -> tuple[Intake, Everything | None]:
    xs, ys = _pieces(x, x, "X"), _pieces(y, x, "y")
    weights = [None] * len(xs) if weight is None else _pieces(weight, x, "sample_weight")
    if not len(xs) == len(ys) == len(weights):
        raise TableError("X, y and sample_weight must have the same partitions")
    codes = Codes(as_list(options["missing"]))
    parts = [
        dask.delayed(_usable)(*piece, classify, codes)
        for piece in zip(xs, ys, weights, strict=True)
    ]
    sizes, totals, absent = zip(*dask.compute(*map(dask.delayed(_counts), parts)), strict=True)
    starts, chosen = np.cumsum([0, *sizes]), chosen_rows(sum(sizes), SAMPLE_ROWS)
    rows = np.split(chosen, np.searchsorted(chosen, starts[1:-1]))
    taken = [
        dask.delayed(_take)(*each)
        for each in zip(parts, map(np.subtract, rows, starts), strict=True)
    ]
    frames, targets, sampled_weights = zip(*dask.compute(*taken), strict=True)
    frame = pd.concat(frames).set_axis(chosen)
    intake = Intake.of(
        frame, pd.concat(targets), np.concatenate(sampled_weights), classify, options
    )
    intake = replace(intake, positions=chosen)
    if sum(absent):
        intake.notes.append(f"Left out {sum(absent):,} rows, which have no target.")
    if sum(sizes) <= SAMPLE_ROWS:
        return intake, None
    intake.notes.append(f"Notes on columns and rows come from a sample of {SAMPLE_ROWS:,} rows.")
    schema, classes = (
        dask.delayed(value, traverse=False) for value in (intake.schema, intake.classes)
    )
    samples = [
        dask.delayed(_sample)(p, schema, classes)
        for p, size in zip(parts, sizes, strict=True)
        if size
    ]

    def all_rows(view: View) -> Rows:
        encode = dask.delayed(view.batches)
        return PartitionedRows(list(dask.persist(*map(encode, samples))), sum(sizes), sum(totals))

    def log_jacobian(view: View) -> float:
        return float(sum(dask.compute(*map(dask.delayed(view.log_jacobian), samples))))

    return intake, Everything(all_rows, log_jacobian)
