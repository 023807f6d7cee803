"""One self-contained HTML page. Pictures are images, so no text in them can act as markup."""

import base64
import io
import warnings
from collections.abc import Callable
from functools import partial

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nrd_pyro.predict.fitted import Fitted
from nrd_pyro.report.plots import predictions, structure
from nrd_pyro.report.summary import as_html, escaped

_MOST_EFFECTS = 12
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222 }
body { max-width: 1100px; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse; margin: 1em 0; font-variant-numeric: tabular-nums }
td, th { padding: 2px 20px 2px 0; border-bottom: 1px solid #e4e4e4; overflow-wrap: anywhere }
section { display: flex; flex-wrap: wrap; gap: 12px } img { max-width: 100% }
"""


def picture(draw: Callable[[Axes], object], size: tuple[float, float], form: str = "png") -> bytes:
    figure, buffer = Figure(size, layout="constrained"), io.BytesIO()
    draw(figure.subplots())
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(buffer, format=form, dpi=150)
    return buffer.getvalue()


def _image(
    draw: Callable[[Axes], object], words: str, size: tuple[float, float] = (5.4, 4.0)
) -> str:
    data = base64.b64encode(picture(draw, size)).decode()
    return (
        f'<img width="{size[0] * 98:.0f}" alt="{escaped(words)}" '
        f'src="data:image/png;base64,{data}">'
    )


def page(fitted: Fitted) -> str:
    targets, sample, rows = fitted.predictor.targets, fitted.sample, "training rows"
    title = escaped(f"What predicts {', '.join(targets.names)}")
    ranked = sorted(fitted.best.structure.inputs, key=lambda id: -fitted.relevance[id].effect)
    outputs = range(len(targets.classes))[-fitted.best.structure.outputs :] or range(len(targets.names))
    pairs = [(id, output) for id in ranked for output in outputs][:_MOST_EFFECTS]
    effects = [
        _image(
            partial(predictions.effect, fitted, id, output),
            f"The effect of {fitted.names[id]}",
            (3.6, 2.8),
        )
        for id, output in pairs
    ]
    fits = [
        _image(
            partial(predictions.predictions, fitted, sample, target, rows),
            "Predicted against observed",
        )
        for target in range(min(5, len(targets.names)))
    ]
    tall = (5.4, 4.0 if len(fitted.names) < 14 else 5.2)
    sections = [
        (
            "The network",
            "An input's effect is how much the prediction moves with it. Nats at stake are the "
            "evidence lost without it: under about 3, the verdict is a close call. A dropped "
            "input may still be related to the target, through a stand-in.",
            [
                _image(partial(structure.network, fitted), "The network", tall),
                _image(partial(structure.relevance, fitted), "Each input's relevance", tall),
            ],
        ),
        (
            "Effects",
            "One input varies while the others stay typical. "
            "The dark band holds the true curve with 90% "
            "probability; a light band holds 90% of new observations. These are associations, "
            "not causes.",
            effects,
        ),
        (
            "Fit",
            "These are the rows that the model learned from, "
            "so new rows will be predicted somewhat less well.",
            [*fits, _image(partial(predictions.calibration, fitted, sample, rows), "Calibration")],
        ),
        (
            "The search",
            "Each mark is a trial of a smaller or a larger network. Higher is better.",
            [_image(partial(structure.search, fitted), "The search", (8.0, 3.6))],
        ),
    ]
    body = "".join(
        f"<h2>{name}</h2><p>{words}</p><section>{''.join(images)}</section>"
        for name, words, images in sections
        if images
    )
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{title}</title><style>{_STYLE}</style></head>"
        f"<body><h1>{title}</h1>{as_html(fitted)}{body}</body></html>"
    )
