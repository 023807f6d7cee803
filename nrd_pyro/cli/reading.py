"""Reading a command's table, and `nrd inspect`. Nothing here imports torch."""

from dataclasses import fields
from typing import Any

import pandas as pd

from nrd_pyro.cli.messages import note
from nrd_pyro.cli.output import print_json, records, table_text
from nrd_pyro.tables import reading
from nrd_pyro.tables.cells import Codes
from nrd_pyro.tables.errors import TableError, as_list, listed
from nrd_pyro.tables.frames import as_frame
from nrd_pyro.tables.readings import readings_of
from nrd_pyro.tables.schema import Schema, classified, typed

Options = dict[str, Any]


def table(options: Options, like: Schema | None = None) -> pd.DataFrame:
    """`like` is a model's schema, whose columns are read as they were for its fit."""
    given = {
        f.name: options[f.name] for f in fields(reading.Options) if options.get(f.name) is not None
    }
    given["categorical"] = [*given.get("categorical", ()), *(options.get("groups") or ())]
    if options.get("targets") and not like and not options.get("lags"):
        others = ("targets", "weights", "censored")
        given["spare_columns"] = sum(len(as_list(options.get(name))) for name in others)
    if like:
        given |= {"missing": [*like.missing, *given.get("missing", ())], "known": like.readings}
    frame, notices, options["strays"] = reading.read(options["table"], reading.Options(**given))
    options["notices"] = notices
    for notice in notices:
        note(notice)
    return as_frame(frame)


def _described(cells: pd.Series, frame: pd.DataFrame, options: Options) -> dict[str, Any]:
    known = readings_of(frame).get(str(cells.name))
    codes = Codes(options["missing"] or ())
    try:
        reading_as = classified(
            cells,
            codes,
            cells.name in (options["categorical"] or ()),
            known,
        )
    except TableError as error:
        use = f"unusable: {error}"
    else:
        if not known and not getattr(reading_as, "levels", ()):
            cells, known = typed(cells, codes)
        known = known or getattr(reading_as, "reading", None)
        use = (
            f"set aside: {reading_as}"
            if isinstance(reading_as, str)
            else f"{len(reading_as.levels):,} levels"
            if reading_as.levels
            else "input"
        )
    present = cells.dropna()
    ordered = len(present) and present.dtype.kind in "fiMm"
    values = (
        f"{present.min()} to {present.max()}"
        if ordered
        else listed((str(v)[:20] for v in present.unique()), 3)
    )
    return {
        "column": cells.name,
        "read_as": known.described() if known else str(cells.dtype),
        "missing": len(cells) - len(present),
        "values": values.replace(" 00:00:00", ""),
        "use": use,
    }


def inspect(options: Options) -> None:
    frame = table(options)
    described = pd.DataFrame(
        [_described(cells, frame, options) for _, cells in frame.items()]
    ).set_index("column")
    if options["json"]:
        print_json(
            {
                "rows": len(frame),
                "columns": records(described),
                "notices": [*options["notices"], *options["strays"]],
            }
        )
    else:
        print(f"{len(frame):,} rows, {frame.shape[1]:,} columns\n\n{table_text(described)}")
