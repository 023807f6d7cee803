"""Facts, tables and sentences, laid out for a terminal or for a page. A user's text stays text."""

import html
from collections.abc import Sequence
from textwrap import wrap
from typing import NamedTuple

from nrd_pyro.tables.errors import printable


class Text(str):
    """A string that a notebook shows as it is."""

    def __repr__(self) -> str:
        return str(self)


class Facts(NamedTuple):
    lines: list[tuple[str, str]]


class Grid(NamedTuple):
    """Columns in `numeric` are set to the right. Rows may end early."""

    header: list[str]
    rows: list[list[str]]
    numeric: Sequence[int] = ()


class Paragraph(NamedTuple):
    sentences: list[str]


Block = Facts | Grid | Paragraph | list[str]
_LINE_LENGTH = 100


def figure(value: float, sign: str = "") -> str:
    """Three significant digits, with no exponent where a reader can do without."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:{sign},.0f}" if 1000 <= abs(rounded) < 1e9 else f"{rounded:{sign}.3g}"


def escaped(text: str) -> str:
    return html.escape(printable(text))


def _lines(block: Block) -> list[str]:
    if isinstance(block, Facts):
        return [f"{name:<10} {printable(value)}" for name, value in block.lines]
    if isinstance(block, Paragraph):
        return [
            line
            for each in block.sentences
            for line in wrap(printable(each), _LINE_LENGTH, break_on_hyphens=False)
        ]
    if not isinstance(block, Grid):
        return list(map(printable, block))
    count = len(block.header)
    rows = [
        [*map(printable, row), *[""] * (count - len(row))] for row in (block.header, *block.rows)
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    sides = [">" if at in block.numeric else "<" for at in range(count)]
    cells = ([f"{c:{s}{w}}" for c, s, w in zip(row, sides, widths, strict=True)] for row in rows)
    return ["  ".join(row).rstrip() for row in cells] if block.rows else []


def as_text(blocks: Sequence[Block]) -> Text:
    return Text("\n\n".join("\n".join(lines) for lines in map(_lines, blocks) if lines))


def _table(rows: Sequence[Sequence[str]], numeric: Sequence[int] = (), headed: bool = False) -> str:
    def row(number: int, cells: Sequence[str]) -> str:
        tag = "th" if headed and not number else "td"
        sides = ("right" if at in numeric else "left" for at in range(len(cells)))
        each = (
            f"<{tag} style='text-align:{side}'>{escaped(cell)}</{tag}>"
            for cell, side in zip(cells, sides, strict=True)
        )
        return f"<tr>{''.join(each)}</tr>"

    kind = "grid" if headed else "facts"
    return (
        f"<table class='{kind}'>{''.join(row(*pair) for pair in enumerate(rows))}</table>"
        if len(rows) > headed
        else ""
    )


def _html(block: Block) -> str:
    if isinstance(block, Facts):
        return _table(block.lines)
    if isinstance(block, Grid):
        table = _table([block.header, *block.rows], block.numeric, headed=True)
        return f"<div style='overflow-x:auto'>{table}</div>"
    if isinstance(block, Paragraph):
        return _html(block.sentences)
    return "".join(f"<p>{escaped(sentence)}</p>" for sentence in block)


def as_html(blocks: Sequence[Block]) -> str:
    # The classes keep a notebook's MathJax away from dollar signs in names.
    return f"<div class='tex2jax_ignore mathjax_ignore'>{''.join(map(_html, blocks))}</div>"
