"""The times of a series, as whole steps of its own calendar."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from nrd_pyro.tables.cells import Codes
from nrd_pyro.tables.schema import typed

TIME_NAME = re.compile(
    r"time|t|year|yr|date|day|week|month|quarter|period|step|timestamp|year.?month|yyyymm(dd)?",
    re.IGNORECASE,
)
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_HOUR = 3600
_DAY = 86400


class Calendar(NamedTuple):
    """`ticks` counts the calendar's own unit, and `after(time, n)` is so many of them later.

    `cycle` is the number of ticks after which a season comes round, if one is known.
    """

    ticks: np.ndarray
    after: Callable[[Any, float], Any]
    cycle: float | None = None


def _from_parts(frame: pd.DataFrame, free: Sequence[str]) -> pd.Series | None:
    """Dates from columns named year, and month or quarter, and perhaps day."""
    parts = {name.casefold(): frame[name] for name in free}
    if "year" not in parts or not {"month", "quarter"} & set(parts):
        return None
    within = parts["month" if "month" in parts else "quarter"].astype(str).str.casefold()
    number = pd.to_numeric(within.str.lstrip("q"), errors="coerce")
    month = number.fillna(within.str[:3].map({name: at for at, name in enumerate(_MONTHS, 1)}))
    fields = {"year": parts["year"], "month": month if "month" in parts else 3 * month - 2}
    dates = pd.to_datetime(pd.DataFrame(fields | {"day": parts.get("day", 1)}), errors="coerce")
    return dates.rename("date") if dates.notna().all() and dates.is_unique else None


def _digits_format(times: pd.Series) -> str | None:
    """For whole numbers such as 201912 or 20191231."""
    if types.is_numeric_dtype(times) and (times % 1 == 0).all():
        for form, least in (("%Y%m", 150001), ("%Y%m%d", 15000101)):
            if times.between(least, 1.5 * least).all() and _as_dates(times, form).notna().all():
                return form
    return None


def _as_dates(times: pd.Series, form: str) -> pd.Series:
    return pd.to_datetime(times.astype(int).astype(str), format=form, errors="coerce")


def found_times(frame: pd.DataFrame, used: Sequence[str]) -> pd.Series | None:
    """A column of dates, or dates in parts, or one that is named like a time and never repeats."""
    free = [name for name in frame if name not in used]
    columns = [typed(frame[name], Codes())[0] for name in free]
    dated = [
        c
        for c in columns
        if types.is_datetime64_any_dtype(c) or isinstance(c.dtype, pd.PeriodDtype)
    ]
    if dated:
        return dated[0]
    if (joined := _from_parts(frame, free)) is not None:
        return joined
    named = (c for c in columns if TIME_NAME.fullmatch(str(c.name)) or _digits_format(c))
    return next(
        (c for c in named if types.is_numeric_dtype(c) and c.nunique() > 0.9 * len(c)), None
    )


def _by_month(dates: pd.Series) -> Calendar:
    anchors = (
        pd.offsets.MonthEnd,
        pd.offsets.MonthBegin,
        pd.offsets.BMonthEnd,
        pd.offsets.BMonthBegin,
    )
    anchor = next((kind for kind in anchors if dates.map(kind().is_on_offset).all()), None)
    day = int(dates.dt.day.max() if dates.dt.day.min() >= 28 else dates.dt.day.mode()[0])

    def after(time: Any, n: float) -> Any:
        return time + (anchor(round(n)) if anchor else pd.DateOffset(months=round(n), day=day))

    return Calendar((dates.dt.year * 12 + dates.dt.month).to_numpy(float), after, 12)


def _by_day(dates: pd.Series) -> Calendar:
    """Days of the week that never occur are not in the calendar."""
    # A clock change moves a fixed offset's midnight by an hour.
    wall = dates.dt.tz_localize(None)
    days = (wall - (wall.iloc[-1] - wall.iloc[-1].normalize())).dt.round("D")
    plain = days.to_numpy().astype("datetime64[D]")
    week = np.isin(np.arange(7), days.dt.day_of_week)
    if week.all() or week.sum() < 2 or len(days) < 2 * week.sum():
        ticks = (plain - plain[0]).astype(float)
        return Calendar(ticks, lambda time, n: time + pd.DateOffset(days=round(n)), 7)

    def after(time: Any, n: float) -> Any:
        today = np.datetime64(time.date())
        ahead = np.busday_offset(today, round(n), weekmask=week.tolist()) - today
        return time + pd.DateOffset(days=int(ahead.astype(int)))

    ticks = np.busday_count(plain[0], plain, weekmask=week.tolist()).astype(float)
    return Calendar(ticks, after, int(week.sum()))


def calendar_of(times: pd.Series) -> Calendar:
    """For times in rising order."""
    if form := _digits_format(times):
        inner = calendar_of(_as_dates(times, form))

        def after(time: Any, n: float) -> int:
            return int(inner.after(pd.to_datetime(str(time), format=form), n).strftime(form))

        return inner._replace(after=after)
    if not types.is_datetime64_any_dtype(times):
        whole = types.is_integer_dtype(times)
        years = not whole and times.between(1500, 2300).all()
        return Calendar(
            times.to_numpy(float), lambda t, n: t + (round(n) if whole else n), 1 if years else None
        )
    seconds = (times - times.iloc[0]).dt.total_seconds().to_numpy()
    gaps = np.diff(seconds)
    four_weekly = (np.abs(gaps % (28 * _DAY)) <= _HOUR).all()
    if (
        gaps.min() >= 25 * _DAY
        and not four_weekly
        and (times.dt.year * 12 + times.dt.month).is_unique
        and np.ptp(gaps)
    ):
        return _by_month(times)
    if (np.abs((seconds + _HOUR) % _DAY - _HOUR) <= _HOUR).all() and gaps.min() >= _DAY - _HOUR:
        return _by_day(times)
    return Calendar(seconds, lambda time, n: time + pd.Timedelta(seconds=n), _DAY)
