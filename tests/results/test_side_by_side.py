"""Tables of models that cannot be ranked, or that hold the same effects in two ways."""

import pytest

import probreg
from probreg import ProbregError

EXACT = {"sampler": "exact", "seed": 1, "draws": 200}


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        ({"cluster": "g"}, {}, "LOO leaves out"),
        ({}, {"subset": "x > 0"}, "different rows"),
        ({}, {"formula": "I(2 * y) ~ x"}, "responses differ"),
        (*[{"formula": "y ~ x | g", "cluster": "g"}] * 2, "absorbed effects cannot be"),
        ({}, None, "a saved model holds none"),
    ],
)
def test_posteriors_without_a_ranking_still_make_a_table(
    clustered, tmp_path, first, second, reason
):
    plain = {"formula": "y ~ x", "data": clustered(0)}
    one, other = (probreg.fit(**plain | (own or {})).bayes(**EXACT) for own in (first, second))
    if second is None:
        other.save(tmp_path / "other.json")
        other = probreg.load(tmp_path / "other.json")
    comparison = probreg.compare(one, other, digits=3)
    assert f"{other.table().estimate['x']:.3f}" in comparison.to_text()
    assert "ELPD" not in comparison.to_text()
    assert reason in " ".join(str(comparison).split())
    with pytest.raises(ProbregError, match=f"cannot be ranked.*{reason}"):
        _ = comparison.table


def test_dummies_are_fixed_effects_too(clustered):
    formulas = ["y ~ x | g", "y ~ x + C(g)", "y ~ x + g", "y ~ x:C(g)", "y ~ x + (1 | g)"]
    data = clustered(0)
    fits = [probreg.fit(formula, data) for formula in formulas]
    table = probreg.compare(*fits, keep=["x"]).to_markdown()
    assert "| g fixed effects | Yes | Yes | No | No | No |" in table
