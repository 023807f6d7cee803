"""From what a user passes to `fit`, to checked rows and the notes that the summary owes them."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from nrd_pyro.predict.fitted import Sample
from nrd_pyro.tables.cells import Codes
from nrd_pyro.tables.errors import TableError, TableWarning, find_column, listed, place
from nrd_pyro.tables.reading import as_list
from nrd_pyro.tables.scaling import without_wild
from nrd_pyro.tables.schema import NO_LEVEL, Schema, check_size, label, labels, numbers
from nrd_pyro.tables.targets import Targets, real_targets

LEAST_ROWS = 3
MOST_OUTPUTS = 50


def _array(values: Any) -> np.ndarray:
    if sparse.issparse(values):
        raise TypeError("Sparse input is not supported: pass a dense array, from X.toarray()")
    if hasattr(values, "detach"):
        values = values.detach().cpu().numpy()
    if np.ma.isMaskedArray(values):
        values = np.where(values.mask, np.nan, values.data)
    array = np.asarray(values)
    if np.iscomplexobj(array):
        raise TableError("Complex data not supported")
    return array


def as_frame(x: Any) -> pd.DataFrame:
    """A DataFrame with distinct text names. An array's columns are x0, x1 and so on."""
    if hasattr(x, "to_pandas") and not isinstance(x, pd.DataFrame):
        x = x.to_pandas()
    if not isinstance(x, pd.DataFrame):
        array = _array(x)
        if array.ndim != 2:
            raise TableError(
                f"X must be rows × columns, but has shape {array.shape}. Reshape your data: "
                "X.reshape(-1, 1) for one input, or X.reshape(1, -1) for one row."
            )
        return pd.DataFrame(array, columns=[f"x{at}" for at in range(array.shape[1])], copy=False)
    frame = x.set_axis([str(name) for name in x.columns], axis=1)
    if not frame.columns.is_unique:
        raise TableError(
            f"Column names are repeated: {listed(frame.columns[frame.columns.duplicated()])}"
        )
    return frame


def target_frame(y: Any, index: pd.Index) -> pd.DataFrame:
    if y is None:
        raise TableError("The fit requires y to be passed, but the target y is None")
    if isinstance(y, pd.Series):
        y = y.to_frame("y" if y.name is None else y.name)
    if not isinstance(y, pd.DataFrame):
        array = _array(y)
        if array.ndim not in (1, 2) or 0 in array.shape[1:]:
            raise TableError(f"y must be rows, or rows × targets, but has shape {array.shape}")
        y = pd.DataFrame(array)
        y.columns = ["y"] if y.shape[1] == 1 else [f"y{at}" for at in y.columns]
    if len(y) != len(index):
        raise TableError(f"X has {len(index):,} rows, but y has {len(y):,}")
    if y.shape[1] > MOST_OUTPUTS:
        raise TableError(f"There are {y.shape[1]:,} targets; the limit is {MOST_OUTPUTS}")
    return as_frame(y).set_axis(index)


def real_values(frame: pd.DataFrame, codes: Codes) -> np.ndarray:
    return np.column_stack([numbers(column, codes) for _, column in frame.items()])


def class_values(
    column: pd.Series, codes: Codes, used: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's class as a code, with NaN for none, and the sorted classes."""
    which, texts = labels(column, codes)
    present = (np.array(texts)[which] != NO_LEVEL) & used
    given = np.asarray(column[present])
    given = (
        np.array(given.tolist())
        if given.dtype == object and not any(isinstance(c, str) for c in given)
        else given
    )
    if given.dtype.kind == "f" and not (np.isfinite(given).all() and (given % 1 == 0).all()):
        raise TableError(
            f"Unknown label type: {column.name!r} is continuous or holds infinity, "
            "so has no classes"
        )
    classes, inverse = np.unique(
        given.astype(str).astype(object) if given.dtype == object else given, return_inverse=True
    )
    if len(classes) == 1:
        raise TableError(f"The target {column.name!r} has only one class, {classes.tolist()[0]!r}")
    if len(classes) > MOST_OUTPUTS:
        raise TableError(
            f"The target {column.name!r} has {len(classes):,} classes; the limit is {MOST_OUTPUTS}"
        )
    values = np.full((len(column), 1), np.nan)
    values[present, 0] = inverse
    return values, classes


def class_codes(targets: pd.DataFrame, classes: np.ndarray) -> np.ndarray:
    """The codes of rows whose classes must all be known."""
    known = {label(name): code for code, name in enumerate(classes.tolist())}
    which, texts = labels(targets.iloc[:, 0], Codes())
    codes = np.array([known.get(text, -1) for text in texts], float)[which]
    if (codes < 0).any():
        at = int(codes.argmin())
        raise TableError(
            f"The class {targets.iloc[at, 0]!r} on {place(targets.index, at)} was not seen in "
            "training"
        )
    return codes[:, None]


def row_weights(sample_weight: Any, index: pd.Index, whole_table: bool = True) -> np.ndarray:
    if sample_weight is None:
        return np.ones(len(index))
    weight = _array(sample_weight).astype(float)
    weight = np.full(len(index), weight) if weight.ndim == 0 else weight
    if weight.shape != (len(index),):
        raise TableError(
            f"sample_weight has shape {weight.shape}, but there are {len(index):,} rows"
        )
    bad = ~(np.isfinite(weight) & (weight >= 0))
    if bad.any():
        at = int(bad.argmax())
        raise TableError(
            f"sample_weight is {weight[at]} on {place(index, at)}; "
            "it must be a finite count of repeats"
        )
    if whole_table and not weight.any():
        raise TableError("Every sample weight is zero")
    if whole_table and weight[weight > 0].mean() < 0.1:
        message = (
            f"Sample weights count repeats, so these stand for only {weight.sum():.3g} rows. "
            "Scale them up."
        )
        warnings.warn(message, TableWarning, stacklevel=2)
    return weight


def _named(chosen: Any, names: list[str]) -> set[str]:
    """Columns given by name or by position."""

    def name(item: Any) -> str:
        by_position = isinstance(item, int | np.integer) and str(item) not in names
        return (
            names[item]
            if by_position and -len(names) <= item < len(names)
            else find_column(item, names)
        )

    return {name(item) for item in as_list(chosen)}


@dataclass(frozen=True)
class Intake:
    """`positions` and `index` say where each row of `sample` stood in the user's table."""

    schema: Schema
    names: tuple[str, ...]
    classes: np.ndarray | None
    sample: Sample
    positions: np.ndarray
    index: pd.Index
    notes: list[str]

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        y: Any,
        sample_weight: Any,
        classify: bool,
        options: dict[str, Any],
    ) -> "Intake":
        if frame.shape[1] == 0:
            raise TableError(
                f"Found 0 feature(s) (shape={frame.shape}) while a minimum of 1 is required."
            )
        check_size(*frame.shape)
        targets, weight = target_frame(y, frame.index), row_weights(sample_weight, frame.index)
        missing, classes = as_list(options["missing"]), None
        if classify:
            values, classes = class_values(targets.iloc[:, 0], Codes(missing), weight > 0)
        else:
            values = real_values(targets, Codes(missing))
        untargeted = np.isnan(values).any(1) & (weight > 0)
        used = ~untargeted & (weight > 0)
        if used.sum() < LEAST_ROWS:
            raise TableError(
                f"Too few rows have a target: n_samples={used.sum()}, and a fit needs {LEAST_ROWS}"
            )
        frame = frame if used.all() else frame[used]
        drop, categorical = (_named(options[name], list(frame)) for name in ("drop", "categorical"))
        schema = Schema.of(frame, drop, categorical, missing)
        sample = Sample(schema.codes(frame), values[used], weight[used], np.ones(used.sum()))
        notes = [
            f"Left out {untargeted.sum():,} of {len(used):,} rows, which have no target."
        ] * int(untargeted.any())
        return cls(
            schema, tuple(targets), classes, sample, np.flatnonzero(used), frame.index, notes
        )

    def targets(self, sample: Sample) -> Targets:
        if self.classes is None:
            return real_targets(self.names, sample.values)
        return Targets(self.names, classes=tuple(map(str, self.classes.tolist())))

    def wild_notes(self) -> list[str]:
        notes = []
        for column, codes in zip(self.schema.columns, self.sample.codes.T, strict=True):
            present = codes[~np.isnan(codes)]
            if column.levels or not len(present):
                continue
            if len(present) < len(codes):
                notes.append(
                    f"{column.name!r} is missing in {len(codes) - len(present):,} of "
                    f"{len(codes):,} rows."
                )
            kept = without_wild(present)
            wild = np.flatnonzero((codes < kept.min()) | (codes > kept.max())).tolist()
            if len(wild):
                cells = listed((f"{codes[at]:.6g} on {place(self.index, at)}" for at in wild), 3)
                notes.append(
                    f"{column.name!r} has wild values, held at the edge of its range: {cells}."
                )
        return notes
