import numpy as np
import pandas as pd
import pytest

from nrd_pyro import TableError, TableWarning, forecast, lagged, read_table
from nrd_pyro.tables.series import Series

QUICK = {"effort": "quick", "likelihood": "gaussian", "random_state": 0}


def autoregression(rows):
    shocks, values = np.random.default_rng(0).normal(size=rows), np.zeros(rows)
    for at in range(1, rows):
        values[at] = 0.8 * values[at - 1] + shocks[at]
    return values


def test_spread_grows_as_theory_says_and_the_backtest_covers():
    values = autoregression(700)
    result = forecast(values, lags=3, steps=8, backtest=200, **QUICK)
    ahead = np.arange(1, 9)
    assert result.table["sd"].to_numpy() == pytest.approx(
        np.sqrt((1 - 0.64**ahead) / 0.36), rel=0.15
    )
    assert result.table["mean"].to_numpy() == pytest.approx(values[-1] * 0.8**ahead, abs=0.35)
    assert 0.8 < result.backtest["coverage"].mean() < 0.97


def test_paths_stay_bounded():
    signal = (np.arange(200) * 37 % 256).astype(float)
    paths = forecast(signal, lags=2, steps=60, paths=200, **QUICK).paths
    assert paths.min() >= 0 and paths.max() <= 255 * 5


def test_other_columns_as_lagged_inputs():
    driver = autoregression(200)
    frame = pd.DataFrame(
        {"driver": driver, "y": np.roll(driver, 1) + np.random.default_rng(1).normal(0, 0.1, 200)}
    )
    result = forecast(frame, "y", lags=2, steps=2, inputs=["driver"], **QUICK)
    assert result.table["mean"].iloc[0] == pytest.approx(driver[-1], abs=0.1)
    assert result.table["sd"].iloc[1] > 5 * result.table["sd"].iloc[0]


@pytest.mark.parametrize("freq", ["D", "B", "MS", "ME", "QS", "YS", "h", "W"])
def test_calendars_continue_without_false_gaps(freq, recwarn):
    times = pd.date_range("2001-01-01", periods=43, freq=freq)
    result = forecast(
        pd.Series(autoregression(40), times[:40]), lags=1, steps=3, hidden=0, search="none"
    )
    assert list(result.table.index) == list(times[40:])
    assert not [warning for warning in recwarn if warning.category is TableWarning]


def test_a_gap_is_reported_and_no_lag_crosses_it():
    frame = pd.DataFrame({"year": np.arange(1900, 1930), "v": np.arange(30.0)}).drop([10, 11])
    with pytest.warns(TableWarning, match="2 missing after 1909"):
        x, y = lagged(frame, "v", lags=2)
    assert len(y) == 24 and (y - x["v_lag2"] == 2).all()
    with pytest.warns(TableWarning), pytest.raises(TableError, match="last 3 steps"):
        forecast(frame[:12], "v", lags=3, steps=1)


def test_a_repeated_time_is_refused():
    frame = pd.DataFrame(
        {"date": ["2020-01-01", "2020-01-02", "2020-01-02", "2020-01-03"], "v": range(4)}
    )
    with pytest.raises(TableError, match="repeats an earlier time on row 2"):
        lagged(frame, "v", lags=1)


def days(start, count, **given):
    return pd.date_range(start, periods=count, **given)


CALENDARS = {
    "a clock change": days("2023-09-20", 43, tz="Europe/Berlin"),
    "hours over a clock change": days("2023-10-27 09:00", 43, freq="h", tz="Europe/Berlin"),
    "an offset": days("2023-08-22 00:00+02:00", 43),
    "six-day weeks": days("2023-10-21", 43, freq=pd.offsets.CDay(weekmask="1111110")),
    "last working days": days("2020-01-31", 43, freq="BME"),
    "the 30th": pd.DatetimeIndex(
        [pd.Timestamp("2019-10-30") + pd.DateOffset(months=n) for n in range(43)]
    ),
    "digits": pd.Index(days("2016-09-01", 43, freq="MS").strftime("%Y%m").astype(int)),
}


@pytest.mark.parametrize("name", CALENDARS)
def test_times_step_by_their_own_calendar(name, recwarn):
    times = CALENDARS[name]
    series = Series.of(pd.DataFrame({"period": times[:40], "y": autoregression(40)}), "y")
    future = series.future(39, 3)
    assert list(future) == list(times[40:]) and str(future.dtype).count(",") == str(
        times.dtype
    ).count(",")
    assert not recwarn.list


def test_year_and_month_newest_first_and_a_date_index_in_parquet(tmp_path):
    table = pd.DataFrame(
        {"year": np.repeat([2022, 2023], 12), "month": [*range(1, 13)] * 2, "y": np.arange(24.0)}
    )
    with pytest.warns(TableWarning, match="put in order"):
        x, y = lagged(table[::-1], "y", lags=1)
    assert (y - x["y_lag1"] == 1).all() and y.index[-1] == pd.Timestamp("2023-12-01")
    y.rename_axis(None).to_frame().to_parquet(tmp_path / "t.parquet")
    assert lagged(read_table(tmp_path / "t.parquet"), "y", lags=1)[1].index[-1] == y.index[-1]


@pytest.mark.parametrize("kind", ["line", "growing seasons"])
def test_trends_need_no_work(kind):
    steps, noise = np.arange(132), np.random.default_rng(1).normal(size=132)
    values = (
        100 + 2 * steps + noise
        if kind == "line"
        else 100 * np.exp(steps / 70 + 0.2 * np.sin(steps * np.pi / 6) + 0.02 * noise)
    )
    result = forecast(values[:108], lags=3, steps=24, paths=400, random_state=0)
    assert result.transform == (
        "changes" if kind == "line" else "changes, a log scale, a season of 12"
    )
    assert (
        np.mean((result.table["lower"] < values[108:]) & (values[108:] < result.table["upper"]))
        > 0.8
    )
    assert result.table["mean"].to_numpy() == pytest.approx(values[108:], rel=0.1)


def test_intermittent_demand_keeps_its_mean():
    rng = np.random.default_rng(1)
    values = (rng.random(300) < 0.2) * rng.poisson(10, 300)
    result = forecast(values, lags=2, steps=6, effort="quick", random_state=0)
    assert (
        result.table["mean"].mean() == pytest.approx(values.mean(), rel=0.2)
        and not (result.paths % 1).any()
    )


def test_a_pause_is_not_forecast_with_certainty():
    sales = np.append(np.random.default_rng(0).poisson(40, 30), np.zeros(8))
    table = forecast(pd.Series(sales, name="units"), lags=2, steps=3, **QUICK).table
    assert (table["sd"] > 1).all() and table["mean"].abs().max() < 20
