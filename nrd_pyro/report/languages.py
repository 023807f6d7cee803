"""The small network's formula as Python, LaTeX, C or a spreadsheet formula."""

import re
import warnings
from collections.abc import Callable

import numpy as np

from nrd_pyro.predict.fitted import Fitted
from nrd_pyro.report import printers
from nrd_pyro.report.findings import formula_errors, poor_summary
from nrd_pyro.report.formula import formula
from nrd_pyro.report.formula_builder import Formula
from nrd_pyro.report.text import figure
from nrd_pyro.tables.encoding import NumberCoder
from nrd_pyro.tables.errors import TableWarning
from nrd_pyro.tables.schema import Column

# Rounding is reported once it moves a prediction by this share of the predictions' sd.
_NOTICEABLE = 0.005
_LEAST_DIGITS = 6
_LEAST_PLAIN_DIGITS = 3
_RANGE_DIGITS = 4
_LONGEST_CELL = 8192
# A spreadsheet's serial number for the first day of 1970.
_EPOCH = 25569


def _legend(network: Formula) -> list[str]:
    units = {"date": ", in days since 1970", "duration": ", in seconds"}
    return [
        (
            f"{given.name} is the column "
            f"{given.column.name!r}{units.get(given.column.reading.kind, '')}"
        )
        for given in network.inputs
        if given.name != given.column.name or given.column.reading.kind in units
    ]


def _python(network: Formula, remarks: list[str], columns: tuple[str, ...]) -> list[str]:
    language = printers.Python()
    lines = [f"# {words}" for words in (*remarks, *_legend(network))]
    for name, expression, remark in network.assignments:
        lines += [f"# {name} {remark}"] if remark else []
        lines.append(f"{name} = {language.written(expression)}")
    return lines


def _c(network: Formula, remarks: list[str], columns: tuple[str, ...]) -> list[str]:
    def comment(words: str) -> str:
        return f"/* {re.sub(r'[*?]', '.', words)} */"

    language = printers.C()
    given = [
        f"const char *{each.name}" if each.is_text else f"double {each.name}"
        for each in network.inputs
    ]
    several = len(network.outputs) > 1
    head = (
        f"void predict({', '.join([*given, 'double *out'])})"
        if several
        else f"double predict({', '.join(given) or 'void'})"
    )
    lines = [
        "#include <math.h>",
        "#include <string.h>",
        "",
        *map(comment, (*remarks, *_legend(network))),
        head,
        "{",
    ]
    for name, expression, remark in network.assignments:
        lines += [f"    {comment(f'{name} {remark}')}"] if remark else []
        kind = "" if name in (each.name for each in network.inputs) else "const double "
        lines.append(f"    {kind}{name} = {language.written(expression)};")
    ends = [f"    out[{at}] = {name};" for at, name in enumerate(network.outputs)]
    return [*lines, *(ends if several else [f"    return {network.outputs[0]};"]), "}"]


def _latex(network: Formula, remarks: list[str], columns: tuple[str, ...]) -> list[str]:
    shown = {given.name: given.column.name for given in network.inputs}

    def name(word: str) -> str:
        return (
            f"h_{{{word[1:]}}}"
            if re.fullmatch(r"h\d+", word) and word not in shown
            else printers.latex_text(shown.get(word, word))
        )

    language = printers.Latex(name)
    rows = [
        f"{name(assignment.name)} &= {language.written(assignment.expression)}"
        for assignment in network.assignments
    ]
    remarks = [
        *remarks,
        *(
            f"{assignment.name} {assignment.remark}"
            for assignment in network.assignments
            if assignment.remark
        ),
    ]
    return [
        *(f"% {words}" for words in remarks),
        r"\begin{aligned}",
        " \\\\\n".join(rows),
        r"\end{aligned}",
    ]


def _letters(number: int) -> str:
    return (_letters(number // 26 - 1) if number >= 26 else "") + chr(ord("A") + number % 26)


def _spreadsheet(network: Formula, remarks: list[str], columns: tuple[str, ...]) -> list[str]:
    places = {
        given.name: f"{_letters(columns.index(given.column.name))}2" for given in network.inputs
    }
    cells = dict(places)
    for name, column, *_ in network.inputs:
        if column.dated or column.reading.kind in ("truth", "duration"):
            value = (
                f"{cells[name]}-{_EPOCH}"
                if column.dated
                else f"{cells[name]}*{1 if column.reading.kind == 'truth' else 86400}"
            )
            cells[name] = f'IF(ISBLANK({cells[name]}),"",{value})'
    inline = dict(cells)
    named = dict(cells)
    lets = []
    for name, expression, _ in network.assignments:
        whole = printers.Spreadsheet(inline.__getitem__).written(expression)
        inline[name] = whole if name in network.outputs else f"({whole})"
        value = printers.Spreadsheet(named.__getitem__).written(expression)
        # The ending keeps a name such as h1 from being a cell's.
        named[name] = f"{name}_"
        lets += [named[name], value]
    where = ", ".join(f"{given.column.name!r} in {places[given.name]}" for given in network.inputs)
    lines = [
        *remarks,
        f"With {where or 'no input'}, the formula for {', '.join(network.outputs)} is:",
    ]
    for name in network.outputs:
        lines.append(
            f"={inline[name]}"
            if len(inline[name]) < _LONGEST_CELL
            else f"=LET({','.join(lets)},{named[name]})"
        )
    if max(map(len, lines)) > _LONGEST_CELL:
        raise ValueError(
            f"A cell holds {_LONGEST_CELL:,} characters, "
            "too few for this network. Ask for fewer digits."
        )
    return lines


LANGUAGES: dict[str, Callable[[Formula, list[str], tuple[str, ...]], list[str]]] = {
    "python": _python,
    "latex": _latex,
    "c": _c,
    "spreadsheet": _spreadsheet,
}


def _span(column: Column, low: float, high: float) -> str:
    """With enough digits to tell the ends apart."""
    if column.dated:
        return " to ".join(str(day)[:10] for day in column.cells(np.array([low, high])))
    spare = np.log10(max(abs(low), abs(high)) / (high - low)) if high > low else 0
    digits = int(np.clip(_RANGE_DIGITS + spare, _RANGE_DIGITS, 17))
    return " to ".join(printers.short(float(f"{end:.{digits}g}")) for end in (low, high))


def _ranges(fitted: Fitted, network: Formula) -> list[str]:
    coders = dict(zip(fitted.names, fitted.predictor.encoder.coders, strict=True))
    return [
        f"Fitted on {given.name} from {_span(given.column, coder.low, coder.high)}."
        for given in network.inputs
        if isinstance(coder := coders.get(given.column.name), NumberCoder)
    ]


def _errors(fitted: Fitted) -> list[str]:
    if not (errors := formula_errors(fitted)):
        return []
    ends = errors.typical, errors.worst
    typical, worst = (
        f"{figure(100 * end)}%" if errors.is_relative else figure(end) for end in ends
    )
    return [f"On those rows it typically errs by {typical}, and at worst by {worst}."]


def one_line(fitted: Fitted) -> str:
    """The plain formula in Python, with no remark, and with semicolons between its assignments."""
    lines = written(fitted, None, "python", True).split("\n")
    return "; ".join(line for line in lines if not line.startswith("#"))


def _rounding_error(network: Formula, exact: np.ndarray) -> float:
    """The most that rounding moves a prediction, or 0 if nobody would notice that."""
    with np.errstate(invalid="ignore"):
        errors = np.abs(network.values() - exact)
    error = np.nan_to_num(errors, nan=np.inf)[np.isfinite(exact)].max(initial=0)
    unit = np.nanmax(np.abs(exact), initial=0) or 1.0
    return float(error) if error / unit > _NOTICEABLE * np.nanstd(exact / unit) > 0 else 0.0


def written(fitted: Fitted, digits: int | None, language: str, plain: bool = False) -> str:
    """With no `digits`, it has as many as its accuracy needs."""
    if str(language).lower() not in LANGUAGES:
        raise ValueError(f"language must be one of {', '.join(LANGUAGES)}, not {language!r}")
    language = language.lower()
    remarks = [caution] if (caution := poor_summary(fitted)) else []
    remarks += [f"It is for a new group of {fitted.names[id]!r}." for id in fitted.group_ids]
    with np.errstate(invalid="ignore"):
        exact = formula(fitted, 17, plain=plain).values()
    least = _LEAST_PLAIN_DIGITS if plain else _LEAST_DIGITS
    for count in [digits] if digits else range(least, 18):
        network = formula(fitted, count, language, plain)
        if not (error := _rounding_error(network, exact)):
            break
    if error:
        remarks.append(
            f"Rounding to {digits} digits moves predictions by up to {error:.2g}. Ask for more."
        )
        warnings.warn(remarks[-1], TableWarning, stacklevel=3)
    if plain or fitted.law:
        remarks += [*_ranges(fitted, network), *_errors(fitted)]
    return "\n".join(
        LANGUAGES[language](network, remarks, fitted.schema.file_columns or fitted.schema.names)
    )
