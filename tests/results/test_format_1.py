"""Files of format 1, against what release 0.1.0 gave for the results that it saved in them.

That release wrote the files and figures.json, from sample.csv. Neither is ever regenerated.
"""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probreg

NEW = {"x": [0.5, 4.0], "z": [1.0, -1.0], "lone": [0, 0], "twice": [1.0, 8.0]}
COLUMNS = ["estimate", "std_error", "lower", "upper"]
CLASSICAL = ("", "classical")
FIGURES = {
    "params": lambda result: result.params,
    "table": lambda result: result.table()[COLUMNS],
    "error_table": lambda posterior: posterior.error_table()[COLUMNS],
    "means": lambda result: result.predict(NEW),
    "observations": lambda result: result.predict(NEW, "observation", weights=2.0),
    "test": lambda fit: fit.test("x = 2").p_value,
    "measures": lambda fit: [fit.nobs, fit.llf, fit.aic, fit.rsquared_unweighted, fit.rmse],
    "robust": lambda fit: fit.with_cov("robust").table()[COLUMNS],
    "variance_model": lambda fit: fit.variance_model.table()[COLUMNS],
    "cv": lambda shrunk: shrunk.cv[::25],
    "path": lambda shrunk: shrunk.path[::25],
    "history": lambda descent: descent.history,
}
PHRASES = {
    "hac": ["Newey-West, 3 lags"],
    "cr2": ["CR2 by firm (12 clusters)"],
    "two_way": ["firm (12 clusters) and year (9 clusters)"],
    "leverage": ["HC3", "Leverage is 1 in 1 row (5)"],
    "known": ["known"],
    "aliased": ["'twice' duplicates 'x'"],
    "auto": ["log variance ~ log(x), chosen by"],
    "ridge": ["Ridge: y ~ 0 + x + z"],
    "penalised": ["Lasso: y ~ x + z + u + w + year"],
    "batches": ["batches of 16, variance-reduced"],
    "student": ["nu (Student-t df)"],
    "sampled_variance": ["log variance: log(x)"],
    "horseshoe": ["Horseshoe"],
}


@pytest.fixture
def folder(root):
    return root / "tests/data/version_1"


@pytest.mark.parametrize("name", PHRASES)
@pytest.mark.filterwarnings("ignore:Leverage is 1")
def test_a_file_gives_the_figures_that_its_release_gave(folder, tmp_path, name):
    released = json.loads((folder / "figures.json").read_text())[name]
    migrated = probreg.load(folder / f"{name}.json")
    migrated.save(tmp_path / "again.json")
    assert released
    for result in (migrated, probreg.load(tmp_path / "again.json")):
        for figure, expected in released.items():
            found = np.asarray(FIGURES[figure](result), float)
            expected = np.array(expected, float)
            if figure == "observations" and getattr(result, "cov_type", "") not in CLASSICAL:
                # These limits now use the df of σ too, which are more.
                assert (found[:, 3] <= expected[:, 3] + 1e-10).all()
                found, expected = found[:, :2], expected[:, :2]
            assert_allclose(found, expected, 1e-10, err_msg=figure)


@pytest.mark.parametrize("name", PHRASES)
def test_a_summary_says_how_the_saved_result_was_made(folder, name):
    summary = repr(probreg.load(folder / f"{name}.json"))
    for phrase in PHRASES[name]:
        assert phrase in summary
