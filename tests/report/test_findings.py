"""What a report says, on data whose truth is known."""

import re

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


def report(result, folder, **options):
    result.report(folder / "report.html", bayes=False, **options)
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
def peer(data):
    return smf.ols(FORMULA, data).fit()


@pytest.fixture(scope="module")
def page(data, tmp_path_factory):
    fit = probreg.fit(FORMULA, data, cov_type="classical")
    return report(fit, tmp_path_factory.mktemp("sound"), focus=["down", "up", "g", "h"])


@pytest.fixture(scope="module")
def verdict(page):
    return visible(section(page, "The answer"))


def test_it_gives_the_quality_of_the_fit(page, peer):
    sentence = "It accounts for {}% of the variation in y, and typically misses a row by {}."
    assert figures(visible(page), sentence) == [100 * peer.rsquared, np.sqrt(peer.ssr / 240)]


@pytest.mark.parametrize(
    ("term", "finding"),
    [
        ("up", "higher where up is 1 higher"),
        ("down", "lower where down is 1 higher"),
        ("g[T.b]", "higher where g is b than where it is a"),
        ("h[T.q]", "lower where h is q than where it is p"),
    ],
)
def test_each_finding_has_its_direction_size_and_interval(verdict, peer, term, finding):
    sentence = f"On average, y is {{}} {finding} (95% interval {{}} to {{}})."
    ends = sorted(peer.conf_int().loc[term].abs())
    assert figures(verdict, sentence) == [abs(peer.params[term]), *ends]


def test_the_focus_is_told_in_its_own_order_and_nothing_else_is(verdict):
    places = [verdict.index(words) for words in ("where down", "where up", "g is b", "h is q")]
    assert places == sorted(places)
    assert "where idle" not in verdict


def test_a_sound_fit_is_quoted_as_it_stands(page):
    assert "intervals and tests for this model are classical" in page
    assert "The checks found nothing to mend." in page
    assert 'class="caution"' not in page


def test_the_tables_of_effects_joint_tests_and_coefficients(page, peer):
    effects = section(page, "Technical details")
    estimate, error, t, p_value, *ends = peer.summary2().tables[1].loc["down"]
    effect, joint, coefficient, *_ = table_rows(effects, "down")
    assert effect == [estimate, error, p_value, *ends]
    assert t**2 in joint
    assert coefficient[:6] == [estimate, error, t, p_value, *ends]


def test_each_check_stands_under_its_own_name(page, peer):
    koenker = het_breuschpagan(peer.resid, peer.model.exog)
    original = het_breuschpagan(peer.resid, peer.model.exog, robust=False)
    normality = stats.jarque_bera(peer.resid)
    others = page[page.index("Other tests and plots") :]
    assert table_rows(page, "Breusch-Pagan (Koenker)") == [[koenker[0], 6, koenker[1]]]
    assert table_rows(page, "Breusch-Pagan (original)") == [[original[0], 6, original[1]]]
    assert table_rows(others, "Jarque-Bera") == [[normality.statistic, 2, normality.pvalue]]
    assert table_rows(others, "down") == [[variance_inflation_factor(peer.model.exog, 6), 1]]


def test_dependence_over_time_is_owned_by_the_answer(line, tmp_path):
    line["y"] = line.z.ewm(alpha=0.3).mean()
    page = report(probreg.fit("y ~ z", line.assign(z=np.cos(line.t / 9)), time="t"), tmp_path)
    assert re.search('class="caution".*close in time', section(page, "The answer"))


def test_a_penalised_report_gives_each_direction_per_sd_largest_first(data, tmp_path):
    page = report(probreg.lasso("y ~ idle + up + down", data, penalty=0.5), tmp_path)
    verdict = visible(section(page, "Verdict"))
    scaled = StandardScaler().fit_transform(data[["idle", "up", "down"]])
    peer = Lasso(0.5, tol=1e-14).fit(scaled, data.y)
    idle, up, down = peer.coef_
    quality = "accounts for {}% of the variation in y, with {} effective parameters."
    findings = (
        "One sd more of down goes with y lower by {}. One sd more of up goes with y higher by {}."
    )
    assert figures(verdict, quality) == [100 * peer.score(scaled, data.y), 3]
    assert figures(verdict, findings) == [-down, up]
    assert idle == 0
    assert "idle" not in verdict
