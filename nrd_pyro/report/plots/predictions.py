"""Pictures of what a model predicts."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from nrd_pyro.predict.fitted import Fitted, Sample, chosen_rows
from nrd_pyro.report.plots.style import BLUE, GREY, ORANGE, labelled, named_rows, short
from nrd_pyro.tables.encoding import NumberCoder

_MOST_POINTS = 1500


def _typical_row(fitted: Fitted) -> np.ndarray:
    coders = fitted.predictor.encoder.coders
    return np.array(
        [
            c.median if isinstance(c, NumberCoder) else c.shown[int(np.argmax(c.shares))]
            for c in coders
        ],
        float,
    )


def effect(fitted: Fitted, id: int, target: int, ax: Axes) -> Axes:
    """One input varies, while the others stay at their medians or commonest levels."""
    predictor, column, coder = (
        fitted.predictor,
        fitted.schema.columns[id],
        fitted.predictor.encoder.coders[id],
    )
    if isinstance(coder, NumberCoder):
        first, last = coder.scale.forward(np.array([coder.low, coder.high]))
        grid = coder.scale.inverse(np.linspace(first, last, 120))
    else:
        grid = np.sort(
            np.argsort(-np.bincount(fitted.sample.codes[:, id].clip(0).astype(int)))[:12]
        )
    codes = np.tile(_typical_row(fitted), (len(grid), 1))
    codes[:, id] = grid
    drawn = predictor.drawn(predictor.network.draws(200, np.random.default_rng(0)), codes)
    middle = predictor.mixture(codes).mean()[target]
    bands = [tuple(np.quantile(drawn.means()[:, target], [0.05, 0.95], axis=0))]
    if predictor.targets.classes:
        name = f"chance of {predictor.targets.classes[target]}"
    else:
        name, mixture = predictor.targets.names[target], predictor.numbers(codes)
        bands.append(tuple(mixture.quantile(level)[target] for level in (0.05, 0.95)))
    if column.levels:
        for (low, high), width in zip(bands, (5, 1), strict=False):
            ax.vlines(range(len(grid)), low, high, color=BLUE, lw=width, alpha=0.5)
        ax.plot(middle, "o", color=BLUE)
        names = [short(column.levels[level], 12) for level in grid]
        ax.set_xticks(
            range(len(grid)), names, parse_math=False, rotation=40, ha="right", fontsize=8
        )
        ax.margins(x=0.2)
    else:
        seen = fitted.sample.codes[chosen_rows(len(fitted.sample.codes), 300), id].clip(
            grid[0], grid[-1]
        )
        x, seen = (
            pd.to_datetime(part, unit="D") if column.dated else part for part in (grid, seen)
        )
        for (low, high), alpha in zip(bands, (0.35, 0.12), strict=False):
            ax.fill_between(x, low, high, color=BLUE, alpha=alpha, lw=0)
        ax.plot(x, middle, color=BLUE)
        ax.plot(
            seen,
            np.full(len(seen), 0.02),
            "|",
            color="#333",
            alpha=0.3,
            transform=ax.get_xaxis_transform(),
        )
        if column.dated:
            ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=6))
            ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    return labelled(ax, short(column.name), short(name))


def predictions(fitted: Fitted, sample: Sample, target: int, rows: str, ax: Axes) -> Axes:
    predictor, classes = fitted.predictor, fitted.predictor.targets.classes
    if classes:
        counts = np.zeros((len(classes), len(classes)), int)
        np.add.at(
            counts,
            (sample.values[:, 0].astype(int), predictor.mixture(sample.codes).mean().argmax(0)),
            1,
        )
        ax.imshow(counts, cmap="Blues", vmax=2 * counts.max(), aspect="auto")
        for row, column in np.argwhere(counts):
            ax.text(column, row, str(counts[row, column]), ha="center", va="center", fontsize=8)
        named_rows(ax, classes)
        ax.set_xticks(range(len(classes)), [short(name, 12) for name in classes], parse_math=False)
        return labelled(ax, "predicted", "observed", f"Classes, {rows}")
    sample = sample.take(chosen_rows(len(sample.codes), _MOST_POINTS))
    mixture, observed, name = (
        predictor.numbers(sample.codes),
        sample.values[:, target],
        short(predictor.targets.names[target]),
    )
    mean, inside = (
        mixture.moments()[0][target],
        np.abs(mixture.average(mixture.cdfs(sample.values))[target] - 0.5) <= 0.45,
    )
    ax.plot(
        observed[inside], mean[inside], ".", color=BLUE, alpha=0.5, label="inside the 90% interval"
    )
    ax.plot(observed[~inside], mean[~inside], ".", color=ORANGE, alpha=0.8, label="outside")
    ax.axline((mean[0], mean[0]), slope=1, color=GREY, lw=1)
    ax.legend(fontsize=8, framealpha=0.7)
    return labelled(ax, f"observed {name}", f"predicted {name}", f"Predictions, {rows}")


def calibration(fitted: Fitted, sample: Sample, rows: str, ax: Axes) -> Axes:
    predictor = fitted.predictor
    ax.plot([0, 1], [0, 1], color=GREY, lw=1)
    if predictor.targets.classes:
        chances = predictor.mixture(sample.codes).mean()
        hits = sample.values[:, 0] == np.arange(len(chances))[:, None]
        bins = (
            pd.DataFrame({"said": chances.ravel(), "seen": hits.ravel()})
            .groupby((chances.ravel() * 7.999).astype(int))
            .mean()
        )
        ax.plot(bins["said"], bins["seen"], "o-", color=BLUE)
        return labelled(ax, "predicted probability", "observed share", f"Calibration, {rows}")
    widths = (
        2
        * np.abs(
            predictor.numbers(sample.codes).cdfs(sample.values).mean(0) - 0.5
        ).ravel()
    )
    levels = np.linspace(0, 1, 21)
    error = 2 * np.sqrt(levels * (1 - levels) / len(sample.codes))
    ax.fill_between(
        levels,
        levels - error,
        levels + error,
        color=GREY,
        alpha=0.25,
        lw=0,
        label="chance variation",
    )
    ax.plot(levels, (widths <= levels[:, None]).mean(1), "o-", ms=3, color=BLUE)
    ax.legend(fontsize=8, frameon=False)
    return labelled(
        ax, "interval's stated coverage", "share of rows covered", f"Calibration, {rows}"
    )


def fan(history: pd.Series, future: pd.Index, paths: np.ndarray, ax: Axes) -> Axes:
    recent = history.iloc[-max(60, 3 * len(future)) :]
    ax.plot(recent.index, recent, color="#333", lw=1.2, label="observed")
    times, joined = recent.index[-1:].append(future), np.insert(paths, 0, recent.iloc[-1], axis=1)
    for coverage, alpha in [(0.9, 0.18), (0.5, 0.35)]:
        low, high = np.quantile(joined, [(1 - coverage) / 2, (1 + coverage) / 2], axis=0)
        ax.fill_between(
            times, low, high, color=BLUE, alpha=alpha, lw=0, label=f"{coverage:.0%} of paths"
        )
    ax.plot(times, joined.mean(0), color=BLUE, label="mean")
    ax.legend(fontsize=8, framealpha=0.7, ncols=4, loc="upper left")
    ax.margins(y=0.12)
    return labelled(ax, short(str(future.name)), short(str(history.name)), "Forecast")
