"""The MM estimate: against robustbase, under changes that must not matter, and as a `Fit`."""

import json
import pickle
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import probreg
from probreg import ProbregError
from probreg.estimators.resistant.search import exact_fits

R = json.loads((Path(__file__).parent.parent / "data/r_resistant.json").read_text())
DATA = pd.DataFrame(R["data"])
FORMULA = "wild ~ g + x + z"
WEIGHTINGS = {
    "none": {},
    "relative": {"weights": "w"},
    "frequency": {"weights": "f", "weight_type": "frequency"},
}
TYPICAL = "typical row"


def resistant(formula=FORMULA, data=DATA, **options):
    return probreg.fit(formula, data, resistant=True, **options)


def flat(shown):
    return " ".join(str(shown).split())


def planted(seed, rows, slopes, levels=0, share=0.2):
    """Give rows whose slopes are 1, but for a share that lies far out in x0 and far below."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(slopes, rows))
    y = x.sum(axis=0) + random.normal(size=rows)
    wild = random.permutation(rows)[: int(share * rows)]
    x[0, wild] += 8
    y[wild] -= 25
    data = pd.DataFrame({f"x{j}": column for j, column in enumerate(x)})
    if levels:
        data["g"] = [f"level {row % levels}" for row in range(rows)]
        y += 5 * random.normal(size=levels)[np.arange(rows) % levels]
    return "y ~ " + " + ".join(data), data.assign(y=y), wild


@pytest.mark.parametrize("name", R["fits"])
def test_it_is_lmrob(name):
    r = R["fits"][name]
    fit = resistant(r["formula"], **WEIGHTINGS[r["weighting"]])
    weights = fit.row_weights.repeat(DATA.f if r["weighting"] == "frequency" else 1)
    assert_allclose(fit.sigma, r["scale"], rtol=1e-8)
    assert_allclose(fit.params, r["params"], rtol=1e-7)
    assert_allclose(fit.cov_params(), r["cov"], rtol=1e-6)
    assert_allclose(weights, r["row_weights"], atol=1e-7)
    if r["weighting"] != "relative":  # lmrob's R² leaves those weights out
        assert_allclose([fit.rsquared, fit.rsquared_adj], [r["rsquared"], r["rsquared_adj"]], 1e-6)
    assert_allclose(fit.with_cov("HC0").bse, r["hc0"], rtol=1e-6)
    assert_allclose(fit.with_cov("cluster", "firm").bse, r["cluster"], rtol=1e-6)
    assert_allclose(fit.with_cov("HAC", lags=3).bse, r["hac"], rtol=1e-6)


def test_a_mean_alone_has_the_least_scale_on_a_fine_grid():
    y = DATA.skewed.to_numpy()

    def scale(centre):
        def excess(s):
            return (1 - np.maximum(1 - ((y - centre) / s / 1.54764) ** 2, 0) ** 3).sum() - 89 / 2

        return optimize.brentq(excess, 0.01, 100)

    least = min(map(scale, np.linspace(-6, 6, 400)))
    assert least * (1 - 1e-4) < resistant("skewed ~ 1").sigma <= least


@pytest.mark.filterwarnings("ignore:Leverage is 1")
@pytest.mark.parametrize(("rows", "levels"), [(50, 25), (5_000, 3)])
def test_units_origin_order_and_the_weights_scale_change_nothing(rows, levels):
    """Levels of two rows make many minima of one scale, among which rounding must not choose."""
    formula, data, _ = planted(0, rows, 2, levels, share=0.1)
    data["w"] = 1.0 if levels > 3 else 1 + np.arange(rows) % 3
    moved = data.assign(x0=1e6 - 1e3 * data.x0, y=7 + data.y / 1e4, w=data.w * 9)
    first = resistant(formula, data, weights="w")
    second = resistant(formula, moved.sample(frac=1, random_state=0), weights="w")
    assert_allclose(second.row_weights.sort_index(), first.row_weights, atol=1e-6)
    assert_allclose(second.sigma, first.sigma * 3 / 1e4, rtol=1e-8)
    assert_allclose(second.table().loc["x0", "p_value"], first.table().loc["x0", "p_value"], 1e-5)
    assert resistant(formula, data, weights="w").params.equals(first.params)


@pytest.mark.parametrize(
    "design", [(40, 1), (100, 4, 0, 0.4), (400, 25, 0, 0.3), (480, 2, 40), (6_000, 2, 12)]
)
def test_it_finds_the_majority_at_high_leverage_and_beside_dummies(design):
    formula, data, wild = planted(1, *design)
    fit = resistant(formula, data)
    assert np.flatnonzero(fit.row_weights == 0).tolist() == sorted(wild)


def test_each_level_follows_its_own_majority():
    formula, data, wild = planted(0, 480, 2, 40, share=0.3)
    is_wild = pd.Series(data.index.isin(wild))
    share = is_wild.groupby(data.g).transform("mean")
    is_rejected = resistant(formula, data).row_weights == 0
    assert (is_rejected == (is_wild != (share > 0.5)))[share != 0.5].all()


@pytest.mark.parametrize("column", ["clean", "x"])
def test_how_wild_a_value_is_makes_no_difference(column):
    def with_code(code):
        return resistant(
            "clean ~ g + x + z", DATA.assign(**{column: DATA[column].mask(DATA.firm == 1, code)})
        )

    assert_allclose(with_code(1e30).table(), with_code(1e3).table(), rtol=1e-7)


def test_subsamples_are_nonsingular_even_with_a_level_of_one_row():
    random = np.random.default_rng(0)
    x = np.vstack([np.ones(200), random.normal(size=200), np.eye(200)[:3]])
    y = random.normal(size=200)
    is_exact = np.abs(y - exact_fits(x, y, 50, random) @ x) < 1e-9
    assert (is_exact.sum(axis=1) == 5).all()
    assert is_exact[:, :3].all()


def test_the_df_are_those_of_the_mean_leverage():
    """In a mean alone, each row's leverage is its share of the weights."""
    fit = resistant("wild ~ 1")
    shares = fit.row_weights / fit.row_weights.sum()
    assert_allclose(fit.table()["df"], 1 / (shares @ shares) / (0.6 + 3 / 3))


def test_all_its_covariances_agree_with_theory_under_normal_errors():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(2, 20_000))
    fit = resistant(
        "y ~ x", {"x": x, "y": y + 50 * (np.arange(20_000) % 5 == 0), "g": np.arange(20_000) // 4}
    )
    for options in ("robust",), ("classical",), ("HC3",), ("HAC",), ("robust", "g"):
        assert_allclose(fit.with_cov(*options).bse, 16_000**-0.5, rtol=0.04)


def test_a_level_of_one_row_has_that_rows_error():
    with pytest.warns(probreg.ProbregWarning, match=r"Leverage is 1 in 1 row \(3\)"):
        fit = resistant("clean ~ g + x + z + lone", DATA.assign(lone=DATA.index == 3))
    assert fit.sigma < fit.bse.filter(like="lone").item() < 1.1 * fit.sigma


def test_known_weights_give_the_same_line_and_their_own_scale_to_new_rows():
    relative, known = (resistant(weights="w", weight_type=kind) for kind in ("relative", "known"))
    assert_allclose(known.table(), relative.table())
    of_mean, of_row = (known.predict(DATA, kind)["std_error"] for kind in ("mean", "observation"))
    assert_allclose(of_row**2 - of_mean**2, 1 / DATA.w)
    assert "Heterogeneity" not in str(known)


def test_files_dask_blocks_and_pickles_give_the_same(tmp_path, block_rows):
    expected = resistant()
    assert str(pickle.loads(pickle.dumps(expected))) == str(expected)
    DATA.to_csv(tmp_path / "data.csv", index=False)
    block_rows(16)
    for data in tmp_path / "data.csv", dd.from_pandas(DATA, npartitions=3):
        fit = resistant(data=data)
        assert_allclose(fit.table(), expected.table(), rtol=1e-8)
        assert fit.diagnose().advice == expected.diagnose().advice


def test_aliased_columns_and_missing_values_are_dropped():
    data = DATA.assign(twice=2 * DATA.x, wild=DATA.wild.mask(DATA.index < 2))
    with pytest.warns(probreg.ProbregWarning, match="Aliased"):
        fit = resistant(f"{FORMULA} + twice", data)
    assert_allclose(fit.table().drop("twice"), resistant(data=DATA[2:]).table())
    assert fit.row_weights.index.equals(DATA.index[2:])
    assert f"on the {(fit.row_weights > 0).sum()} rows" in flat(fit)


def test_the_summary_names_the_rows_that_count_for_nothing():
    fit = resistant(data=DATA.rename(index="row{}".format))
    rejected = fit.row_weights.index[fit.row_weights == 0]
    labels = ", ".join(map(repr, rejected))
    assert f"{len(rejected)} of the 90 rows lie so far" in flat(fit)
    assert f"count for nothing: {labels}." in flat(fit)
    assert "No row lies so far" in flat(resistant("clean ~ g + x + z"))
    assert "the furthest are" in flat(resistant(*planted(0, 200, 1)[:2]))


@pytest.mark.usefixtures("no_drawing")
def test_whatever_shows_it_says_what_it_estimates(tmp_path):
    fit = resistant()
    for table in (
        fit.means("g"),
        fit.effects(),
        fit.contrasts("g"),
        fit.estimate("x"),
        fit.predict(DATA),
    ):
        assert TYPICAL in table.attrs["note"]
    fit.report(tmp_path / "report.html", bayes=False)
    page = (tmp_path / "report.html").read_text("utf-8")
    for shown in fit, probreg.compare(fit, fit).to_latex(), page:
        assert TYPICAL in flat(shown)
    assert "On average" not in page
    assert TYPICAL not in flat(fit.refit(resistant=False))


def test_the_command_line(run):
    words = ("y ~ x", "data.csv", "--resistant")
    assert TYPICAL in json.loads(run("fit", *words, "--json")[1])["note"]
    assert TYPICAL in flat(run("effects", *words)[2])


def test_the_original_scale_is_a_typical_row_and_is_not_smeared():
    fit = resistant("log(v) ~ g + x + z", DATA.assign(v=np.exp(DATA.wild)))
    ends = ["mean", "lower", "upper"]
    original = fit.predict(DATA, "mean", scale="original")
    assert_allclose(original[ends], np.exp(fit.predict(DATA, "mean")[ends]))


def test_its_measures_of_fit_are_over_all_rows():
    fit = resistant()
    assert_allclose(fit.rmse, np.sqrt(np.mean(fit.resid**2)))
    assert_allclose(fit.rsquared_unweighted, 1 - fit.rmse**2 / DATA.wild.var(ddof=0))


def test_a_comparison_has_the_wald_test():
    large = resistant()
    [test] = probreg.compare(resistant("wild ~ x + I(2 * z)"), large).tests
    assert_allclose(test.statistic, large.test("g").statistic)
    [test] = probreg.compare(probreg.fit("wild ~ x", DATA), large).tests
    assert "only one" in test.reason


def test_the_checks_are_of_the_rows_that_count_and_their_fixes_work():
    data = DATA.assign(wild=DATA.wild + DATA.x**2)
    fit = resistant(data=data)
    checks = fit.diagnose()
    counted = probreg.fit(FORMULA, data[fit.row_weights > 0], cov_type="robust").diagnose()
    assert_allclose(checks.table["statistic"], counted.table["statistic"])
    assert f"least squares on the {(fit.row_weights > 0).sum()} rows" in checks.advice[-1]
    assert checks.findings["kind"][0] == "curve"
    assert fit.refit(**checks.findings["fix"][0]).sigma < fit.sigma


def test_a_changing_variance_is_found_but_gets_no_fix_that_would_be_refused():
    random = np.random.default_rng(0)
    x = random.uniform(1, 4, 300)
    findings = resistant("y ~ x", {"x": x, "y": x * random.normal(size=300)}).diagnose().findings
    assert findings.set_index("kind")["fix"]["variance"] is None


def test_a_wild_row_has_a_large_residual_and_no_influence():
    fit = resistant()
    wild = fit.influence()[fit.row_weights == 0]
    assert_allclose(wild["studentized"], fit.resid[wild.index] / fit.sigma)
    assert not wild[["leverage", "cooks_distance", "dffits"]].any(axis=None)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("I(1 * (firm > 7)) ~ x", {}, "48 of 90 rows have .* = 1, so the resistant scale is zero"),
        ("I(0 * x) ~ x", {}, "90 of 90 rows have"),
        ("I(x * (firm > 10)) ~ z", {}, "60 of 90 rows have"),
        ("I(x + z * (firm > 10)) ~ x", {}, "60 of 90 rows lie exactly on one fit"),
        ("I(3 * x) ~ x", {}, "90 of 90 rows lie exactly"),
        ("wild ~ x | firm", {}, r"Write them as dummies, as in 'y ~ x \+ C\(firm\)'"),
        ("wild ~ x + (1 | firm)", {}, 'allow for the groups with cluster="firm"'),
        ("wild ~ x", {"correlation": "ar1", "time": "z"}, "HAC"),
        (
            "wild ~ x + z",
            {"subset": "firm == 1 and x > 0"},
            "coefficients as rows",
        ),
    ],
)
def test_what_cannot_work_is_refused(formula, options, message):
    with pytest.raises(ProbregError, match=message):
        resistant(formula, **options)


def test_the_limit_is_stated(monkeypatch):
    monkeypatch.setattr("probreg.estimators.resistant.fitting.MOST_CELLS", 400)
    with pytest.raises(
        ProbregError, match=r"400 cells\. This has 90 rows of 5 columns. Fit a sample"
    ):
        resistant()


def test_the_posterior_is_the_student_t_one():
    """Against a grid, for a centre alone, with ν and σ integrated out."""
    y = np.r_[stats.norm.ppf(np.arange(1, 19) / 19), 60 + 10 * np.arange(6)]
    fit = resistant("y ~ 1", {"y": y})
    posterior = fit.bayes(priors=probreg.priors.Flat(), sigma_prior=probreg.priors.Flat(), seed=1)
    centre, sigma, nu = np.meshgrid(
        np.linspace(-2, 2, 41), np.geomspace(0.05, 6, 40), np.geomspace(0.1, 4, 30), sparse=True
    )
    log = sum(stats.t.logpdf(value, nu, centre, sigma) for value in y)
    density = np.exp(log) * sigma * nu * stats.gamma.pdf(nu, 2, scale=10)
    means = [(density * values).sum() / density.sum() for values in (centre, sigma, nu)]
    table = pd.concat([posterior.table(), posterior.error_table()])
    assert (
        abs(table["estimate"] - means) < 4 * table["std_error"] / table["ess_bulk"] ** 0.5
    ).all()
    assert "Converged" in str(posterior)
    assert TYPICAL in flat(posterior)


def test_the_posterior_stays_with_the_majority_at_high_leverage():
    """A plain Student-t posterior would follow these wild rows."""
    random = np.random.default_rng(0)
    x = np.r_[random.normal(size=45), np.full(5, 15.0)]
    y = np.r_[2 * x[:45], np.zeros(5)] + random.normal(size=50)
    fit = resistant("y ~ x", {"x": x, "y": y})
    posterior = fit.bayes(seed=1)
    assert abs(posterior.table().loc["x", "estimate"] - fit.params["x"]) < fit.bse["x"]
    assert "Converged" in str(posterior)
    assert "rows (5 here)" in flat(posterior)


def test_the_sampler_starts_at_the_fit_and_says_if_it_has_left():
    def centre(gap):
        y = stats.norm.ppf(np.arange(1, 101) / 101) + gap * (np.arange(100) % 5 < 2)
        return resistant("y ~ 1", {"y": y}).bayes(seed=1, draws=100, chains=1).table()["estimate"]

    with pytest.warns(probreg.ProbregWarning, match="NOT CONVERGED"):  # as one chain cannot show
        assert abs(centre(60)["Intercept"]) < 0.5
    with pytest.warns(probreg.ProbregWarning) as warned:
        centre(11)
    assert "has left the resistant fit" in str(warned[0].message)


def test_no_normal_likelihood_stands_in(monkeypatch, tmp_path, no_drawing):
    fit = resistant("wild ~ x")
    with pytest.raises(ProbregError, match=r"refit\(resistant=False\)"):
        fit.bayes(likelihood="normal")
    assert "nu" in fit.pymc_model().named_vars
    monkeypatch.setattr("probreg.bayes.model.settings.ROWWISE_ROWS", 50)
    fit.report(tmp_path / "report.html")
    assert "or use the fit" in (tmp_path / "report.html").read_text("utf-8")


def test_the_interval_of_the_scale_allows_for_its_low_efficiency():
    random = np.random.default_rng(0)
    samples = (pd.DataFrame({"y": random.normal(size=60)}) for _ in range(150))
    limits = pd.DataFrame([resistant("y ~ 1", rows).error_table().loc["sigma"] for rows in samples])
    assert 0.91 < ((limits["lower"] < 1) & (limits["upper"] > 1)).mean() < 0.995
