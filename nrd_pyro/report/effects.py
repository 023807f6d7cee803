"""Each input's values, its size, and its curve. `average_effects` has the signed effects."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nrd_pyro.predict.answers import kept_as, remembered
from nrd_pyro.predict.fitted import Fitted
from nrd_pyro.report.probe import distinct_rows, probe
from nrd_pyro.tables.cells import Codes
from nrd_pyro.tables.errors import TableError, find_column, listed
from nrd_pyro.tables.schema import NO_LEVEL

# Rows and draws: for curves and steps, and for sizes alone.
USUAL = 400, 300
_ROUGH = 600, 40
# Past the steepest so many, an input's size is taken to go with its slope.
_MOST_MEASURED = 100
_BINS = 16


def quantiles_of(draws: np.ndarray, levels: Any) -> np.ndarray:
    """Quantiles that cover a further draw as often as they say. NumPy's usual ones fall short."""
    return np.asarray(np.quantile(draws, levels, axis=0, method="weibull"))


def outcomes(fitted: Fitted) -> dict[int, str]:
    """What an effect is on. Of two classes, the first one's chance only mirrors the second's."""
    targets = fitted.predictor.targets
    names = dict(enumerate(targets.classes or targets.names))
    return {1: names[1]} if len(targets.classes) == 2 else names


def _quantiles(fitted: Fitted, id: int, levels: Any) -> np.ndarray:
    sample = distinct_rows(fitted)
    codes = sample.codes[:, id]
    known = ~np.isnan(sample.codes[:, id])
    order = np.argsort(codes[known])
    ends = sample.weight[known][order].cumsum()
    return np.asarray(
        codes[known][order][
            np.searchsorted(ends, np.multiply(levels, ends[-1])).clip(max=len(ends) - 1)
        ]
    )


def points(fitted: Fitted, id: int) -> dict[float, str] | None:
    """For a category or an input of two values: each code with its name, in order."""
    column = fitted.schema.columns[id]
    codes = fitted.typical.codes[:, id]
    if column.levels:
        return {float(code): level for code, level in enumerate(column.levels)}
    coder: Any = fitted.predictor.encoder.coders[id]
    # Synthetic rows may lack a rare value.
    ends = [coder.low, coder.high] if fitted.synthetic else []
    values = np.unique([*codes[~np.isnan(codes)], *ends]).tolist()
    if column.reading.kind == "truth":
        return {0.0: "False", 1.0: "True"}
    if len(values) < 2:
        return dict(zip([*values, np.nan], [f"{v:g}" for v in values] + [NO_LEVEL], strict=True))
    return {value: f"{value:g}" for value in values} if len(values) == 2 else None


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")


@kept_as("steps")
def usual_step(fitted: Fitted, id: int) -> float:
    """The quartiles' distance, less as far as the other inputs hold this one in place."""
    seen = probe(fitted, *USUAL)
    least, low, high, most = _quantiles(fitted, id, [0.02, 0.25, 0.75, 0.98])
    coder = seen.predictor.encoder.coders[id]
    column = seen.starts[id]
    width = (high - low) or (most - least) or (coder.high - coder.low)  # type: ignore[union-attr]
    free = seen.sd(seen.free_parts[:, column]) / (seen.sd(seen.x[:, column]) + 1e-12)
    step = _rounded(width * np.clip(free, 0.01, 1))
    whole = not (np.nan_to_num(seen.sample.codes[:, id]) % 1).any()
    return float(max(1, round(step))) if whole else step


def input_id(fitted: Fitted, name: str | int) -> int:
    if isinstance(name, int | np.integer) and str(name) not in fitted.schema.names:
        name = fitted.schema.names[name]
    name = find_column(name, fitted.schema.names)
    return fitted.schema.ids([name], "The request")[0]


def code_of(fitted: Fitted, id: int, value: Any) -> float:
    column = fitted.schema.columns[id]
    code = column.codes(pd.Series([value], name=column.name), Codes(fitted.schema.missing))[0]
    if column.levels and code < 0:
        raise TableError(
            f"{column.name!r} has no level {value!r}, only {listed(map(repr, column.levels))}"
        )
    if (
        fitted.predictor.encoder.coders[id].strange(np.array([code]))[0]
        and not fitted.predictor.extrapolate
    ):
        raise TableError(
            f"{value!r} is outside the training range of "
            f"{column.name!r}. Fit with extrapolate=True."
        )
    return float(code)


@kept_as("sizes", np.array)
@remembered
def joint_importances(fitted: Fitted) -> np.ndarray:
    """The root of half the mean squared change when an input is shuffled among like rows.

    For an independent input that acts alone, that is the sd of its contribution. Several targets
    count in their own sds. Inputs that determine each other all get their set's importance.
    """
    seen = probe(fitted, *_ROUGH)
    base = seen.respond(seen.x).mean.mean(0)
    by_input = np.zeros(len(fitted.names))
    units = seen.sd(base) + 1e-300 if len(seen.predictor.targets.scales) > 1 else 1.0
    measured = seen.ranked[:_MOST_MEASURED]
    others = [id for id in seen.ranked[_MOST_MEASURED:] if not set(seen.set_of(id)) & set(measured)]
    for members in dict.fromkeys(map(seen.set_of, measured)):
        id = members[0]
        turns = range(max(1, 400 // len(seen.x)))
        changes = [seen.respond(seen.shuffled(id, turn=turn)).mean.mean(0) - base for turn in turns]
        by_input[list(members)] = np.mean(seen.rms(np.array(changes)) / units) / 2**0.5
    if others:
        by_input[others] = seen.slopes[others] * np.median(
            by_input[measured] / (seen.slopes[measured] + 1e-300)
        )
    return by_input


@kept_as("tied")
def tied_sets(fitted: Fitted) -> list[tuple[int, ...]]:
    """Inputs that determine each other."""
    return probe(fitted, *_ROUGH).tied_sets


@kept_as("importances", np.array)
def importances(fitted: Fitted) -> np.ndarray:
    """With each tied set's shared out by its inputs' slopes, so that they add up."""
    by_input = np.array(joint_importances(fitted))
    for members in map(list, tied_sets(fitted)):
        slopes = probe(fitted, *_ROUGH).slopes[members] + 1e-300
        by_input[members] *= slopes / slopes.sum()
    return by_input


class Curve(NamedTuple):
    """`draws` is draws × targets × places. `names` is given where places are separate points."""

    places: np.ndarray
    draws: np.ndarray
    names: list[str] | None


@remembered
def curve(fitted: Fitted, id: int) -> Curve:
    """The accumulated local effect (Apley and Zhu 2020), which moves no row out of its own bin."""
    seen = probe(fitted, *USUAL)
    codes = seen.sample.codes[:, id]
    if named := points(fitted, id):
        shown = sorted(sorted(named, key=lambda code: -seen.share @ (codes == code))[:12])
        each = [seen.respond(seen.with_codes(id, code)).mean @ seen.share for code in shown]
        return Curve(np.array(shown), np.stack(each, -1), [named[code] for code in shown])
    coder = seen.predictor.encoder.coders[id]
    edges = np.unique(
        _quantiles(fitted, id, np.linspace(0, 1, _BINS + 1)).clip(coder.low, coder.high)  # type: ignore[union-attr]
    )
    bins = (np.searchsorted(edges, codes) - 1).clip(0, len(edges) - 2)
    low, high = (seen.respond(seen.with_codes(id, edges[bins + side])).mean for side in (0, 1))
    members = (bins[:, None] == np.arange(len(edges) - 1)) * (seen.share * ~np.isnan(codes))[
        :, None
    ]
    mass = members.sum(0)
    heights = np.pad(
        ((high - low) @ members / (mass + 1e-300)).cumsum(-1), ((0, 0), (0, 0), (1, 0))
    )
    middle = (heights[..., 1:] + heights[..., :-1]) / 2 @ mass / mass.sum()
    usual = seen.respond(seen.x).mean
    heights = heights + (usual @ seen.share - middle)[..., None]
    # Local changes can add up to an impossible chance or count, so stay among the predictions.
    reached = np.concatenate([usual, low, high], -1)
    ends = reached.min(-1, keepdims=True), reached.max(-1, keepdims=True)
    return Curve(edges, heights.clip(*ends), None)
