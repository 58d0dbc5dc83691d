"""Random effects against the same model in dense matrices, and against closed forms."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probreg
from probreg import ProbregError


def make(seed=0, rows=300):
    random = np.random.default_rng(seed)
    g = random.integers(36, size=rows)
    h = random.integers(7, size=rows)
    x, z, noise = random.normal(size=(3, rows))
    effects = random.normal(size=(4, 36))
    y = 1 + x + effects[0, g] + effects[1, g] * x / 2 + effects[2, g // 4] + effects[3, h] + noise
    weights = {"w": random.uniform(0.3, 3, rows), "copies": random.integers(1, 4, rows)}
    return pd.DataFrame({"y": y, "x": x + 3, "z": z, "g": g, "top": g // 4, "h": h} | weights)


@pytest.fixture
def data():
    return make()


def random_columns(fit, name, rows):
    """Give Z with a block of terms for each level, and its covariance."""
    effects = fit.group_effects(name)
    members = np.equal.outer(rows[name].to_numpy(), effects.index.to_numpy())
    terms = rows.assign(Intercept=1.0)[effects.columns].to_numpy()
    z = (members[:, :, None] * terms[:, None]).reshape(len(rows), -1)
    return z, np.kron(np.eye(len(effects)), fit.group_cov(name))


def restricted_deviance(x, y, v):
    inverse = np.linalg.inv(v)
    gram = x.T @ inverse @ x
    residuals = y - x @ np.linalg.solve(gram, x.T @ inverse @ y)
    return np.linalg.slogdet(v)[1] + np.linalg.slogdet(gram)[1] + residuals @ inverse @ residuals


def assert_effects_vary_as_they_should(fit, parts, inverse):
    """Given β, the effects have the covariance G - GZ'V⁻¹ZG. Check their sum for each row."""
    [batch] = fit._state.rows.total(lambda batch: [batch])
    shared = sum(z @ cov @ z.T for z, cov in parts.values())
    expected = (shared - shared @ inverse @ shared).diagonal()
    drawn = fit._estimate.groups.system.draw(np.random.default_rng(0), 4000)
    sums = sum(
        members.times(effects) for members, effects in zip(batch.members, drawn, strict=True)
    )
    assert_allclose(fit.sigma**2 * sums.var(axis=0), expected, 0.12)


@pytest.fixture(params=["dense", "sparse", "paired", "shared", "anchored"])
def route(request, monkeypatch):
    """Send small data down each of the routes that large or extreme data takes."""
    if request.param == "shared":
        monkeypatch.setattr("probreg.numerics.groups.coupling.MOST_PAIRS", 0)
        monkeypatch.setattr("probreg.numerics.groups.coupling.SHARE_CELLS", 300)
    if request.param in ("sparse", "paired", "shared"):
        monkeypatch.setattr("probreg.numerics.groups.sums.DENSE_CELLS", 0)
        monkeypatch.setattr("probreg.numerics.groups.sums.CELLS_PER_ROW", 0)
        monkeypatch.setattr("probreg.numerics.groups.elimination.TABLE_CELLS", 50)
        monkeypatch.setattr("probreg.numerics.groups.bordered.FILLED", request.param == "sparse")
        for module in ("sums", "shrinkage"):
            monkeypatch.setattr(f"probreg.numerics.groups.{module}.ALWAYS_DENSE", 0)
    if request.param == "anchored":
        monkeypatch.setattr("probreg.estimators.groups.newton.MOST_LOSS", 3)
    if request.param != "dense":
        monkeypatch.setattr("probreg.estimators.groups.starts.FEW_LEVELS", 0)


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("(1 + x | g)", ["g"]),
        ("(1 | g) + (1 | top)", ["g", "top"]),
        ("(1 + x | top) + (1 + x | g)", ["top", "g"]),
        ("(1 | h) + (1 + x || g) + (1 | top)", ["h", "g", "top"]),
    ],
)
def test_the_fit_is_generalised_least_squares_at_the_restricted_maximum(route, data, terms, names):
    fit = probreg.fit(f"y ~ x + z + {terms}", data, weights="w")
    x = np.column_stack([np.ones(len(data)), data.x, data.z])
    y = data.y.to_numpy()
    parts = {name: random_columns(fit, name, data) for name in names}
    shared = {name: z @ cov @ z.T for name, (z, cov) in parts.items()}
    noise = np.diag(fit.sigma**2 / data.w)
    v = sum(shared.values()) + noise
    inverse = np.linalg.inv(v)
    cov = np.linalg.inv(x.T @ inverse @ x)
    projection = inverse - inverse @ x @ cov @ x.T @ inverse
    assert_allclose(fit.params, cov @ x.T @ inverse @ y, 1e-9)
    assert_allclose(fit.cov_params(), cov, 1e-9)
    assert_allclose(fit.resid, noise @ projection @ y, atol=1e-9)
    assert_allclose(fit.influence()["leverage"], 1 - (noise @ projection).diagonal(), 1e-8)
    for name, (z, g_matrix) in parts.items():
        assert_allclose(
            fit.group_effects(name).to_numpy().ravel(), g_matrix @ z.T @ projection @ y, atol=1e-9
        )
    best = restricted_deviance(x, y, v)
    for part in (*shared.values(), noise):
        for step in (-1e-3, 1e-3):
            assert restricted_deviance(x, y, v + step * part) > best - 1e-10

    assert_effects_vary_as_they_should(fit, parts, inverse)

    # The best linear unbiased prediction and its error, for known and new levels.
    new = data.iloc[:12].assign(
        x=data.x[:12] + 1, g=np.r_[:10, 98, 99], h=np.r_[77, np.arange(11) % 7]
    )
    new_x = np.column_stack([np.ones(12), new.x, new.z])
    with_rows = sum(
        random_columns(fit, name, new)[0] @ g_matrix @ z.T for name, (z, g_matrix) in parts.items()
    )
    prior = 0
    for name in names:
        values = new.assign(Intercept=1.0)[fit.group_cov(name).columns].to_numpy()
        prior += np.einsum("ri,ij,rj->r", values, fit.group_cov(name), values)
    gap = new_x - with_rows @ inverse @ x
    variance = prior - (with_rows @ inverse @ with_rows.T - gap @ cov @ gap.T).diagonal()
    means = fit.predict(new, "mean")
    assert_allclose(means["mean"], new_x @ fit.params + with_rows @ projection @ y, 1e-9)
    assert_allclose(means["std_error"], np.sqrt(variance), 1e-8)
    observations = fit.predict(new, "observation")["std_error"]
    assert_allclose(observations, np.sqrt(variance + fit.sigma**2 / new.w), 1e-8)


@pytest.mark.parametrize("ratio", [1, 1e3, 1e6, 1e9])
def test_a_balanced_layout_has_the_anova_answer_however_far_apart_the_groups_are(ratio):
    random = np.random.default_rng(3)
    within = random.integers(-99, 99, (12, 5)) / 64
    between = np.round(random.normal(size=(12, 1)) * ratio * 2)
    fit = probreg.fit(
        "y ~ (1 | g)", {"y": (within + between).ravel(), "g": np.repeat(range(12), 5)}
    )
    inner = within.var(axis=1, ddof=1).mean()
    outer = (within.mean(axis=1) + between[:, 0]).var(ddof=1)
    assert fit.sigma**2 == pytest.approx(inner, rel=1e-6)
    assert fit.group_cov("g").iloc[0, 0] == pytest.approx(outer - inner / 5, rel=1e-5)
    assert_allclose(fit.table()[["std_error", "df"]], [[np.sqrt(outer / 12), 11]], 1e-4)


def test_a_new_level_gets_the_interval_of_a_new_draw_from_few_groups():
    """Where the groups' means are all but exact, that is the textbook prediction interval."""
    means = np.array([3.0, -1, 4, 0.5, 9])
    y = np.repeat(means, 4) + np.tile([-1e-4, 1e-4], 10)
    fit = probreg.fit("y ~ (1 | g)", {"y": y, "g": np.repeat(range(5), 4)})
    margin = stats.t.ppf(0.975, 4) * means.std(ddof=1) * np.sqrt(1 + 1 / 5)
    new = fit.predict({"g": [7]}, "mean").iloc[0]
    assert new["upper"] - means.mean() == pytest.approx(margin, rel=1e-3)


def test_groups_that_do_not_differ_give_a_variance_of_zero_and_least_squares(data):
    data["y"] = data.x + probreg.fit("y ~ x + C(g)", data).resid
    mixed, plain = probreg.fit("y ~ x + (1 | g)", data), probreg.fit("y ~ x", data)
    assert mixed.group_cov("g").iloc[0, 0] == 0
    assert_allclose(mixed.table(), plain.table(), 1e-9, 1e-12)
    assert mixed.llf == pytest.approx(plain.llf, rel=1e-12)


def test_a_covariance_that_is_only_weakly_determined_is_fitted(data):
    """With no fixed intercept, the random ones are all near 500, and so can stand in for x."""
    fit = probreg.fit("y ~ 0 + x + z + (1 + x | g)", data.assign(y=data.y + 500))
    assert np.sqrt(fit.group_cov("g").iloc[0, 0]) == pytest.approx(500, rel=0.02)


def test_studies_that_agree_have_no_more_df_than_their_number_allows():
    studies = {"y": [0.1, 0.12, 0.09, 0.11], "w": [20, 30, 10, 25], "study": list("abcd")}
    fit = probreg.fit("y ~ (1 | study)", studies, weights="w", weight_type="known")
    assert_allclose(fit.table()[["std_error", "df"]], [[85**-0.5, 3]])


def test_studies_that_agree_exactly_have_the_common_effect():
    studies = {"y": [0.3] * 3, "w": [10, 5, 2], "study": [1, 2, 3]}
    fit = probreg.fit("y ~ (1 | study)", studies, weights="w", weight_type="known")
    assert_allclose(fit.table()[["estimate", "std_error"]], [[0.3, 17**-0.5]])
    assert (fit.heterogeneity.q, fit.heterogeneity.tau_squared) == (0, 0)
    assert fit.llf == pytest.approx(np.log(100) / 2 - 1.5 * np.log(2 * np.pi))
    assert "Intercept" in repr(fit)


def test_frequencies_are_repeated_rows(data):
    counted = probreg.fit("y ~ x + (x | g)", data, weights="copies", weight_type="frequency")
    repeated = probreg.fit("y ~ x + (x | g)", data.loc[data.index.repeat(data.copies)])
    for cov_type in ("classical", "robust"):
        ours, theirs = (
            fitted.with_cov(cov_type).table().iloc[:, :4] for fitted in (counted, repeated)
        )
        assert_allclose(ours, theirs, 1e-6)
    assert counted.llf == pytest.approx(repeated.llf)


def test_an_aliased_column_is_left_out(data):
    with pytest.warns(probreg.ProbregWarning, match="twice"):
        fit = probreg.fit("y ~ x + twice + z + (1 | g)", data.assign(twice=2 * data.x))
    plain = probreg.fit("y ~ x + z + (1 | g)", data)
    assert_allclose(fit.table().drop("twice"), plain.table(), 1e-6)
    assert_allclose(fit.predict(data.assign(twice=2 * data.x)), plain.predict(data), 1e-6)


def test_bars_are_read_as_lme4_reads_them(data):
    def fitted(terms):
        return probreg.fit(f"y ~ {terms}", data)

    assert fitted("(1 | top/g) + x").llf == pytest.approx(fitted("x + (1|top) + (1|g:top)").llf)
    assert fitted("x + (x || g)").llf == pytest.approx(fitted("x + (1 | g) + (0 + x | g)").llf)
    assert fitted("(1 | top/g) + x").group_effects("top:g").index.names == ["top", "g"]
    assert list(fitted("(1 | g) - 1 + x").params.index) == ["x"]
    assert list(fitted("x + (0 + x | g)").group_cov("g").columns) == ["x"]


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x + (1 | z)", {}, "meta-analysis"),
        ("y ~ x + (1 | one)", {}, "one level"),
        ("y ~ x * (1 | g)", {}, r"added with \+"),
        ("y ~ x + (0 | g)", {}, "Name the terms"),
        ("y ~ x + (1 | g) + (x | g)", {}, "twice"),
        ("y ~ x + (one | g)", {}, "collinear"),
        ("y ~ x + C(g) + (1 | g)", {}, "cannot determine"),
        ("y ~ x + (1 | top:g) + (1 | g)", {}, "cannot determine"),
        ("y ~ x + (odd | g)", {}, "cannot determine"),
        ("top ~ x + (1 | g)", {}, "exactly within the groups"),
        ("y ~ x + (1 | g)", {"cov_type": "HC3"}, "CR2 by the outermost"),
        ("y ~ x + (1 | top)", {"cluster": "g"}, "reach across"),
        ("y ~ x + (1 | g) + (1 | h)", {"cov_type": "robust"}, "is crossed with"),
        ("y ~ x", {"variance": "~ x + (1 | g)"}, r"C\(g\)"),
    ],
)
def test_what_cannot_be_fitted_says_why(data, formula, options, message):
    with pytest.raises(ProbregError, match=message):
        probreg.fit(formula, data.assign(one=1, odd=data.g % 2), **options)


def test_too_many_crossed_effects_are_refused(monkeypatch, data):
    monkeypatch.setattr("probreg.estimators.groups.mixed_fitting.MOST_CROSSED", 5)
    with pytest.raises(ProbregError, match="Absorb"):
        probreg.fit("y ~ x + (1 | g) + (1 | h)", data)


@pytest.mark.parametrize("interval", [None, "mean", "observation"])
@pytest.mark.parametrize("absent", [["firm"], ["firm", "h"], ["h"]])
def test_rows_with_no_group_column_get_the_populations_prediction(
    sample, absent, interval, tmp_path
):
    data = sample.assign(y=sample.y + 2 * np.sin(sample.firm) + (sample.h == "p"))
    fit = probreg.fit("y ~ x + (1 + x | firm) + (1 | firm:h)", data)
    new = data.head(5)
    unseen = new.assign(**{name: {"firm": -1, "h": "other"}[name] for name in absent})
    new.drop(columns=absent).to_csv(tmp_path / "new.csv", index=False)
    for given in (new.drop(columns=absent), tmp_path / "new.csv"):
        predicted = fit.predict(given, interval)
        assert predicted.equals(fit.predict(unseen, interval))
        assert "taken as zero" in predicted.attrs["note"]
    if absent == ["firm"] and interval is None:
        assert_allclose(predicted, fit.params["Intercept"] + fit.params["x"] * new.x)
    with pytest.raises(ProbregError, match="Did you mean 'FIRM'"):
        fit.predict(new.rename(columns={"firm": "FIRM"}))
    with pytest.raises(ProbregError, match="no column 'firm'"):
        probreg.fit("y ~ x | firm", data).predict(new.drop(columns="firm"))
