"""`compare` as a table to publish."""

import html
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import probreg
from probreg import ProbregError, ProbregWarning, compare
from probreg.report.formats.paper import rounded

AWKWARD = r"[R&D] 5% $ # _ { } ~ ^ \ € <i> | é ñ ß α Ω ά CO₂ m² ≥ --"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(3)
    x, z, w = rng.uniform(1, 5, (3, 120))
    firm = np.repeat(range(12), 10)
    y = 20 - 2 * x + 0.2 * z + rng.normal(size=12)[firm] + rng.normal(size=120)
    columns = {"x": x, "z": z, "w": w, "y": y, "firm": firm, "one": 1.0 * (firm == 0)}
    return pd.DataFrame(columns | {"g": list("abc") * 40, "year": np.tile(range(10), 12)})


def rows(comparison):
    """Read the Markdown's cells by heading, and those under them as 'heading se'."""
    lines = [line for line in comparison.to_markdown().splitlines() if line.startswith("|")]
    found, last = {}, "header"
    for line in lines[2:]:
        heading, *cells = (cell.strip() for cell in line.replace("\\", "").split("|")[1:-1])
        last = heading or f"{last} se"
        found[last] = cells
    return found


def written(value, form="{:.3f}"):
    return form.format(value).replace("-", "−")


def test_figures_and_stars_are_each_fits_own(data):
    formulas = {"y ~ x + z": "HC1", "y ~ x + z + g": "nonrobust"}
    fits = [
        probreg.fit("y ~ x + z", data, cov_type="HC1"),
        probreg.fit("y ~ x + z + g", data),
    ]
    table = rows(compare(*fits, stars=True, digits=3))
    for column, (formula, kind) in enumerate(formulas.items()):
        peer = smf.ols(formula, data).fit(cov_type=kind, use_t=True)
        for name in ("Intercept", "x", "z"):
            stars = "*" * sum(peer.pvalues[name] < level for level in (0.05, 0.01, 0.001))
            assert table[name][column] == written(peer.params[name]) + stars
            assert table[f"{name} se"][column] == written(peer.bse[name], "({:.3f})")
        assert table["R²"][column] == written(peer.rsquared)
    assert table["Observations"] == ["120", "120"]
    assert table["Standard errors"] == ["HC1", "Classical"]
    assert table["g: b"][0] == ""
    assert "*** p < 0.001" in compare(*fits, stars=True).to_text()
    assert "*" not in compare(*fits).to_text()


def test_groups_weights_and_responses_have_rows(data):
    mixed = probreg.fit("y ~ x + (1 | firm)", data)
    fits = [
        probreg.fit("log(y) ~ x", data, weights="1 / w"),
        probreg.fit("y ~ x | firm", data, cluster="firm"),
        mixed,
    ]
    table = rows(compare(*fits, labels={"firm": "Firm", "y": "Sales", "w": "Size"}))
    demeaned = data[["x", "y"]] - data.groupby("firm")[["x", "y"]].transform("mean")
    peer = smf.mixedlm("y ~ x", data, groups="firm").fit()
    assert table["header se"] == ["log Sales", "Sales", "Sales"]
    assert table["Firm fixed effects"] == ["No", "Yes", "No"]
    assert table["Weights"] == ["1 / Size", "None", "None"]
    assert table["Clustered by"] == ["", "Firm", ""]
    assert table["Clusters"] == ["", "12", ""]
    assert table["Within R²"] == ["", written(demeaned.x.corr(demeaned.y) ** 2), ""]
    sds = [float(table[name][2]) for name in ("SD of Intercept by Firm", "Residual SD")]
    assert sds == pytest.approx(np.sqrt([peer.cov_re.iloc[0, 0], peer.scale]), abs=1e-3)


def test_a_row_holds_one_column_however_it_is_spelt(data):
    formulas = ["g + log(x) + x:z", "C(g) + np.log(x) + z:x", "C(g, Treatment('c'))"]
    table = rows(compare(*(probreg.fit(f"y ~ {terms}", data) for terms in formulas)))
    filled = {name: list(map(bool, cells)) for name, cells in table.items()}
    assert filled["log x"] == filled["x × z"] == filled["g: b (vs g: a)"] == [True, True, False]
    assert filled["g: b (vs g: c)"] == [False, False, True]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"keep": ["z", "x"]}, ["z", "x", "x²", "x × z"]),
        ({"keep": ["x:z", "g"]}, ["x × z", "g: b", "g: c"]),
        ({"keep": ["g[T.c]"]}, ["g: c"]),
        ({"keep": "x", "drop": "I(x ** 2)"}, ["x", "x × z"]),
        ({"drop": ["x", "g", "Intercept"]}, ["z"]),
    ],
)
def test_terms_are_chosen_and_ordered(data, options, expected):
    fit = probreg.fit("y ~ g + x + I(x**2) + z + x:z", data)
    comparison = compare(fit, **options)
    assert [name[:-3] for name in rows(comparison) if name.endswith(" se")] == expected
    assert "Not shown: Intercept" in comparison.to_markdown()
    assert list(comparison.params.index) == list(fit.params.index)


def test_what_is_not_estimated_is_not_passed_off(data):
    with pytest.warns(ProbregWarning):
        fits = [
            probreg.fit("y ~ x + one | firm", data),
            probreg.fit("y ~ x + one", data, cluster="firm"),
            probreg.fit("y ~ x + one", data, cluster="firm", cov_type="cluster"),
        ]
    assert fits[2].pvalues["one"] < 0.05
    comparison = compare(*fits, stars=True)
    table = rows(comparison)
    assert table["one"] == ["omitted", *[written(fits[1].params["one"])] * 2]
    assert table["one se"] == ["", "(n/a)", written(fits[2].bse["one"], "({:.3f})†")]
    for note in ("Omitted: collinear", "n/a: there is no standard error, as it", "† Far too"):
        assert note in comparison.to_markdown()


@pytest.mark.parametrize("unit", 10.0 ** np.arange(-12, 13, 2))
@pytest.mark.parametrize("t", [0, 0.01, -3, 4e5])
def test_default_digits_lose_nothing_at_any_scale(unit, t):
    error = 1.234 * unit
    figure = rounded(t * error, error, None)
    for value in (t * error, error):
        text = "".join(figure._replace(value=value).halves(is_plain=True))
        assert float(text.replace(",", "")) == pytest.approx(value, abs=error / 20)
        assert len(text) < 20


def test_text_is_aligned_on_the_point(data):
    text = compare(probreg.fit("y ~ x + I(z / 500)", data), stars=True).to_text()
    body = text.split("-\n")[2]
    assert len({line.index(".") for line in body.splitlines()[:-1]}) == 1


def test_posteriors_are_tabulated(data):
    posteriors = [probreg.fit(f, data).bayes(sampler="exact", seed=1) for f in ("y ~ z", "y ~ x")]
    comparison = compare(*posteriors, names=["A", "B"], digits=3)
    table = rows(comparison)
    sigma = posteriors[1].table().loc["sigma"]
    assert table["Residual SD"][1] == written(sigma["estimate"])
    assert table["Residual SD se"][1] == written(sigma["std_error"], "({:.3f})")
    assert table["ELPD (LOO)"][0] == written(comparison.table.loc["A", "elpd_loo"], "{:.1f}")
    assert rows(compare(posteriors[1], digits=3))["x"] == table["x"][1:]
    with pytest.raises(ProbregError, match="Stars mark p-values"):
        compare(*posteriors, stars=True)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ lag(x) + g | firm", {"time": "year", "panel": "firm", "cluster": "firm"}),
        ("y ~ x + (1 + x | firm)", {}),
        ("y ~ poly(x, 2)", {"variance": "~ z"}),
    ],
)
def test_a_saved_fit_gives_the_same_table(data, tmp_path, formula, options):
    fit = probreg.fit(formula, data, **options)
    fit.save(tmp_path / "fit.json")
    texts = {
        compare(result, labels={"x": "Age"}, stars=True).to_text()
        for result in (fit, probreg.load(tmp_path / "fit.json"))
    }
    assert len(texts) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": ["a"]}, "a different name for each"),
        ({"names": ["a", "a"]}, "a different name for each"),
        ({"labels": ["x"]}, "labels must map"),
        ({"keep": ["xx"]}, "Did you mean 'x'"),
        ({"drop": [1]}, "list of names"),
        ({"keep": "x", "drop": "x"}, "leave no estimate"),
        ({"digits": -1}, "whole number"),
        ({"stars": "yes"}, "stars"),
    ],
)
def test_bad_arguments_are_named(data, options, message):
    fit = probreg.fit("y ~ x", data)
    with pytest.raises(ProbregError, match=message):
        compare(fit, fit, **options)


@pytest.fixture(scope="module")
def awkward(data):
    fits = [
        probreg.fit("np.log(y) ~ C(g) * x + I(x**2) + I(z * 1e7)", data),
        probreg.fit("y ~ x + log1p(z) | firm", data, cluster="firm", weights="w"),
    ]
    labels = dict.fromkeys(["x", "y", "w", "firm"], AWKWARD)
    return compare(*fits, names=[AWKWARD, "*"], labels=labels, stars=True)


def test_no_format_has_python_or_takes_a_label_for_markup(awkward):
    for text in (awkward.to_latex(), awkward.to_html(), awkward.to_markdown(), awkward.to_text()):
        assert not re.search(r"C\(|\[T\.|I\(|np\.|log1p|\*\* ?2|AIC|aic", text)
    page = awkward.to_html()
    assert "<i>" not in page and "<style" not in page and page.isascii()
    assert AWKWARD in html.unescape(page)


def test_latex_says_when_pdflatex_will_not_do(data, awkward):
    assert "XeLaTeX" in compare(probreg.fit("y ~ x", data), labels={"x": "年龄"}).to_latex()
    assert "XeLaTeX" not in awkward.to_latex()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(awkward, tmp_path):
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}\begin{table}\centering"
        f"\n{awkward.to_latex()}\\end{{table}}\n{awkward.to_latex(full=True)}\\end{{document}}",
        encoding="utf-8",
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "-draftmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    log = (tmp_path / "paper.log").read_text(errors="replace")
    assert done.returncode == 0, log[-2000:]
    assert "Missing character" not in log


def test_an_error_stays_under_its_estimate_beside_a_long_label(data):
    comparison = compare(probreg.fit("y ~ x", data), labels={"x": "word " * 9 + "end"}, keep="x")
    assert re.search(r"word +-\d\.\d+\nword end +\(0\.\d+\)\n", comparison.to_text())
