"""Columns of a design in a reader's words."""

import numpy as np
import pandas as pd
import pytest

import probreg
from probreg.design.coding.design import Label
from probreg.report.words.naming import Naming

LABELS = {"x": "Age", "z": "Pay (€)", "g": "Arm"}


@pytest.fixture(scope="module")
def data():
    x, z, y = np.random.default_rng(0).uniform(1, 9, (3, 60))
    return pd.DataFrame({"x": x, "z": z, "y": y, "g": list("abc") * 20, "t": range(60)})


def naming(terms, data, labels=LABELS):
    fit = probreg.fit(f"y ~ {terms}", data, time="t", context={"own": lambda x, by: x * by})
    return Naming(fit._state.estimate.recipe, labels)


def slopes(names):
    return [names.label(label) for label in names.recipe.design.labels if label.name != "Intercept"]


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("I(x**2) + np.square(z) + I(x**-1)", "Age²; (Pay (€))²; Age⁻¹"),
        ("np.log(x) + I(log(x)**2) + log(x**2 + 1)", "log Age; (log Age)²; log (Age² + 1)"),
        ("log10(x) + log1p(x) + sqrt(x)", "log₁₀ Age; log (1 + Age); √Age"),
        ("I(x**1.5) + abs(x - 5) + I(x // 2)", "Age to the power 1.5; |Age − 5|; floor(Age / 2)"),
        ("I(x - (t - 1)) + I(x / (t + 1) * 2)", "Age − (t − 1); Age / (t + 1) × 2"),
        ("I((x - 5)**2):I(t + 1)", "(Age − 5)² × (t + 1)"),
        ("I(x > 5) + I((x <= 3) | (t == 2))", "Age > 5; Age ≤ 3 or t = 2"),
        ("I(g in ['a', 'b'])", "Arm in {a, b}"),
        ("where(x > 5, x, 0) + maximum(x, 3)", "Age if Age > 5, else 0; max(Age, 3)"),
        ("C(g, Treatment('b')) * x", "Arm: a; Arm: c; Age; Arm: a × Age; Arm: c × Age"),
        ("0 + g", "Arm: a; Arm: b; Arm: c"),
        ("0 + C(g, Sum)", "Arm: mean; Arm: a vs mean; Arm: b vs mean"),
        ("C(g, Diff)", "Arm: b vs a; Arm: c vs b"),
        ("C(g, Poly)", "Arm: linear; Arm: quadratic"),
        ("C(g, Helmert)", "Arm: Helmert contrast of b; Arm: Helmert contrast of c"),
        ("poly(x, 3, raw=True)", "Age; Age²; Age³"),
        ("poly(x, 2)", "Age, polynomial degree 1; Age, polynomial degree 2"),
        ("bs(x, df=2, degree=1)", "Age, B-spline 1 of 2; Age, B-spline 2 of 2"),
        ("center(x):t + standardize(t)", "(Age, centred) × t; t, standardised"),
        ("lag(x) + lag(x, -2) + diff(log(x))", "Age (t − 1); Age (t + 2); Δ log Age"),
        ("own(x, by=2)", "own(Age, by 2)"),
    ],
)
def test_labels_carry_into_all_that_is_made_of_a_column(data, terms, expected):
    assert slopes(naming(terms, data)) == expected.split("; ")


def test_a_label_for_a_term_or_a_coefficient_comes_first(data):
    labels = LABELS | {"g[T.b]": "Drug", "log(x)": "Size", "g:z": "Slope"}
    found = slopes(naming("g + z + g:z + log(x):t", data, labels))
    assert found == ["Drug", "Arm: c", "Pay (€)", "Slope: b", "Slope: c", "Size × t"]


def test_an_effect_is_named_by_its_fields(data):
    names = naming("g + log(x)", data)
    assert names.label(Label("g: b - a", "g", "b", "a")) == "Arm: b vs a"
    assert names.label(Label("x", "x")) == "Age"


def test_each_column_of_two_crossed_factors_is_labelled_by_its_levels(data):
    data = data.assign(site=np.repeat(list("pqrs"), 15))
    crossed = [f"Arm: {arm} × site: {site}" for site in "pqrs" for arm in "abc"]  # as R orders them
    names = naming("0 + g:site", data)
    assert slopes(names) == crossed
    for label in names.recipe.design.labels:
        arm, site = label.level.split(", ")
        assert label.name == f"g[{arm}]:site[{site}]"
