"""Steps that are found within units, and times under which lags are refused."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg
from probreg import ProbregError

PERIODS = 14
OFFSETS = pd.offsets
SATURDAY = {"weekday": 5, "startingMonth": 12}


def dates(frequency, start="2005-01-10", periods=PERIODS):
    return pd.date_range(start, periods=periods, freq=frequency)


def in_weeks(lengths):
    return pd.Timestamp("2005-01-29") + pd.to_timedelta(
        7 * np.resize(lengths, PERIODS).cumsum(), "D"
    )


def panel(calendars):
    parts = [pd.DataFrame({"t": times, "unit": unit}) for unit, times in enumerate(calendars)]
    data = pd.concat(parts, ignore_index=True)
    data["x"], data["y"] = np.random.default_rng(0).normal(size=(2, len(data)))
    return data


def fitted(data, term="lag(x)", time="t"):
    return probreg.fit(f"y ~ {term}", data, time=time, panel="unit")


def lags_of(fit, data):
    return ((fit.predict(data) - fit.params.iloc[0]) / fit.params.iloc[1]).sort_index()


NEAREST = OFFSETS.FY5253(variation="nearest", **SATURDAY)
CALENDARS = {
    "June and December": ([dates("YE-JUN"), dates("YE")], "1 year"),
    "53 weeks": ([dates(NEAREST)], "1 year"),
    "53 weeks and month ends": (
        [dates(NEAREST), dates(OFFSETS.FY5253(variation="last", **SATURDAY)), dates("YE-MAR")],
        "1 year",
    ),
    "anniversaries": (
        [dates(pd.DateOffset(years=1), f"2005-03-{day}") for day in (3, 16)],
        "1 year",
    ),
    "quarters": ([dates("QE-JAN"), dates("QE-FEB"), dates("QE")], "1 quarter"),
    "quarters of 13 weeks": ([in_weeks([13] * 7 + [14]), dates("QE")], "1 quarter"),
    "quarters of 12 and 16 weeks": ([in_weeks([12, 12, 12, 16, 12, 12, 12, 17])], "1 quarter"),
    "months of 4, 4 and 5 weeks": ([in_weeks([4, 4, 5])], "1 month"),
    "weekdays": ([dates("W-MON"), dates("W-SAT")], "7 days"),
    "odd and even years": ([2000 + 2 * np.arange(PERIODS), 2001 + 2 * np.arange(PERIODS)], "2"),
    "half years": ([2000.5 + np.arange(PERIODS), 2001.0 + np.arange(PERIODS)], "1"),
    "year ends as numbers": ([20001231 + 10_000 * np.arange(PERIODS)], "10,000"),
}


@pytest.mark.parametrize("name", CALENDARS)
def test_each_unit_has_its_own_calendar(name, tmp_path):
    calendars, step = CALENDARS[name]
    whole = panel(calendars * 2)
    data = whole.drop(5).sample(frac=1, random_state=0)
    for steps in (1, 4, -2):
        fit = fitted(data, f"lag(x, {steps})")
        expected = whole.assign(x=data.x).groupby("unit").x.shift(steps).drop(5)
        assert_allclose(lags_of(fit, data), expected)
    assert f"in steps of {step}\n" in str(fit.summary())
    fit.save(tmp_path / "fit.json")
    assert_allclose(lags_of(probreg.load(tmp_path / "fit.json"), data), expected)


@pytest.mark.parametrize("usual", ["YE", NEAREST])
@pytest.mark.parametrize("changed", ["2010-06-30", "2011-06-30", "2010-09-30", "2010-03-31"])
def test_a_firm_that_changes_its_year_end_loses_that_lag_alone(usual, changed):
    after = dates(f"YE-{pd.Timestamp(changed):%b}".upper(), changed, 5)
    data = panel([dates(usual, periods=5).append(after), *[dates(usual)] * 5])
    expected = data.groupby("unit").x.shift().mask(data.index == 5)
    assert_allclose(lags_of(fitted(data), data), expected)


def typed(frequency, form, start="1991-10-01"):
    return dates(frequency, start, 80).strftime(form).astype(float if "." in form else int)


@pytest.mark.parametrize(
    "times",
    [
        typed("B", "%y%m%d"),
        typed("D", "%y%m%d", "1999-12-01"),
        typed("D", "%Y%m%d"),
        typed("ME", "%Y%m%d"),
        typed("QE", "%Y%m%d"),
        typed("W", "%Y%m%d"),
        typed("D", "%m%d%Y"),
        typed("h", "%Y%m%d%H"),
        typed("W", "%G%V"),
        (dates("YE") - pd.Timestamp("1960")).days,
        (dates("YE") - pd.Timestamp("1970")).total_seconds(),
    ],
)
def test_dates_typed_as_numbers_are_refused(times):
    with pytest.raises(ProbregError, match=r"typed as numbers.*Convert them to dates"):
        fitted(panel([times]))


@pytest.mark.parametrize(
    "times",
    [
        typed("ME", "%Y%m"),
        typed("QE", "%Y%m"),
        typed("ME", "%Y.%m"),
        [10 * year + quarter for year in range(2000, 2020) for quarter in (1, 2, 3, 4)],
    ],
)
def test_periods_typed_as_numbers_are_told_how_to_be_counted(times):
    data = panel([times])
    with pytest.raises(ProbregError, match="typed as numbers") as caught:
        fitted(data)
    advised = str(caught.value).split("time=")[1][1:-2]
    assert fitted(data, time=advised).nobs == 79


def test_a_count_with_a_gap_is_no_date():
    assert fitted(panel([np.delete(200_001 + np.arange(12), 5)])).nobs == 9


def test_lags_never_silently_keep_few_rows():
    random = np.random.default_rng(0)
    visits = [pd.to_datetime(random.integers(1, 90, 9).cumsum(), unit="D") for _ in range(50)]
    for calendars in (visits, [[1, 2, 3, 4, 6, 8, 10, 12, 14, 16]]):
        with pytest.raises(ProbregError, match="no one step"):
            fitted(panel(calendars))
    with pytest.warns(probreg.ProbregWarning, match="in only 9 of 110 rows"):
        fitted(panel([range(10), *[[3]] * 100]))
