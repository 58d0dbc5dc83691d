"""Periods in Parquet, brackets in paths, blank cells, JSON, and warnings among threads."""

import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg
from probreg import ProbregError, ProbregWarning
from probreg.errors import quietly, warn


@pytest.mark.parametrize("data", ["'a.parquet'", "pyarrow.parquet.read_table('a.parquet')"])
def test_periods_in_parquet_mean_the_same_in_a_new_process(line, tmp_path, data):
    line["month"] = pd.period_range("2020-01", periods=60, freq="M")
    line.to_parquet(tmp_path / "a.parquet")
    expected = probreg.fit("y ~ month", line)
    assert_allclose(probreg.fit("y ~ month", tmp_path / "a.parquet").params, expected.params)
    script = f"import probreg, pyarrow.parquet; probreg.fit('y ~ month', {data}).save('m.json')"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    loaded = probreg.load(tmp_path / "m.json")
    assert_allclose(loaded.params, expected.params)
    assert_allclose(loaded.predict(tmp_path / "a.parquet"), expected.fittedvalues)
    assert probreg.read(tmp_path / "a.parquet").spellings(["month"])[0][0].as_py() == "2020-01"


def test_brackets_in_a_folders_name(line, tmp_path, monkeypatch):
    for folder, rows in ("Project [2024]", line), ("Project 2", line[:10]):
        (tmp_path / "work" / folder).mkdir(parents=True)
        rows[::2].to_csv(tmp_path / "work" / folder / "part1.csv", index=False)
        rows[1::2].to_csv(tmp_path / "work" / folder / "part2.csv", index=False)
    monkeypatch.chdir(tmp_path / "work/Project [2024]")
    for path in "*.csv", "**/*.csv", "part[12].csv", ".", tmp_path / "*/Project [2024]/*.csv":
        assert probreg.fit("y ~ t", path).nobs == 60


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("z ~ t", {}),
        ("y ~ z", {}),
        ("y ~ exp(z)", {}),
        ("y ~ poly(z, 2)", {}),
        ("y ~ t", {"subset": "z > 0"}),
        ("y ~ t", {"weights": "z"}),
        ("y ~ lag(t)", {"time": "z"}),
    ],
)
def test_a_blank_cell_among_numbers_is_shown(line, formula, options, as_text):
    line["z"] = line.z.astype(str if as_text else object)
    line.loc[50, "z"] = " "
    with pytest.raises(ProbregError, match="but also ' '"):
        probreg.fit(formula, line, **options)


def test_a_blank_cell_is_shown_far_down_and_in_new_rows(line):
    x = np.arange(50_000.0)
    with pytest.raises(ProbregError, match="but also ' '"):
        probreg.fit("y ~ x", {"y": x, "x": [*x[1:], " "]})
    with pytest.raises(ProbregError, match="but also ' '"):
        probreg.fit("y ~ z", line).predict({"z": [1, 2, 3, 4, " "]})


@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("a.json", {}),
        ("a.jsonl", {"orient": "records", "lines": True}),
        ("a.json.gz", {"orient": "split"}),
        ("a.txt", {"orient": "records", "indent": 2}),
        ("a.csv", {"orient": "values"}),
    ],
)
def test_json_is_named(line, tmp_path, name, how):
    line.to_json(tmp_path / name, **how)
    with pytest.raises(ProbregError, match="is a JSON file"):
        probreg.fit("y ~ t", tmp_path / name)


def test_threads_leave_the_warning_filters_as_they_were(line, tmp_path):
    line.assign(date=45_000 + line.t).to_csv(path := tmp_path / "a.csv", index=False)
    probreg.fit("y ~ t", path).diagnose()  # libraries add filters as they are imported
    fits = [probreg.fit("y ~ t", path) for _ in range(8)]
    before = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda fit: fit.diagnose(), fits))
    assert warnings.filters == before


def test_one_threads_quiet_hides_nothing_from_another():
    with quietly(), ThreadPoolExecutor(1) as pool, pytest.warns(ProbregWarning) as caught:
        warn("hidden")
        pool.submit(warn, "shown").result()
    assert [str(found.message) for found in caught] == ["shown"]
