"""Text cells to dates."""

import re
import warnings

import pandas as pd
from pandas.tseries.api import guess_datetime_format

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"(?:[a-z]+,? )?(?:\d{{1,4}}([-/.])\d{{1,2}}\1\d{{1,4}}|\d{{1,2}}[ -]{_MONTH}[ ,-]+\d{{2,4}}"
    rf"|{_MONTH}[ -](?:\d{{1,2}},? )?\d{{4}}|\d{{4}}[-/](?:0\d|1[0-2])|\d{{4}}[ -]?q[1-4]"
    rf"|{_MONTH}-\d\d"
    r"|\d{1,2}/\d{4})(?:[ T,]+\d{1,2}:\d\d.*)?",
    re.IGNORECASE,
)
_EITHER_ORDER = re.compile(r"\d{1,2}[-/.]\d{1,2}[-/.]")


def looks_like_date(text: str) -> bool:
    return _DATE.fullmatch(text) is not None


def _parsed(texts: pd.Series, day_first: bool, strict: bool) -> pd.Series:
    with warnings.catch_warnings(action="ignore"):
        form = guess_datetime_format(texts.iloc[0], day_first) if strict else None
        dates = pd.to_datetime(
            texts, format=form or "mixed", dayfirst=day_first, errors="coerce", utc=True
        )
    return dates.dt.tz_localize(None)


def as_dates(texts: pd.Series) -> tuple[pd.Series, str | None]:
    """The dates, with NaT where there is none, and a notice if their order is a guess."""
    if texts.str.fullmatch(r"[A-Za-z]{3}-\d\d").all():
        months = pd.to_datetime(texts, format="%b-%y", errors="coerce")
        return months, f"has dates such as {texts.iloc[0]!r}, read as month and year"
    either = texts[texts.str.match(_EITHER_ORDER)]
    parts = either.str.extract(r"(\d+)\D(\d+)").astype(int)
    first_big, second_big = (int((parts[column] > 12).sum()) for column in parts)

    def read(day_first: bool) -> pd.Series:
        dates = _parsed(texts, day_first, strict=True)
        return dates if dates.notna().all() else _parsed(texts, day_first, strict=False)

    if first_big and second_big:
        return read(first_big > second_big), "mixes day-first and month-first dates"
    if first_big or second_big or (parts[0] == parts[1]).all():
        return read(first_big > 0), None
    # Evenly spaced dates are likelier than ones that jump.
    day_first, month_first = read(True), read(False)
    roughness = [dates.sort_values().diff().std() for dates in (day_first, month_first)]
    is_day_first = not roughness[1] < roughness[0]
    order = "day/month" if is_day_first else "month/day"
    notice = f"has dates such as {either.iloc[0]!r}, read as {order}; write YYYY-MM-DD to be sure"
    return day_first if is_day_first else month_first, notice
