import numpy as np
import pandas as pd
import pytest

from nrd_pyro import TableError, TableWarning, forecast, lagged

QUICK = {"restarts": 1, "noise": "gaussian", "random_state": 0}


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
    assert paths.min() >= 0 and paths.max() <= 255 * 1.1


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
