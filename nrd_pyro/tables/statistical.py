"""Stata, SPSS and SAS files: their value labels, dates and durations."""

import json
import re
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nrd_pyro.tables.cells import Codes
from nrd_pyro.tables.readings import Reading, remember

_MICROSECONDS = {"ms": 1e3, "s": 1e6, "D": 86_400e6}


class Clock(NamedTuple):
    """Numbers of a format count `length` of a `unit` from the `epoch`. A duration has none.

    The unit is NumPy's, or "week" for Stata's 52 to a year.
    """

    formats: str
    unit: str
    epoch: str = ""
    length: int = 1

    def read(self, numbers: pd.Series) -> pd.Series:
        if not self.epoch:
            return numbers * _MICROSECONDS[self.unit] / 1e6
        counts = numbers.fillna(0).to_numpy() * self.length
        if self.unit == "M":
            dates = np.datetime64(self.epoch, "M") + counts.astype(int)
        elif self.unit == "week":
            years, weeks = np.divmod(counts.astype(int), 52)
            dates = (np.datetime64(self.epoch, "Y") + years).astype("M8[D]") + 7 * weeks
        else:
            dates = np.datetime64(self.epoch, "us") + (
                counts * _MICROSECONDS[self.unit]
            ).round().astype(int)
        return pd.Series(dates.astype("M8[us]"), numbers.index).where(numbers.notna())


# The first that matches counts. The reader's own conversion knows fewer, and wraps at 24 hours.
_STATA = (
    Clock(r"%-?t[cC][Hh]{2}", "ms"),
    Clock(r"%-?t[cC]", "ms", "1960"),
    Clock(r"%-?t?d", "D", "1960"),
    Clock(r"%-?tw", "week", "1960"),
    Clock(r"%-?tm", "M", "1960"),
    Clock(r"%-?tq", "M", "1960", 3),
    Clock(r"%-?th", "M", "1960", 6),
)
_SPSS = (
    Clock(r"[DM]?TIME", "s"),
    Clock(r"[AEJS]?DATE|QYR|MOYR|WKYR|YMDHMS", "s", "1582-10-14"),
)
# Users name their own formats, such as MONEY or DAYSFMT, so only a whole name with its width
# counts.
_WIDTH = r"\d*\.?\d*$"
_SAS_TIMES = r"TIME(AMPM)?|HHMM|MMSS|HOUR|TOD|NLTIM(E|AP)|(E|B|IS)8601(T[MXZ]|LZ)"
_SAS_SECONDS = (
    r"DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|WEEKV|YEAR|YYQC)|[A-Z]{3}DFDT"
    r"|NLDATM(AP|DT|[LMSWZ]|MD[LMS]?|MN|T[MZ]|W[NZ]|Y[MQ][LMS]?|Y[RW])?|(E|B|IS)8601(D[TNZX]|LX)"
)
_SAS_DAYS = (
    r"DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|YYMON|YYWEEK[UVW]|MON(YY|TH|NAME)|DAY"
    r"|WEEK(DAT[EX]|DAY|[UVW])|WORDDAT[EX]|JUL(IAN|DAY)|QTRR?|YEAR|DOWNAME|(E|B|IS)8601DA"
    r"|NLDATE([LMSW]|MD[LMS]?|MN|WN|Y[MQ][LMS]?|Y[RW])?|[A-Z]{3}DF(D[DEN]|DWN|M[NY]|WDX|WKX)"
)
_SAS = (
    Clock(f"(?i)({_SAS_TIMES}){_WIDTH}", "s"),
    Clock(f"(?i)({_SAS_SECONDS}){_WIDTH}", "s", "1960"),
    Clock(f"(?i)({_SAS_DAYS}){_WIDTH}", "D", "1960"),
)
_CLOCKS = {"dta": _STATA, "sav": _SPSS, "por": _SPSS, "sas7bdat": _SAS, "xport": _SAS}


def _category(codes: pd.Series, labels: dict[Any, str]) -> pd.Series:
    """Its levels are sorted, since labels give it no order."""
    return codes.map(
        lambda code: labels.get(code, f"{code:.15g}" if isinstance(code, float) else code), "ignore"
    ).astype("category")


def statistical_frame(
    kind: str, data: bytes, encoding: str | None, missing: Codes, categorical: Collection[str]
) -> pd.DataFrame:
    """Labels make a category if they cover every value, or if the column is named as one."""
    import pyreadstat

    # The reader does not know Python's names for encodings, so it is asked for the bytes as they
    # are. A portable file names its own characters.
    named = {"encoding": "latin1"} if encoding and kind != "por" else {}

    def decoded(cell: Any) -> Any:
        return (
            cell.encode("latin1").decode(encoding or "")
            if named and isinstance(cell, str)
            else cell
        )

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table"
        path.write_bytes(data)
        read = getattr(pyreadstat, f"read_{kind}")
        frame, about = read(str(path), disable_datetime_conversion=True, **named)
    readings = {}
    frame.columns = list(map(decoded, frame))
    for written, (name, cells) in zip(about.column_names, list(frame.items()), strict=True):
        # Mapping also makes floats of whole numbers with a gap, which arrive as objects.
        cells = cells.map(decoded) if cells.dtype.kind == "O" else cells
        pairs = about.variable_value_labels.get(written, {}).items()
        labels = {decoded(code): decoded(label) for code, label in pairs}
        absent = [code for code, label in labels.items() if label.casefold() in missing.texts]
        cells = frame[name] = cells.mask(cells.isin([*missing.numbers, *missing.texts, *absent]))
        form = about.original_variable_types.get(written) or ""
        clock = next((each for each in _CLOCKS[kind] if re.match(each.formats, form)), None)
        is_covered = cells.notna().any() and cells.dropna().isin(list(labels)).all()
        if labels and (is_covered or name.casefold() in categorical):
            frame[name] = _category(cells, labels)
            readings[name] = Reading("level", labels=json.dumps(list(labels.items())))
        elif clock and cells.dtype.kind in "fiu":
            frame[name] = clock.read(cells)
            readings[name] = Reading("date" if clock.epoch else "duration")
    remember(frame, readings)
    return frame
