"""What a summary says of a fit, as numbers, and whether each is to be trusted."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from nrd_pyro.fit.refitting import linear_beside
from nrd_pyro.fit.views import canonical
from nrd_pyro.predict.answers import kept_as, remembered
from nrd_pyro.predict.diagnostics import Mixing, mixing_of
from nrd_pyro.predict.fitted import Fitted, Relevance
from nrd_pyro.predict.held_out import Checked, joined, scores, training_rows_left_out
from nrd_pyro.report.effects import joint_importances
from nrd_pyro.report.probe import distinct_rows, probe, representative
from nrd_pyro.report.text import figure
from nrd_pyro.report.validation import measures_for
from nrd_pyro.tables.encoding import NumberCoder
from nrd_pyro.tables.repeats import repeat_notice
from nrd_pyro.tables.subjects import is_lagged, subjects_of

CHECKED_ROWS = 2000
_LINEAR_FOLDS = 10
# Leave-one-out is not trusted once this share of rows sway the fit, or with more columns than this.
_INFLUENTIAL = 0.1
_MOST_COLUMNS_A_ROW = 0.5
# Nor for a searched network, unless it has so many rows for each weight.
_ROWS_A_WEIGHT = 200
# The small network is a verdict if it gives this share of the predictions' variance. Predictions
# say something if their variance among rows is so many times that among draws.
_LEAST_CLOSENESS = 0.5
_CLEAR_SIGNAL = 3.0


def relevance_table(fitted: Fitted) -> pd.DataFrame:
    table = pd.DataFrame(
        list(fitted.relevance), pd.Index(fitted.names, name="input"), Relevance._fields
    )
    table.insert(1, "effect", joint_importances(fitted))
    table.insert(2, "probability", table.pop("probability"))
    numbers = ("nats", "noise_nats", "probability", "set_probability")
    table = table.astype({"kept": bool} | dict.fromkeys(numbers, float))
    varying = fitted.best.model.likelihood.has_spread
    return table if varying else table.drop(columns=["noise_factor", "noise_nats"])


@kept_as("noise_sd", np.array)
def noise_sd(fitted: Fitted) -> np.ndarray:
    """For each target, the median over training rows of the small network's noise scale."""
    sample = representative(distinct_rows(fitted), CHECKED_ROWS)
    scales = fitted.small.numbers(sample.codes, sample.given).noise_scale()
    order = np.argsort(scales, 1)
    middle = (sample.weight[order].cumsum(1) < sample.weight.sum() / 2).sum(1)
    return np.array(
        [row[places[at]] for row, places, at in zip(scales, order, middle, strict=True)]
    )


@remembered
def left_out(fitted: Fitted) -> Checked:
    """The training rows, each as predicted without it."""
    return training_rows_left_out(
        fitted.predictor, canonical(fitted.stored).take(slice(CHECKED_ROWS))
    )


@kept_as("held_out")
def held_out(fitted: Fitted) -> dict[str, Any]:
    """`method` is None where the figures are not to be trusted."""
    if not fitted.has_rows:
        return {"method": None}
    rows, method = best_check(fitted)
    return scores(rows, bool(fitted.predictor.targets.classes)) | {"method": method}


@kept_as("closeness")
@remembered
def closeness(fitted: Fitted) -> float:
    """The share of the variance in the predictions that the small network reproduces."""
    seen = probe(fitted, 600, 40)
    wide, small = (
        p.mixture(seen.sample.codes, seen.sample.given).mean()
        for p in (fitted.predictor, fitted.small)
    )
    shares = seen.rms(wide - small) / (seen.sd(wide) + 1e-300)
    return float(max(0.0, 1 - np.mean(shares.clip(max=1) ** 2)))


def warped(fitted: Fitted) -> tuple[list[str], list[str]]:
    """The targets, and the inputs in use, that are on a logarithmic scale."""
    targets = fitted.predictor.targets
    coders = fitted.predictor.encoder.coders
    logged = [
        id
        for id in fitted.predictor.inputs
        if isinstance(c := coders[id], NumberCoder) and c.scale.bend
    ]
    logged_targets = [
        name for name, scale in zip(targets.names, targets.scales, strict=False) if scale.bend
    ]
    return logged_targets, [fitted.names[id] for id in logged]


@remembered
def held_out_as(fitted: Fitted) -> str | None:
    """What must be held out whole, where that is more than a row."""
    sample = fitted.all_rows or fitted.sample
    if fitted.group_ids:
        return "new groups"
    if is_lagged(sample.codes, sample.values):
        return "later times"
    return None if subjects_of(sample.codes) is None else "new subjects, as repeated inputs suggest"


@remembered
def objection_to_leave_one_out(fitted: Fitted) -> str | None:
    """Why the estimate that needs no refit cannot be trusted, if it cannot."""
    sample = distinct_rows(fitted)
    columns = sum(
        w for id, w in enumerate(fitted.predictor.encoder.widths) if id not in fitted.group_ids
    )
    if whole := held_out_as(fitted):
        return f"a fair test needs {whole}"
    if repeat_notice(np.column_stack([fitted.sample.codes, fitted.sample.values])):
        return "rows repeat each other"
    was_searched = fitted.predictor.network.was_searched and fitted.moves
    if was_searched and fitted.rows < _ROWS_A_WEIGHT * fitted.best.structure.size:
        return "these rows chose the network"
    if columns > _MOST_COLUMNS_A_ROW * len(sample.weight):
        return "there are few rows for so many inputs"
    return "single rows sway the fit" if left_out(fitted).influential > _INFLUENTIAL else None


def best_check(fitted: Fitted) -> tuple[Checked, str | None]:
    """Training rows as predicted without them, and the method, or None if it is unsafe."""
    if not objection_to_leave_one_out(fitted):
        return left_out(fitted), "leave-one-out"
    return (fitted.validated, "cross-validated") if fitted.validated else (left_out(fitted), None)


@kept_as("caution")
def poor_summary(fitted: Fitted) -> str | None:
    """A caution, where the small network has missed most of what the fit knows."""
    if (
        fitted.law
        or fitted.predictor.network.structure == fitted.best.structure
        or not fitted.names
    ):
        return None
    share = closeness(fitted)
    if share > _LEAST_CLOSENESS or not knows_something(fitted):
        return None
    return (
        f"The small network gives only {share:.0%} of the predictions' variance, so it is no "
        "verdict on the inputs: read the effects."
    )


def knows_something(fitted: Fitted) -> bool:
    """Whether the predictions clearly vary among the rows, beyond the uncertainty about them."""
    seen = probe(fitted, 600, 40)
    # Halfway between rows, since at the rows themselves a network may have followed the noise.
    output = seen.respond((seen.x + np.roll(seen.x, 1, 0)) / 2).output
    output = output - (output @ seen.share)[..., None]
    return bool(
        (output.mean(0) ** 2 @ seen.share).sum()
        > _CLEAR_SIGNAL * (output.var(0) @ seen.share).sum()
    )


def each_of(values: Any, form: Any = figure) -> str:
    return ", ".join(map(form, values))


def _measure(fitted: Fitted, rows: Checked, ending: str) -> list[float]:
    """For each target, the suitable measure whose name has this ending."""
    names = fitted.predictor.targets.names
    suited = measures_for(rows, names, fitted.predictor.likelihood.wording.is_of_times)
    with np.errstate(all="ignore"):
        values = [suited[n](rows.sample.weight[None])[0] for n in suited if n.endswith(ending)]
    return list(np.nan_to_num(values, nan=0.5))


def _measured(fitted: Fitted, rows: Checked) -> str:
    """The measures that suit the target, in words."""
    targets = fitted.predictor.targets
    figures = scores(rows, bool(targets.classes))

    def measure(name: str) -> float:
        return _measure(fitted, rows, name)[0]

    if len(targets.classes) == 2:
        share = np.average(rows.sample.values[:, 0], weights=rows.sample.weight)
        guessing = -special.xlogy([share, 1 - share], [share, 1 - share]).sum()
        return (
            f"AUC {measure('auc'):.2f}; log loss {measure('log_loss'):.3f}, "
            f"against {guessing:.3f} with no input"
        )
    if targets.classes:
        return (
            f"{figures['accuracy']:.0%} right, against {figures['commonest_share']:.0%} "
            f"for the commonest class; log loss {measure('log_loss'):.3f}"
        )
    if orders := _measure(fitted, rows, "concordance"):
        return f"concordance {each_of(orders, '{:.2f}'.format)}, where chance is 0.50"
    return (
        f"R² {each_of(figures['r2'], '{:.2f}'.format)}; error {each_of(figures['rmse'])}; "
        f"90% intervals cover {each_of(figures['coverage'], '{:.0%}'.format)}"
    )


@kept_as("held_out_words")
def held_out_words(fitted: Fitted) -> str:
    """The figures and how they were had, or why there are none."""
    if not fitted.has_rows:
        return "unknown without the rows; validate(X, y) tests new ones"
    rows, method = best_check(fitted)
    if method is None:
        objection = objection_to_leave_one_out(fitted)
        return f"withheld, as {objection}; validate() or `nrd check` cross-validates"
    held = held_out_as(fitted) or "for another row like these"
    return f"{_measured(fitted, rows)} ({method}; {held})"


def _linear_left_out(fitted: Fitted, rows: Checked) -> Checked:
    """The same rows as a plain linear model predicts them, each from the other folds."""
    sample = canonical(fitted.stored)
    fold = np.arange(len(sample.weight)) % _LINEAR_FOLDS
    is_tested = np.arange(len(fold)) < len(rows.sample.weight)
    parts = []
    for number in np.unique(fold):
        linear = linear_beside(fitted, sample.take(np.flatnonzero(fold != number)))
        parts.append(linear.on(sample.take(np.flatnonzero((fold == number) & is_tested))))
    return joined(parts)


def _plainly(fitted: Fitted, rows: Checked) -> tuple[str, str, str]:
    """One measure's value, with the words before and after it."""
    targets = fitted.predictor.targets
    percent = "{:.0%}".format
    if len(targets.classes) == 2:
        words = f"ranks a row of {targets.classes[1]!r} above one of {targets.classes[0]!r}"
        return f"{words} in", percent(_measure(fitted, rows, "auc")[0]), "of pairs"
    if targets.classes:
        return "picks the right class", percent(scores(rows, True)["accuracy"]), "of the time"
    if orders := _measure(fitted, rows, "concordance"):
        return "says which of two events comes first in", each_of(orders, percent), "of pairs"
    shares = np.clip(scores(rows, False)["r2"], 0, 1)
    return "explains", each_of(shares, percent), f"of the variance in {', '.join(targets.names)}"


@kept_as("accuracy")
@remembered
def accuracy(fitted: Fitted) -> str:
    """One sentence on how well it predicts, beside a linear model."""
    if not fitted.has_rows:
        return "How well it predicts is unknown without its rows; validate(X, y) tests new ones."
    rows, method = best_check(fitted)
    if method is None:
        return (
            f"How well it predicts is not known yet, as {objection_to_leave_one_out(fitted)}; "
            "validate() or `nrd check` will measure it."
        )
    linear = fitted.linear_validated if rows is fitted.validated else _linear_left_out(fitted, rows)
    beside = f", against {_plainly(fitted, linear)[1]} for a linear model" if linear else ""
    return f"On rows that it has not seen, the model {' '.join(_plainly(fitted, rows))}{beside}."


@kept_as("events")
def events_and_censored(fitted: Fitted) -> list[int] | None:
    """For a model of times that has its rows."""
    if not (fitted.predictor.likelihood.wording.is_of_times and fitted.has_rows):
        return None
    sample = fitted.all_rows or fitted.sample
    events = round(sample.weight @ sample.given)
    return [events, round(sample.weight.sum()) - events]


@kept_as("mixing", Mixing._make)
@remembered
def mixing(fitted: Fitted) -> Mixing | None:
    return mixing_of(fitted.predictor, fitted.typical)


class Errors(NamedTuple):
    """The median and the largest. They are shares of the target, if that keeps one sign."""

    typical: float
    worst: float
    is_relative: bool


@kept_as("formula_errors", Errors._make)
@remembered
def formula_errors(fitted: Fitted) -> Errors | None:
    """On the training rows, for one target of numbers whose times were all seen."""
    targets = fitted.predictor.targets
    if not fitted.has_rows or targets.classes or targets.count > 1 or fitted.may_be_censored:
        return None
    sample = fitted.stored
    codes = sample.codes.copy()
    codes[:, fitted.private_ids] = -1
    y = sample.values[:, 0]
    errors = np.abs(fitted.small.means(codes, sample.given)[0] - y)
    is_relative = bool(y.min() > 0 or y.max() < 0)
    errors = errors / np.abs(y) if is_relative else errors
    return Errors(float(f"{np.median(errors):.2g}"), float(f"{errors.max():.2g}"), is_relative)
