"""Whether `evaluate()` foretells the figures on fresh data. The argument is the number of runs."""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from common import header, row
from scipy.signal import lfilter

import probreg

JUNK = [f"j{number}" for number in range(20)]


def simulated(random, units, errors):
    """Give units of five rows, whose labels no other data set has."""
    size = 5 * units
    unit, visit = np.divmod(np.arange(size), 5)
    data = pd.DataFrame(random.normal(size=(size, 22)), columns=["x", "z", *JUNK])
    noise = random.normal(size=size)
    if errors == "growing":
        noise *= np.exp(data.z / 2)
    elif errors == "t(5)":
        noise = random.standard_t(5, size)
    elif errors == "shared":
        noise += random.normal(size=units)[unit]
        data["x"] = random.normal(size=units)[unit]
    elif errors == "AR(0.7)":
        noise = lfilter([1], [1, -0.7], random.normal(size=(units, 30)))[:, -5:].ravel()
    y = 1 + data.x + data.z / 2 + noise
    labels = unit + random.integers(2**50)
    return data.assign(y=y, price=np.exp(y / 4), unit=labels, visit=visit)


def fit(formula="y ~ x + z", **options):
    return partial(probreg.fit, formula, **options)


LINES = {
    "least squares": ("normal", fit()),
    "the same, with 20 junk columns": ("normal", fit(f"y ~ x + z + {' + '.join(JUNK)}")),
    "`log(price)`, on its original scale": ("normal", fit("log(price) ~ x + z")),
    '`variance="~ z"`': ("growing", fit(variance="~ z")),
    "`resistant=True`": ("t(5)", fit(resistant=True)),
    "`cluster=`": ("shared", fit(cluster="unit")),
    "`(1 \\| unit)`, with `cluster=`": ("shared", fit("y ~ x + z + (1 | unit)", cluster="unit")),
    '`correlation="ar1"`': ("AR(0.7)", fit(correlation="ar1", time="visit", panel="unit")),
    "ridge, 20 junk columns": ("normal", partial(probreg.ridge, f"y ~ x + z + {' + '.join(JUNK)}")),
    "lasso, 20 junk columns": ("normal", partial(probreg.lasso, f"y ~ x + z + {' + '.join(JUNK)}")),
}
FIGURES = {"rmse": ".3f", "mae": ".3f", "log_score": ".3f", "coverage": ".1%"}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 500
    header("model", "errors", *FIGURES)
    for name, (errors, fitted) in LINES.items():
        random = np.random.default_rng(1)
        own, fresh = [], []
        for _ in range(runs):
            model = fitted(simulated(random, 20, errors))
            own.append(model.evaluate(scale="original"))
            fresh.append(model.evaluate(simulated(random, 200, errors), scale="original"))
        means = pd.DataFrame({"own": sum(own) / runs, "fresh": sum(fresh) / runs})
        cells = [
            " / ".join(format(value, form) for value in means.loc[figure].dropna())
            for figure, form in FIGURES.items()
        ]
        row(name, errors, *cells)
