"""What a fitted estimator can tell a person."""

import os
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from nrd_pyro.core.arguments import whole
from nrd_pyro.report import effects, interactions, languages, summary, text
from nrd_pyro.storage.writing import write_atomically
from nrd_pyro.tabular.prediction.fitted import Fitted
from nrd_pyro.tabular.selection.halves import half_sample_shares


class Answers:
    _result: Fitted
    get_params: Any

    @property
    def _fitted(self) -> Fitted:
        check_is_fitted(self)
        return self._result

    def _blocks(self) -> list[text.Block]:
        return [*summary.answer(self._fitted), *summary.workings(self._fitted)]

    def summary(self) -> str:
        """How well it predicts, each input's effect, the small network, and the evidence."""
        return text.as_text(self._blocks())

    def effects(self, coverage: float = 0.95) -> pd.DataFrame:
        """For every input, the average change in the prediction, in the user's units.

        A number moves by `step` about each row's own value, and a level is set against the first.
        `probability` is that of the estimate's sign. Where a ratio of odds, rates or times is the
        custom, it is given too.
        """
        return effects.effects(self._fitted, coverage)

    def contrast(
        self,
        name: str | int,
        before: Any,
        after: Any,
        coverage: float = 0.95,
        *,
        within: str | None = None,
    ) -> Any:
        """The average change over the training rows when an input goes from one value to another.

        A Series with `estimate`, `lower`, `upper` and `probability`. It is a table instead for
        several targets or classes, or for the levels of the input named by `within`.
        """
        table = effects.contrast(self._fitted, name, before, after, coverage, within)
        return table.iloc[0] if within is None and len(table) == 1 else table

    def interactions(self, coverage: float = 0.95, *, unclear: bool = False) -> pd.DataFrame:
        """The pairs among the eight largest inputs that clearly act together, strongest first.

        `strength` is the sd of their joint contribution. `unclear` lists the other pairs too.
        `attrs["additive"]` is the share of the fit that needs no interaction.
        """
        table = interactions.interactions(self._fitted, coverage)
        table = table.copy() if unclear else table[table["clear"]].reset_index(drop=True)
        table.attrs["additive"] = interactions.additive_share(self._fitted)
        return table

    def relevance(self, half_samples: int = 0) -> pd.DataFrame:
        """For each input: the small network's verdict, its size, and the nats at stake.

        `nats` is NaN for a dropped input that was too unpromising to refit. With `half_samples`,
        the search is rerun on that many random halves of the training rows.
        """
        table = summary.relevance_table(self._fitted)
        if whole("half_samples", half_samples, 0, 10_000):
            parameters = self.get_params(deep=False)
            table["half_samples"] = half_sample_shares(self._fitted, parameters, half_samples)
        return table

    @property
    def feature_importances_(self) -> np.ndarray:
        """For each column of X, its share of the inputs' sizes."""
        fitted = self._fitted
        sizes = dict(zip(fitted.names, effects.sizes(fitted), strict=True))
        found = np.array([sizes.get(name, 0.0) for name in fitted.schema.names])
        return np.asarray(found / (found.sum() or 1.0))

    def formula(self, digits: int = 6, *, language: str = "python") -> str:
        """The small network in the user's units, as "python", "latex", "c" or "spreadsheet".

        The Python calls erf, log, exp, clip, where and isnan.
        """
        return text.Text(languages.written(self._fitted, whole("digits", digits, 1, 17), language))

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page with the summary and the pictures."""
        from nrd_pyro.report.page import page

        write_atomically(path, page(self._fitted).encode())
