"""Past each size at which leverages or df are approximated, no interval is narrower by over 1%."""

import numpy as np
import pandas as pd
import pytest

import probreg
from probreg.inference.covariances import (
    absorbed,
    cr2,
    dummies,
    heteroskedastic,
    satterthwaite,
)
from probreg.numerics.groups import absorption, sums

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
NO_INVERSE = [(absorption, "INVERTED", 0), (absorption, "SOLVED_DIRECTLY", 0)]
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
    "rows": ([(heteroskedastic, "HELD_ROWS", 0)], PLAIN),
    "clusters": ([(cr2, "DECOMPOSED_CELLS", 0)], CLUSTERED),
    "wide": ([(satterthwaite, "EXACT_COST", 0)], PLAIN + CLUSTERED),
    "absorbed": ([(absorbed, "EXACT_COST", 0)], [(groups, ROBUST) for groups in GROUPINGS]),
    "predictions": (
        [(satterthwaite, "QUICK_COST", 0), (satterthwaite, "MOST_QUARTIC_COLUMNS", 0)],
        PLAIN + CLUSTERED,
    ),
    "crossing": (NO_DUMMIES, CROSSED),
    "crossing, sparse": (NO_DUMMIES + SPARSE, CROSSED[4:]),
    "crossing, no inverse": (NO_DUMMIES + NO_INVERSE, CROSSED[4:]),
    "leverages": (NO_DUMMIES + NO_INVERSE, SEVERAL),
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
    seeds = range(
        0, 3 * len(THRESHOLDS[threshold][1]), 1 if len(THRESHOLDS[threshold][1]) < 4 else 5
    )
    found = np.concatenate([ratios(threshold, seed) for seed in seeds])
    assert found.min() > 0.99
    assert np.median(found) < 1.05
