"""A comparison that cannot mean what it says never chooses rows in silence."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

import probreg
from probreg import ProbregError, ProbregWarning

ROLES = ["Head", "Spouse", "Step-parent", "São Tomé", "wave 1", "Child"]


@pytest.fixture
def people(line):
    day = pd.date_range("2024-01-01", periods=60)
    return line.assign(role=np.repeat(ROLES, 10), day=day, month=day.to_period("M"))


@pytest.fixture(params=["pandas", "category", "polars", "csv", "streamed", "dask"])
def source(request, people, tmp_path, monkeypatch, block_rows):
    """Give the rows in many blocks, of which only the last have a Child."""
    block_rows(16)
    people = people.drop(columns="month")
    people.to_csv(path := tmp_path / "people.csv", index=False)
    if request.param == "streamed":
        monkeypatch.setattr("probreg.data.streams.LOADED_BYTES", 0)
    tables = {
        "pandas": people,
        "category": people.astype({"role": "category"}),
        "polars": pl.from_pandas(people),
        "dask": dd.from_pandas(people, 3),
    }
    return tables.get(request.param, path)


def test_every_source_is_judged_over_all_its_rows(source):
    assert probreg.fit("y ~ t", source, subset="role != 'Child'").nobs == 50
    with pytest.raises(ProbregError, match="Did you mean 'Child'"):
        probreg.fit("y ~ t", source, subset="role != 'child'")
    with pytest.warns(ProbregWarning, match="No row of 'role' is 'Lodger'.*'Head'") as caught:
        assert probreg.fit("y ~ t", source, subset="role != 'Lodger'").nobs == 60
    assert len(caught) == 1
    with pytest.raises(ProbregError, match="'day' holds dates"):
        probreg.fit("y ~ t", source, subset="day < 2025")


@pytest.mark.parametrize(
    ("text", "level"),
    [
        *((text, "Child") for text in ["CHILD", " Child ", "Child.", "Chlid", "Chld", "childs"]),
        ("Haed", "Head"),
        ("stepparent", "Step-parent"),
        ("Stepparrent", "Step-parent"),
        ("Sao Tome", "São Tomé"),
        ("wave1", "wave 1"),
    ],
)
def test_text_near_a_level_names_it(people, text, level):
    with pytest.raises(ProbregError, match=f"Did you mean {level!r}"):
        probreg.fit("y ~ t", people, subset=f"role != {text!r}")


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ t", {"subset": "role == 'child'"}),
        ("y ~ t", {"subset": "t > 1 and 'child' != role"}),
        ("y ~ t", {"subset": "role in ['Head', 'child']"}),
        ("y ~ t", {"subset": "role not in young", "context": {"young": ["child"]}}),
        ("y ~ t", {"subset": "~np.isin(role, test_elements=['child'])"}),
        (
            "y ~ t",
            {"subset": "trim(role) != 'child'", "context": {"trim": lambda s: s.str.strip()}},
        ),
        ("y ~ t", {"weights": "where(role == 'child', 2, 1)"}),
        ("y ~ t", {"variance": "~ I(role == 'child')"}),
        ("y ~ t:I(role == 'child')", {}),
        ("y ~ I(C(role) == 'child')", {}),
        ("I(role == 'child') ~ t", {}),
        ("y ~ lag(role == 'child')", {"time": "t"}),
        ("y ~ I(lag(role) == 'child')", {"time": "t"}),
    ],
)
def test_wherever_it_is_compared(people, formula, options):
    with pytest.raises(ProbregError, match="Did you mean 'Child'"):
        probreg.fit(formula, people, **options)


@pytest.mark.parametrize(
    ("levels", "text"),
    [
        (["wave 1", "wave 2"], "wave 3"),
        (["UK", "DE"], "US"),
        (["male", "other"], "female"),
        (["east", "north"], "west"),
        (pd.Categorical(["Iran", "Peru"], ["Iran", "Iraq", "Peru"]), "Iraq"),
    ],
)
def test_another_level_that_has_no_rows_only_warns(line, levels, text):
    data = line.assign(g=pd.Series(levels).repeat(30).array)
    with pytest.warns(ProbregWarning, match="No row of 'g'"):
        assert probreg.fit("y ~ t", data, subset=f"g != {text!r}").nobs == 60


def test_text_that_spells_a_numeric_level(line):
    with pytest.raises(ProbregError, match=r"Did you mean 1\?"):
        probreg.fit("y ~ t", line.assign(g=pd.Categorical([1, 2] * 30)), subset="g != '1'")


def test_new_rows_may_lack_the_level(people):
    fit = probreg.fit("y ~ I(role == 'Child')", people)
    assert fit.predict({"role": ["Head"]}).iloc[0] == pytest.approx(people.y[:50].mean())


@pytest.mark.parametrize(
    "condition",
    [
        "day > 20240105",
        "2023 < month <= 2024",
        "day in [2024]",
        "day != 0",
        "t < day",
        "lag(day) > 0",
    ],
)
def test_a_date_is_not_compared_with_a_number(people, condition):
    with pytest.raises(ProbregError, match="holds dates"):
        probreg.fit("y ~ z", people, subset=condition, time="t")
    with pytest.raises(ProbregError, match="holds dates"):
        probreg.fit(f"y ~ I({condition})", people, time="t")


def test_dates_are_compared_with_dates_and_their_differences_with_numbers(people):
    assert probreg.fit("y ~ z", people, subset="day < '2024-01-11'").nobs == 10
    assert probreg.fit("y ~ z", people, subset="day - month < 5").nobs == 10
    assert probreg.fit("y ~ z", people, subset="day > month").nobs == 58


@pytest.mark.parametrize(
    ("level", "other"),
    [
        ("employed", "unemployed"),
        ("Austria", "Australia"),
        ("Northeast", "Northwest"),
        ("group A", "group C"),
        ("Stage I", "Stage IV"),
    ],
)
def test_another_word_is_not_taken_for_a_slip(line, level, other):
    data = line.assign(g=line.g.replace("a", level))
    with pytest.warns(ProbregWarning, match=f"No row of 'g' is {other!r}"):
        assert probreg.fit("y ~ t", data, subset=f"g != {other!r}").nobs == 60
