"""`time=` and `panel=`: which rows they keep, and what they refuse."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import probreg
from probreg.design.preparing.extending import with_time
from probreg.design.preparing.prepare import prepare
from probreg.design.recipe import Batch
from probreg.spec import Spec


@pytest.fixture
def data():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 2)), columns=["y", "x"])
    return frame.assign(year=np.tile(np.arange(2000, 2006), 2), firm=np.repeat(["a", "b"], 6))


def test_the_dot_leaves_out_the_time_and_the_panel(data):
    fit = probreg.fit("y ~ .", data, time="year", panel="firm")
    assert list(fit.params.index) == ["Intercept", "x"]


def test_rows_without_a_time_or_a_unit_are_dropped_and_counted(data):
    data = data.assign(year=data["year"].mask(data.index < 2), firm=data["firm"].shift(-1))
    fit = probreg.fit("y ~ x", data, time="year", panel="firm")
    assert "3 dropped (firm missing in 1, year missing in 2)" in str(fit.summary())


def test_a_panel_needs_a_time(data):
    with pytest.raises(probreg.ProbregError, match="needs time="):
        probreg.fit("y ~ x", data, panel="firm")


def test_text_is_no_time(data):
    with pytest.raises(probreg.ProbregError, match=r"'firm' holds .*'a'.* numbers or dates"):
        probreg.fit("y ~ x", data, time="firm")
    with pytest.raises(probreg.ProbregError, match="numbers or dates"):
        with_time(prepare(Spec("y ~ x"), data), "firm")


def test_periods_are_times(data):
    data["month"] = pd.period_range("1970-01", periods=12, freq="M")
    rows = with_time(prepare(Spec("y ~ x"), data), "month")
    assert_array_equal(rows.gather(Batch.times)[:3], [0, 31, 59])


def test_a_saved_fit_keeps_its_time_and_panel(data, tmp_path):
    fit = probreg.fit("y ~ x", data, time=data["year"].to_numpy(), panel="firm")
    fit.save(tmp_path / "fit.json")
    assert str(probreg.load(tmp_path / "fit.json").summary()) == str(fit.summary())
