"""Whatever a user passes as X or y, as a plain DataFrame."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from nrd_pyro.tables.errors import TableError, TableWarning, listed

MOST_OUTPUTS = 50


def as_array(values: Any) -> np.ndarray:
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


def column_names(x: Any) -> list[Any]:
    """Empty for an array."""
    return list(
        getattr(x, "column_names" if isinstance(x, pa.Table | pa.RecordBatch) else "columns", ())
    )


def has_names(x: Any) -> bool:
    return any(isinstance(name, str) for name in column_names(x))


def _plain(column: pd.Series) -> pd.Series:
    return pa.array(column.array).to_pandas(date_as_object=False).set_axis(column.index)


def as_frame(x: Any) -> pd.DataFrame:
    """A DataFrame with distinct text names. An array's columns are x0, x1 and so on."""
    if hasattr(x, "to_pandas") and not isinstance(x, pd.DataFrame):
        x = x.to_pandas()
    if not isinstance(x, pd.DataFrame):
        array = as_array(x)
        if array.ndim != 2:
            raise TableError(
                f"X must be rows × columns, but has shape {array.shape}. Reshape your data: "
                "X.reshape(-1, 1) for one input, or X.reshape(1, -1) for one row."
            )
        return pd.DataFrame(array, columns=[f"x{at}" for at in range(array.shape[1])], copy=False)
    frame = x.copy(deep=False)
    frame.columns = [str(name) for name in x.columns]
    if not frame.columns.is_unique:
        raise TableError(
            f"Column names are repeated: {listed(frame.columns[frame.columns.duplicated()])}"
        )
    for name, kind in frame.dtypes.items():
        if isinstance(kind, pd.ArrowDtype):
            frame[name] = _plain(frame[name])
    return frame


def check_index(name: str, values: Any, index: pd.Index) -> None:
    """An array's rows count 0, 1, 2, and say nothing of their order."""
    labels = getattr(values, "index", None)
    if isinstance(labels, pd.Index) and len(labels) == len(index) and not labels.equals(index):
        counted = any(each.equals(pd.RangeIndex(len(index))) for each in (labels, index))
        if not counted or (labels.is_unique and labels.isin(index).all()):
            message = (
                f"The indexes of X and {name} disagree. Rows are paired by place, not by label."
            )
            warnings.warn(message, TableWarning, stacklevel=4)


def target_frame(y: Any, index: pd.Index) -> pd.DataFrame:
    if y is None:
        raise TableError("The fit requires y to be passed, but the target y is None")
    if hasattr(y, "to_pandas") and not isinstance(y, pd.Series | pd.DataFrame):
        y = y.to_pandas()
    if isinstance(y, pd.Categorical):
        y = pd.Series(y)
    if isinstance(y, pd.Series):
        y = y.to_frame("y" if y.name is None else y.name)
    if not isinstance(y, pd.DataFrame):
        array = as_array(y)
        if array.ndim not in (1, 2) or 0 in array.shape[1:]:
            raise TableError(f"y must be rows, or rows × targets, but has shape {array.shape}")
        y = pd.DataFrame(array)
        y.columns = ["y"] if y.shape[1] == 1 else [f"y{at}" for at in y.columns]
    if len(y) != len(index):
        raise TableError(f"X has {len(index):,} rows, but y has {len(y):,}")
    if y.shape[1] > MOST_OUTPUTS:
        raise TableError(f"There are {y.shape[1]:,} targets; the limit is {MOST_OUTPUTS}")
    return as_frame(y).set_axis(index)
