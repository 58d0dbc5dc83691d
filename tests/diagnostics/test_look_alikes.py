"""Things that pass for a fault, faults that pass for another, and what a reader is told of them."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import probreg


def world(rows=200, seed=0):
    random = np.random.default_rng(seed)
    data = pd.DataFrame(random.normal(size=(rows, 3)), columns=["x", "e", "u"])
    return data.assign(y=data.x + data.e)


def found(formula, data, **options):
    findings = probreg.fit(formula, data, **options).diagnose().findings
    return list(zip(findings.kind, findings.variable, strict=True))


@pytest.fixture
def report(tmp_path):
    def words(fit, **options):
        fit.report(tmp_path / "report.html", bayes=False, **options)
        page = (tmp_path / "report.html").read_text(encoding="utf-8")
        return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page)).split())

    return words


RECODINGS = {
    "passed": lambda y: y > 0,
    "lowest": lambda y: 1 * (y < y.quantile(0.15)),
    "grade": lambda y: pd.cut(y, [-9, -1, 0, 1.5, 9], labels=list("DACB")).astype(str),
    "decile": lambda y: pd.qcut(y, 10).astype(str),
    "rounded": lambda y: (3 * y).round(),
}


@pytest.mark.parametrize("name", RECODINGS)
def test_a_recoding_of_the_response_is_no_grouping(name):
    for seed in range(3):
        data = world(seed=seed)
        assert found("y ~ x", data.assign(code=RECODINGS[name](data.y))) == []


@pytest.mark.parametrize("effect", [2, 6, 30])
def test_true_groups_are_named_however_far_apart(effect):
    data = world().assign(g=lambda d: d.u.rank() % 20, y=lambda d: d.y + effect * np.sin(d.g))
    assert found("y ~ x", data) == [("dependence", "g")]


def test_a_measurement_in_whole_numbers_is_no_cluster():
    data = world(1000).assign(size=lambda d: (10 * (d.e + d.u)).round())
    assert found("y ~ x", data) == []


def test_whole_units_far_from_zero_are_no_count():
    for seed in range(5):
        data = world(seed=seed).assign(y=lambda d: (70 * np.exp(0.135 * d.x + 0.12 * d.e)).round())
        assert ("response", "y") not in found("y ~ x", data)


def test_a_typing_error_in_a_count_is_still_found():
    data = world()
    data["y"] = np.random.default_rng(0).poisson(np.exp(0.5 + 0.4 * data.x))
    assert found("y ~ x", data) == [("response", "y")]
    data.loc[7, "y"] = 200
    assert found("y ~ x", data) == [("response", "y"), ("outlier", "y")]


def test_a_typing_error_in_x_is_a_warning_that_names_its_row(report):
    data = world()
    data.loc[3, "x"] = 500
    words = report(probreg.fit("y ~ x", data))
    assert "Row 3 lies far from the rest. Without row 3, y is" in words


@pytest.mark.parametrize("keys", [["y"], ["block", "y"]])
@pytest.mark.parametrize("ascending", [True, False])
def test_a_file_sorted_by_the_response_is_no_series(keys, ascending):
    data = world().assign(block=lambda d: d.u.round()).sort_values(keys, ascending=ascending)
    assert found("y ~ x", data.assign(number=range(200))) == []
    bent = data.assign(y=data.y + data.x**2).sort_values(keys, ascending=ascending)
    assert found("y ~ x", bent) == [("curve", "x")]


def test_a_series_that_only_rises_is_still_one():
    data = world().assign(y=lambda d: np.exp(d.e).cumsum())
    trending = data.assign(x=np.exp(data.u / 2).cumsum())
    assert found("y ~ x", trending)[0] == ("dependence", None)
    assert found("y ~ x", data.assign(year=range(1800, 2000)))[0] == ("dependence", "year")


def test_the_report_keeps_the_condition_on_an_order_that_nobody_declared(report):
    data = world().ewm(alpha=0.15).mean()
    words = report(probreg.fit("y ~ x", data))
    assert "Are they in time order? If they are in time order, y is" in words
    assert "in time order" not in report(probreg.fit("y ~ x", data.assign(t=range(200)), time="t"))


def test_absorbed_levels_are_named_after_a_repair():
    data = world(400).assign(g=list("dbca") * 100)
    data["y"] = data.x**2 + data.e * data.g.map({"a": 1, "b": 4, "c": 0.3, "d": 1})
    assert "for 'b' as for 'c'" in probreg.fit("y ~ x | g", data).diagnose().findings.message[1]


def test_random_effects_get_no_ratio_of_errors_that_their_fix_would_not_give():
    data = world(400).assign(g=np.arange(400) // 20, t=np.arange(400) % 20)
    data["y"] = data.x + data.groupby("g").e.cumsum()
    findings = probreg.fit("y ~ x + (1 | g)", data, time="t", panel="g").diagnose().findings
    assert findings.kind[0] == "dependence"
    assert "do not allow for that, and may be too small" in findings.message[0]


def test_an_interaction_that_is_promised_after_a_spline_is_found_after_it():
    data = world(600).assign(x=np.linspace(-2, 2, 600))
    data["y"] = data.e + 3 * np.sin(2 * data.x) + 0.4 * data.x * data.u
    fit = probreg.fit("y ~ x + u", data)
    findings = fit.diagnose().findings
    assert findings.kind.tolist() == ["curve", "interaction"]
    assert "cr(x" in findings.fix[0]["formula"]
    assert fit.refit(**findings.fix[0]).diagnose().findings.kind.tolist() == ["interaction"]
    assert fit.refit(**findings.fix[1]).diagnose().findings.empty


def test_true_and_false_are_told_in_percentage_points(report):
    data = world().assign(y=lambda d: d.y > 0)
    slope = 100 * stats.linregress(data.x, 1 * data.y).slope
    assert f"y is true is {slope:.1f} percentage points" in report(probreg.fit("y ~ x", data))


def test_random_walks_get_dependence_and_no_curve():
    walks = (world(seed=seed).cumsum().assign(t=range(200)) for seed in range(25))
    runs = [probreg.fit("e ~ x", data, time="t")._state.advised() for data in walks]
    assert {findings[0].kind for findings in runs} == {"dependence"}
    assert sum(finding.kind == "curve" for findings in runs for finding in findings) <= 2


def test_a_true_curve_over_time_comes_before_a_mild_persistence():
    data = world().assign(t=range(200))
    data["y"] = (data.t / 40) ** 2 + data.e.ewm(alpha=0.6).mean()
    assert found("y ~ t", data, time="t") == [("curve", "t"), ("dependence", "t")]


def test_seasons_that_grow_with_a_series_want_a_log():
    data = world(144).assign(t=range(144), month=lambda d: d.t % 12)
    trend = 0.013 * data.t - 2e-5 * data.t**2
    data["y"] = np.exp(trend + 0.2 * np.sin(data.t * np.pi / 6) + data.e.ewm(alpha=0.4).mean() / 12)
    assert found("y ~ t + C(month)", data)[0] == ("scale", "y")


def test_a_power_law_with_a_few_strays_wants_logs():
    data = world(40, seed=3).assign(x=lambda d: np.exp(3 * d.x))
    data["y"] = data.x**0.75 * np.exp(0.6 * data.e - 3 * data.x.rank().isin([36, 38, 40]))
    assert probreg.fit("y ~ x", data).diagnose().findings.fix[0] == {"formula": "log(y) ~ log(x)"}


def test_small_points_of_wording(report):
    data = world().assign(twice=lambda d: 2 * d.x)
    with pytest.warns(probreg.ProbregWarning):
        fit = probreg.fit("y ~ x + u + twice", data)
    words = report(fit, focus="x", labels={"x": "Rate (%)"})
    assert "This compares rows that are alike in u." in words
    assert "is 1 percentage point higher" in words


def test_robust_errors_are_urged_only_where_they_differ():
    data = world(1000).assign(x=np.linspace(1, 3, 1000), y=lambda d: d.x * d.e)
    assert (
        "That changes the slopes' errors little" in probreg.fit("y ~ x", data).diagnose().advice[0]
    )
    data["y"] = (0.2 + (data.x - 2) ** 2) * data.e
    assert "so quote the robust ones" in probreg.fit("y ~ x", data).diagnose().advice[0]


def test_numbered_units_with_dropout_are_no_amount():
    random = np.random.default_rng(0)
    unit, time = np.divmod(np.arange(400), 10)
    y = unit / 10 + random.normal(size=40)[unit] / 2 + random.normal(size=400)
    data = pd.DataFrame({"chick": unit, "time": time, "y": y}).query("chick % 7 > 0 or time < 2")
    assert found("y ~ time", data)[0] == ("dependence", "chick")
