"""The permutation test, against a refit by NumPy under every assignment."""

import json
import pickle
from itertools import permutations, product

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose

import probreg
from probreg import ProbregError, ProbregWarning

pytestmark = pytest.mark.filterwarnings("ignore:There is no standard error", "ignore:Aliased")
FIGURES = ["estimate", "statistic", "p_value", "lower", "upper"]


def figures(test):
    return np.array([getattr(test, name) for name in FIGURES])


def rows(values, seed=0):
    random = np.random.default_rng(seed)
    x, noise, w = random.normal(size=(3, len(values)))
    data = pd.DataFrame({"d": values, "x": x, "w": np.exp(w / 3), "state": range(len(values))})
    return data.assign(y=x + noise + pd.factorize(data.d)[0], year=0)


def panel(adopted, years=4, each=1, seed=0):
    """Give states that adopt a law in these years; 9 is never."""
    random = np.random.default_rng(seed)
    grid = product(range(len(adopted)), range(years), range(each))
    data = pd.DataFrame(grid, columns=["state", "year", "person"])
    data["adopted"] = np.array(adopted)[data.state]
    data["law"] = 1 * (data.year >= data.adopted)
    data["treated"] = 1 * (data.adopted < 9)
    data["post"] = 1 * (data.year >= 2)
    data["x"], noise, w = random.normal(size=(3, len(data)))
    shocks = random.normal(size=(len(adopted), years)).cumsum(axis=1)[data.state, data.year]
    return data.assign(y=data.law + data.x + shocks + noise, w=np.exp(w / 3))


class BruteForce:
    """Refits `others + term` under each distinct assignment of the states' paths."""

    def __init__(self, data, variable, term, others, within=None, weights=None, studentise=True):
        paths = data.pivot_table(variable, "state", "year", aggfunc="first")
        blocks = data.groupby("state")[within].first() if within else 0 * paths.index
        parts = [part for _, part in paths.groupby(blocks)]
        orders = (set(permutations(map(tuple, part.to_numpy()))) for part in parts)
        at = pd.concat(parts).index.get_indexer(data.state), paths.columns.get_indexer(data.year)
        self.root = np.sqrt(data[weights].to_numpy()) if weights else np.ones(len(data))
        self.others = np.asarray(patsy.dmatrix(others, data))
        self.columns = [
            term(np.concatenate(dealt)[at], data).astype(float) for dealt in product(*orders)
        ]
        self.actual = term(data[variable].to_numpy(), data).astype(float)
        self.data, self.studentise = data, studentise

    def statistic(self, column, y):
        x = np.column_stack([column, self.others]) * self.root[:, None]
        if np.linalg.matrix_rank(x) < x.shape[1]:
            return np.nan
        inverse = np.linalg.pinv(x)
        coef = inverse @ (y * self.root)
        scores = np.bincount(self.data.state, inverse[0] * (y * self.root - x @ coef))
        return coef[0] / np.linalg.norm(scores) if self.studentise else coef[0]

    def p_value(self, effect=0.0):
        y = self.data.y.to_numpy() - effect * np.asarray(self.actual)
        sizes = np.abs([self.statistic(column, y) for column in self.columns])
        return np.mean(sizes[~np.isnan(sizes)] >= abs(self.statistic(self.actual, y)) * (1 - 1e-9))

    def check(self, test):
        assert test.is_enumerated
        assert test.assignments + test.inestimable == len(self.columns)
        assert test.p_value == pytest.approx(self.p_value())
        for limit, outwards in (test.lower, -1), (test.upper, 1):
            assert self.p_value(limit - outwards * 1e-5) > test.alpha
            for step in 1e-5, 0.3, 10:
                assert self.p_value(limit + outwards * step) <= test.alpha


def itself(values, data):
    return values


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    ("values", "term"),
    [
        ([1, 1, 1, 0, 0, 0, 0, 0], itself),
        ([True] * 4 + [False] * 4, itself),
        (list("bbbaaaa"), lambda values, data: values == "b"),
        ([0, 0, 0, 0.5, 2, 2], itself),
    ],
    ids=["0/1", "boolean", "text", "dose"],
)
def test_rows(values, term, weights):
    data = rows(values)
    test = probreg.fit("y ~ d + x", data, weights=weights).permutation_test("d", alpha=0.2)
    BruteForce(data, "d", term, "x", weights=weights).check(test)
    hc1 = probreg.fit("y ~ d + x", data, weights=weights, cov_type="HC1")
    assert test.statistic == pytest.approx(hc1.tvalues[test.term])


def test_blocks_of_different_sizes():
    data = rows([1, 0, 1, 0, 0, 1, 1, 0, 0, 1]).assign(site=list("aabbbccccd"))
    expected = BruteForce(data, "d", itself, "x + site", within="site")
    for formula in "y ~ d + x + site", "y ~ d + x | site":
        with probreg.errors.quietly():
            expected.check(probreg.fit(formula, data).permutation_test("d", "site", alpha=0.2))


def test_a_transformed_dose_without_an_intercept():
    data = rows([1, 2, 2, 4, 8])
    test = probreg.fit("y ~ 0 + log(d) + x", data).permutation_test("d", alpha=0.2)
    BruteForce(data, "d", lambda values, _: np.log(values), "0 + x").check(test)


@pytest.mark.parametrize("each", [1, 12], ids=["cells", "people"])
@pytest.mark.parametrize(
    "adopted", [[9] * 7 + [2], [2, 9, 9, 2, 9, 9, 9], [1, 9, 3, 9, 9, 9]], ids=str
)
def test_paths_among_clusters(adopted, each):
    data = panel(adopted, each=each).sample(frac=1, random_state=0)
    is_lone = adopted.count(9) == len(adopted) - 1
    expected = BruteForce(data, "law", itself, "x + C(state) + C(year)", None, "w", not is_lone)
    ways = [
        ("y ~ law + x | state + year", "law"),
        ("y ~ law + x + C(state) + C(year)", "law"),
        ("y ~ law + x + C(year) | state", "law"),
        ("y ~ I(year >= adopted) + x | state + year", "adopted"),
    ]
    first, *others = (
        probreg.fit(formula, data, cluster="state", weights="w").permutation_test(name, alpha=0.25)
        for formula, name in ways
    )
    expected.check(first)
    assert (first.statistic == first.estimate) == is_lone
    for other in others:
        assert_allclose(figures(other)[[0, 2, 3, 4]], figures(first)[[0, 2, 3, 4]], rtol=1e-7)


@pytest.mark.parametrize("terms", ["treated:post", "treated * post", "I(treated * post)"])
def test_a_constant_path_needs_no_balance(terms):
    whole = panel([2, 9, 9, 2, 9, 9, 9])
    data = whole.drop(index=[1, 6])
    fit = probreg.fit(f"y ~ {terms} | state + year", data, cluster="state")
    expected = BruteForce(whole, "treated", lambda d, data: d * data.post, "C(state) + C(year)")
    expected.columns = [column[data.index] for column in expected.columns]
    expected.others, expected.actual = expected.others[data.index], expected.actual[data.index]
    expected.data, expected.root = data, np.ones(len(data))
    expected.check(fit.permutation_test("treated", alpha=0.2))


def test_clusters_within_blocks_along_the_given_time():
    data = panel([2, 9, 9, 1, 9, 9, 9]).assign(region=lambda data: data.state > 2)
    fit = probreg.fit("y ~ law + x", data, cluster="state", time="year", panel="state")
    expected = BruteForce(data, "law", itself, "x", within="region")
    expected.check(fit.permutation_test("law", within="region", alpha=0.25))


def test_assignments_that_the_model_explains_are_left_out():
    data = rows([1, 0, 1, 0, 1, 0, 0]).assign(g=[1, 1, 1, 0, 0, 0, 0])
    test = probreg.fit("y ~ d + g", data).permutation_test("d", alpha=0.2)
    BruteForce(data, "d", itself, "g").check(test)
    assert "leaves out 1 assignment " in " ".join(repr(test).split())


@pytest.mark.parametrize(("origin", "unit"), [(0, 1), (0.1, 0.3), (1e4, -0.7)])
@pytest.mark.parametrize(
    ("y", "reaching"),
    [
        ([1, 1, 1, 0, 1, 0, 0, 0], 34),  # three or four of the ones, on either side
        ([1, 1, 1, 1, 0, 0, 0, 0], 2),  # no error at all
        ([1, 0, 1, 0, 1, 0, 1, 0], 70),  # no difference
        ([1, 1, 0, 0, 0, 0, 0, 0], 30),
        ([0] * 8, 70),
    ],
)
def test_ties_hold_up_to_rounding(y, reaching, origin, unit):
    data = {"y": origin + unit * np.array(y), "d": [1] * 4 + [0] * 4}
    with probreg.errors.quietly():
        test = probreg.fit("y ~ d", data).permutation_test("d")
    assert test.p_value == pytest.approx(reaching / 70)
    assert (test.lower <= 0 <= test.upper) == (reaching > 3)


def test_a_response_that_the_others_explain_shows_nothing():
    data = rows([1] * 4 + [0] * 4).assign(y=lambda data: 0.3 * data.x + 0.7)
    with probreg.errors.quietly():
        assert probreg.fit("y ~ d + x", data).permutation_test("d").p_value == 1


def test_draws_estimate_the_exact_p_and_count_the_actual_assignment():
    data = rows([1, 0, 0, 1, 0, 1, 0, 0] * 2 + [1, 0, 1]).assign(site=[*"a" * 8, *"b" * 8, *"ccc"])
    fit = probreg.fit("y ~ d", data)
    exact = fit.permutation_test("d", "site", draws=56 * 56 * 3)
    drawn = fit.permutation_test("d", "site", draws=7999)
    assert exact.is_enumerated and not drawn.is_enumerated
    assert drawn.p_value * 8000 == pytest.approx(round(drawn.p_value * 8000))
    assert abs(drawn.p_value - exact.p_value) < 4 * np.sqrt(exact.p_value / 8000)
    assert drawn == fit.permutation_test("d", "site", draws=7999)
    assert drawn.lower != fit.permutation_test("d", "site", draws=7999, seed=1).lower
    huge = probreg.fit("y ~ d", rows([1, 0] * 30).eval("y = y + 100 * d"))
    assert huge.permutation_test("d", draws=99).p_value == 1 / 100


@pytest.mark.parametrize(("states", "is_bounded"), [(19, False), (20, True)])
def test_limits_are_infinite_where_no_p_can_reach_alpha(states, is_bounded):
    fit = probreg.fit("y ~ law | state + year", panel([2] + [9] * (states - 1)), cluster="state")
    test = fit.permutation_test("law")
    assert np.isfinite([test.lower, test.upper]).tolist() == [is_bounded] * 2
    assert ("infinite" in repr(test)) != is_bounded
    assert "could have swapped" in test._repr_html_()
    assert "permutation test" in fit.table().attrs["reasons"]["law"]


@pytest.mark.parametrize("cluster", [None, "state"])
def test_units_origin_order_blocks_files_and_weight_scale(cluster, block_rows, tmp_path):
    data = panel([1, 2, 3] * 2 + [9] * 10, each=3).astype({"state": str})
    if not cluster:
        data["law"] = np.random.default_rng(0).permutation(data.law)

    def tested(data):
        fit = probreg.fit("y ~ law + x | state + year", data, cluster=cluster, weights="w")
        return figures(pickle.loads(pickle.dumps(fit)).permutation_test("law", draws=199))

    expected = tested(data)
    changed = data.eval("y = 1e6 + 1e3 * y \n law = 50 + law / 100 \n w = 1e-6 * w")
    assert_allclose(tested(changed) / [1e5, 1, 1, 1e5, 1e5], expected, rtol=1e-7)
    data.sample(frac=1, random_state=1).to_parquet(tmp_path / "data.parquet")
    block_rows(17)
    assert_allclose(tested(tmp_path / "data.parquet"), expected, rtol=1e-7)


@pytest.mark.parametrize("cluster", [None, "state"])
def test_frequencies_are_repeated_rows(cluster):
    data = rows([1, 0, 0, 1, 0, 0, 1]).assign(f=[1, 2, 1, 2, 3, 1, 1])
    counted = probreg.fit("y ~ d + x", data, weights="f", weight_type="frequency", cluster=cluster)
    repeated = probreg.fit("y ~ d + x", data.loc[data.index.repeat(data.f)], cluster=cluster)
    assert_allclose(*(figures(fit.permutation_test("d")) for fit in (counted, repeated)))


def test_signs_that_the_units_could_not_swap():
    data = panel([2] + [9] * 9, each=4).query("state > 0 or person == 0")
    with pytest.warns(ProbregWarning, match="cluster, 0, is unusually small: 0.25 times"):
        probreg.fit("y ~ law | state + year", data, cluster="state").permutation_test("law")
    unclustered = probreg.fit("y ~ law | state + year", panel([2] * 5 + [9] * 9, years=8))
    with pytest.warns(ProbregWarning, match="'law' follows 'state' too closely"):
        unclustered.permutation_test("law", draws=19)


@pytest.mark.parametrize(
    ("formula", "options", "arguments", "message"),
    [
        ("y ~ law | state + year", {"subset": "state != 3 or year != 1"}, {}, "3 has no row for"),
        ("y ~ law + x", {}, {}, "do not align.*time="),
        ("y ~ law", {"cluster": ["state", "year"]}, {}, "two clusterings"),
        ("y ~ law | year", {}, {"within": "year"}, "cut through the clusters"),
        ("y ~ law | year", {}, {"within": "adopted"}, "nothing to reassign"),
        ("y ~ law | year", {}, {"within": "regoin"}, "regoin"),
        ("y ~ law | year", {}, {"within": 3}, "names the columns"),
        ("y ~ law | year", {}, {"draws": 0}, "whole number"),
        ("y ~ law | year", {}, {"alpha": 5}, "between 0 and 1"),
        ("y ~ law", {}, {"variable": "Law"}, "Did you mean 'law'"),
        ("y ~ treated:post", {}, {"variable": "treated:post"}, "is a term.*'treated', 'post'"),
        ("y ~ treated * post", {}, {"variable": "treated"}, "one coefficient"),
        ("y ~ C(adopted)", {}, {"variable": "adopted"}, "one coefficient"),
        ("y ~ treated + x | state", {}, {"variable": "treated"}, "No coefficient"),
        ("y ~ law + lag(law)", {"time": "year", "panel": "state"}, {}, "part in a lag"),
        ("y ~ law", {"weights": "1 + law"}, {}, "part in the weights"),
        ("y ~ law", {"variance": "~ x"}, {}, "estimated under the actual assignment"),
        ("y ~ law + (1 | state)", {}, {}, "only least squares"),
        ("y ~ log(adopted - state)", {}, {"variable": "adopted"}, "undefined in some rows"),
    ],
)
def test_refusals(formula, options, arguments, message):
    with probreg.errors.quietly():
        fit = probreg.fit(formula, panel([1, 2, 9, 9, 9, 9]), **{"cluster": "state"} | options)
    with pytest.raises(ProbregError, match=message):
        fit.permutation_test(**{"variable": "law"} | arguments)


def test_the_command(run):
    data = panel([2, 2, 1] + [9] * 9).assign(region=lambda data: data.state % 2)
    data.to_csv("panel.csv", index=False)
    formula = "y ~ law | state + year"
    expected = probreg.fit(formula, data, cluster="state").permutation_test(
        "law", "region", 99, 0.1, 3
    )
    words = "panel.csv --cluster state --of law --within region --draws 99 --alpha 0.1 --seed 3"
    assert run("permutation-test", formula, *words.split())[:2] == (0, f"{expected!r}\n")
    printed = json.loads(run("permutation-test", formula, *words.split(), "--json")[1])
    assert_allclose([printed[name] for name in FIGURES], figures(expected))
