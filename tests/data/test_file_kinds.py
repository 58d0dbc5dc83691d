"""Labels, markers, headers, totals, folders and Stata files, as published data have them."""

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import probreg
from probreg import ProbregError, ProbregWarning, read
from probreg.data.files import delimited

X = [3, 8, 1, 9, 4, 7, 2, 12, 6, 11, 5, 10]
Y = [11, 20, 7, 25, 12, 19, 10, 30, 16, 29, 15, 24]
TABLE = pd.DataFrame({"area": [f"a{i}" for i in range(12)], "x": X, "y": Y})
TOTAL = pd.DataFrame({"area": ["Total"], "x": [sum(X)], "y": [sum(Y)]})
ROWS = TABLE.to_csv(index=False, header=False, lineterminator="\n")
CLEAN = "area,x,y\n" + ROWS


def assert_clean(data):
    fit = probreg.fit("y ~ x", data)
    assert fit.nobs == 12
    assert_allclose(fit.params, np.polyfit(X, Y, 1)[::-1])


def column(files, name, **roles):
    tables = files.tables([name], **roles)
    return pa.concat_tables(tables, promote_options="permissive")[name].to_pylist()


@pytest.fixture
def save(tmp_path):
    def save(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_text(content, encoding="utf-8")
        elif path.suffix == ".dta":
            content.to_stata(path, write_index=False)
        else:
            writers = {".csv": content.to_csv, ".xlsx": content.to_excel}
            writers.get(path.suffix, content.to_parquet)(path, index=False)
        return path

    return save


@pytest.fixture(params=["loaded", "streamed"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(delimited, "BATCH_CHARACTERS", 256)
    if request.param == "streamed":
        monkeypatch.setattr("probreg.data.streams.LOADED_BYTES", 0)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize(
    "ids",
    [
        [str(10**19 + i) for i in range(6)],
        [str(2**53 + i) for i in range(6)],
        ["100", "101", "102", "103", "104", "V70"],
        ["1", "2", "3", "4", "5", "01"],
        ["1.1", "1.2", "2.1", "2.2", "3.5", "1.10"],
        ["100", "200", "300", "400", "500", "1E2"],
        ["2024-01-01", "2024-01-02", "2024-01-03", "2024-01-04", "2024-01-05", "later"],
        ["01/02/2024", "01/03/2024", "01/04/2024", "01/05/2024", "01/06/2024", "02/01/2024"],
    ],
)
def test_labels_stay_apart(save, line, ids):
    data = pd.concat([line] * 5).assign(id=np.repeat(ids, 50))
    path = save(data)
    for formula, options in ("y ~ z", {"cluster": "id"}), ("y ~ z + C(id)", {}):
        fit, expected = (probreg.fit(formula, source, **options) for source in (path, data))
        assert_allclose(
            fit.table()[["estimate", "std_error"]],
            expected.table()[["estimate", "std_error"]],
            atol=1e-9,
        )
    later = probreg.fit("y ~ z", path).with_cov(cluster="id")
    assert_allclose(later.bse, probreg.fit("y ~ z", data, cluster="id").bse)


@pytest.mark.usefixtures("either_way")
def test_numbers_as_labels_keep_their_order_over_all_files(save, line, tmp_path):
    data = line.assign(dose=[-1, 2, 10] * 20)
    save(data[:30], "a.csv")
    save(data[30:].astype({"dose": float}), "b.csv")
    formula = "y ~ C(dose, Treatment(2)) + dose:z"
    fit, expected = (probreg.fit(formula, source).params for source in (tmp_path, data))
    pd.testing.assert_series_equal(fit, expected)
    save(data[:1].assign(dose="X"), "c.csv")
    assert column(read(tmp_path), "dose", labels=["dose"])[::60] == ["-1", "X"]


def test_labels_cost_a_small_file_no_second_reading(save, monkeypatch):
    path = save(pd.concat([TABLE.assign(firm=[1, 2, 3] * 4)] * 20))
    readings = []
    batches = delimited.Delimited.batches
    monkeypatch.setattr(delimited, "BATCH_CHARACTERS", 256)
    monkeypatch.setattr(
        delimited.Delimited, "batches", lambda *given: readings.append(given[1]) or batches(*given)
    )
    assert probreg.fit("y ~ x", path, cluster="firm").nobs == 240
    assert len(readings) == 1


@pytest.mark.usefixtures("either_way")
def test_late_dates_that_need_an_order_name_the_option(save):
    path = save("d\n" + "2024-01-31\n" * 200 + "01/02/2024\n")
    with pytest.raises(ProbregError, match="dayfirst=True"):
        column(read(path), "d")
    assert column(read(path, dayfirst=True), "d")[-1] == pd.Timestamp("2024-02-01")


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("marker", ["?", "***", ":", "-", "missing"])
@pytest.mark.parametrize("at_top", [True, False])
def test_all_markers_are_named_at_once(save, marker, at_top):
    absent = f"a,{marker},5\n" * 100 + "b,5,..\n"
    path = save("area,x,y\n" + (absent + ROWS if at_top else ROWS + absent))
    with pytest.raises(ProbregError) as error:
        probreg.fit("y ~ x", path)
    assert f'na=["{marker}", ".."]' in str(error.value).replace(
        f'"..", "{marker}"', f'"{marker}", ".."'
    )
    assert_clean(read(path, na=[marker, ".."]))


@pytest.mark.usefixtures("either_way")
def test_a_model_without_predictors_predicts_each_row(save):
    path = save(CLEAN)
    assert_allclose(probreg.fit("y ~ 1", path).predict(path), [np.mean(Y)] * 12)


@pytest.mark.usefixtures("either_way")
def test_long_whole_numbers_above_a_fraction(save):
    values = [2**53 + 1] * 100 + [0.5]
    path = save("y\n" + "".join(f"{value}\n" for value in values))
    assert_allclose(probreg.fit("y ~ 1", path).params, np.mean(values))


def test_the_named_markers_keep_missing_text_missing(save):
    path = save("g,x\nred,1\nN/A,2\nblue,?\n")
    with pytest.raises(ProbregError, match=r'na=\["N/A", "\?"\] \(--na "N/A" --na "\?"\)'):
        list(read(path).tables(["g", "x"]))


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (
            "x   y\tname\n"
            + "".join(f'{x}.0   {y}.0\t"a van, {x}"\n' for x, y in zip(X, Y, strict=True)),
            {},
        ),
        (CLEAN.replace(",", "\t").replace("a3\t", "a3\t\t"), {}),
        ('# A "note, of one\n' * 50 + ROWS.replace(",", "  "), {"names": list(TABLE)}),
        ("# A note\n" * 50 + "# " + CLEAN.replace(",", "  "), {}),
        ("area,2016,2016\n" + CLEAN, {}),
        (",Size,Size\n" + CLEAN, {}),
        ("lat,lon,height,zone\n52.5,13.4,38,GMT\n\n" + CLEAN, {}),
        ("area,x,y,1,2,3\n" + ROWS.replace("\n", ",4,5,6\n"), {}),
        ("Monthly figures, by area, in full, as revised\n\n" + CLEAN.replace("area", ""), {}),
        (CLEAN + "\nSource: ours, and theirs\n", {}),
        ("note,x,y,note\n" + ROWS.replace("\n", ",b\n"), {}),
        (CLEAN.replace("a3", "long " * 40_000), {}),
        (CLEAN.replace("a3", '"' + "tall, cell\n" * 20_000 + '"'), {}),
        (CLEAN.replace("a3", '5" pipe'), {}),
        (CLEAN.replace("area", "#"), {}),
        (CLEAN + "\0\0\n", {}),
    ],
    ids=range(16),
)
def test_files_that_are_read(save, content, options):
    assert_clean(read(save(content, "table.data"), **options))


SECOND = "area,x,y\n" + "b,70,200\n" * 30


@pytest.mark.parametrize(
    "content",
    [
        ('area,x,y\nArea,"How\ntall?",How wide?\n{a},{b},{c}\n' + ROWS, {"header": 1, "start": 5}),
        ("area,x,y\nArea,Size,Size\n{a},{b},{c}\n" + ROWS, {"header": 1, "start": 4}),
        ("area x y\ndegC\n" + ROWS.replace(",", " "), {"start": 3}),
        (CLEAN + "b,?,1\n\n" + SECOND, {"skip_footer": 31}),
        (CLEAN + "\nYearly figures\n" + SECOND, {"skip_footer": 32}),
        (CLEAN + "\nYearly figures,,\n" + SECOND, {"skip_footer": 31}),
        (CLEAN + "\nname,a,b,c,d,e,f\n" + "b,1,2,3,4,5,6\n" * 30, {"skip_footer": 31}),
        (CLEAN + "\nSpecial value\n:,not available\np,provisional\n", {"skip_footer": 3}),
        ("area,x,y,x\n" + ROWS.replace("\n", ",0\n"), {"header": 1, "names": [*TABLE, "x_3"]}),
    ],
    ids=range(9),
)
def test_a_refusal_names_options_that_work(save, content):
    text, options = content
    with pytest.raises(ProbregError) as error:
        probreg.fit("y ~ x", save(text))
    spelt = ", ".join(f"{name}={value}" for name, value in options.items())
    assert spelt.replace("'", '"') + " (--" in str(error.value)
    assert_clean(read(save(text), na="?", **options))


@pytest.mark.parametrize(
    ("spelling", "unit"), [("%Y%m%dT%H%M%S", "D"), ("%Y-%m", "MS"), ("%b %Y", "MS")]
)
def test_dates_give_a_slope_per_day(save, spelling, unit):
    data = TABLE.assign(when=pd.date_range("2023-01-01", periods=12, freq=unit))
    path = save(data.assign(when=data.when.dt.strftime(spelling)))
    assert_allclose(probreg.fit("y ~ when", path).params, probreg.fit("y ~ when", data).params)


FORMATS = ["data.csv", "data.xlsx", "data.dta", "data.parquet"]


@pytest.mark.parametrize("name", FORMATS)
def test_totals_at_the_end_are_left_out(save, name):
    path = save(pd.concat([TABLE, TOTAL]), name)
    with pytest.warns(ProbregWarning, match="totals on .*left out"):
        assert_clean(path)
    assert probreg.fit("y ~ x", read(path, keep_totals=True)).nobs == 13


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("place", [0, 5])
def test_totals_among_the_data_are_refused_until_skipped(save, name, place):
    path = save(pd.concat([TABLE[:place], TOTAL, TABLE[place:]]), name)
    with pytest.raises(ProbregError, match=r"looks like totals.*skip_totals=True"):
        probreg.fit("y ~ x", path)
    assert_clean(read(path, skip_totals=True))
    assert probreg.fit("y ~ x", read(path, keep_totals=True)).nobs == 13


def test_a_total_that_is_not_the_largest_number_is_refused(save):
    path = save("g,y\nTotal,1234.5\na,9000\nb,-8000\nc,234.5\n")
    with pytest.raises(ProbregError, match="skip_totals=True"):
        column(read(path), "y")
    assert column(read(path, skip_totals=True), "y") == [9000, -8000, 234.5]


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("arrangement", ["below", "above", "apart", "partial", "inexact"])
def test_subtotals_are_refused_until_skipped(save, name, arrangement):
    parts = [TABLE[:4], TABLE[4:8], TABLE[8:]]
    sums = [TOTAL.assign(x=part.x.sum(), y=part.y.sum()) for part in parts]
    pieces = {
        "below": [parts[0], sums[0], parts[1], sums[1], parts[2], sums[2], TOTAL],
        "above": [sums[0], parts[0], sums[1], parts[1], sums[2], parts[2]],
        "apart": [*sums, *parts],
        "partial": [parts[0], sums[0], *parts[1:]],
        "inexact": [TOTAL.assign(x=90, y=260), TABLE],
    }
    path = save(pd.concat(pieces[arrangement]).assign(unit="TOTAL"), name)
    with pytest.raises(ProbregError, match=r"looks like totals.*skip_totals=True"):
        probreg.fit("y ~ x", path)
    assert_clean(read(path, skip_totals=True))


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(
    "firms", [["Total", "Shell"] * 6, ["BP", "Shell", "Total"] * 4, ["Total", *"abcdefghijk"]]
)
def test_the_firm_total_is_data(save, name, firms):
    assert_clean(save(TABLE.assign(area=firms, year=np.repeat(range(2010, 2016), 2)), name))


def test_every_pass_leaves_out_the_same_totals(save):
    files = read(save(pd.concat([TABLE, TOTAL]).assign(rate=0.5)))
    with pytest.warns(ProbregWarning, match="line 14"):
        assert len(column(files, "rate")) == 12
    assert column(files, "area") == list(TABLE.area)


def test_a_workbook_with_a_second_table(tmp_path):
    book = openpyxl.Workbook()
    for row in [list(TABLE), *TABLE.to_numpy().tolist(), [], ["Yearly"], list(TABLE), ["b", 1, 2]]:
        book.active.append(row)
    book.save(path := tmp_path / "data.xlsx")
    with pytest.raises(ProbregError, match=r"row 16 .*skip_footer=2"):
        probreg.fit("y ~ x", path)
    assert_clean(read(path, skip_footer=2))


@pytest.mark.parametrize(
    ("log", "name"),
    [
        ("_delta_log/0.json", "Delta"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/a", "Hudi"),
    ],
)
def test_tables_with_a_log_are_refused(save, tmp_path, log, name):
    save(TABLE, "lake/data/old.parquet")
    save("{}", f"lake/{log}")
    for path in "lake", "lake/data", "lake/data/*.parquet", "**/*.parquet":
        with pytest.raises(ProbregError, match=name):
            read(tmp_path / path)


def test_folders_of_parquet(save, tmp_path):
    save(TABLE[:5], "_home/a.parquet/part-0.parquet")
    save(TABLE[5:], "_home/b.parquet")
    for stray in "_temporary/0/c.parquet", ".staging/c.parquet", "a.parquet/_temporary/c.parquet":
        save(TABLE, f"_home/{stray}")
    save("", "_home/a.parquet/_SUCCESS")
    for path in "", "*", "*.parquet", "**/*.parquet":
        assert_clean(tmp_path / "_home" / path)


@pytest.mark.parametrize("keys_in_files", [False, True])
def test_folder_keys_are_columns(tmp_path, keys_in_files):
    data = TABLE.assign(year=[9, 10] * 6, town=["A/B c"] * 6 + ["Bern"] * 5 + [None])
    if keys_in_files:
        for year, part in data.groupby("year"):
            (tmp_path / f"year={year}").mkdir()
            part.to_parquet(tmp_path / f"year={year}/0.parquet", index=False)
    else:
        pq.write_to_dataset(pa.Table.from_pandas(data), tmp_path, partition_cols=["year", "town"])
    formula = "y ~ x + C(year) + town"
    for path in tmp_path, tmp_path / "**/*.parquet":
        pd.testing.assert_series_equal(*(probreg.fit(formula, d).params for d in (path, data)))


def test_stata_value_labels(tmp_path):
    data = pd.DataFrame({"size": [3, 1, 2, np.nan], "age": [30, 99, 41, 50], "vote": [1, 8, 9, 1]})
    data["name"] = ["a", "", "b", "c"]
    data["day"] = pd.date_range("2024-01-01", periods=4)
    labels = {
        "size": {1: "small", 2: "medium", 3: "large", 4: "huge"},
        "age": {99: "99 or more"},
        "vote": {1: "yes", 8: "other", 9: "other"},
    }
    path = tmp_path / "data.dta"
    data.to_stata(path, write_index=False, value_labels=labels, convert_dates={"day": "td"})
    files = read(path)
    frame = pa.concat_tables(files.tables(files.names)).to_pandas()
    assert list(frame["size"].cat.categories) == ["small", "medium", "large"]
    assert list(frame["size"].cat.codes) == [2, 0, 1, -1]
    assert list(frame.age) == [30, 99, 41, 50]
    assert list(frame.vote) == ["yes", "other (8)", "other (9)", "yes"]
    assert list(frame.name.isna()) == [False, True, False, False]
    assert list(frame.day) == list(data.day)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ProbregError, match="cannot be read as Stata"):
        probreg.fit("age ~ 1", path)


@pytest.mark.parametrize(
    ("name", "message"), [("a.por", "SPSS"), ("a.feather", "Arrow"), ("a.RDS", "R data")]
)
def test_other_formats_are_named(save, name, message):
    with pytest.raises(ProbregError, match=message):
        probreg.fit("y ~ x", save("binary", name))
