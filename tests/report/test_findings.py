"""What a report says, on data whose truth is known."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from read_back import figures, section, table_rows, visible
from scipy import stats
from sklearn.linear_model import Lasso
from sklearn.preprocessing import StandardScaler
from statsmodels.stats.diagnostic import het_breuschpagan
from statsmodels.stats.outliers_influence import variance_inflation_factor

import probreg

FORMULA = "y ~ idle + up + down + g + h"


def report(result, folder):
    result.report(folder / "report.html", bayes=False)
    return (folder / "report.html").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def data():
    """Give a response that rises with up and at g = b, and falls with down and at h = q."""
    random = np.random.default_rng(1)
    data = pd.DataFrame(random.normal(size=(240, 4)), columns=["up", "down", "idle", "noise"])
    data["g"] = random.choice(list("abc"), 240)
    data["h"] = random.choice(list("pq"), 240)
    data["y"] = 2 * data.up - 3 * data.down + 2.5 * (data.g == "b") - (data.h == "q") + data.noise
    data["down"] *= 2
    return data


@pytest.fixture(scope="module")
def theirs(data):
    return smf.ols(FORMULA, data).fit()


@pytest.fixture(scope="module")
def page(data, tmp_path_factory):
    return report(probreg.fit(FORMULA, data), tmp_path_factory.mktemp("sound"))


@pytest.fixture(scope="module")
def verdict(page):
    return visible(section(page, "Verdict"))


def test_the_findings_open_with_the_quality_of_the_fit(verdict, theirs):
    sentence = "The model accounts for {}% of the variation in y, with a typical error of {}."
    assert figures(verdict, sentence) == [100 * theirs.rsquared, np.sqrt(theirs.ssr / 240)]


@pytest.mark.parametrize(
    ("term", "finding"),
    [
        ("up", "higher with one unit more of up"),
        ("down", "lower with one unit more of down"),
        ("g[T.b]", "higher where g is b than where it is a"),
        ("h[T.q]", "lower where h is q than where it is p"),
    ],
)
def test_each_finding_has_its_direction_size_and_interval(verdict, theirs, term, finding):
    sentence = (
        f"On average y is {{}} {finding}, other variables being equal (95% interval {{}} to {{}})."
    )
    ends = sorted(theirs.conf_int().loc[term].abs())
    assert figures(verdict, sentence) == [abs(theirs.params[term]), *ends]


def test_the_clearest_finding_comes_first_and_unclear_ones_not_at_all(verdict):
    places = [verdict.index(words) for words in ("of down", "of up", "g is b", "h is q")]
    assert places == sorted(places)
    assert "idle" not in verdict


def test_a_sound_fit_is_quoted_as_it_stands(verdict):
    assert "Quote the effects and coefficients below. Their errors are classical." in verdict
    assert "The checks found nothing to mend." in verdict
    assert "independent" not in verdict


def test_the_tables_of_effects_joint_tests_and_coefficients(page, theirs):
    effects = section(page, "Effects")
    estimate, error, t, p_value, *ends = theirs.summary2().tables[1].loc["down"]
    effect, joint, coefficient = table_rows(effects, "down")
    assert effect == [estimate, error, p_value, *ends]
    assert t**2 in joint
    assert coefficient[:6] == [estimate, error, t, p_value, *ends]


def test_each_check_stands_under_its_own_name(page, theirs):
    koenker = het_breuschpagan(theirs.resid, theirs.model.exog)
    original = het_breuschpagan(theirs.resid, theirs.model.exog, robust=False)
    normality = stats.jarque_bera(theirs.resid)
    others = section(page, "Other checks")
    assert table_rows(page, "Breusch-Pagan (Koenker)") == [[koenker[0], 6, koenker[1]]]
    assert table_rows(page, "Breusch-Pagan (original)") == [[original[0], 6, original[1]]]
    assert table_rows(others, "Jarque-Bera") == [[normality.statistic, 2, normality.pvalue]]
    assert table_rows(others, "down") == [[variance_inflation_factor(theirs.model.exog, 6), 1]]


def test_no_association_is_claimed_for_noise_and_dependence_is_owned(line, tmp_path):
    line["y"] = np.sin(line.t / 4)
    assert smf.ols("y ~ z", line).fit().pvalues["z"] > 0.05
    verdict = visible(section(report(probreg.fit("y ~ z", line), tmp_path), "Verdict"))
    assert "No variable has a clear average association with y" in verdict
    assert "On average" not in verdict
    assert "take the rows to be independent, which is in doubt" in verdict


def test_a_changing_variance_puts_robust_intervals_in_the_findings(tmp_path):
    x = np.repeat([0, 1], [300, 100])
    y = 5 - 3 * x + (1 + 3 * x) * np.random.default_rng(0).normal(size=400)
    data = pd.DataFrame({"x": x, "y": y})
    page = report(probreg.fit("y ~ x", data), tmp_path)
    verdict = visible(section(page, "Verdict"))
    robust = smf.ols("y ~ x", data).fit(cov_type="HC2")
    drop = -robust.params["x"]
    df = (1 / 300 + 1 / 100) ** 2 / (1 / 300**2 / 299 + 1 / 100**2 / 99)  # Bell and McCaffrey's
    ends = stats.t.interval(0.95, df, drop, robust.bse["x"])
    sentence = "y is {} lower with one unit more of x (95% interval {} to {})."
    assert figures(verdict, sentence) == [drop, *ends]
    assert "Quote the robust errors, since the variance is not constant." in verdict
    assert "For prediction intervals, use the weighted fit" in verdict

    each_side = sum(stats.norm.logpdf(v, v.mean(), v.std()).sum() for v in np.split(y, [300]))
    expected = [robust.aic, 2 * 3 - 2 * each_side]
    assert figures(visible(section(page, "Variance")), "AIC goes from {} to {}.") == expected


def test_a_penalised_report_gives_each_direction_per_sd_largest_first(data, tmp_path):
    page = report(probreg.lasso("y ~ idle + up + down", data, penalty=0.5), tmp_path)
    verdict = visible(section(page, "Verdict"))
    scaled = StandardScaler().fit_transform(data[["idle", "up", "down"]])
    theirs = Lasso(0.5, tol=1e-14).fit(scaled, data.y)
    idle, up, down = theirs.coef_
    quality = "accounts for {}% of the variation in y, with {} effective parameters."
    findings = (
        "One sd more of down goes with y lower by {}. One sd more of up goes with y higher by {}."
    )
    assert figures(verdict, quality) == [100 * theirs.score(scaled, data.y), 3]
    assert figures(verdict, findings) == [-down, up]
    assert idle == 0
    assert "idle" not in verdict
