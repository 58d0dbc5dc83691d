"""The step of a time column. Each series is complete by pandas' own calendar, but for one gap."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.tseries.holiday import USFederalHolidayCalendar

import probreg

ROWS = 60
TRADING = pd.offsets.CustomBusinessDay(calendar=USFederalHolidayCalendar())


def dates(frequency, zone=None, start="2021-01-01"):
    return pd.date_range(start, periods=ROWS, freq=frequency, tz=zone)


def moved_by_holidays(frequency):
    return pd.DatetimeIndex([TRADING.rollback(day) for day in dates(frequency)])


SERIES = [
    (np.arange(ROWS) - 20, "1"),
    (1700.0 + 5 * np.arange(ROWS), "5"),
    (2**60 + 2 * np.arange(ROWS), "2"),
    (2000 + np.arange(ROWS) / 4, "0.25"),
    (np.round(2000 + np.arange(ROWS) / 12, 3), "0.083"),
    (dates("YS", start="1930"), "1 year"),
    (dates("2YE"), "2 years"),
    (dates("QE"), "1 quarter"),
    (dates("BQE"), "1 quarter"),
    (pd.period_range("2001Q1", periods=ROWS, freq="Q"), "1 quarter"),
    (dates("MS"), "1 month"),
    (dates("ME"), "1 month"),
    (dates("BMS"), "1 month"),
    (moved_by_holidays("BME"), "1 month"),
    (dates("MS") + pd.Timedelta(days=14), "1 month"),
    (dates("MS", "Europe/London"), "1 month"),
    (dates("BMS", "Asia/Tokyo"), "1 month"),
    (dates("ME", "Australia/Sydney"), "1 month"),
    (dates("W"), "1 week"),
    (moved_by_holidays("W-MON"), "1 week"),
    (dates("2W-FRI", "Europe/Berlin"), "2 weeks"),
    (dates("4W"), "4 weeks"),
    (dates("B", start="1969-12-01"), "1 trading day"),
    (dates(TRADING), "1 trading day"),
    (dates(TRADING, "Asia/Tokyo"), "1 trading day"),
    (dates("B", "America/New_York", "2021-03-01 20:00"), "1 trading day"),
    (dates("D"), "1 day"),
    (dates("D", "Europe/London", "2021-03-01"), "1 day"),
    (dates("3D"), "3 days"),
    (dates("h", "Europe/Berlin", "2021-10-30"), "1 hour"),
    (dates("15min"), "15 minutes"),
    (dates("250ms"), "250 milliseconds"),
]


def series(times):
    x, y = np.random.default_rng(0).normal(size=(2, len(times)))
    return pd.DataFrame({"t": times, "x": x, "y": y})


def lags_of(fit, data):
    """Read each row's lag back from its prediction."""
    return (fit.predict(data) - fit.params.iloc[0]) / fit.params.iloc[1]


@pytest.mark.parametrize(("times", "step"), SERIES, ids=[step for _, step in SERIES])
def test_a_lag_is_one_step_back_and_never_across_a_gap(times, step, tmp_path):
    whole = series(times)
    data = whole.drop(range(30, 36)).sample(frac=1, random_state=0)
    expected = data["x"].reindex(whole.index).shift()[data.index]
    fit = probreg.fit("y ~ lag(x)", data, time="t")
    assert f"in steps of {step}" in str(fit.summary())
    assert fit.nobs == ROWS - 8
    fit.save(tmp_path / "fit.json")
    assert_allclose(lags_of(probreg.load(tmp_path / "fit.json"), data), expected)


@pytest.mark.parametrize(("closed", "lost"), [(1, 0), (4, 0), (5, 1)])
def test_up_to_four_weekdays_are_a_holiday(closed, lost):
    data = series(dates("B")).drop(range(13, 13 + closed))
    assert probreg.fit("y ~ lag(x)", data, time="t").nobs == len(data) - 1 - lost


def test_a_day_that_one_unit_lacks_is_its_gap_in_new_rows_too():
    one = series(dates(TRADING))
    gappy = one.drop(20).assign(unit="b")
    fit = probreg.fit(
        "y ~ lag(x)", pd.concat([one.assign(unit="a"), gappy]), time="t", panel="unit"
    )
    assert fit.nobs == 2 * ROWS - 4
    assert list(gappy.index[fit.predict(gappy).isna()]) == [0, 21]


def test_later_rows_have_holidays_of_their_own():
    fit = probreg.fit("y ~ lag(x)", series(dates(TRADING)), time="t")
    later = series(dates(TRADING, start="2023-11-01"))
    assert_allclose(lags_of(fit, later), later["x"].shift())


def test_units_may_close_a_month_on_different_days():
    units = [series(dates(frequency)).assign(unit=frequency) for frequency in ("ME", "BME")]
    assert probreg.fit("y ~ lag(x)", pd.concat(units), time="t", panel="unit").nobs == 2 * ROWS - 2


def test_fractions_that_differ_by_rounding_are_one_time():
    times = {"a": np.arange(ROWS) / 10, "b": np.arange(ROWS) * 0.1}
    data = pd.concat([series(dates).assign(unit=unit) for unit, dates in times.items()])
    assert probreg.fit("y ~ lag(x)", data, time="t", panel="unit").nobs == 2 * ROWS - 2


def test_new_rows_keep_the_fitted_step():
    data = series(dates("MS"))
    fit = probreg.fit("y ~ lag(x)", data, time="t")
    assert fit.predict(data[::3]).isna().all()
    assert_allclose(fit.predict(data.astype({"t": str})), fit.predict(data))
    with pytest.raises(probreg.ProbregError, match="fitted step of 1 month"):
        fit.predict(series(dates("D")))


def test_irregular_times_are_refused():
    with pytest.raises(probreg.ProbregError, match="'t' is infinite"):
        probreg.fit("y ~ lag(x)", series([0, 1, 2, 3, np.inf]), time="t")
    with pytest.raises(probreg.ProbregError, match="not multiples of one step"):
        probreg.fit("y ~ lag(x)", series([0, 0.5, 1.2, 1.7, 2.5]), time="t")
    with pytest.raises(probreg.ProbregError, match="no one step"):
        probreg.fit("y ~ lag(x)", series([0, 3, 5, 10, 17]), time="t")
