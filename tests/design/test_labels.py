"""A level is the user's own value: named by it, given back as it, and known in any spelling."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import probreg
from probreg import ProbregError

START = pd.Timestamp("2020-03-25")


def days(g):
    return START + pd.to_timedelta(g, "D")


OWN = {
    "date": days,
    "zoned": lambda g: days(g).dt.tz_localize("Europe/Paris"),
    "python date": lambda g: days(g).dt.date,
    "arrow date": lambda g: days(g).dt.date.astype("date32[pyarrow]"),
    "period": lambda g: days(100 * g).dt.to_period("Q"),
    "duration": lambda g: pd.to_timedelta(7 * g, "h"),
    "cut": lambda g: pd.cut(g, range(-1, 8)),
    "qcut": lambda g: pd.qcut(g / 7, 4),
    "intervals": lambda g: pd.cut(g, range(9), right=False).astype(object),
    "open ends": lambda g: pd.cut(g, [-np.inf, 2.5, 5, np.inf]),
    "cut durations": lambda g: pd.cut(pd.to_timedelta(g, "D"), 3),
    "cut zoned": lambda g: pd.cut(days(g).dt.tz_localize("Europe/Paris"), 3),
    "cut dates": lambda g: pd.cut(days(g), 3),
    "category of dates": lambda g: days(g).astype("category"),
    "category of weeks": lambda g: days(7 * g).dt.to_period("W").astype("category"),
    "category of durations": lambda g: pd.to_timedelta(g, "D").astype("category"),
}
SPELT = {
    "zeros": lambda g: g.map("{:05d}".format),
    "single": lambda g: (g / 10).astype(np.float32),
    "huge": lambda g: g.astype(np.uint64) + np.uint64(2**63),
} | {name: OWN[name] for name in ("duration", "cut", "period", "date")}


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(5)
    g = random.permutation(96) % 8
    x = random.normal(size=96)
    y = x + 3 * random.normal(size=8)[g] + random.normal(size=96)
    return pd.DataFrame({"y": y, "x": x, "g": g, "h": np.arange(96) % 2})


@pytest.mark.parametrize("kind", OWN)
def test_group_effects_join_to_the_users_column(data, tmp_path, kind):
    typed = data.assign(g=OWN[kind](data.g))
    fit = probreg.fit("y ~ x | g", typed)
    fit.save(tmp_path / "fit.json")
    expected = (
        (typed.y - fit.params["x"] * typed.x).groupby(typed.g, observed=True).transform("mean")
    )
    for copy in fit, probreg.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit)):
        effects = copy.group_effects("g")
        assert_allclose(typed.g.map(effects.Intercept).astype(float), expected)
        assert_allclose(typed.join(effects, on="g").Intercept, expected)
    crossed = probreg.fit("y ~ x + (1 | g:h)", typed).group_effects()
    assert typed.join(crossed, on=["g", "h"]).Intercept.notna().all()


@pytest.mark.parametrize("kind", OWN)
def test_a_level_is_named_by_the_users_value(data, kind):
    typed = data.assign(g=OWN[kind](data.g))
    fit = probreg.fit("y ~ C(g)", typed)
    means = typed.y.groupby(typed.g, observed=True).mean()
    first, last = means.index[[0, -1]]
    for value in last, typed.g[typed.g == last].to_numpy()[0]:
        gaps = fit.contrasts("g", against=value, adjust=None).estimate
        assert gaps[first, last] == pytest.approx(means[first] - means[last])
        assert fit.means("g", at={"g": [value]}).estimate[last] == pytest.approx(means[last])
    slopes = probreg.fit("y ~ x", typed).effects(by="g")
    assert set(slopes.index.get_level_values("g")) == set(means.index)


def test_readers_see_an_interval_as_pandas_prints_it(data):
    fit = probreg.fit("y ~ band", data.assign(band=pd.cut(data.g, [-1, 3, 6, 9])))
    assert list(fit.params.index) == ["Intercept", "band[T.(3, 6]]", "band[T.(6, 9]]"]
    assert fit.estimate("band[T.(3, 6]]").estimate.item() == pytest.approx(fit.params.iloc[1])
    assert len(fit.contrasts("band", against="(3, 6]")) == 2
    for shown in fit, fit.means("band"), fit.effects(), probreg.compare(fit):
        assert "(3, 6]" in str(shown) and "Interval(" not in str(shown)
    with pytest.raises(ProbregError, match=r"no level '\(3, 7\]'. Did you mean '\(3, 6\]'"):
        fit.contrasts("band", against=pd.Interval(3, 7))


def test_a_file_of_format_2_knows_its_old_spellings(root):
    """The code of that format wrote the file, and its predictions for these rows."""
    path = root / "tests/data/version_2/labels.json"
    assert json.loads(path.read_text())["version"] == 2
    step = pd.Series(range(6))
    new = {
        "band": pd.cut(step, [-1, 1, 3, 5]),
        "day": days(step % 2).astype("category"),
        "quarter": days(100 * (step % 3)).dt.to_period("Q").astype("category"),
        "x": step,
    }
    expected = [-0.103004, 0.179681, -0.248119, 0.093103, 0.136823, -0.420957]
    for band in new["band"], new["band"].cat.add_categories("unknown"):
        assert_allclose(probreg.load(path).predict(new | {"band": band}), expected, atol=1e-6)


@pytest.mark.parametrize("formula", ["y ~ x + (1 | g)", "y ~ x | g", "y ~ x + (1 | g:h)"])
@pytest.mark.parametrize("kind", SPELT)
def test_known_levels_are_known_in_a_file_and_out_of_it(data, tmp_path, kind, formula):
    spelt = data.assign(g=SPELT[kind](data.g))
    spelt.to_csv(path := tmp_path / "rows.csv", index=False)
    expected = probreg.fit(formula, data).fittedvalues
    for fitted, new in (spelt, path), (path, spelt):
        predicted = probreg.fit(formula, fitted).predict(new)
        assert_allclose(predicted, expected, atol=1e-5)
        assert not predicted.attrs


def test_dates_in_a_file_are_read_as_they_were_for_the_fit(data, tmp_path):
    data.assign(g=days(data.g).dt.strftime("%d/%m/%Y")).to_csv(path := tmp_path / "rows.csv")
    fit = probreg.fit("y ~ x + (1 | g)", path)
    assert_allclose(fit.predict(path), fit.fittedvalues)


@pytest.mark.parametrize("label", ["Site 3", "site  3", " site 3", "site 3."])
def test_text_that_is_only_spelt_like_a_level_is_refused(data, label):
    fit = probreg.fit("y ~ x + (1 | g)", data.assign(g=data.g.map("site {}".format)))
    with pytest.raises(ProbregError, match="where the fit had 'site 3'"):
        fit.predict({"x": [0, 0], "g": ["elsewhere", label]})


def test_ids_that_differ_only_in_spelling_stay_apart(data):
    ids = ["1", "01", "ab", "AB", "c", "d", "e", "f"]
    fit = probreg.fit("y ~ x + (1 | C(g))", data.assign(g=np.take(ids, data.g)))
    effects = fit.group_effects().Intercept
    predicted = fit.predict({"x": [0] * 3, "g": ["Ab", "AB", "01"]}) - fit.params["Intercept"]
    assert_allclose(predicted, [0, effects["AB"], effects["01"]], atol=1e-12)


def test_new_levels_are_counted(data, tmp_path, run):
    fit = probreg.fit("y ~ x + (1 | g)", data)
    (path := tmp_path / "new.csv").write_text("x,g\n0,3\n0,new\n0,99\n0,\n")
    expected = fit.params["Intercept"] + np.array([fit.group_effects().Intercept[3], 0, 0, np.nan])
    assert_allclose(fit.predict(path), expected)
    note = "'g' has a new level in 2 of 4 rows"
    for predicted in fit.predict(path), fit.with_cov("robust").predict(path, "mean"):
        assert note in predicted.attrs["note"]
    assert "note" not in fit.predict(pl.from_pandas(data), "mean").attrs
    fit.save(tmp_path / "fit.json")
    assert f"note: {note}" in run("predict", "fit.json", "new.csv")[2]


def test_a_factor_names_the_level_that_is_new(data, tmp_path):
    (path := tmp_path / "new.csv").write_text("g\n3\nnew\n")
    with pytest.raises(ProbregError, match="has the level 'new', which"):
        probreg.fit("y ~ C(g)", data).predict(path)
