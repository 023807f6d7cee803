"""What the regressor and the classifier share."""

import copy
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, estimator_html_repr

from nrd_pyro.core.arguments import tails, whole
from nrd_pyro.core.isolation import one_thread
from nrd_pyro.core.score import Score
from nrd_pyro.estimators.answers import Explainer
from nrd_pyro.explain.explainer import ShapleyExplainer
from nrd_pyro.explain.explanation import Explanation
from nrd_pyro.fit.class_weights import class_factors, class_weighted
from nrd_pyro.fit.intake import class_codes, has_class, real_values
from nrd_pyro.fit.recipe import STORED_ROWS
from nrd_pyro.fit.refitting import Tested, cross_validated, intake_of, linear_beside
from nrd_pyro.fit.selection.probability import discoveries
from nrd_pyro.fit.table import fit_table
from nrd_pyro.nrd.posterior import Posterior
from nrd_pyro.nrd.structure import Structure
from nrd_pyro.predict.fitted import NEEDS_ROWS, Fitted
from nrd_pyro.predict.held_out import on_new_rows
from nrd_pyro.predict.sample import Sample, chosen_rows
from nrd_pyro.progress import progress_bar
from nrd_pyro.report import text
from nrd_pyro.report.snapshot import OF_THE_CHECK
from nrd_pyro.report.validation import resampled, validation_table
from nrd_pyro.search.trials import Move
from nrd_pyro.search.watch import Watch
from nrd_pyro.tables.cells import Codes
from nrd_pyro.tables.errors import TableError, TableWarning, find_column, listed, place
from nrd_pyro.tables.frames import as_frame, column_names, has_names, target_frame
from nrd_pyro.tables.row_facts import (
    event_seen,
    evidence_factors,
    given_values,
    row_weights,
    times_and_censoring,
)

_READ_CELLS = 2**20


def by_name(model: BaseEstimator, x: Any, names: tuple[str, ...]) -> pd.DataFrame:
    """With the training names: matched by name if both sides have names, or else by place."""
    x = rows_of_dicts(x)
    frame = as_frame(x)
    same_names = column_names(x) and set(frame) == set(names)
    if same_names or (hasattr(model, "feature_names_in_") and has_names(x)):
        absent = {name.casefold(): name for name in names if name not in frame}
        others = (name for name in frame if name not in names and name.casefold() in absent)
        return frame.rename(columns={name: absent.pop(name.casefold()) for name in others})
    if frame.shape[1] != len(names):
        raise TableError(
            f"X has {frame.shape[1]} features, "
            f"but {type(model).__name__} is expecting {len(names)} features as input"
        )
    return frame.set_axis(names, axis=1)


def rows_of_dicts(x: Any) -> Any:
    """A dict of cells or columns, or a list of dicts, as a frame. All else passes through."""
    if isinstance(x, Mapping):
        return pd.DataFrame(dict(x) if any(map(np.ndim, x.values())) else [x])
    is_records = isinstance(x, list | tuple) and len(x) and isinstance(x[0], Mapping)
    return pd.DataFrame(list(x)) if is_records else x


class Estimator(Explainer, BaseEstimator):
    _classifies = False
    progress: bool
    # How the command made lagged inputs from a series, if it did.
    _lagging: dict[str, Any] | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_result" in vars(self)

    def _fit_shown(self, x: Any, y: Any, weight: Any, censored: Any) -> Self:
        with progress_bar(bool(self.progress)) as listener:
            return self._fit(x, y, weight, censored, Watch(listener=listener))

    def _fit(self, x: Any, y: Any, weight: Any, censored: Any, watch: Watch) -> Self:
        options = self.get_params(deep=False)
        fitted, intake = fit_table(x, y, weight, censored, self._classifies, options, watch)
        return self._adopt(fitted, has_names(x), intake.classes)

    def _adopt(self, fitted: Fitted, named: bool, classes: np.ndarray | None) -> Self:
        self._result = fitted
        # `set_params` must not change what is worked out for this fit later.
        self._parameters = {
            name: copy.copy(value) if isinstance(value, list | dict) else value
            for name, value in self.get_params(deep=False).items()
        }
        self.n_features_in_ = len(fitted.schema.names)
        for stale in ("feature_names_in_", "_lagging"):
            self.__dict__.pop(stale, None)
        if named:
            self.feature_names_in_ = np.array(fitted.schema.names, object)
        if classes is not None:
            self.classes_ = classes
        return self

    def _frame(self, x: Any) -> pd.DataFrame:
        schema = self._fitted.schema
        return schema.conformed(by_name(self, x, schema.names))

    def _codes(self, frame: pd.DataFrame) -> np.ndarray:
        fitted = self._fitted
        read = [id for id in fitted.predictor.inputs if fitted.names[id] in frame]
        return fitted.schema.codes(frame, sorted({*read, *fitted.read}))

    def _chunks(
        self, frame: pd.DataFrame, size: int | None = None
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Codes and given values for a stretch of rows, so that memory does not grow with them."""
        fitted = self._fitted
        size = size or fitted.predictor.chunk_rows
        dropped = set(fitted.predictor.inputs) - set(fitted.read)
        if absent := [
            repr(fitted.names[id]) for id in sorted(dropped) if fitted.names[id] not in frame
        ]:
            message = f"The table lacks {listed(absent)}, which the small network dropped. "
            warnings.warn(message + "They count as missing.", TableWarning, stacklevel=4)
        # Reading a column has a fixed cost, so it is shared among many stretches.
        step = size * max(1, _READ_CELLS // frame.shape[1] // size)
        outside = np.zeros(len(fitted.names), int)
        for start in range(0, max(1, len(frame)), step):
            some = frame.iloc[start : start + step]
            codes = self._codes(some)
            given = self._given(some)
            self._warn_of_new_levels(some, codes)
            outside += fitted.predictor.out_of_range(codes).sum(0)
            for at in range(0, max(1, len(some)), size):
                rows = slice(at, at + size)
                yield slice(start + at, start + at + size), codes[rows], given[rows]
        if mostly_outside := np.flatnonzero(outside > len(frame) / 2).tolist():
            warnings.warn(self._range_notice(mostly_outside), TableWarning, stacklevel=4)

    def _range_notice(self, ids: list[int]) -> str:
        fitted = self._fitted
        ranges = []
        for id in ids:
            coder: Any = fitted.predictor.encoder.coders[id]
            ends = fitted.schema.columns[id].cells(np.array([coder.low, coder.high]))
            low, high = (f"{end:.4g}" if isinstance(end, float) else str(end) for end in ends)
            ranges.append(f"{fitted.names[id]!r} ({low} to {high})")
        return (
            f"Most rows lie outside the training range of {listed(ranges, 5)}, so they are "
            "extrapolated. Check that the units are the same."
        )

    def _warn_of_new_levels(self, frame: pd.DataFrame, codes: np.ndarray) -> None:
        """A new group is expected, but a new level is as often a misspelt one."""
        fitted = self._fitted
        for id in sorted(set(fitted.predictor.inputs) - set(fitted.group_ids)):
            column = fitted.schema.columns[id]
            if not column.levels or column.name not in frame:
                continue
            unknown = frame[column.name][codes[:, id] < 0].dropna().astype(object)
            if len(unknown):
                message = (
                    f"Column {column.name!r} has {listed(map(repr, unknown.unique()), 3)}, "
                    f"which the fit never saw. Its levels are {listed(map(repr, column.levels))}, "
                    "and any other counts as their average."
                )
                warnings.warn(message, TableWarning, stacklevel=5)

    def _given(self, frame: pd.DataFrame) -> np.ndarray:
        name = self._fitted.predictor.targets.given
        schema = self._fitted.schema
        if name is None:
            return np.ones(len(frame))
        role = schema.aside[name].removeprefix("the ")
        return given_values(frame, role, name, Codes(schema.missing))

    def _values(self, y: Any, index: pd.Index) -> np.ndarray:
        targets = target_frame(y, index)
        names = self._fitted.predictor.targets.names
        if targets.shape[1] != len(names):
            raise TableError(
                f"y has {targets.shape[1]} columns, but the model has {len(names)} targets"
            )
        if self._classifies:
            return class_codes(targets, self.classes_)
        targets = targets[list(names)] if set(targets) == set(names) else targets
        values = real_values(
            targets, Codes(self._fitted.schema.missing), self._fitted.schema.others
        )
        if np.isnan(values).any():
            raise TableError(
                f"The target is missing on {place(index, int(np.isnan(values).any(1).argmax()))}"
            )
        return values

    def _seen(self, censored: Any, index: pd.Index) -> np.ndarray:
        """1 where the event came, and 0 where it had not yet."""
        if censored is None and self._fitted.may_be_censored:
            raise ValueError(
                "This model is of censored times, so it cannot be judged without their censoring. "
                "Give censored= (--censored), which may be False for all. Under cross_val_score, "
                "give y as a structured array of (event, time)."
            )
        seen = np.ones(len(index)) if censored is None else event_seen(censored, index)
        if not seen.all() and not self._fitted.predictor.likelihood.wording.is_of_times:
            raise ValueError("censored needs a model of times to an event")
        return seen

    def _sample(self, x: Any = None, y: Any = None, censored: Any = None) -> Sample:
        """The given rows, or else the training rows that the model keeps."""
        if x is None:
            if not self._fitted.has_rows:
                raise ValueError("The model file holds no training rows: pass X and y")
            return self._fitted.sample
        y, censored = times_and_censoring(y, censored)
        frame = self._frame(x)
        chunks = [(codes, given) for _, codes, given in self._chunks(frame)]
        codes, given = map(np.concatenate, zip(*chunks, strict=True))
        given = given * self._seen(censored, frame.index)
        return Sample(codes, self._values(y, frame.index), np.ones(len(frame)), given)

    def _with_targets(
        self, frame: pd.DataFrame, y: Any, censored: Any, wanted: np.ndarray | bool = True
    ) -> tuple[Sample, np.ndarray]:
        """Of the wanted rows, those that a fit takes since they have a target; and their places."""
        y, censored = times_and_censoring(y, censored)
        targets = target_frame(y, frame.index)
        schema = self._fitted.schema
        if self._classifies:
            is_known = has_class(targets.iloc[:, 0], Codes(schema.missing))
        else:
            is_known = ~np.isnan(real_values(targets, Codes(schema.missing), schema.others)).any(1)
        used = np.flatnonzero(is_known & wanted)
        if censored is not None:
            censored = 1 - event_seen(censored, frame.index, used)
        return self._sample(frame.iloc[used], targets.iloc[used], censored), used

    def _tested(self, x: Any, y: Any, weight: Any, censored: Any, folds: int) -> Tested:
        fitted = self._fitted
        if x is None:
            return self._cross_validate(whole("folds", folds, 2, 1000), Watch())
        sample = self._sample(x, y, censored)
        sample = sample._replace(weight=row_weights(weight, pd.RangeIndex(len(sample.weight))))
        sample = class_weighted(sample, fitted.class_factors)
        network = on_new_rows(fitted.predictor, sample)
        linear = fitted.linear
        if fitted.has_rows:
            linear = linear_beside(fitted, fitted.all_rows or fitted.sample)
        if linear is None:
            message = "The model was saved without its rows, so no linear model stands beside it."
            warnings.warn(message, TableWarning, stacklevel=3)
        return Tested(network, linear.on(sample) if linear else None)

    def _cross_validate(self, folds: int, watch: Watch) -> Tested:
        """The summary shows the result from then on, unless the `watch` cut it short."""
        fitted = self._fitted
        parameters = self._parameters | {"random_state": self._parameters["random_state"] or 0}
        series = bool(self._lagging)
        tested = cross_validated(intake_of(fitted), parameters, folds, series, fitted.budget, watch)
        if not watch.expired():
            others = {n: kept for n, kept in fitted.snapshot.items() if n not in OF_THE_CHECK}
            self._result = fitted.with_cache(
                validated=tested.network, linear_validated=tested.linear, snapshot=others
            )
        return tested

    def _validation(self, tested: Tested, coverage: float, x: Any) -> pd.DataFrame:
        fitted = self._fitted
        sample = tested.network.sample
        group = None
        for id in fitted.group_ids[:1]:
            # New groups all share one code, so their labels tell them apart.
            labels = None if x is None else self._frame(x).get(fitted.names[id])
            group = sample.codes[:, id] if labels is None else pd.factorize(labels)[0]
        weights = resampled(sample.weight, group, not fitted.survey)
        times = fitted.predictor.likelihood.wording.is_of_times
        return validation_table(*tested, fitted.predictor.targets.names, times, weights, coverage)

    def validate(
        self,
        X: Any = None,
        y: Any = None,
        *,
        sample_weight: Any = None,
        censored: Any = None,
        folds: int = 5,
        coverage: float = 0.95,
    ) -> pd.DataFrame:
        """The measures that suit the target, on new rows or else by cross-validation.

        Each has an `estimate`, with `lower` and `upper` from resampling the rows or the groups.
        `linear` is a plain linear model's, fitted on the same rows. The measure `coverage` is that
        of 90% prediction intervals. Where leave-one-out cannot be trusted, the summary shows the
        cross-validated figures once this has run.
        """
        tails(coverage)
        if X is None and y is not None:
            raise ValueError("Give X with y, or neither for cross-validation")
        return self._validation(self._tested(X, y, sample_weight, censored, folds), coverage, X)

    def _far(self, codes: np.ndarray, frame: pd.DataFrame) -> np.ndarray:
        fitted = self._fitted
        texts = np.full(len(codes), "", object)
        names = np.array(fitted.names, object)
        flags = fitted.predictor.far(codes, fitted.read) & np.isin(names, frame.columns)
        for row in np.flatnonzero(flags.any(1)):
            texts[row] = ", ".join(names[flags[row]])
        return texts

    def log_density(self, X: Any, y: Any, censored: Any = None) -> np.ndarray:
        """The log of each row's predictive density in the user's units, or of its probability.

        Where `censored` is true, it is the log chance of a later time.
        """
        frame = self._frame(X)
        predictor = self._fitted.predictor
        y, censored = times_and_censoring(y, censored)
        values = self._values(y, frame.index)
        seen = self._seen(censored, frame.index)
        each = [
            predictor.mixture(codes, given * seen[rows]).log_density(values[rows])
            for rows, codes, given in self._chunks(frame)
        ]
        return np.concatenate(each)

    def _explained(self, target: Any) -> tuple[int, str]:
        """The place of the target or class that is named, and what to call it."""
        targets = self._fitted.predictor.targets
        names = targets.classes or targets.names
        if target is None and len(names) > 1 + bool(targets.classes):
            raise ValueError(f"Name one of {listed(map(repr, names))} with target= (--target)")
        if target is None:
            at = len(names) - 1
        elif targets.classes:
            at = int(class_codes(pd.DataFrame([target]), self.classes_)[0, 0])
        else:
            at = names.index(find_column(target, names))
        return at, f"P({names[at]})" if targets.classes else names[at]

    def explain(
        self, X: Any, target: Any = None, coverage: float = 0.95, *, progress: bool | None = False
    ) -> Explanation:
        """Each input's Shapley contribution to each row's prediction, with posterior bounds.

        For classes it is a probability: the second's of two, or else that of the `target` named.
        `progress` shows a bar, and with None does so on a terminal only.
        """
        fitted = self._fitted
        frame = self._frame(X)
        level = tails(coverage)[1]
        at, name = self._explained(target)
        explainer = ShapleyExplainer(fitted, at)
        names = list(fitted.schema.names)
        columns = [names.index(player) for player in explainer.names]
        values, half_widths = np.zeros((2, len(frame), len(names)))
        with progress_bar(progress) as listener, one_thread():
            for rows, codes, given in (
                self._chunks(frame, explainer.chunk_rows) if len(frame) else ()
            ):
                shares = explainer.shares(codes, given, level)
                values[rows, columns] = shares.values
                half_widths[rows, columns] = shares.half_widths
                Watch(listener=listener).at(rows.stop / len(frame)).report("explaining")
        table = pd.DataFrame(values, frame.index, names)
        background = fitted.schema.frame(explainer.background.codes)
        if given_name := fitted.predictor.targets.given:
            background[given_name] = explainer.background.given
        data = frame.reindex(columns=names)
        return Explanation(
            explainer.base, table, table - half_widths, table + half_widths, data, background, name
        )

    def get_support(self, indices: bool = False, *, fdr: float | None = None) -> np.ndarray:
        """For each column of X, whether the small network keeps it; or the kept ones' places.

        With `fdr`, it is the largest set whose expected share of false inputs is at most that.
        """
        kept = set(self._fitted.kept if fdr is None else discoveries(self._weighed, fdr))
        mask = np.array([name in kept for name in self._fitted.schema.names])
        return np.flatnonzero(mask) if indices else mask

    def with_rows(self, X: Any, y: Any, sample_weight: Any = None, censored: Any = None) -> Self:
        """A copy that has its training rows again, after a model file left them out."""
        frame = self._frame(X)
        weight = row_weights(sample_weight, frame.index)
        sample, used = self._with_targets(frame, y, censored, weight > 0)
        # Predictions read only some inputs, but a refit may want any.
        present = [id for id, name in enumerate(self._fitted.names) if name in frame]
        sample = sample._replace(codes=self._fitted.schema.codes(frame.iloc[used], present))
        kind = self._parameters["weight_kind"]
        factors = evidence_factors(sample.codes, sample.values, weight[used], kind)
        sample = sample._replace(weight=factors * weight[used])
        asked = self._parameters.get("class_weight")
        sample = class_weighted(
            sample, class_factors(sample, getattr(self, "classes_", None), asked)
        )
        stored = chosen_rows(len(used), STORED_ROWS)
        restored = copy.copy(self)
        restored._result = replace(
            self._fitted,
            sample=sample.take(stored),
            all_rows=sample if len(stored) < len(used) else None,
            labels=tuple(frame.index[used[stored]].tolist()),
            synthetic=None,
        )
        return restored

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        if not self.__sklearn_is_fitted__():
            return dict(super()._repr_mimebundle_(**options))
        return {"text/plain": str(self.summary()), "text/html": self._repr_html_()}

    def _repr_html_(self) -> str:
        return (
            text.as_html(self._blocks())
            if self.__sklearn_is_fitted__()
            else str(estimator_html_repr(self))
        )

    @property
    def elbo_(self) -> float:
        """A true bound on the best network's log evidence, in nats, in the target's units."""
        return self.elbo_parts_.total

    @property
    def elbo_parts_(self) -> Score:
        if self._fitted.bound is None:
            raise AttributeError(f"This network has no bound yet. {NEEDS_ROWS}")
        return self._fitted.bound

    @property
    def estimate_(self) -> float | None:
        """The joint posterior's estimate of the log evidence, if that posterior was used."""
        return self._fitted.estimate

    @property
    def structure_(self) -> Structure:
        return self._fitted.best.structure

    @property
    def committee_(self) -> tuple[Posterior, ...]:
        """Each restart's small network, as a posterior in standard units. The best is first."""
        return self._fitted.committee

    @property
    def trials_(self) -> pd.DataFrame:
        """Every trial of the search that found the best network."""
        return pd.DataFrame(list(self._fitted.moves), columns=Move._fields)
