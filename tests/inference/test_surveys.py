"""Surveys: against R's survey, which data/generate_survey.R runs, and by their invariances."""

import json
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probreg
from probreg import ProbregError, ProbregWarning

FOLDER = Path(__file__).parent.parent / "data"
R = json.loads((FOLDER / "r_survey.json").read_text())
DATA = pd.read_csv(FOLDER / "survey.csv")
WEIGHTS = {"weights": "w", "weight_type": "sampling"}
DESIGN = WEIGHTS | {"strata": "stratum", "cluster": "psu"}
DESIGNS = pytest.mark.parametrize("cluster", ["psu", None])
pytestmark = pytest.mark.filterwarnings("ignore:Few units carry")


def survey(formula="y ~ x * g", data=DATA, **changes):
    return probreg.fit(formula, data, **DESIGN | changes)


def assert_agrees(table, expected):
    assert_allclose(table["estimate"], expected["estimate"], rtol=1e-9)
    assert_allclose(table["std_error"], expected["std_error"], rtol=1e-9)


@pytest.mark.parametrize("case", R["fits"], ids=lambda case: " ".join(case["arguments"].values()))
def test_coefficients_and_covariance_are_svyglms(case):
    arguments = case["arguments"]
    weight_type = "sampling" if "weights" in arguments else "relative"
    fit = probreg.fit(data=DATA, weight_type=weight_type, **arguments)
    renamed = {"(Intercept)": "Intercept", "gq": "g[T.q]", "gr": "g[T.r]"}
    names = [renamed.get(name, name) for name in case["coef"]]
    assert_allclose(fit.params[names], list(case["coef"].values()), rtol=1e-10)
    assert_allclose(fit.cov_params().loc[names, names], case["covariance"], rtol=1e-8)


def test_means_and_effects_are_the_populations():
    fit = survey()
    assert_agrees(survey("y ~ 1").table(), R["mean"])
    assert_agrees(survey("y ~ g").means("g"), R["by"])
    assert_agrees(fit.means("g"), R["margins"])
    assert "leave out the error of that mix" in fit.means("g").attrs["note"]
    assert_agrees(fit.effects(), R["effects"])
    pd.testing.assert_frame_equal(fit.contrasts("g"), fit.contrasts("g", weighted=True))


def test_the_samples_average_can_still_be_had():
    fit = survey("y ~ x + g")
    expected = fit.predict(DATA.assign(g="p")).mean()
    assert fit.means("g", weighted=False).estimate["p"] == pytest.approx(expected)
    assert fit.means("g").estimate["p"] < expected - 0.1


def test_the_df_are_units_less_strata_of_the_whole_design():
    assert set(survey().table().df) == {R["df"]}
    assert set(survey(subset="psu != 2 and stratum != 'a'").table().df) == {R["df"]}
    assert set(survey(cluster=None).table().df) == {len(DATA) - 7}


def test_joint_tests_are_korn_and_graubards():
    fit, df = survey(), R["df"]
    statistic = R["wald"] * (df - 1) / df
    test = fit.test("x:g[T.q] = 0, x:g[T.r] = 0")
    assert test.statistic == pytest.approx(statistic)
    assert test.p_value == pytest.approx(stats.f.sf(statistic, 2, df - 1))
    assert fit.anova().p_value["x:g"] == pytest.approx(test.p_value)
    assert probreg.compare(survey("y ~ x + g"), fit).tests[0].p_value == pytest.approx(test.p_value)


def test_a_domains_joint_test_counts_only_the_df_that_its_units_give():
    condition = "stratum in ['e', 'g']"
    domain, alone = survey(subset=condition), survey(data=DATA.query(condition))
    assert domain.test("g").p_value == pytest.approx(alone.test("g").p_value)
    assert domain.test("x = 0").p_value == pytest.approx(domain.pvalues["x"])


@DESIGNS
def test_absorbed_effects_are_dummies(cluster):
    absorbed = survey("y ~ x + stratum | g", cluster=cluster)
    dummies = survey("y ~ x + stratum + g", cluster=cluster)
    assert_agrees(absorbed.table(), dummies.table().loc[absorbed.params.index])
    assert_agrees(absorbed.means("stratum"), dummies.means("stratum"))


@DESIGNS
def test_sparse_dummies_give_the_same_errors(cluster):
    data = DATA.assign(level=np.arange(len(DATA)) % 60)
    sparse = survey("y ~ x + C(level)", data, cluster=cluster)
    assert sparse._estimate.recipe.sparse
    assert sparse.bse["x"] == pytest.approx(survey("y ~ x | level", data, cluster=cluster).bse["x"])


@DESIGNS
def test_nothing_depends_on_the_weights_scale_the_order_or_the_blocks(cluster, block_rows):
    def answers(data):
        fit = survey("log(y) ~ x * g", data, cluster=cluster, subset="x > 1")
        new = fit.predict(DATA.head(), "observation", shape="empirical").iloc[:, :4]
        means = fit.predict(DATA.head(), "mean", scale="original").iloc[:, :4]
        return [fit.table(), fit.means("g"), new, means, fit.evaluate(), fit.sigma]

    expected = answers(DATA)
    block_rows(17)
    changed = answers(DATA.sample(frac=1, random_state=1).assign(w=lambda data: data.w / 1e7))
    for given, wanted in zip(changed, expected, strict=True):
        assert_allclose(given, wanted, rtol=1e-7)


@DESIGNS
def test_files_dask_and_arrays_give_the_same(cluster, tmp_path):
    dd = pytest.importorskip("dask.dataframe")
    options = {"cluster": cluster, "subset": "psu != 2"}
    expected = survey(**options).table()
    for number, part in DATA.groupby(DATA.index % 3):
        part.to_csv(tmp_path / f"{number}.csv", index=False)
    assert_agrees(survey(data=str(tmp_path / "*.csv"), **options).table(), expected)
    assert_agrees(survey(data=dd.from_pandas(DATA, 4), **options).table(), expected)
    arrays = {"weights": DATA.w, "strata": DATA.stratum, "cluster": cluster and DATA.psu}
    assert_agrees(survey(**options | arrays).refit().table(), expected)


def test_a_row_with_no_weight_stays_in_the_design_and_one_with_no_place_leaves_it():
    is_gap = DATA.some_zero == 0
    gaps = survey(data=DATA.assign(w=DATA.w.mask(is_gap)))
    assert_agrees(gaps.table(), survey(weights="some_zero").table())
    unplaced = survey(data=DATA.assign(psu=DATA.psu.mask(is_gap)))
    assert_agrees(unplaced.table(), survey(data=DATA[~is_gap]).table())
    assert unplaced.table().df.iloc[0] == gaps.table().df.iloc[0] - 1
    assert f"psu missing in {is_gap.sum()}" in str(unplaced)


def test_a_stratum_of_one_unit_is_named_unless_it_is_not_in_use():
    data = DATA.query("stratum != 'b' or psu == 1")
    with pytest.raises(ProbregError, match=r"stratum 'b' of 'stratum' has only one unit.*Merge"):
        survey(data=data)
    outside = survey(data=data, subset="stratum != 'b'")
    assert_agrees(outside.table(), survey(subset="stratum != 'b'").table())
    with pytest.raises(ProbregError, match="This survey has one unit"):
        survey(data=DATA.query("psu == 1"), strata=None)
    with pytest.raises(ProbregError, match=r"The stratum 0 of 'first' has only one row"):
        survey(data=DATA.assign(first=np.sign(DATA.index)), strata="first", cluster=None)


@DESIGNS
def test_an_estimate_that_rests_on_one_unit_has_no_error(cluster):
    is_lone = DATA.eval("stratum == 'c' and psu == 1") if cluster else DATA.index == DATA.w.idxmin()
    with pytest.warns(ProbregWarning, match="no standard error for 'lone', as it rests on one"):
        fit = survey("y ~ x + lone", DATA.assign(lone=1.0 * is_lone), cluster=cluster)
    assert list(fit.bse.isna()) == [False, False, True]


def test_a_small_domain_is_said_to_have_few_df():
    data = pd.DataFrame({"y": np.sin(np.arange(400)), "place": np.arange(400), "w": 1})
    assert "Few units" not in str(probreg.fit("y ~ 1", data, **WEIGHTS))
    with pytest.warns(ProbregWarning, match="as few as 6 effective df, where the design has 399"):
        probreg.fit("y ~ 1", data, subset="place < 6", **WEIGHTS)


def test_sigma_and_a_new_rows_interval_are_the_populations():
    fit = survey()
    assert fit.sigma**2 == pytest.approx(
        np.average(fit.resid**2, weights=DATA.w) * fit.nobs / fit.df_resid
    )
    new = pd.DataFrame({"x": 2, "g": "p", "w": [1, 1e6]})
    observed = fit.predict(new, "observation")
    of_mean = fit.predict(new, "mean").std_error
    assert_allclose(observed.std_error, np.hypot(of_mean, fit.sigma))
    pd.testing.assert_frame_equal(fit.predict(new[["x", "g"]], "observation"), observed)
    assert np.isnan([fit.llf, fit.aic, fit.error_table().lower["sigma"]]).all()


@DESIGNS
def test_evaluation_leaves_out_whole_units_and_weighs_their_errors(cluster):
    data = DATA.query("stratum < 'c'")
    units = data.stratum + data.psu.astype(str) if cluster else data.index.to_series()
    x = np.c_[np.ones(len(data)), data.x]
    errors = data.y.copy()
    for unit in units.unique():
        kept = (units != unit).to_numpy()
        line = np.polyfit(data.x[kept], data.y[kept], 1, w=np.sqrt(data.w[kept]))
        errors[~kept] -= x[~kept] @ line[::-1]
    fit = survey("y ~ x", data, cluster=cluster)
    assert fit.evaluate()["rmse"] ** 2 == pytest.approx(np.average(errors**2, weights=data.w))
    scores = fit.evaluate(DATA)
    misses = (DATA.y - fit.predict(DATA)).abs()
    assert scores["mae"] == pytest.approx(np.average(misses, weights=DATA.w))
    assert (scores["nobs"], fit.evaluate()["nobs"]) == (len(DATA), len(data))


def test_leverage_is_that_of_the_whole_row():
    weighted = probreg.fit("y ~ x * g", DATA, weights="w").influence()
    columns = ["leverage", "cooks_distance"]
    assert_allclose(survey().influence()[columns], weighted[columns])


def test_the_diagnosis_leaves_the_weights_alone_and_its_fixes_run():
    random = np.random.default_rng(0)
    x = DATA.x.abs()
    data = DATA.assign(x=x, y=3 * x**2 + np.exp(x / 2) * random.normal(size=len(x)))
    fit = survey("y ~ x", data)
    findings = fit.diagnose().findings
    assert {"curve", "variance"} <= set(findings.kind)
    assert {name for fix in findings.fix if fix for name in fix} <= {"formula", "subset"}
    assert "weight" not in " ".join(findings.message)
    checks = fit.sensitivity().loc["x"]
    assert checks.std_error.notna().all()
    assert re.fullmatch(r"without stratum:psu \w:\d", checks.index[-1])


def test_forgotten_units_are_found_and_strata_are_not_taken_for_them():
    data = DATA.assign(unit=DATA.stratum + DATA.psu.astype(str)).drop(columns="psu")
    findings = survey("y ~ x * g + stratum", data, cluster=None).diagnose().findings
    assert {"cluster": "unit"} in list(findings.fix)
    assert "dependence" not in set(
        survey(data=data.drop(columns="unit"), cluster=None).diagnose().findings.kind
    )


def test_weights_made_from_the_response_bring_no_warning():
    survey("y ~ x", weights="1 + (y > 16)")


@DESIGNS
def test_saved_pickled_and_exported_fits_keep_the_design(cluster, tmp_path):
    fit = survey(cluster=cluster, subset="psu != 2")
    fit.save(tmp_path / "fit.json")
    saved = probreg.load(tmp_path / "fit.json")
    assert str(saved) == str(fit)
    assert saved.test("g").p_value == pytest.approx(fit.test("g").p_value)
    assert_agrees(pickle.loads(pickle.dumps(fit)).means("g"), fit.means("g"))
    exported = fit.to_statsmodels()
    assert_allclose([exported.params, exported.pvalues], [fit.params, fit.pvalues])


def test_the_posterior_follows_the_design():
    fit = survey("y ~ x")
    posterior = fit.bayes(sampler="exact", draws=4000, seed=1)
    gaps = (
        posterior.table().loc[fit.params.index, ["lower", "upper"]]
        - fit.table()[["lower", "upper"]]
    )
    assert (gaps.abs().max(axis=1) < 0.15 * fit.bse).all()
    with pytest.raises(ProbregError, match=r"evaluate\(\)"):
        posterior.loo()


@pytest.mark.usefixtures("no_drawing")
def test_the_report_tells_the_populations_answer(tmp_path):
    data = DATA.assign(w=DATA.w * np.where(DATA.g == "q", 20, 1))
    fit = survey(data=data)
    of_sample = fit.effects(of="x", weighted=False)
    fit.report(tmp_path / "report.html", focus=["x", of_sample], bayes=False)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert f"{fit.effects().estimate['x']:.2f} higher" in page
    assert "24 units of psu in 7 strata of stratum" in page
    assert "weighted=False" in page
    assert "without weights" not in page.lower()


def test_the_command_line_takes_the_design(run):
    design = ["--weights=w", "--weight-type=sampling", "--strata=stratum", "--cluster=psu"]
    words = ["means", "y ~ x * g", str(FOLDER / "survey.csv"), "--of=g", "--json", *design]
    assert_agrees(pd.DataFrame(json.loads(run(*words)[1])), R["margins"])
    of_sample = pd.DataFrame(json.loads(run(*words, "--no-weighted")[1]))
    assert_agrees(of_sample, survey().means("g", weighted=False))


@pytest.mark.parametrize(
    ("use", "advice"),
    [
        (lambda: survey(variance="auto"), "allow for any variance"),
        (lambda: survey(resistant=True), "sensitivity"),
        (lambda: survey(correlation="ar1", time="x"), "within cluster="),
        (lambda: survey(cov_type="HC3"), "would ignore the survey's design"),
        (lambda: survey(weight_type="relative"), 'add weight_type="sampling"'),
        (lambda: survey(cluster=["psu", "g"]), "first stage alone"),
        (lambda: survey(strata=["stratum", "g"]), 'strata="a:b"'),
        (lambda: survey("y ~ x + (1 | g)"), "absorb the groups"),
        (lambda: survey().with_cov("classical"), "refit"),
        (lambda: survey().pymc_model(), r"bayes\(\)"),
        (lambda: survey().predict(DATA, "observation", weights=2), "nothing of its variance"),
        (lambda: survey("y + x ~ g").manova(), "anova"),
        (lambda: survey(cluster="psu:"), "between two columns"),
    ],
)
def test_what_cannot_combine_is_refused(use, advice):
    with pytest.raises(ProbregError, match=advice):
        use()


@pytest.mark.parametrize("cov_type", ["robust", "cluster"])
@pytest.mark.parametrize("second", [[], ["g"]])
def test_clusters_of_pairs_are_those_of_a_joined_column(cov_type, second, block_rows):
    data = DATA.assign(unit=DATA.stratum + DATA.psu.astype(str), **{"the psu": DATA.psu})
    joined = probreg.fit("y ~ x", data, cluster=["unit", *second], cov_type=cov_type)
    block_rows(31)
    pairs = probreg.fit("y ~ x", data, cluster=["stratum : `the psu`", *second], cov_type=cov_type)
    assert_allclose(pairs.table(), joined.table())
    later = probreg.fit("y ~ x", data).with_cov(cov_type, ["psu:stratum", *second])
    assert_allclose(later.table(), joined.table())


def test_a_column_with_a_colon_in_its_name_is_itself():
    data = DATA.assign(**{"stratum:psu": DATA.g})
    assert "(3 clusters)" in str(probreg.fit("y ~ x", data, cluster="stratum:psu"))
    assert "stratum:psu (24 clusters)" in str(probreg.fit("y ~ x", DATA, cluster="stratum:psu"))


def test_strata_of_pairs_are_those_of_a_joined_column():
    data = DATA.assign(cell=DATA.stratum + DATA.g)
    pairs = survey(data=data, strata="stratum:g", cluster=None)
    assert_allclose(pairs.table(), survey(data=data, strata="cell", cluster=None).table())
    with pytest.raises(ProbregError, match="stratum 'a:3' of 'stratum:psu' has only one row"):
        survey(
            data=pd.concat([DATA, DATA.head(1).assign(stratum="a", psu=3)]),
            strata="stratum:psu",
            cluster=None,
        )
