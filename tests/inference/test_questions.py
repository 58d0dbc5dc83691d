"""Means, contrasts and functions of the coefficients: against R, and against plain predictions."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probreg
from probreg import ProbregError, ProbregWarning
from probreg.numerics.simultaneous import LargestT

FORMULA = "y ~ g * h + g * x + I(x**2)"
FITS = {"plain": {}, "weighted": {"weights": "w"}, "robust": {"weights": "w", "cov_type": "HC3"}}


@pytest.fixture(scope="module")
def data(root):
    return pd.read_csv(root / "tests/data/questions.csv")


@pytest.fixture(scope="module")
def of_r(root):
    return json.loads((root / "tests/data/r_questions.json").read_text())


@pytest.fixture(scope="module")
def fit(data):
    return probreg.fit(FORMULA, data)


@pytest.fixture(params=FITS)
def both(request, data, of_r):
    return probreg.fit(FORMULA, data, **FITS[request.param]), of_r[request.param]


def assert_columns(table, expected, rtol=1e-8, atol=0):
    assert_allclose(table[list(expected)], pd.DataFrame(expected), rtol, atol)


def assert_adjusted(table, expected):
    """Allow for multcomp's own random error, which is about 1e-3 of a level in its quantiles."""
    assert_allclose(table["p_value"], expected["p_value"], 0, 3e-4)
    assert_allclose(
        table.upper - table.lower, np.subtract(expected["upper"], expected["lower"]), 4e-3
    )


def test_means_are_those_of_emmeans(both):
    fit, r = both
    assert_columns(fit.means("g", balanced=True), r["balanced"])
    assert_columns(fit.means("g", by="h", balanced=True), r["by_h"])
    assert_columns(fit.means("g", at={"x": [1, 2.5], "h": "q"}, balanced=True), r["at_x"])
    assert_columns(fit.means("x", at={"x": [1, 2.5]}, balanced=True), r["of_x"])
    assert_columns(fit.means("g"), r["averaged"])
    slopes = fit.effects(of="x", at={"g": list("abcd"), "x": 2})
    assert_allclose(slopes.iloc[:, :2], pd.DataFrame(r["slopes"]).iloc[:, :2], 1e-5)


def test_contrasts_are_those_of_emmeans_and_multcomp(both):
    fit, r = both
    assert_columns(fit.contrasts("g", balanced=True, adjust=None), r["unadjusted"])
    assert_columns(fit.contrasts("g", balanced=True, adjust="holm"), r["holm"])
    assert_adjusted(fit.contrasts("g", balanced=True), r["tukey"])
    assert_adjusted(fit.contrasts("g", against="b", balanced=True), r["dunnett"])
    by_h = fit.contrasts("g", against="a", by="h", balanced=True)
    assert_adjusted(by_h.xs("q", level="h"), r["dunnett_in_q"])


def test_functions_are_those_of_the_delta_method(both):
    fit, r = both
    asked = {"peak": "-x / (2*I(x**2))", "growth": "100 * (np.exp(g[T.b] - g[T.c]) - 1)"}
    assert_allclose(fit.estimate(asked).iloc[:, :2], [r["peak"], r["growth"]], 1e-9)


def test_a_mixed_model_has_the_means_and_df_of_emmeans(data, of_r):
    fit = probreg.fit("y ~ g * h + x + (1 | site)", data)
    for table, name in (
        (fit.means("g", balanced=True), "balanced"),
        (fit.contrasts("g", balanced=True, adjust=None), "unadjusted"),
    ):
        assert_columns(table, of_r["mixed"][name], 1e-4, 1e-9)


@pytest.mark.parametrize(("levels", "df"), [(3, 4), (5, 30), (12, 100), (30, np.inf)])
def test_equal_groups_give_the_studentized_range(levels, df):
    first, second = np.triu_indices(levels, 1)
    largest = LargestT.of(np.eye(levels)[:, first] - np.eye(levels)[:, second])
    for t in (2.0, 3.0, 4.5):
        expected = stats.studentized_range.sf(t * np.sqrt(2), levels, df)
        assert largest.p_value(t, df) == pytest.approx(expected, rel=2e-3)
    [critical] = largest.critical(0.05, np.array([df]))
    assert stats.studentized_range.sf(critical * np.sqrt(2), levels, df) == pytest.approx(
        0.05, 2e-3
    )


def test_independent_estimates_give_sidak_far_into_the_tail():
    for t in (1.0, 2.5, 9.0):
        expected = -np.expm1(6 * np.log1p(-2 * stats.norm.sf(t)))
        assert LargestT.of(np.eye(6)).p_value(t, np.inf) == pytest.approx(expected, rel=5e-4)


@pytest.mark.parametrize("options", [{}, {"cov_type": "robust"}])
@pytest.mark.slow
def test_simultaneous_intervals_cover_together(options, monkeypatch):
    monkeypatch.setattr("probreg.numerics.simultaneous.CIRCLES", 2**8)
    monkeypatch.setattr("probreg.numerics.simultaneous.ANGLES", 64)
    random = np.random.default_rng(0)
    g = np.repeat(list("abcd"), [6, 10, 14, 30])
    sd = np.repeat([3, 1, 2, 1], [6, 10, 14, 30]) if options else 1
    together = alone = 0
    for _ in range(400):
        fit = probreg.fit("y ~ g", {"y": random.normal(size=60) * sd, "g": g}, **options)
        table = fit.contrasts("g")
        together += ((table.lower < 0) & (table.upper > 0)).all()
        alone += (table.statistic.abs() < stats.t.ppf(0.975, table.df)).all()
    # The goal for robust intervals is 93%, as elsewhere, within two simulation errors.
    goal = 0.93 if options else 0.95
    assert abs(together / 400 - goal) <= 2 * np.sqrt(goal * (1 - goal) / 400)
    assert alone / 400 < 0.87


def test_answers_repeat_exactly_and_ignore_order_units_and_coding(fit, data, block_rows):
    table = fit.contrasts("g", by="h")
    assert table.equals(fit.contrasts("g", by="h"))
    assert ((table.p_value < 0.05) == (table.lower * table.upper > 0)).all()
    block_rows(41)
    moved = data.sample(frac=1, random_state=1).assign(x=data.x * 1e6 + 1e7)
    other = probreg.fit("y ~ I(center(x)**2) + C(g, Sum) * (h + x)", moved)
    assert_allclose(other.contrasts("g", by="h"), table, 1e-7)


def test_indexes_hold_the_levels_themselves(data):
    fit = probreg.fit("y ~ C(dose) * h + x", data.assign(dose=10 * (data.site % 3)))
    assert fit.means("dose").index.tolist() == [0, 10, 20]
    contrasts = fit.contrasts("dose")
    assert contrasts.index.tolist() == [(10, 0), (20, 0), (20, 10)]
    assert contrasts.index.names == ["level", "against"]
    assert list(contrasts.columns) == list(fit.table().columns)
    assert fit.means("dose", by="h", at={"x": [1, 2]}).index.names == ["dose", "h", "x"]
    assert fit.contrasts("dose", at={"dose": [20, 0]}).index.tolist() == [(0, 20)]


@pytest.mark.parametrize("weighted", [False, True])
def test_a_mean_is_an_average_of_predictions(data, weighted):
    formula = "y ~ bs(x, df=4) * g + I((h == 'q') * log(x)) + h"
    fit = probreg.fit(formula, data, weights="w")

    def averaged(rows, **values):
        return np.average(fit.predict(rows.assign(**values)), weights=rows.w if weighted else None)

    means = fit.means("g", by="h", weighted=weighted)["estimate"]
    assert means["c", "r"] == pytest.approx(averaged(data[data.h == "r"], g="c"))
    means = fit.means("x", at={"x": [1, 2], "g": "b"}, weighted=weighted)["estimate"]
    assert means[2] == pytest.approx(averaged(data, g="b", x=2))
    effect = fit.effects(of="h", at={"x": 2}, weighted=weighted)["estimate"]["h: q - p"]
    assert effect == pytest.approx(averaged(data, h="q", x=2) - averaged(data, h="p", x=2))
    slope = fit.effects(of=["x"], at={"x": [1.5]}, weighted=weighted)["estimate"]["x", 1.5]
    assert slope == pytest.approx(
        (averaged(data, x=1.5001) - averaged(data, x=1.4999)) / 2e-4, 1e-6
    )


@pytest.mark.parametrize("options", [{}, {"by": "h"}, {"balanced": True}, {"weighted": True}])
def test_absorbed_groups_give_the_answers_of_dummies(data, options):
    data = data.assign(wave=np.arange(len(data)) % 4)
    absorbed = probreg.fit("y ~ g * h + x | site + wave", data, weights="w")
    dummies = probreg.fit("y ~ g * h + x + C(site) + C(wave)", data, weights="w")
    assert_allclose(absorbed.means("g", **options), dummies.means("g", **options), 1e-8)
    for cov_type in ("HC1", "HC3", "robust"):
        ours, theirs = (own.with_cov(cov_type).means("g", **options) for own in (absorbed, dummies))
        assert_allclose(ours["std_error"], theirs["std_error"], 1e-8)
        assert (ours["df"] <= theirs["df"]).all()
    ours, theirs = (own.with_cov("robust").contrasts("g", **options) for own in (absorbed, dummies))
    assert_allclose(ours, theirs, 1e-7)


@pytest.mark.parametrize("cov_type", ["robust", "cluster"])
@pytest.mark.parametrize("groups", ["t + g", "g + t:region"])
def test_a_mean_over_clusters_that_are_absorbed_is_a_mean_of_their_means(cov_type, groups):
    random = np.random.default_rng(0)
    g, t = np.indices((12, 6)).reshape(2, -1)
    y = random.normal(size=72) + random.normal(size=12)[g] + t
    data = pd.DataFrame({"y": y, "x": random.normal(size=72), "g": g, "t": t, "region": g // 4})
    fit = probreg.fit(f"y ~ x | {groups}", data, cluster="g", cov_type=cov_type)
    mean = fit.means("x", at={"x": [data.x.mean()]}).iloc[0]
    adjusted = (data.y - fit.params["x"] * data.x).groupby(g).mean()
    assert_allclose(mean[["estimate", "std_error", "df"]], [y.mean(), adjusted.sem(), 11], 0.01)
    drawn = fit.bayes(sampler="exact", seed=1).means("x", at={"x": [data.x.mean()]}).iloc[0]
    assert drawn.upper - drawn.lower == pytest.approx(mean.upper - mean.lower, rel=0.05)


@pytest.mark.parametrize(
    "options",
    [{"cluster": "site"}, {"variance": "~ x"}, {"cov_type": "HAC"}, {"cov_type": "robust"}],
)
def test_a_linear_function_has_the_test_of_its_covariance(data, options):
    fit = probreg.fit("y ~ g + x", data, **options)
    test = fit.test("g[T.c] = g[T.b]")
    for row in (
        fit.estimate("g[T.c] - g[T.b]").iloc[0],
        fit.contrasts("g", adjust=None).loc["c", "b"],
    ):
        assert_allclose([row.statistic**2, row.df], [test.statistic, test.df_denom], 1e-9)


@pytest.mark.parametrize("source", ["parquet", "dask"])
def test_files_and_dask_give_the_same(fit, data, source, tmp_path, monkeypatch):
    monkeypatch.setattr("probreg.data.streams.LOADED_BYTES", 0)
    data.to_parquet(given := tmp_path / "data.parquet")
    if source == "dask":
        given = pytest.importorskip("dask.dataframe").from_pandas(data, npartitions=3)
    other = probreg.fit(FORMULA, given)
    for options in ({"by": "h", "at": {"x": [1, 2]}}, {"balanced": True}):
        assert_allclose(other.contrasts("g", **options), fit.contrasts("g", **options), 1e-8)
    assert other.plot("fit", by="g").axes


def test_an_empty_cell_leaves_nan_with_the_reason(data):
    with pytest.warns(ProbregWarning, match="Aliased"):
        fit = probreg.fit("y ~ g * h", data[(data.g != "b") | (data.h != "r")])
    means = fit.means("g")
    assert means["estimate"].isna().tolist() == [False, True, False, False]
    assert "empty cell" in means.attrs["reasons"]["b"]
    assert fit.means("g", by="h")["estimate"].isna().sum() == 1
    contrasts = fit.contrasts("g")
    assert set(contrasts.attrs["reasons"]) == {("b", "a"), ("c", "b"), ("d", "b")}
    assert_allclose(contrasts.dropna(), fit.contrasts("g", at={"g": list("acd")}))
    table = fit.estimate(["g[T.b]:h[T.r] + 1", "log(-Intercept)", "g[T.b]"])
    assert table["estimate"].isna().tolist() == [True, True, False]
    assert ["aliased" in own for own in table.attrs["reasons"].values()] == [True, False]


@pytest.mark.parametrize("log", ["log", "np.log10"])
def test_effects_on_a_log_are_told_in_percent(log):
    data = {"y": [100, 120, 50, 60, 80, 96.5], "g": list("ababab"), "pair": [0, 0, 1, 1, 2, 2]}
    fit = probreg.fit(f"{log}(y) ~ g + C(pair)", data)
    expected = 100 * ((1.2 * 1.2 * 96.5 / 80) ** (1 / 3) - 1)
    for row in (fit.effects(of="g").iloc[0], fit.contrasts("g").iloc[0]):
        assert row.percent == pytest.approx(expected)
        assert row.percent_lower < 20 < row.percent < row.percent_upper < 22
    assert "percent" not in probreg.fit("log1p(y) ~ g", data).effects()


def test_dates_and_awkward_names(data):
    data = data.assign(day=pd.Timestamp("2024-01-01") + pd.to_timedelta(data.site, "D"))
    fit = probreg.fit("y ~ day + exp + `a b`", data.assign(exp=data.x, **{"a b": data.w}))
    gap = fit.contrasts("day", at={"day": ["2024-01-02", pd.Timestamp("2024-01-12")]})
    assert gap["estimate"].iloc[0] == pytest.approx(10 * fit.params["day"])
    found = fit.estimate("exp(exp) * 1e-1 + a b")["estimate"].iloc[0]
    assert found == pytest.approx(np.exp(fit.params["exp"]) / 10 + fit.params["a b"])


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda fit: fit.means("x"), "say at which values"),
        (lambda fit: fit.means("gg"), "Did you mean 'g'"),
        (lambda fit: fit.means("g", by="g"), "second variable"),
        (lambda fit: fit.means("g", at={"h": "z"}), "no level 'z'"),
        (lambda fit: fit.means("g", at={"x": "high"}), "needs numbers"),
        (lambda fit: fit.means("g", at={"x": []}), "distinct values"),
        (lambda fit: fit.means("g", at={"w": 1}), "not a variable"),
        (lambda fit: fit.means("g", at=[1]), "dict"),
        (lambda fit: fit.means("g", by="h", at={"h": "p"}), "both"),
        (lambda fit: fit.means("g", at={"x": range(2000)}), "combinations"),
        (lambda fit: fit.means("g", weighted=True), "has none"),
        (lambda fit: fit.contrasts("g", against="e"), "no level 'e'"),
        (lambda fit: fit.contrasts("g", adjust="tukey"), "simultaneous"),
        (lambda fit: fit.contrasts("x", at={"x": [1]}), "two values"),
        (lambda fit: fit.effects(of="y"), "not a variable"),
        (lambda fit: fit.estimate("x = 1"), "test"),
        (lambda fit: fit.estimate("g[T.e]"), "not a coefficient"),
        (lambda fit: fit.estimate("center(x)"), "smooth"),
        (lambda fit: fit.estimate("__import__('os')"), "not a coefficient"),
        (lambda fit: fit.estimate("x^2"), r"\*\*"),
        (lambda fit: fit.estimate(3), "expression"),
        (lambda fit: fit.plot("qq", of="x"), "belong"),
        (lambda fit: fit.plot("means", of="x"), "factor"),
    ],
)
def test_a_question_that_has_no_answer_says_why(fit, ask, message):
    with pytest.raises(ProbregError, match=message):
        ask(fit)


def test_values_outside_a_transform_and_groupings_are_refused(data):
    fit = probreg.fit("y ~ log(x) + g + (1 | site)", data)
    for ask in (fit.effects, lambda at: fit.means("x", at=at), lambda at: fit.means("g", at=at)):
        with pytest.raises(ProbregError, match=r"log\(x\) is undefined at the values"):
            ask(at={"x": [-1]})
    with pytest.raises(ProbregError, match="group_effects"):
        fit.means("site")
    with pytest.raises(ProbregError, match="random effects at zero"):
        fit.effects(by="site")
