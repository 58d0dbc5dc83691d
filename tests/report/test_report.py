"""Reports, as text and in a real browser."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest

import probreg

SECTIONS = [
    "The answer",
    "How far it holds",
    "The equation",
    "With and without weights",
    "The posterior",
    "What it rests on",
    "What the checks found",
    "The data",
    "Technical details",
    "To reproduce",
]
MARKUP = "<img src=x onerror=\"document.title='ran'\">"


def report(result, folder, **options):
    result.report(folder / "report.html", **options)
    return (folder / "report.html").read_text(encoding="utf-8")


@pytest.mark.xdist_group("pymc")
def test_the_report_on_engel(root, tmp_path):
    page = report(probreg.fit("foodexp ~ income", root / "examples/data/engel.csv"), tmp_path)
    assert re.findall("<h2>(.*)</h2>", page) == SECTIONS
    for words in (
        "147.4754",
        "0.485178",
        "15.9571",
        "0.0143664",
        "109.263",
        "grows with income",
        "are robust",
        "NUTS",
        "seed=0",
    ):
        assert words in page
    assert str(root) not in page


@pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
@pytest.mark.parametrize(
    ("formula", "rows", "options"),
    [
        ("y ~ 1", 120, {}),
        ("y ~ g + x", 10, {}),
        ("y ~ x", 3, {}),
        ("I(2 * x) ~ x", 120, {}),
        ("y ~ 0 + x + I(2 * x)", 120, {"weights": "w", "weight_type": "known"}),
        ("y ~ C(firm) + x", 120, {"cluster": "firm", "weights": "f", "weight_type": "frequency"}),
        ("y + v ~ h", 120, {}),
    ],
)
def test_unusual_models(sample, tmp_path, formula, rows, options):
    page = report(probreg.fit(formula, sample[:rows], **options), tmp_path, bayes=False)
    assert page.count("The answer</h2>") == formula.split("~")[0].count("+") + 1
    assert not re.search(r"\bnan\b", re.sub('src="[^"]*"', "", page), re.IGNORECASE)


@pytest.mark.slow
def test_five_hundred_terms_stay_readable(tmp_path):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(1500, 501))).add_prefix("x")
    page = report(probreg.fit("x0 ~ .", data), tmp_path)
    assert "All 501 rows" in page
    assert page.count("<img") < 40
    assert len(page) < 2_000_000


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_in_a_browser(sample, tmp_path):
    from playwright.sync_api import sync_playwright

    data = sample.assign(g=sample.g.replace({"a": "서울", "b": MARKUP})).rename(
        columns={"x": "<b>소득</b>"}
    )
    report(probreg.fit("y ~ g + `<b>소득</b>`", data), tmp_path, title=MARKUP, bayes=False)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, requests, complaints = browser.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", complaints.append)
        page.on("pageerror", complaints.append)
        page.goto(address := (tmp_path / "report.html").as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [address]
        assert not complaints
        assert page.title() == page.inner_text("h1") == MARKUP
        assert all(
            text in page.inner_text("main")
            for text in (f"g[T.{MARKUP}]"[4:-1], "<b>소득</b>", "서울")
        )
        assert page.locator("b, script, img[onerror]").count() == 0
        assert page.evaluate(
            "[...document.images].every(i => i.naturalWidth > 0 && i.alt.length > 20)"
        )
        for width in (1200, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        table = page.locator("details table").first
        assert not table.is_visible()
        page.emulate_media(media="print")
        assert table.evaluate("table => table.checkVisibility()")


def reported(result, tmp_path):
    result.report(tmp_path / "report.html", bayes=False)
    return (tmp_path / "report.html").read_text(encoding="utf-8")


def test_levels_with_dashes_and_colons_are_quoted_whole(line, tmp_path):
    data = line.assign(age=["18 - 25", "26 - 40: x"] * 30, y=line.z + [0, 5] * 30)
    assert "higher where age is 26 - 40: x than where it is 18 - 25" in reported(
        probreg.fit("y ~ age", data), tmp_path
    )


def test_numpy_numbers_as_options(sample, tmp_path):
    fit = probreg.fit("y ~ x", sample, cov_type="HAC", lags=np.int64(3))
    assert "lags=3" in reported(fit, tmp_path)


def test_control_characters_are_spelt_out(line, tmp_path):
    name, level = "g\x1b[0m", "a\x1b[31m\x00"
    data = line.assign(**{name: [level, "b"] * 30}, y=line.z * ([1, 20] * 30) + [0, 50] * 30)
    fit = probreg.fit(f"y ~ `{name}`", data)
    checks = fit.diagnose()
    for text in (reported(fit, tmp_path), fit._repr_html_(), checks._repr_html_(), *checks.advice):
        assert not {"\x1b", "\x00"} & set(text)
    assert r"\x1b" in checks.advice[0]


def test_a_model_without_a_constant_has_an_uncentred_r2(line, tmp_path):
    fit = probreg.fit("y ~ 0 + x", line.rename(columns={"t": "x"}))
    for text in (repr(fit), reported(fit, tmp_path)):
        assert "uncentred R" in text
        assert "about zero" not in text
