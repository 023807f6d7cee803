"""The best network as Python text, in the user's names and units."""

import keyword
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence

from nrd_pyro.predict.fitted import Fitted
from nrd_pyro.report.summary import Text
from nrd_pyro.tables.encoding import LevelCoder
from nrd_pyro.tables.scaling import Scale

_RESERVED = {"erf", "log", "exp", "clip", "where", "isnan"}


class _Writer:
    def __init__(self, digits: int) -> None:
        self.digits, self.taken, self.lines = digits, set(_RESERVED), list[str]()

    def name(self, wanted: str) -> str:
        """A free Python name, as near to the wanted one as can be."""
        plain = "".join(
            c if f"a{c}".isidentifier() else "_" for c in unicodedata.normalize("NFKC", wanted)
        )
        name = plain if plain == wanted else re.sub("_+", "_", plain).strip("_")
        name = name if name.isidentifier() and not keyword.iskeyword(name) else f"_{name}"
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def let(self, wanted: str, expression: str) -> str:
        name = self.name(wanted)
        self.lines.append(f"{name} = {expression}")
        return name

    def number(self, value: float, beside: float | None = None) -> str:
        """An origin far from zero gets enough digits to resolve the spread `beside` it."""
        extra = math.ceil(math.log10(abs(value) / beside)) if beside and abs(value) > beside else 0
        return f"{value:.{min(17, self.digits + extra)}g}"

    def minus(self, name: str, value: float, beside: float) -> str:
        return f"({name} {'+' if value < 0 else '-'} {self.number(abs(value), beside)})"

    def sum(self, bias: float, weights: Iterable[float], names: Sequence[str]) -> str:
        pairs = zip(weights, names, strict=True)
        terms = (f" {'-' if w < 0 else '+'} {self.number(abs(w))}*{name}" for w, name in pairs if w)
        return self.number(bias) + "".join(terms)

    def standard(self, name: str, scale: Scale) -> str:
        if scale.bend:
            pivot, sign, near, far = scale.bend
            negated = "-" * (sign < 0)
            distance = self.let(f"{name}_d", negated + self.minus(name, pivot, near))
            inside = self.let(
                f"{name}_c", f"clip({distance}, {self.number(near)}, {self.number(far)})"
            )
            name = f"{negated}(log({inside}) + {distance}/{inside} - 1)"
        return f"{self.minus(name, scale.centre, scale.spread)} / {self.number(scale.spread)}"

    def in_user_units(self, name: str, standard: str, scale: Scale, held: bool) -> str:
        if held and scale.bend:
            low, high = (max(-1e6, min(end, 1e6)) for end in scale.limits())
            standard = f"clip({standard}, {self.number(low)}, {self.number(high)})"
        value = (
            f"{self.number(scale.centre, scale.spread)} + {self.number(scale.spread)}*({standard})"
        )
        if not scale.bend:
            return value
        pivot, sign, near, far = scale.bend
        logged = self.let(f"{name}_log", value if sign > 0 else f"-({value})")
        ends = ", ".join(self.number(math.log(end), scale.spread) for end in (near, far))
        inside = self.let(f"{name}_c", f"clip({logged}, {ends})")
        return (
            f"{self.number(pivot, near)} {'+' if sign > 0 else '-'} exp({inside})*(1 + {logged} - "
            f"{inside})"
        )


def _input_terms(writer: _Writer, fitted: Fitted, id: int, name: str) -> list[str]:
    column, coder = fitted.schema.columns[id], fitted.predictor.encoder.coders[id]
    if isinstance(coder, LevelCoder):
        return [
            writer.let(
                f"{name}_{column.levels[level]}",
                f"{writer.number(coder.gain)}*(({name} == {column.levels[level]!r}) - "
                f"{writer.number(share)})",
            )
            for level, share in zip(coder.shown, coder.shares, strict=True)
        ]
    filled, absent = name, []
    if coder.width == 2:
        absent = [
            writer.let(f"{name}_missing", f"isnan({name}) - {writer.number(coder.share_missing)}")
        ]
        median = writer.number(coder.median, coder.high - coder.low)
        filled = writer.let(f"{name}_filled", f"where(isnan({name}), {median}, {name})")
    standard = writer.standard(filled, coder.scale)
    if not fitted.predictor.extrapolate:
        standard = f"clip({standard}, {', '.join(map(writer.number, coder.limits))})"
    return [writer.let(f"{name}_z", standard), *absent]


def formula(fitted: Fitted, digits: int) -> Text:
    writer, structure, targets = _Writer(digits), fitted.best.structure, fitted.predictor.targets
    names = {id: writer.name(fitted.names[id]) for id in structure.inputs}
    classes = [f"logit_{name}" for name in targets.classes[-structure.outputs :]]
    outputs = [writer.name(name) for name in classes or targets.names]
    for id, name in names.items():
        column = fitted.schema.columns[id]
        if name != column.name or column.dated:
            writer.lines.append(
                f"# {name} is the column {column.name!r}" + ", in days since 1970" * column.dated
            )
    terms = [term for id, name in names.items() for term in _input_terms(writer, fitted, id, name)]
    hidden, output, _ = fitted.best.layers
    nodes = [
        writer.let(f"h{number}", f"erf({writer.sum(row[-1], row[:-1], terms)})")
        for number, row in enumerate((hidden * math.sqrt(0.5)).tolist(), 1)
    ]
    for at, (name, row) in enumerate(zip(outputs, output.tolist(), strict=True)):
        value = writer.sum(row[-1], row[:-1], nodes + (terms if structure.skip else []))
        value = (
            value
            if classes
            else writer.in_user_units(
                name, value, targets.scales[at], not fitted.predictor.extrapolate
            )
        )
        writer.lines.append(f"{name} = {value}")
    return Text("\n".join(writer.lines))
