"""One self-contained HTML page. Pictures are images, so no text in them can act as markup."""

import base64
import io
import warnings
from collections.abc import Callable
from datetime import date
from functools import partial

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nrd_pyro import __version__
from nrd_pyro.predict.anonymous import unlabelled
from nrd_pyro.predict.fitted import Fitted
from nrd_pyro.report import summary
from nrd_pyro.report.effects import USUAL, input_id, outcomes
from nrd_pyro.report.findings import CHECKED_ROWS, best_check
from nrd_pyro.report.interactions import interactions
from nrd_pyro.report.languages import written
from nrd_pyro.report.plots import effects, predictions, structure, survival
from nrd_pyro.report.text import Facts, as_html, escaped

_MOST_EFFECTS = 12
_MOST_PAIRS = 3
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222 }
body { max-width: 1100px; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse; margin: 1em 0; font-variant-numeric: tabular-nums }
pre { white-space: pre-wrap; background: #f6f6f6; padding: 1em; font-size: 13px }
.facts td:first-child { font-weight: 600; white-space: nowrap; vertical-align: top }
td, th { padding: 2px 20px 2px 0; border-bottom: 1px solid #e4e4e4 }
h1, p, pre, .facts td { overflow-wrap: anywhere } .grid { font-size: 13px }
@media (max-width: 600px) { td, th { padding-right: 8px } }
.byline { color: #666 } details { margin: 1.5em 0 } summary { cursor: pointer }
.grid td[style*=right] { white-space: nowrap }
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
        return " They are drawn from synthetic rows that are spread like the real ones."
    return f" They use a sample of {most:,} of the {fitted.rows:,} rows." * (fitted.rows > most)


def _formula(fitted: Fitted) -> str:
    """The plain formula, and what it costs."""
    text = "\n".join(map(escaped, written(fitted, None, "python", True).split("\n")))
    return f"<p>{escaped(summary.formula_cost(fitted))}.</p><pre>{text}</pre>"


def _folded(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>{body}</details>"


def _formulas(fitted: Fitted, short: Fitted | None) -> str:
    shown = short or fitted
    body = _formula(unlabelled(shown))
    if shown.best.structure.hidden and not shown.law:
        body += "<p>erf is an S-shaped curve that rises from −1 to 1.</p>"
    if short:
        network = [] if fitted.law else [image(partial(structure.network, fitted), "The network")]
        body += _folded("A longer formula", _formula(fitted) + row_of(network))
    return body


def _details(fitted: Fitted) -> Facts:
    """Without the search's own networks, whose sizes are not the formula's."""
    return Facts([line for line in summary.details(fitted).lines if line[0] != "Search"])


def _byline(fitted: Fitted) -> str:
    source = f" of {fitted.schema.file_name}" if fitted.schema.file_name else ""
    return (
        f"<p class='byline'>From {fitted.unweighted_rows:,} rows{escaped(source)}. "
        f"Written on {date.today().isoformat()} by nrd_pyro {__version__}.</p>"
    )


def page(fitted: Fitted, short: Fitted | None = None) -> str:
    """`short` is the same fit with a shorter formula, if its own is long."""
    fitted = unlabelled(fitted)
    tall = (5.4, 4.0 if len(fitted.names) < 14 else 5.2)
    sections = [
        _byline(fitted),
        as_html([*summary.answer(fitted, shared=True), summary.notes(fitted)]),
        section(
            "What each input does",
            "Each curve shows the average prediction as one input changes. The bands and bars are "
            f"95% intervals, and the panels share one scale.{_sampled(fitted, USUAL[0])}",
            row_of(_curves(fitted)),
        ),
        section(
            "Inputs that act together",
            "Lines that are not parallel show an interaction."
            + _sampled(fitted, effects.PAIR_ROWS),
            row_of(_pairs(fitted)),
        ),
        section(
            "Which inputs matter",
            "A bar shows how far the prediction moves with an input. Beside it is the probability "
            "that the input adds to what the others say, so two near copies share theirs.",
            row_of(
                [image(partial(structure.probabilities, fitted), "Each input's importance", tall)]
            ),
        ),
        section(
            "How well it predicts",
            "Each row is predicted as if the fit had not seen it." + _sampled(fitted, CHECKED_ROWS),
            row_of(_fits(fitted) if fitted.has_rows else []),
        ),
        section(
            "A formula",
            "It stands for the whole model in few numbers, and may lack inputs that matter.",
            _formulas(fitted, short),
        ),
        _folded("Details of the fit, for statisticians", as_html([_details(fitted)])),
    ]
    return document(f"What predicts {', '.join(fitted.predictor.targets.names)}", "".join(sections))
