"""The baseline that a user names is the one that is used, and type 3 tests depend on none."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.stats.anova import anova_lm

import probreg
from probreg import ProbregError, ProbregWarning


@pytest.mark.parametrize("contrast", ["Treatment(-1)", "Treatment(0)", "Sum(-1)"])
@pytest.mark.parametrize("dtype", [int, float, str])
def test_a_number_is_never_a_position_among_numbers(sample, contrast, dtype):
    with pytest.raises(ProbregError, match="not a level"):
        probreg.fit(f"y ~ C(year, {contrast})", sample.astype({"year": dtype}))


@pytest.mark.parametrize("units", [6, 60])  # dense and sparse dummies
@pytest.mark.parametrize("dtype", [int, bool])
def test_an_event_study_leaves_out_the_named_period(units, dtype):
    data = pd.MultiIndex.from_product([range(units), range(-3, 4)], names=["id", "t"]).to_frame()
    data["tr"] = (data.id % 2).astype(dtype)
    noise = np.random.default_rng(0).normal(size=len(data))
    data["y"] = data.id + data.t + 3 * data.tr * (data.t >= 0) + noise
    with pytest.warns(ProbregWarning, match="Aliased"):
        fit = probreg.fit("y ~ C(id) + C(t) + tr:C(t, Treatment(-1))", data)
    means = data.pivot_table("y", data.t.to_numpy(), "tr").to_numpy()
    gaps = means[:, 1] - means[:, 0]
    expected = np.where(np.arange(-3, 4) == -1, np.nan, gaps - gaps[2])
    assert_allclose(fit.params[-7:], expected)
    plain = data.reset_index(drop=True)
    unit, cell, arm = (plain.groupby(by).y.transform("mean") for by in ("id", ["t", "tr"], "tr"))
    assert_allclose(fit.predict(data), unit + cell - arm)


@pytest.mark.parametrize(
    "formula", ["{g} * {h}", "{g} * {h} * x + z", "0 + {g} * {h}", "{g} + {g}:{h} + x:{g} + x"]
)
@pytest.mark.parametrize("coding", ["Treatment", "Treatment(1)", "Helmert", "Poly", "Diff"])
@pytest.mark.parametrize("robust", [None, "HC3"])
def test_type_3_is_the_answer_under_sum_contrasts(sample, formula, coding, robust):
    summed = smf.ols("y ~ " + formula.format(g="C(g, Sum)", h="C(h, Sum)"), sample).fit()
    expected = anova_lm(summed, typ=3, robust=robust)["F"]
    coded = formula.format(g=f"C(g, {coding})", h=f"C(h, {coding})")
    table = probreg.fit(f"y ~ {coded}", sample, cov_type=robust).anova(3)
    assert_allclose(table["statistic"], expected[table.index.str.replace(coding, "Sum")], 1e-8)


@pytest.mark.parametrize("coding", ["Treatment", "Sum"])
@pytest.mark.parametrize("cell", ["ap", "cq"])
def test_an_empty_cell_leaves_main_effects_and_effects_unknown(sample, coding, cell):
    data = sample[sample.g + sample.h != cell]
    with pytest.warns(ProbregWarning, match="Aliased"):
        fit = probreg.fit(f"y + v ~ C(g, {coding}) * h + x", data)
    unknown = ["Intercept", f"C(g, {coding})", "h"]
    for table in (fit["y"].anova(3), fit.manova(3)):
        assert table.index[table["p_value"].isna()].tolist() == unknown
        assert all("no rows" in table.attrs["reasons"][term] for term in unknown)
    small, large = (smf.ols(f, data).fit() for f in ("y ~ g + h + x", "y ~ I(g + h) + x"))
    interaction = fit["y"].anova(3).loc[f"C(g, {coding}):h", "statistic"]
    assert_allclose(interaction, large.compare_f_test(small)[0])
    effects = fit["y"].effects()
    assert effects.attrs["reasons"].keys() == set(effects.index[effects["estimate"].isna()])
    assert "empty cell" in effects.attrs["reasons"]["h: q - p"]
