"""`subset=` gives the fit of the same rows chosen beforehand."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal

import probreg
from probreg import ProbregError

FORMULA = "y ~ g + center(z) + bs(x, df=4)"


@pytest.mark.parametrize(
    "condition",
    [
        "u >= 2 and g != 'a'",
        "(u > 4) | (h == 'p')",
        "not firm in [1, 2, 3]",
        "2 <= year < 8",
        "log(x) > -0.5",
    ],
)
def test_it_equals_a_query(sample, condition):
    fit = probreg.fit(FORMULA, sample, subset=condition)
    expected = probreg.fit(FORMULA, sample.query(condition, engine="python"))
    assert_frame_equal(fit.table(), expected.table(), rtol=1e-10)
    assert_series_equal(fit.resid, expected.resid, rtol=1e-9)
    assert_frame_equal(fit.diagnose().table, expected.diagnose().table, rtol=1e-8)
    assert f"({120 - fit.nobs} outside the subset)" in repr(fit)


@pytest.mark.parametrize("source", ["polars", "csv", "streamed", "dask"])
def test_on_any_source(sample, source, tmp_path, monkeypatch):
    sample = sample.sort_values("h")  # so that some partitions keep no row
    sample.to_csv(path := tmp_path / "data.csv", index=False)
    if source == "streamed":
        monkeypatch.setattr("probreg.data.streams.LOADED_BYTES", 0)
    data = {"polars": pl.from_pandas(sample), "dask": dd.from_pandas(sample, 4, sort=False)}
    fit = probreg.fit(FORMULA, data.get(source, path), subset="h == 'q'", cov_type="HC3")
    assert_allclose(fit.bse, probreg.fit(FORMULA, sample[sample.h == "q"], cov_type="HC3").bse)


def test_rows_outside_are_not_checked(line):
    bad = line.assign(w=1.0)
    bad.loc[0, ["z", "w"]] = np.inf, -1
    bad.loc[1, ["g", "y"]] = "A", np.nan
    fit = probreg.fit("y ~ log(t) + z + g", bad, weights="w", subset="t > 1", missing="raise")
    assert_allclose(fit.params, probreg.fit("y ~ log(t) + z + g", line[2:]).params)


@pytest.mark.parametrize(
    ("condition", "kept"),
    [
        ("a > 0 or b == 'u'", [0, 1, 2, 3, 6]),
        ("a > 0 and b == 'u'", [0]),
        ("not (a > 0 and b == 'u')", [1, 3, 4, 5, 7]),
        ("b != 'u'", [1, 4, 7]),
    ],
)
def test_missing_values_follow_three_valued_logic(condition, kept):
    a = pd.array(np.repeat([1, 0, None], 3), dtype="Int64")
    data = pd.concat([pd.DataFrame({"a": a, "b": ["u", "v", None] * 3})] * 2)
    fit = probreg.fit("y ~ 1", data.assign(y=np.arange(18) ** 2), subset=condition)
    assert fit.resid.index.unique().tolist() == kept


@pytest.mark.parametrize("method", [probreg.ridge, probreg.lasso, probreg.gradient_descent])
def test_other_estimators_take_it(sample, method):
    formula = "y ~ x + z + u + w + year"
    expected = method(formula, sample[sample.g != "c"]).params
    assert_allclose(method(formula, sample, subset="g != 'c'").params, expected)


def test_new_rows_are_all_predicted(sample, tmp_path):
    fit = probreg.fit("y ~ x", sample, subset="u > 3")
    fit.save(tmp_path / "model.json")
    loaded = probreg.load(tmp_path / "model.json")
    assert repr(loaded) == repr(fit)
    assert loaded.predict(sample[["x"]]).notna().all()


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("u > 99", "none meets subset='u > 99'"),
        ("u", "true or false"),
        ("g", "true or false"),
        ("g == 1", "'1' in quotes"),
        ("center(u) > 0", "row-wise"),
        ("age > 1", "no column 'age'"),
        ("open('f') > 1", "not among the row-wise functions"),
        (np.ones(120, bool), "condition in quotes"),
    ],
)
def test_bad_conditions(sample, condition, message):
    with pytest.raises(ProbregError, match=message):
        probreg.fit("y ~ x", sample, subset=condition)


@pytest.mark.parametrize("place", [0, 30, 60])
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, lambda d: d.to_dict("list")])
def test_totals_in_a_frame_are_refused_with_the_subset_that_works(line, place, convert):
    totals = line[["t", "y"]].agg(["sum"]).round().assign(g="Total")
    data = convert(pd.concat([line[:place], totals, line[place:]]))
    with pytest.raises(ProbregError, match="""subset="g != 'Total'\""""):
        probreg.fit("y ~ t", data)
    fit = probreg.fit("y ~ t", data, subset="g != 'Total'")
    assert_allclose(fit.params, probreg.fit("y ~ t", line).params)


def test_totals_in_the_index_are_refused_but_a_firm_named_total_is_not(line):
    margins = line.pivot_table(["y", "z"], "t", aggfunc="sum", margins=True)
    with pytest.raises(ProbregError, match=r"drop\(index='All'\)"):
        probreg.fit("y ~ z", margins)
    assert probreg.fit("y ~ t", line.replace({"g": {"a": "Total"}})).nobs == 60
