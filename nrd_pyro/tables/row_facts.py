"""What a user says of each row besides its inputs: a weight, an exposure, trials, censoring."""

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd

from nrd_pyro.tables.cells import Codes
from nrd_pyro.tables.copies import original_shares
from nrd_pyro.tables.errors import TableError, TableWarning, place
from nrd_pyro.tables.frames import as_array
from nrd_pyro.tables.schema import numbers

WEIGHT_KINDS = ("repeats", "survey")
_EVENT_NAME = re.compile(r"(?i)(.*[ _.])?(event|died|dead|death|status|failed|failure|observed)")


def _refuse(bad: np.ndarray, name: str, values: Any, index: pd.Index, need: str) -> None:
    if bad.any():
        at = int(bad.argmax())
        raise TableError(f"{name} is {values[at]} on {place(index, at)}; it must be {need}")


def _for_each_row(name: str, values: np.ndarray, index: pd.Index) -> np.ndarray:
    values = np.full(len(index), values) if values.ndim == 0 else values
    if values.shape != (len(index),):
        raise TableError(f"{name} has shape {values.shape}, but there are {len(index):,} rows")
    return values


def row_weights(sample_weight: Any, index: pd.Index, whole_table: bool = True) -> np.ndarray:
    if sample_weight is None:
        return np.ones(len(index))
    weight = _for_each_row("sample_weight", as_array(sample_weight).astype(float), index)
    bad = ~(np.isfinite(weight) & (weight >= 0))
    _refuse(bad, "sample_weight", weight, index, "finite and not negative")
    if whole_table and not weight.any():
        raise TableError("Every sample weight is zero")
    return weight


def _weight_factor(weight: np.ndarray, kind: str | None) -> float:
    """Survey weights are scaled to sum to Kish's effective number of rows."""
    if kind not in (None, *WEIGHT_KINDS):
        raise ValueError(f"weight_kind must be one of {', '.join(WEIGHT_KINDS)}, not {kind!r}")
    like_repeats = not (weight % 1).any() and weight.min() == 1
    if kind is None and not like_repeats:
        message = (
            f"The weights count as repeats, so {len(weight):,} rows stand for {weight.sum():.4g}. "
            'Say weight_kind="survey" (--weight-kind) if they are survey weights, or "repeats".'
        )
        warnings.warn(message, TableWarning, stacklevel=6)
    if kind == "survey" and like_repeats and weight.max() > 1:
        message = "The survey weights are whole numbers from 1, as counts of repeats would be."
        warnings.warn(message, TableWarning, stacklevel=6)
    return float(weight.sum() / (weight @ weight)) if kind == "survey" else 1.0


def evidence_factors(
    codes: np.ndarray, values: np.ndarray, weight: np.ndarray, kind: str | None
) -> np.ndarray:
    """For each row, what turns its weight into a count of independent rows."""
    shares = original_shares(codes, values, weight) if kind is None else np.ones(len(weight))
    if shares.min() == 1:
        return shares * _weight_factor(weight, kind)
    # Weights that were given say how much each row matters, so they keep their proportions.
    return shares if (weight == 1).all() else np.full(len(weight), np.average(shares, 0, weight))


def given_values(frame: pd.DataFrame, role: str | None, name: str, codes: Codes) -> np.ndarray:
    """An exposure, or a number of trials."""
    if name not in frame:
        raise TableError(f"The table lacks {name!r}, the model's {role}")
    values = numbers(frame[name], codes)
    bad = ~(values > 0)
    whole = role == "trials"
    need = "a whole number from 1" if whole else "above 0"
    _refuse(bad | (whole & (values % 1 != 0)), f"The {role} {name!r}", values, frame.index, need)
    return values


def event_seen(
    censored: Any, index: pd.Index, used: np.ndarray | slice = slice(None)
) -> np.ndarray:
    """1 where the event came, and 0 where it had not yet."""
    given = _for_each_row("censored", as_array(censored), index)[used]
    index = index[used]
    words = pd.Series(given, dtype=object).astype(str).str.strip().str.casefold()
    seen = words.map(
        dict.fromkeys(("true", "yes", "1", "1.0"), 0)
        | dict.fromkeys(("false", "no", "0", "0.0"), 1)
    )
    need = "true or 1 where the event had not yet come, and false or 0 where it had"
    _refuse(seen.isna().to_numpy(), "censored", given, index, need)
    return np.asarray(seen, float)


def times_and_censoring(y: Any, censored: Any) -> tuple[Any, Any]:
    """Take apart scikit-survival's array of (event, time). Any other y passes through."""
    fields = y.dtype.names if isinstance(y, np.ndarray) else None
    if not fields:
        return y, censored
    events = [name for name in fields if y.dtype[name].kind == "b"]
    if len(fields) != 2 or len(events) != 1 or censored is not None:
        raise TableError(
            "A structured y must have one field of truth values for the event and one of times, "
            "and takes the place of censored="
        )
    (time,) = set(fields) - set(events)
    return pd.Series(y[time], name=time), ~y[events[0]]


def event_name_notice(censored: Any) -> str | None:
    """A column called `died` is most likely true where the event came: the wrong way round."""
    name = str(getattr(censored, "name", ""))
    # A negated column keeps its name, but holds truth values.
    if not _EVENT_NAME.fullmatch(name) or as_array(censored).dtype.kind == "b":
        return None
    return f"censored is the column {name!r}. It must be true where the event had NOT yet come."
