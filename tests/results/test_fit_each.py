"""`fit_each` is a loop over `fit`, whichever way it gets there."""

import datetime
import html
import inspect
import json
import pickle
import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import probreg
from probreg import ProbregError, ProbregWarning
from probreg.data.streams import Stream
from probreg.errors import quietly

pytestmark = pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
TIMED = {"time": "visit", "panel": "unit"}


@pytest.fixture
def data():
    """Give 3 sites of 12 units, seen 4 times, in no order."""
    random = np.random.default_rng(0)
    unit, visit = np.divmod(np.arange(144), 4)
    x, z, error, other = random.normal(size=(4, 144))
    columns = {"site": np.array(["north", "east", "west"])[unit % 3], "unit": unit, "visit": visit}
    columns |= {"x": x + 5, "z": z, "arm": random.choice(list("abc"), 144)}
    columns |= {"w": random.uniform(0.5, 2, 144), "f": random.integers(0, 4, 144)}
    columns |= {"y": x + error + random.normal(size=36)[unit], "v": z + other}
    frame = pd.DataFrame(columns).sample(frac=1, random_state=0)
    frame.loc[[3, 50, 77], "y"] = np.nan
    return frame


def assert_is_loop(fits, formula, groups, rtol=1e-9, **options):
    """Take the groups as pairs of a key and its rows."""
    table = fits.table()
    fitted = []
    for key, rows in groups:
        try:
            fit = probreg.fit(formula, rows, **options)
        except ProbregError as error:
            assert table.loc[key].isna().all(axis=None)
            with pytest.raises(KeyError, match=re.escape(str(error)[:30])):
                fits[key]
            continue
        fitted.append(key)
        expected = fit.table()
        assert_frame_equal(table.loc[key].drop(columns="nobs"), expected, rtol=rtol, atol=0)
        assert_frame_equal(fits[key].table(), expected, rtol=1e-12, atol=0)
        assert (table.loc[key, "nobs"] == fit.nobs).all()
        assert fits[key].resid.index.equals(fit.resid.index)
        reasons = {row[-1]: why for row, why in table.attrs["reasons"].items() if row[0] == key}
        assert reasons == expected.attrs["reasons"]
    assert list(fits) == fitted


def test_it_has_every_option_of_fit(data):
    own = dict(inspect.signature(probreg.fit_each).parameters)
    assert own.pop("by").default is None
    assert own == dict(inspect.signature(probreg.fit).parameters)
    source = inspect.getsource(probreg.fit_each)
    assert all(f"{name}={name}," in source for name in list(own)[2:])


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + z", {}),
        ("y ~ 0 + log(x) + I(z > 0)", {"weights": "w"}),
        ("y ~ 0 + x:z", {"weights": "w", "weight_type": "known"}),
        ("y ~ 1", {"weights": "f", "weight_type": "frequency"}),
        ("y ~ scale(x) + cr(z, df=3, constraints='center') + arm", {}),
        ("y ~ x", {"subset": "z > -1 and arm != 'c'", "solver": "svd"}),
        ("y ~ half(x) + I(z * k)", {"context": {"half": lambda x: x / 2, "k": 3}}),
        ("y ~ x", {"cov_type": "HC3"}),
        ("y ~ x", {"cluster": ["unit", "visit"], "cov_type": "cluster"}),
        ("y ~ x", {"cov_type": "HAC", "lags": 1} | TIMED),
        ("y ~ x", {"variance": "~ z", "reml": False}),
        ("y ~ x", {"variance": "auto"}),
        ("y ~ x", {"resistant": True}),
        ("y ~ x | unit", {"cluster": "unit"}),
        ("y ~ x + (1 | unit)", {"cov_type": "kenward-roger"}),
        ("y ~ lag(y) + diff(x)", TIMED),
        ("y ~ x", {"correlation": "ar1"} | TIMED),
        ("y ~ x", {"correlation": "unstructured"} | TIMED),
    ],
)
def test_it_equals_a_loop(data, formula, options):
    fits = probreg.fit_each(formula, data, by="site", **options)
    assert len(fits) == 3
    assert_is_loop(fits, formula, data.groupby("site"), **options)


def awkward_groups():
    random = np.random.default_rng(1)

    def rows(size=30, **changes):
        x, z, error = random.normal(size=(3, size))
        columns = {"x": x, "z": z, "y": 1 + x - z + error, "w": random.integers(1, 5, size) * 1.0}
        return pd.DataFrame(columns | {"note": "a row"}).assign(**changes)

    total = rows(y=lambda d: d.y + 10)
    total.loc[29, ["y", "note"]] = total.y[:29].sum(), "Total"
    easy = {
        "plain": rows(),
        "offset": rows(x=lambda d: d.x + 1e9, y=lambda d: d.y + 1e10),
        "units": rows(x=lambda d: d.x * 1e-40, y=lambda d: d.y * 1e30, w=lambda d: d.w * 1e6),
        "gaps": rows(x=lambda d: d.x.where(d.z > -1), w=lambda d: d.w.where(d.y > 0, 0)),
        "one df": rows(4),
    }
    hard = {
        "aliased": rows(z=lambda d: 2 * d.x + 1),
        "nearly aliased": rows(z=lambda d: d.x + 1e-6 * d.z),
        "constant": rows(x=0.1),
        "rounding": rows(x=lambda d: 1e9 + 1e-7 * d.x),
        "perfect": rows(y=lambda d: 3 + d.x),
        "nearly perfect": rows(y=lambda d: d.x + 1e-7 * d.y),
        "perfect to rounding": rows(y=lambda d: 1e12 + 1e-4 * d.y),
        "flat": rows(y=0.3),
        "no df": rows(3, w=1.0),
        "too few": rows(2, w=1.0),
        "empty": rows(y=np.nan),
        "huge": rows(x=lambda d: d.x * 1e200),
        "total": total,
    }
    return easy, hard


@pytest.mark.parametrize("weight_type", [None, "relative", "known", "frequency"])
def test_awkward_groups_are_solved_together_or_handed_on(weight_type):
    easy, hard = awkward_groups()
    frame = pd.concat(easy | hard, names=["g"]).reset_index(0).sample(frac=1, random_state=0)
    options = {"weights": "w", "weight_type": weight_type} if weight_type else {}
    fits = probreg.fit_each("y ~ x + z", frame, by="g", **options)
    state = fits._state
    assert {state.keys[number] for number in np.flatnonzero(state.is_solved)} == set(easy)
    assert_is_loop(fits, "y ~ x + z", frame.groupby("g"), **options)


@pytest.mark.parametrize(
    ("formula", "column", "value"),
    [("y ~ x", "x", np.inf), ("y ~ log(x)", "x", -1), ("y ~ x", "w", -1), ("y ~ x", "w", 1e70)],
)
def test_a_bad_value_spoils_only_its_group(data, monkeypatch, formula, column, value):
    monkeypatch.setattr("probreg.estimators.by_group.CHUNK_ROWS", 48)
    data.loc[8, column] = value
    fits = probreg.fit_each(formula, data, by="site", weights="w")
    assert list(fits) == ["east", "north"]
    assert_is_loop(fits, formula, data.groupby("site"), weights="w")


def test_solved_groups_are_as_accurate_as_the_solver_promises():
    random = np.random.default_rng(2)
    g = np.arange(150).repeat(12)
    closeness, noise, offset = 10 ** random.uniform([-4, -4, 0], [0, 0, 8], (150, 3))[g].T
    x, z, error = random.normal(size=(3, len(g)))
    z = x + closeness * z
    frame = pd.DataFrame({"g": g, "x": x + offset, "z": z, "y": x + z + noise * error - offset})
    fits = probreg.fit_each("y ~ x + z", frame, by="g")
    assert 20 < fits._state.is_solved.sum() < 130
    table, refined = fits.table(), pd.concat(fit.table() for fit in fits.values())
    assert_allclose(table["std_error"], refined["std_error"], rtol=3e-11)
    size = np.maximum(refined["estimate"].abs(), refined["std_error"]).to_numpy()
    assert_allclose(table["estimate"] / size, refined["estimate"] / size, atol=3e-11, rtol=0)


@pytest.mark.parametrize("batch", [5, 20, 60])
def test_order_and_batches_change_nothing(data, monkeypatch, batch):
    data["g"] = np.minimum(data.unit // 3, 8)
    expected = probreg.fit_each("y ~ x", data, by="g").table()
    monkeypatch.setattr("probreg.estimators.by_group.CHUNK_ROWS", batch)
    assert_frame_equal(probreg.fit_each("y ~ x", data[::-1], by="g").table(), expected, rtol=1e-10)


@pytest.mark.parametrize("adjust", [None, "holm", "fdr"])
def test_adjustments_are_those_of_r(sample, root, adjust):
    expected = json.loads((root / "tests/data/r_adjusted.json").read_text())
    sample.loc[sample.year == 3, "z"] = 1
    fits = probreg.fit_each("y + v ~ u + z", sample, by="year")
    for table in fits.table(adjust=adjust), fits.table(["u", "z"], adjust):
        for term in "uz":
            wanted = np.array(expected[term][adjust or "none"], float)
            assert_allclose(table["p_value"].xs(term, level=-1), wanted, rtol=1e-9)


@pytest.mark.parametrize(
    ("formula", "focus"),
    [
        ("y ~ x + z", ["z", "x"]),
        ("y ~ x * z", "x"),
        ("y ~ log(x) + z + I(z**2)", ["x", "z"]),
        ("y ~ x + arm", {"Arms": "arm", "Ratio": "x / Intercept"}),
    ],
)
def test_a_focus_has_the_answers_of_sensitivity(data, formula, focus):
    fits = probreg.fit_each(formula, data, by="site")
    expected = fits["west"].sensitivity(focus, 0.1).xs("as fitted", level="check").iloc[:, :4]
    table = fits.table(focus, alpha=0.1).loc["west"]
    assert_frame_equal(table[expected.columns], expected, rtol=1e-9, check_index_type=False)


def test_a_group_that_lacks_a_level(data):
    data = data.query("site != 'east' or arm != 'a'").query("site != 'west' or arm != 'c'")
    fits = probreg.fit_each("y ~ x + arm", data, by="site")
    assert "The baseline of 'arm' differs" in fits.table().attrs["note"]
    assert fits.table("arm").loc["east"].index.tolist() == ["arm: c - b"]
    table = fits.table(["x", fits["north"].means("arm")])
    assert table["estimate"].isna().sum() == len(table.attrs["reasons"]) == 2
    assert_allclose(table.loc["west", "estimate"][1:3], fits["west"].means("arm")["estimate"])


def test_keys(data):
    assert list(probreg.fit_each("y ~ x", data)) == ["y"]
    responses = probreg.fit_each("y + log(w) ~ x", data)
    assert {key: fit.nobs for key, fit in responses.items()} == {"y": 141, "log(w)": 144}
    assert list(probreg.fit_each("y ~ x", data, ["site"])) == ["east", "north", "west"]
    assert list(probreg.fit_each("y + v ~ x", data, "site"))[2:4] == [("y", "west"), ("v", "east")]
    crossed = probreg.fit_each("y + v ~ x", data, ["site", "visit"])
    assert crossed.table().index.names == ["response", "site", "visit", "term"]
    assert list(crossed)[:12] == [("y", *key) for key, _ in data.groupby(["site", "visit"])]
    expected = probreg.fit("v ~ x", data.query("site == 'west' and visit == 2")).params
    assert_allclose(crossed["v", "west", 2].params, expected)
    assert ("v", "west", 9) not in crossed
    with pytest.raises(TypeError):
        crossed["y"] = None
    with pytest.raises(ProbregError, match="The keys are 'y', 'log"):
        responses["z"]


DAYS = pd.to_datetime(["2024-03-01", "2023-01-31", None])


@pytest.mark.usefixtures("no_drawing")
@pytest.mark.parametrize(
    "levels",
    [
        pd.array(['say "b"', "a", None]),
        pd.array([2**60 + 1, 2**60, None]),
        pd.array([True, False, None]),
        np.array([0.3, 0.1 + 0.2, np.nan]),
        pd.Categorical(["low", "high", None], ["none", "low", "high"]),
        pd.cut([7, 1, np.nan], [0, 5, 10, 20]),
        DAYS,
        DAYS.tz_localize("Asia/Tokyo"),
        DAYS.to_period("M"),
        DAYS - DAYS[1],
        np.array([datetime.date(2024, 3, 1), datetime.date(2023, 1, 31), None]),
    ],
    ids=lambda levels: str(levels.dtype),
)
def test_levels_of_every_type(data, levels):
    from probreg.report.page.reproduction import call

    df = data.assign(g=levels[data.unit.to_numpy() % 3])
    fits = probreg.fit_each("y ~ x", df, by="g")
    assert_is_loop(fits, "y ~ x", df.groupby("g", observed=True))
    assert "with no g: 48 rows" in repr(fits)
    for fit in fits.values():
        assert eval(call(fit._state.spec)).params.equals(fit.params)


def test_the_dot_leaves_out_by_and_the_responses(data):
    frame = data[["site", "x", "z", "w", "y", "v"]]
    fits = probreg.fit_each("y + v ~ .", frame, by="site", weights="w", variance="~ .")
    assert fits["v", "east"].formula == "v ~ x + z"
    assert fits["v", "east"].variance_model.params.index.tolist() == ["Intercept", "x", "z"]
    crossed = probreg.fit_each("y + v ~ .**2 - w", frame, by="site")["y", "west"]
    assert crossed.params.index.tolist() == ["Intercept", "x", "z", "x:z", "x:w", "z:w"]
    assert crossed.refit(formula="y ~ .").params.index.tolist() == ["Intercept", *"xzwv"]


def test_arrays_are_cut_with_the_rows(data):
    named = probreg.fit_each("y ~ x", data, "site", weights="w", cluster=["unit", "visit"], **TIMED)
    arrays = {"weights": data.w.sort_index(), "cluster": ["unit", data.visit.tolist()]}
    arrays |= {"time": data.visit.to_numpy(), "panel": pa.array(data.unit)}
    fits = probreg.fit_each("y ~ x", data, "site", **arrays)
    assert_frame_equal(fits.table(), named.table())
    refits = [both["east"].refit(formula="y ~ lag(x)").table() for both in (fits, named)]
    assert_frame_equal(*refits)
    with pytest.raises(ProbregError, match="3 values but the data has 144"):
        probreg.fit_each("y ~ x", data, "site", weights=[1, 2, 3])


def test_later_changes_do_not_reach_a_lazy_fit(data):
    x, weights, keep = data.x.to_numpy(copy=True), data.w.to_numpy(copy=True), [0, 1, 2]
    frame = pd.DataFrame({"x": x, "y": data.y.array, "site": data.site.array}, copy=False)
    frame["visit"], frame["z"] = data.visit.array, data.z.array
    options = {"subset": "visit in keep", "context": {"keep": keep}}
    rows = (frame.site == "east").to_numpy()
    expected = probreg.fit("y ~ x", frame[rows], weights=weights[rows], **options)
    fits = probreg.fit_each("y ~ x", frame, by="site", weights=weights, **options)
    assert not fits._state.made
    wider = expected.refit(formula="y ~ x + z").params
    x[:], weights[:], frame.loc[:, "z"], frame.loc[:, "site"] = 0, 1, 0, "west"
    keep.pop()
    assert fits["east"].params.equals(expected.params)
    assert fits["east"].refit(formula="y ~ x + z").params.equals(wider)


def test_a_subset_chooses_groups(data):
    data["site"] = data.site.replace({"north": "site 1", "east": "site 2", "west": "site 3"})
    with quietly() as warnings:
        fits = probreg.fit_each("y ~ arm", data, by="site", subset="site != 'site 2'")
    assert not warnings
    assert fits.table().index.unique("site").tolist() == list(fits) == ["site 1", "site 3"]


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ xx", {}, "no column 'xx'"),
        ("y + vv ~ x", {}, "no column 'vv'"),
        ("y ~ x", {"by": "sight"}, "Did you mean 'site'"),
        ("y ~ x", {"by": ["site", "site"]}, "list of different ones"),
        ("y ~ x", {"by": np.arange(144)}, "name of a column"),
        ("y ~ x", {"by": "x"}, "Nothing could be fitted.*too few"),
        ("arm ~ x", {}, "holds text"),
        ("y ~ x", {"subset": "arm == 'A'"}, "Did you mean 'a'"),
        ("y ~ x", {"subset": "x > 99"}, "none meets"),
        ("y ~ x", {"missing": "raise"}, "In the fit of .*Values are missing"),
        ("v ~ x", {"by": "y", "missing": "raise"}, "missing in 3 rows"),
        ("y ~ x | unit", {"resistant": True}, "resistant"),
    ],
)
def test_a_common_mistake_is_an_error(data, formula, options, message):
    with pytest.raises(ProbregError, match=message):
        probreg.fit_each(formula, data, **{"by": "site"} | options)


def test_bad_questions_and_limits(data, monkeypatch):
    fits = probreg.fit_each("y ~ x", data, by="site")
    for options in {"focus": "xx"}, {"focus": []}, {"adjust": "BY"}, {"alpha": 5}:
        with pytest.raises(ProbregError):
            fits.table(**options)
    many = probreg.fit_each("v ~ x", data, by="unit")
    with pytest.raises(ProbregError, match="Did you mean 'x'"):
        many.table("xx")
    assert len(many._state.made) < len(many)
    with pytest.raises(ProbregError, match="amount or an id"):
        probreg.fit_each("y ~ x", {"y": range(1001), "x": range(1001)}, by="x")
    with pytest.raises(ProbregError, match="No rows"):
        probreg.fit_each("y ~ x", data[:0], by="site")
    monkeypatch.setattr("probreg.data.parts.MOST_CELLS", 400)
    with pytest.raises(ProbregError, match="over 400 cells"):
        probreg.fit_each("y ~ x", dd.from_pandas(data, 2), by="site")
    monkeypatch.setattr("probreg.design.splitting.MOST_FITS", 5)
    with pytest.raises(ProbregError, match="6 fits"):
        probreg.fit_each("y + v ~ x", data, by="site")


@pytest.mark.parametrize("kind", ["polars", "arrow", "dict", "dask", "csv", "parquet", "streamed"])
def test_every_source_is_read_once(data, tmp_path, monkeypatch, kind):
    data = data.sort_index()
    data.to_csv(tmp_path / "data.csv", index=False)
    data.to_parquet(tmp_path / "data.parquet", row_group_size=50)
    sources = {
        "polars": pl.from_pandas(data),
        "arrow": pa.table(data),
        "dict": data.to_dict("list"),
        "dask": dd.from_pandas(data, 3),
        "parquet": tmp_path / "data.parquet",
    }
    if kind == "streamed":
        monkeypatch.setattr("probreg.data.streams.LOADED_BYTES", 0)
    reads, tables = [], Stream.tables
    monkeypatch.setattr(Stream, "tables", lambda self: reads.append(1) or tables(self))
    source = sources.get(kind, tmp_path / "data.csv")
    for formula in "y ~ x", "y ~ x + arm":
        fits = probreg.fit_each(formula, source, by="site")
        assert_is_loop(fits, formula, data.groupby("site"))
    for site, rows in data.groupby("site"):
        assert_allclose(fits[site].refit(formula="y ~ z").params, probreg.fit("y ~ z", rows).params)
    assert len(reads) == (3 if kind in ("csv", "parquet", "streamed") else 0)


def test_dask_rows_that_move_are_not_matched(data):
    shuffled = dd.from_pandas(data, 2).map_partitions(lambda part: part.sample(frac=1))
    fits = probreg.fit_each("y ~ x", shuffled, by="site")
    assert_frame_equal(fits.table(), probreg.fit_each("y ~ x", data, by="site").table())
    with pytest.raises(ProbregError, match="persist"):
        fits["east"].refit(formula="y ~ z")


@pytest.mark.usefixtures("no_drawing")
def test_each_fit_is_whole(data, tmp_path):
    df = data.assign(y=data.y + 3 * data.z**2)
    fits = probreg.fit_each("y + v ~ x + z", df, by=["site"], weights="w")
    fit = fits["y", "east"]
    alone = probreg.fit("y ~ x + z", df[df.site == "east"], weights="w")
    assert fit.diagnose().advice == alone.diagnose().advice
    assert_frame_equal(fit.sensitivity("x"), alone.sensitivity("x"))
    assert_frame_equal(fit.with_cov(cluster="unit").table(), alone.with_cov(cluster="unit").table())
    fit.save(tmp_path / "fit.json")
    assert repr(probreg.load(tmp_path / "fit.json")).startswith("WLS: y ~ x + z, where site = east")
    fit.report(tmp_path / "fit.html", bayes=False)
    page = html.unescape((tmp_path / "fit.html").read_text(encoding="utf-8"))
    assert "the rows with site = east" in page
    [code] = re.findall("fit = (probreg.fit_each.*)", page)
    assert eval(code).params.equals(fit.params)
    assert b"north" not in pickle.dumps(fit)
    assert_frame_equal(pickle.loads(pickle.dumps(fits)).table(), fits.table())
    assert pickle.loads(pickle.dumps(fits))["v", "west"].nobs == 48


def test_it_warns_once_and_shows_what_went_wrong(data):
    data.loc[data.site != "west", "z"] = 1
    data.loc[0, "site"] = "<b>"
    with pytest.warns(ProbregWarning, match="For 'east', 'north': Aliased") as caught:
        fits = probreg.fit_each("y ~ x + z", data, by="site")
    assert len(caught) == 1
    assert repr(fits).startswith("3 fits of y ~ x + z, by site")
    assert "No fit for '<b>': There are 1 row for 3 columns" in repr(fits)
    assert "<b>" not in fits._repr_html_()
    assert "too few" in fits.table("x").attrs["reasons"]["<b>", "x"]


def test_plots(data, monkeypatch):
    fits = probreg.fit_each("y + v ~ x + z", data, by="site")
    panels = fits.plot().axes
    assert [axes.get_title("left") for axes in panels] == ["y: x", "y: z", "v: x", "v: z"]
    assert [label.get_text() for label in panels[0].get_yticklabels()] == ["east", "north", "west"]
    assert_allclose(
        panels[3].lines[0].get_xdata(), [fits["v", k].params["z"] for _, k in [*fits][:3]]
    )
    assert len(probreg.fit_each("y + v ~ x", data).plot("x").axes) == 1
    monkeypatch.setattr("probreg.report.plots.fits.MOST_NAMED", 5)
    many = probreg.fit_each("v ~ z", data, by="unit")
    [axes] = many.plot("z").axes
    slopes = many.table("z")["estimate"].sort_values()
    assert_allclose(axes.collections[1].get_offsets()[:, 1], slopes)
    assert [text.get_text() for text in axes.texts] == [str(slopes.index[i][0]) for i in (0, -1)]


def test_the_command(run, sample):
    words = ("fit-each", "y + v ~ x", "data.csv", "--by", "g", "--weights", "w", "--focus", "x")
    printed = json.loads(run(*words, "--adjust", "fdr", "--json")[1])
    expected = probreg.fit_each("y + v ~ x", sample, "g", weights="w").table("x", "fdr")
    assert printed[4]["labels"] == {"response": "v", "g": "b", "answer": "x"}
    assert_allclose([row["p_value"] for row in printed], expected["p_value"])
    assert "Separate fits: y + v ~ x" in run(*words)[1]
    assert "--by" in run(*words, "--by", "gg")[2]
    assert run(*words, "--method", "ridge")[0] == 2


def test_the_groups_of_a_survey_are_its_domains(data):
    design = {"weights": "w", "weight_type": "sampling", "strata": "site", "cluster": "unit"}
    fits = probreg.fit_each("y ~ x", data, by="arm", **design)
    for arm in "abc":
        domain = probreg.fit("y ~ x", data, subset=f"arm == '{arm}'", **design)
        assert_frame_equal(fits[arm].table(), domain.table())
        assert (fits.table().loc[arm, "df"] == domain.table()["df"]).all()
