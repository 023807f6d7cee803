"""Pictures of a network of causes."""

import numpy as np
from matplotlib.axes import Axes

from nrd_pyro.causes.fitted import Causes
from nrd_pyro.report.plots.style import labelled, named_rows, remark, short

_MOST_NAMES = 70


def network(fitted: Causes, ax: Axes) -> Axes:
    """Items by causes, and beside them items by items. Items of one cause stand together."""
    loadings = fitted.matrices.loadings.numpy()
    links = fitted.matrices.links.numpy()
    if not len(loadings) and not links.any():
        return remark(ax, "The items are independent")
    sizes = np.vstack([np.abs(loadings), np.full(len(links), 1e-9)])
    order = np.lexsort((-sizes.max(0), sizes.argmax(0)))
    linked = order if links.any() else order[:0]
    table = np.vstack([loadings, (links + links.T)[linked]])[:, order].T
    limit = np.quantile(np.abs(table[table != 0]), 0.98)
    shown = ax.imshow(
        table, cmap="RdBu", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest"
    )
    ax.figure.colorbar(shown, ax=ax, label="log odds of a yes", shrink=0.7)
    names = [fitted.items.names[id] for id in order]
    columns = [*fitted.names, *names[: len(linked)]]
    if len(names) <= _MOST_NAMES:
        named_rows(ax, names)
    columns = columns if len(columns) <= _MOST_NAMES else fitted.names
    ax.set_xticks(
        range(len(columns)), [short(name, 14) for name in columns], rotation=90, parse_math=False
    )
    ax.tick_params(labelsize=min(9, 400 / len(names)))
    if len(loadings) and len(linked):
        ax.axvline(len(loadings) - 0.5, color="black", lw=1)
    return labelled(ax, title=str(fitted.model.layout))
