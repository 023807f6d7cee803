"""The small network as named expressions, in the user's names and units."""

import keyword
import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from nrd_pyro.report.expressions import Expression, Name, call, evaluated
from nrd_pyro.tables.encoding import LevelCoder, NumberCoder
from nrd_pyro.tables.printing import printable
from nrd_pyro.tables.scaling import Scale
from nrd_pyro.tables.schema import NO_LEVEL, Column
from nrd_pyro.tabular.prediction.fitted import Fitted

# The formula's own functions, and C's words and macros.
_WORDS = """
erf log exp clip where isnan fmin fmax strcmp predict out auto case char const default do double
enum extern float goto inline int long register restrict short signed sizeof static struct switch
typedef union unsigned void volatile bool true false asm linux unix NAN INFINITY NULL
"""
_RESERVED = _WORDS.split()
# A number this many times its spread from zero is written as a distance from a round origin.
_FAR_FROM_ZERO = 10


class Input(NamedTuple):
    """`sample` holds the training rows' values, as the formula takes them."""

    name: str
    column: Column
    is_text: bool
    sample: np.ndarray


class Step(NamedTuple):
    name: str
    expression: Expression
    remark: str = ""


class Formula(NamedTuple):
    inputs: list[Input]
    steps: list[Step]
    outputs: list[str]

    def values(self) -> np.ndarray:
        """Outputs × training rows."""
        scope = {given.name: given.sample for given in self.inputs}
        for step in self.steps:
            scope[step.name] = evaluated(step.expression, scope)
        return np.array([np.atleast_1d(scope[name]) for name in self.outputs], float)


class _Terms(NamedTuple):
    """An input's encoded columns are `offset` + `slopes` @ `terms`."""

    terms: list[Expression]
    slopes: np.ndarray
    offset: np.ndarray


def level_values(levels: Sequence[str]) -> list[Any]:
    """As numbers or truth values, if that is what all of them are."""
    present = [level for level in levels if level != NO_LEVEL]
    if set(present) <= {"True", "False"}:
        return [level == "True" if level != NO_LEVEL else np.nan for level in levels]
    if all(
        re.fullmatch(r"-?\d+(\.\d+)?", level) and f"{float(level):.15g}" == level
        for level in present
    ):
        return [float(level) if level != NO_LEVEL else np.nan for level in levels]
    return list(levels)


class _Builder:
    def __init__(self, fitted: Fitted, digits: int, ascii_names: bool) -> None:
        self.fitted, self.digits, self.ascii_names = fitted, digits, ascii_names
        self.held, self.taken = not fitted.predictor.extrapolate, set(_RESERVED)
        self.inputs: list[Input] = []
        self.steps: list[Step] = []

    def name(self, wanted: str) -> str:
        """A free name, as near to the wanted one as can be."""
        letters = unicodedata.normalize("NFKC", wanted)
        plain = "".join(
            c if f"a{c}".isidentifier() and (c.isascii() or not self.ascii_names) else "_"
            for c in letters
        )
        name = plain if plain == wanted else re.sub("_+", "_", plain).strip("_")
        name = name if name.isidentifier() and not keyword.iskeyword(name) else f"_{name}"
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def let(self, wanted: str, expression: Expression, remark: str = "") -> Name:
        self.steps.append(Step(self.name(wanted), expression, remark))
        return Name(self.steps[-1].name)

    def number(self, value: float, beside: float | None = None) -> float:
        """One that is far from zero gets enough digits to resolve the spread `beside` it."""
        value = min(max(value, -1e300), 1e300)
        extra = (
            math.ceil(math.log10(abs(value)) - math.log10(beside)) - 1
            if beside and abs(value) > beside
            else 0
        )
        return float(f"{value:.{min(17, self.digits + extra)}g}")

    def clipped(
        self, value: Expression, low: float, high: float, beside: float | None = None
    ) -> Expression:
        ends = {"at least": low, "at most": high}
        ends = {side: self.number(end, beside) for side, end in ends.items() if np.isfinite(end)}
        return call("clip" if len(ends) == 2 else next(iter(ends)), value, *ends.values())

    def line(
        self,
        constant: float,
        slopes: np.ndarray,
        terms: Sequence[Expression],
        beside: float | None = None,
    ) -> Expression:
        pairs = zip(slopes.tolist(), terms, strict=True)
        return call(
            "+",
            self.number(constant, beside),
            *(call("*", self.number(w), t) for w, t in pairs if w),
        )

    def _level_terms(self, id: int, name: str, coder: LevelCoder) -> _Terms:
        column = self.fitted.schema.columns[id]
        values, codes = level_values(column.levels), self.fitted.sample.codes[:, id].astype(int)
        self.inputs.append(
            Input(name, column, isinstance(values[0], str), np.array(values, object)[codes])
        )
        # Every other value falls to the reference, so that is the missing level, or a new group.
        reference = (
            -1
            if coder.grouping
            else column.levels.index(NO_LEVEL)
            if NO_LEVEL in column.levels
            else 0
        )
        others = [
            code
            for code, level in enumerate(column.levels)
            if code != reference and level != NO_LEVEL
        ]
        encoded = np.array(coder.encode(np.array([reference, *others], float)))
        terms: list[Expression] = [call("is", Name(name), values[code]) for code in others]
        return _Terms(terms, encoded[:, 1:] - encoded[:, :1], encoded[:, 0])

    def _number_terms(self, id: int, name: str, coder: NumberCoder) -> _Terms:
        self.inputs.append(
            Input(name, self.fitted.schema.columns[id], False, self.fitted.sample.codes[:, id])
        )
        scale, span = coder.scale, coder.high - coder.low
        value: Expression = Name(name)
        if coder.width == 2:
            value = call("filled", value, self.number(coder.median, span))
        if self.held:
            value = call(
                "clip",
                value,
                *(self.number(end, span) for end in scale.inverse(np.array(coder.limits))),
            )
        value = value if isinstance(value, Name) else self.let(f"{name}_held", value, "")
        centre, spread = scale.centre, scale.spread
        if scale.bend:
            pivot, sign, near, far = scale.bend
            distance = call("+", call("*", sign, value), self.number(-sign * pivot, near))
            inside = call("clip", distance, self.number(near), self.number(far))
            value = self.let(
                f"{name}_log", call("+", call("log", inside), call("/", distance, inside), -1.0)
            )
            centre, spread = sign * centre, sign * spread
        if abs(centre) > _FAR_FROM_ZERO * abs(spread):
            origin = round(centre, -math.floor(math.log10(abs(spread))))
            value, centre = call("+", value, -origin), centre - origin
        slopes, offset = (
            np.diag([1 / spread, 1]),
            np.array([-centre / spread, -coder.share_missing]),
        )
        width = coder.width
        return _Terms(
            [*(value, call("missing", Name(name)))[:width]], slopes[:width, :width], offset[:width]
        )

    def terms(self, id: int, name: str) -> _Terms:
        coder = self.fitted.predictor.encoder.coders[id]
        return (
            self._level_terms(id, name, coder)
            if isinstance(coder, LevelCoder)
            else self._number_terms(id, name, coder)
        )

    def real_target(
        self, name: str, constant: float, slopes: np.ndarray, terms: list[Expression], scale: Scale
    ) -> Expression:
        constant, slopes = scale.centre + scale.spread * constant, scale.spread * slopes
        if not scale.bend:
            return self.line(constant, slopes, terms, scale.spread)
        pivot, sign, near, far = scale.bend
        value = self.line(sign * constant, sign * slopes, terms, scale.spread)
        if self.held:
            top = max(sign * (scale.centre + scale.spread * end) for end in scale.limits())
            value = self.clipped(value, -math.inf, top, scale.spread)
        logged = self.let(f"{name}_log", value)
        inside = call(
            "clip", logged, *(self.number(math.log(end), scale.spread) for end in (near, far))
        )
        size = call("*", call("exp", inside), call("+", 1.0, logged, call("*", -1.0, inside)))
        return call("+", self.number(pivot, near), call("*", sign, size))


def _in_terms(
    weights: np.ndarray, parts: Sequence[_Terms]
) -> tuple[float, np.ndarray, list[Expression]]:
    """Weights on encoded columns and then a bias, as a constant and slopes on terms."""
    constant, slopes, start = float(weights[-1]), [np.zeros(0)], 0
    for part in parts:
        own = weights[start : (start := start + len(part.offset))]
        constant += float(own @ part.offset)
        slopes.append(own @ part.slopes)
    return constant, np.concatenate(slopes), [term for part in parts for term in part.terms]


def node_words(fitted: Fitted) -> list[str]:
    """What each hidden node responds to: the inputs with a third of its largest weight or more."""
    structure, words = fitted.best.structure, []
    x = fitted.predictor.encoder.for_training(fitted.sample.codes[:1000])[
        structure.columns(structure.fed)
    ]
    starts = np.cumsum([0, *(structure.widths[id] for id in structure.fed)])
    for row in fitted.best.layers.hidden.numpy():
        reach = [(row[a:b] @ x[a:b]).std() for a, b in zip(starts, starts[1:], strict=False)]
        chosen = [at for at in np.argsort(reach)[::-1][:4] if reach[at] > max(reach) / 3]
        verbs = {
            at: "varies"
            if fitted.schema.columns[structure.fed[at]].levels
            else "rises"
            if row[starts[at]] > 0
            else "falls"
            for at in chosen
        }
        named = (
            f"{verb} with {printable(fitted.names[structure.fed[at]])}"
            for at, verb in verbs.items()
        )
        words.append(", ".join(named) or "is constant")
    return words


def _linked(builder: _Builder, lines: list[Expression]) -> Expression:
    """The product of the outputs' inverse links, times what the mean is beside it."""
    fitted = builder.fitted
    likelihood, targets, best = fitted.best.model.likelihood, fitted.predictor.targets, fitted.best
    zero = torch.zeros(1, best.structure.outputs, dtype=torch.float64)
    found = likelihood.observe(
        zero, zero, likelihood.latents(best.noise), zero[:, :1] + targets.given_scale
    )[0]
    constant = (
        float(found.mean[0, 0]) * targets.scales[0].spread * 2 ** likelihood.links().count("logit")
    )
    value: Expression = builder.number(constant)
    for link, line in zip(likelihood.links(), lines, strict=True):
        odds = call("+", 1.0, call("exp", call("*", -1.0, line)))
        value = call("*", value, call("exp", line)) if link == "log" else call("/", value, odds)
    if not targets.given:
        return value
    builder.inputs.append(
        Input(builder.name(targets.given), Column(targets.given), False, fitted.sample.given)
    )
    return call("*", Name(builder.inputs[-1].name), value)


def formula(fitted: Fitted, digits: int, ascii_names: bool = False) -> Formula:
    builder, structure, targets = (
        _Builder(fitted, digits, ascii_names),
        fitted.best.structure,
        fitted.predictor.targets,
    )
    likelihood, (hidden, output, _) = fitted.best.model.likelihood, fitted.best.layers
    is_real = likelihood.links() == ("identity",)
    is_linked = bool(likelihood.links()) and not is_real and targets.count == 1
    wanted = targets.output_names(structure.outputs)
    wanted = (
        list(targets.names)
        if is_real or is_linked
        else [f"{'logit' if targets.classes else 'output'}_{n}" for n in wanted]
    )
    names = {id: builder.name(fitted.names[id]) for id in structure.read if id in structure.inputs}
    outputs = [builder.name(name) for name in wanted]
    unread = {
        id: _Terms([], np.zeros((structure.widths[id], 0)), np.zeros(structure.widths[id]))
        for id in structure.inputs
    }
    parts = unread | {id: builder.terms(id, name) for id, name in names.items()}
    nodes = []
    for number, (row, words) in enumerate(zip(hidden.numpy(), node_words(fitted), strict=True), 1):
        line = builder.line(*_in_terms(row * math.sqrt(0.5), [parts[id] for id in structure.fed]))
        nodes.append(
            _Terms(
                [builder.let(f"h{number}", call("erf", line), words)], np.ones((1, 1)), np.zeros(1)
            )
        )
    sums = [
        _in_terms(row, [*nodes, *(parts[id] for id in structure.skipping)])
        for row in output.numpy()
    ]
    if is_real:
        values = [
            builder.real_target(n, *each, scale)
            for n, each, scale in zip(outputs, sums, targets.scales, strict=True)
        ]
    else:
        values = [builder.line(*each) for each in sums]
    for at, (name, value) in enumerate(
        zip(outputs, [_linked(builder, values)] if is_linked else values, strict=True)
    ):
        if targets.bounds and np.isfinite(targets.bounds[at]).any():
            value = builder.clipped(builder.let(f"{name}_free", value), *targets.bounds[at])
        builder.steps.append(Step(name, value))
    return Formula(builder.inputs, builder.steps, outputs)
