"""Past each size at which leverages or df are approximated, no interval is narrower by over 1%."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg
from probreg.inference.covariances import choice, cr2, heteroskedastic, satterthwaite
from probreg.inference.covariances.groups import dummies
from probreg.numerics.groups import absorption, sparse_inverse, sums

pytestmark = pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")

SLOPES = "y ~ x + z + kind"
WEIGHTS = [{}, {"weights": "w"}, {"weights": "copies", "weight_type": "frequency"}]


def awkward(seed, rows=420):
    """Give uneven clusters and levels, and predictors that are skewed or vary by cluster."""
    random = np.random.default_rng(seed)

    def uneven(levels):
        return random.choice(levels, rows, p=random.dirichlet(np.full(levels, 3.0)))

    worker = uneven(random.choice([20, 60, 130]))
    moves = random.random(rows) < random.choice([0.15, 1])
    firm = (worker // 4 + moves * random.integers(random.choice([3, 30]), size=rows)) % 30
    site = uneven(random.choice([4, 6, 15]))
    of_site, of_firm = random.normal(size=(2, 30))
    x = of_site[site] + random.choice([0.1, 1]) * random.normal(size=rows)
    z = random.lognormal(size=rows) * np.exp(of_firm[firm] / 2)
    columns = {
        "worker": worker,
        "firm": firm,
        "site": site,
        "year": uneven(5),
        "pair": uneven(200),
        "kind": random.choice(list("abc"), rows, p=[0.6, 0.3, 0.1]),
        "x": x,
        "z": z,
        "y": x + random.normal(size=30)[site] + random.normal(size=rows) * np.exp(x / 4),
        "w": random.lognormal(sigma=0.7, size=rows),
        "copies": random.integers(1, 4, rows),
    }
    return pd.DataFrame(columns)


def widths(formula, data, **options):
    """Give those of the coefficients, a contrast, means, and predictions of both kinds."""
    fit = probreg.fit(formula, data, **options)
    new = data.loc[fit.resid.index[:25]].assign(x=lambda rows: 2 * rows.x)
    tables = [fit.table(), fit.estimate("x - z"), fit.means("kind"), fit.predict(new, "mean")]
    if "weights" not in options:
        tables.append(fit.predict(new, "observation"))
    return np.concatenate([table["upper"] - table["lower"] for table in tables])


NO_DUMMIES = [(dummies, "MOST_DUMMIES", 0)]
NO_INVERSE = [
    (absorption, "INVERTED", 0),
    (absorption, "SOLVED_DIRECTLY", 0),
    (sparse_inverse, "FEW_LEVELS", 8),
]
NO_FILL = [(sparse_inverse, "MOST_FILL", 0)]
SPARSE = [(sums, "DENSE_CELLS", 0), (sums, "CELLS_PER_ROW", 0)]
ROBUST = {"cov_type": "robust"}
PLAIN = [("", ROBUST)]
CLUSTERED = [("", {"cluster": by}) for by in ("site", "pair", ["pair", "firm"])]
GROUPINGS = ["| worker", "| worker + firm", "| worker + firm + year"]
CROSSED = [
    (groups, {"cluster": by})
    for groups in GROUPINGS
    for by in ("site", "firm", "pair", ["worker", "site"])
]
SEVERAL = [(groups, {"cov_type": kind}) for groups in GROUPINGS[1:] for kind in ("robust", "HC3")]

# What to lower, and the models that it bears on
THRESHOLDS = {
    "rows": ([(heteroskedastic, "STORED_ROWS", 0)], PLAIN),
    "clusters": ([(cr2, "DECOMPOSED_CELLS", 0)], CLUSTERED),
    "wide": ([(satterthwaite, "EXACT_COST", 0)], PLAIN + CLUSTERED),
    "absorbed": ([(choice, "EXACT_COST", 0)], [(groups, ROBUST) for groups in GROUPINGS]),
    "predictions": (
        [(satterthwaite, "QUICK_COST", 0), (satterthwaite, "MOST_QUARTIC_COLUMNS", 0)],
        PLAIN + CLUSTERED,
    ),
    "crossing": (NO_DUMMIES, CROSSED),
    "crossing, sparse": (NO_DUMMIES + SPARSE, CROSSED[4:]),
    "crossing, no inverse": (NO_DUMMIES + NO_INVERSE, CROSSED[4:]),
    "leverages": (NO_DUMMIES + NO_INVERSE, SEVERAL),
    "leverages, bounded": (NO_DUMMIES + NO_INVERSE + NO_FILL, SEVERAL),
    "rank": (
        [(absorption, "SOLVED_DIRECTLY", 0), (absorption, "MOST_PROBES", 1)],
        [("| worker + year + age + stage", {"cov_type": kind}) for kind in ("classical", "HC1")],
    ),
}


def ratios(threshold, seed):
    """Give the widths past a threshold, over those before it."""
    lowered, models = THRESHOLDS[threshold]
    groups, options = models[seed % len(models)]
    data = awkward(seed).eval("age = year - worker % 5").eval("stage = year + worker % 7")
    arguments = options | WEIGHTS[seed // len(models) % 3]
    exact = widths(f"{SLOPES} {groups}", data, **arguments)
    with pytest.MonkeyPatch.context() as patch:
        for module, name, value in lowered:
            patch.setattr(module, name, value)
        past = widths(f"{SLOPES} {groups}", data, **arguments)
    return past[np.isfinite(exact)] / exact[np.isfinite(exact)]


@pytest.mark.parametrize("threshold", THRESHOLDS)
def test_no_interval_is_narrower_past_a_threshold(threshold):
    cases = 3 * len(THRESHOLDS[threshold][1])
    seeds = range(0, cases, 1 if cases < 10 else 5)
    found = np.concatenate([ratios(threshold, seed) for seed in seeds])
    assert found.min() > 0.99
    assert np.median(found) < 1.05


def test_nor_is_that_of_a_mean_on_2_df_whose_level_gets_a_larger_variance():
    assert ratios("crossing, no inverse", seed=7).min() > 0.99


def test_six_clusters_that_cross_500_levels_have_one_error_on_both_sides():
    random = np.random.default_rng(0)
    site, level = random.integers([[6], [500]], size=(2, 20_001))
    x, y = random.normal(size=(2, 6))[:, site] + random.normal(size=(2, 20_001))
    data = pd.DataFrame({"x": x, "y": y, "site": site, "level": level})
    table = probreg.fit("y ~ x | level", data, cluster="site").table()

    # Within a cluster, the hat matrix is that of the slope and the levels' means.
    q, e = (data[["x", "y"]] - data.groupby("level")[["x", "y"]].transform("mean")).to_numpy().T
    length = np.linalg.norm(q)
    q = q / length
    e = e - q * (q @ e)
    scores = []
    for rows in data.groupby("site").indices.values():
        columns = np.c_[q[rows], np.eye(500)[level[rows]] / np.sqrt(np.bincount(level))]
        h, axes = np.linalg.eigh(columns.T @ columns)
        scores.append(axes[0] / np.sqrt(1 - h) @ axes.T @ (columns.T @ e[rows]))
    assert table["std_error"].item() == pytest.approx(np.linalg.norm(scores) / length, rel=1e-4)


def movers(kind, workers=900, firms=80):
    """Give firms that are linked in a chain, all alike, or in two regions."""
    random = np.random.default_rng(1)
    start = random.integers(firms, size=(workers, 1))
    steps = {
        "chain": random.integers(-1, 2, (workers, 3)),
        "alike": random.integers(firms, size=(workers, 3)),
        "regions": 2 * random.integers(firms, size=(workers, 3))
        + (np.arange(workers) < 3)[:, None],
    }[kind]
    firm = (start + steps.cumsum(axis=1)).ravel() % firms
    x, z, y = random.normal(size=(3, len(firm)))
    worker = np.arange(len(firm)) // 3
    return pd.DataFrame({"worker": worker, "firm": firm, "x": x, "z": z * (firm < 9), "y": y})


@pytest.mark.parametrize(("kind", "most"), [("chain", 1 + 1e-8), ("alike", 1.1), ("regions", 1.15)])
def test_a_sparse_inverse_is_exact_or_errs_high(kind, most, monkeypatch):
    data = movers(kind)
    new = pd.concat([data[:50], data[:50].assign(firm=data.firm[50:100].to_numpy())])

    def ask():
        fit = probreg.fit("y ~ x + z | worker + firm", data, cov_type="HC3")
        errors = [fit.with_cov("robust", cluster=by).bse for by in ("worker", "firm")]
        return fit.predict(new, "mean")["std_error"], fit.influence()["leverage"], np.ravel(errors)

    monkeypatch.setattr(dummies, "MOST_DUMMIES", 0)
    exact = ask()
    monkeypatch.setattr(absorption, "INVERTED", 10)
    monkeypatch.setattr(absorption, "SOLVED_DIRECTLY", 0)
    monkeypatch.setattr(sparse_inverse, "FEW_LEVELS", 5)
    monkeypatch.setattr(sparse_inverse, "MOST_FILL", 2 if kind == "chain" else 0)
    predicted, leverages, clustered = map(np.divide, ask(), exact)
    for found in (predicted, leverages):
        assert 1 - 1e-8 < found.min() <= found.max() < most
    assert 0.99 < clustered.min() <= clustered.max() < 1.05


@pytest.mark.parametrize("cluster", ["site", "pair"])
def test_crossing_clusters_ignore_order_units_and_blocks(cluster, monkeypatch, block_rows):
    monkeypatch.setattr(dummies, "MOST_DUMMIES", 0)
    data = awkward(0)

    def ask(rows):
        fit = probreg.fit(f"{SLOPES} | worker + firm", rows, cluster=cluster, weights="w")
        return fit.table()[["statistic", "df"]]

    expected = ask(data)
    block_rows(70)
    changed = data.assign(x=1e6 * data.x + 1e7, w=data.w / 1e5).sample(frac=1, random_state=0)
    assert_allclose(ask(changed), expected, 1e-5)
