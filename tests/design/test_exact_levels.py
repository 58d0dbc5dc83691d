"""Groups have the levels that pandas sees."""

from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg
from probreg import ProbregError

CODES = np.repeat(np.arange(12), 6)
MODELS = {
    "absorbed": ("y ~ x | g", {}),
    "crossed": ("y ~ x | g:half", {}),
    "random": ("y ~ x + (1 | g)", {}),
    "factor": ("y ~ x + C(g)", {}),
    "clusters": ("y ~ x", {"cluster": "g"}),
    "panel": ("y ~ lag(x)", {"time": "t", "panel": "g"}),
}


def rows(levels):
    x, noise = np.random.default_rng(0).normal(size=(2, len(CODES)))
    t = np.arange(len(CODES)) % 6
    return pd.DataFrame({"g": levels, "t": t, "half": t // 3, "x": x, "y": CODES + x + noise})


def stamps(unit, zone=None):
    return pd.Timestamp("2024-03-01", tz=zone).as_unit("ns") + pd.to_timedelta(CODES, unit)


def check_alike(source, codes, model):
    formula, options = MODELS[model]
    fit, expected = (probreg.fit(formula, data, **options) for data in (source, rows(codes)))
    assert_allclose(fit.bse, expected.bse, 1e-6)
    assert_allclose(fit.predict(source), expected.predict(rows(codes)), 1e-6)
    return fit


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("form", ["ns", "us", "zoned", "objects", "streamed", "dask"])
def test_close_timestamps_are_apart(model, form, tmp_path, monkeypatch, block_rows):
    data = rows(stamps("us" if form == "us" else "ns", "Asia/Tokyo" if form == "zoned" else None))
    source = data.astype({"g": object}) if form == "objects" else data
    if form == "dask":
        source = dd.from_pandas(data, 9)  # of which the first has whole seconds only
    if form == "streamed":
        monkeypatch.setattr("probreg.data.streams.LOADED_BYTES", 0)
        block_rows(20)
        data.to_parquet(source := tmp_path / "rows.parquet")
    fit = check_alike(source, CODES, model)
    fit.save(tmp_path / "fit.json")
    assert_allclose(probreg.load(tmp_path / "fit.json").predict(data), fit.predict(data))


def test_effects_are_indexed_by_the_timestamps():
    data = rows(stamps("ns"))
    assert list(probreg.fit("y ~ x | g", data).group_effects("g").index) == list(data.g.unique())


@pytest.mark.parametrize("model", ["absorbed", "random"])
def test_a_nanosecond_later_is_not_a_known_level(model):
    data = rows(stamps("D"))
    fit = probreg.fit(MODELS[model][0], data)
    with pytest.raises(ProbregError, match=r"00:00:00\.000000001"):
        fit.predict(data.assign(g=data.g + pd.Timedelta(1, "ns")))


def test_a_model_saved_with_rounded_levels_rounds_new_rows():
    """Release 0.2.0 saved this fit, with each level to the millisecond."""
    data = rows(stamps("D") + pd.Timedelta(1_234, "us"))
    saved = probreg.load(Path(__file__).parents[1] / "data" / "rounded_levels.json")
    assert_allclose(saved.predict(data), probreg.fit("y ~ x + (1 | g)", data).fittedvalues)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("form", "step"), [("csv", 1.0), ("csv", 0.5), ("parquet", 0.5)])
def test_zero_has_no_sign(model, form, step, tmp_path):
    data = rows(CODES * step)
    data.loc[:2, "g"] = -0.0
    getattr(data, f"to_{form}")(path := tmp_path / f"rows.{form}", index=False)
    check_alike(path, CODES, model)


@pytest.mark.parametrize("model", ["absorbed", "crossed", "random"])
@pytest.mark.parametrize("zones", [(None, "Asia/Tokyo"), ("Asia/Tokyo", None)])
def test_the_same_clock_in_another_zone_is_refused(model, zones):
    fit = probreg.fit(MODELS[model][0], rows(stamps("D", zones[0])))
    with pytest.raises(ProbregError, match="different time zones"):
        fit.predict(rows(stamps("D", zones[1])))


def test_the_same_moment_in_another_zone_is_the_same_level():
    data = rows(stamps("h", "Europe/Berlin"))
    fit = probreg.fit("y ~ x + (1 | g)", data)
    assert_allclose(fit.predict(data.assign(g=data.g.dt.tz_convert("UTC"))), fit.fittedvalues)


@pytest.mark.parametrize("model", MODELS)
def test_dates_with_and_without_a_zone_are_refused(model):
    mixed = pd.Series([*stamps("D")[:3], *stamps("D", "Asia/Tokyo")[3:]], dtype=object)
    formula, options = MODELS[model]
    with pytest.raises(ProbregError, match="some dates with a time zone"):
        probreg.fit(formula, rows(mixed), **options)


def test_a_text_file_keeps_nanoseconds_apart(line, tmp_path):
    stamps = pd.Timestamp("2020-01-01") + pd.to_timedelta(line.index % 4, "ns")
    line.assign(stamp=stamps).to_csv(tmp_path / "a.csv", index=False)
    expected = probreg.fit("y ~ t | code", line.assign(code=line.index % 4)).table()
    assert (
        probreg.fit("y ~ t | stamp", tmp_path / "a.csv").table().round(9).equals(expected.round(9))
    )
