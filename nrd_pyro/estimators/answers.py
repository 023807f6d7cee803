"""What a fitted estimator can tell a person."""

import copy
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from nrd_pyro.core.arguments import whole
from nrd_pyro.fit.projection.budget import checked_budget, smaller, with_path
from nrd_pyro.fit.refitting import linear_beside
from nrd_pyro.fit.selection.probability import with_probabilities, with_stakes
from nrd_pyro.fit.settings import Settings
from nrd_pyro.predict.anonymous import without_rare_levels, without_rows
from nrd_pyro.predict.fitted import Budget, Fitted
from nrd_pyro.report import average_effects, effects, interactions, languages, summary, text
from nrd_pyro.report.constants import as_sympy, coefficient_table
from nrd_pyro.report.findings import relevance_table
from nrd_pyro.report.population import Population, population_of
from nrd_pyro.report.small_network import node_table, path_table
from nrd_pyro.report.snapshot import OF_THE_ROWS, check_snapshot, snapshot_of
from nrd_pyro.storage import outputs
from nrd_pyro.storage.outputs import write_atomically
from nrd_pyro.tables.cells import Codes
from nrd_pyro.tables.schema import numbers

_ROWS_A_SLOPE = 4
# A report shows a formula of so many numbers, and folds a longer one away.
_SHORT_FORMULA = 10


class Explainer:
    _result: Fitted
    _parameters: dict[str, Any]

    @property
    def _fitted(self) -> Fitted:
        check_is_fitted(self)
        return self._result

    @property
    def _settings(self) -> Settings:
        """For what is worked out after the fit, which is the same each time and needs no GPU."""
        seed = self._parameters["random_state"]
        later = {"random_state": seed if isinstance(seed, int) else 0, "device": "cpu"}
        return Settings.of(self._parameters | later)

    @property
    def _staked(self) -> Fitted:
        """The fit, with the nats at stake measured if they were not yet."""
        self._result = with_stakes(self._fitted, self._settings)
        return self._result

    @property
    def _weighed(self) -> Fitted:
        """`_staked`, and with each input's probability."""
        self._result = with_probabilities(self._staked, self._settings)
        return self._result

    @property
    def _pathed(self) -> Fitted:
        """The fit, with its path of small networks worked out if it was not yet."""
        self._result = with_path(self._fitted, self._settings)
        return self._result

    def _complete(self) -> None:
        """Work out what has waited, for a file or a report."""
        # A stopped fit is wanted at once. A loaded one may lack its rows, or its prior's code.
        if not self._fitted.stopped_early:
            with suppress(ValueError):
                self._result = self._weighed
                self._result = self._pathed

    def best_network(
        self,
        *,
        within: float | None = None,
        max_weights: int | None = None,
        max_inputs: int | None = None,
    ) -> Self:
        """A copy that predicts with a small network, the one that `formula` writes out.

        By default it has the inputs that the evidence keeps. With any argument, all may be used.
        `within=0.02` asks for the fewest weights with at most 2% more error than the wide network.
        Without `within`, it is the most accurate that the limits allow.
        """
        budget = checked_budget(within, max_weights, max_inputs)
        if budget != Budget():
            self._complete()
        fitted = self._fitted
        snapshot = {key: fitted.snapshot[key] for key in OF_THE_ROWS if key in fitted.snapshot}
        single = copy.copy(self)
        single._result = replace(smaller(fitted, budget, self._settings), snapshot=snapshot)
        return single

    @property
    def path_(self) -> pd.DataFrame:
        """For each size of small network: `weights`, `inputs`, `hidden` and `extra_error`.

        That is the share by which its error is expected to exceed the wide network's. Each row has
        its `formula`, and a law has its `probability` among its close rivals.
        """
        return path_table(self._pathed)

    @property
    def nodes_(self) -> pd.DataFrame:
        """Each node's precision and γ, before pruning and after, and whether it is `kept`."""
        return node_table(self._fitted)

    @property
    def n_weights_(self) -> int:
        """The number of fitted numbers in the formula."""
        return self._fitted.formula_size

    def _blocks(self, details: bool = False) -> list[text.Block]:
        return summary.blocks(self._weighed if details else self._fitted, details)

    def _times(self, times: Any) -> np.ndarray:
        """Numbers or durations, in the units in which the target was read."""
        if np.ndim(times) > 1:
            raise ValueError("Times must be one number or duration, or a list of them")
        reading = self._fitted.schema.others.get(self._fitted.predictor.targets.names[0])
        return numbers(
            pd.Series(list(times) if np.ndim(times) else [times], name="times"), Codes(), reading
        )

    def _population(self, horizon: Any) -> Population:
        return population_of(
            self._fitted, None if horizon is None else float(self._times(horizon)[0])
        )

    def summary(self, details: bool = False) -> str:
        """How well it predicts, what matters and what not to trust; then each input's effect.

        `details` adds the networks, the noise, the sampler and the evidence for each input.
        """
        return text.as_text(self._blocks(details))

    def effects(
        self,
        coverage: float = 0.95,
        *,
        steps: Mapping[Any, float] | None = None,
        horizon: float | None = None,
        corrected: bool = True,
    ) -> pd.DataFrame:
        """For every input, its average effect on the mean, in the user's units.

        The average is for the population that the rows or groups came from, and the residuals
        correct it. With `corrected=False` it is the model's own, for just these rows. A number
        moves by `step` about each row's own value, which `steps` can choose, and a level is set
        against the commonest, or the first of an order, with `count` and `reference_count` rows.
        `probability` is that of the estimate's sign. Where a ratio of odds,
        rates or times is the custom, it is given too. A mean time is restricted to the `horizon`.
        A column of groups gets its variance. `attrs` says which rows were used.
        """
        if (coverage, steps, horizon, corrected) == (0.95, None, None, True):
            return average_effects.usual_effects(self._fitted, range(len(self._fitted.names)))
        rows = self._population(horizon)
        return average_effects.effects(
            rows, coverage, corrected, average_effects.steps_by_id(rows, steps)
        )

    def contrast(
        self,
        name: str | int,
        before: Any,
        after: Any,
        coverage: float = 0.95,
        *,
        within: str | None = None,
        horizon: float | None = None,
        corrected: bool = True,
    ) -> Any:
        """The average effect of taking an input from one value to another, as in `effects`.

        A Series with `estimate`, `lower`, `upper` and `probability`. It is a table instead for
        several targets or classes, or for the levels of the input named by `within`.
        """
        rows = self._population(horizon)
        table = average_effects.contrast(rows, name, before, after, coverage, within, corrected)
        return table.iloc[0] if within is None and len(table) == 1 else table

    def _to_record(self, rows: bool) -> Fitted:
        """The fit as a file holds it, with the answers that need rows which the file will lack."""
        self._complete()
        fitted = self._staked
        if rows and not fitted.all_rows:
            return replace(fitted, snapshot=check_snapshot(fitted)) if fitted.validated else fitted
        if not fitted.has_rows:
            return without_rows(fitted)
        snapshot = snapshot_of(fitted)
        if rows:
            return replace(fitted, snapshot=snapshot)
        sample = fitted.all_rows or fitted.sample
        # With many columns for its rows, a linear model's slopes would give the targets back.
        is_coarse = _ROWS_A_SLOPE * sum(fitted.predictor.encoder.widths) <= len(sample.weight)
        linear = linear_beside(fitted, without_rare_levels(fitted, sample)) if is_coarse else None
        return replace(without_rows(fitted), snapshot=snapshot, linear=linear)

    def interactions(self, coverage: float = 0.95, *, unclear: bool = False) -> pd.DataFrame:
        """The pairs among the eight largest inputs that clearly act together, strongest first.

        `strength` is the sd of their joint contribution. `unclear` lists the other pairs too.
        `attrs["additive"]` is the share of the fit that needs no interaction.
        """
        table = interactions.interactions(self._fitted, coverage)
        table = table.copy() if unclear else table[table["clear"]].reset_index(drop=True)
        table.attrs["additive"] = interactions.additive_share(self._fitted)
        return table

    def relevance(self) -> pd.DataFrame:
        """Each input's verdict in the small network, importance, and `probability` of mattering.

        Inputs that can stand in for each other share one probability out. `one_of` then names them,
        and `set_probability` is that one of them matters. `nats` is the evidence at stake, and is
        NaN for a dropped input that was too unpromising to refit.
        """
        return relevance_table(self._weighed)

    @property
    def feature_importances_(self) -> np.ndarray:
        """For each column of X, its share of the inputs' importance."""
        fitted = self._fitted
        sizes = dict(zip(fitted.names, effects.importances(fitted), strict=True))
        by_column = np.array([sizes.get(name, 0.0) for name in fitted.schema.names])
        return np.asarray(by_column / (by_column.sum() or 1.0))

    def _sized(
        self, within: float | None, max_weights: int | None, max_inputs: int | None
    ) -> Fitted:
        """The fit, with the formula that these limits choose."""
        if checked_budget(within, max_weights, max_inputs) == Budget():
            return self._fitted
        return self.best_network(
            within=within, max_weights=max_weights, max_inputs=max_inputs
        )._fitted

    def coefficients(
        self,
        coverage: float = 0.95,
        *,
        within: float | None = None,
        max_weights: int | None = None,
        max_inputs: int | None = None,
    ) -> pd.DataFrame:
        """Each fitted number of the plain formula, with its `estimate`, `lower` and `upper`.

        The intervals take the formula's form as given. A law's numbers have letters, which
        `attrs["form"]` shows in place. The other arguments choose the size, as in `best_network`.
        """
        return coefficient_table(self._sized(within, max_weights, max_inputs), coverage)

    def sympy(
        self,
        *,
        within: float | None = None,
        max_weights: int | None = None,
        max_inputs: int | None = None,
    ) -> Any:
        """The plain formula as a SymPy expression, in symbols that have the columns' names.

        A level is a symbol such as `zone=river`, which stands for 1 or 0. Several targets or
        classes give a tuple. The arguments choose the size, as in `best_network`.
        """
        return as_sympy(self._sized(within, max_weights, max_inputs))

    def formula(
        self,
        digits: int | None = None,
        *,
        language: str = "python",
        plain: bool = False,
        within: float | None = None,
        max_weights: int | None = None,
        max_inputs: int | None = None,
    ) -> str:
        """The small network in the user's units, as "python", "latex", "c" or "spreadsheet".

        The Python calls erf, log, exp, sin, cos, clip, where and isnan. `plain` leaves out the
        guards, and states the ranges that were seen. By default it has the digits that its accuracy
        needs. The other arguments choose its size, as in `best_network`.
        """
        fitted = self._sized(within, max_weights, max_inputs)
        digits = None if digits is None else whole("digits", digits, 1, 17)
        return text.Text(languages.written(fitted, digits, language, plain))

    def report(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write one self-contained HTML page with the summary and the pictures.

        It names no row and no subject. It replaces only an earlier report, unless `force`.
        """
        from nrd_pyro.report.page import page

        outputs.check(path, outputs.REPORT, force)
        self._complete()
        fitted = self._staked
        short = None
        if fitted.path and fitted.formula_size > _SHORT_FORMULA:
            with suppress(ValueError):
                short = self.best_network(max_weights=_SHORT_FORMULA)._fitted
        write_atomically(path, page(fitted, short).encode())
