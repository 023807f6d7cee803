"""A fit as it may leave the process: with no training row, label, quoted cell or subject."""

from dataclasses import replace

import numpy as np

from nrd_pyro.predict.fitted import Fitted, Note
from nrd_pyro.predict.predictor import Predictor
from nrd_pyro.predict.sample import Sample
from nrd_pyro.predict.synthetic import LEAST_AVERAGED, made_up_rows
from nrd_pyro.predict.unusual import Neighbourhood
from nrd_pyro.tables.encoding import NumberCoder

# Synthetic rows in a file: so many cells, within a least and a greatest number of rows.
_CELLS = 200_000
_SYNTHETIC_ROWS = 100, 600


def synthetic_rows(fitted: Fitted) -> Sample:
    """Rows spread like the training rows, with no targets."""
    sample = fitted.stored
    rng = np.random.default_rng(0)
    coders = fitted.predictor.encoder.coders
    table = np.column_stack([sample.codes, sample.given])
    for id, coder in enumerate(coders):
        if isinstance(coder, NumberCoder):
            table[:, id] = table[:, id].clip(coder.low, coder.high)
    categories = np.array([*(bool(column.levels) for column in fitted.schema.columns), False])
    kept = np.array([*(row.kept for row in fitted.relevance), False], float)
    count = int(np.clip(_CELLS // table.shape[1], *_SYNTHETIC_ROWS))
    made = made_up_rows(table, sample.weight, categories, kept, count, rng)
    for id in fitted.private_ids:
        # Or the synthetic rows would show each subject's own inputs.
        made[:, id] = rng.permutation(made[:, id])
    values = np.zeros((count, sample.values.shape[1]))
    return Sample(made[:, :-1], values, np.ones(count), made[:, -1])


def _with_averaged_anchors(predictor: Predictor, fitted: Fitted) -> Predictor:
    near = predictor.neighbourhood
    if not (near and near.anchors_are_rows and fitted.has_rows):
        return predictor
    x = predictor.encoder.for_training(fitted.sample.codes).T
    fresh = Neighbourhood.of(x, near.slopes, predictor.encoder.holds_numbers)
    return replace(predictor, neighbourhood=replace(fresh, correlations=near.correlations))


def anonymous_predictor(fitted: Fitted) -> Predictor:
    """The fit's predictor, with nothing in it that is a training row."""
    if "anonymous" not in fitted.cache:
        encoder = fitted.predictor.encoder
        predictor = fitted.predictor.changed(lambda component: component.anonymous(encoder))
        fitted.cache["anonymous"] = _with_averaged_anchors(predictor, fitted)
    anonymous: Predictor = fitted.cache["anonymous"]
    return anonymous


def unlabelled(fitted: Fitted) -> Fitted:
    """With its rows, but with no row's label, no quoted cell, and hashes for subjects."""
    columns = tuple(
        column.hashed() if id in fitted.private_ids else column
        for id, column in enumerate(fitted.schema.columns)
    )
    plain = replace(
        fitted,
        schema=replace(fitted.schema, columns=columns),
        notes=tuple(Note.plain(note.anonymous) for note in fitted.notes),
        labels=(),
        discounted=(),
    )
    plain.cache.update(fitted.cache)
    return plain


def without_rows(fitted: Fitted) -> Fitted:
    """`unlabelled`, and with synthetic rows in place of the rows."""
    return replace(
        unlabelled(fitted),
        predictor=anonymous_predictor(fitted),
        sample=fitted.sample.take(slice(0)),
        all_rows=None,
        teacher=None,
        validated=None,
        linear_validated=None,
        synthetic=synthetic_rows(fitted) if fitted.has_rows else fitted.synthetic,
    )


def without_rare_levels(fitted: Fitted, sample: Sample) -> Sample:
    """With no mark on a level of few rows, whose own slope would give their targets back."""
    masked = sample.codes.copy()
    for column, codes in zip(fitted.schema.columns, masked.T, strict=True):
        values, which, counts = np.unique(codes, return_inverse=True, return_counts=True)
        if column.levels or len(values) == 2:
            codes[counts[which] < LEAST_AVERAGED] = -1 if column.levels else values[counts.argmax()]
    return sample._replace(codes=masked)
