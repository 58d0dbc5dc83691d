"""The code at the end of a report makes that report again."""

import html
import re
from pathlib import Path

import pandas as pd
import pytest

import probreg
from probreg.report.page.reproduction import call

pytestmark = [
    pytest.mark.filterwarnings("ignore::probreg.ProbregWarning"),
    pytest.mark.usefixtures("no_drawing"),
]

# Without any one of these, the file is refused or gives other numbers.
READING = {"encoding": "cp1252", "names": ["y", "v", "x", "é"], "na": "-99", "skip_footer": 1}
FLAGS = "--encoding cp1252 --names y --names v --names x --names é --na -99 --skip-footer 1"


@pytest.fixture
def awkward(sample, tmp_path):
    (folder := tmp_path / "private").mkdir()
    table = sample[["y", "v", "x", "g"]].replace({"g": {"a": "à"}})
    table.loc[3, "x"] = -99
    table.to_csv(folder / "table.csv", header=False, index=False, encoding="cp1252")
    return folder / "table.csv"


def assert_made_again(page, folder, monkeypatch):
    text = page.read_text(encoding="utf-8")
    assert "private" not in text
    monkeypatch.chdir(folder)
    exec(html.unescape(re.findall("<pre><code>(.*?)</code>", text, re.DOTALL)[-1]), {})
    assert Path("report.html").read_text(encoding="utf-8") == text


@pytest.mark.parametrize(
    ("function", "formula", "options"),
    [
        (probreg.fit, "y ~ x + é", {"cov_type": "HC3"}),
        (probreg.fit, "y + v ~ x", {}),
        (probreg.elastic_net, "y ~ x + é", {"l1_ratio": 0.3, "folds": 4, "seed": 2}),
    ],
)
def test_with_the_options_of_read(awkward, tmp_path, monkeypatch, function, formula, options):
    result = function(formula, probreg.read(awkward, **READING), **options)
    result.report(tmp_path / "first.html", bayes=False, title='A "title"')
    assert_made_again(tmp_path / "first.html", awkward.parent, monkeypatch)


@pytest.mark.parametrize("words", ["--no-bayes --label x=Dose", "--method lasso --penalty 0.1"])
def test_with_the_options_of_the_command(run, awkward, tmp_path, monkeypatch, words):
    options = f"{FLAGS} {words} -o first.html".split()
    status, _, errors = run("report", "y ~ x + é", str(awkward), *options)
    assert status == 0, errors
    assert_made_again(tmp_path / "first.html", awkward.parent, monkeypatch)


@pytest.mark.parametrize("wrap", [str, probreg.read])
@pytest.mark.parametrize(
    ("given", "shown", "rows"),
    [
        ("parts/a/part.csv", "part.csv", 60),
        ("parts/a/", "a", 60),
        ("parts/a/*.csv", "*.csv", 60),
        ("parts/*/part.csv", "*/part.csv", 120),
        ("parts/**/*.csv", "**/*.csv", 120),
    ],
)
def test_a_path_loses_only_the_folder_that_holds_it(sample, tmp_path, wrap, given, shown, rows):
    for name, part in ("a", sample[:60]), ("b", sample[60:]):
        (tmp_path / "parts" / name).mkdir(parents=True)
        part.to_csv(tmp_path / "parts" / name / "part.csv", index=False)
    fit = probreg.fit("y ~ x", wrap(f"{tmp_path}/{given}"))
    assert (call(fit._state.spec), fit.nobs) == (f'probreg.fit("y ~ x", "{shown}")', rows)


def test_a_table_is_df_whatever_its_columns():
    table = pd.DataFrame({"y": [1, 3, 2, 5], "data_path": [1, 2, 3, 4]})
    fit = probreg.fit("y ~ data_path", table)
    assert call(fit._state.spec) == 'probreg.fit("y ~ data_path", df)'
