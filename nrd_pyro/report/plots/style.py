"""What the pictures share. A user's text is never parsed as mathematics."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import AutoLocator

from nrd_pyro.tables.errors import printable

# Told apart with any kind of colour vision (Okabe and Ito).
BLUE, ORANGE, GREEN, GREY = "#0072b2", "#d55e00", "#009e73", "#a8a8a8"


def short(name: str, most: int = 28) -> str:
    name = printable(name)
    return name if len(name) <= most else name[: most - 1] + "…"


def labelled(ax: Axes, x: str = "", y: str = "", title: str = "") -> Axes:
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    ax.set_title(title, parse_math=False, loc="left", fontsize="medium")
    if isinstance(ax.xaxis.get_major_locator(), AutoLocator) and np.abs(ax.get_xlim()).max() >= 1e4:
        # Long numbers would run together.
        ax.locator_params("x", nbins=4)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def named_rows(ax: Axes, names: Sequence[str]) -> None:
    ax.set_yticks(range(len(names)), [short(name) for name in names], parse_math=False)
    ax.set_ylim(max(len(names), 1) - 0.5, -0.5)


def remark(ax: Axes, text: str) -> Axes:
    ax.text(0.5, 0.5, text, ha="center", va="center", transform=ax.transAxes, color="dimgrey")
    ax.set_axis_off()
    return ax


def axes(ax: Axes | None, size: tuple[float, float] = (6.0, 4.0)) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.figure(figsize=size, layout="constrained").add_subplot()
