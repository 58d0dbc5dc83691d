"""The estimator against scikit-learn's own checks and its LinearRegression."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression
from sklearn.utils.estimator_checks import check_estimator

from probreg import ProbregError
from probreg.sklearn import FormulaRegressor

LABELS = {
    "check_dtype_object": "objects may be labels, so a dict is a ProbregError and no TypeError",
}
TOO_WIDE = dict.fromkeys(
    [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")],
    "it has more columns than rows, which least squares refuses",
)


@pytest.mark.parametrize(
    ("model", "inapplicable"),
    [(FormulaRegressor(), LABELS | TOO_WIDE), (FormulaRegressor(penalty=0.01), LABELS)],
    ids=["ols", "ridge"],
)
@pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
def test_scikit_learns_checks(model, inapplicable):
    results = check_estimator(model, on_fail=None, on_skip=None)
    failed = {result["check_name"] for result in results if result["status"] == "failed"}
    assert failed <= inapplicable.keys()
    assert len(results) > 50


@pytest.mark.parametrize("intercept", [True, False])
def test_the_attributes_are_those_of_linear_regression(sample, intercept):
    x = sample[["z", "x"]]
    ours = FormulaRegressor("~ ." if intercept else "~ 0 + .").fit(x, sample.y)
    theirs = LinearRegression(fit_intercept=intercept).fit(x, sample.y)
    assert_allclose(ours.coef_, theirs.coef_)
    assert_allclose(ours.intercept_, theirs.intercept_)
    assert list(ours.feature_names_in_) == ["z", "x"]
    assert_allclose(ours.predict(sample), theirs.predict(x))  # columns are found by name
    assert not hasattr(ours.fit(x.to_numpy(), sample.y), "feature_names_in_")


def test_several_responses_have_a_row_of_coefficients_each(sample):
    ours = FormulaRegressor("y + v ~ x + z + u").fit(sample)
    theirs = LinearRegression().fit(sample[["x", "z", "u"]], sample[["y", "v"]])
    assert_allclose(ours.coef_, theirs.coef_)
    assert_allclose(ours.intercept_, theirs.intercept_)


@pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
def test_an_aliased_column_has_a_coefficient_of_zero(line):
    model = FormulaRegressor("y ~ t + I(2 * t)").fit(line)
    assert_allclose(model.coef_, [np.polyfit(line.t, line.y, 1)[0], 0])


def test_rows_as_lists_may_mix_numbers_and_labels(line):
    rows = line[["t", "g"]].to_numpy().tolist()
    by_name = FormulaRegressor("y ~ t + g").fit(line)
    assert_allclose(FormulaRegressor().fit(rows, line.y).predict(rows), by_name.predict(line))


def test_one_dimension_is_refused(line):
    with pytest.raises(ProbregError, match="Reshape your data"):
        FormulaRegressor().fit(line.t.to_numpy(), line.y)
