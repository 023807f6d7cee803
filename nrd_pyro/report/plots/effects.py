"""Pictures of how the inputs move the prediction."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from nrd_pyro.predict.fitted import Fitted
from nrd_pyro.predict.sample import chosen_rows
from nrd_pyro.report.effects import curve, points, quantiles_of
from nrd_pyro.report.plots.style import BLUE, GREEN, ORANGE, labelled, short
from nrd_pyro.report.probe import probe
from nrd_pyro.tables.dates import dates_of

PAIR_ROWS = 150
_BAND = (0.025, 0.975)
_COLOURS = (BLUE, ORANGE, GREEN, "#cc79a7", "#e69f00", "#56b4e9")


def _outcome(fitted: Fitted, target: int) -> str:
    targets = fitted.predictor.targets
    return short(
        f"chance of {targets.classes[target]}" if targets.classes else targets.names[target]
    )


def shared_limits(fitted: Fitted, ids: Sequence[int], target: int) -> tuple[float, float]:
    ends = np.hstack([quantiles_of(curve(fitted, id).draws[:, target], _BAND) for id in ids])
    margin = 0.06 * np.ptp(ends) or 1.0
    return ends.min() - margin, ends.max() + margin


def _draw(
    fitted: Fitted,
    id: int,
    places: np.ndarray,
    names: list[str] | None,
    draws: np.ndarray,
    ax: Axes,
    colour: str = BLUE,
    shift: float = 0.0,
) -> None:
    low, high = quantiles_of(draws, _BAND)
    if names:
        at = np.arange(len(names))
        ax.plot(at + shift, draws.mean(0), "o", color=colour)
        ax.vlines(at + shift, low, high, color=colour, lw=2, alpha=0.6)
        turned = {"rotation": 40, "ha": "right"} if sum(map(len, names)) > 24 else {}
        ax.set_xticks(
            at,
            [short(name, 12) for name in names],
            parse_math=False,
            fontsize=8,
            **turned,  # type: ignore[arg-type]
        )
        ax.set_xlim(-0.6, len(names) - 0.4)
        return
    dated = fitted.schema.columns[id].dated
    x = dates_of(places) if dated else places
    ax.plot(x, draws.mean(0), color=colour)
    ax.fill_between(x, low, high, color=colour, alpha=0.25, lw=0)
    if dated:
        ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=6))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def effect(
    fitted: Fitted, id: int, target: int, limits: tuple[float, float] | None, ax: Axes
) -> Axes:
    places, draws, names = curve(fitted, id)
    _draw(fitted, id, places, names, draws[:, target], ax)
    if not names:
        seen = fitted.sample.codes[chosen_rows(len(fitted.sample.codes), 300), id].clip(
            places[0], places[-1]
        )
        seen = dates_of(seen) if fitted.schema.columns[id].dated else seen
        ax.plot(
            seen,
            np.full(len(seen), 0.02),
            "|",
            color="#333",
            alpha=0.3,
            transform=ax.get_xaxis_transform(),
        )
    if limits:
        ax.set_ylim(limits)
    return labelled(ax, short(fitted.names[id]), _outcome(fitted, target))


def pair(fitted: Fitted, first: int, second: int, target: int, ax: Axes) -> Axes:
    """The prediction along one input, at a few values of the other, where such rows exist."""
    if points(fitted, first) and not points(fitted, second):
        first, second = second, first
    seen = probe(fitted, PAIR_ROWS, 100)
    places, _, names = curve(fitted, first)
    others, _, labels = curve(fitted, second)
    chosen = (
        others[: len(_COLOURS)]
        if labels
        else np.unique(np.quantile(others, [0.15, 0.5, 0.85], method="nearest"))
    )
    codes = fitted.typical.codes
    nearest = np.abs(codes[:, second, None] - chosen).argmin(1)
    for at, value in enumerate(chosen):
        x = seen.with_codes(second, value)
        beside = codes[nearest == at, first]
        grid = (
            places
            if names or np.isnan(beside).all()
            else np.linspace(np.nanquantile(beside, 0.02), np.nanquantile(beside, 0.98), 15)
        )
        draws = [
            seen.respond(seen.with_codes(first, place, x)).mean[:, target] @ seen.share
            for place in grid
        ]
        _draw(
            fitted,
            first,
            grid,
            names,
            np.stack(draws, 1),
            ax,
            _COLOURS[at],
            0.1 * (at - (len(chosen) - 1) / 2),
        )
        ax.lines[-1].set_label(f" {short(labels[at], 14) if labels else f'{value:.3g}'}")
    legend = ax.legend(title=short(fitted.names[second]), fontsize=8, framealpha=0.7)
    for text in (legend.get_title(), *legend.get_texts()):
        text.set_parse_math(False)
    return labelled(ax, short(fitted.names[first]), _outcome(fitted, target))
