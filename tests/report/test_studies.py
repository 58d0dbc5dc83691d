"""Each kind of study as its field shows it, against statsmodels and closed forms."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from read_back import curves, figures, legend, section, table_rows, vertical_rules, visible
from scipy import stats
from statsmodels.stats.anova import anova_lm

import probreg
from probreg.report.page import rendering
from probreg.report.plots.drawing import figure

CLASSICAL = {"cov_type": "classical"}
WEEKS = [2, 4, 8, 12]

pytestmark = pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")


@pytest.fixture
def drawn(monkeypatch):
    """Keep the panels of a report by title, and spare the time of drawing them."""
    panels = {}
    monkeypatch.setattr(
        rendering, "image_source", lambda panel: panels.setdefault(panel.title, panel).note
    )
    return panels


@pytest.fixture
def report(drawn, tmp_path):
    def written(formula, data, focus=None, **options):
        fit = probreg.fit(formula, data, **options)
        fit.report(tmp_path / "report.html", bayes=False, focus=focus)
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return written


@pytest.fixture(scope="module")
def panel():
    """Half of 24 units are treated from 2005, and gain 1 more each year."""
    data = pd.DataFrame({"id": np.repeat(range(24), 9), "year": np.tile(range(2000, 2009), 24)})
    data["treated"] = 1 * (data.id < 12)
    data["rel"] = np.where(data.treated, data.year - 2005, -1)
    noise = np.random.default_rng(1).normal(size=len(data))
    return data.assign(y=data.id / 4 + np.sin(data.year) + (data.rel + 1).clip(0) + noise)


@pytest.fixture(scope="module")
def trial():
    """Three arms that part over the visits, whose names do not sort in the order of time."""
    data = pd.DataFrame({"arm": np.repeat(list("abc"), 40), "number": np.tile(WEEKS, 30)})
    noise = np.random.default_rng(2).normal(size=len(data))
    slopes = data.arm.map({"a": 0, "b": 0.05, "c": 0.3})
    return data.assign(visit="week " + data.number.astype(str), y=slopes * data.number + noise)


def cells(markup):
    """Give the numbers in each row of the tables, by its label."""
    rows = re.findall("<tr><th[^>]*>([^<]*)</th>(<td.*?)</tr>", markup.replace("\n", ""))
    return {label: list(map(float, re.findall(r"[-+][\d.]+", visible(row)))) for label, row in rows}


def peer_events(panel):
    peer = smf.ols("y ~ C(rel, Treatment(-1)) + C(id) + C(year)", panel).fit()
    return peer, np.eye(len(peer.params))[peer.params.index.str.contains("rel")]


@pytest.mark.parametrize(
    ("formula", "first"),
    [
        ("y ~ C(rel, Treatment(-1)) | id + year", -5),
        ("y ~ treated:C(rel, Treatment(-1)) | id + year", -5),
        ("y ~ treated * C(year, Treatment(2004)) | id", 2000),
        ("y ~ treated:C(year, Treatment(2004)) | id + year", 2000),
    ],
)
def test_an_event_study_tells_its_periods_in_order(panel, report, drawn, formula, first):
    answer = section(report(formula, panel, **CLASSICAL), "The answer")
    peer, periods = peer_events(panel)
    each, after = peer.t_test(periods), peer.t_test(periods[4:].mean(axis=0))
    text = visible(answer)
    assert figures(text, "y is {} higher") == [after.effect[0]]
    assert figures(text, "reference period (95% interval {} to {})") == list(after.conf_int()[0])
    assert figures(text, "differ from it (p = {})") == [peer.f_test(periods[:4]).pvalue]
    table = cells(answer)
    assert list(table)[:9] == [str(first + step) for step in range(9)]
    assert table.pop(str(first + 4)) == []
    assert_allclose(list(table.values())[:8], np.c_[each.effect, each.conf_int()], atol=0.05)

    [axes] = figure([next(iter(drawn.values()))]).axes
    assert_allclose(curves(axes), [[first + np.arange(9), np.insert(each.effect, 4, 0)]])
    assert vertical_rules(axes) == [first + 4]


def test_a_code_for_the_never_treated_is_no_period(panel, report):
    data = panel.assign(rel=panel.rel.where(panel.treated == 1, -1000))
    answer = section(report("y ~ C(rel, Treatment(-1))", data, **CLASSICAL), "The answer")
    assert list(cells(answer)) == [str(period) for period in range(-5, 4)]


def test_an_event_study_says_when_the_groups_were_parting_already(panel, report):
    data = panel.assign(y=panel.y + panel.treated * (panel.year - 2004))
    text = visible(report("y ~ treated * C(year, Treatment(2004))", data))
    assert "The periods before the reference clearly differ from it" in text
    gap = data[data.year == 2004].groupby("treated").y.mean().diff()[1]
    assert figures(text, "In the reference period, it is {} lower") == [-gap]


@pytest.mark.parametrize(
    ("formula", "reference"),
    [("y ~ C(rel, Treatment(-1)) | id + year", -1), ("y ~ treated * C(year) | id", 2000)],
)
def test_contrasts_are_drawn_against_the_reference_period(panel, formula, reference):
    [axes] = probreg.fit(formula, panel).plot("contrasts").axes
    [(x, y)] = curves(axes)
    gaps = panel.groupby(["year", "treated"]).y.mean().unstack().diff(axis=1)[1].to_numpy()
    assert_allclose(y, gaps - gaps[x == reference], atol=1e-12)
    assert vertical_rules(axes) == [reference]


def test_the_headline_tests_the_averages_that_the_bullets_show(trial, report, drawn):
    answer = section(report("y ~ arm * visit", trial, **CLASSICAL), "The answer")
    text = visible(answer)
    peer = anova_lm(smf.ols("y ~ arm * visit", trial).fit())["PR(>F)"]
    assert figures(text, "Averaged over visit, the levels of arm clearly differ (p = {})") == [
        peer["arm"]
    ]
    assert figures(text, "clearly change with visit (p = {})") == [peer["arm:visit"]]
    assert "not widened for the number of comparisons" in text
    [axes] = figure([drawn["y against visit"]]).axes
    means = trial.groupby(["arm", "number"]).y.mean().unstack()
    assert_allclose([y for _, y in curves(axes)], means)
    assert_allclose(curves(axes)[1][0], WEEKS)


def test_a_trial_has_the_difference_at_each_visit(trial, report):
    data = trial[trial.arm != "b"].assign(patient=lambda rows: rows.index // 4)
    options = {"correlation": "unstructured", "panel": "patient", "time": "number"}
    page = report("y ~ arm * C(number, Treatment(12))", data, **options)
    table = cells(section(page, "The answer"))
    for week, rows in data.groupby("number"):  # with no visit missed, each is a t test
        test = stats.ttest_ind(rows.y[rows.arm == "c"], rows.y[rows.arm == "a"])
        limits = test.confidence_interval()
        assert_allclose(table[str(week)], [np.mean(limits), *limits], atol=0.051)
    assert "Analysis of variance" not in page


@pytest.mark.parametrize("kind", ["fit", "means", "contrasts"])
@pytest.mark.parametrize("visits", ["labels", "periods"])
def test_plots_have_time_along_x_and_a_line_for_each_arm(trial, kind, visits):
    data = trial.replace({"arm": {"c": "c$^{$"}})
    if visits == "periods":
        data["visit"] = pd.PeriodIndex([f"2020-{month:02}" for month in trial.number], freq="M")
    drawing = probreg.fit("y ~ arm * C(visit)", data).plot(kind)
    drawing.draw_without_rendering()
    [axes] = drawing.axes
    means = trial.groupby(["arm", "number"]).y.mean().unstack().to_numpy()
    assert_allclose(
        [y for _, y in curves(axes)], means[1:] - means[0] if kind == "contrasts" else means
    )
    assert axes.get_xlabel() == "visit"
    assert legend(axes)[-1].startswith(r"c\$^{\$")


def test_too_many_lines_give_way_to_bars(trial):
    fit = probreg.fit("y ~ C(site) * visit", trial.assign(site=trial.index // 12))
    for by in (None, "visit"):
        [axes] = fit.plot("means", by=by).axes
        assert [label.get_text() for label in axes.get_yticklabels()] == list("0123456789")


def test_levels_that_are_no_time_are_not_joined(trial):
    [axes] = probreg.fit("y ~ arm * C(number)", trial).plot("means", of="number").axes
    assert not curves(axes)


def test_a_number_with_two_values_is_drawn_as_two_levels(panel):
    [axes] = probreg.fit("y ~ sign", panel.assign(sign=2 * panel.treated - 1)).plot("fit").axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["-1", "1"]
    assert_allclose(curves(axes, "None")[0][1], panel.groupby("treated").y.mean())


def test_an_experiment_has_its_anova_table_and_all_its_factors(report):
    levels = [range(2), list("pq"), (-1, 1), (0, 1), list("uvw")]
    data = pd.MultiIndex.from_product(levels, names=["block", *"abcd"]).to_frame(index=False)
    data["y"] = data.b + np.random.default_rng(3).normal(size=len(data))
    formula = "y ~ C(block) + a * b + c + d"
    page = report(formula, data.iloc[3:])
    assert re.findall("<h3>(.*?)</h3>", section(page, "The answer"))[:5] == [*"abcd", "block"]
    table = section(page, "Analysis of variance")
    peer = anova_lm(smf.ols(formula, data.iloc[3:]).fit(), typ=2)
    for term, label in {"a": "a", "d": "d", "a:b": "a × b", "Residual": "Residual"}.items():
        sum_sq, df, *test = peer.loc[term].dropna()
        assert table_rows(table, label)[0][:5] == [sum_sq, df, sum_sq / df, *test]
    assert "Clear at the 5% level: b." in table
    assert "robust p" in table


@pytest.mark.parametrize(
    "formula", ["y ~ treated + C(year)", "y ~ treated", "y ~ treated + id + rel"]
)
def test_other_models_have_no_section_of_a_study(panel, report, formula):
    titles = re.findall("<h2>(.*)</h2>", report(formula, panel))
    assert not {"Analysis of variance", "The equation", "The series", "The season"} & set(titles)


@pytest.mark.parametrize("curve", ["x + I(x**2)", "poly(x, 2)"])
def test_an_equation_has_the_digits_to_give_the_fitted_values(report, curve):
    x = np.linspace(1000, 1010, 30)
    y = (x - 990) ** 2 / 7 + np.random.default_rng(4).normal(0, 0.01, 30)
    text = visible(section(report(f"y ~ {curve}", {"x": x, "y": y}), "The equation"))
    a, b, c = map(float, re.match(r"y = (\S+) − (\S+) × x \+ (\S+) × x² ", text).groups())
    assert_allclose(a - b * x + c * x**2, np.polynomial.Polynomial.fit(x, y, 2)(x), atol=1e-3)
    assert "from 1000 to 1010" in text


@pytest.mark.parametrize(
    ("terms", "peak"),
    [("date + month(date)", "Jul"), ("t + month", "July"), ("year + month", "July")],
)
def test_a_series_shows_its_fit_and_its_season(report, drawn, terms, peak):
    dates = pd.date_range("2015-01-01", periods=60, freq="MS")
    data = pd.DataFrame({"date": dates, "t": range(60), "year": dates.year, "m": dates.month})
    data["month"] = dates.month_name()
    data["y"] = data.t / 9 - abs(data.m - 7) + np.random.default_rng(5).normal(0, 0.2, 60)
    text = visible(
        section(report(f"y ~ {terms}", data.sample(frac=1, random_state=0)), "The series")
    )
    trend = terms.split()[0]
    peer = smf.ols(f"y ~ C(m, Sum) + {trend}", data.assign(date=(dates - dates[0]).days)).fit()
    season = peer.params.to_numpy()[1:12]
    assert figures(text, f"highest where the month is {peak} ({{}} higher)") == [season[6]]
    observed, fitted = drawn["y over time"].layers
    assert_allclose([observed.y, fitted.y], [data.y, peer.fittedvalues])
    [axes] = figure([drawn["Each month against their average"]]).axes
    assert_allclose(curves(axes)[0][1], [*season, -season.sum()])


def test_a_series_whose_season_is_absorbed_is_drawn_with_it(report, drawn):
    data = pd.DataFrame({"t": range(24), "quarter": [1, 2, 3, 4] * 6})
    data["y"] = data.quarter**2 + np.sin(data.t)
    report("y ~ t | quarter", data)
    fitted = smf.ols("y ~ t + C(quarter)", data).fit().fittedvalues
    assert_allclose([line.y for line in drawn["y over time"].layers], [data.y, fitted])


@pytest.mark.parametrize(("terms", "first"), [("1", "row 0"), ("(1 | study)", r"\$D\$")])
def test_a_meta_analysis_has_a_forest_plot(report, drawn, terms, first):
    y, se = np.array([0.3, 0.25, 0.4, 0.32]), np.array([0.1, 0.2, 0.15, 0.3])
    data = {"study": ["$D$", "B", "C", "A"], "y": y, "se": se}
    options = {"weights": "1 / se**2", "weight_type": "known"}
    text = visible(section(report(f"y ~ {terms}", data, **options), "The studies"))
    pooled = np.average(y, weights=se**-2)  # as these studies agree, τ is 0
    assert figures(text, "Q, p = {})") == [stats.chi2.sf((((y - pooled) / se) ** 2).sum(), 3)]
    [axes] = figure([drawn["Forest plot"]]).axes
    labels = [label.get_text() for label in axes.get_yticklabels()]
    assert (labels[0], labels[-1]) == (first, "Pooled")
    bars = np.array(axes.collections[0].get_segments())[..., 0]
    assert_allclose(bars.T, stats.norm.interval(0.95, y, se))
    assert axes.patches[0].get_xy()[1, 0] == pytest.approx(pooled)


def test_tiny_weights_do_not_stretch_the_axes():
    x = np.linspace(-3, 3, 200)
    data = {"x": x, "y": 1 * (np.sin(40 * x) < x), "kernel": np.exp(-2 * x**2)}
    [axes] = probreg.fit("y ~ x", data, weights="kernel").plot("fit").axes
    assert axes.get_ylim() == (-0.5, 1.5)
    assert "95% of new rows" not in legend(axes)


@pytest.mark.parametrize(("formula", "focus"), [("y ~ g * x", "g"), ("y ~ g * poly(x, 2)", "x")])
def test_an_extrapolation_is_called_one(report, formula, focus):
    x = np.tile(np.arange(21.0), 2)
    data = pd.DataFrame({"x": x, "g": np.repeat(["a", "b"], 21), "y": np.sin(x * 7 + x[::-1] ** 2)})
    data["y"] += np.random.default_rng(6).normal(size=42)
    assert "extrapolation" not in report(formula, data, focus)
    text = visible(report(formula, data.query("g == 'a' or x <= 8"), focus))
    assert "Where g is b, x only runs from 0 to 8. Beyond that" in text
    assert "Where g is a, x only" not in text


@pytest.mark.parametrize(
    ("x", "curve", "top"),
    [
        (np.arange(41.0), lambda x: x, 20.5),  # midway between two points of the grid
        (np.geomspace(1, 1e5, 60), np.log, 30),  # in a small corner of the range
    ],
)
def test_the_top_of_a_curve_is_found(report, x, curve, top):
    data = {"x": x, "y": -((curve(x) - curve(top)) ** 2)}
    terms = "poly(log(x), 2)" if curve is np.log else "poly(x, 2)"
    text = visible(report(f"y ~ {terms}", data))
    assert figures(text, "highest where x is about {}.")[0].expected == pytest.approx(top, rel=0.05)
    assert "lowest where" not in text
