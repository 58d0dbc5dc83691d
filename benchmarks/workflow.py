"""The Bayesian workflow, from priors to something to hand over, against Bambi with ArviZ.

Each side states the same priors, draws what they imply, samples by NUTS, checks the fit, scales
the priors, compares with the default priors by LOO, and saves its plots. It runs in a new process,
the second time that it has run on this machine. Imports are not timed.
"""

import inspect
import subprocess
import sys
import tempfile
import time
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from common import duration, header, machine, row

ROWS = 2_000
FORMULAS = ["y ~ x + z", "y ~ x + z + (1 | g)"]


def with_probreg(formula, lower, data, folder):
    fit = probreg.fit(formula, data)
    priors = {"x": Normal(0, 1, lower=lower), "z": Normal(0, 0.5)}
    fit.bayes(priors=priors, prior_only=True, seed=1).check()
    posterior = fit.bayes(priors=priors, seed=1)
    probreg.compare(posterior, fit.bayes(seed=1))
    posterior.report(folder / "report.html")
    return posterior.table()["estimate"]["x"]


def with_bambi(formula, lower, data, folder):
    family, bounds = ("Normal", {}) if lower is None else ("TruncatedNormal", {"lower": lower})
    priors = {
        "x": bambi.Prior(family, mu=0, sigma=1, **bounds),
        "z": bambi.Prior("Normal", mu=0, sigma=0.5),
    }
    model, plain = bambi.Model(formula, data, priors=priors), bambi.Model(formula, data)
    model.build()
    az.plot_ppc_dist(model.prior_predictive(), group="prior_predictive").savefig(folder / "a.png")
    idata, other = (m.fit(inference_method="nutpie", chains=4, **QUIET) for m in (model, plain))
    model.predict(idata, kind="response")
    az.plot_ppc_dist(idata).savefig(folder / "check.png")
    model.compute_log_likelihood(idata)
    plain.compute_log_likelihood(other)
    model.compute_log_prior(idata)
    az.psense_summary(idata, var_names=["x", "z"])
    az.compare({"mine": idata, "default": other})
    az.plot_forest(idata, var_names=["x", "z"]).savefig(folder / "answer.png")
    return az.summary(idata, var_names=["x", "z"], round_to=6)["mean"]["x"]


def simulate(rows):
    random = np.random.default_rng(0)
    g = random.integers(50, size=rows)
    x, z, error = random.normal(size=(3, rows))
    y = x / 2 + z / 5 + random.normal(size=50)[g] + error
    return pd.DataFrame({"y": y, "x": x, "z": z, "g": g.astype(str)})


def run(side, formula, prior):
    for _ in range(2):
        command = [sys.executable, __file__, side, formula, prior]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return [float(word) for word in printed.split()[-2:]]


def lines(function):
    return len(inspect.getsource(function).splitlines()) - 1


if __name__ == "__main__" and sys.argv[1:]:
    import arviz as az
    import bambi
    import matplotlib.pyplot  # noqa: F401 (so that its import is not timed)

    import probreg
    import probreg.bayes.nuts.sampler
    from probreg.priors import Normal

    warnings.simplefilter("ignore")
    QUIET = {"progressbar": False, "random_seed": 1}
    workflow = with_probreg if sys.argv[1] == "probreg" else with_bambi
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        lower = 0 if sys.argv[3] == "bounded" else None
        slope = workflow(sys.argv[2], lower, simulate(ROWS), Path(folder))
        print(time.perf_counter() - start, slope)
elif __name__ == "__main__":
    machine("pymc", "arviz", "bambi")
    print(f"Lines: probreg {lines(with_probreg)}, Bambi with ArviZ {lines(with_bambi)}")
    header("model", "prior", "probreg", "Bambi with ArviZ", "ratio")
    for formula, prior in product(FORMULAS, ["normal", "bounded"]):
        ours, slope = run("probreg", formula, prior)
        theirs, their_slope = run("bambi", formula, prior)
        assert abs(slope - their_slope) < 0.01
        name = formula.replace("|", r"\|")
        row(f"`{name}`", prior, duration(ours), duration(theirs), f"{theirs / ours:.1f}×")
