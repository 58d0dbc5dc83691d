"""Summaries and plots: significant digits, and users' text kept as text."""

import io
from html.parser import HTMLParser

import numpy as np
import pytest

import probreg
from probreg import ProbregError
from probreg.results.plots import KINDS

NAMES = ["<b>x</b>", "a_$1$", "50%", "=1+1", "a|b\\c", "\x1b[31mred", "$\\bad{$"]


@pytest.fixture
def marked(sample):
    data = sample.assign(g=np.resize(NAMES, 120)).rename(columns={"x": "<i>$x_$", "y": "y&%"})
    return probreg.fit("`y&%` ~ g + `<i>$x_$`", data)


def test_small_and_precise_numbers_keep_their_digits(line):
    text = repr(probreg.fit("I(1e6 + y * 6e-7) ~ t", line))
    assert "3.0" in text.split("\nt ")[1].split()[0] and "e-07" in text
    assert "1000000.00000" in text
    assert "0.000 " not in text


def test_the_summary_says_what_a_reader_needs(sample):
    fit = probreg.fit("y ~ C(g, Treatment('b')) * x + z", sample.assign(x=sample.x[3:]))
    text = " ".join(repr(fit.summary()).split())
    robust = fit.with_cov("robust").bse["x"]
    for words in (
        "3 dropped (x missing in 3)",
        "= b",
        "robust se",
        f"{robust:.4f}",
        "grows with x",
        "condition number",
    ):
        assert words in text


def test_text_stays_text_in_every_format(marked):
    class Reader(HTMLParser):
        def __init__(self):
            super().__init__()
            self.tags, self.text = set(), ""

        def handle_starttag(self, tag, attrs):
            self.tags.add(tag)

        def handle_data(self, data):
            self.text += data

    results = [
        marked,
        marked.diagnose(),
        marked.bayes(sampler="exact", seed=0),
        probreg.compare(marked, marked),
    ]
    for result in results:
        (reader := Reader()).feed(result._repr_html_())
        assert not reader.tags & {"b", "i"}
        assert "<i>$x_$" in reader.text
        assert "\x1b" not in repr(result)
    markdown, latex = marked.summary().to_markdown(), marked.summary().to_latex()
    for escaped in (r"&lt;b&gt;x&lt;/b&gt;", r"a\_\$1\$", r"a\|b\\c"):
        assert escaped in markdown
    for escaped in (
        r"\textless{}b\textgreater{}",
        r"a\_\$1\$",
        r"50\%",
        r"\textbackslash{}c",
        r"y\&\%",
    ):
        assert escaped in latex


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "groups"])
def test_every_plot_draws(marked, kind):
    figure = marked.plot(kind)
    figure.savefig(io.BytesIO())
    assert all(axes.has_data() and axes.get_title("left") for axes in figure.axes)


def test_other_results_plot(marked, sample):
    posterior = marked.bayes(sampler="exact", draws=100, seed=0)
    figures = [posterior.plot(kind) for kind in ("compare", "density", "trace", "check")]
    figures += [
        probreg.lasso("y ~ x + z + u", sample, penalty="1se").plot(),
        probreg.gradient_descent("y ~ x", sample).plot(),
    ]
    for figure in figures:
        assert figure._repr_png_().startswith(b"\x89PNG")
        assert all(axes.has_data() for axes in figure.axes)
    with pytest.raises(ProbregError, match="'qq'"):
        marked.plot("QQ")


def test_a_plot_of_many_rows_draws_a_sample_with_the_extremes():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(2, 100_000))
    y[777] = 50
    [axes] = probreg.fit("y ~ x", {"x": x, "y": y}).plot("leverage").axes
    points = axes.collections[0].get_offsets()
    assert len(points) < 4000
    assert points[:, 1].max() > 45
    assert "of 100,000 rows" in axes.get_xlabel()
