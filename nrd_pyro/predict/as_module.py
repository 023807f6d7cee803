"""The predictor as a differentiable torch module. It runs the same mixture as `predict`."""

import math
from dataclasses import replace

import pandas as pd
import pyro
import torch
from torch import Tensor, nn

from nrd_pyro.predict.mixture import NumberMixture
from nrd_pyro.predict.predictor import Predictor
from nrd_pyro.tables.cells import Codes
from nrd_pyro.tables.encoding import LevelCoder
from nrd_pyro.tables.schema import Schema


class PredictingModule(nn.Module):
    """From rows × `columns` to the mean and sd, or to the classes' probabilities.

    A category is the place of its level in `levels[name]`, or -1 if it is new. A date is days since
    1970, and NaN is missing. It works in double precision on its input's device, and returns its
    input's type.
    """

    def __init__(self, predictor: Predictor, schema: Schema) -> None:
        super().__init__()
        exportable = predictor.changed(lambda component: component.exportable())
        self.predictor = replace(exportable, neighbourhood=None)
        self.targets = predictor.targets
        self.schema = schema
        self.columns = list(schema.names)
        self.levels = {
            column.name: list(column.levels) for column in schema.columns if column.levels
        }
        self.places = [self.columns.index(column.name) for column in schema.columns]
        self.missing_numbers = Codes(schema.missing).numbers
        self.missing_levels = [self.code(column.name, None) for column in schema.columns]

    def code(self, name: str, label: object) -> float:
        """The number that stands for a category's level, or for a group."""
        column = next(column for column in self.schema.columns if column.name == name)
        return float(column.codes(pd.Series([label]), Codes(self.schema.missing))[0])

    def _encoded(self, rows: Tensor) -> Tensor:
        """Rows × the network's columns, not yet held within their limits."""
        columns = [] if self.places else [rows.new_zeros(0, rows.shape[0])]
        coders = self.predictor.encoder.coders
        for coder, at, missing in zip(coders, self.places, self.missing_levels, strict=True):
            codes = rows[:, at]
            if isinstance(coder, LevelCoder):
                codes = torch.where(codes != codes, missing, codes)
            else:
                for number in self.missing_numbers:
                    codes = torch.where(codes == number, math.nan, codes)
            columns.append(coder.encode(codes))
        return torch.cat(columns).T

    def forward(self, rows: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        if rows.ndim != 2 or rows.shape[1] != len(self.columns):
            raise ValueError(
                f"The module takes rows × {len(self.columns)} columns, not {tuple(rows.shape)}"
            )
        dtype = rows.dtype if rows.is_floating_point() else torch.float64
        rows = rows.double()
        given = rows[:, self.columns.index(self.targets.given)] if self.targets.given else None
        with pyro.validation_enabled(False):
            mixture = self.predictor.mixture_at(self._encoded(rows), given)
            if not isinstance(mixture, NumberMixture):
                return mixture.expected().to(dtype)
            mean, sd = mixture.mean_and_sd()
        return mean.squeeze(1).to(dtype), sd.squeeze(1).to(dtype)
