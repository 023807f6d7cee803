"""The model's survival curves beside Kaplan and Meier's."""

import numpy as np
from matplotlib.axes import Axes

from nrd_pyro.fit.views import canonical
from nrd_pyro.predict.fitted import Fitted
from nrd_pyro.predict.measures import kaplan_meier
from nrd_pyro.report.plots.style import BLUE, GREEN, ORANGE, labelled, short

_ROWS = 1500


def curves(fitted: Fitted, ax: Axes) -> Axes:
    """For each third of the rows, by their predicted time."""
    sample = canonical(fitted.stored).take(slice(_ROWS))
    predictor = fitted.predictor
    times = np.linspace(0, sample.values[:, 0].max(), 30)
    order = np.argsort(predictor.mixture(sample.codes).mean()[0], kind="stable")
    thirds = zip(
        np.array_split(order, 3),
        ("shortest", "middle", "longest"),
        (ORANGE, BLUE, GREEN),
        strict=True,
    )
    for rows, name, colour in thirds:
        third = sample.take(rows)
        mixture = predictor.numbers(third.codes)
        ended = [mixture.cdf(np.full(third.values.shape, t))[0] for t in times]
        ax.plot(times, 1 - np.average(ended, 1, third.weight), color=colour, label=f"{name} third")
        steps, surviving = kaplan_meier(third.values[:, 0], third.given, third.weight)
        ax.step(
            np.append(0, steps),
            np.append(1, surviving),
            where="post",
            color=colour,
            lw=0.9,
            ls="--",
        )
    ax.set_ylim(0, 1.02)
    ax.legend(fontsize=8, framealpha=0.7)
    title = "Survival: the model, and Kaplan-Meier dashed"
    return labelled(ax, short(predictor.targets.names[0]), "share with no event yet", title)
