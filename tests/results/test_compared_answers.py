"""`compare` with a focus, rows of one's own, other stars, and `Fits`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg
from probreg import ProbregError


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(5)
    rows = pd.DataFrame({"arm": rng.choice(["a", "b"], 200), "age": rng.uniform(30, 60, 200)})
    rows["site"] = rng.choice(["north", "south"], 200)
    rows["y"] = 0.1 * rows.age + (rows.arm == "b") * (0.2 * rows.age - 7) + rng.normal(size=200)
    return rows


@pytest.fixture(scope="module")
def fits(trial):
    return [probreg.fit(formula, trial) for formula in ("y ~ arm", "y ~ arm * age")]


def cells(comparison, heading):
    rows = (line.strip("|").split("|") for line in comparison.to_markdown().splitlines())
    return next([cell.strip() for cell in row[1:]] for row in rows if row[0].strip() == heading)


def test_a_focus_shows_the_effect_where_the_coefficient_misleads(fits, trial):
    both = probreg.compare(*fits, focus=["arm", "age"], labels={"arm": "Arm"})
    params = fits[1].params
    effect = params["arm[T.b]"] + params["arm[T.b]:age"] * trial.age.mean()
    assert params["arm[T.b]"] < 0 < effect
    assert_allclose(both.params.loc["arm: b - a"], [fits[0].params["arm[T.b]"], effect])
    assert_allclose(both.bse["(2)"], fits[1].effects()["std_error"])
    assert cells(both, "Arm: b vs a")[1] == f"{effect:.3f}"
    assert cells(both, "age")[0] == ""
    assert "Intercept" not in both.to_text()


def test_a_focus_may_be_named_and_may_be_a_table(fits):
    lift = "mean(arm='b') / mean(arm='a') - 1"
    both = probreg.compare(*fits, focus={"Lift": lift, "Means": fits[0].means("arm")})
    assert_allclose(both.params.iloc[0], [fit.estimate(lift)["estimate"].item() for fit in fits])
    assert_allclose(both.params.iloc[1:, 1], fits[1].means("arm")["estimate"])
    assert both.params.index[0] == "Lift"


def test_an_answer_that_cannot_be_estimated_has_its_reason(trial):
    trial = trial.assign(person=np.arange(200) // 4, old=np.arange(200) // 4 % 2)
    with pytest.warns(probreg.ProbregWarning, match="Aliased"):
        fits = [probreg.fit(formula, trial) for formula in ("y ~ old", "y ~ old + age | person")]
    both = probreg.compare(*fits, focus="old")
    assert cells(both, "old")[1] == "n/a"
    assert "there is no estimate, as" in " ".join(both.to_text().split())


def test_posteriors_answer_from_their_draws(fits):
    posteriors = [fit.bayes(sampler="exact", seed=1) for fit in fits]
    both = probreg.compare(*posteriors, focus="arm")
    assert_allclose(
        both.params.iloc[0], [p.effects(of="arm")["estimate"].item() for p in posteriors]
    )


def test_stars_take_levels_in_any_order(fits):
    p_value = fits[0].pvalues["arm[T.b]"]
    levels = (p_value / 2, 0.1, p_value * 2)
    starred = probreg.compare(fits[0], stars=levels)
    assert cells(starred, "arm: b")[0].count("*") == 2
    assert "* p < 0.1, ** p <" in starred.to_text()
    usual = probreg.compare(fits[0], stars=(0.05, 0.01, 0.001))
    assert probreg.compare(fits[0], stars=True).to_latex() == usual.to_latex()


def test_rows_of_ones_own_stay_text(fits):
    extra = {"Controls": [False, True], "Share & rest": ["5%", None], "Mean": np.array([1.5, 2])}
    both = probreg.compare(*fits, extra=extra)
    assert cells(both, "Controls") == ["No", "Yes"]
    assert cells(both, "Mean") == ["1.5", "2"]
    assert r"Share \& rest" in both.to_latex()
    assert r"5\%" in both.to_latex()


def test_fits_are_headed_by_their_keys(fits, trial):
    each = probreg.fit_each("y ~ arm", trial, by="site")
    both = probreg.compare(fits[0], each, focus="arm")
    assert list(both.params) == ["(1)", "north", "south"]
    assert_allclose(both.params.iloc[0, 1:], each.table("arm")["estimate"])
    assert list(probreg.compare(each, each).params)[::2] == ["north (1)", "north (3)"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"focus": "agee"}, "Did you mean 'age'"),
        ({"focus": []}, "A focus is"),
        ({"focus": "arm", "keep": "arm"}, "Use one"),
        ({"extra": {"Controls": ["No"]}}, "2 in all"),
        ({"extra": {"Controls": "No"}}, "2 in all"),
        ({"stars": (5, 1)}, "levels such as"),
    ],
)
def test_bad_options_say_why(fits, options, message):
    with pytest.raises(ProbregError, match=message):
        probreg.compare(*fits, **options)
