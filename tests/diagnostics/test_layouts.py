"""Panels, seasons and trending series, in any order of the rows; and what no fix may do."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import probreg

# Dummies have no clustered errors, and a random walk's AR(1) fit says what it is.
pytestmark = pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")


def findings(formula, data, **options):
    fit = probreg.fit(formula, data, **options)
    found = fit._state.advised()
    for finding in found:
        if finding.fix:
            fit.refit(**finding.fix)
    return [(finding.kind, finding.variable, finding.fix) for finding in found]


def persistent(shocks, rho):
    return pd.DataFrame(shocks).ewm(alpha=1 - rho, adjust=False).mean().to_numpy() / (1 - rho)


def panel(states=20, years=12, rho=0.8):
    random = np.random.default_rng(0)
    state, year = np.divmod(np.arange(states * years), years)
    errors = persistent(random.normal(size=(years + 50, states)), rho)[50:].T.ravel()
    law = 1 * (year >= random.integers(2, 2 * years, states)[state])
    y = errors + random.normal(size=states)[state]
    return pd.DataFrame(
        {"y": y, "law": law, "state": [f"s{s}" for s in state], "year": year + 1990}
    )


def monthly(rho=0.6, rows=180):
    random = np.random.default_rng(0)
    date = pd.date_range("2000-01-01", periods=rows, freq="MS")
    x = random.normal(size=rows)
    errors = persistent(random.normal(size=rows + 50), rho)[50:, 0]
    return pd.DataFrame({"y": x + errors + 3 * np.sin(date.month / 2), "x": x, "date": date})


def shuffled(data):
    return data.sample(frac=1, random_state=0)


@pytest.mark.parametrize("arrange", [pd.DataFrame.copy, shuffled])
@pytest.mark.parametrize("effects", ["+ C(state) + C(year)", "| state + year"])
@pytest.mark.parametrize("years", [lambda y: y, lambda y: y - 1989, lambda y: y.astype(str)])
def test_a_panel_with_effects_is_clustered_by_its_units(arrange, effects, years):
    data = arrange(panel()).assign(year=lambda d: years(d.year))
    assert findings(f"y ~ law {effects}", data) == [("dependence", "state", {"cluster": "state"})]


def test_persistence_shows_in_a_short_panel_though_its_effects_hide_it():
    found = findings("y ~ law | state", panel(states=150, years=4, rho=0.7))
    assert found == [("dependence", "state", {"cluster": "state"})]


def test_a_time_that_is_declared_without_its_units_does_not_hide_them():
    found = findings("y ~ law | state + year", panel(), time="year")
    assert found == [("dependence", "state", {"cluster": "state"})]


@pytest.mark.parametrize("effects", ["+ C(state) + C(year)", "| state + year", "+ (1 | state)"])
def test_the_effects_of_a_sound_panel_are_no_dependence(effects):
    assert findings(f"y ~ law {effects}", panel(states=40, years=4, rho=0)) == []


@pytest.mark.parametrize(("effects", "states"), [("C(state)", 4), ("(1 | state)", 20)])
def test_few_units_and_random_effects_get_ar1_errors(effects, states):
    fix = {"correlation": "ar1", "time": "year", "panel": "state"}
    data = shuffled(panel(states, years=30))
    assert findings(f"y ~ law + {effects}", data)[0] == ("dependence", "state", fix)


@pytest.mark.parametrize("source", ["file", "dask"])
def test_files_and_dask_find_the_same(source, tmp_path):
    data = shuffled(panel())
    data.to_csv(tmp_path / "rows.csv", index=False)
    given = {"file": tmp_path / "rows.csv", "dask": dd.from_pandas(data, 3)}[source]
    formula = "y ~ law + C(state) + C(year)"
    assert findings(formula, given) == [("dependence", "state", {"cluster": "state"})]


@pytest.mark.parametrize(
    ("columns", "term", "time"),
    [(["date"], "month(date)", "date"), (["year", "month"], "C(month)", "12 * year + month")],
)
def test_a_season_comes_first_and_then_the_persistence(columns, term, time):
    data = monthly().assign(year=lambda d: d.date.dt.year, month=lambda d: d.date.dt.month)
    season, persistence = findings("y ~ x", shuffled(data[["y", "x", *columns]]))
    assert (season[0], season[2]) == ("season", {"formula": f"y ~ x + {term}"})
    assert persistence[2] == season[2] | {"cov_type": "HAC", "time": time}


def test_dates_held_as_text_show_a_season_but_give_no_fix_that_would_be_refused():
    data = shuffled(monthly().astype({"date": str}))
    assert findings("y ~ x", data) == [
        ("season", "month(date)", None),
        ("dependence", "date", None),
    ]


def test_a_month_that_does_not_come_round_is_no_season():
    data = panel(rho=0).assign(month=lambda d: d.pop("year") - 1989)
    data["y"] += np.sin(data.month)
    assert "season" not in [kind for kind, _, _ in findings("y ~ law | state", data)]


def test_series_that_wander_are_offered_differences_even_under_hac():
    walks = np.random.default_rng(0).normal(size=(200, 2)).cumsum(axis=0)
    data = pd.DataFrame(walks, columns=["y", "x"]).assign(year=range(1800, 2000))
    differences = {"formula": "diff(y) ~ diff(x)", "time": "year"}
    fixes = [fix for _, _, fix in findings("y ~ x", data)]
    assert fixes == [{"correlation": "ar1", "time": "year"}, differences]
    under_hac = findings("y ~ x + year", data, time="year", cov_type="HAC")
    assert under_hac == [("dependence", "year", {"formula": "diff(y) ~ diff(x)"})]


@pytest.mark.parametrize(
    ("formula", "options", "fix"),
    [
        ("y ~ x", {"cluster": "state"}, {"formula": "y ~ x | state"}),
        ("y ~ x + (1 | state)", {}, {"formula": "y ~ x | state", "cluster": "state"}),
    ],
)
def test_another_slope_between_groups_is_mended_by_absorbing_them(formula, options, fix):
    data = panel(rho=0)
    random = np.random.default_rng(1)
    level = random.normal(size=20).repeat(12)
    data["x"] = level + random.normal(size=240)
    data["y"] += data.x
    assert findings(formula, data, **options) == []
    data["y"] -= 3 * level
    assert findings(formula, data, **options) == [("between", "x", fix)]


MEDIATORS = {
    "yes or no": lambda m: m > 2,
    "three kinds": lambda m: pd.qcut(m, 3, labels=list("abc")),
    "dollars": lambda m: (100 * m).round().astype(int),
    "heaped dollars": lambda m: 50 * (4 * m).round().astype(int),
    "mostly nothing": lambda m: (10 * (m - 3)).round().clip(0).astype(int),
}


@pytest.mark.parametrize("name", MEDIATORS)
def test_no_fix_adds_a_mediator_or_clusters_on_it(name):
    x, own, e = np.random.default_rng(0).normal(size=(3, 600))
    mediator = pd.Series(4 * (x > 0) + own)
    data = pd.DataFrame({"x": x, "y": 2 * mediator + e, "m": MEDIATORS[name](mediator)})
    assert findings("y ~ x + I(x > 0)", data) == []


def test_the_order_of_the_rows_is_a_last_question_and_only_if_it_is_strong():
    random = np.random.default_rng(0)
    x, shocks = random.normal(size=(2, 1000))
    weak = {"x": x, "y": x + persistent(shocks, 0.25)[:, 0]}
    assert findings("y ~ x", weak) == []
    assert findings("y ~ x", weak | {"day": np.arange(1000)})[0][:2] == ("dependence", "day")
    strong = {"x": x, "y": x + 0.3 * x**2 + persistent(shocks, 0.8)[:, 0]}
    curve, order = probreg.fit("y ~ x", strong)._state.advised()
    assert (curve.kind, order.is_order_guessed) == ("curve", True)
    assert order.fix == curve.fix | {"cov_type": "HAC"}
    assert order.message.startswith("Are the rows in time order?")
    assert order.message.endswith("These figures are from the model with the curve.")


def test_engels_one_story_is_the_variance():
    found = findings("foodexp ~ income", "examples/data/engel.csv")
    assert found == [("variance", "income", {"variance": "auto"})]


def test_standards_that_miss_the_line_each_in_its_own_way_are_a_curve():
    x = np.repeat(np.arange(6), 5)
    y = 20 * x + np.array([0, -2, 2, 0, -3, 3])[x] + np.random.default_rng(0).normal(size=30)
    assert [kind for kind, _, _ in findings("y ~ x", {"x": x, "y": y})] == ["curve"]


def test_a_typing_error_shows_among_skewed_groups():
    random = np.random.default_rng(0)
    g, x = np.arange(2000) // 10, random.normal(size=2000)
    y = x + random.gamma(2, size=200)[g] + random.gamma(2, size=2000) + 28 * (np.arange(2000) == 7)
    found = findings("y ~ x", {"x": x, "y": y, "g": g})
    assert [kind for kind, _, _ in found] == ["dependence", "outlier", "tails"]


def test_rows_that_hide_one_another_are_found_together():
    x, e = np.random.default_rng(0).normal(size=(2, 40))
    y = x + e / 2 + 6 * (x > np.sort(x)[-12]) * (np.arange(40) % 3 > 0)
    first = probreg.fit("y ~ x", {"x": x, "y": y})._state.diagnosis.findings.causes[0]
    assert sorted(first.rows) == np.flatnonzero(y - x > 3).tolist()
