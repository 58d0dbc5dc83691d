"""Every public call, at 200 and 1,000,000 rows of five numbers and a factor, with sd ∝ x0."""

import io
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from common import duration, header, row, simulate

import probreg


def calls(rows, folder):
    data, formula = simulate(rows, 5, [8])
    random = np.random.default_rng(0)
    data = data.assign(
        y=data.y + 3 * data.x0 * random.normal(size=rows),
        firm=random.integers(rows // 10, size=rows),
    )
    data.to_csv(csv := folder / "data.csv", index=False, float_format="%.8g")
    data.to_parquet(parquet := folder / "data.parquet")
    posterior = probreg.fit(formula, data).bayes(sampler="exact", seed=0)

    def fit(**options):
        return probreg.fit(formula, data, **options)

    def command(*words):
        subprocess.run([sys.executable, "-m", "probreg", *words], check=True, capture_output=True)

    return {
        "`fit`": fit,
        "`fit` from CSV": lambda: probreg.fit(formula, csv),
        "`fit` from Parquet": lambda: probreg.fit(formula, parquet),
        "with a spline": lambda: probreg.fit(formula + " + bs(x1, df=6)", data),
        "robust errors": lambda: fit(cov_type="robust"),
        "clusters of 10 rows": lambda: fit(cluster="firm").table(),
        'the same, `cov_type="cluster"`': lambda: fit(cluster="firm", cov_type="cluster").table(),
        "automatic HAC": lambda: fit(cov_type="HAC").table(),
        "HAC with 10 lags": lambda: fit(cov_type="HAC", lags=10).table(),
        '`variance="~ x0"`': lambda: fit(variance="~ x0"),
        '`variance="mean"`': lambda: probreg.fit(
            formula.replace("y", "I(y + 20 * x0 + 99)"), data, variance="mean"
        ),
        '`variance="auto"`': lambda: fit(variance="auto"),
        "`summary`": lambda: repr(fit()),
        "`diagnose`": lambda: fit().diagnose(),
        "`anova`, `test` and `vif`": lambda: [(f.anova(), f.test("f0"), f.vif()) for f in [fit()]],
        "`effects`": lambda: fit().effects(),
        "`contrasts`, all pairs": lambda: fit().contrasts("f0"),
        '`plot("fit")`, with a spline': lambda: (
            probreg.fit(formula + " + bs(x1, df=6):x2", data)
            .plot("fit", of="x1", by="f0")
            .savefig(io.BytesIO())
        ),
        "`| firm`, clustered": lambda: probreg.fit(
            formula + " | firm", data, cluster="firm"
        ).table(),
        "`| firm`, `summary`": lambda: repr(probreg.fit(formula + " | firm", data)),
        "`(1 + x0 | firm)`, `summary`": lambda: repr(
            probreg.fit(formula + " + (1 + x0 | firm)", data)
        ),
        "`predict`, robust intervals": lambda: fit(cov_type="robust").predict(data, "observation"),
        "`compare`": lambda: probreg.compare(probreg.fit("y ~ x0", data), fit()),
        "`save` and `load`": lambda: (
            fit().save(folder / "m.json") or probreg.load(folder / "m.json")
        ),
        "`plot`, drawn": lambda: fit().plot().savefig(io.BytesIO()),
        "`to_statsmodels`": lambda: fit().to_statsmodels(),
        "`bayes`": lambda: fit().bayes(seed=0),
        "posterior `check`": posterior.check,
        "posterior intervals for 1% of the rows": lambda: posterior.predict(
            data[::100], "observation"
        ),
        "`lasso`": lambda: probreg.lasso(formula, data),
        "`gradient_descent`, batches of 32": lambda: probreg.gradient_descent(
            formula, data, batch_size=32
        ),
        "`report`, no posterior": lambda: fit().report(folder / "report.html", bayes=False),
        "`probreg fit`": lambda: command("fit", formula, csv),
        "`probreg predict`": lambda: command(
            "predict", folder / "m.json", csv, "--interval", "mean", "-o", folder / "p.csv"
        ),
    }


def timed(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        few, many = calls(200, Path(small)), calls(10**6, Path(large))
        header("call, with its fit", "200 rows", "1,000,000 rows")
        for name in few:
            row(
                name.replace("|", r"\|"),
                *(duration(min(timed(f[name]) for _ in range(2))) for f in (few, many)),
            )
        print(
            f"\nThe larger report takes {(Path(large) / 'report.html').stat().st_size / 1e6:.2f} "
            "MB."
        )
