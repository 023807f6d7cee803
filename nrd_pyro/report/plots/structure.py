"""Pictures of what the search chose."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from nrd_pyro.core.graph import Node
from nrd_pyro.predict.fitted import Fitted
from nrd_pyro.report.effects import joint_importances
from nrd_pyro.report.plots.style import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    labelled,
    named_rows,
    remark,
    short,
)

_MOST_ROWS = 20


def _shown_inputs(fitted: Fitted) -> list[int]:
    """Kept inputs and then dropped ones, each by size, as far as room allows."""
    rows = fitted.relevance
    size = joint_importances(fitted)
    ranked = sorted(range(len(rows)), key=lambda id: (not rows[id].kept, -size[id]))
    return ranked[: min(40, max(_MOST_ROWS, len(fitted.kept)))]


def _title(fitted: Fitted, title: str, shown: int) -> str:
    return title + f" ({shown} of {len(fitted.names)} inputs shown)" * (shown < len(fitted.names))


def network(fitted: Fitted, ax: Axes) -> Axes:
    structure = fitted.best.structure
    targets = fitted.predictor.targets
    shown = sorted(_shown_inputs(fitted))
    pruned = min(12, max(0, int(fitted.start.split("×")[1]) - len(structure.hidden)))
    faded = [Node("hidden", -1 - number) for number in range(pruned)]
    layers = [
        [Node("input", id) for id in shown],
        faded[: pruned // 2]
        + [Node("hidden", id) for id in structure.hidden]
        + faded[pruned // 2 :],
        [Node("output", id) for id in range(structure.outputs)],
    ]
    at = {
        node: (x, 1 - (y + 0.5) / len(layer))
        for x, layer in enumerate(layers)
        for y, node in enumerate(layer)
    }
    edges: dict[tuple[Node, Node], float] = {}
    for weight, value in zip(
        structure.weights, structure.masked(fitted.best.mean).tolist(), strict=True
    ):
        if weight.source in at and weight.target in at and value:
            edges[weight[:2]] = max(edges.get(weight[:2], 0.0), value, key=abs)
    for kinds, style in [
        (("input", "hidden"), "-"),
        (("hidden", "output"), "-"),
        (("input", "output"), "--"),
    ]:
        block = {
            ends: value for ends, value in edges.items() if (ends[0].kind, ends[1].kind) == kinds
        }
        largest = max(map(abs, block.values()), default=1.0)
        widths = [0.2 + 2.6 * abs(value) / largest for value in block.values()]
        colours = [BLUE if value > 0 else ORANGE for value in block.values()]
        lines = [(at[source], at[target]) for source, target in block]
        if lines:
            ax.add_collection(
                LineCollection(
                    lines, linewidths=widths, colors=colours, linestyles=style, alpha=0.7
                )
            )
    outputs = targets.output_names(structure.outputs)
    for node, (x, y) in at.items():
        alive = fitted.relevance[node.id].kept if node.kind == "input" else node.id >= 0
        size = min(11, 150 / len(layers[x]))
        ax.plot(
            x,
            y,
            "o",
            ms=size,
            mfc="#333" if alive else "white",
            mec="#333" if alive else GREY,
            zorder=3,
        )
        if node.kind != "hidden":
            name, side = (fitted.names[node.id], -1) if x == 0 else (outputs[node.id], 1)
            options: dict[str, Any] = {
                "ha": "right" if x == 0 else "left",
                "va": "center",
                "color": "black" if alive else GREY,
            }
            ax.text(
                x + 0.07 * side,
                y,
                short(name),
                fontsize=min(9, 200 / len(layers[x])),
                parse_math=False,
                **options,
            )
    key = (
        "blue: positive, orange: negative" + ", dashed: skip" * structure.skip + ", hollow: pruned"
    )
    ax.text(1, -0.05, key, ha="center", fontsize=8, color="dimgrey")
    ax.set(xlim=(-0.7, 2.6), ylim=(-0.07, 1))
    ax.set_axis_off()
    return labelled(ax, title=_title(fitted, "The small network", len(shown)))


def _bars(fitted: Fitted, ids: list[int], marked: list[bool], remarks: list[str], ax: Axes) -> Axes:
    """Each input's importance, in colour if it is `marked`."""
    targets = fitted.predictor.targets
    if not ids:
        return remark(ax, "There is no usable input")
    lengths = joint_importances(fitted)[ids]
    bars = ax.barh(range(len(ids)), lengths, 0.65, color=[BLUE if on else GREY for on in marked])
    ax.bar_label(bars, remarks, padding=4, fontsize=8)
    named_rows(ax, [fitted.names[id] for id in ids])
    ax.set_xlim(0, (1.2 + max(map(len, remarks)) / 25) * lengths.max() or 1)
    unit = short(targets.names[0]) if len(targets.names) == 1 else "the targets' sds"
    words = f"importance, in {'probability' if targets.classes else unit}"
    return labelled(ax, words, title=_title(fitted, "Relevance", len(ids)))


def relevance(fitted: Fitted, ax: Axes) -> Axes:
    """With the search's verdicts."""
    ids = _shown_inputs(fitted)
    rows = [fitted.relevance[id] for id in ids]
    remarks = []
    for row in rows:
        words = [] if row.kept else ["dropped"]
        words += [] if row.nats is None else [f"{row.nats:+.0f} nats"]
        words += [f"{row.restarts:.0%} of restarts"] if len(fitted.committee) > 1 else []
        words += ["drives the noise"] if row.noise_nats is not None else []
        remarks.append(", ".join(words))
    return _bars(fitted, ids, [row.kept for row in rows], remarks, ax)


def probabilities(fitted: Fitted, ax: Axes) -> Axes:
    """With each input's probability of mattering, which is its only verdict here."""
    ids = np.argsort(-joint_importances(fitted), kind="stable")[:_MOST_ROWS].tolist()
    chances = [fitted.relevance[id].probability for id in ids]
    remarks = ["" if chance is None else f"{chance:.0%}" for chance in chances]
    return _bars(fitted, ids, [chance is None or chance > 0.5 for chance in chances], remarks, ax)


def search(fitted: Fitted, ax: Axes) -> Axes:
    moves = fitted.moves
    if not moves:
        return remark(ax, "No change of structure was tried")
    standing = np.array([moves[0].before, *(m.after if m.accepted else m.before for m in moves)])
    # A refused move can lie far below, and would flatten the rest.
    floor = standing.min() - 0.4 * max(np.ptp(standing), 10)
    ax.step(range(len(standing)), standing, where="post", color="#333", lw=1.2)
    for kind, accepted, marker, colour, label in [
        ("remove", True, "v", BLUE, "removed"),
        ("grow", True, "^", GREEN, "grown"),
        ("remove", False, "x", GREY, "removal refused"),
        ("grow", False, "+", ORANGE, "growth refused"),
    ]:
        points = [
            (at, max(m.after, floor))
            for at, m in enumerate(moves, 1)
            if (m.move, m.accepted) == (kind, accepted)
        ]
        if points:
            ax.plot(*zip(*points, strict=True), marker, color=colour, label=label)
    taken = [at for at, move in enumerate(moves, 1) if move.accepted]
    taken = list({moves[at - 1].structure: at for at in reversed(taken)}.values())[::-1]
    for at in taken[:: -max(1, len(taken) // 5)]:
        ax.annotate(
            moves[at - 1].structure,
            (at, standing[at]),
            (2, 7),
            textcoords="offset points",
            ha="right",
            fontsize=8,
        )
    if any(move.after < floor for move in moves):
        ax.axhline(floor, color=GREY, lw=0.6, ls=":", label="or lower")
    ax.margins(y=0.12)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(fontsize=8, framealpha=0.7)
    return labelled(
        ax,
        "trial",
        f"{'evidence estimate' if fitted.evidence.family == 'joint' else 'bound'} (nats)",
        "The search",
    )


def comparison(table: pd.DataFrame, ax: Axes) -> Axes:
    """Each prior's two networks, each against the best of its kind."""
    for prefix, shift, colour, label in [
        ("", 0.12, BLUE, "wide network"),
        ("small_", -0.12, ORANGE, "small network"),
    ]:
        ax.errorbar(
            table[f"{prefix}log_density"],
            np.arange(len(table)) + shift,
            xerr=table[f"{prefix}difference_se"],
            fmt="o",
            color=colour,
            capsize=3,
            label=label,
        )
    for at, row in enumerate(table.itertuples()):
        words = f"{row.structure}, {row.weights} weights"
        place = row.small_log_density, at - 0.12
        ax.annotate(
            words, place, (0, 6), textcoords="offset points", ha="center", fontsize=8, color=ORANGE
        )
    named_rows(ax, [str(name) for name in table.index])
    ax.margins(x=0.2)
    ax.legend(fontsize=8)
    return labelled(
        ax, "held-out log density per row (± 1 paired standard error from the best)", title="Priors"
    )


def layers(table: pd.DataFrame, ax: Axes) -> Axes:
    """The share of each layer's nodes that a pruned module keeps."""
    before, after = (
        [table[f"inputs_{when}"].iloc[0], *table[f"outputs_{when}"]] for when in ("before", "after")
    )
    ax.barh(range(len(before)), 1, 0.65, color=GREY, alpha=0.3)
    bars = ax.barh(range(len(before)), np.divide(after, before), 0.65, color=BLUE)
    ax.bar_label(
        bars,
        [f" {kept:,} of {every:,}" for kept, every in zip(after, before, strict=True)],
        fontsize=8,
    )
    named_rows(ax, ["inputs", *(f"layer {name}" for name in table.index)])
    ax.set_xlim(0, 1.2)
    return labelled(ax, "share of nodes kept")
