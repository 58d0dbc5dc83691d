"""Files as people save them give the clean file's table, or an error that names the cause."""

import csv
import gzip
import pickle
import re
import unicodedata
from datetime import datetime

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from probreg.data.files import delimited, read, typed
from probreg.errors import ProbregError, ProbregWarning

HEAD = "città,x,y\n"
BODY = "Zürich,1234.5,3\nBern,-0.25,\nZürich,20000,7\nKöln,8,11\n"
CLEAN = HEAD + BODY
TABLE = {
    "città": ["Zürich", "Bern", "Zürich", "Köln"],
    "x": [1234.5, -0.25, 20000.0, 8.0],
    "y": [3, None, 7, 11],
}
SEMICOLONS = CLEAN.replace(",", ";")
LONG = "g,x\n" + "".join(f"g{i % 3},{i}\n" for i in range(400))


def whole(files, names=None, **arguments):
    tables = files.tables(names or files.names, **arguments)
    return pa.concat_tables(tables, promote_options="permissive")


@pytest.fixture
def save(tmp_path):
    def save(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def load(save):
    return lambda content, **options: whole(read(save(content), **options)).to_pydict()


@pytest.fixture
def book(tmp_path):
    def book(merge=None, **sheets):
        workbook = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = workbook.create_sheet(name)
            for row in rows:
                sheet.append(row)
        if merge:
            sheet.merge_cells(merge)
        workbook.save(tmp_path / "book.XLSX")
        return tmp_path / "book.XLSX"

    return book


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "BATCH_CHARACTERS", 256)


SPELLINGS = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",\n", ",NA\n").replace(",", "  "),
    "quotes": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "spaced quotes": '"' + CLEAN.replace(",", '", "').replace("\n", '"\n"')[:-1],
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "crlf": ("Title\n\n" + CLEAN).replace("\n", "\r\n"),
    "cr": ("Title\n\n" + CLEAN).replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "padding": CLEAN.replace(",", " ,\xa0"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n  \n,,\n"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "trailing separators in the data": HEAD + BODY.replace("\n", ",\n"),
    "trailing separator in the header": "città,x,y,\n" + BODY,
    "sep line": "sep=;\n" + SEMICOLONS,
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "title": '"Sales,\nby city",,\n,,\n' + CLEAN,
    "metadata": "# made, by, hand\nExported,2024-01-02\nRows,4\n" + CLEAN,
    "units": HEAD + ",kg,(years)\n" + BODY,
    "two-row header": "Place,Values,\n" + CLEAN,
    "spanning heading": "città,Values,\n,x,y\n" + BODY,
    "notes": CLEAN + "\nSource: our survey,,\nAll rights reserved\n",
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"').replace("20000", '"20,000"'),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
    "thousands spaces": SEMICOLONS.replace(".", ",").replace("20000", "20\u202f000"),
    "minus sign": CLEAN.replace("-", "−"),
    "brackets": CLEAN.replace("-0.25", "(0.25)"),
    "trailing minus": CLEAN.replace("-0.25", "0.25-"),
    "full width": CLEAN.replace("1234.5", "１２３４．５"),
    "markers": CLEAN.replace(",\n", ",#N/A\n"),
    "pandas": pd.DataFrame(TABLE).to_csv(),
    "write.csv": pd.DataFrame(TABLE).to_csv(quoting=csv.QUOTE_NONNUMERIC, na_rep="NA"),
    "write.table": pd.DataFrame(TABLE).to_csv(quoting=csv.QUOTE_NONNUMERIC, index_label=False),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_give_the_clean_table(save, spelling):
    assert whole(read(save(SPELLINGS[spelling]))).equals(pa.table(TABLE))


@pytest.mark.parametrize(
    ("content", "message", "options", "expected"),
    [
        (CLEAN.encode("cp1252"), "encoding=.*--encoding", {"encoding": "cp1252"}, TABLE),
        (CLEAN.encode("utf-16-le"), "encoding=", {"encoding": "utf-16-le"}, TABLE),
        (BODY, "No column names", {"names": list(TABLE)}, TABLE),
        (CLEAN.replace(",\n", "\n"), "line 3 .*2 cells.*pad=True", {"pad": True}, TABLE),
        (CLEAN + "1,2,3,4\n", "line 6 .*4 cells", {"skip_footer": 1}, TABLE),
        (HEAD + "Where,Size,Age\n" + BODY, "start=3", {"header": 1, "start": 3}, TABLE),
        ("Where,Size,Age\n" + CLEAN, "header=2", {"header": 2}, TABLE),
        ("x;y\n1.234;1\n", "'1.234' on line 2", {"decimal": ","}, {"x": [1234], "y": [1]}),
        ("x;y\n1,234;1\n", "--decimal ,", {"decimal": ","}, {"x": [1.234], "y": [1]}),
        ('x,y\n"1,234",1\n', "decimal=", {"thousands": ","}, {"x": [1234], "y": [1]}),
        ("x\n1,5\n2,5\n", "sep=", {"sep": ";"}, {"x": [1.5, 2.5]}),
        ("d\n01/02/2024\n", "dayfirst=True", {"dayfirst": True}, {"d": [datetime(2024, 2, 1)]}),
        ("d\n24/01/15\n", "dayfirst=True", {"dayfirst": True}, {"d": [datetime(2015, 1, 24)]}),
        ("g,x\nEU,1\nNA,2\n", "--na", {"na": ""}, {"g": ["EU", "NA"], "x": [1, 2]}),
        ("g,x\nNY,1\nNA,2\n", "--na", {"na": "NA"}, {"g": ["NY", None], "x": [1, 2]}),
    ],
)
def test_an_error_names_the_option_that_settles_it(load, content, message, options, expected):
    with pytest.raises(ProbregError, match=message):
        load(content)
    assert load(content, **options) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("\n ,\n", "empty"),
        (HEAD, "no rows"),
        ("x,y,x\n1,2,3\n", "more than one column named 'x'"),
        ("x,y\n1,2,5\n2,3,5\n", "line 2 .*3 cells"),
        ('x,g\n1,"a\nb"\n\n2,c,d\n3,e\n4,f\n', "line 5 "),
        ('x,g\n1,a\n2,"b\n3,c\n', "quote on line 3"),
        ('g,x\na,1\n"b,2\n"c,3\nd,4\n', "quote on line 3"),
        ("x\ty\n12.500\t1\n950\t2\n", "decimal="),
        ('x,picks\n1.234,"1,2"\n2.345,"2,3"\n', "decimal="),
        ("d\n2024-01-01\n2024-01-02\n2024-02-30\n", "'2024-02-30' on line 4"),
        ("d\n13/01/2024\n01/13/2024\n", "line 3"),
        (bytes(range(256)), "not utf-8"),
    ],
)
def test_refused_files(load, content, message):
    with pytest.raises(ProbregError, match=message):
        load(content)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["12.0", "1e3", "NaN"], [12, 1000, None]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["inf", "-Inf", "1"], [np.inf, -np.inf, 1.0]),
        (["9007199254740993", "1"], [9007199254740993, 1]),
        (["1,23,456.5", "1'000"], [123456.5, 1000.0]),
        (["TRUE", "false", "NA"], [True, False, None]),
        (["None", "mild", "NA", "a\nb, c"], ["None", "mild", None, "a\nb, c"]),
        (["", "NA"], [None, None]),
        (["2010-11", "2011-12"], ["2010-11", "2011-12"]),
        (["+", "-"], ["+", "-"]),
        (["(1)", "(2)"], ["(1)", "(2)"]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
        *[
            ([cell, later], [datetime(2024, 2, 1), datetime(2024, 3, 15, 13, 5)])
            for cell, later in [
                ("2024-02-01", "2024-03-15T13:05:00"),
                ("2024-02-01T01:00+01:00", "2024-03-15 13:05Z"),
                ("2024/2/1", "2024/3/15 13:05"),
                ("01/02/2024", "15/03/2024 13:05"),
                ("2/1/24 12:00 AM", "3/15/24 1:05 PM"),
                ("1-Feb-24", "March 15, 2024 13:05"),
                ("1st Feb. 2024", "15MAR2024 14:05:00.0 +01"),
                ("20240201T000000", "20240315T130500Z"),
                ("2024年2月1日", "2024. 3. 15. 13:05 UTC"),
            ]
        ],
        *[
            (cells.split("|"), [datetime(2024, 1, 1), datetime(2024, 10, 1)])
            for cells in (
                "2024-01|2024-10",
                "2024Q1|2024Q4",
                "2024-Q1|Q4 2024",
                "2024M01|2024m10",
                "Jan 2024|2024 October",
            )
        ],
        (["01.02.2024", "3.4.2024"], [datetime(2024, 2, 1), datetime(2024, 4, 3)]),
    ],
)
def test_cells(load, cells, expected):
    for step in 1, -1:
        values = load("k,v\n" + "".join(f'a,"{cell}"\n' for cell in cells[::step]))["v"]
        assert list(map(repr, values)) == list(map(repr, expected[::step]))


@pytest.mark.parametrize(
    "junk", ["7 kg", "ca. 5", "#DIV/0!", "n.a.", "10²", "0x10", "2,5", "1,23.4", "?", "-"]
)
def test_a_stray_cell_among_numbers_is_refused_unless_they_are_labels(save, junk):
    for cells in ["1.5", "2.5", junk], [junk, "2.5", "1.5"]:
        path = save("k,v\n" + "".join(f'a,"{cell}"\n' for cell in cells))
        message = rf"{re.escape(junk)}' on line {cells.index(junk) + 2} .*na=.*C\(v\)"
        with pytest.raises(ProbregError, match=message):
            whole(read(path))
        assert whole(read(path), labels=["v"])["v"].to_pylist() == cells
        assert whole(read(path, na=junk))["v"].to_pylist().index(None) == cells.index(junk)


def test_a_column_is_what_most_cells_are_and_not_most_distinct_ones(load):
    def content(cells):
        return "k,v\n" + "".join(f"a,{cell}\n" for cell in cells)

    doses = ["placebo"] * 6 + ["10", "20"]
    assert load(content(doses))["v"] == doses
    answers = ["0", "1"] * 4 + ["refused", "unsure", "absent"]
    with pytest.raises(ProbregError, match="holds numbers, but has 'refused'"):
        load(content(answers))


def test_other_columns_settle_the_decimal_mark(load):
    assert load("x;y\n1.234;0,5\n")["x"] == [1234]
    assert load("x;y\n1.234;0.5\n")["x"] == [1.234]
    assert load('x,y\n"1,234",0.5\n')["x"] == [1234]


def test_floats_are_correctly_rounded(load):
    rng = np.random.default_rng(0)
    x = (rng.normal(size=2000) * 10.0 ** rng.integers(-300, 300, 2000)).tolist()
    text = "x;y\n" + "".join(f"{value!r};1\n" for value in x)
    assert load(text)["x"] == load(text.replace(".", ","))["x"] == x


def test_names_and_chosen_columns(save):
    files = read(save(" Net\xa0Pay ,a,A,Code\n1,2,3,01\n4,5,6,-999\n"), na=[-999, 5.0])
    assert [files.find(name) for name in ("net pay", "A", "b")] == ["Net\xa0Pay", "A", None]
    table = whole(pickle.loads(pickle.dumps(files)), ["Code", "a"], text=["Code"])
    assert list(table.to_pydict().items()) == [("Code", ["01", None]), ("a", [2, None])]
    assert [len(table) for table in files.tables([])] == [2]
    for top in "", "Source,us\n\n":
        assert read(save(f"{top}land,2019,2020\nPeru,1,2\n")).names == ["land", "2019", "2020"]
    assert read(save("who,from,to\n\nAnn,2019,2020\nBo,2011,2018\n")).names == ["who", "from", "to"]
    assert read(save("home town\nNew York\nBern\nSan Jose\n")).names == ["home town"]


@pytest.mark.parametrize("row", ["Total,21242.25,21", "Grand total (all),21242.25,", "Mean,,7"])
def test_labelled_totals_are_left_out(save, row):
    files = read(save(f"{CLEAN}{row}\nSource: us\n"))
    with pytest.warns(ProbregWarning, match="line 6"):
        assert whole(files, ["x", "y"]).to_pydict() == {"x": TABLE["x"], "y": TABLE["y"]}
    assert len(whole(files, ["y"])) == 4  # and only one warning


@pytest.mark.parametrize("row", [",21242.25,21", "Everywhere,21242.25,21", "Total,5,5"])
def test_doubtful_totals_are_refused(load, row):
    with pytest.raises(ProbregError, match=r"line 6 .*totals.*--skip-footer.*--keep-totals"):
        load(CLEAN + row)
    assert load(CLEAN + row, skip_footer=1) == TABLE
    assert len(load(CLEAN + row, keep_totals=True)["x"]) == 5


@pytest.mark.parametrize("ending", ["Total,,70\n", "Total,,70\nGrand total,,100\n"])
def test_subtotals_are_refused(load, ending):
    with pytest.raises(ProbregError, match="subtotals"):
        load("g,h,y\na,u,10\na,v,20\nTotal,,30\nb,u,30\nb,v,40\n" + ending)


@pytest.mark.parametrize(
    "content",
    [
        "x,y\n1,2\n2,4\n3,6\n",
        "x,y\n1,0\n1,1\n2,0\n4,1\n8,2\n",
        "g,y\nTotal,1\nShell,5\nTotal,2\n",
        "g,y\naverage,1\npoor,2\ngood,4\naverage,5\n",
        "g,y\nAlien,1\nHeat,3\nMean Girls,2\n",
        "g,y\nAnn,1\nBo,2\nMax,\n",
    ],
)
def test_ordinary_last_rows_are_data(load, content):
    assert len(load(content)["y"]) == content.count("\n") - 1


def test_the_largest_firm_may_be_named_total(load):
    rows = "BP,4.1\nTotal,4.9\nShell,3.7\nBP,3.8\nTotal,5.2\nShell,4.4\n"
    assert len(load(f"firm,y\n{rows}")["y"]) == 6


@pytest.mark.parametrize(
    "content",
    [
        "g,y\nTotal,1\nShell,2\nTotal,5\n",
        "g,y\ngood,1\npoor,2\ngood,4\naverage,5\n",
        "y,remark\n1,fine\n2,slow\n7,total failure\n",
    ],
)
def test_data_that_look_like_totals_can_be_kept(load, content):
    with pytest.raises(ProbregError, match="keep_totals=True"):
        load(content)
    assert len(load(content, keep_totals=True)["y"]) == content.count("\n") - 1


@pytest.mark.usefixtures("small_blocks")
class TestStreaming:
    """Files of many batches."""

    def test_batches_keep_order_across_blank_and_ragged_rows(self, save):
        files = read(save(LONG.replace(",100\n", ",100\n\n").replace(",200\n", ",200.5,\n \n")))
        assert max(map(len, files.tables(["x"]))) < 100
        assert whole(files)["x"].to_pylist() == [*range(200), 200.5, *range(201, 400)]

    def test_late_junk_is_named(self, load):
        with pytest.raises(ProbregError, match=r"'x'.*'7 kg' on line 302"):
            load(LONG.replace(",300\n", ",7 kg\n"))

    def test_later_rows_settle_the_first_batch(self, save):
        files = read(save("d,g,x\n" + "01/02/2024,,1\n" * 200 + "01/13/2024,a,1\n"))
        table = next(files.tables(["d", "g"]))
        assert table["d"][0].as_py() == datetime(2024, 1, 2)
        assert table["g"].type == pa.string()

    def test_totals_cover_all_batches(self, load):
        with pytest.raises(ProbregError, match=r"line 402 .*sums"):
            load(f"{LONG}g0,{sum(range(400))}\n")
        assert load(LONG, skip_footer=150)["x"] == list(range(250))

    def test_a_changed_file_is_refused(self, save):
        files = read(save(LONG))
        running = files.tables(["x"])
        next(running)
        with files.paths[0].open("a") as stream:
            stream.write("g1,5\n")
        for tables in running, files.tables(["x"]):
            with pytest.raises(ProbregError, match="has changed"):
                list(tables)


def test_globs_and_folders(save, tmp_path):
    save(gzip.compress(b"Y;x\n4;0,5\n"), "b.CSV.GZ")
    literal = save("x,y\n1,2\n", "a[1].csv")
    save("not data", "~$a.csv")
    for path in tmp_path, tmp_path / "*":
        assert whole(read(path)).to_pydict() == {"x": [1, 0.5], "y": [2, 4]}
    assert read(literal).paths == [literal]
    save("x,z\n1,2\n", "c.csv")
    with pytest.raises(ProbregError, match=r"c\.csv has no column 'y'"):
        whole(read(tmp_path))
    for name in "absent.csv", "*.tsv":
        with pytest.raises(ProbregError, match="No file matches"):
            read(tmp_path / name)


@pytest.mark.parametrize(
    "option",
    [
        {"sep": ";;"},
        {"decimal": ";"},
        {"decimal": ",", "thousands": ","},
        {"encoding": "hex"},
        {"dayfirst": "yes"},
        {"header": 0},
        {"sheet": 0},
        {"skip_footer": -1},
        {"na": [None]},
    ],
)
def test_invalid_options(save, option):
    with pytest.raises(ProbregError, match=next(iter(option))):
        read(save(CLEAN), **option)


def test_workbook_cells(book):
    rows = [
        ["Report"],
        [],
        [None, "g", "x", "when", "ok", "bad"],
        [None, "a", 1.234, datetime(2024, 2, 1), True, 1],
        [None, None, "2,5", datetime(2024, 2, 2, 6), False, "#DIV/0!"],
        [None, "b", "#N/A", "2024-02-03", None, 3],
    ]
    path = book(merge="B4:B5", Notes=[["Read me"]], Data=rows)
    with pytest.raises(ProbregError, match=r"'2,5' on row 5 .*--decimal ,"):
        whole(read(path))
    files = read(path, decimal=",")
    with pytest.raises(ProbregError, match="'#DIV/0!' on row 5 of sheet 'Data'"):
        whole(files)
    table = whole(files, labels=["bad"])
    assert table.to_pydict() == {
        "g": ["a", "a", "b"],
        "x": [1.234, 2.5, None],
        "when": [datetime(2024, 2, 1), datetime(2024, 2, 2, 6), datetime(2024, 2, 3)],
        "ok": [True, False, None],
        "bad": ["1", "#DIV/0!", "3"],
    }
    assert whole(pickle.loads(pickle.dumps(files)), labels=["bad"]).equals(table)


def test_several_sheets(book):
    path = book(A=[["x", "y"], [1, 2], [3, 4]], B=[["x", "y"], [5, 6], [7, 8], ["Sum", 14]])
    for sheet, message in (None, "'A', 'B'.*--sheet"), ("C", "no sheet 'C'"):
        with pytest.raises(ProbregError, match=message):
            whole(read(path, sheet=sheet))
    with pytest.warns(ProbregWarning, match="row 4 of sheet 'B'"):
        assert whole(read(path, sheet="B")).to_pydict() == {"x": [5, 7], "y": [6, 8]}


def test_parquet_keeps_its_types(tmp_path, monkeypatch):
    monkeypatch.setattr(typed, "BATCH_CELLS", 1)
    levels = pd.Categorical(["high", "low"] * 1500, ["low", "high"], ordered=True)
    frame = pd.DataFrame({"g": levels, "a.b": np.float32(1)}, index=np.arange(3000) ** 2)
    frame.to_parquet(tmp_path / "data.parquet")
    files = read(tmp_path)
    assert files.names == ["g", "a.b"]
    assert max(map(len, files.tables(["g"]))) < 3000
    pd.testing.assert_frame_equal(whole(files).to_pandas(), frame.reset_index(drop=True))


def test_parquet_parts_share_one_schema(tmp_path):
    pq.write_table(pa.table({"x": [1], "g": [None]}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"g": ["a", "b"], "x": [0.5, np.nan]}), tmp_path / "2.parquet")
    table = pa.concat_tables(read(tmp_path).tables(["g", "x"]))
    assert table.to_pydict() == {"g": [None, "a", "b"], "x": [1, 0.5, None]}
    pq.write_table(pa.table({"g": [1], "x": [1]}), tmp_path / "3.parquet")
    with pytest.raises(ProbregError, match="'g' has different types"):
        whole(read(tmp_path))


def test_truncated_files(save, book, tmp_path):
    pq.write_table(pa.table(TABLE), tmp_path / "data.parquet")
    zipped = save(gzip.compress(LONG.encode()), "data.csv.gz")
    for path in tmp_path / "data.parquet", book(A=[["x"], [1]]), zipped:
        path.write_bytes(path.read_bytes()[:-30])
        with pytest.raises(ProbregError, match="cannot be read"):
            whole(read(path))
