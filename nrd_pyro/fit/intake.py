"""From what a user passes to `fit`, to checked rows and the notes that the summary owes them."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from nrd_pyro.fit.class_weights import class_factors, class_weighted
from nrd_pyro.fit.monotone import signs_of
from nrd_pyro.predict.fitted import Note
from nrd_pyro.predict.sample import Sample
from nrd_pyro.tables.cells import Codes
from nrd_pyro.tables.columns import code_notices
from nrd_pyro.tables.encoding import Encoder, NumberCoder
from nrd_pyro.tables.errors import TableError, TableWarning, as_list, find_column, listed, place
from nrd_pyro.tables.frames import MOST_OUTPUTS, target_frame
from nrd_pyro.tables.readings import Reading, readings_of
from nrd_pyro.tables.repeats import MANY_COPIES, apparent_grouping, copies_notice, repeat_notice
from nrd_pyro.tables.row_facts import (
    event_name_notice,
    event_seen,
    evidence_factors,
    given_values,
    row_weights,
)
from nrd_pyro.tables.scaling import without_outliers
from nrd_pyro.tables.schema import NO_LEVEL, Schema, check_size, label, labels, numbers, twins

LEAST_ROWS = 3
ANONYMOUS_CODE_NOTE = "A column has a value that looks like a code for a missing one."
# With more groups than this share of the rows, a group's level and the noise cannot be told apart.
_MOSTLY_ALONE = 0.9
# Rows × encoded columns, which are held in memory as 8 GB.
_MOST_CELLS = 10**9
_NOTED_ROWS = 5000
_UNNAMED = (
    " Meanwhile no file or report names them, and the formula is for an average one. Declare the "
    "column categorical (--categorical) to have them listed."
)


def real_values(frame: pd.DataFrame, codes: Codes, known: Mapping[str, Reading] = {}) -> np.ndarray:
    return np.column_stack(
        [numbers(cells, codes, known.get(name)) for name, cells in frame.items()]
    )


def _class_cells(column: pd.Series) -> np.ndarray:
    """Intervals, dates and durations stay as they are. Any other objects become numbers or text."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return column.to_numpy()
    cells = column.astype(object).to_numpy()
    kind = types.infer_dtype(cells)
    if kind in ("interval", "datetime", "timedelta", "date"):
        return cells
    if kind in ("integer", "floating", "mixed-integer-float", "boolean"):
        return np.array(cells.tolist())
    return cells.astype(str).astype(object)


def has_class(column: pd.Series, codes: Codes) -> np.ndarray:
    which, texts = labels(column, codes, isinstance(column.dtype, pd.CategoricalDtype))
    return np.asarray(np.array(texts)[which] != NO_LEVEL)


def class_values(
    column: pd.Series, codes: Codes, used: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's class as a code, with NaN for none, and the sorted classes."""
    present = has_class(column, codes) & used
    given = _class_cells(column[present])
    if given.dtype.kind == "f" and not (np.isfinite(given).all() and (given % 1 == 0).all()):
        raise TableError(
            f"Unknown label type: {column.name!r} is continuous or holds infinity, "
            "so has no classes"
        )
    classes, inverse = np.unique(given, return_inverse=True)
    if len(classes) == 1:
        raise TableError(f"The target {column.name!r} has only one class, {classes.tolist()[0]!r}")
    if len(classes) > MOST_OUTPUTS:
        raise TableError(
            f"The target {column.name!r} has {len(classes):,} classes; the limit is {MOST_OUTPUTS}"
        )
    if classes.dtype == object and (pair := twins(map(str, classes))):
        message = (
            f"The target {column.name!r} has both {pair[0]!r} "
            f"and {pair[1]!r}, which count as two classes."
        )
        warnings.warn(message, TableWarning, stacklevel=4)
    values = np.full((len(column), 1), np.nan)
    values[present, 0] = inverse
    return values, classes


def class_codes(targets: pd.DataFrame, classes: np.ndarray) -> np.ndarray:
    """The codes of rows whose classes must all be known."""
    known = {
        spelt(name): code for spelt in (label, str) for code, name in enumerate(classes.tolist())
    }
    which, distinct = pd.factorize(targets.iloc[:, 0])
    codes = np.array([*(known.get(str(c), known.get(label(c), -1)) for c in distinct), -1], float)[
        which
    ]
    if (codes < 0).any():
        at = int(codes.argmin())
        raise TableError(
            f"The class {targets.iloc[at, 0]!r} on {place(targets.index, at)} was not seen in "
            "training"
        )
    return codes[:, None]


def _ranks(column: pd.Series, classes: np.ndarray) -> tuple[int, ...] | None:
    """Each class's place in the order that the column declares."""
    if not (isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered):
        return None
    order = class_codes(column.cat.remove_unused_categories().cat.categories.to_frame(), classes)
    return tuple(np.argsort(order[:, 0]).tolist())


def _named(chosen: Any, names: list[str]) -> set[str]:
    """Columns given by name, by position, or by a mask."""
    items = as_list(chosen)
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        if len(items) != len(names):
            raise TableError(f"A mask of {len(items)} cannot choose among {len(names)} columns")
        return set(compress(names, items))

    def name(item: Any) -> str:
        by_position = isinstance(item, int | np.integer) and str(item) not in names
        return (
            names[item]
            if by_position and -len(names) <= item < len(names)
            else find_column(item, names)
        )

    return {name(item) for item in items}


@dataclass(frozen=True)
class Intake:
    """`positions` and `index` say where each row of `sample` stood in the user's table.

    `role` is what the sample's given values are: exposure, trials or censored. `given` is their
    column. `groups` and `keep` hold inputs' numbers.
    """

    schema: Schema
    names: tuple[str, ...]
    classes: np.ndarray | None
    ranks: tuple[int, ...] | None
    sample: Sample
    positions: np.ndarray
    index: pd.Index
    notes: list[str]
    role: str | None
    given: str | None
    groups: tuple[int, ...]
    keep: tuple[int, ...]
    # What has multiplied the rows' weights on average, and each class's.
    weight_factor: float = 1.0
    class_factors: np.ndarray | None = None
    subjects: tuple[int, ...] = ()  # categories that look like groups, but were not called so
    signs: tuple[int, ...] = ()  # of each input, if any may only raise or lower the prediction

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        y: Any,
        sample_weight: Any,
        censored: Any,
        classify: bool,
        options: dict[str, Any],
    ) -> "Intake":
        if frame.shape[1] == 0:
            raise TableError(
                f"Found 0 feature(s) (shape={frame.shape}) while a minimum of 1 is required."
            )
        check_size(*frame.shape)
        targets = target_frame(y, frame.index)
        weight = row_weights(sample_weight, frame.index)
        missing = as_list(options["missing"])
        classes = None
        ranks = None
        if classify:
            values, classes = class_values(targets.iloc[:, 0], Codes(missing), weight > 0)
            ranks = _ranks(targets.iloc[~np.isnan(values[:, 0]), 0], classes)
            if ranks and options["likelihood"] == "ordinal":
                values = np.append(ranks, np.nan)[np.nan_to_num(values, nan=-1).astype(int)]
                classes = classes[np.argsort(ranks)]
                ranks = tuple(sorted(ranks))
        else:
            values = real_values(targets, Codes(missing), readings_of(frame))
        untargeted = np.isnan(values).any(1) & (weight > 0)
        used = ~untargeted & (weight > 0)
        if used.sum() < LEAST_ROWS:
            raise TableError(
                f"Too few rows have a target: n_samples={used.sum()}, and a fit needs {LEAST_ROWS}"
            )
        seen = None if censored is None else event_seen(censored, frame.index, used)
        if seen is not None and not seen.any():
            raise TableError("Every time is censored, so the rows say nothing of when events come")
        if notice := event_name_notice(censored):
            warnings.warn(notice, TableWarning, stacklevel=5)
        frame = frame if used.all() else frame[used]
        kinds = ("drop", "categorical", "groups", "keep", "exposure", "trials")
        named = {kind: _named(options.get(kind), list(frame)) for kind in kinds}
        roles = [(role, name) for role in ("exposure", "trials") for name in named[role]]
        if len(roles) + (seen is not None) > 1:
            raise ValueError("Give only one column of exposure, trials and censored")
        role, column = roles[0] if roles else ("censored" if seen is not None else None, None)
        given = given_values(frame, role, column, Codes(missing)) if column else seen
        aside = dict.fromkeys(named["drop"], "dropped on request") | {
            n: f"the {r}" for r, n in roles
        }
        for name in sorted(named["groups"]):
            if frame[name].nunique() > _MOSTLY_ALONE * len(frame):
                aside[name] = "groups of one row, which cannot be told from noise"
                named["groups"].remove(name)
        schema = Schema.of(frame, aside, named["categorical"] | named["groups"], missing)
        if len(frame) * sum(len(column.levels) or 1 for column in schema.columns) > _MOST_CELLS:
            raise TableError(f"Rows × columns, with one for each level, exceed {_MOST_CELLS:,}")
        codes = schema.codes(frame)
        factors = evidence_factors(codes, values[used], weight[used], options["weight_kind"])
        given = np.ones(len(frame)) if given is None else given
        sample = Sample(codes, values[used], factors * weight[used], given)
        by_class = class_factors(sample, classes, options.get("class_weight"))
        sample = class_weighted(sample, by_class)
        notes = (
            [f"Left out {untargeted.sum():,} of {len(used):,} rows, which have no target."]
            if untargeted.any()
            else []
        )
        groups, keep = (schema.ids(named[kind], kind) for kind in ("groups", "keep"))
        intake = cls(
            schema,
            tuple(targets),
            classes,
            ranks,
            sample,
            np.flatnonzero(used),
            frame.index,
            notes,
            role,
            column,
            groups,
            keep,
            float(np.average(factors, weights=weight[used])),
            by_class,
            signs=signs_of(options.get("monotonic_cst"), frame, schema, named["groups"]),
        )
        total = weight[used].sum()
        copied = total * (1 - intake.weight_factor) if options["weight_kind"] is None else 0.0
        intake = intake._noting_repeats(round(copied), round(total))
        return intake._noting_groups(frame, named["categorical"])

    def _noting(self, notice: str) -> "Intake":
        """For what would mislead most, which is a warning too."""
        warnings.warn(notice, TableWarning, stacklevel=6)
        return replace(self, notes=[*self.notes, notice])

    def _noting_repeats(self, copied: int, rows: int) -> "Intake":
        if copied >= MANY_COPIES * rows > 0:
            return self._noting(copies_notice(copied, rows))
        if copied:
            return replace(self, notes=[*self.notes, copies_notice(copied, rows)])
        sample = self.sample.take(slice(_NOTED_ROWS))
        notice = repeat_notice(np.column_stack([sample.codes, sample.values]))
        return self._noting(notice) if notice else self

    def _noting_groups(self, frame: pd.DataFrame, categories: set[str]) -> "Intake":
        """A column that was declared one of the `categories` keeps its labels."""
        dropped = [name for name in frame if "request" in self.schema.aside.get(name, "")]
        rows = frame.iloc[:_NOTED_ROWS].drop(columns=dropped)
        # Copies would make every column look grouped.
        some = self.sample.take(slice(_NOTED_ROWS))
        rows = rows[
            ~pd.DataFrame(np.column_stack([some.codes, some.values])).duplicated().to_numpy()
            | (self.weight_factor == 1)
        ]
        grouping = None if self.groups else apparent_grouping(rows)
        if grouping is None:
            return self
        subjects = tuple(
            id
            for id, column in enumerate(self.schema.columns)
            if column.levels and column.name == grouping.column and column.name not in categories
        )
        notice = grouping.notice + _UNNAMED * bool(subjects)
        return replace(self._noting(notice), subjects=subjects)

    def _code_notes(self) -> list[Note]:
        """Of values that look like codes for a missing one."""
        sample = self.sample.take(slice(_NOTED_ROWS))
        numeric = [not column.levels for column in self.schema.columns]
        names = [column.name for column in self.schema.columns if not column.levels]
        values = np.column_stack([sample.codes[:, numeric], sample.values])
        notices = code_notices(pd.DataFrame(values, columns=[*names, *self.names]))
        return [Note(text, ANONYMOUS_CODE_NOTE) for text in notices]

    def all_notes(self, encoder: Encoder) -> list[Note]:
        """`notes`, and those on each column's codes, gaps and outliers."""
        notes = [*map(Note.plain, self.notes), *self._code_notes()]
        columns = zip(self.schema.columns, encoder.coders, self.sample.codes.T, strict=True)
        for column, coder, codes in columns:
            present = codes[~np.isnan(codes)]
            if not isinstance(coder, NumberCoder) or not len(present):
                continue
            if len(present) < len(codes):
                gaps = f"{len(codes) - len(present):,} of {len(codes):,} rows"
                notes.append(Note.plain(f"{column.name!r} is missing in {gaps}."))
            kept = np.append(without_outliers(present), [coder.low, coder.high])
            outlying = np.flatnonzero((codes < kept.min()) | (codes > kept.max())).tolist()
            if len(outlying):
                cells = listed(
                    (f"{codes[at]:.6g} on {place(self.index, at)}" for at in outlying), 3
                )
                words = f"{column.name!r} has outliers, held at the edge of its range"
                notes.append(Note.quoting(words, cells))
        return notes
