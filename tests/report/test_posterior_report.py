"""The figures and the order of a posterior's own report."""

import html
import re

import numpy as np
import pytest
from read_back import figures, section, table_rows, visible
from scipy import stats

import probreg
from probreg import ProbregError
from probreg.priors import Flat, HalfNormal, Normal

pytestmark = [
    pytest.mark.usefixtures("no_drawing"),
    pytest.mark.filterwarnings("ignore::probreg.ProbregWarning"),
]
EXACT = {"sampler": "exact", "seed": 1}


@pytest.fixture
def page(tmp_path):
    def written(posterior, **options):
        posterior.report(tmp_path / "page.html", **options)
        return (tmp_path / "page.html").read_text("utf-8")

    return written


def test_it_leads_with_the_posterior_in_the_readers_units(engel, page):
    fit = probreg.fit("foodexp ~ income", engel)
    posterior = fit.bayes(priors={"income": Normal(0.3, 0.02)}, **EXACT)
    markup = page(posterior, labels={"income": "Income (francs)", "foodexp": "Food (francs)"})
    answer = visible(section(markup, "The answer"))
    drawn = 100 * posterior.table().loc["income", ["estimate", "lower", "upper"]]
    first = "Food is {} francs higher where Income is 100 francs higher"
    first += " (95% credible interval {} to {})"
    assert figures(answer, first) == list(drawn)
    moved = "The prior on Income, Normal(0.3, 0.02), moves it from {} francs higher, by least"
    assert figures(answer, moved) == [100 * fit.params["income"]]
    assert "That it is higher at all was assumed in the priors." in answer
    assert answer.index("credible interval") < answer.index("This answer depends on the model.")

    implied = visible(section(markup, "The priors, and what they imply"))
    ends = [end.expected for end in figures(implied, "from {} francs higher to {} francs higher")]
    assert ends == pytest.approx(stats.norm.ppf([0.025, 0.975], 30, 2), abs=0.3)
    [(prior, likelihood, _)] = posterior.sensitivity().to_numpy()
    scaled = section(markup, "How much the priors matter")
    assert table_rows(scaled, "Income 100 francs higher") == [[prior, likelihood]]


def test_a_negative_answer_gets_the_probability_of_its_own_sign(line, page):
    fit = probreg.fit("y ~ t + z", line)
    one_error_below = line.y - (fit.params["z"] + fit.bse["z"]) * line.z
    posterior = probreg.fit("y ~ t + z", line.assign(y=one_error_below)).bayes(**EXACT)
    below = posterior.prob("z < 0")
    assert 0.6 < below < 0.99
    text = visible(page(posterior, focus="z"))
    assert figures(text, "The probability that it is lower at all is {}%") == [100 * below]
    assert "moves it" not in text


def test_a_posterior_that_ignores_the_clusters_says_so_in_its_opening(clustered, page):
    fit = probreg.fit("y ~ x", clustered(0), cluster="g")
    warning = "These intervals may be too narrow."
    assert warning in section(page(fit.bayes(likelihood="normal", **EXACT)), "The answer")
    assert warning not in page(fit.bayes(**EXACT))


def test_flat_priors_imply_nothing_and_the_priors_alone_have_no_report(line, page):
    fit = probreg.fit("y ~ t", line)
    assert "nothing is implied" in page(fit.bayes(priors=Flat(), **EXACT))
    with pytest.raises(ProbregError, match="priors alone"):
        page(fit.bayes(prior_only=True))


@pytest.mark.parametrize("likelihood", [None, "normal"])
def test_its_code_gives_the_same_draws(line, page, tmp_path, monkeypatch, likelihood):
    fit = probreg.fit("y ~ t + g", line, cov_type="HC3")
    priors = {"t": Normal(0.4123456789, 0.01), "g": Normal(0, 1)}
    posterior = fit.bayes(
        priors=priors, sigma_prior=HalfNormal(3), likelihood=likelihood, draws=50, **EXACT
    )
    [code] = re.findall("(?s)<code>(.*?)</code>", section(page(posterior), "To reproduce"))
    monkeypatch.chdir(tmp_path)
    names = {"df": line}
    exec(html.unescape(code), names)
    assert np.array_equal(names["posterior"].table(), posterior.table())
    assert (tmp_path / "report.html").exists()
