"""The average effect of each input on the mean, in the population that the rows came from."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from nrd_pyro.core.arguments import tails
from nrd_pyro.predict.fitted import NEEDS_ROWS, Fitted
from nrd_pyro.predict.sample import chosen_rows
from nrd_pyro.report.changes import Change, Record, about_each_row, between, changes_of
from nrd_pyro.report.correction import (
    Correction,
    Estimate,
    Residuals,
    arm_correction,
    average,
    correction,
)
from nrd_pyro.report.effects import (
    code_of,
    input_id,
    outcomes,
    points,
    quantiles_of,
)
from nrd_pyro.report.population import Population, population_of
from nrd_pyro.tables.errors import TableError
from nrd_pyro.tables.schema import NO_LEVEL

_MOST_WITHIN = 50
# A group's level is judged on so many rows, for at most so many groups.
_ROWS_A_GROUP = 20
_MOST_GROUPS = 300
# An input acts both ways if its changes vary among rows by so many posterior sds.
_CLEARLY_VARIES = 4.0
# It also does so if this share of the rows go against the average, by this share of its size.
_REVERSED_ROWS = 0.2
_REVERSED_SIZE = 0.05
_COLUMNS = ["input", "change", "step", "target", "estimate", "lower", "upper", "probability"]


class Effect(NamedTuple):
    """The change in the mean, and in the logarithm of the customary ratio if there is one."""

    difference: Estimate
    log_ratio: Estimate | None
    varies: np.ndarray
    reverses: np.ndarray
    rows: float
    share: float  # of the rows that have the input, those in which both levels occur
    is_constrained: bool


def _clearly_varies(changes: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Whether rows' changes, in one half of the draws, follow their pattern in the other half."""
    first, second = np.array_split(changes / (np.abs(changes).max() or 1.0), 2)
    along = (first * second.mean(0)) @ weight
    return np.asarray(along.mean(0) > _CLEARLY_VARIES * along.std(0))


def _reverses(changes: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Whether the predictions of many rows move against the average, by more than a trifle."""
    of_rows = changes.mean(0)
    overall = of_rows @ weight
    against = (-np.sign(overall)[:, None] * of_rows).clip(min=0)
    are_many = (against > 0) @ weight > _REVERSED_ROWS * weight.sum()
    return np.asarray(are_many & (against @ weight > _REVERSED_SIZE * np.abs(overall)))


def _fixed_sign(fitted: Fitted, change: Change) -> int:
    """The sign that a constraint gives the change of the outputs, or 0."""
    levels = fitted.schema.columns[change.id].levels
    ends = [levels[int(code)] for code in (change.before, change.after)] if levels else []
    if change.involves_gaps or NO_LEVEL in ends:
        return 0
    return int(fitted.signs[change.id] * np.sign(np.mean(change.after - change.before)))


def _correction(
    rows: Population, change: Change, used: np.ndarray, residuals: Residuals
) -> Correction:
    """What the residuals of the `used` rows add to the whole change."""
    if change.arms:
        before, after = (
            arm_correction(rows.arm(change.id, at_level, used), residuals)
            for at_level in change.arms
        )
        return after.minus(before).times(float(change.step != 0))
    codes = rows.sample.codes[:, change.id]
    spread = np.ptp(codes[used]) if not np.isnan(codes[used]).any() else 0.0
    if not spread:
        return correction(np.zeros(len(used)), np.zeros(len(used)), residuals)
    t = np.where(used, (codes - codes[used].min()) / spread, 0.0)
    weight = rows.units.weight * used * residuals.reach.mean(0).clip(min=1e-12)
    return correction(rows.instrument(change.id, t, weight), t, residuals).times(
        change.step / spread
    )


def _used_rows(
    rows: Population, change: Change, corrected: bool, among: np.ndarray | None
) -> np.ndarray:
    """Those that have the input, and for a corrected effect its likely confounders too."""
    used = np.ones(len(rows.size), bool) if among is None else among
    if not rows.fitted.schema.columns[change.id].levels and not change.involves_gaps:
        known = used & rows.is_known(change.id)
        used = known if known.any() else used
    if not corrected:
        return used
    t = 1.0 * change.arms[1] if change.arms else np.nan_to_num(rows.sample.codes[:, change.id])
    return rows.complete(change.id, t, used)


def recorded_effects(rows: Population, id: int) -> list[Record]:
    """For a model file: the mean and variance of each of an input's usual, corrected effects."""

    def summed_up(estimate: Estimate | None) -> Record | None:
        if estimate is None:
            return None
        sd = estimate.distribution().kwds["scale"]
        return {"mean": estimate.draws.mean(0).tolist(), "sd": sd.tolist(), "units": estimate.units}

    records = []
    for _, change in changes_of(rows, id):
        if change.is_of_few_rows:
            continue
        effect = usual_effect(rows, change)
        is_pair = np.ndim(change.before) == 0
        records.append(
            {
                "pair": [change.before, change.after] if is_pair else None,
                "step": change.step,
                "difference": summed_up(effect.difference),
                "log_ratio": summed_up(effect.log_ratio),
                "rows": effect.rows,
                "share": effect.share,
            }
        )
    return records


def _shares_of_recorded(rows: Population, change: Change) -> list[tuple[float, Record]]:
    """Multiples of the recorded changes that add up to this one."""
    snapshot = rows.fitted.snapshot
    if "usual" not in snapshot or rows.horizon != snapshot.get("horizon"):
        raise ValueError(NEEDS_ROWS)
    records = snapshot["usual"].get(str(change.id), [])
    if records and not rows.fitted.schema.columns[change.id].levels and not change.involves_gaps:
        return [(change.step / records[0]["step"], records[0])]
    ends = [(1.0, change.after), (-1.0, change.before)]
    return [
        (sign, record)
        for sign, code in ends
        for record in records
        if record["pair"] and np.isclose(record["pair"][1], code, 0, 0, True)
    ]


def _carried_over(rows: Population, change: Change) -> Effect:
    """The corrected effect without the rows, from the recorded ones.

    What this change does beyond its multiples of those is the model's own, on the synthetic rows.
    """
    effect = effect_of(rows, change, False)
    for share, record in _shares_of_recorded(rows, change):
        if record["pair"]:
            usual_change = between(rows, change.id, *record["pair"])
        else:
            usual_change = about_each_row(rows, change.id, record["step"])
        usual = effect_of(rows, usual_change, False)
        for name in ("difference", "log_ratio"):
            if known := record[name]:
                estimate = getattr(effect, name)
                draws = estimate.draws + share * (known["mean"] - getattr(usual, name).draws)
                # The recorded sd has been widened for few units already.
                narrowing = max(known["units"] - 1, 1.0) / known["units"]
                variance = narrowing * (share * np.array(known["sd"])) ** 2
                moved = Estimate(draws, estimate.sampling_variance + variance, known["units"])
                changed: Record = {
                    name: moved,
                    "rows": record["rows"],
                    "share": record.get("share", 1.0),
                }
                effect = effect._replace(**changed)
    return effect


def usual_effect(rows: Population, change: Change) -> Effect:
    """The corrected effect over all the rows, worked out once."""
    pair = (change.before, change.after) if np.ndim(change.before) == 0 else None
    key = change.id, change.step, repr(pair)
    if key not in rows.effects:
        rows.effects[key] = effect_of(rows, change, True)
    effect: Effect = rows.effects[key]
    return effect


def effect_of(
    rows: Population, change: Change, corrected: bool, among: np.ndarray | None = None
) -> Effect:
    """Uncorrected, it is the model's own average over the rows, whatever their residuals."""
    sign = _fixed_sign(rows.fitted, change)
    # The residuals know nothing of a constraint, so their correction could contradict it.
    corrected = corrected and not sign
    if corrected and not rows.fitted.has_rows:
        if among is not None:
            raise ValueError(f"{NEEDS_ROWS}. The uncorrected effect needs none")
        return _carried_over(rows, change)
    complete = _used_rows(rows, change, corrected, among)
    used = rows.overlap(change.id, change.arms, complete) if corrected and change.arms else complete
    places = rows.places_for(change.id) if among is None else np.arange(len(rows.averaged))
    before = rows.respond(change.id, change.before, places)
    after = rows.respond(change.id, change.after, places)
    units = rows.units
    some = rows.averaged[places]
    averaged = units._replace(weight=units.weight[some])

    def estimate(changes: np.ndarray, size: np.ndarray, added: Correction | None) -> Estimate:
        means, of_rows = average(changes, (size * used)[some], averaged)
        if sign and len(rows.predictor.targets.classes) <= 2:
            # A Gaussian guide's tail reaches past zero, where the prior has nothing.
            means[:, -1] = sign * (sign * means[:, -1]).clip(min=0)
        if added is None:
            return Estimate(means, np.zeros(means.shape[1]), units.independent(used))
        influence = added.influence.copy()
        # A design's rows were chosen, not sampled.
        if not rows.is_designed:
            influence[:, some] += of_rows
        variance = units.variance(influence) + added.unseen_variance
        return Estimate(means + added.shift, variance, units.independent(used))

    log_ratio = None
    of_link = None
    if rows.predictor.likelihood.wording.ratio:
        of_link = _correction(rows, change, used, rows.link_residuals) if corrected else None
        log_ratio = estimate((after.link - before.link) * rows.size[some], rows.size, of_link)
    of_mean = None
    if of_link and rows.horizon:
        of_mean = of_link.times(rows.mean_per_link)
    elif corrected:
        mean_size = np.average(rows.size, weights=units.weight * used)
        of_mean = _correction(rows, change, used, rows.mean_residuals).times(mean_size)
    changes = after.mean - before.mean
    difference = estimate(changes, np.ones(len(used)), of_mean)
    varies = _clearly_varies(changes, averaged.weight * used[some])
    count = float(units.weight @ used)
    share = count / float(units.weight @ complete)
    reverses = _reverses(changes, averaged.weight * used[some])
    if np.ndim(change.before) and (varies & ~reverses).any():
        # A step that is half as wide as the range can stride over a turn, as in a whole wave.
        half = about_each_row(rows, change.id, change.step / 2)
        start, end = (rows.respond(change.id, at, places).mean for at in (half.before, half.after))
        reverses |= _reverses(end - start, averaged.weight * used[some])
    return Effect(difference, log_ratio, varies, reverses, count, share, bool(sign))


def _interval(estimate: Estimate, coverage: float, corrected: bool) -> np.ndarray:
    """The estimate, its lower and upper end, and the probability of its sign, for each quantity."""
    mean = estimate.draws.mean(0)
    if corrected:
        student = estimate.distribution()
        ends = student.ppf(np.array(tails(coverage))[:, None])
        return np.array([mean, *ends, np.maximum(student.cdf(0), student.sf(0))])
    agreeing = (np.sign(estimate.draws) == np.sign(mean)).mean(0)
    sure = np.where(estimate.draws.any(0), agreeing, 0.5)
    return np.array([mean, *quantiles_of(estimate.draws, tails(coverage)), sure])


def _records(
    rows: Population, effect: Effect, coverage: float, corrected: bool
) -> Iterator[Record]:
    corrected = corrected and not effect.is_constrained
    differences = _interval(effect.difference, coverage, corrected)
    if (
        rows.predictor.targets.classes
        or rows.predictor.likelihood.wording.ratio == "odds"
        and not rows.predictor.targets.given
    ):
        # No probability can change by more.
        differences[:3] = differences[:3].clip(-rows.span.spread, rows.span.spread)
    ratios = {}
    if effect.log_ratio:
        ratios["ratio"] = effect.log_ratio
    if effect.log_ratio and rows.horizon:
        shape = rows.constants["time_shape"]
        draws, variance, units = effect.log_ratio
        ratios["hazard_ratio"] = Estimate(-shape * draws, shape.mean(0) ** 2 * variance, units)
    logs = {name: _interval(ratio, coverage, corrected)[:3] for name, ratio in ratios.items()}
    for at, target in outcomes(rows.fitted).items():
        record: Record = {"target": target}
        record |= dict(zip(_COLUMNS[4:], differences[:, at], strict=True))
        for name, ends in logs.items():
            values = np.exp(ends[:, min(at, ends.shape[1] - 1)].clip(-700, 700))
            record |= dict(zip((name, f"{name}_lower", f"{name}_upper"), values, strict=True))
        yield record | {
            "rows": effect.rows,
            "share": effect.share,
            "direction": _direction(record, effect, at),
        }


def _direction(record: Record, effect: Effect, at: int) -> str:
    """The interval of the difference settles it, or else that of a ratio which agrees in sign."""
    is_up = record["estimate"] > 0
    reverses = effect.reverses[at]
    if effect.is_constrained and not reverses and record["estimate"]:
        return "up" if is_up else "down"
    if is_up and max(record["lower"], record.get("ratio_lower", 0) - 1) > 0:
        return "both ways" if reverses else "up"
    if not is_up and min(record["upper"], record.get("ratio_upper", 2) - 1) < 0:
        return "both ways" if reverses else "down"
    ratio_is_clear = record.get("ratio_lower", 0) > 1 or record.get("ratio_upper", 2) < 1
    return "both ways" if effect.varies[at] or ratio_is_clear else "unclear"


def _group_variance(rows: Population, id: int, coverage: float) -> Iterator[Record]:
    """The variance among groups of their mean on the same few rows, for the groups' population."""
    levels = chosen_rows(len(rows.fitted.schema.columns[id].levels), _MOST_GROUPS)
    some = chosen_rows(len(rows.averaged), _ROWS_A_GROUP)
    means = rows.respond(
        id, levels.repeat(len(some)).astype(float), np.tile(some, len(levels))
    ).mean
    by_group = means.reshape(*means.shape[:2], len(levels), len(some)).mean(-1)
    # From these groups' variance to their population's, by evenly spread values of χ².
    freedom = max(1, len(levels) - 1)
    factors = freedom / stats.chi2.ppf((np.arange(50) + 0.5) / 50, freedom)
    draws = np.multiply.outer(factors, by_group.var(-1, ddof=1)).reshape(-1, by_group.shape[1])
    ends = np.quantile(draws, [0.5, *tails(coverage)], axis=0)
    for at, target in outcomes(rows.fitted).items():
        record = {"change": f"variance among {len(rows.fitted.schema.columns[id].levels):,} groups"}
        yield (
            record
            | {"step": 1.0, "target": target, "probability": 1.0}
            | dict(zip(_COLUMNS[4:7], ends[:, at], strict=True))
            | {"rows": float(rows.units.weight.sum()), "share": 1.0, "direction": "variance"}
        )


def steps_by_id(rows: Population, steps: Mapping[Any, float] | None) -> dict[int, float]:
    by_id = {input_id(rows.fitted, name): step for name, step in (steps or {}).items()}
    for id, step in by_id.items():
        name = rows.fitted.names[id]
        if rows.fitted.schema.columns[id].levels:
            raise TableError(f"{name!r} is a category, so it has no step")
        if not 0 < step < np.inf:
            raise ValueError(f"The step of {name!r} must be a positive number, not {step!r}")
    return by_id


def _described(table: pd.DataFrame, rows: Population) -> pd.DataFrame:
    table.attrs["averaged_over"] = rows.described()
    if rows.predictor.likelihood.wording.ratio:
        table.attrs["ratio_is_for"] = "a subject, whose other inputs stay as they are"
    if rows.horizon:
        table.attrs["horizon"] = rows.horizon
    return table


def effects(
    rows: Population,
    coverage: float,
    corrected: bool = True,
    steps: Mapping[int, float] = {},
    ids: Iterable[int] | None = None,
    most_levels: int | None = None,
    shared: bool = False,
) -> pd.DataFrame:
    """A table that is to be `shared` lists no subject, and corrects no effect of few rows."""
    tails(coverage)
    unlisted = rows.fitted.private_ids if shared else rows.fitted.group_ids
    records = []
    for id in range(len(rows.fitted.names)) if ids is None else ids:
        head = {"input": rows.fitted.names[id]}
        if id in unlisted:
            records += [head | record for record in _group_variance(rows, id, coverage)]
            continue
        for words, change in changes_of(rows, id, steps.get(id), most_levels):
            corrects = corrected and not (shared and change.is_of_few_rows)
            effect = usual_effect(rows, change) if corrects else effect_of(rows, change, False)
            records += [head | words | r for r in _records(rows, effect, coverage, corrects)]
    table = pd.DataFrame(records)
    last = ["rows", "share", "count", "reference_count", "direction"]
    ratios = [name for name in table if name not in _COLUMNS + last]
    return _described(table.reindex(columns=_COLUMNS + ratios + last).set_index("input"), rows)


def usual_effects(
    fitted: Fitted, ids: Sequence[int], most_levels: int | None = None, shared: bool = False
) -> pd.DataFrame:
    """`effects` at its defaults. The snapshot has them for all but the least of many inputs."""
    kept = fitted.snapshot.get("effects")
    if kept is None:
        return effects(population_of(fitted), 0.95, ids=ids, most_levels=most_levels, shared=shared)
    whole = pd.DataFrame(kept["rows"], columns=kept["columns"]).set_index("input")
    tables = []
    for id in ids:
        table = whole[whole.index == fitted.names[id]]
        if table.empty:
            table = effects(population_of(fitted), 0.95, False, ids=[id])
        commonest = table.sort_values("count", ascending=False, kind="stable")["change"].unique()
        tables.append(table[table["change"].isin(commonest[:most_levels])])
    table = pd.concat(tables) if tables else whole[:0]
    table.attrs = dict(kept["attrs"])
    return table


def contrast(
    rows: Population,
    name: str | int,
    before: Any,
    after: Any,
    coverage: float,
    within: str | None,
    corrected: bool = True,
) -> pd.DataFrame:
    """Only numbers are in its columns, so that one row of it is a Series of floats."""
    fitted = rows.fitted
    id = input_id(fitted, name)
    change = between(rows, id, code_of(fitted, id, before), code_of(fitted, id, after))
    # One group against another is no sample of groups, so only the model can judge it.
    corrected = corrected and id not in (
        fitted.group_ids if fitted.has_rows else fitted.private_ids
    )

    def table(among: np.ndarray | None) -> pd.DataFrame:
        records = _records(rows, effect_of(rows, change, corrected, among), coverage, corrected)
        return pd.DataFrame(records).drop(columns="direction")

    if within is None:
        return _described(table(None).set_index("target"), rows)
    other = input_id(fitted, within)
    corrected = corrected and other not in fitted.group_ids
    codes = rows.sample.codes[:, other]
    named = points(fitted, other) or {v: f"{v:g}" for v in np.unique(codes[~np.isnan(codes)])}
    if len(named) > _MOST_WITHIN and not fitted.schema.columns[other].levels:
        raise TableError(
            f"{within!r} has {len(named):,} values. `within` needs an input with a few levels."
        )
    tables = {
        level: table(codes == code) for code, level in named.items() if code in codes[rows.averaged]
    }
    return _described(pd.concat(tables).droplevel(1).rename_axis(fitted.names[other]), rows)
