"""`month(date)` and its kin, against columns that pandas makes."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg
from probreg import ProbregError


@pytest.fixture
def data():
    date = pd.Series(pd.date_range("1968-03-01", periods=400, freq="67h"))
    x, noise = np.random.default_rng(0).normal(size=(2, len(date)))
    fields = {name: getattr(date.dt, name) for name in ("year", "quarter", "month", "hour")}
    y = x + np.sin(date.dt.month) + noise
    return pd.DataFrame({"date": date, "x": x, "y": y, "weekday": date.dt.day_of_week, **fields})


def assert_same(first, second):
    assert_allclose(first.table(), second.table(), 1e-8)


@pytest.mark.parametrize(
    ("field", "second", "last"),
    [
        ("month", "Feb", "Dec"),
        ("quarter", "Q2", "Q4"),
        ("weekday", "Tue", "Sun"),
        ("hour", "01h", "23h"),
    ],
)
def test_a_factor_in_the_calendars_order(data, field, second, last):
    fit = probreg.fit(f"y ~ {field}(date)", data.sample(frac=1, random_state=0))
    assert_same(fit, probreg.fit(f"y ~ C({field})", data))
    assert list(fit.params.index[[1, -1]]) == [f"{field}(date)[T.{at}]" for at in (second, last)]


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ year(date) + x:C(quarter(date))", {}),
        ("y ~ x | month(date) + year(date):quarter(date)", {}),
        ("y ~ x + (1 | month(date))", {}),
        ("y ~ sin(month(date)) + I(weekday(date) >= 5) + I(hour(date))", {}),
        ("y ~ C(month(date), Treatment(12))", {}),
        ("y ~ C(lag(weekday(date)))", {"time": "date"}),
        ("y ~ x", {"subset": "month(date) in [1, 2] and year(date) > 1968"}),
        ("y ~ x", {"variance": "~ C(quarter(date))"}),
        ("y ~ x", {"cluster": "month(date)"}),
    ],
)
@pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
def test_they_go_wherever_a_column_does(data, formula, options, tmp_path):
    fit = probreg.fit(formula, data, **options)
    plain = {name: value.replace("(date)", "") for name, value in options.items()}
    expected = probreg.fit(formula.replace("(date)", ""), data, **plain)
    assert_same(fit, expected)
    fit.save(tmp_path / "fit.json")
    new = data[["date", "x"]].astype({"date": str})
    assert_allclose(probreg.load(tmp_path / "fit.json").predict(new), expected.predict(data), 1e-8)


def test_files_and_dask(data, tmp_path, block_rows):
    data.loc[5, "date"] = pd.NaT
    formula = "y ~ x + year(date) + weekday(date) | month(date)"
    expected = probreg.fit(formula, data)
    assert expected.nobs == len(data) - 1
    data.to_csv(tmp_path / "data.csv")
    block_rows(50)
    for source in (tmp_path / "data.csv", dd.from_pandas(data, npartitions=3)):
        assert_same(probreg.fit(formula, source), expected)


@pytest.mark.parametrize("zone", ["Pacific/Auckland", "dateutil/Etc/GMT+5", "+05:30"])
def test_dates_with_a_zone_keep_their_own_calendar(data, zone):
    zoned = data.assign(date=data.date.dt.tz_localize("UTC").dt.tz_convert(zone))
    local = zoned.assign(date=zoned.date.dt.tz_localize(None))
    fit = probreg.fit("y ~ hour(date) + weekday(date)", zoned)
    assert_same(fit, probreg.fit(fit.formula, local))
    in_utc = zoned.assign(date=zoned.date.dt.tz_convert("UTC"))
    for new in (local, in_utc, in_utc.astype({"date": str})):
        assert_allclose(fit.predict(new), fit.fittedvalues)


def test_periods_and_date_objects(data):
    expected = probreg.fit("y ~ C(month) + year", data)
    for dates in (data.date.dt.to_period("M"), data.date.dt.date):
        fit = probreg.fit("y ~ month(`the day`) + year(`the day`)", {"y": data.y, "the day": dates})
        assert_same(fit, expected)


def test_the_last_instant_of_a_month_is_in_it():
    date = pd.period_range("2020-01", periods=24, freq="M").to_timestamp(how="end")
    fit = probreg.fit("y ~ 0 + month(date)", {"date": date, "y": date.month + np.arange(24) // 12})
    assert_allclose(fit.params, np.arange(1.5, 13))


def test_columns_and_functions_of_those_names_keep_working(data):
    assert_same(probreg.fit("y ~ month + year", data), probreg.fit("y ~ I(month) + I(year)", data))
    own = probreg.fit("y ~ month(x)", data, context={"month": np.exp}, weights="month(x)")
    assert_same(own, probreg.fit("y ~ exp(x)", data, weights="exp(x)"))


def test_the_month_is_a_variable_beside_the_date(data):
    fit = probreg.fit("y ~ date + month(date)", data)
    plain = probreg.fit("y ~ date + C(month)", data)
    assert_allclose(fit.effects(), plain.effects())
    assert_allclose(fit.anova(), plain.anova())
    assert_allclose(fit.means("month(date)"), plain.means("month"))
    assert_allclose(
        fit.contrasts("month(date)", against="Mar"), plain.contrasts("month", against=3)
    )
    assert (fit.test("date").df, fit.test("month(date)").df) == (1, 11)


def test_hac_sees_by_the_dates_that_rows_are_out_of_order(data):
    with pytest.raises(ProbregError, match='time="date"'):
        probreg.fit("y ~ month(date)", data.sample(frac=1, random_state=0), cov_type="HAC")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ month(month)", r"needs dates, but 'month' holds values such as 3, 4.*C\(\)"),
        ("y ~ year(text)", "needs dates.*pd.to_datetime"),
        ("y ~ month(dat)", "Did you mean 'date'"),
        ("y ~ month(date + 1)", "a column of dates as it is"),
        ("y ~ month(date, 2)", "do not suit"),
    ],
)
def test_mistakes(data, formula, message):
    with pytest.raises(ProbregError, match=message):
        probreg.fit(formula, data.assign(text=data.date.astype(str)))


def test_new_rows_are_asked_for_the_dates(data):
    with pytest.raises(ProbregError, match="no column 'date'"):
        probreg.fit("y ~ month(date)", data).predict({"x": [1]})
