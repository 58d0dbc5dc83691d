"""The direction and the figures of the verdict and of each piece of advice."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from read_back import figures, visible
from scipy import stats
from statsmodels.stats.diagnostic import het_breuschpagan, het_white
from statsmodels.stats.outliers_influence import variance_inflation_factor
from statsmodels.tsa.stattools import acf

import probreg


def simulate(sd=lambda d: 1, mean=lambda d: 0, rows=600, seed=1):
    random = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "x": random.uniform(-1, 1, rows),
            "z": random.uniform(-1, 1, rows),
            "g": np.resize(list("abc"), rows),
            "noise": random.normal(size=rows),
        }
    )
    return data.assign(y=1 + 2 * data.x + mean(data) + sd(data) * data.noise)


def advice(formula, data, **options):
    return " ".join(probreg.fit(formula, data, **options).diagnose().advice)


def reported(result, folder):
    result.report(folder / "report.html", bayes=False)
    return visible((folder / "report.html").read_text(encoding="utf-8"))


def standardised(formula, data):
    result = smf.ols(formula, data).fit()
    return pd.Series(result.get_influence().resid_studentized_internal)


def sd_ratio(formula, data, groups):
    sds = np.sqrt((standardised(formula, data) ** 2).groupby(groups, observed=True).mean())
    return sds.max() / sds.min()


def error_ratios(formula, data, cov_type):
    model = smf.ols(formula, data)
    return model.fit(cov_type=cov_type).bse / model.fit().bse


COURSES = {
    "grows with x: the residual sd is {} times as large at high values as at low ones": (
        lambda d: np.exp(d.x)
    ),
    "falls with x: the residual sd is {} times as large at low values as at high ones": (
        lambda d: np.exp(-d.x)
    ),
    "changes with x and is least in the middle: the largest residual sd is {} times the smallest": (
        lambda d: np.exp(2 * d.x**2)
    ),
    "changes with x and is greatest in the middle: the largest residual sd is {} times the": (
        lambda d: np.exp(-2 * d.x**2)
    ),
}


@pytest.mark.parametrize("course", COURSES, ids=["grows", "falls", "least", "greatest"])
def test_the_verdict_gives_the_course_of_the_variance(course):
    data = simulate(COURSES[course])
    fit = probreg.fit("y ~ x", data)
    ratio = sd_ratio("y ~ x", data, pd.qcut(data.x, 5))
    assert figures(fit.diagnose().advice[0], f"The variance {course}") == [ratio]
    assert figures(fit.summary(), f"The variance {course}") == [ratio]


@pytest.mark.parametrize(("noisy", "quiet"), [("a", "c"), ("c", "b")])
def test_the_verdict_names_the_noisiest_level_and_then_the_quietest(noisy, quiet):
    data = simulate(lambda d: 2 + 2 * (d.g == noisy) - (d.g == quiet))
    sentence = (
        f"differs by g: the residual sd is {{}} times as large for '{noisy}' as for '{quiet}'"
    )
    assert figures(advice("y ~ x + g", data), sentence) == [sd_ratio("y ~ x + g", data, data.g)]


@pytest.mark.parametrize(("first", "second"), [("x", "z"), ("z", "x")])
def test_the_stronger_of_two_drivers_leads(first, second):
    text = advice("y ~ x + z", simulate(lambda d: np.exp(d[first] - 0.5 * d[second])))
    assert text.startswith(f"The variance grows with {first}:")
    assert f"It also changes with {second}." in text


@pytest.mark.parametrize(
    ("slope", "ending"), [(0.3, "at low ones (p = {})"), (0, "the variance changes (p = {})")]
)
def test_the_verdict_quotes_the_least_adjusted_p_value(slope, ending):
    checks = probreg.fit("y ~ x + z", simulate(lambda d: np.exp(slope * d.x))).diagnose()
    least = checks.by_variable["p_value"].min()
    assert figures(checks.advice[0], ending) == [min(3 * least, 1)]


def test_a_trivial_change_is_given_with_its_size():
    data = simulate(lambda d: 1 + 0.1 * (d.g == "b"), rows=12_000)
    text = advice("y ~ x + g", data)
    change = sd_ratio("y ~ x + g", data, data.g) - 1
    error = (error_ratios("y ~ x + g", data, "HC2") - 1).abs().max()
    sentence = "but trivial: the sd varies by {}%, and classical errors are within {}%."
    assert text.startswith("The change in the variance with g is detectable")
    assert figures(text, sentence) == [100 * change, 100 * error]


def test_many_small_changes_are_sized_together():
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(40_000, 8))).add_prefix("x")
    sd = np.exp(0.06 * data.sum(axis=1))
    text = advice("y ~ .", data.assign(y=sd * random.normal(size=40_000)))
    variances = (sd**2).groupby(pd.qcut(sd, 5, labels=False)).mean()
    sentence = "With all variables together it changes about {} times."
    assert figures(text, sentence) == [np.sqrt(variances[4] / variances[0])]


def test_few_rows_say_what_they_could_miss():
    data = simulate(rows=25)
    text = advice("y ~ x", data)
    residuals = standardised("y ~ x", data)
    kurtosis = (residuals**4).mean() / (residuals**2).mean() ** 2
    log_ratio_error = np.sqrt((max(kurtosis, 3) - 1) / 23)
    missed = np.exp((stats.norm.ppf(0.975) + stats.norm.ppf(0.8)) * log_ratio_error)
    assert figures(text, "{} rows could miss a {}-fold change in the sd.") == [25, missed]
    assert "Robust errors cost little" in text


def test_a_sound_fit_gets_the_verdict_and_no_more():
    [verdict] = probreg.fit("y ~ x + z", simulate()).diagnose().advice
    assert verdict.startswith("There is no evidence that the variance changes")


def test_right_weights_are_said_to_account_for_the_variance():
    text = advice("y ~ x", simulate(lambda d: np.exp(d.x)), weights="exp(-2 * x)")
    assert text.startswith("There is no evidence that the variance of the weighted residuals")
    assert "The weights account for it" in text


def test_weights_that_overshoot_reverse_the_course():
    text = advice("y ~ x", simulate(lambda d: np.exp(d.x)), weights="exp(-4 * x)")
    assert text.startswith("The variance of the weighted residuals falls with x")


def test_known_weights_that_fall_short_leave_the_rest_unexplained():
    data = simulate(lambda d: np.exp(d.x))
    text = advice("y ~ x", data, weights="exp(-x)", weight_type="known")
    assert text.startswith("The variance of the weighted residuals grows with x")
    assert "The weights leave this much unexplained." in text


def test_textbook_tests_that_one_row_decides_are_explained():
    data = simulate()
    row = data.x.idxmax()
    data.loc[row, "y"] += 20
    peer = smf.ols("y ~ x", data).fit()
    assert het_breuschpagan(peer.resid, peer.model.exog)[1] > 0.05
    assert het_white(peer.resid, peer.model.exog)[1] < 0.05
    text = advice("y ~ x", data)
    assert " White and Goldfeld-Quandt reject constant variance." in text
    assert "Breusch-Pagan" not in text
    assert text.startswith(f"Row {row} is an outlier")
    assert "an outlier may explain that" in text


@pytest.mark.parametrize("bend", [2, -2], ids=["wider", "narrower"])
def test_the_robust_error_is_set_against_the_classical_one(bend):
    data = simulate(lambda d: np.exp(bend * d.x**2))
    ratio = error_ratios("y ~ z + x", data, "HC2")["x"]
    sentence = "The robust standard error of x is {} times the classical one, so quote"
    assert np.sign(ratio - 1) == np.sign(bend)
    assert figures(advice("y ~ z + x", data), sentence) == [ratio]


def test_errors_that_are_already_robust_are_credited():
    data = simulate(lambda d: np.exp(2 * d.x**2), rows=100)
    sentence = "allow for a changing variance: its standard error of x is {} times the classical"
    text = advice("y ~ x", data, cov_type="HC0")
    assert figures(text, sentence) == [error_ratios("y ~ x", data, "HC0")["x"]]


@pytest.mark.parametrize("name", ["x", "z"])
def test_a_bend_is_located_and_sized(name):
    data = simulate(mean=lambda d: d.z + 1.5 * d[name] ** 2)
    straight = smf.ols("y ~ x + z", data).fit()
    curved = smf.ols(f"y ~ x + z + I({name}**2)", data).fit()
    text = advice("y ~ x + z", data)
    sentence = f"y bends with {name}: a curve would explain {{}}% of the residual variance"
    assert figures(text, sentence) == [100 * (1 - curved.ssr / straight.ssr)]
    assert f'"y ~ x + z + I(center({name})**2)"' in text


@pytest.mark.parametrize(("growth", "kinds"), [(0, ["curve"]), (1, ["curve", "variance"])])
def test_a_curve_takes_all_the_blame_only_if_the_variance_is_constant(growth, kinds):
    data = simulate(lambda d: np.exp(growth * d.x), mean=lambda d: 5 * d.x**2)
    checks = probreg.fit("y ~ x", data).diagnose()
    assert checks.heteroskedastic
    assert checks.findings["kind"].tolist() == kinds
    assert ("The variance" in " ".join(checks.advice)) == bool(growth)


def test_an_interaction_is_not_blamed_on_one_variable():
    data = simulate(mean=lambda d: 2 * d.z + 2 * d.x * d.z)
    text = advice("y ~ x + z", data)
    share = 1 - smf.ols("y ~ x * z", data).fit().ssr / smf.ols("y ~ x + z", data).fit().ssr
    sentence = "The effect of x depends on z: their interaction would explain {}% of"
    assert figures(text, sentence) == [100 * share]
    assert "bends with" not in text


@pytest.mark.parametrize("jump", [8, -8])
def test_one_outlier_is_named_with_its_distance(jump):
    data = simulate()
    data.loc[17, "y"] += jump
    distance = smf.ols("y ~ x", data).fit().get_influence().resid_studentized_external[17]
    sentence = "Row 17 is an outlier: {} sd from the fit to the other rows."
    assert figures(advice("y ~ x", data), sentence) == [abs(distance)]


def test_outliers_are_counted_and_listed_worst_first():
    data = simulate(rows=200)
    data.loc[[10, 20, 30, 40], "y"] += [15, -25, 12, 20]
    whole = smf.ols("y ~ x", data).fit()
    rest = smf.ols("y ~ x", data.drop([10, 20, 30, 40])).fit()
    worst = smf.ols("y ~ x", data.drop([10, 30, 40])).fit().outlier_test()["student_resid"][20]
    sentence = (
        "Rows 20, 40, 10, 30 are outliers: up to {} sd from the fit to the other rows. They make "
        "the residual sd {} times as large"
    )
    assert figures(advice("y ~ x", data), sentence) == [-worst, np.sqrt(whole.scale / rest.scale)]


def test_a_row_that_the_fit_leans_on_is_named_with_its_pull():
    data = simulate(rows=60)
    data.loc[5, ["x", "y"]] = 6, 8
    rest = smf.ols("y ~ x", data.drop(5)).fit()
    move = smf.ols("y ~ x", data).fit().params - rest.params
    text = advice("y ~ x", data)
    assert text.startswith("Row 5 is far out in x, and off the line")
    pull = np.sqrt(move @ np.linalg.solve(rest.cov_params(), move))
    assert figures(text, "moves the estimates by up to {} standard errors") == [pull]


@pytest.mark.parametrize("side", [1, -1], ids=["right", "left"])
def test_skewed_residuals_are_given_with_their_side(side):
    data = simulate(mean=lambda d: side * d.noise**2)
    residuals = smf.ols("y ~ x", data).fit().resid
    expected = [stats.skew(residuals), stats.kurtosis(residuals, fisher=False)]
    assert np.sign(expected[0]) == side
    assert figures(advice("y ~ x", data), "not normal (skewness {}, kurtosis {}, where") == expected


def drifting(sd=lambda d: 1):
    data = simulate(sd, mean=lambda d: 0.8 * np.roll(sd(d) * d.noise, 1))
    return data.assign(t=data.index, unit=data.index // 20, period=data.index % 20)


def test_correlated_neighbours_are_sized_and_sent_to_automatic_hac():
    data = drifting()[["x", "y"]]
    rho = acf(smf.ols("y ~ x", data).fit().resid, nlags=1)[1] + 1 / 600  # less the mean's share
    text = advice("y ~ x", data)
    assert figures(text, "neighbouring rows are correlated (about {})") == [rho]
    assert "Are the rows in time order?" in text
    assert 'refit(cov_type="HAC")' in text


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"time": "t"}, 'fit.refit(cov_type="HAC")'),
        ({"time": "period", "panel": "unit"}, 'fit.refit(cluster="unit")'),
    ],
)
def test_correlation_in_a_declared_time_gets_one_remedy_that_works(options, remedy):
    fit = probreg.fit("y ~ x", drifting(lambda d: np.exp(d.x)), **options)
    text = " ".join(fit.diagnose().advice)
    assert "residuals are correlated over time" in fit.diagnose().advice[0]
    assert fit.diagnose().advice[0].endswith(remedy)
    assert "The variance grows with x" in text
    assert "Are the rows" not in text
    assert 'with_cov("robust")' not in text
    assert "correlated" not in " ".join(eval(remedy).diagnose().advice)


def test_correlation_over_time_is_a_warning_only_where_it_changes_the_answer(tmp_path):
    data = drifting(lambda d: np.exp(d.x))
    warning = "Allowing for likeness over time, y is"
    of_noise = reported(probreg.fit("y ~ x", data, time="t"), tmp_path)
    assert "Rows that are close in time are alike" in of_noise
    assert warning not in of_noise
    smooth = data.assign(y=data.noise.ewm(alpha=0.3).mean())
    assert warning in reported(probreg.fit("y ~ t", smooth, time="t"), tmp_path)


def test_the_suggested_variance_model_takes_the_default_clustered_errors():
    text = advice("y ~ x", drifting(lambda d: np.exp(d.x)), cluster="unit", cov_type="cluster")
    assert 'fit.refit(variance="auto", cov_type=None)' in text


def test_heavy_tails_are_sent_to_a_resistant_fit_and_skewed_ones_are_not():
    data = drifting()
    data["y"] = data.x + np.random.default_rng(0).laplace(size=600)
    assert advice("y ~ x", data).count("refit(resistant=True)") == 1
    assert "student" not in advice("y ~ x", data, cluster="unit")
    assert "resistant" not in advice("y ~ x", data.assign(y=data.x + data.noise**2))


@pytest.mark.usefixtures("no_drawing")
@pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
@pytest.mark.parametrize(
    ("cov_type", "note"),
    [
        ("robust", "There is no standard error for 'treated', as it rests on one cluster"),
        ("cluster", "The error of 'treated' matches other software's, but is far too small"),
    ],
)
def test_nothing_vouches_for_one_treated_cluster(cov_type, note, tmp_path):
    data = drifting(lambda d: np.exp(d.x)).assign(treated=lambda d: 1 * (d.unit == 0))
    data["y"] += 5 * data.treated - 2 * data.x
    options = {"cluster": "unit", "cov_type": cov_type}
    fit = probreg.fit("y ~ x + treated", data, **options)
    assert "standard error of treated" not in " ".join(fit.diagnose().advice)
    several = probreg.fit("y + z ~ x + treated", data, **options)
    for document in (fit, several, probreg.compare(probreg.fit("y ~ x", data), fit)):
        assert note in " ".join(repr(document).split())
    text = reported(fit, tmp_path)
    assert "where it is 0. The data cannot tell whether that is more than chance" in text
    assert note in text
    captions = " ".join(axes.get_xlabel() for axes in fit.plot("effects").axes)
    assert ("A point with no bar" in captions) == (cov_type == "robust")


@pytest.mark.usefixtures("no_drawing")
@pytest.mark.parametrize("name", ["cdf", "my_p_value", "shift"])
def test_a_responses_name_does_not_choose_the_form_of_its_numbers(name, tmp_path):
    data = simulate(rows=60)
    data[name] = data.y / 70
    fit = probreg.fit(f"{name} + z ~ x", data)
    variance = smf.ols("y ~ x", data).fit().scale / 70**2
    assert f"{name} {variance:.7f} " in reported(fit, tmp_path)


def test_neighbours_that_alternate_get_no_warning():
    assert "correlated" not in advice("y ~ x", simulate(mean=lambda d: -np.roll(d.noise, 1)))


def test_collinear_terms_are_named_worst_first_with_the_widening():
    data = simulate()
    data["total"] = data.x + 0.5 * data.z + 0.05 * np.random.default_rng(2).normal(size=600)
    design = smf.ols("y ~ z + x + total", data).exog
    widening = np.sqrt(variance_inflation_factor(design, 3))
    sentence = "Collinearity widens the errors of 'total', 'x', 'z', by up to {} times:"
    assert figures(advice("y ~ z + x + total", data), sentence) == [widening]


@pytest.mark.parametrize("sd", [3, 0.2])
def test_known_weights_in_the_wrong_units_are_caught(sd):
    data = simulate(lambda d: sd).assign(w=1.0)
    text = advice("y ~ x", data, weights="w", weight_type="known")
    sentence = "The residuals are {} times as large as the known weights say"
    assert figures(text, sentence) == [np.sqrt(smf.ols("y ~ x", data).fit().scale)]


def test_known_weights_in_the_right_units_are_left_alone():
    data = simulate(lambda d: 3).assign(w=1 / 9)
    assert "known weights" not in advice("y ~ x", data, weights="w", weight_type="known")
