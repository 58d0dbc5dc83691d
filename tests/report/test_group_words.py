"""What summaries, plots and reports say of fits with groups."""

import html
import io
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from read_back import figures
from scipy import stats

import probreg
from probreg import ProbregError, ProbregWarning
from probreg.numerics.groups import absorption
from probreg.report.plots.groups import group_panels

KNOWN = {"weights": "1 / v", "weight_type": "known"}
AWKWARD = ["<b>$x^$</b>", "a" * 80, "_x\n", "a&b", "\\frac{"]


@pytest.fixture(scope="module")
def data():
    """Thirty groups of ten rows."""
    random = np.random.default_rng(5)
    g, h = np.arange(300) // 10, random.integers(5, size=300)
    x, z, noise = random.normal(size=(3, 300))
    effects = random.normal(size=30)[g]
    return pd.DataFrame({"x": x, "z": z, "g": g, "h": np.take(AWKWARD, h)}).assign(
        y=x + effects + h + noise,
        fan=x + effects + h + np.exp(0.7 * z) * noise,
        flat=noise - noise.reshape(30, 10).mean(axis=1)[g],
        v=random.uniform(0.1, 1, 300),
        study=range(300),
    )


def said(result):
    return " ".join(repr(result).split())


def reported(fit, folder):
    fit.report(folder / "report.html", bayes=False)
    page = (folder / "report.html").read_text()
    assert "<b>$" not in page
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page)).split())


@pytest.mark.parametrize(
    ("formula", "options", "phrases"),
    [
        ("y ~ x | g", {}, ["OLS with absorbed effects", "g (30 levels)", "within R2"]),
        ("y ~ x | g", {"weights": "v"}, ["WLS with absorbed effects"]),
        ("y ~ x + (1 + x | g)", {}, ["Mixed model by REML", "Satterthwaite", "cor(Intercept)"]),
        ("y ~ (1 | g)", {"reml": False}, ["Mixed model by ML", "Residual", "marginal R2"]),
        ("y ~ x + (1 | study)", KNOWN, ["meta-regression by REML", "Cochran", "I2", "tau2"]),
        ("y ~ x", KNOWN, ["Cochran", "DerSimonian-Laird"]),
    ],
)
def test_every_format_names_the_model(data, formula, options, phrases):
    summary = probreg.fit(formula, data, **options).summary()
    for text in (said(summary), summary.to_html(), summary.to_markdown(), summary.to_latex()):
        assert [phrase for phrase in phrases if phrase not in text] == []
        assert "uncentred" not in text
    assert summary.to_latex().isascii()


def test_the_sds_are_those_of_the_balanced_analysis_of_variance(data):
    within = data.groupby("g").y.var().mean()
    between = data.groupby("g").y.mean().var() - within / 10
    text = said(probreg.fit("y ~ (1 | g)", data))
    assert f"g Intercept 30 {np.sqrt(between):#.4g} Residual {np.sqrt(within):#.4g}" in text
    assert f"intraclass correlation is {between / (between + within):.3f}:" in text
    assert "estimate se t df p" in text


def test_cochrans_q_is_the_textbook_one(data):
    w = 1 / data.v
    q = (w * (data.y - np.average(data.y, weights=w)) ** 2).sum()
    text = said(probreg.fit("y ~ 1", data, **KNOWN))
    assert f"Q = {q:.0f} on 299 df" in text
    assert (
        f"I2 {1 - 299 / q:.1%}; tau2 {(q - 299) / (w.sum() - (w**2).sum() / w.sum()):.4g}" in text
    )


def test_a_zero_variance_is_a_result(data, tmp_path):
    fit = probreg.fit("flat ~ (1 | g)", data)
    for text in (said(fit), reported(fit, tmp_path)):
        assert "variance of 'Intercept' by g is estimated at zero" in text
    with pytest.raises(ProbregError, match="estimated at zero"):
        fit.plot("groups")


@pytest.mark.parametrize("sign", [1, -1])
def test_a_perfect_correlation_is_a_result(data, sign):
    x = np.tile(np.linspace(-1, 1, 10), 30)
    noise = np.tile([1, -1, -1, 1, 0, 0, 1, -1, -1, 1], 30)  # at right angles to 1 and x
    y = np.sin(data.g) * (2 + sign * x) + noise / 3
    text = said(probreg.fit("y ~ x + (1 + x | g)", data.assign(x=x, y=y)))
    assert f"'Intercept' and 'x' by g is estimated at {sign:+d}:" in text


def test_an_aliased_slope_names_what_explains_it(data):
    data = data.assign(s=np.sin(data.g), mix=2 * data.x + data.g, twice=2 * data.x, zero=0.0)
    data.loc[:2, "g"] = [100, 101, 102]
    with pytest.warns(ProbregWarning, match="Aliased"):
        text = said(probreg.fit("y ~ x + s + mix + twice + zero | g", data))
    assert "3 alone in an absorbed level" in text
    assert (
        "'s' is explained by the absorbed effects of 'g'; 'mix' is a combination of 'x' and the "
        "absorbed effects of 'g'; 'twice' duplicates 'x'; 'zero' is zero in every row."
    ) in text


def test_approximations_are_owned_up_to(data, monkeypatch):
    data = data.assign(trio=data.g // 3, odd=np.arange(300) % 7)
    data["sum"] = data.trio + data.odd
    formula = "y ~ x | g + odd + sum"
    exact = probreg.fit(formula, data)
    assert not re.search("approximate leverages|at least", said(exact))
    monkeypatch.setattr(absorption, "SOLVED_DIRECTLY", 0)
    monkeypatch.setattr(absorption, "INVERTED", 0)
    monkeypatch.setattr(absorption, "MOST_PROBES", 1)
    rough = probreg.fit(formula, data)
    assert f"residual df are at least {rough.df_resid}," in said(rough)
    assert rough.df_resid <= exact.df_resid
    assert "from approximate leverages" in said(rough)


def test_members_without_a_meaning_say_what_to_use(data):
    mixed = probreg.fit("y ~ x + (1 | g)", data)
    with pytest.raises(ProbregError, match="rsquared_conditional"):
        _ = mixed.rsquared_adj
    with pytest.raises(ProbregError, match="reml=False"):
        _ = mixed.sigma_mle
    with pytest.raises(ProbregError, match="mixedlm"):
        mixed.to_statsmodels()
    with pytest.raises(ProbregError, match="as dummies"):
        probreg.fit("y ~ x | g", data).to_statsmodels()
    with pytest.raises(ProbregError, match="no groups"):
        probreg.fit("y ~ x", data).plot("groups")
    with pytest.raises(ProbregError, match="no unweighted fit"):
        probreg.fit("y ~ (1 | study)", data, **KNOWN).plot("weighting")


def test_members_are_what_their_docstrings_say(data):
    absorbed, dummies = (
        probreg.fit(formula, data, weights="v") for formula in ("y~x|g", "y~x+C(g)")
    )
    names = "ssr sigma sigma_mle df_resid rsquared rsquared_adj rsquared_unweighted aic wresid"
    for name in names.split():
        assert_allclose(getattr(absorbed, name), getattr(dummies, name), atol=1e-9, err_msg=name)
    mixed = probreg.fit("y ~ x + (1 | g)", data, reml=False)
    v = np.eye(300) + mixed.group_cov().iloc[0, 0] / mixed.sigma**2 * np.equal.outer(
        *[data.g.values] * 2
    )
    r = data.y - mixed.params["Intercept"] - mixed.params["x"] * data.x
    assert_allclose([mixed.ssr, 300 * mixed.sigma_mle**2], r @ np.linalg.solve(v, r))
    assert_allclose(mixed.resid, np.linalg.solve(v, r))


def test_robust_predictions_say_what_is_not_robust(data):
    fit = probreg.fit("y ~ x | g", data)
    assert "note" not in fit.predict(data[:1], "mean").attrs
    assert "model's variance" in fit.with_cov("robust").predict(data[:1], "mean").attrs["note"]


def test_a_caterpillar_has_the_intervals_of_hendersons_equations(data):
    fit = probreg.fit("y ~ x + (1 | h)", data)
    dummies = pd.get_dummies(data.h, dtype=float)
    columns = np.column_stack([dummies, np.ones(300), data.x])
    penalty = np.diag([fit.sigma**2 / fit.group_cov().iloc[0, 0]] * 5 + [0, 0])
    inverse = np.linalg.inv(columns.T @ columns + penalty)
    [panel] = group_panels(fit._estimate)
    drawn = panel.layers[0].series[""]
    assert drawn["estimate"].is_monotonic_decreasing
    upper = (
        inverse @ columns.T @ data.y + stats.t.ppf(0.975, 4) * fit.sigma * inverse.diagonal() ** 0.5
    )
    assert_allclose(drawn["upper"][dummies.columns], upper[:5])
    fit.plot("groups").savefig(io.BytesIO())


def test_many_levels_are_thinned_but_keep_their_ends():
    random = np.random.default_rng(0)
    g = np.arange(20_000) // 2
    y = random.normal(size=10_000)[g] + random.normal(size=len(g))
    fit = probreg.fit("y ~ (1 | g)", {"y": y, "g": g})
    [axes] = fit.plot("groups").axes
    heights = axes.collections[0].get_offsets()[:, 1]
    assert len(heights) == 150
    assert_allclose(heights[[0, -1]], fit.group_effects()["Intercept"].agg(["min", "max"]))


def test_a_report_of_absorbed_effects_headlines_the_slopes(data, tmp_path):
    fit = probreg.fit("y ~ x | g + h", data)
    within = 1 - fit.ssr / probreg.fit("y ~ C(g) + h", data).ssr
    text = reported(fit, tmp_path)
    assert f"variables account for {within:.1%} of the variation in y that those" in text
    assert f"{fit.rsquared:.1%}" not in text
    assert "spread of those intercepts" in text


def test_a_report_of_random_effects_claims_no_robust_errors(data, tmp_path):
    text = reported(probreg.fit("fan ~ x + z + (1 | g) + (1 | h)", data), tmp_path)
    assert "The scatter about the fit changes with" in text
    assert "are robust" not in text


def test_a_report_of_a_meta_analysis_gives_the_pooled_mean(data, tmp_path):
    fit = probreg.fit("y ~ (1 | study)", data[:20], **KNOWN)
    text = reported(fit, tmp_path)
    assert figures(text, "The mean of y is {} (95%") == [fit.params["Intercept"]]
    assert "This pools 20 studies" in text
    assert "Cochran's Q" in text
