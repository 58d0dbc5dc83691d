"""Stata, SPSS and SAS files: labels, codes, missing codes and dates, all read alike."""

import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest
from numpy.testing import assert_allclose

import probreg
from probreg import ProbregError

EDU = {1: "primary", 2: "college", 5: "degree"}
WRITERS = {
    "dta": pyreadstat.write_dta,
    "sav": pyreadstat.write_sav,
    "zsav": lambda *given, **how: pyreadstat.write_sav(*given, compress=True, **how),
    "xpt": pyreadstat.write_xport,
}


@pytest.fixture
def write(tmp_path):
    def write(frame, name, **how):
        WRITERS[name.rpartition(".")[2].lower()](frame, str(tmp_path / name), **how)
        return tmp_path / name

    return write


@pytest.fixture
def codes():
    random = np.random.default_rng(0)
    edu = random.choice(list(EDU), 60)
    x, noise = random.normal(size=(2, 60))
    rows = {"y": edu + x + noise, "x": x, "edu": edu, "k": random.integers(1, 3, 60)}
    return pd.DataFrame(rows | {"t": np.arange(60)})


@pytest.fixture(params=["dta", "sav", "streamed"])
def labelled(request, codes, write, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr("probreg.data.streams.LOADED_BYTES", 0)
    name = "survey.sav" if request.param == "sav" else "survey.dta"
    return write(codes, name, variable_value_labels={"edu": EDU})


def table(path):
    files = probreg.read(path)
    return pa.concat_tables(files.tables(files.names)).to_pandas()


@pytest.mark.parametrize("name", ["a.dta", "a.sav", "a.zsav", "a.xpt", "A.SAV"])
def test_each_format_gives_the_frames_fit(line, write, name):
    line.loc[3, "z"] = np.nan
    line.loc[4, "g"] = None
    fit = probreg.fit("y ~ t + z + g", write(line.fillna({"g": ""}), name))
    pd.testing.assert_series_equal(fit.params, probreg.fit("y ~ t + z + g", line).params)
    assert fit.nobs == 58


@pytest.mark.parametrize("suffix", ["dta", "sav", "sas7bdat", "xpt"])
def test_havens_missing_codes_and_dates(root, suffix):
    frame = table(root / f"tests/data/haven/gaps.{suffix}")
    assert_allclose(frame.income, [10.5, np.nan, 30, np.nan, np.nan])
    days = pd.to_datetime(["1959-12-31", "2024-02-29", None, "1960-01-01", "2000-01-01"])
    assert frame.day.astype("M8[ns]").equals(pd.Series(days).astype("M8[ns]"))
    assert frame.moment[1] == pd.Timestamp("2024-02-29 12:30:15")
    if suffix in ("dta", "sav"):  # the label of a missing code is no level
        assert list(frame.vote.cat.categories) == ["yes", "no"]
        assert list(frame.vote.cat.codes) == [0, 1, -1, 0, 1]


def test_a_sas_catalog_beside_the_file_gives_its_labels(root, tmp_path, monkeypatch):
    # Only SAS writes catalogs, so pyreadstat's reading of one is stood in for.
    catalog = SimpleNamespace(value_labels={"VOTE": {1.0: "yes", 2.0: "no", "A": "refused"}})
    monkeypatch.setattr(pyreadstat, "read_sas7bcat", lambda path: (None, catalog))
    path = tmp_path / "gaps.sas7bdat"
    path.write_bytes((root / "tests/data/haven/gaps.sas7bdat").read_bytes())
    assert_allclose(table(path).vote, [1, 2, np.nan, 1, 2])
    (tmp_path / "formats.sas7bcat").touch()
    assert list(table(path).vote.dropna()) == ["yes", "no", "yes", "no"]


@pytest.mark.parametrize(
    ("suffix", "shown_as", "stored", "meant"),
    [
        ("dta", "%tdDD/NN/CCYY", 366, "1961-01-01"),
        ("dta", "%-td", -1, "1959-12-31"),
        ("dta", "%tc", 86_400_500, "1960-01-02 00:00:00.5"),
        ("dta", "%tm", -1, "1959-12-01"),
        ("dta", "%tqCCYY!qq", 5, "1961-04-01"),
        ("dta", "%th", 3, "1961-07-01"),
        ("dta", "%ty", 1945, 1945),
        ("dta", "%tw", 53, "1961-01-08"),
        ("dta", "%tw", -1, "1959-12-24"),
        ("sav", "QYR8", 12_219_379_200, "1970-01-01"),
        ("sav", "DATETIME23.2", 12_219_379_200.25, "1970-01-01 00:00:00.25"),
        ("sav", "TIME8", 3600, 3600),
        ("xpt", "MONYY7.", 366, "1961-01-01"),
        ("xpt", "DATETIME20.", 86_400, "1960-01-02"),
        ("xpt", "DOLLAR8.", 366, 366),
    ],
)
def test_formats_of_dates(write, suffix, shown_as, stored, meant):
    frame = pd.DataFrame({"t": [stored, np.nan], "y": [1.0, 2.0]})
    values = table(write(frame, f"a.{suffix}", variable_format={"t": shown_as})).t
    assert values[0] == (pd.Timestamp(meant) if isinstance(meant, str) else meant)
    assert pd.isna(values[1])


@pytest.mark.parametrize("shown_as", ["%tw", "%tm", "%tq", "%th", "%ty"])
def test_statas_periods_step_by_one(write, shown_as):
    random = np.random.default_rng(1)
    start = 1800 if shown_as == "%ty" else -20
    frame = pd.DataFrame({"t": start + np.arange(200), "x": random.normal(size=200)})
    frame["before"] = frame.x.shift().mask(frame.index == 71)
    frame["y"] = random.normal(size=200)
    path = write(frame.drop(index=70), "a.dta", variable_format={"t": shown_as})
    fit = probreg.fit("y ~ lag(x)", path, time="t")
    assert fit.nobs == 197
    assert_allclose(fit.params, probreg.fit("y ~ before", frame.drop(index=70)).params)


def test_a_stata_year_is_a_number(line, tmp_path):
    years = line.assign(year=pd.to_datetime([str(1935 + row) for row in range(60)]))
    years.to_stata(path := tmp_path / "a.dta", convert_dates={"year": "ty"}, write_index=False)
    assert probreg.fit("y ~ z", path, subset="year < 1945").nobs == 10
    assert_allclose(*(probreg.fit(f"y ~ {x}", path).params.iloc[1] for x in ("year", "t")))


def test_statas_single_precision_is_kept(line, tmp_path):
    line.astype({"z": "float32"}).to_stata(path := tmp_path / "a.dta", write_index=False)
    assert table(path).z.dtype == np.float32


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("edu ~ x", {}),
        ("y ~ I(edu)", {}),
        ("y ~ log(edu) + poly(edu, 1):x", {}),
        ("y ~ I(edu == 2) + I(edu in [1, 2])", {}),
        ("y ~ I(edu == k) + where(x > 0, edu, 0)", {}),
        ("y ~ C(edu, Treatment(1))", {}),
        ("y ~ C(edu, Treatment(5)) + I(edu):x", {}),
        ("y ~ C(edu, Sum(2), levels=[5, 2, 1])", {}),
        ("y ~ C(edu)", {"subset": "edu > 1", "weights": "edu"}),
        ("y ~ x", {"subset": "edu != 2"}),
        ("y ~ I(lag(edu)) + diff(edu, 2)", {"time": "t"}),
        ("y ~ C(lag(edu), Treatment(2)) + diff(edu, 2)", {"time": "t"}),
        ("y ~ I(edu):x | edu", {}),
    ],
)
def test_codes_give_the_fit_of_the_bare_codes(codes, labelled, tmp_path, formula, options):
    fit = probreg.fit(formula, labelled, **options)
    expected = probreg.fit(formula, codes, **options)
    assert_allclose(fit.table(), expected.table(), rtol=1e-8)
    fit.save(tmp_path / "model.json")
    new = codes[codes.edu > 1] if "subset" in options else codes
    new.to_csv(tmp_path / "new.csv", index=False)
    sources = [new, new.assign(edu=new.edu.map(EDU)), tmp_path / "new.csv"]
    for model in fit, probreg.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit)):
        for source in sources if "subset" in options else [*sources, labelled]:
            assert_allclose(model.predict(source), expected.predict(new))


def test_a_labelled_column_is_a_factor_with_its_labels(codes, labelled):
    fit = probreg.fit("y ~ edu", labelled)
    assert list(fit.params.index) == ["Intercept", "edu[T.college]", "edu[T.degree]"]
    assert_allclose(fit.predict({"edu": [5]}), codes.y[codes.edu == 5].mean())
    assert list(fit.contrasts("edu", against=5).index.unique("against")) == ["degree"]
    assert fit.refit(subset="edu != 'degree'").nobs == (codes.edu != 5).sum()
    with pytest.raises(ProbregError, match="level 3, which the fit has not seen"):
        fit.predict({"edu": [3]})


def test_codes_alone_are_a_number_in_every_answer(codes, labelled):
    fit, expected = (probreg.fit("y ~ I(edu) + x", data) for data in (labelled, codes))
    pd.testing.assert_frame_equal(fit.effects(), expected.effects())
    assert_allclose(
        fit.means("edu", at={"edu": ["degree"]}), expected.means("edu", at={"edu": [5]})
    )
    assert_allclose(*(model.predict({"edu": [2.5], "x": [0]}) for model in (fit, expected)))
    assert "edu[T.degree]" in fit.refit(formula="y ~ edu").params
    with pytest.raises(ProbregError, match=r"'Degree' has none. Did you mean 'degree'"):
        fit.predict({"edu": ["Degree"], "x": [0]})


def test_a_labelled_time_orders_the_rows(codes, write):
    path = write(codes, "a.dta", variable_value_labels={"t": {t: f"wave {t}" for t in range(60)}})
    assert_allclose(*(probreg.fit("y ~ lag(x)", data, time="t").params for data in (path, codes)))


def test_a_new_file_may_be_labelled_where_the_fitted_one_was_in_part(codes, write):
    labels = {"edu": {1: "primary", 2: "college"}}
    fit = probreg.fit("y ~ edu", write(codes, "a.dta", variable_value_labels=labels))
    new = codes[codes.edu < 5]
    assert_allclose(
        fit.predict(write(new, "b.dta", variable_value_labels=labels)), fit.predict(new)
    )


def test_several_files_have_codes_only_if_they_agree(codes, write, tmp_path):
    write(codes[codes.edu < 5], "a.dta", variable_value_labels={"edu": EDU})
    write(codes[codes.edu == 5], "b.dta", variable_value_labels={"edu": EDU})
    assert_allclose(*(probreg.fit("edu ~ x", data).params for data in (tmp_path, codes)))
    write(codes[codes.edu == 5], "b.dta", variable_value_labels={"edu": {5: "college"}})
    with pytest.raises(ProbregError, match="holds text or categories"):
        probreg.fit("edu ~ x", tmp_path)


@pytest.mark.parametrize(
    ("formula", "subset", "message"),
    [
        ("y ~ x", "edu != '1'", "code of 'primary'"),
        ("y ~ I(edu in ['5'])", None, "code of 'degree'"),
        ("edu ~ x", "edu != 'Primary'", "Did you mean 'primary'"),
        ("y ~ C(edu, Treatment(0))", None, "No row has the code 0.*1 for primary"),
    ],
)
def test_mistaken_codes_and_labels(labelled, formula, subset, message):
    with pytest.raises(ProbregError, match=message):
        probreg.fit(formula, labelled, subset=subset)


def test_a_number_that_is_a_label_is_not_taken_for_a_code(codes, write):
    path = write(codes, "a.dta", variable_value_labels={"edu": {1: "2001", 2: "2002", 5: "2005"}})
    with pytest.raises(ProbregError, match="2002 is the label of its code 2"):
        probreg.fit("y ~ x", path, subset="edu < 2002")


def test_spss_labels_text_too(line, write):
    path = write(line, "a.sav", variable_value_labels={"g": {"a": "Ant", "b": "Bee", "c": "Cow"}})
    fit = probreg.fit("y ~ g", path)
    assert list(fit.params.index) == ["Intercept", "g[T.Bee]", "g[T.Cow]"]
    assert_allclose(fit.predict({"g": ["b", "Bee"]}), line.y[line.g == "b"].mean())
    with pytest.raises(ProbregError, match="code of 'Ant'"):
        fit.refit(subset="g != 'a'")


@pytest.mark.parametrize(("name", "program"), [("a.sav", "SPSS"), ("a.sas7bdat", "SAS")])
def test_a_damaged_file_is_named(tmp_path, name, program):
    (tmp_path / name).write_text("binary")
    with pytest.raises(ProbregError, match=f"cannot be read as {program}"):
        probreg.fit("y ~ x", tmp_path / name)


@pytest.mark.parametrize("formula", ["y ~ kids", "y ~ I(kids)"])
def test_labels_that_are_numbers_are_not_mixed_with_codes(write, tmp_path, formula):
    kids = np.tile([1, 2, 3, 4], 5)
    frame = pd.DataFrame({"kids": kids, "y": 10.0 * kids + np.repeat([-2, -1, 0, 1, 2], 4)})
    labels = {"kids": {1: "0", 2: "1", 3: "2", 4: "3+"}}
    fit = probreg.fit(formula, path := write(frame, "a.dta", variable_value_labels=labels))
    (codes := tmp_path / "codes.csv").write_text("kids,z\n1,0\n2,0\n3,0\n4,0\n")
    for new in (path, codes, {"kids": [1, 2, 3, 4]}, {"kids": ["0", "1", "2", "3+"]}):
        assert_allclose(fit.predict(new)[:4], [10, 20, 30, 40])
    assert_allclose(fit.predict(pd.DataFrame({"kids": ["1", "2"]}, dtype="category")), [20, 30])
    with pytest.raises(probreg.ProbregError, match="its labels or its codes"):
        fit.predict({"kids": ["1", "2"]})
