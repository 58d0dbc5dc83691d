"""Our design against patsy's, on random formulas and frames."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose

import probreg
from probreg.design.preparing.prepare import prepare
from probreg.spec import Spec

pytestmark = pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
NUMERIC = [
    *(
        "x",
        "z",
        "n",
        "np.log(x)",
        "I(z**2)",
        "I(x/(1+z*z) - 2)",
        "center(z)",
        "standardize(x, ddof=1)",
    ),
    *(
        "center(np.sqrt(x))",
        "scale(center(n) ** 2)",
        "bs(x, df=4)",
        "bs(z, knots=[-0.1, 0.2], degree=2)",
    ),
    *(
        "bs(n, 5, include_intercept=True)",
        "cr(z, df=3)",
        "cr(x, 3, constraints='center')",
        "cc(z, df=3)",
    ),
    *("te(cr(x, df=3), cc(z, df=2), constraints='center')", "Q('a b')", "np.where(z > 0, x, 0)"),
]
CATEGORICAL = [
    *(
        "g",
        "h",
        "flag",
        "many",
        "C(n)",
        "C(n // 2)",
        "I(z > 0)",
        "C(g, Sum)",
        "C(g, Helmert)",
        "C(h, Diff)",
    ),
    *("C(n, Poly)", "C(g, Treatment('b'))", "C(h, Sum(omit=0))", "C(g, levels=['c', 'a', 'b'])"),
    *("C(g, [[1, 0], [0, 2], [-1, 1]])", "C(np.floor(x > 1) + 0.5)"),
]


def random_case(seed):
    random, rows = np.random.default_rng(seed), 150
    columns = {
        "y": random.normal(size=rows),
        "x": random.lognormal(0, 0.5, rows),
        "z": random.normal(size=rows),
        "a b": random.random(rows),
        "n": random.integers(0, 6, rows),
        "g": random.choice(list("abc"), rows),
        "h": pd.Categorical(random.choice(["lo", "mid", "hi"], rows), ["lo", "mid", "hi"]),
        "flag": random.random(rows) < 0.4,
        "many": random.choice([f"m{i}" for i in range(26)], rows),
    }

    def terms(depth):
        if depth == 0 or random.random() < 0.2:
            return random.choice(NUMERIC + CATEGORICAL)
        left, operator, right = terms(depth - 1), random.choice(list("+++*:/-^")), terms(0)
        return f"({left} + {right})**2" if operator == "^" else f"({left}) {operator} {right}"

    return f"y ~ {terms(2)} + {terms(0)}{random.choice(['', '', ' - 1', ' + 0'])}", pd.DataFrame(
        columns
    )


@pytest.mark.parametrize("seed", range(120))
def test_the_design_equals_patsys_for_any_block_size(seed, block_rows):
    formula, data = random_case(seed)
    expected = patsy.dmatrices(formula, data)[1]
    block_rows([1000, 64, 7][seed % 3])
    rows = prepare(Spec(formula), data)
    assert rows.recipe.design.names == expected.design_info.column_names
    k, scale = expected.shape[1], max(np.abs(expected).max(), 1)
    assert_allclose(
        rows.gather(lambda batch: batch.unshifted().dense[:k]).T,
        expected,
        rtol=0,
        atol=1e-13 * scale,
    )
    compact = rows.gather(lambda batch: batch.x.times(np.eye(k))).T + rows.recipe.shift[:k]
    assert_allclose(compact, expected, rtol=0, atol=1e-13 * scale)


def test_the_design_survives_saving_and_a_new_process(tmp_path):
    expected = []
    for seed in range(40):
        formula, data = random_case(seed)
        formula = formula.removesuffix(" - 1").removesuffix(" + 0")
        fit = probreg.ridge(formula, data, penalty=0.1)
        fit.save(tmp_path / f"{seed}.json")
        data.to_pickle(tmp_path / f"{seed}.pickle")
        expected.append(patsy.dmatrices(formula, data)[1] @ fit.params.to_numpy())
    script = (
        "import json, pandas, probreg; print(json.dumps([probreg.load(f'{s}.json')"
        ".predict(pandas.read_pickle(f'{s}.pickle')).tolist() for s in range(40)]))"
    )
    output = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=True
    ).stdout
    assert_allclose(json.loads(output), expected, rtol=0, atol=1e-12)


def test_any_string_gives_a_fit_or_our_error():
    random, (_, data) = np.random.default_rng(0), random_case(0)
    scraps = [
        *"+-*/:~()[]{},.`'\"^=<>!@#$%&|\\;? \n\t\x00é소",
        *[
            "**",
            "0",
            "1",
            "2",
            "1e999",
            "-1",
            "99999",
            ".5",
            "df=",
            "None",
            "True",
            "y",
            "in",
            "if",
            "else",
            "not",
            "lambda",
        ],
    ]
    scraps += [
        *[
            "I(",
            "C(",
            "Q(",
            "bs(",
            "cr(",
            "cc(",
            "te(",
            "poly(",
            "log(",
            "np.",
            "center(",
            "where(",
            "clip(",
            "round(",
            "Sum",
            "Poly(",
            "Treatment(",
            "levels=",
            "knots=",
            "'a'",
        ],
        *NUMERIC,
        *CATEGORICAL,
    ]
    outcomes = set()
    for seed in range(2500):
        formula = (
            random_case(seed % 50)[0] if seed % 2 else f"y ~ {random.choice(NUMERIC + CATEGORICAL)}"
        )
        for _ in range(random.integers(1, 4)):
            at = random.integers(len(formula) + 1)
            formula = (
                formula[:at]
                + scraps[random.integers(len(scraps))]
                + formula[at + random.integers(3) :]
            )
        try:
            outcomes.add(type(probreg.fit(formula, data)))
        except probreg.ProbregError as error:
            outcomes.add(type(error))
    assert {probreg.Fit, probreg.ProbregError} <= outcomes
