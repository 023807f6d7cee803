"""Pictures of what a model predicts."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import stats

from nrd_pyro.predict import measures
from nrd_pyro.predict.held_out import Checked
from nrd_pyro.report.plots.style import BLUE, GREY, ORANGE, labelled, named_rows, short
from nrd_pyro.report.validation import resampled
from nrd_pyro.tables.targets import Targets


def predictions(checked: Checked, targets: Targets, target: int, rows: str, ax: Axes) -> Axes:
    sample = checked.sample
    classes = targets.classes
    if checked.rank is None:
        counts = np.zeros((len(classes), len(classes)))
        np.add.at(counts, (sample.values[:, 0].astype(int), checked.mean.argmax(0)), sample.weight)
        ax.imshow(counts, cmap="Blues", vmax=2 * counts.max(), aspect="auto")
        for row, column in np.argwhere(counts):
            ax.text(column, row, f"{counts[row, column]:.0f}", ha="center", va="center", fontsize=8)
        named_rows(ax, classes)
        ax.set_xticks(range(len(classes)), [short(name, 12) for name in classes], parse_math=False)
        return labelled(ax, "predicted", "observed", f"Classes, {rows}")
    observed = sample.values[:, target]
    mean = checked.mean[target]
    name = short(targets.names[target])
    inside = np.abs(checked.rank[target] - 0.5) <= 0.45
    seen = sample.given > 0
    areas = 10 * (sample.weight / np.median(sample.weight)).clip(0.2, 20)
    for shown, colour, words in [
        (inside & seen, BLUE, "inside the 90% interval"),
        (~inside & seen, ORANGE, "outside"),
        (~seen, GREY, "censored"),
    ]:
        if shown.any():
            ax.scatter(
                observed[shown], mean[shown], areas[shown], colour, alpha=0.6, lw=0, label=words
            )
    ax.axline((mean[0], mean[0]), slope=1, color=GREY, lw=1)
    ax.legend(fontsize=8, framealpha=0.7)
    return labelled(ax, f"observed {name}", f"predicted {name}", f"Predictions, {rows}")


def _judged_classes(checked: Checked) -> list[int]:
    return [1] if len(checked.mean) == 2 else list(range(len(checked.mean)))


def _calibration_of_classes(checked: Checked, ax: Axes) -> None:
    """Bins of about equal size, each with Jeffreys's 95% interval for its observed share."""
    judged = _judged_classes(checked)
    chance = checked.mean[judged].ravel()
    hit = (checked.sample.values[:, 0] == np.array(judged)[:, None]).ravel()
    weight = np.tile(checked.sample.weight, len(judged))
    count = int(np.clip(len(checked.sample.weight) // 25, 3, 10))
    edges = (
        np.quantile(chance, np.arange(1, count) / count)
        if len(judged) == 1
        else np.arange(1, 8) / 8
    )
    bins = np.unique(np.searchsorted(edges, chance), return_inverse=True)[1]
    said, hits, mass = (np.bincount(bins, part * weight) for part in (chance, hit, 1))
    low, high = stats.beta.interval(0.95, hits + 0.5, mass - hits + 0.5)
    ax.plot(said / mass, hits / mass, "o-", color=BLUE)
    ax.vlines(said / mass, low, high, color=BLUE, alpha=0.6)


def roc(checked: Checked, targets: Targets, rows: str, ax: Axes) -> Axes:
    """Each class against the rest, with a 95% band from resampling the rows."""
    ax.plot([0, 1], [0, 1], color=GREY, lw=1)
    weights = resampled(checked.sample.weight, None, True)[:200]
    grid = np.linspace(0, 1, 101)
    for at in _judged_classes(checked)[:6]:
        hit = checked.sample.values[:, 0] == at
        if hit.all() or not hit.any():
            continue
        false, true = measures.roc(checked.mean[at], hit, weights)
        curves = [np.interp(grid, *pair) for pair in zip(false[1:], true[1:], strict=True)]
        area = measures.auc(checked.mean[at], hit, weights[:1])[0]
        (line,) = ax.plot(
            false[0], true[0], label=f" {short(targets.classes[at], 14)}: AUC {area:.2f}"
        )
        band = np.quantile(curves, [0.025, 0.975], axis=0)
        ax.fill_between(grid, *band, color=line.get_color(), alpha=0.2, lw=0)
    for text in ax.legend(fontsize=8, loc="lower right").get_texts():
        text.set_parse_math(False)
    return labelled(ax, "share of false positives", "share of true positives", f"ROC, {rows}")


def calibration(checked: Checked, rows: str, ax: Axes) -> Axes:
    weight = checked.sample.weight
    ax.plot([0, 1], [0, 1], color=GREY, lw=1)
    if checked.rank is None:
        _calibration_of_classes(checked, ax)
        return labelled(ax, "predicted probability", "observed share", f"Calibration, {rows}")
    levels = np.linspace(0, 1, 21)
    covered = np.average(2 * np.abs(checked.rank - 0.5) <= levels[:, None, None], 2, weight).mean(1)
    error = 2 * np.sqrt(levels * (1 - levels) * (weight @ weight)) / weight.sum()
    ax.fill_between(
        levels,
        levels - error,
        levels + error,
        color=GREY,
        alpha=0.25,
        lw=0,
        label="chance variation",
    )
    ax.plot(levels, covered, "o-", ms=3, color=BLUE)
    ax.legend(fontsize=8, frameon=False)
    return labelled(
        ax, "interval's stated coverage", "share of rows covered", f"Calibration, {rows}"
    )


def fan(history: pd.Series, future: pd.Index, paths: np.ndarray, ax: Axes) -> Axes:
    recent = history.iloc[-max(60, 3 * len(future)) :]
    ax.plot(recent.index, recent, color="#333", lw=1.2, label="observed")
    times = recent.index[-1:].append(future)
    joined = np.insert(paths, 0, recent.iloc[-1], axis=1)
    for coverage, alpha in [(0.9, 0.18), (0.5, 0.35)]:
        low, high = np.quantile(joined, [(1 - coverage) / 2, (1 + coverage) / 2], axis=0)
        ax.fill_between(
            times, low, high, color=BLUE, alpha=alpha, lw=0, label=f"{coverage:.0%} of paths"
        )
    ax.plot(times, joined.mean(0), color=BLUE, label="mean")
    ax.legend(fontsize=8, framealpha=0.7, ncols=4, loc="upper left")
    ax.margins(y=0.12)
    return labelled(ax, short(str(future.name)), short(str(history.name)), "Forecast")
