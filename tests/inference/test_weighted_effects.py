"""An average effect counts rows: frequencies repeat them, and precisions do not."""

import numpy as np
import pytest
import statsmodels.formula.api as smf

import probreg

FORMULA = "y ~ x + I(x**2)"


@pytest.mark.parametrize("weight_type", ["relative", "known", "frequency"])
def test_a_parabolas_average_slope_is_its_slope_at_the_mean_row(sample, weight_type):
    _, linear, square = smf.wls(FORMULA, sample, weights=sample.f).fit().params
    mean = np.average(sample.x, weights=sample.f if weight_type == "frequency" else None)
    effects = probreg.fit(FORMULA, sample, weights="f", weight_type=weight_type).effects()
    assert effects["estimate"]["x"] == pytest.approx(linear + 2 * square * mean, rel=1e-10)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_balanced_grid_holds_a_number_at_its_mean_or_its_weighted_mean(sample, weighted):
    formula = f"{FORMULA} + z"
    mean = np.average(sample.x, weights=sample.f if weighted else None)
    point = sample[:1].assign(x=mean, z=1)
    expected = smf.wls(formula, sample, weights=sample.f).fit().predict(point)
    fit = probreg.fit(formula, sample, weights="f")
    means = fit.means("z", at={"z": [1]}, balanced=True, weighted=weighted)
    assert means["estimate"].item() == pytest.approx(expected.item(), rel=1e-10)
