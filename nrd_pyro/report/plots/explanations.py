"""Pictures of Shapley values."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from nrd_pyro.explain.explanation import Explanation
from nrd_pyro.predict.sample import chosen_rows
from nrd_pyro.report.plots.style import BLUE, GREY, ORANGE, labelled, named_rows, short
from nrd_pyro.report.text import figure

_MOST_POINTS = 1000


def _setting(name: str, cell: object) -> str:
    words = f"{cell:.4g}" if isinstance(cell, float) else str(cell)
    return f"{short(name, 17)} = {'missing' if pd.isna(cell) else short(words, 8)}"


def waterfall(explanation: Explanation, row: int, most: int, ax: Axes) -> Axes:
    values = explanation.values.iloc[row]
    shown = values[values != 0].abs().nlargest(most).index
    steps = values[shown].tolist()
    names = [_setting(name, explanation.data[name].iloc[row]) for name in shown]
    errors = (explanation.upper.iloc[row] - values)[shown].tolist()
    if rest := np.count_nonzero(values) - len(shown):
        steps.append(values.drop(shown).sum())
        names.append(f"{rest} more")
    prediction = explanation.base + values.sum()
    ends = prediction - np.cumsum([0, *steps])[:-1]
    colours = [ORANGE if step > 0 else BLUE for step in steps]
    ax.barh(range(len(steps)), steps, 0.6, ends - steps, color=colours)
    ax.errorbar(
        ends[: len(errors)], range(len(errors)), xerr=errors, fmt="none", color="#333", capsize=3
    )
    for at, step in enumerate(steps):
        ax.annotate(
            figure(step, "+"),
            (1.01, at),
            xycoords=("axes fraction", "data"),
            va="center",
            fontsize=8,
        )
    ax.axvline(explanation.base, color=GREY, ls=":")
    ax.axvline(prediction, color=GREY)
    ax.use_sticky_edges = False
    named_rows(ax, names)
    title = f"From {figure(explanation.base)} on average, to {figure(prediction)}"
    return labelled(ax, short(explanation.target, 50), title=title)


def contributions(explanation: Explanation, most: int, ax: Axes) -> Axes:
    rows = chosen_rows(len(explanation.values), _MOST_POINTS)
    values = explanation.values.iloc[rows]
    shown = values.abs().mean().nlargest(most).index
    jitter = np.random.default_rng(0).uniform(-0.28, 0.28, len(rows))
    for at, name in enumerate(shown):
        half_width = (explanation.upper[name] - explanation.values[name]).median()
        ax.barh(at, 2 * half_width, 0.8, -half_width, color=GREY, alpha=0.35)
        cells = explanation.data[name].iloc[rows]
        if cells.dtype.kind in "fiubM":
            ranks = cells.rank(pct=True).fillna(0.5)
            ax.scatter(values[name], at + jitter, 7, ranks, cmap="coolwarm", vmin=0, vmax=1)
        else:
            ax.scatter(values[name], at + jitter, 7, "#555")
    named_rows(ax, list(shown))
    title = "Red: a high value. Grey band: the typical interval"
    return labelled(ax, f"contribution to {short(explanation.target, 40)}", title=title)
