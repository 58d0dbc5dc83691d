"""Formulas that mislead elsewhere: each gives the right fit, or an error that helps."""

import string

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg
from probreg import ProbregError, ProbregWarning

AWKWARD = [
    "C",
    "I",
    "Q",
    "log",
    "np",
    "class",
    "in",
    "sigma",
    "Sum",
    "yrs.since.phd",
    "x.1",
    "소득",
    "µg",
    "नाम",
]


def slope(formula, data, **options):
    return probreg.fit(formula, data, **options).params.iloc[-1]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ t + t**2", r"I\(t\*\*2\)"),
        ("y ~ t^2", r"I\(t\*\*2\)"),
        ("y ~ I(t^3)", r"I\(t\*\*3\)"),
        ("y ~ log(t + 1)**2", r"I\(log\(t \+ 1\)\*\*2\)"),
        ("y ~ I(t - t.mean())", r"center\(t\)"),
        ("y ~ I(t - np.mean(t))", r"center\("),
        ("y ~ I(t / t.std())", r"standardize\("),
        ("y ~ np.cumsum(t)", "row-wise"),
        ("y ~ tt", r"no column 'tt'. Did you mean 't'"),
        ("y ~ . - zz", "no column 'zz'"),
        ("y ~ line", "no column 'line'"),
        ("y - z ~ t", r"I\(y - z\)"),
        ("y ~ 2*t", r"I\(2 \* x\)"),
        ("y ~ y + t", "is the response"),
        ("y ~ I(y)", "is the response"),
        ("log(t + 1) ~ np.log(t + 1)", "is the response"),
        ("g ~ t", "holds text"),
        ("y ~ log(g)", "needs numbers"),
        ("y ~ log(t, 2)", "too many"),
        ("y ~ C(g, Treatment('d'))", "not a level"),
        ("y ~ C(g, levels=['a', 'b'])", "levels 'c' too"),
        ("y ~ bs(t)", "df or knots"),
        ("y ~ poly(I(t > 5), 2)", "distinct values"),
        ("y ~ (t", "never closed"),
        ("y = t", "no ~"),
        ("y ~ I(t & 1)", "true or false"),
        ("~ t", "no response"),
        ("y ~ 0", "no columns"),
    ],
)
def test_a_mistake_is_named(line, formula, message):
    with pytest.raises(ProbregError, match=message):
        probreg.fit(formula, line)


def test_carets_stand_under_the_fault(line):
    with pytest.raises(ProbregError) as caught:
        probreg.fit(" y ~ 소득 + log(zed)", line.assign(소득=1))
    assert str(caught.value).splitlines()[1:] == [
        "     y ~ 소득 + log(zed)",
        "                    ^^^",
    ]


@pytest.mark.parametrize("formula", ["y ~ t - z", "y ~ t:t", "y ~ t * t"])
def test_what_is_legal_but_seldom_meant_warns(line, formula):
    with pytest.warns(ProbregWarning, match=r"I\("):
        assert list(probreg.fit(formula, line).params.index) == ["Intercept", "t"]


@pytest.mark.parametrize(
    "term",
    [
        "__import__('pathlib').Path('ran').touch()",
        "I(open('ran', 'w'))",
        "t.__class__.__base__",
        "np.save('ran', t)",
        "I((lambda: t)())",
        "I([v for v in t])",
        "I(t[0])",
        "I(f'{t}')",
        "I(t + 9**9**9**9)",
        "np.exp(t, out=z)",
    ],
)
def test_nothing_outside_the_allow_list_runs(line, term, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ProbregError):
        probreg.fit(f"y ~ {term}", line)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", [*AWKWARD, "`price (€)`", "`2020`", "`a'b\"c`", "`$x`"])
def test_any_column_name_works(line, name, tmp_path):
    data = line.rename(columns={"t": name.strip("`")})
    fit = probreg.fit(f"y ~ C(g) + {name}", data)
    assert fit.params[name.strip("`")] == slope("y ~ g + t", line)
    assert slope(f"y ~ log({name} + 1)" if name != "in" else "y ~ log(`in` + 1)", data) == slope(
        "y ~ log(t + 1)", line
    )
    assert_allclose(fit.test(f"{name} = 0").statistic, fit.tvalues.iloc[-1] ** 2)
    assert probreg.fit("y ~ . - z", data).params.index[-1] == name.strip("`")
    posterior = fit.bayes(sampler="exact", seed=0)
    assert posterior.prob(f"{name} > 0.4") == 1
    assert posterior.table().index[-1] == ("sigma (residual)" if name == "sigma" else "sigma")
    fit.save(tmp_path / "model.json")
    assert_allclose(probreg.load(tmp_path / "model.json").predict(data), fit.fittedvalues)


def test_the_dot_leaves_out_the_response_weights_and_clusters(sample):
    data = sample[["y", "x", "z", "w", "firm", "gap"]]
    fit = probreg.fit("log(y + 9) ~ (. - gap)**2", data, weights="w", cluster="firm")
    assert list(fit.params.index) == ["Intercept", "x", "z", "x:z"]
    assert fit.nobs == len(data)


def test_a_change_may_be_regressed_on_its_start(line):
    assert_allclose(slope("I(y - t) ~ t", line), slope("y ~ t", line) - 1)


def test_labels_and_dates_can_be_compared(line):
    data = line.assign(
        day=pd.date_range("2020-01-01", periods=60), late=line.t > 30, ab=line.g != "c"
    )
    assert slope("y ~ I(day > '2020-01-31')", data) == slope("y ~ late", data)
    for term in (
        "I(g in ['a', 'b'])",
        "I((g == 'a') | (g == 'b'))",
        "where(g == 'c', 'no', 'yes')",
    ):
        assert slope(f"y ~ {term}", data) == slope("y ~ ab", data)


@pytest.mark.slow
def test_two_thousand_terms():
    random = np.random.default_rng(0)
    x = random.normal(size=(2100, 2000))
    data = pd.DataFrame(x).add_prefix("x").assign(y=x.sum(axis=1) + 1e-3 * random.normal(size=2100))
    assert_allclose(
        probreg.fit("y ~ " + " + ".join(data.columns[:-1]), data).params[1:], 1, atol=1e-3
    )


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (f"y ~ ({'+'.join(string.ascii_lowercase)})**12", "too many terms"),
        ("y ~ " + "*".join(f"v{i}" for i in range(40)), "too many terms"),
        ("y ~ " + "(" * 100 + "t" + ")" * 100, "nest"),
        ("y ~ I(" + "-" * 100 + "t)", "nest"),
        ("y ~ " + "+" * 5000 + "t", "nest"),
        ("y ~ I(" + "t - " * 20_000 + "t)", "too long|nest"),
        ("y ~ t" + " + t" * 60_000, "characters"),
        ("y ~ bs(t, df=1e9)", "df must be"),
        ("y ~ te(bs(t, 100), bs(z, 100))", "more than 1,000 columns"),
        ("y ~ C(t):C(z):C(-t)", r"'C\(t\):C\(z\):C\(-t\)' alone has 216,000|alone has 215,999"),
    ],
    ids=lambda value: value[:20],
)
def test_limits(line, formula, message):
    with pytest.raises(ProbregError, match=message):
        probreg.fit(formula, line)


def test_context_gives_functions_and_constants(line):
    context = {
        "hinge": lambda x, at: (x - at).clip(lower=0),
        "knee": np.int64(20),
        "knots": np.array([20.0, 40.0]),
    }
    assert slope("y ~ hinge(t, knee)", line, context=context) == slope(
        "y ~ maximum(t - 20, 0)", line
    )
    assert slope("y ~ bs(t, knots=knots)", line, context=context) == slope(
        "y ~ bs(t, knots=[20, 40])", line
    )
    assert (
        slope("y ~ I(t * knee)", line, context={"knee": 2})
        == slope("y ~ I(t * knee)", line, context={"knee": 1}) / 2
    )


@pytest.mark.parametrize(
    "function",
    [lambda x: x - x.mean(), np.cumsum, lambda x: x.rank(), lambda x: x / x.max(), np.sort, len],
)
def test_a_function_that_is_not_row_wise_is_refused(line, function):
    with pytest.raises(ProbregError, match=r"not row-wise|one value for each row"):
        probreg.fit("y ~ f(z)", line, context={"f": function})
