"""The answer that opens a report, against other software and closed forms."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from read_back import figures, section, table_rows, visible
from scipy import stats

import probreg
from probreg import ProbregError, ProbregWarning
from probreg.design.masked import MaskedSource
from probreg.report.page import rendering

CLASSICAL = {"cov_type": "classical"}
MARKUP = '<b onclick="x">$a_1$ & {{ 7 * 7 }}</b>'


@pytest.fixture(scope="module")
def data():
    """Twelve firms in twenty years."""
    random = np.random.default_rng(4)
    data = pd.DataFrame(
        {
            "x": random.uniform(1, 9, 240),
            "z": random.normal(size=240),
            "g": random.choice(list("abc"), 240),
            "firm": np.repeat(range(12), 20),
            "year": np.tile(range(2000, 2020), 12),
            "day": pd.date_range("2010-01-01", periods=240, freq="MS"),
            "noise": random.normal(size=240),
        }
    )
    data["y"] = 20 + 2 * data.x - data.z + 3 * (data.g == "b") + data.noise
    data["power"] = data.x**-0.7 * np.exp(0.2 * data.z + 0.1 * data.noise)
    data["hill"] = 30 - (data.x - 6) ** 2 + data.noise
    return data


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
    def written(fit, bayes=False, **options):
        fit.report(tmp_path / "report.html", bayes=bayes, **options)
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return written


@pytest.fixture
def answer(report):
    return lambda fit, **options: visible(section(report(fit, **options), "The answer"))


def warnings_in(page):
    return [
        visible(text) for text in re.findall('<p class="caution".*?>(.*?)</p>', page, re.DOTALL)
    ]


def contrast(formula, data, form):
    test = smf.ols(formula, data).fit().t_test(form)
    return np.array([test.effect[0], *test.conf_int()[0]])


def test_a_slope_is_told_in_units_and_in_a_step_that_suits_them(engel, answer):
    labels = {"income": "Income (francs)", "foodexp": "Food [in £]"}
    text = answer(probreg.fit("foodexp ~ income", engel, **CLASSICAL), labels=labels)
    sentence = "Food is £{} higher where Income is 100 francs higher (95% interval {} to {})."
    assert figures(text, sentence) == list(contrast("foodexp ~ income", engel, [0, 100]))


@pytest.mark.parametrize(
    ("label", "words"),
    [
        ("Age (years)", "Age is 1 year higher"),
        ("Height (inches)", "Height is 1 inch higher"),
        ("Rate (%)", "Rate is 1 percentage point"),
        ("Score (0-10)", "Score (0-10) is 1 higher"),
        ("(x)", "(x) is 1 higher"),
    ],
)
def test_units_are_taken_from_a_label(data, answer, label, words):
    assert f"where {words}" in answer(probreg.fit("y ~ x", data), labels={"x": label})


@pytest.mark.parametrize("log", ["log", "log10"])
def test_logs_are_told_in_percent_and_as_an_elasticity(data, answer, log):
    text = answer(probreg.fit(f"{log}(power) ~ log2(x) + z", data, **CLASSICAL))
    formula = "np.log(power) ~ np.log(x) + z"
    elasticity, slope = (contrast(formula, data, form) for form in np.eye(3)[1:])
    sentence = "power is {}% lower where x is 10% higher (95% interval {}% to {}%)."
    assert figures(text, sentence) == list(100 * (1 - 1.1 ** elasticity[[0, 2, 1]]))
    assert figures(text, "percent, is {} (95% interval {} to {}).") == list(elasticity)
    sentence = "power is {}% higher where z is 1 higher (95% interval {}% to {}%)."
    assert figures(text, sentence) == list(100 * np.expm1(slope))


@pytest.mark.parametrize("curve", ["x + I(x**2)", "poly(x, 2)"])
def test_a_curve_is_not_told_as_one_slope(data, answer, curve):
    text = answer(probreg.fit(f"hill ~ {curve}", data, **CLASSICAL))
    assert "x is 1 higher" not in text
    pairs = re.findall(r"(higher|lower) where x is ([\d.]+) than where it is ([\d.]+)", text)
    assert [direction for direction, *_ in pairs] == ["higher", "lower"]
    for direction, end, start in pairs:
        form = [0, float(end) - float(start), float(end) ** 2 - float(start) ** 2]
        size, *ends = np.abs(contrast("hill ~ x + I(x**2)", data, form))
        place = f"where x is {end} than where it is {start}"
        sentence = f"is {{}} {direction} {place} (95% interval {{}} to {{}})"
        sentence += ". That is about {} for each step of 1."
        assert figures(text, sentence) == [size, *sorted(ends), size / form[1]]
    assert figures(text, "highest where x is about {}.")[0].expected == pytest.approx(6, abs=0.15)


def test_an_interaction_is_told_by_level_and_on_average(data, answer):
    data = data.assign(y=data.y + data.x * (data.g == "c"))
    text = answer(probreg.fit("y ~ x * g", data, **CLASSICAL), focus="x")
    slopes = {g: np.polyfit(rows.x, rows.y, 1)[0] for g, rows in data.groupby("g")}
    assert figures(text, "y is {} higher where x is 1 higher") == [data.g.map(slopes).mean()]
    assert [figures(text, f"Where g is {g}: {{}} higher")[0] for g in slopes] == list(
        slopes.values()
    )


def test_levels_are_told_against_the_named_baseline(data, answer):
    text = answer(probreg.fit("y ~ C(g, Treatment('b')) + x", data, **CLASSICAL), focus="g")
    size, low, high = contrast("y ~ g + x", data, [0, 1, -1, 0])
    sentence = "y is {} lower where g is c than where it is b (95% interval {} to {})."
    assert figures(text, sentence) == [size, low, high]
    assert "the levels of g clearly differ" in text


def test_a_date_is_told_by_the_year(data, answer):
    data = data.assign(days=(data.day - data.day[0]).dt.days, y=data.noise + data.index / 6)
    text = answer(probreg.fit("y ~ day", data, **CLASSICAL))
    sentence = "y is {} higher where day is a year later (95% interval {} to {})."
    assert figures(text, sentence) == list(contrast("y ~ days", data, [0, 365.25]))


def test_a_share_is_told_in_percentage_points(data, answer):
    data = data.assign(won=1 * (data.y > 31), big=1 * (data.x > 5))
    sentence = "won is 1 is {} percentage points higher where big is 1 than where it is 0"
    gap = data.groupby("big").won.mean().diff()[1]
    assert figures(answer(probreg.fit("won ~ big", data)), sentence) == [100 * gap]


def test_no_direction_is_claimed_for_noise(data, answer):
    text = answer(probreg.fit("noise ~ x", data, **CLASSICAL))
    _, low, high = contrast("noise ~ x", data, [0, 1])
    assert "It is not clear whether noise is higher or lower" in text
    assert figures(text, "(95% interval {} lower to {} higher)") == [-low, high]


def test_a_random_slope_has_its_range(data, answer):
    data = data.assign(y=data.y + data.x * np.sin(data.firm) / 2)
    fit = probreg.fit("y ~ x + z + g + (1 + x | firm)", data)
    ends = stats.norm.interval(0.95, fit.params["x"], np.sqrt(fit.group_cov().loc["x", "x"]))
    assert figures(answer(fit, focus="x"), "ranges from {} higher to {} higher") == list(ends)


@pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
def test_what_the_data_cannot_tell_gets_no_number(data, answer):
    data = data.assign(size=np.sin(data.firm), one=1.0)
    text = answer(probreg.fit("y ~ size + one + x | firm", data), focus=["size", "one"])
    assert "The data cannot tell whether y is higher or lower where size" in text
    assert "The data say nothing of one" in text
    assert "On average" not in text


@pytest.mark.parametrize(
    ("formula", "options", "expected"),
    [
        ("y ~ C(year) + C(firm) + x", {}, ["x"]),
        ("y ~ d2005 + year + g + z", {}, ["g", "z"]),
        ("y ~ C(half) + x", {"cluster": "half"}, ["x"]),
        ("y ~ lag(y) + z", {"time": "year", "panel": "firm"}, ["z"]),
        ("y ~ year + C(firm)", {}, ["year"]),
        ("y ~ C(year) + C(firm)", {}, []),
    ],
)
@pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
def test_the_default_focus_is_no_control(data, answer, formula, options, expected):
    data = data.assign(d2005=1 * (data.year == 2005), half=data.firm // 3)
    text = answer(probreg.fit(formula, data, **options))
    assert list(dict.fromkeys(re.findall(r"(?:higher|lower) where (\w+)", text))) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"focus": "xx"}, "Did you mean 'x'"),
        ({"focus": "firm"}, "is a grouping"),
        ({"focus": []}, "A focus is"),
        ({"focus": 1}, "A focus is"),
        ({"labels": {"x": 1}}, "labels must map"),
    ],
)
def test_bad_arguments(data, report, options, message):
    with pytest.raises(ProbregError, match=message):
        report(probreg.fit("y ~ x | firm", data), **options)


def test_a_misspelt_label_is_pointed_out_and_a_spare_one_is_not(data, report):
    fit = probreg.fit("power ~ x", data)
    report(fit, labels={"region": "Region"})
    with pytest.warns(ProbregWarning, match="Did you mean 'power'"):
        report(fit, labels={"powr": "Power"})


@pytest.mark.parametrize("spread", [1, 4])
def test_one_robust_interval_is_everywhere_whether_or_not_the_variance_changes(
    report, drawn, spread
):
    x = np.repeat([0, 1], [300, 100])
    data = pd.DataFrame(
        {"x": x, "y": 3 * x + spread**x * np.random.default_rng(0).normal(size=400)}
    )
    page = report(probreg.fit("y ~ x", data))
    reference = smf.ols("y ~ x", data).fit(cov_type="HC2")
    rise, error = reference.params["x"], reference.bse["x"]
    df = (1 / 300 + 1 / 100) ** 2 / (1 / 300**2 / 299 + 1 / 100**2 / 99)  # Bell and McCaffrey's
    ends = list(stats.t.interval(0.95, df, rise, error))
    sentence = "y is {} higher where x is 1 than where it is 0 (95% interval {} to {})."
    assert figures(visible(section(page, "The answer")), sentence) == [rise, *ends]
    effect, joint, coefficient, *_ = table_rows(section(page, "Technical details"), "x")
    for row in (effect, coefficient):
        assert row[:2] + row[-2:] == [rise, error, *ends]
    assert (rise / error) ** 2 in joint
    [series] = drawn["y against x"].layers[0].series
    second_group = data.y[300:]
    assert_allclose(
        series.mean[:, 1], stats.t.interval(0.95, 99, second_group.mean(), second_group.sem())
    )


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x", {"cluster": "firm"}),
        ("y ~ x", {"cov_type": "HAC", "time": "day"}),
        ("y ~ x", {"cov_type": "HC0"}),
        ("y ~ x + (1 | g)", {}),
    ],
)
def test_a_declared_covariance_is_the_one_quoted(data, answer, formula, options):
    fit = probreg.fit(formula, data, **options)
    ends = figures(answer(fit), "x is 1 higher (95% interval {} to {})")
    assert ends == list(fit.conf_int().loc["x"])


def test_engel_has_one_story(engel, report, drawn):
    fit = probreg.fit("foodexp ~ income", engel)
    page = report(fit)
    plain = 100 * smf.ols("foodexp ~ income", engel).fit().params["income"]
    weighted = fit.refit(variance="auto")
    under_fix = [100 * weighted.params["income"], *100 * weighted.conf_int().loc["income"]]
    assert figures(visible(section(page, "The answer")), "On average, foodexp is {} ") == [plain]
    [warning] = warnings_in(page)
    sentence = (
        "With weights, foodexp is {} higher where income is 100 higher (95% interval {} to {})"
    )
    assert figures(warning, sentence + ", against {} higher") == [*under_fix, plain]
    both = visible(section(page, "With and without weights"))
    assert "grows with income" in both
    assert figures(both, "Without weights, foodexp is {} ") == [plain]
    assert figures(both, "With them, it is {} higher (95% interval {} to {})") == under_fix
    [checks] = drawn["income 100 higher"].layers[0].series.values()
    assert checks.index[0] == "as fitted"
    assert_allclose(checks.loc["with weights"], under_fix)
    without = smf.ols("foodexp ~ income", engel.drop(137)).fit().params["income"]
    assert_allclose(checks["estimate"]["without row 137"], 100 * without)
    assert {"Before weighting", "After weighting"} <= drawn.keys()


def test_a_placebo_law_gets_the_one_warning_with_its_clustered_interval(report):
    random = np.random.default_rng(4)
    state, year = np.divmod(np.arange(600), 20)
    data = pd.DataFrame({"state": state.astype(str), "year": 1990 + year})
    data["law"] = 1 * ((state < 15) & (year > 9))
    data["y"] = random.normal(size=(30, 20)).cumsum(axis=1).ravel()
    fit = probreg.fit("y ~ law + C(state) + C(year)", data.sample(frac=1, random_state=0))
    page = report(fit)
    assert visible(section(page, "The answer")).startswith("On average")
    [warning] = warnings_in(page)
    assert warning.startswith("This may be chance.")
    lower, upper = (
        probreg.fit("y ~ law | state + year", data, cluster="state").conf_int().loc["law"]
    )
    assert figures(warning, "(95% interval {} lower to {} higher)") == [-lower, upper]


def test_a_finding_that_changes_no_answer_is_a_line_and_no_warning(report):
    random = np.random.default_rng(0)
    data = pd.DataFrame({"arm": list("abc") * 40})
    data["y"] = np.exp(data.arm.map({"a": 0, "b": 1, "c": 2}) + 0.4 * random.normal(size=120))
    page = report(probreg.fit("y ~ arm", data))
    assert not warnings_in(page)
    assert "leaves the answer within its uncertainty." in section(page, "What the checks found")
    assert "Unless arm was assigned at random" in page


def test_a_difference_in_differences_is_told(data, answer):
    data = data.assign(treated=1 * (data.firm < 6), after=1 * (data.year > 2009))
    data["v"] = data.noise + 2 * data.treated * data.after
    text = answer(probreg.fit("v ~ treated * after", data, **CLASSICAL))
    sentence = (
        "the gap in v (treated 1 minus treated 0) is {} higher where after is 1 than where it is 0 "
        "(95% interval {} to {})."
    )
    assert figures(text, sentence) == list(contrast("v ~ treated * after", data, "treated:after"))


def test_it_opens_with_exactly_the_answers_of_tables_and_expressions(data, report):
    fit = probreg.fit("log(y) ~ g + x + z", data, **CLASSICAL)
    gaps, means = fit.contrasts("g").loc[[("c", "b")]], fit.means("g", at={"x": 2})
    page = report(fit, focus={"Gap": gaps, "Levels": means, "The ratio": "x / z"})
    text = visible(section(page, "The answer"))
    percents = -gaps[["percent", "percent_upper", "percent_lower"]].to_numpy()[0]
    sentence = "y is {}% lower where g is c than where it is b (95% interval {}% to {}%)."
    assert figures(text, sentence) == list(percents)
    medians = np.exp(means.loc["b", ["estimate", "lower", "upper"]])
    sentence = "The median of y where x is 2 and g is b is {} (95% interval {} to {})."
    assert figures(text, sentence) == list(medians)
    assert figures(text, "The value of “The ratio” is {} ") == [fit.params["x"] / fit.params["z"]]
    assert "than where it is a" not in text
    code = visible(section(page, "To reproduce"))
    assert """fit.contrasts(variable="g", adjust="simultaneous").loc[[('c', 'b')]]""" in code


def test_other_answers_that_the_warning_concerns_get_a_line(data, report):
    swapped = data.assign(x=data.x.mask(data.index == 7, 60), z=data.z.mask(data.index == 7, 20))
    page = report(probreg.fit("y ~ x + z + g", swapped, **CLASSICAL), focus=["x", "z"])
    assert len(warnings_in(page)) == 1
    assert section(page, "The answer").count("The warning holds for this too.") == 1


def test_one_comparison_in_a_family_is_not_said_to_be_widened(data, answer):
    fit = probreg.fit("y ~ late * g + x", data.assign(late=data.year > 2009))
    assert "widened" not in answer(fit, focus=fit.contrasts("late", by="g"))
    one_of_three = fit.contrasts("g", by="late").head(1)
    assert "all 3 comparisons at each late hold together" in answer(fit, focus=one_of_three)


def test_the_answer_says_how_many_rows_lack_a_value(data, answer):
    fit = probreg.fit("y ~ x + z", data.assign(z=data.z.where(data.index % 4 == 0)))
    assert "This leaves out 180 rows (75%) with no z." in answer(fit)


def test_given_weights_are_not_said_to_follow_the_scatter(data, report):
    text = visible(report(probreg.fit("y ~ x + z + g", data.assign(w=data.x), weights="w")))
    assert "It weights the rows by w." in text
    assert "scatter less" not in text


@pytest.mark.xdist_group("pymc")
def test_the_posterior_agrees_with_the_interval_beside_it(data, report):
    data = data.assign(x=data.x + data.firm, y=data.y + 2 * data.firm + 6 * np.sin(data.firm))
    fit = probreg.fit("y ~ x", data, cluster="firm")
    text = visible(section(report(fit, bayes=True), "The posterior"))
    ends = [end.expected for end in figures(text, "credible interval {} to {})")]
    assert_allclose(ends, fit.conf_int().loc["x"], atol=0.06 * np.ptp(ends))
    assert "The two agree." in text


def test_a_posterior_that_is_given_is_the_one_shown(data, report):
    fit = probreg.fit("y ~ x + z + g", data, **CLASSICAL)
    posterior = fit.bayes(priors={"x": probreg.priors.Normal(1, 0.02)}, sampler="exact", seed=1)
    page = report(fit, bayes=posterior, focus="x")
    text = visible(section(page, "The posterior"))
    drawn = posterior.table().loc["x", ["estimate", "lower", "upper"]]
    assert figures(
        text, "is {} higher where x is 1 higher (95% credible interval {} to {})"
    ) == list(drawn)
    moved = (
        "The prior on x, Normal(1, 0.02), moves it from {} higher, by least squares, to {} higher"
    )
    assert figures(text, moved) == [fit.params["x"], drawn["estimate"]]
    assert "differs notably under “the posterior”" in page
    assert "bayes=posterior" in page
    with pytest.raises(ProbregError, match="another fit"):
        report(fit.refit(subset="x > 2"), bayes=posterior)


@pytest.mark.xdist_group("pymc")
def test_a_posterior_that_cannot_match_the_robust_errors_says_so(data, report):
    data = data.assign(y=data.y.where(data.g != "c", 30.5))
    text = visible(report(probreg.fit("y ~ g", data), bayes=True))
    assert "this posterior trusts the model's account of how the rows scatter" in text
    assert "agrees with least squares on every term" not in text


def test_the_data_is_described(data, report):
    data = data.assign(x=data.x.mask(data.index < 5))
    used = data.query("z < 1").dropna()
    fit = probreg.fit("log(y) ~ x + g | firm", data, subset="z < 1", time="day")
    markup = section(report(fit, labels={"x": "Dose (mg)"}), "The data")
    for name, label in {"y": "y", "x": "Dose (mg)"}.items():
        assert table_rows(markup, label) == [list(used[name].agg(["mean", "std", "min", "max"]))]
    text = visible(markup)
    assert figures(text, "a ({}), b ({}), c ({})") == list(used.groupby("g").size())
    assert f"{len(used)} are used and {240 - len(used)} left out" in text
    assert f"{(data.z >= 1).sum()} outside the chosen subset" in text
    assert f"{(data.z[:5] < 1).sum()} with no Dose" in text
    assert f"{used.day.min().date()} to {used.day.max().date()}" in text


def test_residuals_are_drawn_over_time_and_by_group(data, report, drawn):
    fit = probreg.fit(
        "y ~ x + z + g", data.sample(frac=1, random_state=0), time="year", panel="firm"
    )
    report(fit)
    residuals = smf.ols("y ~ x + z + g", data).fit().resid
    points = drawn["Residuals over time"].layers[0]
    assert_allclose(pd.Series(points.y).groupby(points.x).sum(), residuals.groupby(data.year).sum())
    [boxes] = drawn["Residuals by firm"].layers
    assert boxes.labels == list(map(str, range(12)))
    assert_allclose(list(map(np.sum, boxes.groups)), residuals.groupby(data.firm).sum())


def test_labels_stay_text_and_replace_the_names(data, tmp_path):
    data = data.rename(columns={"x": "raw_x", "z": "raw_z", "y": "raw_y", "firm": "raw_firm"})
    labels = {"raw_x": MARKUP, "raw_z": MARKUP, "raw_y": "소득\x1b " + "long " * 40, "raw_firm": ""}
    fit = probreg.fit("raw_y ~ raw_x + raw_z + g | raw_firm", data)
    fit.report(tmp_path / "report.html", labels=labels, bayes=False)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<b " not in page
    assert "\x1b" not in page
    text = visible(section(page, "The answer") + section(page, "The data"))
    assert f"where {MARKUP} is 1 higher" in text
    assert "raw_" not in text


def test_a_report_with_a_weighted_model_takes_at_most_70_passes_for_all_its_checks(
    report, monkeypatch
):
    random = np.random.default_rng(0)
    x, z, noise = random.normal(size=(3, 120_000))
    data = {"y": x + z + np.exp(x / 2) * noise, "x": x, "z": z, "g": list("abc") * 40_000}
    fit = probreg.fit("y ~ x + z + g", data)
    sizes = []
    total = MaskedSource.total

    def counted(source, *arguments):
        result = total(source, *arguments)
        sizes.append(source.row_counts.used)
        return result

    monkeypatch.setattr(MaskedSource, "total", counted)
    assert "After weighting" in report(fit)
    assert 20 < sizes.count(len(x)) <= 70


def test_findings_use_the_readers_words(data, report):
    labels = {"hill": "Yield (kg)", "x": "Dose (mg)"}
    text = visible(report(probreg.fit("hill ~ x", data), labels=labels))
    assert "The mean of Yield bends with Dose:" in text
