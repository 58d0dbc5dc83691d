"""How often a posterior's sensitivity flags a slope, under the default priors and in conflict.

The conflicting prior is as precise as the data, and four standard errors from the estimate.

Usage: prior_sensitivity.py [runs for each cell]
"""

import sys
import warnings

import numpy as np
import pandas as pd
from common import header, row

import probreg
from probreg.priors import Normal

EXACT = {"sampler": "exact"}
NUTS = {"draws": 250}
MODELS = {  # the groups, the fit's options, and the posterior's
    "plain": ("", {}, EXACT),
    "clustered": ("", {"cluster": "g"}, EXACT),
    "a variance model": ("", {"variance": "~ z"}, NUTS),
    "Student-t": ("", {}, NUTS | {"likelihood": "student"}),
    "random intercepts": ("+ (1 | g)", {}, NUTS),
    "AR(1)": ("", {"correlation": "ar1", "time": "t", "panel": "g"}, NUTS),
}
SIZES = (24, 240)  # in groups of 4


def simulate(n, random):
    g, t = np.divmod(np.arange(n), 4)
    shared_x, shared_error = random.normal(size=(2, n // 4))[:, g]
    x, z, error = random.normal(size=(3, n))
    x += shared_x
    return pd.DataFrame({"y": x + shared_error / 2 + error, "x": x, "z": z, "g": g, "t": t})


def flags(model, n, seed):
    groups, options, sampling = model
    fit = probreg.fit(f"y ~ x + z {groups}", simulate(n, np.random.default_rng(seed)), **options)
    conflicting = {"x": Normal(fit.params["x"] - 4 * fit.bse["x"], fit.bse["x"])}
    tables = [
        fit.bayes(priors=priors, seed=seed, **sampling).sensitivity("x")
        for priors in (None, conflicting)
    ]
    return tables[0]["prior"].item() >= 0.05, "conflict" in tables[1]["diagnosis"].item()


if __name__ == "__main__":
    warnings.simplefilter("ignore", probreg.ProbregWarning)
    runs = int(sys.argv[1]) if sys.argv[1:] else 50
    header("model", *(f"{n} rows: {what}" for n in SIZES for what in ("defaults", "conflict")))
    for name, model in MODELS.items():
        shares = [np.mean([flags(model, n, seed) for seed in range(runs)], 0) for n in SIZES]
        row(name, *(f"{share:.0%}" for share in np.concatenate(shares)))
