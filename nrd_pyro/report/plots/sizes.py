"""Pictures of the small network's size: the path, and the nodes that pruning kept."""

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from nrd_pyro.predict.fitted import Fitted
from nrd_pyro.report.plots.style import BLUE, GREEN, GREY, ORANGE, labelled, remark, short
from nrd_pyro.report.small_network import node_table, path_table

# Errors are on a straight scale up to this share, and on a log scale past it.
_STRAIGHT = 0.1
_MOST_LABELS = 20


def _log_x(ax: Axes) -> None:
    ax.set_xscale("log")
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    ax.xaxis.set_minor_formatter(NullFormatter())


def path(fitted: Fitted, ax: Axes) -> Axes:
    table = path_table(fitted)
    laws = table.dropna(subset="probability")
    table = table.drop(laws.index)
    if len(laws):
        ax.plot(
            laws["weights"],
            laws["extra_error"].clip(lower=0),
            "D",
            color=GREEN,
            label="laws",
            clip_on=False,
        )
    ax.plot(table["weights"], table["extra_error"], "o-", color=BLUE, ms=4, label="any inputs")
    for row in table.drop_duplicates("inputs")[:8].itertuples():
        place = row.weights, row.extra_error
        ax.annotate(row.inputs, place, (4, 4), textcoords="offset points", fontsize=8, color=BLUE)
    if fitted.extra_error is not None:
        size = fitted.best.structure.size
        ax.plot(size, fitted.extra_error, "*", color=ORANGE, ms=13, label="this formula")
    _log_x(ax)
    ax.set_yscale("symlog", linthresh=_STRAIGHT)
    ticks = [0, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 100]
    ax.set_yticks([tick for tick in ticks if tick <= 2.5 * max(0.02, table["extra_error"].max())])
    ax.set_ylim(bottom=0)
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.legend(fontsize=8, title="small numbers count inputs", title_fontsize=8)
    return labelled(ax, "weights", "expected error, over the wide network's", "Size against error")


def nodes(fitted: Fitted, ax: Axes) -> Axes:
    table = node_table(fitted)
    if table.empty:
        return remark(ax, "There is no node")
    for kind, marker, colour in (("input", "o", BLUE), ("hidden", "s", ORANGE)):
        rows = table[table["kind"] == kind]
        precisions = rows[["precision_before", "precision_after"]].to_numpy().T
        gammas = rows[["gamma_before", "gamma_after"]].to_numpy().T
        ax.plot(precisions, gammas, color=GREY, lw=0.6)
        ax.plot(precisions[0], gammas[0], marker, mfc="white", mec=colour, label=f"{kind}, before")
        ax.plot(precisions[1], gammas[1], marker, color=colour, label=f"{kind}, after")
    for row in table[table["kept"]].nlargest(_MOST_LABELS, "gamma_after").itertuples():
        place = row.precision_after, row.gamma_after
        name = short(row.Index, 16)
        ax.annotate(name, place, (5, 3), textcoords="offset points", fontsize=8, parse_math=False)
    _log_x(ax)
    ax.legend(fontsize=8)
    return labelled(
        ax, "precision", "γ: well-determined weights", "Nodes, before and after pruning"
    )
