"""A classifier's labels as plain data, and back."""

import datetime
from typing import Any

import numpy as np
import pandas as pd

_TIMES: dict[str, Any] = {
    "timestamp": pd.Timestamp,
    "timedelta": pd.Timedelta,
    "date": datetime.date.fromisoformat,
}


def _data(label: Any) -> Any:
    if isinstance(label, pd.Interval):
        return {"interval": [_data(label.left), _data(label.right), label.closed]}
    if isinstance(label, datetime.datetime):
        return {"timestamp": label.isoformat()}
    if isinstance(label, datetime.timedelta):
        return {"timedelta": str(label)}
    return {"date": label.isoformat()} if isinstance(label, datetime.date) else label


def _label(data: Any) -> Any:
    if not isinstance(data, dict):
        return data
    ((kind, value),) = data.items()
    return pd.Interval(*map(_label, value)) if kind == "interval" else _TIMES[kind](value)


def classes_data(classes: np.ndarray) -> list[Any]:
    return [_data(label) for label in classes.tolist()]


def classes_from(data: list[Any]) -> np.ndarray:
    return np.array(
        [_label(each) for each in data], object if isinstance(data[0], str | dict) else None
    )
