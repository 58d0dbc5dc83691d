"""One suite for every kind of fit, made from what each says of itself.

Run this file to print the manual's table of what combines with what.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import probreg
from probreg import ProbregError
from probreg.estimators.choice import KINDS
from probreg.estimators.description import Feature

ROOT = Path(__file__).parent.parent
# What makes each kind, after the terms of a formula.
GROUPS = {"absorbed": "| firm", "mixed": "+ (1 | firm)", "ar1_mixed": "+ (1 | firm)"}
AR1 = {"correlation": "ar1", "time": "visit", "panel": "unit"}
MAKING = {
    "resistant": {"resistant": True},
    "ar1": AR1,
    "ar1_mixed": AR1,
    "unstructured": AR1 | {"correlation": "unstructured"},
}
OPTIONS = {
    "plain": {},
    "weighted": {"weights": "w"},
    "known": {"weights": "w", "weight_type": "known"},
    "frequency": {"weights": "f", "weight_type": "frequency"},
    "survey": {"weights": "w", "weight_type": "sampling", "strata": "g", "cluster": "firm"},
    "clustered": {"cluster": "firm"},
    "variance": {"variance": "~ log(x)"},
}
DATA = pd.read_csv(ROOT / "tests/data/sample.csv")
DATA["y"] += 20 + 3 * np.sin(DATA.firm)
DATA["unit"], DATA["visit"] = divmod(DATA.firm * 1000 + DATA.groupby("firm").cumcount(), 4)
DATA["era"] = DATA.year % 2
LAST_VISITS = DATA.query("visit == 3 and unit <= 1000")
FEW_DRAWS = {"draws": 20, "chains": 1, "seed": 1}
pytestmark = pytest.mark.filterwarnings("ignore::probreg.ProbregWarning", "ignore::UserWarning")


@pytest.fixture(autouse=True)
def few_refits(monkeypatch):
    monkeypatch.setattr("probreg.bayes.loo.by_units.SAMPLED_FOLDS", 2)
    monkeypatch.setattr("probreg.bayes.loo.unit_densities.REFIT_DRAWS", 20)


def formula(kind, left="y", terms="x + g"):
    return f"{left} ~ {terms} {GROUPS.get(kind.key, '')}"


def fit(kind, left="y", terms="x + g", **options):
    return probreg.fit(formula(kind, left, terms), DATA, **MAKING.get(kind.key, {}) | options)


def nested_test(kind):
    [test] = probreg.compare(fit(kind, terms="x"), fit(kind)).tests
    assert 0 < test.p_value < 1


def likelihood(kind):
    assert np.isfinite([fit(kind).llf, fit(kind).aic, fit(kind).bic]).all()


def forecast(kind):
    timed = fit(kind, time="visit", panel="unit", subset="visit < 3 or unit > 1000")
    assert np.isfinite(timed.forecast(LAST_VISITS)).all(axis=None)


def posterior(kind, **options):
    sampler = "exact" if kind.supports(Feature.EXACT_SAMPLER) else "nuts"
    return fit(kind, **options).bayes(sampler=sampler, **FEW_DRAWS)


USES = {
    Feature.VARIANCE_MODEL: [lambda k: fit(k, variance="~ x"), lambda k: fit(k, variance="auto")],
    Feature.VARIANCE_OF_MEAN: [lambda k: fit(k, variance="mean")],
    Feature.SEVERAL_RESPONSES: [lambda k: fit(k, "y + v")],
    Feature.PENALTY: [
        lambda k: probreg.ridge(formula(k), DATA, penalty=1),
        lambda k: probreg.gradient_descent(formula(k), DATA),
    ],
    Feature.ROBUST_ERRORS: [lambda k: fit(k, cov_type="robust"), lambda k: fit(k, cluster="firm")],
    Feature.ROW_SANDWICHES: [
        lambda k: fit(k, cov_type="HC3"),
        lambda k: fit(k).with_cov("HAC"),
        lambda k: fit(k, cov_type="cluster", cluster="firm"),
    ],
    Feature.KENWARD_ROGER: [lambda k: fit(k, cov_type="kenward-roger")],
    Feature.ERROR_COV: [lambda k: fit(k).error_cov()],
    Feature.LIKELIHOOD: [likelihood],
    Feature.NESTED_TESTS: [nested_test],
    Feature.RSQUARED_ADJ: [lambda k: fit(k).rsquared_adj],
    Feature.RSQUARED_WITHIN: [lambda k: fit(k).rsquared_within],
    Feature.RSQUARED_CONDITIONAL: [lambda k: fit(k).rsquared_conditional],
    Feature.GROUP_EFFECTS: [lambda k: fit(k).group_effects(), lambda k: fit(k).plot("groups")],
    Feature.GROUP_COV: [lambda k: fit(k).group_cov()],
    Feature.ROW_WEIGHTS: [lambda k: fit(k).row_weights],
    Feature.EMPIRICAL_INTERVALS: [
        lambda k: fit(k).predict(DATA.head(), "observation", shape="empirical")
    ],
    Feature.DIAGNOSIS: [
        lambda k: fit(k).diagnose(),
        lambda k: fit(k).influence(),
        lambda k: fit(k).plot("qq"),
    ],
    Feature.FORECAST: [forecast],
    Feature.PERMUTATION: [lambda k: fit(k).permutation_test("x", draws=19)],
    Feature.REFIT: [lambda k: fit(k).refit(weights="w")],
    Feature.STATSMODELS: [lambda k: fit(k).to_statsmodels()],
    Feature.POSTERIOR: [posterior, lambda k: fit(k).pymc_model()],
    Feature.EXACT_SAMPLER: [lambda k: fit(k).bayes(sampler="exact", **FEW_DRAWS)],
    Feature.STUDENT_T: [lambda k: fit(k).bayes(likelihood="student", **FEW_DRAWS)],
    Feature.LOO_BY_UNITS: [
        lambda k: posterior(k, time=MAKING.get(k.key, {}).get("time", "era")).loo()
    ],
}
ARGUMENTS = {
    "contrasts": ["g"],
    "estimate": ["x**2"],
    "forecast": [DATA.head().assign(visit=4)],
    "invert": [DATA.head(), "x"],
    "means": ["g"],
    "permutation_test": ["x", None, 19],
    "predict": [DATA.head(), "observation"],
    "test": ["g"],
    "with_cov": ["classical"],
}
WHOLE_JOBS = {"bayes", "plot", "pymc_model", "report", "save"}  # which other tests here try
MEMBERS = sorted({name for name in dir(probreg.Fit) if not name.startswith("_")} - WHOLE_JOBS)
NEED_ROWS = {
    *("resid", "wresid", "fittedvalues", "row_weights", "influence", "diagnose"),
    *("design_matrix", "evaluate", "permutation_test"),
    *("effects", "means", "contrasts", "forecast", "refit", "sensitivity", "to_statsmodels"),
}
NEED_THEIR_DF = {"estimate", "forecast", "predict"}
by_kind = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.key)


@by_kind
@pytest.mark.parametrize("feature", Feature, ids=lambda feature: feature.name)
def test_a_feature_works_if_it_is_claimed_and_else_is_refused(kind, feature):
    if feature is Feature.LIKELIHOOD and not kind.supports(feature):
        assert np.isnan([fit(kind).llf, fit(kind).aic, fit(kind).bic]).all()
        return
    if feature is Feature.PENALTY and kind.key in MAKING:
        return  # those functions have no such argument
    for use in USES[feature]:
        if kind.supports(feature):
            use(kind)
            continue
        with pytest.raises(ProbregError) as refusal:
            use(kind)
        assert str(refusal.value) == kind.refusal(feature)


def answer(result, member):
    """Give a member's value, or its refusal."""
    try:
        value = getattr(result, member)
        return value(*ARGUMENTS.get(member, [])) if callable(value) else value
    except ProbregError as refusal:
        return refusal


def assert_same(first, second):
    if isinstance(first, pd.DataFrame | pd.Series):
        pd.testing.assert_frame_equal(pd.DataFrame(first), pd.DataFrame(second), rtol=1e-9)
    elif isinstance(first, float):
        assert first == pytest.approx(second, rel=1e-9, nan_ok=True)
    elif isinstance(first, probreg.Fit):
        assert_same(first.table(), second.table())
    else:
        assert str(first) == str(second)


@by_kind
@pytest.mark.parametrize("options", OPTIONS)
def test_each_member_answers_or_refuses_clearly_and_saved_equals_live(kind, options, tmp_path):
    if options == "variance" and not kind.supports(Feature.VARIANCE_MODEL):
        return
    correlation = MAKING.get(kind.key, {}).get("correlation")
    if (options == "frequency" and correlation) or (options, correlation) == (
        "known",
        "unstructured",
    ):
        with pytest.raises(ProbregError, match="correlation="):
            fit(kind, **OPTIONS[options])
        return
    if options == "survey" and kind.key not in ("least_squares", "absorbed"):
        with pytest.raises(ProbregError, match="survey"):
            fit(kind, **OPTIONS[options])
        return
    live = fit(kind, **OPTIONS[options])
    assert live._estimate.kind is kind
    live.save(tmp_path / "fit.json")
    saved = probreg.load(tmp_path / "fit.json")
    for member in MEMBERS:
        expected = answer(live, member)
        if isinstance(expected, ProbregError):
            assert str(expected).count(". ") >= 1, "a cause, and then the next step"
        given = answer(saved, member)
        if isinstance(given, ProbregError) and "saved" in str(given):
            assert member in NEED_ROWS
        elif member == "invert" and live.cov_type == "robust" and hasattr(given, "loc"):
            assert_same(given["estimate"], expected["estimate"])  # its limits need their own df
        elif member in NEED_THEIR_DF and live.cov_type == "robust" and hasattr(given, "loc"):
            assert_same(given["std_error"], expected["std_error"])
        else:
            assert_same(given, expected)


@pytest.mark.usefixtures("no_drawing")
@by_kind
def test_a_report_tells_the_method(kind, tmp_path):
    live = fit(kind, terms="x")
    live.report(tmp_path / "report.html", bayes=False)
    assert live._estimate.description.method in (tmp_path / "report.html").read_text("utf-8")


def combinations():
    rows = [["", *(kind.title for kind in KINDS)], ["---"] * (len(KINDS) + 1)]
    for feature in Feature:
        rows.append([feature.value, *("yes" if kind.supports(feature) else "no" for kind in KINDS)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def test_the_manual_has_the_table_of_what_combines_with_what():
    assert combinations() in (ROOT / "docs/reference.md").read_text(encoding="utf-8")


if __name__ == "__main__":
    print(combinations())
