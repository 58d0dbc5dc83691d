"""Times against the fastest peers, on the same work in the same run. Answers are compared first."""

import itertools
import subprocess
import sys
import warnings

import numpy as np
import polars as pl
import polars_ds
import pyfixest
import statsmodels.formula.api as smf
from common import duration, header, machine, row, seconds, simulate
from numpy.testing import assert_allclose
from sklearn.linear_model import LassoCV, RidgeCV, SGDRegressor
from sklearn.preprocessing import StandardScaler
from statsmodels.stats.diagnostic import het_breuschpagan, het_white

import probreg


def race(work, peer, goal, ours, theirs, rtol=1e-6, repeats=7, calls=1):
    assert_allclose(ours(), theirs(), rtol=rtol)
    batches = [lambda f=f: [f() for _ in range(calls)] for f in (ours, theirs)]
    mine, other = seconds(*batches, repeats=repeats) / calls
    row(work, duration(mine), peer, duration(other), f"{other / mine:.1f}×", f"{goal}×")


def dense():
    for rows, columns, cov_type in [
        (10**6, 20, "classical"),
        (10**6, 20, "HC3"),
        (50_000, 300, "classical"),
    ]:
        data, formula = simulate(rows, columns)
        table, kind = pl.from_pandas(data), "hc3" if cov_type == "HC3" else "se"
        report = polars_ds.lin_reg_report(
            *data.columns[:-1], target="y", add_bias=True, std_err=kind
        )

        def ours(data=data, formula=formula, cov_type=cov_type):
            return probreg.fit(formula, data, cov_type=cov_type).bse.to_numpy()

        def theirs(table=table, report=report):
            return np.roll(table.select(report.alias("r")).unnest("r")[:, 2].to_numpy(), 1)

        race(f"{rows:,} × {columns}, {cov_type}", "polars-ds", 2, ours, theirs, repeats=15)


def factors():
    data, formula = simulate(10**6, 5, (50, 10))
    absorbed = formula.replace("+ f0", "| f0")
    race(
        "1,000,000 × 5, factors of 50 and 10 levels",
        "pyfixest",
        2,
        lambda: probreg.fit(formula, data).bse[-5:],
        lambda: pyfixest.feols(absorbed, data, vcov="iid", lean=True).se(),
    )


def small():
    data, formula = simulate(200, 3)
    ours, theirs = (
        (lambda f=formula: probreg.fit(f, data).bse),
        (lambda f=formula: smf.ols(f, data).fit().bse),
    )
    race("200 × 3, a formula seen before", "statsmodels", 4, ours, theirs, calls=100)
    mine, other = ((f"{formula} + I(x0**2 / {n})" for n in itertools.count(1)) for _ in range(2))
    race(
        "200 × 4, a new formula",
        "statsmodels",
        1,
        lambda: ours(next(mine)),
        lambda: theirs(next(other)),
        calls=100,
    )


def checks():
    data, formula = simulate(200_000, 10)
    fits, peer = [probreg.fit(formula, data) for _ in range(17)], smf.ols(formula, data).fit()
    race(
        "Breusch-Pagan and White, 200,000 × 10 (ours: all of `diagnose()`)",
        "statsmodels",
        5,
        lambda: fits.pop().diagnose().table["statistic"][["breusch_pagan", "white"]],
        lambda: [test(peer.resid, peer.model.exog)[0] for test in (het_breuschpagan, het_white)],
    )


def after_the_fit():
    data, formula = simulate(10**6, 20)

    def summarised(fit):
        return str(fit.summary()) and fit.bse

    works = {
        "standard errors": (lambda fit: fit.bse,) * 2,
        "`summary()`": (summarised,) * 2,
        "`predict` with intervals": (
            lambda fit: fit.predict(data, "observation")["upper"][:99],
            lambda fit: fit.get_prediction(data).conf_int(obs=True)[:99, 1],
        ),
        "`influence`": (
            lambda fit: fit.influence()["cooks_distance"][:99],
            lambda fit: fit.get_influence().cooks_distance[0][:99],
        ),
    }
    for work, (ours, theirs) in works.items():
        race(
            f"1,000,000 × 20, fit and {work}",
            "statsmodels",
            10 if work == "standard errors" else 3,
            lambda ours=ours: ours(probreg.fit(formula, data)),
            lambda theirs=theirs: theirs(smf.ols(formula, data).fit()),
            repeats=3,
        )


def importing():
    def load(module):
        return lambda: (
            subprocess.run([sys.executable, "-c", f"import {module}"], check=True).returncode
        )

    race(
        "`import`", "statsmodels.formula.api", 1.7, load("probreg"), load("statsmodels.formula.api")
    )


def penalised():
    data, formula = simulate(200_000, 50)
    x, y = StandardScaler().fit_transform(data.iloc[:, :-1]), data.y.to_numpy()
    grid = len(y) * probreg.ridge(formula, data).cv.index[:100]
    for name, goal, peer in (("lasso", 5, LassoCV(cv=10)), ("ridge", 10, RidgeCV(grid))):
        race(
            f"200,000 × 50, {name}, 10 folds, 100 penalties",
            type(peer).__name__,
            goal,
            lambda name=name: getattr(probreg, name)(formula, data).predict(data[:99]),
            lambda peer=peer: peer.fit(x, y).predict(x[:99]),
            rtol=0.01,  # the folds differ
            repeats=3,
        )
    # The peer runs to its own stopping rule, on columns scaled for it. We must reach its loss.
    loss = np.mean((SGDRegressor(penalty=None, random_state=0).fit(x, y).predict(x) - y) ** 2)
    history = probreg.gradient_descent(formula, data, batch_size=32).history["mse"]
    epochs = int(history.le(loss).idxmax())
    race(
        "200,000 × 50, batches of 32, to the peer's final loss",
        "SGDRegressor",
        1,
        lambda: (
            probreg.gradient_descent(formula, data, batch_size=32, epochs=epochs)
            .history["mse"]
            .iloc[-1]
            <= loss
        ),
        lambda: SGDRegressor(penalty=None, random_state=0).fit(x, y).n_iter_ > 0,
        repeats=3,
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    machine("polars-ds", "pyfixest", "statsmodels", "scikit-learn")
    header("work", "probreg", "peer", "its time", "ratio", "goal")
    for group in (dense, factors, small, checks, after_the_fit, importing, penalised):
        if group.__name__ in sys.argv or len(sys.argv) == 1:
            group()
