"""The result of `explain`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nrd_pyro.tables.cells import Codes
from nrd_pyro.tables.schema import NO_LEVEL, numbers


def _drawable(cells: pd.Series) -> pd.Series:
    """shap draws only floats and text. A date becomes its year, with a fraction."""
    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.dt.to_timestamp()
    if cells.dtype.kind == "M":
        return pd.Series(1970 + numbers(cells, Codes()) / 365.2425, cells.index)
    if cells.dtype.kind in "fiubm":
        return pd.Series(numbers(cells, Codes()), cells.index)
    return cells.astype(str).where(cells.notna(), NO_LEVEL)


@dataclass(frozen=True)
class Explanation:
    """`base` plus a row of `values` is that row's prediction of `target`.

    `values`, `lower` and `upper` have a row for each row of `data`, and a column for each input.
    `base` is the mean prediction over the synthetic rows of `background`.
    """

    base: float
    values: pd.DataFrame
    lower: pd.DataFrame
    upper: pd.DataFrame
    data: pd.DataFrame
    background: pd.DataFrame
    target: str

    def to_frame(self) -> pd.DataFrame:
        """`prediction` and `base`, and then each input's contribution with its bounds."""
        parts = {"contribution": self.values, "lower": self.lower, "upper": self.upper}
        columns = {"prediction": self.base + self.values.sum(axis=1), "base": self.base}
        for name in self.values:
            columns |= {f"{name}_{kind}": part[name] for kind, part in parts.items()}
        return pd.DataFrame(
            {name: np.asarray(cells) for name, cells in columns.items()}, self.values.index
        )

    def to_shap(self) -> Any:
        """As a `shap.Explanation`, with the bounds. This needs the shap package."""
        try:
            import shap
        except ImportError as error:
            raise ImportError("to_shap needs the shap package: pip install shap") from error
        data = self.data.apply(_drawable)
        is_numeric = all(kind.kind == "f" for kind in data.dtypes)
        return shap.Explanation(
            self.values.to_numpy(),
            np.full(len(self.values), self.base),
            data.to_numpy(float if is_numeric else object),
            feature_names=list(self.values),
            lower_bounds=self.lower.to_numpy(),
            upper_bounds=self.upper.to_numpy(),
        )

    def _repr_html_(self) -> str:
        return str(self.values.to_html(max_rows=10))
