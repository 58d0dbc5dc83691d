"""Every kind of table and dtype gives the plain result; new rows are matched by name and value."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal

import probreg
from probreg import ProbregError, ProbregWarning

FORMULA = "y ~ t + z + g + C(n) + flag + day"


@pytest.fixture
def mixed(line):
    random = np.random.default_rng(1)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 900, 60), "D")
    return line.assign(n=random.integers(1, 4, 60), flag=random.random(60) < 0.5, day=days)


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame.convert_dtypes,
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype(object),
        lambda frame: frame.astype({"g": "category", "n": "UInt8", "t": "Float32"}),
        lambda frame: frame.assign(day=frame.day.dt.tz_localize("UTC").dt.tz_convert("Asia/Seoul")),
        lambda frame: frame.assign(day=frame.day.dt.date, t=frame.t.map(Decimal)),
        lambda frame: frame.assign(
            day=frame.day.dt.to_period("D"), z=pd.arrays.SparseArray(frame.z)
        ),
        pa.Table.from_pandas,
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).cast({"g": pl.Categorical, "day": pl.Date}).reverse(),
        lambda frame: pl.from_pandas(frame).cast({"g": pl.Enum(["a", "b", "c"])}),
        lambda frame: frame.to_dict("list"),
        lambda frame: {name: column.to_numpy() for name, column in frame.items()},
        lambda frame: {
            name: column.sample(frac=1, random_state=len(name)) for name, column in frame.items()
        },
    ],
)
def test_any_table_and_dtype_with_gaps(mixed, convert):
    gappy = mixed.astype({"n": "Int64", "flag": "boolean"})
    for row, name in enumerate(["y", "t", "z", "g", "n", "flag", "day"]):
        gappy.loc[row, name] = None
    fit, expected = probreg.fit(FORMULA, convert(gappy)), probreg.fit(FORMULA, mixed[7:])
    assert_allclose(fit.table(), expected.table(), rtol=1e-9)
    assert fit.params.index.str.replace(".0]", "]").equals(expected.params.index)
    assert fit.dropped.to_dict() == dict.fromkeys(["y", "t", "z", "g", "n", "flag", "day"], 1)
    assert fit.predict(convert(gappy)).isna().sum() == 6


@pytest.mark.parametrize(
    "term",
    ["center(z)", "standardize(z)", "bs(z, df=5)", "0 + cr(z, df=4)", "poly(z, 2)", "I(z > 0)"],
)
@pytest.mark.parametrize("column", ["z", "y"])
def test_a_missing_row_is_dropped_before_anything_is_learned(line, term, column):
    row = line.z.idxmax()
    fit = probreg.fit(f"y ~ {term}", line.assign(**{column: line[column].drop(row)}))
    assert_frame_equal(fit.table(), probreg.fit(f"y ~ {term}", line.drop(row)).table(), rtol=1e-12)
    assert f"1 dropped ({column} missing in 1)" in repr(fit)


def test_missing_can_be_an_error(line):
    with pytest.raises(ProbregError, match="'z' in 2 rows"):
        probreg.fit("y ~ z", line.assign(z=line.z[2:]), missing="raise")


def test_a_boolean_response_is_zero_or_one(line):
    data = line.assign(high=line.y > 15)
    assert_series_equal(
        probreg.fit("high ~ t", data).params,
        probreg.fit("high ~ t", data.astype({"high": float})).params,
    )


def test_a_date_is_one_column_in_days(line):
    fit = probreg.fit(
        "y ~ day", line.assign(day=pd.date_range("2024-01-01", periods=60, freq="12h"))
    )
    assert_allclose(fit.params["day"], 2 * probreg.fit("y ~ t", line).params["t"])
    assert_allclose(fit.predict({"day": ["2024-01-02"]}), fit.fittedvalues[2])
    with pytest.raises(ProbregError, match="to_datetime"):
        fit.predict({"day": [3.0]})


def test_text_with_too_many_levels_is_not_called_an_id():
    firms = [f"firm {i % 30_000}" for i in range(90_000)]
    with pytest.raises(ProbregError, match=r"more than 10,000 levels.*y ~ x \| firm"):
        probreg.fit("y ~ firm", {"y": np.arange(90_000.0), "firm": firms})


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        (["12.5", "13", "n.a."] * 20, "'n.a.'"),
        (["12.5", "13", "7 kg"] * 20, "'7 kg'"),
        ([12.5, 13, "?"] * 20, r"'\?'"),
        (["1", "2", "3"] * 20, "like numbers"),
        (["a", "b", ""] * 20, "blank"),
        ([f"{i % 20} kg" for i in range(60)], "like numbers"),
        (["2024-01-01", "2024-02-01"] * 30, "like dates"),
        ([f"id{i % 55}" for i in range(60)], "like an id"),
        (["North", "north", "South"] * 20, "'North' and 'north'"),
        (["North", "North ", "South"] * 20, "spacing"),
        (["é", "e\u0301", "a"] * 20, "accents"),
    ],
)
def test_doubtful_text_must_be_declared(line, values, shown):
    data = line.assign(v=values)
    with pytest.raises(ProbregError, match=rf"{shown}.*C\(v\)"):
        probreg.fit("y ~ v", data)
    assert len(probreg.fit("y ~ C(v)", data).params) == len(set(values))
    assert len(probreg.fit("y ~ v", data.astype({"v": "category"})).params) == len(set(values))


@pytest.mark.parametrize("term", ["g", "C(g, levels=['unused', 'a', 'b', 'c'])"])
def test_levels_are_those_of_the_rows_used(line, term):
    data = line.assign(
        g=pd.Categorical(line.g, ["unused", "a", "b", "c"]), y=line.y.where(line.g != "a")
    )
    means = data.groupby("g", observed=True).y.mean()
    assert_allclose(probreg.fit(f"y ~ {term}", data).params, [means["b"], means["c"] - means["b"]])


def test_a_factor_with_one_level_warns(line):
    with pytest.warns(ProbregWarning, match="one level"):
        probreg.fit("y ~ t + g", line.assign(g="a"))


def test_new_rows_are_matched_by_name_and_value(line):
    fit = probreg.fit("y ~ g * center(t)", line)
    new = pd.DataFrame(
        {"g": pd.Categorical(["c", "b", None, "c"], ["c", "x", "b"]), "t": [2, 1, 3, np.nan]},
        [7, 7, 3, 1],
    )
    expected = pd.Series([*fit.fittedvalues[[2, 1]], np.nan, np.nan], new.index, name="y")
    assert_series_equal(fit.predict(new), expected)
    assert_series_equal(fit.predict(new, "observation")["mean"], expected, check_names=False)
    assert fit.predict(new[:0], "mean").shape == (0, 5)


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ({"g": ["d"], "t": [1]}, "'g' has the level 'd'"),
        ({"g": ["a"], "T": [1]}, "no column 't'"),
        ({"g": ["a"], "t": ["one"]}, "needs numbers"),
        ({"g": ["a"], "t": [np.inf]}, "infinite"),
        ({"g": ["a", "a"], "t": [-5, 1]}, "undefined or infinite in 1 row"),
    ],
)
def test_bad_new_rows(line, new, message):
    with pytest.raises(ProbregError, match=message):
        probreg.fit("y ~ g + log(t + 1)", line).predict(new)


@pytest.mark.parametrize(
    "term", ["t", "bs(t, df=5)", "cr(t, df=4, constraints='center')", "poly(t, 2)"]
)
def test_rows_out_of_range_get_a_value_and_a_flag(line, term):
    table = probreg.fit(f"y ~ {term}", line.assign(y=line.t + 1e-6 * line.z)).predict(
        {"t": [-3, 0, 59, 62]}, "mean"
    )
    assert_allclose(table["mean"], [-3, 0, 59, 62], atol=1e-4)
    assert table["extrapolated"].tolist() == [True, False, False, True]


@pytest.mark.parametrize("shared", [False, True])
def test_a_fit_and_its_data_leave_each_other_alone(line, monkeypatch, shared):
    if shared:
        monkeypatch.setattr("probreg.data.frames.COPIED_CELLS", 0)
    frame, arrays, weights = (
        line.copy(),
        {name: line[name].to_numpy(copy=True) for name in "ytg"},
        np.ones(60),
    )
    fits = [probreg.fit("y ~ t + g", data, weights=weights) for data in (frame, arrays)]
    assert_frame_equal(frame, line)
    frame.loc[0, "y"] = arrays["y"][0] = weights[1] = 1e6
    for fit in fits:
        params = fit.params
        params.iloc[0] = 0
        assert_series_equal(
            fit.with_cov("HC3").bse, probreg.fit("y ~ t + g", line, cov_type="HC3").bse
        )
        assert_allclose(fit.params, probreg.fit("y ~ t + g", line).params)
        with pytest.raises(AttributeError):
            fit.variance_model = None


def test_a_shared_array_that_is_overwritten_is_noticed(monkeypatch):
    monkeypatch.setattr("probreg.data.frames.COPIED_CELLS", 0)
    values = np.random.default_rng(0).normal(size=(5000, 2))
    fit = probreg.fit("y ~ x", pd.DataFrame(values, columns=["x", "y"], copy=False))
    before = fit.influence()
    values *= 2
    if pd.__version__.startswith("2."):  # where the columns in use are never shared
        assert_frame_equal(fit.influence(), before)
    else:
        with pytest.raises(ProbregError, match="overwritten"):
            fit.influence()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.ones((5, 2)), "not a table"),
        (pd.DataFrame(np.ones((5, 3)), columns=["y", "x", "x"]), "two columns named 'x'"),
        ({"y": [1, 2, 3], "x": [1, 2]}, "2 values but the data has 3 rows"),
        ({"y": [1, 2, 3], "x": [1j, 2, 3]}, "not real numbers"),
        ({"y": [1, 2, 3], "x": [[1], [2], [3]]}, "not real numbers"),
        ({"y": [], "x": []}, "empty"),
    ],
)
def test_bad_tables(data, message):
    with pytest.raises(ProbregError, match=message):
        probreg.fit("y ~ x", data)


@pytest.mark.parametrize("twin", ["Paris.", "Ｐａｒｉｓ", "Paris,", "Paris\u200b", "PARIS"])
def test_levels_that_differ_by_a_stray_mark(line, twin):
    with pytest.raises(ProbregError, match="differ only"):
        probreg.fit("y ~ v", line.assign(v=["Paris", twin, "Rome"] * 20))


def test_signs_and_points_can_tell_levels_apart(line):
    levels = ["A", "A+", "A-", "C#", "v1.5", "v15"]
    assert len(probreg.fit("y ~ v", line.assign(v=levels * 10)).params) == 6


@pytest.mark.parametrize(
    "make",
    [
        lambda ids: np.array([10**19 + i for i in ids], np.uint64),
        lambda ids: pd.Series([10**25 + i for i in ids], dtype=object),
        lambda ids: pd.Series([Decimal(10**19 + i) for i in ids]),
        lambda ids: pl.Series([10**25 + i for i in ids], dtype=pl.Int128),
    ],
)
def test_long_ids_stay_apart(line, make):
    ids = [i % 6 for i in range(60)]
    data = dict(line.items()) | {"id": make(ids), "short": ids}
    assert_allclose(*(probreg.fit("y ~ t", data, cluster=name).bse for name in ("id", "short")))
    params = probreg.fit("y ~ C(id)", data).params
    assert_allclose(params, probreg.fit("y ~ C(short)", data).params)
    assert params.index[1].startswith("C(id)[T.1000")


def test_a_128_bit_column_of_small_numbers_is_numbers(line):
    data = pl.from_pandas(line).cast({"t": pl.Int128})
    assert_allclose(probreg.fit("y ~ t", data).params, probreg.fit("y ~ t", line).params)


def test_arrow_dictionaries(line):
    codes = pa.array(np.arange(60) % 4)
    nulled = pa.DictionaryArray.from_arrays(codes, ["b", None, "a", "b"])
    other = pa.DictionaryArray.from_arrays(codes[30:], ["b", "a", "a", None])
    column = pa.chunked_array([nulled[:30], other])
    plain = line.assign(v=pd.Categorical(column.to_pylist(), ["b", "a"]), k=pd.cut(line.z, 3))
    table = pa.Table.from_pandas(plain.drop(columns="v")).append_column("v", column)
    assert_series_equal(*(probreg.fit("y ~ v + k", data).params for data in (table, plain)))


def test_a_polars_categorical_has_one_baseline_everywhere(line, tmp_path):
    data = pl.from_pandas(line.assign(g=list("zam") * 20)).cast({"g": pl.Categorical})
    data.write_parquet(tmp_path / "data.parquet")
    for source in (data, data.to_arrow(), tmp_path / "data.parquet"):
        assert probreg.fit("y ~ g", source).params.index.tolist() == [
            "Intercept",
            "g[T.m]",
            "g[T.z]",
        ]


@pytest.mark.parametrize("convert", [np.array, list, pd.Series, None])
def test_a_column_that_is_used_later_is_the_fits_own(line, convert):
    frame = line.assign(c=np.arange(60) % 10)
    expected = probreg.fit("y ~ t", frame, cluster="c").bse
    data = {name: convert(frame[name].tolist()) for name in "ytc"} if convert else frame
    fit = probreg.fit("y ~ t", data)
    if convert:
        data["c"][:30] = [0] * 30
    else:
        data.loc[:30, "c"] = 0
    assert_allclose(fit.with_cov(cluster="c").bse, expected)


def test_a_large_frame_that_pandas_2_lets_change_gives_no_wrong_result(line, monkeypatch):
    monkeypatch.setattr("probreg.data.frames.COPIED_CELLS", 0)
    frame = line.assign(c=np.arange(60) % 10)
    expected = probreg.fit("y ~ t", frame, cluster="c").bse
    fit = probreg.fit("y ~ t", frame)
    frame.loc[:30, "c"] = 0
    if pd.__version__.startswith("2."):
        with pytest.raises(ProbregError, match="overwritten"):
            fit.with_cov(cluster="c")
    else:
        assert_allclose(fit.with_cov(cluster="c").bse, expected)


def test_new_rows_of_another_type_or_without_columns(sample):
    fit = probreg.fit("y ~ C(year) + x + z", sample)
    with pytest.raises(
        ProbregError, match=r"fitted on numbers, such as 4.*holds text, such as '4'"
    ):
        fit.predict({"year": ["4"], "x": [1], "z": [1]})
    with pytest.raises(ProbregError, match="no column 'x', 'z'"):
        fit.predict({"year": [4]})
