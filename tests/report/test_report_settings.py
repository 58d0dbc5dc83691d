"""A report's look does not depend on Matplotlib's settings, and it ignores no argument."""

import matplotlib as mpl
import matplotlib.style
import pandas as pd
import pytest

import probreg
from probreg import ProbregError

THEME = {
    "axes.grid": True,
    "lines.linewidth": 7,
    "font.weight": "bold",
    "savefig.bbox": "tight",
    "savefig.transparent": True,
    "svg.image_inline": False,
    "text.parse_math": False,
    "timezone": "Asia/Tokyo",
}


@pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
def test_a_theme_changes_nothing_and_is_kept(line, tmp_path):
    data = line.assign(hour=pd.date_range("2024-01-01", periods=len(line), freq="h"))
    fit = probreg.fit("y ~ t", data, time="hour")
    fit.report(tmp_path / "plain.html", bayes=False)
    with mpl.style.context(["seaborn-v0_8", "dark_background"]), mpl.rc_context(THEME):
        before = mpl.rcParams.copy()
        fit.report(tmp_path / "themed.html", bayes=False)
        assert mpl.rcParams.copy() == before
    assert (tmp_path / "themed.html").read_bytes() == (tmp_path / "plain.html").read_bytes()


@pytest.mark.parametrize(
    ("function", "formula"),
    [(probreg.fit, "y ~ x"), (probreg.fit, "y + v ~ x"), (probreg.ridge, "y ~ x + z")],
)
@pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
def test_bayes_is_true_or_false(sample, tmp_path, function, formula):
    result = function(formula, sample)
    for bayes in (probreg.priors.Normal(0, 1), "no", {}, None, 0, 1):
        with pytest.raises(ProbregError, match=f"True or False, not .* {type(bayes).__name__}"):
            result.report(tmp_path / "report.html", bayes=bayes)
    assert not list(tmp_path.iterdir())
