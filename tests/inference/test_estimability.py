"""No number gets an interval if it depends on which aliased column was dropped."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg
from probreg import ProbregError, ProbregWarning

pytestmark = pytest.mark.filterwarnings("ignore:Aliased", "ignore:There is no standard error")
TIMES = [-5, -4, -3, -2, 0, 1, 2, 3, 4, 5]  # since the event, but for the baseline
LEADS = [f"d{position}" for position in range(len(TIMES))]
KINDS = {
    "classical": ("{} | id + t", {}),
    "dummies": ("{} + C(id) + C(t)", {}),
    "robust": ("{} | id + t", {"cov_type": "robust"}),
    "clustered": ("{} | id + t", {"cluster": "id"}),
    "weighted": ("{} | id + t", {"weights": "w", "cov_type": "HC3"}),
    "mixed": ("{} + C(cohort) + C(t) + (1 | id)", {}),
}


@pytest.fixture(scope="module")
def events():
    """Give two cohorts that are treated a period apart, and a third that has no event time."""
    random = np.random.default_rng(0)
    data = pd.DataFrame({"id": np.repeat(range(18), 10), "t": np.tile(range(10), 18)})
    data["cohort"] = data.id // 6
    data["rel"] = data.t - data.cohort.map({0: 4, 1: 5})
    data["x"], noise = random.normal(size=(2, 180))
    data["w"] = random.uniform(1, 2, 180)
    data["y"] = 2.0 * (data.rel >= 0) + data.x + random.normal(size=18)[data.id] + noise
    data["treated"] = 1 * (data.cohort == 0)
    data["after"] = 1 * (data.t >= 4)
    return data.assign(**{name: 1 * (data.rel == k) for name, k in zip(LEADS, TIMES, strict=True)})


def test_an_event_study_with_no_controls_has_no_errors(events, tmp_path):
    with pytest.warns(ProbregWarning, match="would change if another column were dropped"):
        fit = probreg.fit("y ~ x + C(rel, Treatment(-1)) | id + t", events, cluster="id")
    fit.save(tmp_path / "fit.json")
    for result in (fit, probreg.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        table = result.table()
        assert table["estimate"].notna().sum() == 10
        assert table.dropna(subset="p_value").index.tolist() == ["x"]
        assert result.cov_params().notna().to_numpy().sum() == 1
        assert "which of the aliased columns" in table.attrs["reasons"][table.index[0]]
        assert "every row of 6 of the 18 levels of id" in " ".join(str(result).split())
    assert probreg.compare(fit, stars=True).to_text().count("**") <= 3  # x's, and the legend's
    assert fit.effects().dropna(subset="lower").index.tolist() == ["x"]


@pytest.mark.parametrize("dtype", [int, bool])
@pytest.mark.parametrize("kind", KINDS)
def test_whatever_has_an_interval_is_the_same_whichever_column_is_dropped(events, kind, dtype):
    formula, options = KINDS[kind]
    data = events.dropna().astype(dict.fromkeys(LEADS, dtype))
    d = [f"{name}[T.True]" if dtype is bool else name for name in LEADS]
    bends = [f"{d[4]} - 2 * {d[5]} + {d[6]}", f"{d[7]} - 2 * {d[8]} + {d[9]}", f"{d[5]} - {d[4]}"]

    def answers(leads):
        fit = probreg.fit("y ~ x + " + formula.format(" + ".join(leads)), data, **options)
        assert len(fit.aliased) == 1
        with pytest.raises(ProbregError, match="which of the aliased"):
            fit.test(f"{d[3]} = 0")
        assert_allclose(fit.test(f"{bends[1]} = 0").p_value, fit.estimate(bends[1]).p_value)
        tables = [fit.table(), fit.estimate(bends), fit.effects(), fit.contrasts("d5")]
        shown = pd.concat(
            [table.reset_index(names=list("ab")[: table.index.nlevels]) for table in tables]
        )
        return (
            shown.dropna(subset="lower")
            .set_index("a")
            .sort_index(kind="stable")
            .loc[:, "estimate":"upper"]
        )

    one, other = answers(LEADS), answers(LEADS[::-1])
    assert {"x", *bends[:2]} <= set(one.index)
    assert not {*d, *LEADS, bends[2]} & set(one.index)
    pd.testing.assert_frame_equal(one, other, rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "without"),
    [
        ("y ~ x + w + total", "y ~ x + w"),
        ("y ~ 0 + C(t) + x + w + total", "y ~ 0 + C(t) + x + w"),
        ("y ~ x + w + total | id", "y ~ x + w | id"),
        ("y ~ C(id) + x + cohort", "y ~ C(id) + x"),
        ("y ~ C(id) + C(cohort) + x", "y ~ C(id) + x"),
        ("y ~ treated * after | id + t", "y ~ treated:after | id + t"),
        ("y ~ C(t) + x + t | id", "y ~ C(t) + x | id"),
    ],
)
def test_a_term_that_only_repeats_others_is_simply_absent(events, formula, without):
    data = events.assign(total=events.x + events.w + 3)
    expected = probreg.fit(without, data).table()
    assert_allclose(probreg.fit(formula, data).table().dropna(), expected, 1e-8)


def test_an_interaction_that_is_confounded_with_blocks_is_simply_absent():
    data = pd.MultiIndex.from_product([range(3), *[(0, 1)] * 3], names=list("rabc")).to_frame()
    data["block"] = 2 * data.r + (data.a + data.b + data.c) % 2
    data["y"] = np.random.default_rng(0).normal(size=24)
    whole = probreg.fit("y ~ C(block) + C(a) * C(b) * C(c)", data).table().dropna()
    assert_allclose(whole, probreg.fit("y ~ C(block) + (C(a) + C(b) + C(c))**2", data).table())


def test_a_named_baseline_settles_the_choice(events):
    named = probreg.fit("y ~ treated:C(t, Treatment(3)) | id + t", events)
    assert named.bse.notna().sum() == 9
    assert probreg.fit("y ~ treated:C(t) | id + t", events).bse.isna().all()


def test_two_numbers_that_differ_by_the_groups_are_not_told_apart(events):
    data = events.assign(age=events.t + 20 + events.id, tenure=events.t + events.cohort)
    fit = probreg.fit("y ~ x + age + tenure | id", data)
    assert fit.bse.notna().tolist() == [True, False, False]
    assert_allclose(fit.estimate("age + tenure"), probreg.fit("y ~ x + t | id", data).table()[1:])
    assert fit.estimate("x + tenure**2")["estimate"].isna().all()


@pytest.mark.parametrize("options", [{}, {"cov_type": "robust"}])
def test_a_posterior_gives_no_more_than_its_fit(events, options):
    fit = probreg.fit(f"y ~ x + {' + '.join(LEADS)} | id + t", events.dropna(), **options)
    posterior = fit.bayes(sampler="exact", seed=1)
    table = posterior.table()
    assert table.dropna(subset="lower").index.tolist() == ["x", "sigma"]
    assert table.attrs["reasons"] == fit.table().attrs["reasons"]
    assert posterior.compare().loc["d3", ["ls_lower", "posterior_lower"]].isna().all()
    asked = ["d7 - 2 * d8 + d9", "d3", "d9"]
    drawn, fitted = posterior.estimate(asked), fit.estimate(asked)
    assert drawn.attrs["reasons"] == fitted.attrs["reasons"]
    assert_allclose(drawn["std_error"], fitted["std_error"], 0.15)
    with pytest.raises(ProbregError, match="which of the aliased"):
        posterior.prob("d3 > 0")
    assert "d3" in str(posterior)


@pytest.mark.parametrize(
    ("terms", "estimable"),
    [
        ("x + treated:after | id + t", ["x"]),
        ("x + I(treated * after) | id + t", ["x"]),
        ("x + treated:after + C(id) + C(t)", ["x", *(f"t: {t} - 0" for t in range(1, 10))]),
        ("treated:after | id", ["after"]),
        ("x + x:t | t", ["x"]),
        ("x + x:C(cohort) | id", ["x"]),
        ("x + x:w | id", ["x", "w"]),
        ("x + x:treated + (1 | id)", ["x", "treated"]),
    ],
)
def test_a_variable_whose_main_effect_is_absorbed_has_no_effect(events, terms, estimable):
    fit = probreg.fit(f"y ~ {terms}", events)
    effects = fit.effects()
    effects = effects[~effects.index.str.startswith("id:")]
    assert sorted(effects.dropna(subset="estimate").index) == sorted(estimable)
    assert all(
        "main effect" in effects.attrs["reasons"][name]
        for name in effects.index.difference(estimable)
    )
    if "treated" in terms:
        for table in (fit.means("treated"), fit.contrasts("treated")):
            assert table["estimate"].notna().all() == ("treated" in estimable)


def test_a_report_claims_nothing_that_is_not_identified(events, tmp_path):
    fit = probreg.fit("y ~ C(rel, Treatment(-1)) | id + t", events, cluster="id")
    fit.report(tmp_path / "report.html", bayes=False)
    page = (tmp_path / "report.html").read_text()
    assert "(95% interval" not in page
    assert "every row of 6 of the 18 levels of id" in page


def test_units_are_lost_only_to_missing_values(events, tmp_path, block_rows):
    block_rows(16)
    data = events.assign(unit=events.id.map("unit {}".format).where(events.index > 0))
    data.to_csv(tmp_path / "events.csv", index=False)
    for source in (data, tmp_path / "events.csv"):
        fit = probreg.fit("y ~ rel", source, cluster="unit", subset="id not in (1, 17)")
        assert "Missing values drop every row of 5 of the 16 levels of unit." in str(fit)
    assert "every row" not in str(probreg.fit("y ~ x", data, cluster="unit"))


@pytest.mark.parametrize("formula", ["y ~ x + w + t", "y ~ x + w | id"])
@pytest.mark.parametrize("cov_type", ["classical", "robust"])
def test_no_residual_df_give_nan_with_the_reason(events, formula, cov_type):
    data = events.iloc[[0, 1, 12, 15]]
    with pytest.warns(ProbregWarning, match="no residual df"):
        fit = probreg.fit(formula, data, cov_type=cov_type)
    with pytest.warns(ProbregWarning, match="no residual df"):
        predicted = fit.predict(data, "observation")
    for table in (fit.table(), fit.effects(), fit.estimate("x + w"), fit.anova(), predicted):
        assert table.filter(["lower", "p_value"]).isna().all(axis=None)
        assert all("no residual df" in table.attrs["reasons"][row] for row in table.index)
    assert np.isnan([fit.sigma, fit.llf, fit.aic, fit.fvalue]).all()
