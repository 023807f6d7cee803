"""SymPy's printers, taught a formula's guards, its short numbers and its users' text."""

import re
from collections.abc import Callable
from typing import Any, ClassVar

import sympy
from sympy.printing.c import C99CodePrinter
from sympy.printing.latex import LatexPrinter
from sympy.printing.str import StrPrinter

from nrd_pyro.report.expressions import Expression, Level
from nrd_pyro.tables.errors import printable

_LATEX_WORDS = {"\\": "backslash", "^": "asciicircum", "~": "asciitilde"}
_LATEX_WORDS |= {"<": "less", ">": "greater", "|": "bar"}


def short(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


class Printer(sympy.printing.printer.Printer):
    """`templates` spell the functions, and `name` the symbols. Terms stay in their order."""

    templates: ClassVar[dict[str, str]]
    settings: ClassVar[dict[str, Any]] = {"order": "none"}
    number = staticmethod(short)

    def __init__(self, name: Callable[[str], str] = str) -> None:
        super().__init__(self.settings)
        self.name = name

    def level(self, cell: Any) -> str:
        return short(cell) if isinstance(cell, float) else repr(cell)

    def _print(self, expression: Any, **more: Any) -> Any:
        if isinstance(expression, Level):
            return self.level(expression.cell)
        if isinstance(expression, sympy.Symbol):
            return self.name(expression.name)
        if isinstance(expression, sympy.Float):
            return self.number(float(expression))
        function = type(expression).__name__
        if function == "is" and isinstance(expression.args[1].cell, str):
            function = "is text"
        if function not in self.templates:
            return super()._print(expression, **more)
        text = self.templates[function].format(*map(self._print, expression.args))
        # LaTeX hands a function its power.
        return f"{text}^{{{more['exp']}}}" if "exp" in more else text

    def written(self, expression: Expression) -> str:
        return str(self._print(sympy.sympify(expression, strict=True)))


class Python(Printer, StrPrinter):
    templates = {
        "is": "({} == {})",
        "is text": "({} == {})",
        "missing": "isnan({})",
        "filled": "where(isnan({0}), {1}, {0})",
        "replaced": "where({0} == {1}, {2}, {0})",
    }


class C(Printer, C99CodePrinter):
    templates = {
        "is": "({} == {})",
        "is text": "(strcmp({}, {}) == 0)",
        "missing": "(isnan({}) ? 1 : 0)",
        "filled": "(isnan({0}) ? {1} : {0})",
        "replaced": "({0} == {1} ? {2} : {0})",
        "clip": "fmin(fmax({}, {}), {})",
    }
    settings = {"order": "none", "math_macros": {}}

    @staticmethod
    def number(value: float) -> str:
        return repr(value)

    def level(self, cell: Any) -> str:
        if not isinstance(cell, str):
            return repr(float(cell))
        escaped = re.sub(rb"[^\w .,+-]", lambda byte: b"\\%03o" % ord(byte[0]), cell.encode())
        return f'"{escaped.decode()}"'


class Spreadsheet(Printer, StrPrinter):
    templates = {name: f"{name.upper()}({{}})" for name in ("erf", "exp", "sin", "cos")} | {
        "log": "LN({})",
        "is": "IF(AND(NOT(ISBLANK({0})),{0}={1}),1,0)",
        "is text": "IF(EXACT({},{}),1,0)",
        "missing": "IF(ISNUMBER({}),0,1)",
        "filled": "IF(ISNUMBER({0}),{0},{1})",
        "replaced": "IF({0}={1},{2},{0})",
        "clip": "MIN(MAX({},{}),{})",
        # A spreadsheet reads -x^2 as the square of -x.
        "Pow": "POWER({},{})",
    }

    def level(self, cell: Any) -> str:
        if isinstance(cell, str):
            return '"' + cell.replace('"', '""') + '"'
        return short(cell) if isinstance(cell, float) else str(cell).upper()


def latex_text(words: Any) -> str:
    def escaped(mark: re.Match[str]) -> str:
        return rf"\text{_LATEX_WORDS[mark[0]]}{{}}" if mark[0] in _LATEX_WORDS else "\\" + mark[0]

    return r"\text{" + re.sub(r"[\\^~#$%&_{}<>|]", escaped, printable(str(words))) + "}"


class Latex(Printer, LatexPrinter):
    templates = {
        "is": "[{} = {}]",
        "is text": "[{} = {}]",
        "missing": r"[{}\text{{ is missing}}]",
        "filled": r"({}\text{{, or if missing }}{})",
        "replaced": r"({}\text{{, or in place of }}{}\text{{, }}{})",
        **{name: rf"\{name}\left({{}}\right)" for name in ("exp", "log", "sin", "cos")},
        "erf": r"\operatorname{{erf}}\left({}\right)",
        "clip": r"\operatorname{{clip}}\left({}, {}, {}\right)",
    }
    settings = {"order": "none", "mul_symbol": r"\,"}

    @staticmethod
    def number(value: float) -> str:
        return re.sub(r"e\+?(-?)0?(\d+)", r" \\times 10^{\1\2}", short(value))

    def level(self, cell: Any) -> str:
        return short(cell) if isinstance(cell, float) else latex_text(cell)
