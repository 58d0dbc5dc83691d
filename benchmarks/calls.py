"""Every public call, and how its time grows. The data's sd follows x0.

Usage: calls.py [sizes] [growth] [part of a call's name]
"""

import io
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import duration, header, row, simulate

import probreg


class Shape(NamedTuple):
    """The numbers of rows, of numeric columns, and of levels in a factor and two groupings."""

    rows: int = 20_000
    columns: int = 10
    levels: int = 30
    clusters: int = 50
    groups: int = 200


def calls(shape, folder):
    rows = shape.rows
    data, formula = simulate(rows, shape.columns, [shape.levels])
    random = np.random.default_rng(1)
    firm = random.integers(shape.groups, size=rows)
    data = data.assign(
        y=data.y + 3 * data.x0 * random.normal(size=rows) + random.normal(size=shape.groups)[firm],
        firm=firm,
        state=random.integers(shape.clusters, size=rows),
        t=np.arange(rows),
        unit=np.arange(rows) // 5,
        visit=np.arange(rows) % 5,
        weight=random.uniform(1, 3, rows),
        stratum=random.integers(4, size=rows),
        treated=random.integers(2, size=rows),
    )
    data["price"] = np.exp(data.y / 40)
    data.to_csv(csv := folder / "data.csv", index=False, float_format="%.8g")
    data.to_parquet(parquet := folder / "data.parquet")
    posterior = probreg.fit(formula, data).bayes(sampler="exact", seed=0)
    probreg.fit(formula, data).save(model := folder / "model.json")

    def fit(more="", response="y", **options):
        return probreg.fit(response + formula[1:] + more, data, **options)

    def command(*words):
        installed = [sys.executable, "-P", "-m", "probreg"]
        subprocess.run([*installed, *words], check=True, capture_output=True)

    panel = {"panel": "unit", "time": "visit"}
    survey = {
        "weights": "weight",
        "weight_type": "sampling",
        "strata": "stratum",
        "cluster": "firm",
    }

    def loo():  # which keeps its answer
        return fit().bayes(sampler="exact", seed=0).loo()

    def mixed_posterior():
        return fit(" + (1 | firm)").bayes(seed=0)

    return {
        "`fit`": fit,
        "`fit` from CSV": lambda: probreg.fit(formula, csv),
        "`fit` from Parquet": lambda: probreg.fit(formula, parquet),
        "with a spline": lambda: fit(" + bs(x1, df=6)"),
        "with a lag": lambda: fit(" + lag(x1)", time="t"),
        "robust errors": lambda: fit(cov_type="robust").table(),
        "clustered errors": lambda: fit(cluster="state").table(),
        'the same, `cov_type="cluster"`': lambda: fit(cluster="state", cov_type="cluster").table(),
        "clustered `summary`": lambda: repr(fit(cluster="state")),
        "clustered `predict`, 1% of the rows": lambda: fit(cluster="state").predict(
            data[::100], "mean"
        ),
        "automatic HAC": lambda: fit(cov_type="HAC").table(),
        "HAC with 10 lags": lambda: fit(cov_type="HAC", lags=10).table(),
        '`variance="~ x0"`': lambda: fit(variance="~ x0"),
        '`variance="mean"`': lambda: fit(response="I(y + 20 * x0 + 99)", variance="mean"),
        '`variance="auto"`': lambda: fit(variance="auto"),
        "`summary`": lambda: repr(fit()),
        "`diagnose`": lambda: fit().diagnose().findings,
        "`influence`": lambda: fit().influence(),
        "`anova`, `test` and `vif`": lambda: [(f.anova(), f.test("f0"), f.vif()) for f in [fit()]],
        "robust `anova`": lambda: fit(cov_type="robust").anova(),
        "`effects`": lambda: fit().effects(),
        "`estimate`": lambda: fit().estimate("x0 / x1"),
        "robust `means`": lambda: fit(cov_type="robust").means("f0"),
        "`contrasts`, against one level": lambda: fit().contrasts("f0", against="level 0"),
        '`plot("fit")`, with a spline': lambda: (
            fit(" + bs(x1, df=6):x2").plot("fit", of="x1", by="f0").savefig(io.BytesIO())
        ),
        "`| firm`, clustered": lambda: fit(" | firm", cluster="firm").table(),
        "`| firm + state`, clustered": lambda: fit(" | firm + state", cluster="state").table(),
        "`| firm`, `summary`": lambda: repr(fit(" | firm")),
        "`(1 + x0 | firm)`, `summary`": lambda: repr(fit(" + (1 + x0 | firm)")),
        "`(1 | firm) + (1 | state)`": lambda: fit(" + (1 | firm) + (1 | state)").table(),
        "`predict`, robust intervals": lambda: fit(cov_type="robust").predict(data, "observation"),
        "`predict`, original scale": lambda: fit(response="log(price)").predict(
            data, "mean", scale="original"
        ),
        "AR(1) errors": lambda: fit(correlation="ar1", **panel).table(),
        "the same from Parquet": lambda: probreg.fit(formula, parquet, correlation="ar1", **panel),
        "`forecast`, every unit": lambda: fit(correlation="ar1", **panel).forecast(
            data[::5].assign(visit=5)
        ),
        "unstructured errors": lambda: fit(correlation="unstructured", **panel).table(),
        "`resistant=True`": lambda: fit(resistant=True).table(),
        "`error_table`, `(1 | firm)`": lambda: fit(" + (1 | firm)").error_table(),
        "a survey": lambda: fit(**survey).table(),
        "a survey from CSV": lambda: probreg.fit(formula, csv, **survey).table(),
        "`fit_each`, by groups": lambda: probreg.fit_each("y ~ x0 + x1", data, by="firm").table(),
        "`fit_each` from Parquet": lambda: probreg.fit_each("y ~ x0", parquet, by="firm").table(),
        "a lift of means": lambda: fit().estimate("mean(f0='level 1') / mean(f0='level 0') - 1"),
        "`permutation_test`, 999 draws": lambda: fit(" + treated").permutation_test(
            "treated", draws=999
        ),
        "`invert`, 1% of the rows": lambda: probreg.fit("y ~ x0", data).invert(data.y[::100]),
        "`sensitivity`": lambda: fit().sensitivity("x0"),
        "`prior_only=True`": lambda: fit().bayes(prior_only=True, seed=0).table(),
        "posterior `sensitivity`": lambda: posterior.sensitivity("x0"),
        "`predictive_draws`, 1% of the rows": lambda: posterior.predictive_draws(data[::100]),
        "`evaluate`": lambda: fit().evaluate(),
        "`evaluate`, new rows": lambda: fit().evaluate(data),
        "`evaluate`, by clusters": lambda: fit(cluster="state", cov_type="cluster").evaluate(),
        "`evaluate`, `(1 | firm)` by stretches": lambda: fit(" + (1 | firm)", time="t").evaluate(),
        "posterior `evaluate`": lambda: fit().bayes(sampler="exact", seed=0).evaluate(),
        "`compare`": lambda: probreg.compare(probreg.fit("y ~ x0", data), fit()).to_latex(),
        "`save` and `load`": lambda: fit().save(model) or probreg.load(model),
        "`plot`, drawn": lambda: fit().plot().savefig(io.BytesIO()),
        "`to_statsmodels`": lambda: fit().to_statsmodels(),
        "`bayes`": lambda: fit().bayes(seed=0),
        "`bayes`, `(1 | firm)`": mixed_posterior,
        "`loo`": loo,
        "posterior `check`": posterior.check,
        "posterior intervals, 1% of the rows": lambda: posterior.predict(
            data[::100], "observation"
        ),
        "`ridge`": lambda: probreg.ridge(formula, data),
        "`lasso`": lambda: probreg.lasso(formula, data),
        "`elastic_net`": lambda: probreg.elastic_net(formula, data),
        "`gradient_descent`, batches of 32": lambda: probreg.gradient_descent(
            formula, data, batch_size=32
        ),
        "`report`, no posterior": lambda: fit().report(folder / "report.html", bayes=False),
        "`probreg fit`": lambda: command("fit", formula, csv),
        "`probreg fit --resistant`": lambda: command("fit", formula, parquet, "--resistant"),
        "`probreg means`": lambda: command("means", formula, parquet, "--of", "f0"),
        "`probreg predict`": lambda: command(
            "predict", model, csv, "--interval", "mean", "-o", folder / "p.csv"
        ),
    }


def timed(function):
    """Give the better of two times, or of one that is long; None past a stated limit."""
    times = []
    while len(times) < 2 and sum(times) < 1.5:
        start = time.perf_counter()
        try:
            function()
        except probreg.ProbregError:
            return None
        times.append(time.perf_counter() - start)
    return min(times)


def timings(shapes, chosen):
    """Yield each call's name, and its time at each shape."""
    with tempfile.TemporaryDirectory() as root:
        each = [calls(shape, Path(tempfile.mkdtemp(dir=root))) for shape in shapes]
        for name in each[0]:
            if any(part in name for part in chosen or [""]):
                timed(each[0][name])  # for imports and compiling
                yield name.replace("|", r"\|"), [timed(own[name]) for own in each]


def sizes(chosen):
    header("call, with its fit", "200 rows", "1,000,000 rows")
    shapes = [Shape(rows, 5, 8, rows // 10, rows // 10) for rows in (200, 10**6)]
    for name, times in timings(shapes, chosen):
        row(name, *(duration(own) if own else "refused" for own in times))


def growth(chosen):
    base = Shape()
    header("call, with its fit", "time", *(f"10× {name}" for name in base._fields))
    larger = [base._replace(**{name: 10 * size}) for name, size in base._asdict().items()]
    for name, (first, *others) in timings([base, *larger], chosen):
        row(name, duration(first), *(f"{own / first:.1f}" if own else "refused" for own in others))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    tables = {"sizes": sizes, "growth": growth}
    words = sys.argv[1:]
    for table in [tables[word] for word in words if word in tables] or tables.values():
        table([word for word in words if word not in tables])
