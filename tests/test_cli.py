"""The command line."""

import io
import json
import subprocess
import sys

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import probreg


def test_fit_prints_the_summary(run, sample):
    assert run("fit", "y ~ g + x", "data.csv") == (0, f"{probreg.fit('y ~ g + x', sample)!r}\n", "")
    assert "breusch_pagan" in run("fit", "y + v ~ x", "data.csv", "--diagnose")[1]


def test_evaluate_scores_the_file_or_new_rows(run, sample):
    words = ("evaluate", "y + v ~ x", "data.csv", "--cluster", "firm")
    assert run(*words)[1].count("whole clusters of firm") == 2
    printed = json.loads(run(*words, "--new", "data.csv", "--alpha", "0.5", "--json")[1])["v"]
    expected = probreg.fit("v ~ x", sample, cluster="firm").evaluate(sample, 0.5)
    assert_allclose([printed[name] for name in expected.index], expected)
    shrunk = run("evaluate", "y ~ x", "data.csv", "--method", "ridge")[1]
    assert "log_score is unknown, as this kind of fit has no model of its errors" in shrunk


@pytest.mark.parametrize(
    ("words", "function", "options"),
    [
        ("--weights w --cov-type HC3", probreg.fit, {"weights": "w", "cov_type": "HC3"}),
        ("--variance auto --cluster firm", probreg.fit, {"variance": "auto", "cluster": "firm"}),
        ("--cluster firm --cluster year", probreg.fit, {"cluster": ["firm", "year"]}),
        (
            "--cluster firm --cov-type cluster",
            probreg.fit,
            {"cluster": "firm", "cov_type": "cluster"},
        ),
        ("--variance ~x --no-reml", probreg.fit, {"variance": "~ x", "reml": False}),
        ("--cov-type HAC", probreg.fit, {"cov_type": "HAC"}),
        ("--cov-type HAC --lags 0", probreg.fit, {"cov_type": "HAC", "lags": 0}),
        ("--method lasso --penalty 0.1", probreg.lasso, {"penalty": 0.1}),
        (
            "--method elastic-net --l1-ratio 0.2 --penalty 1se --folds 5",
            probreg.elastic_net,
            {"l1_ratio": 0.2, "penalty": "1se", "folds": 5},
        ),
    ],
)
def test_options_reach_the_fit(run, sample, words, function, options):
    printed, fit = (
        json.loads(run("fit", "y ~ x + z", "data.csv", "--json", *words.split())[1]),
        function("y ~ x + z", sample, **options),
    )
    assert printed["params"] == pytest.approx(fit.params.to_dict())
    assert printed["nobs"] == 120
    if function is probreg.fit:
        assert printed["bse"] == pytest.approx(fit.bse.to_dict())


@pytest.mark.filterwarnings("default::probreg.ProbregWarning")
def test_warnings_stay_out_of_the_json(run):
    status, output, errors = run("fit", "y ~ x + I(2*x)", "data.csv", "--json")
    assert (status, json.loads(output)["params"]["I(2 * x)"]) == (0, None)
    assert errors.startswith("warning: Aliased")


def test_reading_options(run, sample):
    sample.assign(g=sample.g.replace("a", "é")).to_csv(
        "odd.csv", sep=";", decimal=",", encoding="cp1252", index=False
    )
    status, _, errors = run("fit", "y ~ x + g", "odd.csv")
    assert (status, "--encoding" in errors) == (2, True)
    printed = json.loads(run("fit", "y ~ x + g", "odd.csv", "--encoding", "cp1252", "--json")[1])
    assert_allclose(printed["params"]["x"], probreg.fit("y ~ x + g", sample).params["x"])


def test_save_then_predict(run, sample):
    run("fit", "y ~ g + x", "data.csv", "--variance", "~ x", "--save", "model.json")
    new = sample.assign(x=sample.x[1:])
    new.to_csv("new.csv", index=False)
    fresh = probreg.fit("y ~ g + x", sample, variance="~ x").predict(new, "observation")
    expected = probreg.load("model.json").predict(new, "observation")
    assert_allclose(expected[["mean", "std_error"]], fresh[["mean", "std_error"]])
    assert_allclose(expected.upper - expected.lower, fresh.upper - fresh.lower, rtol=0.02)
    assert run(
        "predict", "model.json", "new.csv", "--interval", "observation", "-o", "out.csv"
    ) == (0, "", "note: A saved model has no rows, so these take the least df involved.\n")
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), expected)
    assert_allclose(
        pd.read_csv(io.StringIO(run("predict", "model.json", "new.csv")[1]))["mean"],
        expected["mean"],
    )


def test_a_heading_is_never_a_spreadsheet_formula(run, sample):
    sample.rename(columns={"y": "=1+1"}).to_csv("data.csv", index=False)
    run("fit", "`=1+1` + v ~ x", "data.csv", "--save", "model.json")
    assert run("predict", "model.json", "data.csv")[1].startswith('"\'=1+1","v"\n')


@pytest.mark.parametrize("words", ["--no-bayes", "--method lasso --penalty 1se"])
def test_report(run, tmp_path, words):
    assert (
        run("report", "y ~ x + z", "data.csv", "-o", "out.html", "--title", "Mine", *words.split())[
            0
        ]
        == 0
    )
    assert "<h1>Mine</h1>" in (tmp_path / "out.html").read_text(encoding="utf-8")


def test_a_reports_focus_and_labels(run, tmp_path):
    words = ["report", "y ~ x + z", "data.csv", "-o", "out.html", "--no-bayes", "--focus", "z"]
    assert run(*words, "--label", "z=Dose, as a=b (mg)")[0] == 0
    page = (tmp_path / "out.html").read_text(encoding="utf-8")
    assert "where Dose, as a=b is 1 mg higher" in page
    assert "where x is" not in page
    assert "a column and its words" in run(*words, "--label", "z")[2]
    assert "least-squares report" in run(*words, "--method", "ridge")[2]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fit y~nothing data.csv", "no column 'nothing'"),
        ("fit y~x absent.csv", "No file matches"),
        ("fit y~x data.csv --cov-type HC9", "HC9 is not known"),
        ("fit y~x data.csv --penalty 1", "does not apply"),
        ("predict data.csv data.csv -o data.csv", "overwrite an input"),
        ("report y~x data.csv -o out.pdf", "End it in .html"),
        ("fit y~x data.csv --save no/folder.json", "Cannot write"),
        ("report y~x data.csv -o .", "Cannot write"),
        ("predict data.csv data.csv", "damaged"),
        ("fit y~x data.csv --nonsense", "No such option"),
    ],
)
def test_bad_input_exits_with_2(run, tmp_path, words, message):
    before = (tmp_path / "data.csv").read_bytes()
    status, output, errors = run(*words.split())
    assert (status, output) == (2, "")
    assert message in errors
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


def test_the_module_is_the_program():
    output = subprocess.check_output([sys.executable, "-m", "probreg", "--version"], text=True)
    assert output == f"probreg {probreg.__version__}\n"


def test_a_plain_fit_loads_no_heavy_library(root):
    heavy = {
        "pymc",
        "arviz",
        "matplotlib",
        "statsmodels",
        "sklearn",
        "dask",
        "numba",
        "scipy.stats",
    }
    script = (
        "import sys, probreg; repr(probreg.fit('foodexp ~ .', "
        "'examples/data/engel.csv').diagnose()); print(*sys.modules)"
    )
    assert not heavy & set(
        subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True).split()
    )


def test_windows_leaves_the_arguments_as_typed(run, monkeypatch):
    given = {}
    monkeypatch.setattr("probreg.cli.app", lambda **options: sys.exit(given.update(options)))
    run("fit", "y ~ x", "*.csv", "--variance", "~ x")
    assert given["windows_expand_args"] is False


def test_subset_reaches_every_method(run, sample):
    for method in ("ols", "ridge"):
        words = [
            "--json",
            "--subset",
            "g != 'a'",
            "--method",
            method,
            *["--penalty=1"] * (method != "ols"),
        ]
        assert json.loads(run("fit", "y ~ x", "data.csv", *words)[1])["nobs"] == sum(
            sample.g != "a"
        )


def test_ids_keep_their_spelling_and_stay_text(run, tmp_path):
    run("fit", "y ~ x", "data.csv", "--save", "model.json")
    ids = ["007", "1e3", "NA", "", "-5", "12345678901234567890", "=1+1", "@a"]
    lines = [f"{own},{'' if own == 'NA' else '1.50'}" for own in ids]
    (tmp_path / "new.csv").write_text("\n".join(["id,x", *lines]))
    output = run("predict", "model.json", "new.csv", "--id", "id", "--id", "x")[1]
    found = pd.read_csv(io.StringIO(output), dtype=str, keep_default_na=False)
    assert found["id"].tolist() == [*ids[:6], "'=1+1", "'@a"]
    assert found.loc[0, "x"] == "1.50"
    assert (found["mean"] == "nan").tolist() == [own == "NA" for own in ids]
    assert "no column 'key'" in run("predict", "model.json", "new.csv", "--id", "key")[2]
    (tmp_path / "new.csv").write_text("id,x\n")
    assert "no rows" in run("predict", "model.json", "new.csv", "--id", "id")[2]


def test_whole_floats_as_ids_keep_every_digit(run):
    run("fit", "y ~ x", "data.csv", "--save", "model.json")
    new = pd.DataFrame({"id": [1234567890123456.0, None], "x": 1.0, "mean": "a"})
    new.to_parquet("new.parquet")
    output = run("predict", "model.json", "new.parquet", "--id", "id")[1]
    assert [line.split(",")[0] for line in output.split()] == ['"id"', '"1234567890123456"', ""]
    assert "'mean' too" in run("predict", "model.json", "new.parquet", "--id", "mean")[2]


def test_an_id_that_is_nan_is_missing_and_costs_the_others_no_digit(run):
    run("fit", "y ~ x", "data.csv", "--save", "model.json")
    ids = [1234567890123456.0, float("nan")]  # which pandas would have stored as null
    pq.write_table(pa.table({"id": ids, "x": [1.0, 2.0]}), "new.parquet")
    output = run("predict", "model.json", "new.parquet", "--id", "id")[1]
    assert [line.split(",")[0] for line in output.split()] == ['"id"', '"1234567890123456"', ""]


def test_predict_on_the_original_scale(run, sample):
    run("fit", "log(w) ~ x", "data.csv", "--save", "model.json")
    output = run("predict", "model.json", "data.csv", "--scale", "original")[1]
    expected = probreg.fit("log(w) ~ x", sample).predict(sample, scale="original")
    assert_allclose(pd.read_csv(io.StringIO(output))["mean"], expected)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--cov-type cluster", "--cov-type cluster needs --cluster, the column"),
        ("--cov-type HC9", "--cov-type HC9 is not known. Use one of 'classical'"),
        ("--lags 2", "--lags belongs to --cov-type HAC."),
        ("--header 0", "--header 0 must be"),
        ("--weights `cov_type=1`", "no column 'cov_type=1'"),
        ("--subset x>1e9", 'none meets --subset "x>1e9"'),
    ],
)
def test_messages_spell_options_as_typed(run, sample, words, message):
    assert message in run("fit", "y ~ x", "data.csv", *words.split())[2]
    with pytest.raises(probreg.ProbregError, match='cov_type="cluster" needs cluster='):
        probreg.fit("y ~ x", sample, cov_type="cluster")


def test_advice_spells_options_as_typed(run, root):
    output = " ".join(
        run("fit", "foodexp ~ income", str(root / "examples/data/engel.csv"), "--diagnose")[
            1
        ].split()
    )
    assert "Run again with --variance auto" in output
    assert "refit" not in output


@pytest.mark.parametrize(
    ("words", "options"),
    [
        ("effects --of x --by g", {"of": "x", "by": "g"}),
        ("effects --at x=1,2.5 --weighted", {"at": {"x": [1, 2.5]}, "weighted": True}),
        ("means --of g --balanced --alpha 0.2", {"variable": "g", "balanced": True, "alpha": 0.2}),
        ("means --of x --at x=1,2 --at g=b", {"variable": "x", "at": {"x": [1, 2], "g": "b"}}),
        ("contrasts --of g --against b", {"variable": "g", "against": "b"}),
        ("contrasts --of g --adjust none", {"variable": "g", "adjust": None}),
        ("estimate --of exp(x)", {"expression": "exp(x)"}),
    ],
)
def test_questions(run, sample, words, options):
    command, *rest = words.split()
    arguments = [command, "y ~ g * x", "data.csv", "--weights", "w", *rest]
    expected = getattr(probreg.fit("y ~ g * x", sample, weights="w"), command)(**options)
    rows = json.loads(run(*arguments, "--json")[1])
    assert_allclose(pd.DataFrame(rows)[list(expected)], expected)
    labels = expected.index.to_frame().to_dict("records")
    assert [row["labels"] for row in rows] == labels
    assert "std_error" in run(*arguments)[1]


@pytest.mark.filterwarnings("default::probreg.ProbregWarning")
def test_a_question_without_an_answer_gives_its_reason(run, sample):
    sample[(sample.g != "a") | (sample.z > 0)].eval("up = z > 0").to_csv("data.csv", index=False)
    arguments = ["means", "y ~ g * up", "data.csv", "--of", "g", "--at", "up=False"]
    first = json.loads(run(*arguments, "--json")[1])[0]
    assert first["estimate"] is None
    assert first["reason"] in " ".join(run(*arguments)[1].split())
