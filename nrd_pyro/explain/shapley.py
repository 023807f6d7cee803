"""Interventional Shapley values by sampled orders of the players: mathematics on plain arrays.

A row's players replace a background row's, one at a time, and each is credited with the change.
Every order comes with its reverse, which is exact for all interactions of two players.
"""

from collections.abc import Callable

import numpy as np
from scipy import stats


def orders_for(players: int, backgrounds: int, pairs: int, rng: np.random.Generator) -> np.ndarray:
    """Backgrounds × orders × players: the turn at which each player enters."""
    turns = rng.permuted(np.tile(np.arange(players), (backgrounds, pairs, 1)), axis=2)
    return np.concatenate([turns, players - 1 - turns], 1)


def contributions(
    function: Callable[[np.ndarray], np.ndarray],
    x: np.ndarray,
    background: np.ndarray,
    owners: np.ndarray,
    turns: np.ndarray,
) -> np.ndarray:
    """Draws × rows × players. `function` takes rows × columns to draws × rows.

    `owners` has each column's player, and `turns` is from `orders_for`.
    """
    players = turns.shape[2]
    at_background = function(background)
    at_x = function(x)
    # Draws × rows × backgrounds × orders × the number of players who have entered.
    values = np.empty((len(at_x), len(x), *turns.shape[:2], players + 1))
    values[..., 0] = at_background[:, None, :, None]
    values[..., -1] = at_x[:, :, None, None]
    if players > 1:
        has_entered = turns[:, :, None, owners] < np.arange(1, players)[:, None]
        mixed = np.where(has_entered, x[:, None, None, None], background[:, None, None])
        between = function(mixed.reshape(-1, x.shape[1]))
        values[..., 1:-1] = between.reshape(len(at_x), *mixed.shape[:-1])
    enters = 1.0 * (turns[:, :, None] == np.arange(players)[:, None])
    edges = (0, 0), (0, 0), (1, 1), (0, 0)
    credit = -np.diff(np.pad(enters, edges), axis=2) / turns[..., 0].size
    return np.asarray(values.reshape(len(at_x), len(x), -1) @ credit.reshape(-1, players))


def herded(rows: np.ndarray, count: int) -> np.ndarray:
    """The places of rows, each chosen so that the mean of those so far is nearest that of all."""
    ranks = stats.rankdata(np.nan_to_num(rows, nan=np.inf), axis=0) / len(rows) - 0.5
    features = np.hstack([ranks, 2 * ranks**2])
    features -= features.mean(0)
    chosen: list[int] = []
    for _ in range(count):
        distances = ((features + features[chosen].sum(0)) ** 2).sum(1)
        distances[chosen] = np.inf
        chosen.append(int(distances.argmin()))
    return np.array(chosen)


def stratified(chosen: np.ndarray, column: np.ndarray, is_level: bool) -> np.ndarray:
    """In place of each chosen value, by rank, one that stands for an equal slice of the column."""
    slices = np.array_split(np.sort(column), len(chosen))
    middles = np.array([part[len(part) // 2] for part in slices])
    if not is_level:
        means = np.array([part.mean() for part in slices])
        middles = np.where(np.isnan(means), middles, means)
    return np.asarray(middles[np.argsort(np.argsort(chosen, kind="stable"))])
