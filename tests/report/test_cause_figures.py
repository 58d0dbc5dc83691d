"""Each figure in a finding's sentences, read back and set against statsmodels or its definition."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from read_back import figures
from scipy import stats
from statsmodels.stats.meta_analysis import combine_effects

import probreg


@pytest.fixture
def data():
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(300, 3)), columns=["x", "z", "e"])
    return data.assign(y=data.x + data.e)


def advice(formula, data, **options):
    return " ".join(probreg.fit(formula, data, **options).diagnose().advice)


def with_groups(data, count):
    groups = np.random.default_rng(1).permutation(len(data)) % count
    effects = np.random.default_rng(2).normal(size=count)
    return data.assign(g=[f"g{group}" for group in groups], u=effects[groups])


@pytest.mark.parametrize("between_sd", [0.4, 1.5])
def test_studies_are_given_h_and_i_squared(data, between_sd):
    variances = np.linspace(0.05, 0.3, len(data))
    y = between_sd * data.z + np.sqrt(variances) * data.e
    reference = combine_effects(y.to_numpy(), variances)
    text = advice("y ~ 1", {"y": y, "v": variances}, weights="1 / v", weight_type="known")
    assert figures(text, "residuals are {} times as large") == [np.sqrt(reference.h2)]
    assert figures(text, ": {}% of their variance is real") == [100 * reference.i2]


@pytest.mark.parametrize(
    ("sd", "formula", "fault"), [(0.2, "x", "wide"), (3, "x + (1 | g)", "narrow")]
)
def test_weights_in_the_wrong_units_say_which_way_the_intervals_err(data, sd, formula, fault):
    data = with_groups(data, 15).assign(y=lambda d: d.x + sd * d.e, w=1.0)
    text = advice(f"y ~ {formula}", data, weights="w", weight_type="known")
    assert f"so the intervals are too {fault}." in text


def test_a_code_is_given_with_its_share(data):
    data.loc[:20, "y"] = -999
    assert figures(advice("y ~ x", data), "is exactly {} in {}% of the rows") == [-999, 7]


@pytest.mark.parametrize(
    ("response", "sentence", "value", "limits"),
    [
        (lambda y: 1 * (y > 1), "the higher in {}% of the rows", 1, (0, 1)),
        (lambda y: np.floor(np.exp(y / 2)), "is 0 in {}% of the rows", 0, (0, np.inf)),
        (lambda y: y.clip(upper=0.5), "its range, in {}% of the rows", 0.5, (-np.inf, 0.5)),
    ],
    ids=["binary", "count", "limit"],
)
def test_a_bounded_response_is_given_its_shares(data, response, sentence, value, limits):
    data["y"] = response(data.y)
    is_possible = smf.ols("y ~ x", data).fit().fittedvalues.between(*limits)
    text = advice("y ~ x", data)
    assert figures(text, sentence) == [100 * (data.y == value).mean()]
    assert figures(text, "impossible in {}% of the rows") == [100 * (1 - is_possible.mean())]


def test_an_outlier_is_given_its_distance_and_its_harm(data):
    data.loc[5, ["x", "y"]] = 2, -30
    whole, rest = smf.ols("y ~ x", data).fit(), smf.ols("y ~ x", data.drop(5)).fit()
    distance = -whole.get_influence().resid_studentized_external[5]
    move = whole.params - rest.params
    shift = np.sqrt(move @ np.linalg.solve(rest.cov_params(), move))
    sentence = (
        "{} sd from the fit to the other rows. It makes the residual sd {} times as large, and "
        "moves the estimates by up to {} standard errors."
    )
    expected = [distance, np.sqrt(whole.scale / rest.scale), shift]
    assert figures(advice("y ~ x", data), sentence) == expected


def test_a_lone_row_is_given_its_leverage(data):
    data.loc[5, ["x", "y"]] = 30, 30
    leverage = smf.ols("y ~ x", data).fit().get_influence().hat_matrix_diag[5]
    assert figures(advice("y ~ x", data), "its leverage is {},") == [leverage]


@pytest.mark.parametrize("term", ["x * x", "x * z"], ids=["curve", "interaction"])
def test_a_missing_term_is_given_its_share(data, term):
    data["y"] += data.eval(term)
    [fix] = probreg.fit("y ~ x + z", data).diagnose().findings.fix
    with_term = smf.ols(fix["formula"], data).fit()
    share = 1 - with_term.ssr / smf.ols("y ~ x + z", data).fit().ssr
    assert figures(advice("y ~ x + z", data), "would explain {}% of the") == [100 * share]


def test_a_season_is_given_its_share(data):
    data = data.assign(month=data.index % 12 + 1, y=lambda d: d.y + np.sin(d.month / 2))
    share = 1 - smf.ols("y ~ x + C(month)", data).fit().ssr / smf.ols("y ~ x", data).fit().ssr
    assert figures(advice("y ~ x", data), "each month would explain {}% of the") == [100 * share]


def test_slopes_within_and_between_are_those_of_the_two_regressions(data):
    data = with_groups(data, 30).assign(x=lambda d: d.x + d.u, y=lambda d: d.y - 2 * d.u)
    within = smf.ols("y ~ x + g", data).fit().params.x
    between = smf.ols("y ~ x", data.groupby("g").mean()).fit().params.x
    text = advice("y ~ x", data[["y", "x", "g"]], cluster="g")
    assert figures(text, "of x is {} among rows of the same g, but {} from") == [within, between]


def test_shared_errors_are_given_their_correlation_and_the_gap(data):
    data = with_groups(data, 30).assign(y=lambda d: d.y + d.u)
    data["w"] = data.groupby("g").z.transform("mean")
    model = smf.ols("y ~ x + w", data)
    mixed = smf.mixedlm("y ~ x + w", data, groups="g").fit()
    intraclass = mixed.cov_re.iloc[0, 0] / (mixed.cov_re.iloc[0, 0] + mixed.scale)
    clustered = model.fit(cov_type="cluster", cov_kwds={"groups": data.g.factorize()[0]})
    text = advice("y ~ x + w", data[["y", "x", "w", "g"]])
    assert figures(text, "its {} groups hold about {}% of") == [30, 100 * intraclass]
    [gap] = figures(text, "standard error of w is about {} times")
    assert gap.expected == pytest.approx(clustered.bse.w / model.fit().bse.w, rel=0.1)


def test_correlated_neighbours_are_given_their_correlation(data):
    data["y"] += 0.8 * np.roll(data.e, 1)
    residuals = smf.ols("y ~ x", data).fit().resid
    assert figures(advice("y ~ x", data), "rows are correlated (about {})") == [
        residuals.autocorr()
    ]


def test_slopes_that_differ_are_given_their_sd(data):
    data = with_groups(data, 10).assign(y=lambda d: d.y + 3 * d.u * d.x)
    slopes = smf.ols("y ~ g + g:x", data).fit().params.filter(like=":x")
    [quoted] = figures(advice("y ~ x | g", data), "with an sd of about {}. The")
    assert quoted.expected == pytest.approx(slopes.std(), rel=0.1)


def test_a_changing_variance_is_given_the_gap_in_the_errors(data):
    data["y"] = data.x + data.e * (0.3 + data.x.abs())
    model = smf.ols("y ~ x", data)
    ratio = model.fit(cov_type="HC2").bse.x / model.fit().bse.x
    assert figures(advice("y ~ x", data), "robust standard error of x is {} times") == [ratio]


def test_long_tails_are_given_their_skewness_and_kurtosis(data):
    data["y"] = data.x - np.exp(data.e / 2)
    residuals = smf.ols("y ~ x", data).fit().resid
    expected = [stats.skew(residuals), stats.kurtosis(residuals, fisher=False)]
    assert figures(advice("y ~ x", data), "(skewness {}, kurtosis {}, where") == expected


def test_collinearity_is_given_the_root_of_its_vif(data):
    data["z"] = data.x + data.z / 10
    vif = 1 / (1 - data.x.corr(data.z) ** 2)
    assert figures(advice("y ~ x + z", data), "by up to {} times") == [np.sqrt(vif)]
