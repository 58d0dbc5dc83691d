"""Absorbed effects give what the fit with dummies gives, by every route."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg
from probreg import ProbregError, ProbregWarning

SLOPES = "y ~ x + z + kind"
TIGHT = {"rtol": 1e-8, "atol": 1e-11}


def make(seed=0, rows=360):
    random = np.random.default_rng(seed)
    worker = np.r_[np.tile(np.arange(40), 2), random.integers(40, size=rows - 80)]
    data = pd.DataFrame(
        {
            "worker": worker,
            "team": worker // 4,
            "year": 2000 + random.integers(6, size=rows),
            "firm": random.choice(list("pqrstuv"), rows),
            "kind": random.choice(list("abc"), rows),
            "w": random.uniform(0.3, 3, rows),
            "copies": random.integers(1, 4, rows),
        }
    )
    shared = random.normal(size=(3, 40))[:, worker]
    data["x"] = shared[0] + random.normal(size=rows)
    data["z"] = random.lognormal(size=rows) + data.year / 10
    noise = random.normal(size=rows) * np.exp(data.x / 4)
    return data.assign(y=data.x - data.z + shared[1] * 3 + data.year % 3 + noise, size=shared[2])


@pytest.fixture
def panel():
    return make()


def with_dummies(groups):
    terms = (":".join(f"C({name})" for name in term.split(":")) for term in groups.split(" + "))
    return f"{SLOPES} + {' + '.join(terms)}"


def both(data, groups, **options):
    absorbed = probreg.fit(f"{SLOPES} | {groups}", data, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("probreg.errors.warnings.warn", lambda *_, **__: None)  # on the dummies
        return absorbed, probreg.fit(with_dummies(groups), data, **options)


def assert_same_slopes(absorbed, dummies, columns=slice(None), **tolerance):
    table = absorbed.table().loc[:, columns]
    assert_allclose(table, dummies.table().loc[table.index, columns], **TIGHT | tolerance)


GROUPS = ["worker", "worker + year", "year + firm + worker", "worker + team", "worker + team:year"]
WEIGHTS = [{}, {"weights": "w"}, {"weights": "copies", "weight_type": "frequency"}]


@pytest.mark.parametrize("groups", GROUPS[:4])
@pytest.mark.parametrize("weights", WEIGHTS)
def test_the_fit_is_that_with_dummies(panel, groups, weights):
    absorbed, dummies = both(panel, groups, **weights)
    assert list(absorbed.params.index) == ["kind[T.b]", "kind[T.c]", "x", "z"]
    assert_same_slopes(absorbed, dummies)
    for name in ("df_resid", "sigma", "llf", "aic", "rsquared", "rsquared_adj", "rmse"):
        assert getattr(absorbed, name) == pytest.approx(getattr(dummies, name), rel=1e-10)
    assert_allclose(absorbed.resid, dummies.resid, **TIGHT)
    assert_allclose(absorbed.fittedvalues, dummies.fittedvalues, **TIGHT)
    assert_allclose(absorbed.influence(), dummies.influence(), **TIGHT)
    assert_allclose(absorbed.anova(), dummies.anova().loc[["x", "z", "kind"]], **TIGHT)
    assert_allclose(absorbed.effects(), dummies.effects().loc[absorbed.effects().index], **TIGHT)
    standardized = absorbed.table(standardized=True)
    assert_allclose(standardized, dummies.table(standardized=True).loc[standardized.index], **TIGHT)


@pytest.mark.parametrize("groups", GROUPS[:4])
@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize(
    "covariance",
    [
        *({"cov_type": kind} for kind in ("HC0", "HC1", "HC2", "HC3", "HC4", "robust")),
        *({"cluster": by} for by in ("worker", "team", "firm", ["team", "firm"])),
        {"cov_type": "HAC", "lags": 2, "time": "year"},
    ],
    ids=str,
)
def test_every_covariance_is_that_with_dummies(panel, groups, weights, covariance):
    absorbed, dummies = both(panel, groups, **weights, **covariance)
    assert_same_slopes(absorbed, dummies)
    ours, theirs = absorbed.test("kind"), dummies.test("kind")
    assert_allclose([ours.statistic, ours.df_denom], [theirs.statistic, theirs.df_denom], 1e-8)


@pytest.mark.parametrize("groups", GROUPS[:3])
@pytest.mark.parametrize("reml", [True, False])
def test_a_variance_model_is_that_with_dummies(panel, groups, reml):
    absorbed, dummies = both(panel, groups, variance="~ x", reml=reml)
    assert_same_slopes(absorbed, dummies, ["estimate", "std_error", "df"], rtol=1e-5)
    assert_allclose(absorbed.variance_model.params, dummies.variance_model.params, 1e-5)
    assert absorbed.llf == pytest.approx(dummies.llf, rel=1e-8)


@pytest.mark.parametrize(
    ("groups", "options"),
    [
        ("worker", {"cluster": "worker"}),
        ("worker", {"cluster": "firm", **WEIGHTS[1]}),
        ("worker + year", {"cluster": "team", **WEIGHTS[2]}),
        ("worker + year", {"cluster": ["team", "firm"]}),
        ("worker + year", {"cov_type": "robust", **WEIGHTS[2]}),
        ("worker", {"cov_type": "HC3"}),
        ("worker", {"cov_type": "classical"}),
    ],
    ids=str,
)
def test_errors_under_a_variance_model_are_those_with_dummies(panel, groups, options, monkeypatch):
    absorbed, dummies = both(panel, groups, variance="~ x + kind", **options)
    assert_same_slopes(absorbed, dummies, ["std_error", "df"], rtol=1e-6)
    monkeypatch.setattr("probreg.inference.covariances.groups.dummies.MOST_DUMMIES", 0)
    unwritten = probreg.fit(f"{SLOPES} | {groups}", panel, variance="~ x + kind", **options)
    assert_same_slopes(unwritten, dummies, ["std_error"], rtol=2e-4)


@pytest.mark.parametrize("groups", GROUPS[:3])
@pytest.mark.parametrize("interval", ["mean", "observation"])
def test_predictions_are_those_with_dummies(panel, groups, interval):
    absorbed, dummies = both(panel, groups, weights="w")
    new = panel.assign(x=panel.x / 2, year=panel.year.to_numpy()[::-1])
    ours, theirs = (fitted.predict(new, interval).iloc[:, :4] for fitted in (absorbed, dummies))
    assert_allclose(ours, theirs, **TIGHT)


def test_effects_are_the_dummies_coefficients(panel):
    absorbed = probreg.fit("y ~ x | worker + firm", panel)
    dummies = probreg.fit("y ~ 0 + C(worker) + firm + x", panel).params
    assert_allclose(absorbed.group_effects("worker")["Intercept"], dummies[:40], **TIGHT)
    firms = absorbed.group_effects("firm")["Intercept"]
    assert list(firms.index) == list("pqrstuv")
    assert_allclose(firms, [0, *dummies[40:-1]], **TIGHT)


@pytest.fixture(params=["direct", "iterative", "factored", "gathered"])
def route(request, monkeypatch):
    """Send small data down each of the routes that large data takes."""
    if request.param != "direct":
        monkeypatch.setattr("probreg.numerics.groups.absorption.SOLVED_DIRECTLY", 0)
        monkeypatch.setattr("probreg.numerics.solve.SMALL", 0)
    if request.param == "factored":
        monkeypatch.setattr("probreg.numerics.groups.absorption.PLAIN_STEPS", 1)
    if request.param in ("factored", "gathered"):
        monkeypatch.setattr("probreg.numerics.groups.sums.DENSE_CELLS", 0)
        monkeypatch.setattr("probreg.numerics.groups.sums.CELLS_PER_ROW", 0)
    if request.param == "gathered":
        monkeypatch.setattr("probreg.numerics.groups.elimination.TABLE_CELLS", 50)


def by_brute_force(data, groups):
    """Give the slope of x, the rank and the leverages, from the whole matrix."""
    parts = [
        data[term.split(":")].astype(str).agg("/".join, axis=1) for term in groups.split(" + ")
    ]
    x = np.column_stack([data.x, *map(pd.get_dummies, parts)]).astype(float)
    inverse = np.linalg.pinv(x, 1e-10)
    leverage = np.einsum("ij,ji->i", x, inverse)
    return inverse[0] @ data.y, round(leverage.sum()), leverage


@pytest.mark.parametrize(
    "groups",
    [
        "worker + firm + year",
        "worker + team + year",  # nested
        "worker + island",  # in three pieces
        "worker + island + year + era",
        "worker + year + age",  # redundant in a way that no two are
        "team:year + firm + worker",
    ],
)
def test_the_rank_is_right_however_the_groups_overlap(route, groups):
    data = make(rows=900)
    island = data.firm + (data.worker % 3).astype(str)
    data = data.assign(island=island, era=data.year // 2, age=data.year - data.worker % 5)
    fit = probreg.fit(f"y ~ x | {groups}", data)
    slope, rank, leverage = by_brute_force(data, groups)
    assert fit.df_resid == len(data) - rank
    assert fit.params["x"] == pytest.approx(slope, rel=1e-10)
    assert_allclose(fit.influence()["leverage"], leverage, 1e-8)
    assert_allclose(fit.predict(data), fit.fittedvalues, 1e-9)


def test_levels_that_no_rows_connect_have_no_prediction(route, panel):
    data = panel.assign(island=panel.firm + (panel.worker % 2).astype(str))
    fit = probreg.fit("y ~ x | worker + island", data)
    predicted = fit.predict({"x": [0, 0], "worker": [0, 0], "island": ["p0", "p1"]})
    assert predicted.isna().tolist() == [False, True]


def test_a_long_chain_of_firms_is_solved_to_full_accuracy():
    random = np.random.default_rng(1)
    firm = np.repeat(np.arange(2000), 3).reshape(-1, 3) + np.array([0, 0, 1])
    data = pd.DataFrame({"worker": np.repeat(np.arange(2000), 3), "firm": firm.ravel() % 2000})
    data["x"] = random.normal(size=6000) + data.firm / 50
    data["y"] = 2 * data.x + np.sin(data.firm / 300) * 100 + random.normal(size=2000)[data.worker]
    fit = probreg.fit("y ~ x | worker + firm", data.assign(y=data.y + np.tile([1, -1, 0], 2000)))
    # What the groups leave of a column lies in each worker's first two rows, and round the ring.
    x = data.x.to_numpy().reshape(-1, 3)
    pairs = (x[:, 0] - x[:, 1]) / np.sqrt(2)
    ring = (x @ [1, 1, -2]).sum() / np.sqrt(6 * 2000)
    expected = 2 + np.sqrt(2) * pairs.sum() / (pairs @ pairs + ring**2)
    assert fit.params["x"] == pytest.approx(expected, rel=1e-10)
    assert fit.df_resid == 6000 - 1 - 3999


def test_an_iteration_that_has_not_converged_is_an_error(panel, monkeypatch):
    for name in ("SOLVED_DIRECTLY", "PLAIN_STEPS", "MOST_STEPS"):
        monkeypatch.setattr(f"probreg.numerics.groups.absorption.{name}", 1)
    with pytest.raises(ProbregError, match="did not converge"):
        probreg.fit("y ~ x | worker + firm + year", panel)


def test_rows_that_are_alone_are_dropped_round_after_round(panel):
    # The last is alone in its firm; without it the one before is alone for its worker; and so on.
    chain = panel.iloc[:5].assign(worker=[0, 50, 50, 51, 51], firm=["A", "A", "B", "B", "C"])
    chain = chain.assign(kind="rare", x=1e3)
    formula = "y ~ scale(x) + kind | worker + firm"
    fit = probreg.fit(formula, pd.concat([chain, panel], ignore_index=True), weights="w")
    clean = probreg.fit(formula, panel, weights="w")
    assert (fit.nobs, fit._estimate.row_counts.alone) == (len(panel), 5)
    assert_allclose(fit.table(), clean.table(), **TIGHT)
    assert fit.llf == pytest.approx(clean.llf)
    assert list(fit.group_effects("firm").index) == list("pqrstuv")


def test_a_row_is_alone_among_those_in_use_and_its_copies_keep_it_company(panel):
    extra = panel.iloc[:3].assign(worker=[50, 50, 51], x=[np.nan, 1, 1], copies=[1, 1, 2])
    data = pd.concat([panel, extra])
    assert probreg.fit("y ~ x | worker", data).nobs == len(panel)
    counted = probreg.fit("y ~ x | worker", data, weights="copies", weight_type="frequency")
    assert counted.nobs == panel.copies.sum() + 2


@pytest.mark.parametrize("scale", [1, 1e-9, 1e9])
def test_slopes_that_the_groups_explain_are_aliased(route, panel, scale):
    data = panel.assign(size=panel["size"] * scale, age=panel.x + panel.year - panel.worker / 7)
    with pytest.warns(ProbregWarning, match="size"):
        fit = probreg.fit("y ~ size + x + age + z | worker + year + firm", data)
    assert fit.aliased == ["size", "age"]
    plain = probreg.fit("y ~ x + z | worker + year + firm", data)
    assert_allclose(fit.params[["x", "z"]], plain.params, **TIGHT)
    assert_allclose(fit.table().loc["z"], plain.table().loc["z"], **TIGHT)
    assert_allclose(fit.estimate("x + age"), plain.table().loc[["x"]], **TIGHT)
    assert np.isnan(fit.bse["x"])  # within the groups, it is the same as age
    assert_allclose(fit.predict(data), plain.predict(data), **TIGHT)
    assert fit.predict(data.assign(size=data["size"] + scale)).isna().all()


def test_variation_between_groups_costs_no_digits(panel):
    data = panel.assign(x=(panel.x * 64).round() / 64, y=(panel.y * 64).round() / 64)
    far = data.assign(x=data.x + 2.0**30 * data.worker, y=data.y - 2.0**32 * data.team)
    near, far = (probreg.fit("y ~ x | worker", frame) for frame in (data, far))
    assert_allclose(far.table().iloc[:, :2], near.table().iloc[:, :2], 1e-8)


def test_a_perfect_fit_is_told(route, panel):
    with pytest.warns(ProbregWarning, match="perfect"):
        fit = probreg.fit(
            "y ~ x | worker + year", panel.assign(y=panel.x + panel["size"] + panel.year)
        )
    assert fit.params["x"] == pytest.approx(1)


def test_approximate_leverages_keep_hc3_close(monkeypatch, panel):
    exact = probreg.fit(f"{SLOPES} | worker + firm + year", panel, cov_type="HC3")
    monkeypatch.setattr("probreg.numerics.groups.absorption.INVERTED", 0)
    monkeypatch.setattr("probreg.numerics.groups.absorption.SOLVED_DIRECTLY", 0)
    rough = probreg.fit(f"{SLOPES} | worker + firm + year", panel, cov_type="HC3")
    assert rough._state.covariance.is_leverage_approximate
    assert_allclose(rough.bse, exact.bse, 0.005)


@pytest.mark.parametrize(("groups", "by"), [("worker", "firm"), ("worker + year", "team")])
def test_cr2_needs_no_dummies(monkeypatch, panel, groups, by):
    monkeypatch.setattr("probreg.inference.covariances.groups.dummies.MOST_DUMMIES", 0)
    absorbed, dummies = both(panel, groups, cluster=by, weights="w")
    assert "approximate" not in repr(absorbed)
    assert_same_slopes(absorbed, dummies, ["std_error", "df"], rtol=3e-4)


@pytest.mark.parametrize("most_dummies", [2000, 0])
def test_one_treated_cluster_has_no_error(monkeypatch, most_dummies):
    monkeypatch.setattr("probreg.inference.covariances.groups.dummies.MOST_DUMMIES", most_dummies)
    state, year = np.indices((30, 8)).reshape(2, -1)
    y, x = np.random.default_rng(0).normal(size=(2, 240))
    data = {
        "y": y,
        "x": x,
        "treated": 1.0 * (state == 0) * (year > 3),
        "state": state,
        "year": year,
    }
    with pytest.warns(ProbregWarning, match="one cluster"):
        fit = probreg.fit("y ~ treated + x | state + year", data, cluster="state")
    assert fit.bse.isna().tolist() == [True, False]
    if most_dummies:
        with pytest.warns(ProbregWarning, match="Do not quote"):
            fit.with_cov("cluster")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ 1 | worker", "needs a slope"),
        ("y ~ size | worker", "'worker' explains 'size'"),
        ("y ~ x | z", "Every row is alone"),
        ("y ~ x |", "Name the column"),
        ("y ~ x | worker | year", "one |"),
        ("y ~ x | worker^year", "colon"),
        ("y ~ x | log(year)", "A grouping is a column"),
        ("y ~ x | wrker", "worker"),
        ("y ~ x + (1 | team) | year", r"C\(year\)"),
        ("y + z ~ x | worker", "one response"),
    ],
)
def test_what_cannot_be_fitted_says_why(panel, formula, message):
    with pytest.raises(ProbregError, match=message):
        probreg.fit(formula, panel)


def test_other_refusals(panel):
    fit = probreg.fit("y ~ x | worker", panel)
    with pytest.raises(ProbregError, match="no effect for 77"):
        fit.predict({"x": [1, 1], "worker": [3, 77]})
    with pytest.raises(ProbregError, match="no effect for 'new', which"):
        fit.predict({"x": [1, 1], "worker": ["3", "new"]})
    with pytest.raises(ProbregError, match="absorbed"):
        fit.group_cov("worker")
    with pytest.raises(ProbregError, match="Did you mean 'worker'"):
        fit.group_effects("workers")
    with pytest.raises(ProbregError, match=r"log\(x\)"):
        probreg.fit("y ~ x | worker", panel, variance="mean")
    with pytest.raises(ProbregError, match=r"C\(g\)"):
        probreg.ridge("y ~ x | worker", panel)
    with pytest.raises(ProbregError, match="differ only in case"):
        probreg.fit("y ~ x | firm", panel.assign(firm=panel.firm.replace("q", "P")))


def test_a_dot_leaves_out_the_groups_and_a_bar_in_a_call_is_no_group(panel):
    data = panel[["y", "x", "z", "worker"]]
    assert list(probreg.fit("y ~ . | worker", data).params.index) == ["x", "z"]
    fit = probreg.fit(
        "y ~ I((x > 1) | (z > 201)) - 1 | `a|b`", data.rename(columns={"worker": "a|b"})
    )
    assert len(fit.params) == 1
    assert fit.group_effects().index.name == "a|b"
