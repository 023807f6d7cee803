"""A fit's Shapley values, for a stretch of rows at a time."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import stats

from nrd_pyro.explain.shapley import contributions, herded, orders_for, stratified
from nrd_pyro.predict.anonymous import synthetic_rows
from nrd_pyro.predict.answers import kept_as
from nrd_pyro.predict.fitted import Fitted
from nrd_pyro.predict.predictor import Functions
from nrd_pyro.predict.sample import Sample

# The draws fall into teams, and each team meets its own few background rows. The teams' mean has
# seen every draw and background, at a fraction of the cost of all pairs.
_TEAMS = 4
_DRAWS_A_TEAM = 8
_BACKGROUNDS_A_TEAM = 8
# Few players get more orders, so that a background is met in about so many turns.
_TURNS = 24
# Mixed rows × columns in one stretch.
_CELLS = 2**19


class Shares(NamedTuple):
    """Each is rows × players."""

    values: np.ndarray
    half_widths: np.ndarray


@kept_as("mean", np.array)
def average_prediction(fitted: Fitted) -> np.ndarray:
    """Of each target or class, on the training rows."""
    rows = fitted.typical
    return np.asarray(np.average(fitted.predictor.means(rows.codes, rows.given), 1, rows.weight))


def background_of(fitted: Fitted, rows: Sample) -> Sample:
    """A few rows that are spread like these."""
    table = np.column_stack([rows.codes, rows.given])
    kept = [id for id, row in enumerate(fitted.relevance) if row.kept]
    chosen = table[herded(table[:, [*kept, -1]], _TEAMS * _BACKGROUNDS_A_TEAM)]
    is_level = [bool(column.levels) for column in fitted.schema.columns] + [True]
    chosen = np.column_stack(list(map(stratified, chosen.T, table.T, is_level)))
    return Sample(chosen[:, :-1], rows.values[: len(chosen)], np.ones(len(chosen)), chosen[:, -1])


class ShapleyExplainer:
    """Of one target or class. The players are the inputs that are read, and then any exposure."""

    def __init__(self, fitted: Fitted, target: int) -> None:
        self.predictor = predictor = fitted.predictor
        self.target = target
        # Synthetic rows, so that a saved model has the same ones.
        synthetic = fitted.synthetic or synthetic_rows(fitted)
        self.background = background_of(fitted, synthetic)
        self.base = float(average_prediction(fitted)[target])
        inputs = predictor.inputs
        self.names = [fitted.names[id] for id in inputs]
        self.names += [predictor.targets.given] if predictor.targets.given else []
        # A column that nothing reads may go with any player.
        player_of = np.zeros(len(fitted.names) + 1, int)
        player_of[inputs] = np.arange(len(inputs))
        player_of[-1] = len(self.names) - 1
        self.owners = np.repeat(player_of, [*predictor.encoder.widths, 1])

        rng = np.random.default_rng(0)
        functions, narrowing = predictor.functions(_TEAMS * _DRAWS_A_TEAM, rng).narrowed()
        self.widening = 1 / narrowing
        places = np.resize(np.arange(len(functions)), max(2 * _TEAMS, len(functions)))
        self.teams = [functions.taken(places[team::_TEAMS]) for team in range(_TEAMS)]
        players = max(1, len(self.names))
        pairs = max(1, _TURNS // players) if players > 2 else 1
        self.turns = [orders_for(players, _BACKGROUNDS_A_TEAM, pairs, rng) for _ in self.teams]
        self.chunk_rows = max(1, _CELLS // (self.turns[0].size * max(16, len(self.owners))))
        self.offsets = self._offsets(synthetic) if self.names else np.zeros(0)

    def _offsets(self, rows: Sample) -> np.ndarray:
        """Each player's average share over the rows, which a background of them all makes zero.

        A few backgrounds cannot hold a rare level in its true proportion. Each meets some rows.
        """
        table = self._table(rows.codes, rows.given)
        backgrounds = self._table(self.background.codes, self.background.given)
        each = []
        for number, background in enumerate(backgrounds):
            team, place = divmod(number, _BACKGROUNDS_A_TEAM)
            function = partial(self._drawn, self.teams[team])
            turns = self.turns[team][place, :: self.turns[team].shape[1] // 2]
            some = table[number :: len(backgrounds)]
            each.append(
                contributions(function, some, background[None], self.owners, turns[None]).mean(0)
            )
        return np.asarray(np.vstack(each).mean(0))

    def _predicted(self, codes: np.ndarray, given: np.ndarray) -> np.ndarray:
        return np.asarray(self.predictor.mixture(codes, given).mean()[self.target])

    def _table(self, codes: np.ndarray, given: np.ndarray) -> np.ndarray:
        return np.column_stack([self.predictor.encoded(codes), given])

    def _drawn(self, team: Functions, table: np.ndarray) -> np.ndarray:
        return team.at(table[:, :-1], table[:, -1]).means()[:, self.target]

    def shares(self, codes: np.ndarray, given: np.ndarray, level: float) -> Shares:
        """The half-widths reach to this quantile of the posterior."""
        if not self.names:
            return Shares(np.zeros((len(codes), 0)), np.zeros((len(codes), 0)))
        table = self._table(codes, given)
        backgrounds = np.split(self._table(self.background.codes, self.background.given), _TEAMS)
        by_team = [
            contributions(partial(self._drawn, team), table, background, self.owners, turns)
            for team, background, turns in zip(self.teams, backgrounds, self.turns, strict=True)
        ]
        values = np.mean([each.mean(0) for each in by_team], 0) - self.offsets
        deviations = np.concatenate([each - each.mean(0) for each in by_team])
        unit = np.abs(deviations).max() or 1.0
        freedom = len(deviations) - _TEAMS
        variances = ((deviations / unit) ** 2).sum(0) / freedom
        # What these few draws miss of the prediction goes to the players that they are least sure
        # of.
        missed = self._predicted(codes, given) - self.base - values.sum(1)
        weights = variances + 1e-30
        values += missed[:, None] * weights / weights.sum(1, keepdims=True)
        half_widths = stats.t.ppf(level, freedom) * self.widening * unit * np.sqrt(variances)
        return Shares(values, half_widths)
