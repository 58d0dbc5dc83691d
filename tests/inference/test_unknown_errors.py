"""What the clusters cannot estimate gets a reason, and never a p-value."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg
from probreg import ProbregError, ProbregWarning
from probreg.inference.covariances import cr2, heteroskedastic, leverage

REASON = "rests on one cluster"
UNKNOWN = ["std_error", "statistic", "df", "p_value", "lower", "upper"]
# Each design's formula, and its term, coefficient and effect that have no error
DESIGNS = {
    "one treated": ("y ~ x + treated", "treated", "treated", "treated"),
    "one treated later": ("y ~ x + late + after", "after", "after", "after"),
    "nested dummies": ("y ~ x + name", "name", "name[T.f01]", "name: f01 - f00"),
}


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    firm = np.repeat(np.arange(30), 12)
    year = np.tile(np.arange(12), 30)
    x, noise = random.normal(size=(2, 360))
    columns = {
        "x": x,
        "y": x + noise + random.normal(size=30)[firm],
        "firm": firm,
        "name": [f"f{number:02}" for number in firm],
        "year": year,
        "late": 1.0 * (year > 5),
        "treated": 1.0 * (firm == 1),
        "after": 1.0 * (firm == 1) * (year > 5),
    }
    return pd.DataFrame(columns)


def warned_fit(formula, data, **options):
    with pytest.warns(ProbregWarning, match=REASON):
        return probreg.fit(formula, data, **{"cluster": "firm"} | options)


def only_x_is_known(table, unknown):
    assert table.loc[unknown, table.columns.intersection(UNKNOWN).drop("df")].isna().all()
    assert re.search(f"{REASON}|clusters allow", table.attrs["reasons"][unknown])
    assert table.loc["x"].notna().all()
    assert "x" not in table.attrs["reasons"]


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("path", ["plain", "wide", "two-way", "variance", "saved"])
def test_no_question_gets_a_p_value(data, design, path, monkeypatch, tmp_path):
    formula, term, coefficient, effect = DESIGNS[design]
    if path == "wide":
        monkeypatch.setattr(leverage, "WIDE", 0)
    options = {"two-way": {"cluster": ["year", "firm"]}, "variance": {"variance": "~ x"}}
    fit = warned_fit(formula, data, **options.get(path, {}))
    if path == "saved":
        fit.save(tmp_path / "model")
        fit = probreg.load(tmp_path / "model")
    else:
        only_x_is_known(fit.effects(), effect)
    only_x_is_known(fit.table(), coefficient)
    assert np.isfinite(fit.params[coefficient])
    assert np.isnan([fit.pvalues[coefficient], fit.tvalues[coefficient], fit.f_pvalue]).all()
    assert fit.conf_int().loc[coefficient].isna().all()
    assert fit.cov_params()[coefficient].isna().all()
    for kind in (2, 3):
        only_x_is_known(fit.anova(kind), term)
    assert np.isnan(fit.anova(1).loc[term, "p_value"])
    for hypothesis in (f"{coefficient} = 1", f"{coefficient} = x", f"x = 0, {coefficient} = 0"):
        with pytest.raises(ProbregError, match=REASON):
            fit.test(hypothesis)
    assert_allclose(fit.test("x").p_value, fit.pvalues["x"])


@pytest.mark.usefixtures("no_drawing")
@pytest.mark.parametrize("design", DESIGNS)
def test_nor_does_a_comparison_summary_or_report(data, design, tmp_path):
    formula, _, coefficient, _ = DESIGNS[design]
    fit = warned_fit(formula, data)
    [test] = probreg.compare(probreg.fit("y ~ x", data), fit).tests
    assert np.isnan(test.p_value)
    assert REASON in test.reason

    fit.report(tmp_path / "report.html", bayes=False)
    page = html.unescape((tmp_path / "report.html").read_text(encoding="utf-8"))
    page = re.sub(r"<[^>]*>", " ", page.replace("\n", " ").replace("<tr", "\n<tr"))
    page = page.split("The model and its coefficients")[1].replace("name: f01", coefficient)
    assert REASON in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert REASON in " ".join(repr(fit).split())
    for text in (repr(fit), page):
        rows = [line.split() for line in text.splitlines()]
        row = next(cells for cells in rows if cells[:1] == [coefficient])
        assert sum(bool(re.search(r"\d", cell)) for cell in row[1:7]) == 1  # the estimate


def test_a_mean_within_the_treated_cluster_has_no_interval(data):
    fit = warned_fit("y ~ x + treated", data)
    new = {"x": [0, 0], "treated": [0, 1]}
    with pytest.warns(ProbregWarning, match=REASON):
        table = fit.predict(new, "mean")
    assert table["upper"].isna().tolist() == [False, True]
    assert list(table.attrs["reasons"]) == [1]
    assert np.isfinite(fit.predict(new, "observation")["upper"]).all()


def test_one_large_treated_cluster(data):
    data = data.assign(firm=data.firm.clip(upper=14), treated=1.0 * (data.firm >= 14))
    only_x_is_known(warned_fit("y ~ x + treated", data).table(), "treated")


def test_one_treated_cluster_among_light_ones(monkeypatch):
    x, y = np.random.default_rng(0).normal(size=(2, 2000))
    firm = np.arange(2000) // 5
    data = {"x": x, "y": y, "firm": firm, "treated": 1.0 * (firm == 7)}
    expected = warned_fit("y ~ x + treated", data)
    monkeypatch.setattr(cr2, "DECOMPOSED_CELLS", 0)
    fit = warned_fit("y ~ x + treated", data)
    only_x_is_known(fit.table(), "treated")
    assert_allclose(fit.bse, expected.bse, 1e-9)


def test_two_treated_clusters_have_an_error_on_few_df(data):
    fit = probreg.fit("y ~ x + treated", data.assign(treated=1.0 * (data.firm < 2)), cluster="firm")
    assert 1 < fit.table().loc["treated", "df"] < 1.5


@pytest.mark.parametrize("are_held", [True, False])
def test_two_large_levels_beside_a_tiny_baseline_have_their_own_df(are_held, monkeypatch):
    if not are_held:
        monkeypatch.setattr(heteroskedastic, "STORED_ROWS", 0)
    y = np.random.default_rng(0).normal(size=402)
    data = {"g": np.repeat(list("abc"), [2, 200, 200]), "y": y}
    fit = probreg.fit("y ~ g", data, cov_type="robust")
    assert (fit.table()["df"] < 1.1).all()
    test = fit.test("g[T.b] = g[T.c]")
    assert_allclose(test.df_denom, 398)
    b, c = y[2:].reshape(2, 200)
    welch = (b.mean() - c.mean()) ** 2 / (b.var(ddof=1) + c.var(ddof=1)) * 200
    assert_allclose(test.statistic, welch)


def test_a_level_with_no_spread_is_not_blamed_on_clusters(sample):
    fit = probreg.fit(
        "y ~ 0 + g", sample.assign(y=sample.y.where(sample.g > "a", 3)), cov_type="HC1"
    )
    assert "fitted exactly" in fit.anova().attrs["reasons"]["g"]


def test_a_joint_test_with_no_denominator_df_left():
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(200, 6)), columns=list("abcdey"))
    data["firm"] = np.arange(200).clip(185) // 2  # one large firm, and seven small ones
    fit = probreg.fit("y ~ a + b + c + d + e", data, cluster="firm")
    assert fit.table().notna().all(axis=None)
    assert np.isnan([fit.fvalue, fit.f_pvalue]).all()
    assert "no denominator df" in fit.overall_test.reason
    assert "no denominator df" in " ".join(repr(fit).split())
    with pytest.raises(ProbregError, match="no denominator df"):
        fit.test("a, b, c, d, e")


def test_a_level_with_one_response_gets_no_interval_of_no_width():
    data = {"g": ["a"] * 4 + ["b"] * 4, "y": [0, 0, 0, 0, 1, 0, 1, 1]}
    with pytest.warns(probreg.ProbregWarning, match="'Intercept'"):
        table = probreg.fit("y ~ g", data, cov_type="robust").table()
    assert table.loc["Intercept", ["std_error", "lower", "upper"]].isna().all()
    assert "zero" in table.attrs["reasons"]["Intercept"]
    assert table.loc["g[T.b]", "std_error"] == pytest.approx(0.25)


@pytest.mark.parametrize("treated", [0, 1, None])
def test_halves_of_the_clusters_find_the_same_blind_ones(treated):
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(900, 61))).add_prefix("x")
    data["firm"] = np.arange(900) % 9
    data["x1"] *= 1.0 if treated is None else data.firm == treated
    options = {"cluster": "firm", "cov_type": "cluster"}
    if treated is None:
        assert probreg.fit("x0 ~ .", data, **options)._state.covariance.blind is None
    else:
        with pytest.warns(ProbregWarning, match="'x1'"):
            fit = probreg.fit("x0 ~ .", data, **options)
        assert_allclose(np.trace(fit._state.covariance.blind), 1)
