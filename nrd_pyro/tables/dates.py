"""Text cells to dates and to lengths of time."""

import datetime
import re
import warnings

import numpy as np
import pandas as pd

from nrd_pyro.tables.readings import Reading

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"(?:[a-z]+,? )?(?:\d{{1,4}}([-/.])\d{{1,2}}\1\d{{1,4}}|\d{{1,2}}[ -]{_MONTH}[ ,-]+\d{{2,4}}"
    rf"|{_MONTH}[ -](?:\d{{1,2}},? )?\d{{4}}|\d{{4}}[-/](?:0\d|1[0-2])|\d{{4}}[ -]?q[1-4]"
    rf"|{_MONTH}-\d\d"
    r"|\d{1,2}/\d{4})(?:[ T,]+\d{1,2}:\d\d.*)?",
    re.IGNORECASE,
)
_EITHER_ORDER = r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d{4}|\d\d)(?!\d)(.*)"
_SHORT_YEAR = re.compile(
    rf"^(\d{{1,2}}[-/.]\d{{1,2}}[-/.]|\d{{1,2}}[ -]{_MONTH}[ ,-]+|{_MONTH}-)(\d\d)(?!\d)",
    re.IGNORECASE,
)
_OFFSET = re.compile(r":\d\d(?:\.\d+)? ?(Z|[-+]\d\d:?\d\d)$")
_DURATION = re.compile(
    r"(?:(\d+) days?,? )?(\d+):([0-5]\d)(?::([0-5]\d))?([.,]\d+)? ?(?:([ap])\.?m\.?)?",
    re.IGNORECASE,
)
_YEAR = re.compile(r"(?<!\d)(\d{4})(?!\d)")
_FIRST_NEAR_YEAR = 1800
_CYCLE_YEARS = 400
_CYCLE_DAYS = 146_097
DAY_FIRST = "day/month"
MONTH_FIRST = "month/day"
# The forms of dates that are digits alone, and so may also arrive as numbers.
PACKED = ("%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S")
# A user's formats that name no date, but the parts of a time such as 5:43.
DURATION_FORMATS = {"%M:%S": "mm:ss", "%H:%M": "hh:mm"}
_PACKED = re.compile(r"(?:19|20)\d{6}([T_ -]?)((?:\d\d){0,3})(Z?)")


def packed_form(texts: pd.Series) -> str:
    """The format, if all are such as 20211231 or 20211231T2359. Three numbers seldom are by
    chance.
    """
    if len(texts) < 3 or not (first := _PACKED.fullmatch(texts.iloc[0])):
        return ""
    form = "%Y%m%d" + first[1] + "%H%M%S"[: len(first[2])] + first[3]
    is_valid = pd.to_datetime(texts, format=form, errors="coerce").notna()
    return form if (is_valid & (texts.str.len() == len(first[0]))).all() else ""


def looks_like_date(text: str) -> bool:
    return _DATE.fullmatch(text) is not None


def looks_like_duration(text: str) -> bool:
    return _DURATION.fullmatch(text) is not None


def _parts(texts: pd.Series) -> tuple[pd.DataFrame, pd.Series, pd.Series]:
    parts = texts[[not text[:4].isdigit() for text in texts]].str.extract(_EITHER_ORDER).dropna()
    return parts, parts[0].astype(int), parts[1].astype(int)


def order_evidence(texts: pd.Series) -> tuple[pd.Series, pd.Series, pd.Series]:
    """The texts that can only be day first, those only month first, and those that may be both."""
    _, first, second = _parts(texts)
    either = (first <= 12) & (second <= 12) & (first != second)
    return tuple(texts[first.index[mask]] for mask in (first > 12, second > 12, either))  # type: ignore[return-value]


def _with_year(text: str, year: int) -> str:
    return _YEAR.sub(str(year), text, count=1)


def dates_of(days: np.ndarray) -> pd.DatetimeIndex:
    """From days since 1970, in any year."""
    return pd.DatetimeIndex((np.asarray(days, float) * 86_400e3).round().astype("M8[ms]"))


def _near_dates(texts: pd.Series, reading: Reading) -> pd.Series:
    """In UTC, with NaT where there is none, or where the year is outside pandas' usual range."""

    def with_century(match: re.Match[str]) -> str:
        return f"{match[1]}{reading.last_year - (reading.last_year - int(match[2])) % 100}"

    usual_form = reading.form if "%" in reading.form else "ISO8601"
    with warnings.catch_warnings(action="ignore"):
        dates = pd.to_datetime(texts, format=usual_form, errors="coerce", utc=True).dt.as_unit("us")
        if dates.isna().any():
            rest = texts[dates.isna()].str.replace(_SHORT_YEAR, with_century, regex=True)
            parts, first, second = _parts(rest)
            day_first = (first > 12) | ((second <= 12) & (reading.form != MONTH_FIRST))
            day = parts[0].where(day_first, parts[1])
            month = parts[1].where(day_first, parts[0])
            iso = parts[2] + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + parts[3]
            rest[parts.index] = iso
            # Under a format of the user's, only an ISO date may differ from it.
            rest = rest[texts.str.match(r"\d{4}-")] if "%" in reading.form else rest
            rest = rest[rest.map(looks_like_date).astype(bool)]
            mixed = pd.to_datetime(rest, format="mixed", errors="coerce", utc=True)
            dates = dates.fillna(mixed.dt.as_unit("us"))
    return dates


def as_dates(texts: pd.Series, reading: Reading) -> pd.Series:
    """With NaT where there is none. Dates that carry an offset are shown in the latest one's."""
    dates = _near_dates(texts, reading)
    years = texts[dates.isna()].astype(object).str.extract(_YEAR)[0].dropna().astype(int)
    if len(years):
        # The calendar repeats, so a far date such as 9999-12-31 is read as its near twin.
        cycles = (years - _FIRST_NEAR_YEAR) // _CYCLE_YEARS
        twins = texts[years.index].combine(years - _CYCLE_YEARS * cycles, _with_year)
        shifts = (cycles.to_numpy() * _CYCLE_DAYS).astype("m8[D]").astype("m8[us]")
        dates = dates.fillna(_near_dates(twins, reading) + shifts)
    latest = texts[dates.idxmax()] if dates.notna().any() else ""
    return (
        dates.dt.tz_convert(pd.Timestamp(f"2000-01-01 00:00{zone[1]}").tz)
        if (zone := _OFFSET.search(latest))
        else dates.dt.tz_localize(None)
    )


def _last_year(short: np.ndarray) -> int:
    """The century that keeps the years closest together, and not all in the future."""
    years = np.unique(short)
    gaps = np.diff(years, append=years[0] + 100)
    last = 2000 + int(years[gaps.argmax()] + gaps.max() // 2) % 100
    earliest = (last - (last - years) % 100).min()
    return last - 100 if earliest > datetime.date.today().year else last


def date_reading(texts: pd.Series) -> tuple[Reading, list[tuple[str, str]]]:
    """With what to tell the user: an example, and the words after it."""
    reading = Reading("date")
    notices = []
    short = texts.str.extract(_SHORT_YEAR)[1].dropna()
    if len(short):
        reading = reading._replace(last_year=_last_year(short.astype(int).to_numpy()))
        span = f"{reading.last_year - 99} to {reading.last_year}"
        notices.append(
            (
                texts[short.index[0]],
                f"with two-digit years, taken as {span}. --date-format overrides this",
            )
        )
    day_only, month_only, either = order_evidence(texts)
    if len(day_only) or len(month_only):
        form = DAY_FIRST if len(day_only) >= len(month_only) else MONTH_FIRST
        return reading._replace(form=form), notices
    if not len(either):
        return reading, notices
    _, first, second = _parts(texts)
    if len(either) > 1 and ((first == 1).all() or (second == 1).all()):
        form = DAY_FIRST if (first == 1).all() else MONTH_FIRST
    else:
        # Evenly spaced dates are likelier than ones that jump.
        day, month = (
            as_dates(texts, reading._replace(form=form)).sort_values().diff().std()
            for form in (DAY_FIRST, MONTH_FIRST)
        )
        form = MONTH_FIRST if month < day else DAY_FIRST
    notices.append((either.iloc[0], f"read as {form}. --date-format overrides this"))
    return reading._replace(form=form, guessed=True), notices


def duration_reading(texts: pd.Series) -> Reading:
    """41:07 is minutes and seconds if it cannot be a time of day, or stands beside 1:02:03."""
    matches = [match for text in texts if (match := _DURATION.fullmatch(text))]
    short = [match for match in matches if not match[4] and not match[6]]
    minutes = any(int(m[2]) > 24 or m[5] for m in short) or any(m[4] and not m[6] for m in matches)
    return Reading("duration", form="" if not short else "mm:ss" if minutes else "hh:mm")


def as_seconds(text: str, reading: Reading) -> float:
    if not (match := _DURATION.fullmatch(text)):
        return np.nan
    days, first, second, third = (int(part or 0) for part in match.groups()[:4])
    fraction = float((match[5] or "0").replace(",", "."))
    if match[6]:
        first = first % 12 + 12 * (match[6].lower() == "p")
    elif not match[4] and reading.form == "mm:ss":
        return 60 * first + second + fraction
    return 86400 * days + 3600 * first + 60 * second + third + fraction
