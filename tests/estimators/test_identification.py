"""Which variances the data can determine. Counting effects against rows does not say."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import null_space

import probreg
from probreg import ProbregError

R = json.loads((Path(__file__).parents[1] / "data" / "r_sparse_groups.json").read_text())
WAVES = pd.DataFrame(R["waves"]["data"])
STUDIES = pd.DataFrame(R["studies"]["data"])
KNOWN = {"weights": "1 / vi", "weight_type": "known"}


@pytest.fixture(scope="module")
def fits():
    return {
        "waves": (probreg.fit("y ~ t + (t | id)", WAVES), WAVES),
        "studies": (probreg.fit("yi ~ 0 + grp + (0 + grp || study)", STUDIES, **KNOWN), STUDIES),
    }


def test_people_with_one_wave_are_fitted_as_nlme_does(fits):
    fit, expected = fits["waves"][0], R["waves"]
    assert_allclose(fit.params, expected["estimate"], 1e-4)
    assert_allclose(fit.bse, expected["std_error"], 1e-4)
    assert_allclose(fit.sigma, expected["sigma"], 1e-4)
    assert_allclose(fit.group_cov("id"), expected["covariance"], atol=1e-4)
    assert_allclose(fit.table()["df"], expected["df"], 1e-4)


def test_each_kind_of_study_has_its_variance_as_in_metafor(fits):
    fit, expected = fits["studies"][0], R["studies"]
    assert_allclose(fit.params, expected["estimate"], 1e-4)
    assert_allclose(fit.bse, expected["std_error"], 1e-4)
    assert_allclose(fit.group_cov("study"), np.diag(expected["tau2"]), atol=1e-5)
    apart = [probreg.fit("yi ~ (1 | study)", rows, **KNOWN) for _, rows in STUDIES.groupby("grp")]
    assert fit.aic == pytest.approx(sum(one.aic for one in apart))
    assert_allclose(fit.table()["df"], [one.table()["df"].item() for one in apart], 1e-4)


@pytest.mark.parametrize("name", ["waves", "studies"])
def test_the_rest_of_such_a_fit_works(fits, name, tmp_path):
    fit, data = fits[name]
    assert "nan" not in str(fit.summary()).lower()
    assert fit.diagnose().findings.empty
    fit.report(tmp_path / "report.html", bayes=False)
    fit.save(tmp_path / "fit.json")
    loaded = probreg.load(tmp_path / "fit.json")
    assert loaded.aic == fit.aic
    assert_allclose(loaded.predict(data, "observation")["mean"], fit.fittedvalues)


def are_independent(data, fixed, slope, is_known):
    """Give the criterion in dense matrices."""
    same = np.equal.outer(data.g.to_numpy(), data.g.to_numpy())
    ones, t = np.ones(len(data)), data.t.to_numpy()
    derivatives = [same * 1.0, same * np.outer(t, t)]
    derivatives += [same * np.add.outer(t, t)] * (slope == "|") + [np.diag(ones)] * (not is_known)
    contrasts = null_space(np.array([ones, *(data[name] for name in fixed)]))
    flat = [(contrasts.T @ change @ contrasts).ravel() for change in derivatives]
    return np.linalg.matrix_rank(flat, tol=1e-8) == len(flat)


def test_a_fit_is_refused_just_where_the_derivatives_are_dependent():
    random = np.random.default_rng(0)
    patterns = [[0], [1], [2], [0, 1], [0, 2], [1, 1], [0, 1, 2]]
    outcomes = []
    for _ in range(50):
        chosen = random.choice(len(patterns), random.integers(1, 3), replace=False)
        rows = [(g, t) for g in range(24) for t in patterns[chosen[g % len(chosen)]]]
        data = pd.DataFrame(rows, columns=["g", "t"], dtype=float).assign(vi=1.0)
        if data.t.nunique() < 2:
            continue
        data["y"] = random.normal(size=24)[data.g.astype(int)] + random.normal(size=len(data))
        bar, is_known = random.choice(["|", "||"]), random.random() < 0.4
        try:
            probreg.fit(f"y ~ t + (t {bar} g)", data, **KNOWN if is_known else {})
            is_refused = False
        except ProbregError as error:
            is_refused = "cannot" in str(error)
        assert is_refused != are_independent(data, ["t"], bar, is_known), (chosen, bar, is_known)
        outcomes.append(is_refused)
    assert 8 <= sum(outcomes) <= len(outcomes) - 8


@pytest.mark.parametrize("reml", [True, False])
@pytest.mark.parametrize(("origin", "unit"), [(0, 1), (2000, 1), (0, 1e-6)])
def test_two_times_for_everybody_are_refused(origin, unit, reml):
    pairs = WAVES.query("id <= 30 and t < 2")
    with pytest.raises(ProbregError, match="cannot determine the variances of 'id'"):
        probreg.fit("y ~ t + (t | id)", pairs.assign(t=origin + unit * pairs.t), reml=reml)


def test_what_studies_cannot_determine_says_what_they_can():
    with pytest.raises(ProbregError, match=r"\|\| for ones"):
        probreg.fit("yi ~ grp + (0 + grp | study)", STUDIES, **KNOWN)
    with pytest.raises(ProbregError, match="cannot determine"):
        probreg.fit("yi ~ grp + (0 + grp || study)", STUDIES)
    with pytest.raises(ProbregError, match=r"one row for each level.*known"):
        probreg.fit("yi ~ (1 | study)", STUDIES, weights="1 / vi")


def test_one_row_of_enormous_weight_hides_nothing():
    def fitted(vi):
        data = STUDIES.assign(vi=[vi, *STUDIES.vi[1:]])
        return probreg.fit("yi ~ (1 | study)", data, **KNOWN).params

    assert_allclose(fitted(1e-13), fitted(1e-8), 1e-3)
