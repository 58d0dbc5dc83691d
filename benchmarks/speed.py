"""Times against the fastest peers, on the same work in the same run. Answers are compared first.

Each case is drawn from each generator, and the worst ratio is given. Usage: speed.py [group ...]
"""

import itertools
import subprocess
import sys
import tempfile
import warnings
from functools import partial

import numpy as np
import polars as pl
import polars_ds
import pyfixest
import statsmodels.formula.api as smf
from common import GENERATORS, LONG_ENOUGH, duration, header, machine, row, seconds, simulate
from numpy.testing import assert_allclose
from pyarrow import csv
from sklearn.linear_model import LassoCV, RidgeCV, SGDRegressor
from sklearn.preprocessing import StandardScaler
from statsmodels.stats.diagnostic import het_breuschpagan, het_white

import probreg


def keep(side, answers):
    answers.append(side())


def race(work, peer, sides, shape, rtol=1e-6, repeats=5, calls=1):
    """Take a function from the data and its formula to our call and the peer's."""
    results = []
    for generator in GENERATORS.values():
        both = sides(*simulate(*shape, **generator))
        answers = []
        times = seconds(*(partial(keep, side, answers) for side in both), repeats=1)
        assert_allclose(*answers, rtol=rtol)
        if times.sum() < LONG_ENOUGH:
            batches = [lambda side=side: [side() for _ in range(calls)] for side in both]
            times = seconds(*batches, repeats=repeats) / calls
        results.append(times)
    ratios = [other / mine for mine, other in results]
    mine, other = results[np.argmin(ratios)]
    row(work, duration(mine), peer, duration(other), f"{min(ratios):.1f}×", f"{max(ratios):.1f}×")


def dense():
    def sides(cov_type, data, formula):
        table = pl.from_pandas(data)
        kind = "hc3" if cov_type == "HC3" else "se"
        report = polars_ds.lin_reg_report(
            *data.columns[:-1], target="y", add_bias=True, std_err=kind
        )
        return (
            lambda: probreg.fit(formula, data, cov_type=cov_type).bse.to_numpy(),
            lambda: np.roll(table.select(report.alias("r")).unnest("r")[:, 2].to_numpy(), 1),
        )

    for rows, columns, cov_type in [
        (10**6, 20, "classical"),
        (10**6, 20, "HC3"),
        (10**6, 3, "classical"),
        (50_000, 300, "classical"),
    ]:
        work = f"{rows:,} × {columns}, {cov_type}"
        race(work, "polars-ds", partial(sides, cov_type), (rows, columns), repeats=11)


def factors():
    def sides(data, formula):
        absorbed = formula.replace("+ f0", "| f0")
        return (
            lambda: probreg.fit(formula, data).bse[-5:],
            lambda: pyfixest.feols(absorbed, data, vcov="iid", lean=True).se(),
        )

    race("1,000,000 × 5, factors of 50 and 10 levels", "pyfixest", sides, (10**6, 5, (50, 10)))


def small():
    def seen(data, formula):
        return lambda: probreg.fit(formula, data).bse, lambda: smf.ols(formula, data).fit().bse

    def new(data, formula):
        return (
            lambda: probreg.fit(f"{formula} + I(x0**2 / {next(mine)})", data).bse,
            lambda: smf.ols(f"{formula} + I(x0**2 / {next(other)})", data).fit().bse,
        )

    mine = itertools.count(1)
    other = itertools.count(1)
    race("200 × 3, a formula seen before", "statsmodels", seen, (200, 3), calls=50)
    race("200 × 4, a new formula", "statsmodels", new, (200, 3), calls=50)


def printed():
    def sides(data, formula):
        def ours():
            return str(fit := probreg.fit(formula, data)) and fit.bse

        def theirs():
            return str((fit := smf.ols(formula, data).fit()).summary()) and fit.bse

        return ours, theirs

    for rows in 200, 2_000, 20_000:
        race(f"{rows:,} × 5, fitted and printed", "statsmodels", sides, (rows, 5), calls=5)


def checks():
    def sides(data, formula):
        fits = [probreg.fit(formula, data) for _ in range(4)]
        peer = smf.ols(formula, data).fit()
        return (
            lambda: fits.pop().diagnose().table["statistic"][["breusch_pagan", "white"]],
            lambda: [
                test(peer.resid, peer.model.exog)[0] for test in (het_breuschpagan, het_white)
            ],
        )

    work = "Breusch-Pagan and White, 200,000 × 10 (ours: all of `diagnose()`)"
    race(work, "statsmodels", sides, (200_000, 10), repeats=3)


def after_the_fit():
    def summarised(fit, _):
        return str(fit.summary()) and fit.bse

    def sides(ours, theirs, data, formula):
        return (
            lambda: ours(probreg.fit(formula, data), data),
            lambda: theirs(smf.ols(formula, data).fit(), data),
        )

    works = {
        "standard errors": (lambda fit, _: fit.bse,) * 2,
        "`summary()`": (summarised,) * 2,
        "`predict` with intervals": (
            lambda fit, data: fit.predict(data, "observation")["upper"][:99],
            lambda fit, data: fit.get_prediction(data).conf_int(obs=True)[:99, 1],
        ),
        "`influence`": (
            lambda fit, _: fit.influence()["cooks_distance"][:99],
            lambda fit, _: fit.get_influence().cooks_distance[0][:99],
        ),
    }
    for name, both in works.items():
        work = f"1,000,000 × 20, fit and {name}"
        race(work, "statsmodels", partial(sides, *both), (10**6, 20), repeats=3)


def files():
    def sides(data, formula):
        data.to_csv(path := f"{folder}/data.csv", index=False)
        return lambda: probreg.fit(formula, path).nobs, lambda: len(csv.read_csv(path))

    with tempfile.TemporaryDirectory() as folder:
        work = "500,000 × 10 from a CSV file of full-length floats"
        race(work, "PyArrow's reader alone", sides, (500_000, 10))


def importing():
    def load(module):
        command = [sys.executable, "-P", "-c", f"import {module}"]  # as installed, and so compiled
        return subprocess.run(command, check=True).returncode

    def sides(*_):
        return partial(load, "probreg"), partial(load, "statsmodels.formula.api")

    race("`import`", "statsmodels.formula.api", sides, (1, 1), repeats=3)


def penalised():
    def sides(name, data, formula):
        x = StandardScaler().fit_transform(data.iloc[:, :-1])
        y = data.y.to_numpy()
        ours = partial(getattr(probreg, name), formula, data)
        peer = LassoCV(cv=10) if name == "lasso" else RidgeCV(len(y) * ours().cv.index[:100])
        return (
            lambda: ours().predict(data[:99]).mean(),
            lambda: peer.fit(x, y).predict(x[:99]).mean(),
        )

    for name, rows, columns in [
        ("lasso", 200_000, 50),
        ("lasso", 2_000, 500),
        ("lasso", 3_000, 1_000),
        ("lasso", 200, 5_000),
        ("ridge", 200_000, 50),
    ]:
        work = f"{rows:,} × {columns:,}, {name}, 10 folds, 100 penalties"
        peer = f"{name.title()}CV"
        race(work, peer, partial(sides, name), (rows, columns), 0.01, 3)  # the folds differ


def descent():
    def sides(data, formula):
        # The peer runs to its own stopping rule, and we must reach its loss.
        x = StandardScaler().fit_transform(data.iloc[:, :-1])
        theirs = partial(SGDRegressor(penalty=None, random_state=0).fit, x, data.y)
        ours = partial(probreg.gradient_descent, formula, data, batch_size=32)
        loss = np.mean((theirs().predict(x) - data.y) ** 2)
        epochs = int(ours().history["mse"].le(loss).idxmax())
        return (
            lambda: ours(epochs=epochs).history["mse"].iloc[-1] <= loss,
            lambda: theirs().n_iter_ > 0,
        )

    work = "200,000 × 50, batches of 32, to the peer's final loss"
    race(work, "SGDRegressor", sides, (200_000, 50), repeats=3)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    machine("polars-ds", "pyfixest", "statsmodels", "scikit-learn")
    header("work", "probreg", "peer", "its time", "worst ratio", "best")
    groups = (
        dense,
        factors,
        small,
        printed,
        checks,
        after_the_fit,
        files,
        importing,
        penalised,
        descent,
    )
    for group in groups:
        if group.__name__ in sys.argv or len(sys.argv) == 1:
            group()
