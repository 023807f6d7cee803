"""The next runs, and the best setting."""

from typing import Any

import numpy as np
import pandas as pd

from nrd_pyro.core.arguments import tails
from nrd_pyro.experiments import acquisition
from nrd_pyro.experiments.region import Region
from nrd_pyro.experiments.surface import Score, Surface, searched
from nrd_pyro.predict.sample import chosen_rows
from nrd_pyro.tables.errors import TableError

MOST_RUNS = 50
_SEED_ROWS = 300
# Each draw's own optimum is sought among so many of the best rows, and as many others.
_CONTENDERS = 400
# And among so many along each input, through the best row.
_LINE_POINTS = 21


def _merit(values: np.ndarray, goal: str | float) -> np.ndarray:
    """Larger is better. A goal that is a value is on the surface's own scale."""
    if isinstance(goal, str):
        return values if goal == "max" else -values
    return -np.abs(values - goal)


def _worth(surface: Surface, goal: str | float, known: np.ndarray, under_way: np.ndarray) -> Score:
    """Expected improvement. Runs under way are taken to give their mean, with no uncertainty
    left.
    """
    best = _merit(surface.moments(np.vstack([known, under_way]))[0], goal).max()
    at_runs = surface.draws(under_way) if len(under_way) else None
    noise = surface.noise(under_way) if len(under_way) else None

    def score(codes: np.ndarray) -> np.ndarray:
        mean, sd = surface.moments(codes)
        if at_runs is not None and noise is not None:
            sd = sd * np.sqrt(
                acquisition.share_of_variance_left(surface.draws(codes), at_runs, noise)
            )
        if goal == "learn":
            return sd
        if isinstance(goal, str):
            return acquisition.log_improvement(_merit(mean, goal) - best, sd)
        return acquisition.log_nearing(mean - goal, sd, max(-best, 1e-9))

    return score


def _is_among(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    seen = {row.tobytes() for row in others + 0.0}
    return np.array([row.tobytes() in seen for row in rows + 0.0], bool)


def _known(region: Region) -> np.ndarray:
    codes = region.fitted.typical.codes
    return codes[chosen_rows(len(codes), _SEED_ROWS)]


def _to_beat(region: Region) -> np.ndarray:
    """The runs so far inside the region, or else the points of it that are nearest to them."""
    known = _known(region)
    nearest = region.codes(region.shares(known))
    allowed = region.allows(nearest)
    inside = allowed & region.contains(known)
    if inside.any():
        return known[inside]
    return nearest[allowed] if allowed.any() else known


def next_runs(
    surface: Surface,
    region: Region,
    count: int,
    goal: str | float,
    candidates: np.ndarray | None,
    under_way: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """The codes of distinct rows. One that was already run comes only when no other is left."""
    goal = goal if isinstance(goal, str) else surface.on_own_scale(goal)
    to_beat = _to_beat(region)
    runs = under_way
    for done in range(count):
        score = _worth(surface, goal, to_beat, runs)
        if candidates is None:
            ranked = searched(region, score, _known(region), rng)
            ranked = ranked[~region.is_near(ranked, runs)]
        else:
            ranked = candidates[np.argsort(-score(candidates), kind="stable")]
        ranked = ranked[~_is_among(ranked, runs)]
        if not len(ranked):
            raise TableError(f"There are only {done} distinct rows to choose from, not {count}")
        runs = np.vstack([runs, ranked[_is_among(ranked, region.fitted.stored.codes).argmin()]])
    return runs[len(under_way) :]


def _lines_through(region: Region, row: np.ndarray) -> list[np.ndarray]:
    """For each input, the allowed rows that differ from this one in that input alone."""
    lines = []
    for id, span in enumerate(region.ranges):
        line = np.tile(row, (_LINE_POINTS + 1, 1))
        line[1:, id] = span.at((np.arange(_LINE_POINTS) + 0.5) / _LINE_POINTS)
        lines.append(line[region.allows(line)])
    return lines


def best_setting(
    surface: Surface,
    region: Region,
    goal: str | float,
    candidates: np.ndarray | None,
    coverage: float,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """The row of the best mean. An input's interval holds each draw's own best value of it."""
    if goal == "learn":
        raise ValueError('An optimum needs the goal "max", "min" or a value')
    aim: Any = goal if isinstance(goal, str) else surface.on_own_scale(goal)

    def score(codes: np.ndarray) -> np.ndarray:
        return _merit(surface.moments(codes)[0], aim)

    if candidates is None:
        ranked = searched(region, score, _known(region), rng)
    else:
        ranked = candidates[np.argsort(-score(candidates), kind="stable")]
    others = ranked[_CONTENDERS:]
    contenders = np.vstack(
        [ranked[:_CONTENDERS], others[chosen_rows(len(others), 2 * _CONTENDERS)]]
    )
    best = ranked[0]
    # The search crowds its rows at one value of an idle input, which a line along it makes up for.
    lines = _lines_through(region, best) if candidates is None else []
    ends = [best]
    for rows in (contenders, *lines):
        winners = rows[_merit(surface.draws(rows), aim).argmax(1)]
        ends.extend(np.quantile(winners, tails(coverage), axis=0, method="nearest"))
    settings = region.frame(np.array([best, np.min(ends, 0), np.max(ends, 0)]))

    predictor = region.fitted.predictor
    x = predictor.encoder.encode(best[None]).T
    functions = predictor.with_trend(surface.functions.parts(predictor.held(x)), x, None)
    interval = np.quantile(
        functions.means()[:, surface.target, 0],
        tails(coverage),
        method="inverted_cdf",
        weights=functions.share[:, 0],
    )
    mean = predictor.mixture(best[None]).mean()[surface.target, 0]
    settings[predictor.targets.names[surface.target]] = [mean, *interval]
    return settings.set_axis(["estimate", "lower", "upper"]).T.infer_objects()
