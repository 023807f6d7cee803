"""One self-contained HTML page. Pictures are images, so no text in them can act as markup."""

import base64
import io
import warnings
from collections.abc import Callable
from functools import partial

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nrd_pyro.fit.views import SEARCH_ROWS
from nrd_pyro.predict.anonymous import unlabelled
from nrd_pyro.predict.fitted import Fitted
from nrd_pyro.report import summary
from nrd_pyro.report.effects import USUAL, input_id, outcomes
from nrd_pyro.report.findings import CHECKED_ROWS, best_check
from nrd_pyro.report.interactions import interactions
from nrd_pyro.report.languages import written
from nrd_pyro.report.plots import effects, predictions, sizes, structure, survival
from nrd_pyro.report.text import as_html, escaped

_MOST_EFFECTS = 12
_MOST_PAIRS = 3
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222 }
body { max-width: 1100px; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse; margin: 1em 0; font-variant-numeric: tabular-nums }
pre { white-space: pre-wrap; background: #f6f6f6; padding: 1em; font-size: 13px }
.facts td:first-child { font-weight: 600; white-space: nowrap; vertical-align: top }
td, th { padding: 2px 20px 2px 0; border-bottom: 1px solid #e4e4e4; overflow-wrap: anywhere }
section { display: flex; flex-wrap: wrap; gap: 12px } img { max-width: 100% }
"""


def picture(draw: Callable[[Axes], object], size: tuple[float, float], form: str = "png") -> bytes:
    figure = Figure(size, layout="constrained")
    buffer = io.BytesIO()
    draw(figure.subplots())
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(buffer, format=form, dpi=150, metadata={"Creator": "nrd_pyro"})
    return buffer.getvalue()


def image(
    draw: Callable[[Axes], object], words: str, size: tuple[float, float] = (5.4, 4.0)
) -> str:
    data = base64.b64encode(picture(draw, size)).decode()
    return (
        f'<img width="{size[0] * 98:.0f}" alt="{escaped(words)}" '
        f'src="data:image/png;base64,{data}">'
    )


def section(title: str, words: str, body: str) -> str:
    return f"<h2>{title}</h2><p>{words}</p>{body}" if body else ""


def row_of(images: list[str]) -> str:
    return f"<section>{''.join(images)}</section>" if images else ""


def document(title: str, body: str) -> str:
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escaped(title)}</title><style>{_STYLE}</style></head>"
        f"<body><h1>{escaped(title)}</h1>{body}</body></html>"
    )


def _curves(fitted: Fitted) -> list[str]:
    targets = list(outcomes(fitted))[:4]
    ids = [id for id in summary.shown_inputs(fitted) if id not in fitted.private_ids]
    ids = ids[: _MOST_EFFECTS // len(targets)]
    return [
        image(
            partial(effects.effect, fitted, id, target, effects.shared_limits(fitted, ids, target)),
            f"The effect of {fitted.names[id]}",
            (3.6, 2.8),
        )
        for target in targets
        for id in ids
    ]


def _pairs(fitted: Fitted) -> list[str]:
    places = {name: at for at, name in outcomes(fitted).items()}
    table = interactions(fitted, 0.95).query("clear").drop_duplicates(["first", "second"])
    return [
        image(
            partial(
                effects.pair,
                fitted,
                input_id(fitted, row.first),
                input_id(fitted, row.second),
                places[row.target],
            ),
            f"{row.first} with {row.second}",
            (3.6, 2.8),
        )
        for row in table[:_MOST_PAIRS].itertuples()
    ]


def _fits(fitted: Fitted) -> list[str]:
    targets = fitted.predictor.targets
    checked, method = best_check(fitted)
    rows = method or "hopeful"
    fits = [
        image(
            partial(predictions.predictions, checked, targets, target, rows),
            "Predicted against observed",
        )
        for target in range(min(5, len(targets.names)))
    ]
    fits.append(image(partial(predictions.calibration, checked, rows), "Calibration"))
    if targets.classes:
        fits.append(image(partial(predictions.roc, checked, targets, rows), "ROC curves"))
    if fitted.predictor.likelihood.wording.is_of_times:
        fits.append(image(partial(survival.curves, fitted), "Survival beside Kaplan-Meier"))
    return fits


def _sampled(fitted: Fitted, most: int) -> str:
    """A sentence for a section that does not use all the rows."""
    if not fitted.has_rows:
        return " They are drawn from made-up rows that are spread like the real ones."
    return f" They use a sample of {most:,} of the {fitted.rows:,} rows." * (fitted.rows > most)


def page(fitted: Fitted) -> str:
    fitted = unlabelled(fitted)
    targets = fitted.predictor.targets
    fits = _fits(fitted) if fitted.has_rows else []
    tall = (5.4, 4.0 if len(fitted.names) < 14 else 5.2)
    small = [
        image(partial(structure.network, fitted), "The network", tall),
        image(partial(structure.relevance, fitted), "Each input's relevance", tall),
    ]
    if fitted.path:
        small.append(image(partial(sizes.path, fitted), "Size against error"))
    networks = summary.workings(fitted)
    notes = summary.notes(fitted)
    evidence = summary.details(fitted)
    formula = "\n".join(map(escaped, written(fitted, None, "python").split("\n")))
    sections = [
        section(
            "What each input does",
            "Each curve moves rows only within the data. Bands and bars hold it with 95% "
            f"probability, and the panels share one scale.{_sampled(fitted, USUAL[0])}",
            row_of(_curves(fitted)),
        ),
        section(
            "Inputs that act together",
            "Lines that are not parallel show an interaction."
            + _sampled(fitted, effects.PAIR_ROWS),
            row_of(_pairs(fitted)),
        ),
        section(
            "Fit",
            "Each row is predicted as if the fit had not seen it." + _sampled(fitted, CHECKED_ROWS),
            row_of(fits),
        ),
        section(
            "Scores and effects",
            "These are associations. They are causes only if the study's design makes them so.",
            as_html([*summary.answer(fitted, shared=True), notes]),
        ),
        section(
            "The small network",
            (
                "The evidence picks its inputs. An input that it drops "
                "may still matter a little, or through a stand-in: see its interval above."
            ),
            as_html([networks])
            + row_of(small)
            + f"<details><summary>Its formula</summary><pre>{formula}</pre></details>",
        ),
        section(
            "The evidence",
            (
                "Nats at stake are the evidence lost without an input. "
                "Under about 3 either way, the verdict is a close call."
                + _sampled(fitted, SEARCH_ROWS)
                * fitted.has_rows
            ),
            as_html([evidence])
            + row_of([image(partial(structure.search, fitted), "The search", (8.0, 3.6))]),
        ),
    ]
    return document(f"What predicts {', '.join(targets.names)}", "".join(sections))
