"""`lag` and `diff`, against pandas' shift on a complete grid."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg

TIMED = {"time": "year", "panel": "firm"}
FORMULA = "diff(y) ~ lag(y) + log(lag(x,2)) + lag(diff(log(x))) + lag(n, k=-1) + C(lag(g)) + lag(b)"
BY_HAND = "dy ~ C(g1) + b1 + y1 + log(x2) + growth + lead"


def panel(seed=0, firms=12, years=15):
    """Give shuffled rows with gaps and missing values, and the lags that pandas finds."""
    rng = np.random.default_rng(seed)
    names = [f"f{number}" for number in range(firms)]
    grid = pd.MultiIndex.from_product([names, range(2000, 2000 + years)], names=["firm", "year"])
    size = len(grid)
    columns = {
        "y": rng.normal(size=size),
        "x": np.where(rng.random(size) < 0.04, np.nan, rng.lognormal(size=size)),
        "n": pd.Series(rng.integers(9, size=size), grid, "Int64").mask(rng.random(size) < 0.04),
        "g": rng.choice(["p", "q", "r"], size),
        "b": rng.random(size) < 0.5,
    }
    data = pd.DataFrame(columns, grid).sample(frac=0.93, random_state=seed)

    def shifted(values, steps=1):
        return values.reindex(grid).groupby("firm").shift(steps).reindex(data.index)

    log_x = np.log(data["x"])
    return data.assign(
        dy=data["y"] - shifted(data["y"]),
        y1=shifted(data["y"]),
        x2=shifted(data["x"], 2),
        growth=shifted(log_x - shifted(log_x)),
        lead=shifted(data["n"], -1),
        g1=shifted(data["g"]),
        b1=shifted(data["b"].astype("boolean")),
    ).reset_index()


@pytest.fixture(params=["frame", "csv", "streamed csv", "streamed parquet", "dask"])
def as_source(request, tmp_path, monkeypatch):
    def convert(data):
        if request.param == "frame":
            return data
        if request.param == "dask":  # in a new order on every pass
            return dd.from_map(lambda part: data[part::3].sample(frac=1), range(3), meta=data[:0])
        if request.param.startswith("streamed"):
            monkeypatch.setattr("probreg.data.streams.LOADED_BYTES", 0)
        form = request.param.split()[-1]
        getattr(data, f"to_{form}")(tmp_path / f"data.{form}", index=False)
        return tmp_path / f"data.{form}"

    return convert


@pytest.mark.parametrize(("seed", "rows"), [(0, 10_000), (1, 17), (2, 5)])
def test_source_order_and_blocks_change_nothing(as_source, block_rows, seed, rows):
    data = panel(seed)
    expected = probreg.fit(BY_HAND, data)
    block_rows(rows)
    source = as_source(data)
    fit = probreg.fit(FORMULA, source, **TIMED)
    assert_allclose(fit.params, expected.params)
    assert_allclose(fit.resid.sort_index(), expected.resid)
    assert_allclose(fit.predict(source).sort_index(), expected.predict(data))


@pytest.mark.usefixtures("no_drawing")
def test_the_rest_of_the_fit_works(as_source, tmp_path):
    data = panel()
    fit = probreg.fit("y ~ lag(y) + x", as_source(data), **TIMED)
    expected = probreg.fit("y ~ y1 + x", data)
    assert_allclose(fit.effects(by="g")["estimate"], expected.effects(by="g")["estimate"])
    assert_allclose(fit.with_cov(cluster="g").bse, expected.with_cov(cluster="g").bse)
    fit.report(tmp_path / "report.html", bayes=False)


def test_lags_are_taken_before_the_subset_and_may_be_in_it():
    data = panel()
    fit = probreg.fit("y ~ lag(y)", data, subset="year > 2005 and diff(y) < 1", **TIMED)
    expected = probreg.fit("y ~ y1", data, subset="year > 2005 and dy < 1")
    assert_allclose(fit.params, expected.params)


@pytest.mark.parametrize("term", ["lag(y)", "`lag(y)`"])
def test_the_variance_may_follow_a_lag(term):
    data = panel()
    fit = probreg.fit("y ~ lag(y)", data, variance=f"~ {term} + lag(x, 2)", **TIMED)
    expected = probreg.fit("y ~ y1", data, variance="~ y1 + x2")
    lagged, by_hand = (model.predict(data, "observation")["upper"] for model in (fit, expected))
    assert_allclose(lagged, by_hand)


def test_the_search_for_a_variance_sees_lags():
    data = panel(firms=60)
    data["z"] = data["y"] * np.exp(data["y1"])
    fit = probreg.fit("z ~ lag(y)", data, variance="auto", **TIMED)
    assert_allclose(fit.params, probreg.fit("z ~ y1", data, variance="auto").params)


def test_the_summary_counts_the_first_rows_and_names_the_step():
    data = panel()
    text = " ".join(str(probreg.fit("y ~ lag(y)", data, **TIMED).summary()).split())
    assert f"lag(y) missing in {data['y1'].isna().sum()}" in text
    assert "year within firm" in text
    assert "in steps of 1" in text


def test_a_lag_is_a_variable_of_its_own():
    fit = probreg.fit("y ~ x + lag(x,2) + I(lag(x, 2)**2)", panel(), **TIMED)
    assert len(fit.effects()) == 2


def test_the_dot_leaves_out_a_differenced_response():
    fit = probreg.fit("diff(y) ~ .", panel()[["firm", "year", "y", "x"]], **TIMED)
    assert list(fit.params.index) == ["Intercept", "x"]


def test_a_saved_model_predicts_and_holds_no_rows(tmp_path):
    sizes = []
    for firms in (12, 200):
        data = panel(firms=firms)
        fit = probreg.fit(FORMULA, data, subset="lag(n) < 8", **TIMED)
        fit.save(path := tmp_path / f"{firms}.json")
        sizes.append(path.stat().st_size)
        assert_allclose(probreg.load(path).predict(data), fit.predict(data))
    assert sizes[1] < 1.1 * sizes[0]


def test_a_pickled_fit_keeps_its_lags():
    fit = probreg.fit(FORMULA, panel(), **TIMED)
    assert_allclose(pickle.loads(pickle.dumps(fit)).resid, fit.resid)


def test_new_rows_may_give_a_lag_by_name():
    fit = probreg.fit("y ~ lag(diff(y))", panel(), **TIMED)
    expected = fit.params @ [1, 3]
    assert_allclose(fit.predict({"lag(diff(y))": [3]}), [expected])
    inner = {"diff(y)": [3, 0], "year": [1, 2], "firm": ["new", "new"]}
    assert_allclose(fit.predict(inner), [np.nan, expected])
    with pytest.raises(probreg.ProbregError, match=r"'year', 'firm'.* named 'lag\(diff\(y\)\)'"):
        fit.predict({"y": [1, 2]})


def test_new_rows_without_times_have_no_lags():
    data = panel()
    fit = probreg.fit(FORMULA, data, **TIMED)
    assert fit.predict(data.assign(year=np.nan)).isna().all()
    assert fit.predict(data[:0]).empty


def test_columns_and_functions_of_the_same_names_keep_working():
    data = panel().assign(lag=lambda d: d["x"], diff=lambda d: d["y"])
    fit = probreg.fit("diff ~ lag + lag(diff)", data, **TIMED)
    assert_allclose(fit.params, probreg.fit("y ~ x + y1", data).params)
    overridden = probreg.fit("y ~ lag(x)", data, context={"lag": np.sqrt}, **TIMED)
    assert_allclose(overridden.params, probreg.fit("y ~ sqrt(x)", data).params)


def test_a_repeated_time_is_named(as_source):
    data = panel().query("firm != 'f3' or year != 2004")
    twice = data[:2].assign(firm="f3", year=2004)
    source = as_source(pd.concat([data, twice], ignore_index=True))
    with pytest.raises(probreg.ProbregError, match="year = 2004 is repeated where firm = 'f3'"):
        probreg.fit("y ~ lag(x)", source, **TIMED)
    with pytest.raises(probreg.ProbregError, match=r"year = 2000 is repeated.* panel="):
        probreg.fit("y ~ lag(x)", source, time="year")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ lag(x)", {}, "needs time="),
        ("y ~ lag(x, 1.5)", TIMED, "whole number"),
        ("y ~ lag(x, n)", TIMED, "must be a constant"),
        ("y ~ lag(3)", TIMED, "must be a column"),
        ("y ~ lag(y, 0)", TIMED, "is the response"),
        ("y ~ lag(x, 99)", TIMED, "missing in every row"),
        ("y ~ lag(center(x))", TIMED, r"center\(lag\(x\)\)"),
        ("y ~ lag(C(g))", TIMED, r"C\(lag\(x\)\)"),
        ("y ~ diff(g)", TIMED, "needs numbers"),
        ("y ~ diff(log(y))", TIMED, "infinite in"),
        ("y ~ x", {"time": "lag(year)"}, "cannot use one"),
        ("y ~ lag(x)", {"time": "g"}, "numbers or dates"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(probreg.ProbregError, match=message):
        probreg.fit(formula, panel(), **options)


def test_only_rows_that_are_not_in_memory_have_a_limit(monkeypatch):
    monkeypatch.setattr("probreg.design.time.lagging.MOST_LAGGED_CELLS", 100)
    probreg.fit("y ~ lag(x)", panel(), **TIMED)
    with pytest.raises(probreg.ProbregError, match="over 100 cells"):
        probreg.fit("y ~ lag(x)", dd.from_pandas(panel(), 3), **TIMED)


@pytest.mark.parametrize(("base", "periods"), [(10, 4), (100, 12)])
def test_periods_after_a_year_of_two_digits_are_refused(base, periods):
    times = [year * base + period for year in range(91, 96) for period in range(1, periods + 1)]
    with pytest.raises(probreg.ProbregError, match="number the periods"):
        probreg.fit("y ~ lag(y)", {"t": times, "y": np.sin(times)}, time="t")
