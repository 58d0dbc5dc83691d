"""Work that has no peer, against the nearest simpler work of our own. The worst ratio is given."""

import tempfile
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from common import GENERATORS, duration, header, row, seconds, simulate

import probreg
from probreg.design.masked import MaskedSource

TOTAL = MaskedSource.total
random = np.random.default_rng(9)


def against(work, simpler, sides, shape, repeats=3):
    results = []
    for generator in GENERATORS.values():
        both = sides(*simulate(*shape, **generator))
        results.append(seconds(*both, repeats=repeats))
    mine, other = max(results, key=lambda times: times[0] / times[1])
    row(work, duration(mine), simpler, duration(other), f"{mine / other:.1f}")


def table(formula, data, **options):
    return lambda: probreg.fit(formula, data, **options).table()


def nested(data, formula):
    data["store"] = random.integers(500, size=len(data))
    data["region"] = data.store // 25
    return table(formula + " + C(region) + C(store)", data), table(formula + " + C(store)", data)


def empty_cells(data, formula):
    filled = random.permutation(500)[:450]
    data["cell"] = random.choice(filled, len(data))
    data["a"], data["b"] = np.divmod(data.cell, 20)
    return table(formula + " + C(a) * C(b)", data), table(formula + " + C(cell)", data)


def clustered(data, formula):
    data["firm"] = random.permutation(len(data)) // 25
    options = {"cluster": "firm"}
    return table(formula, data, **options), table(formula, data, **options, cov_type="cluster")


def fanned(data):
    return data.assign(y=data.y + np.exp(data.x0 / 3) * random.normal(size=len(data)))


def searched(data, formula):
    data = fanned(data)
    return table(formula, data, variance="auto"), table(formula, data, cov_type="robust")


def printed(data, formula):
    fits = []
    return lambda: fits.append(probreg.fit(formula, data)), lambda: repr(fits.pop())


def ratios():
    header("work", "time", "against", "its time", "worst ratio")
    unaliased = "the same fit with no aliased columns"
    for rows in (50_000, 500_000):
        against(f"500 stores in 20 regions, {rows:,} rows", unaliased, nested, (rows, 1), 5)
        against(f"25 × 20 cells, 50 empty, {rows:,} rows", unaliased, empty_cells, (rows, 1), 5)
    against("CR2, 500,000 × 6 in clusters of 25", "CR1", clustered, (500_000, 6), 5)
    against('`variance="auto"`, 500,000 × 6', "robust errors", searched, (500_000, 6), 5)


def others(folder):
    header("work", "takes")
    fitting, printing = seconds(*printed(*simulate(100_000, 3, [4000])), repeats=2)
    row("printing a fit of 4,000 dummies", f"{duration(printing)}; the fit {duration(fitting)}")
    data, formula = simulate(50_000, 3, [2000])
    probreg.fit(formula, data).save(model := folder / "model.json")
    row("a saved fit of 2,000 dummies", f"{model.stat().st_size / 1e6:.1f} MB")
    data, formula = simulate(20_000, 5, [300])
    robust = partial(probreg.fit, formula, data, cov_type="robust")
    [time] = seconds(lambda: robust().predict(data, "observation"), repeats=2)
    row("robust intervals for 20,000 rows, 300 dummies", duration(time))
    data, formula = simulate(10_000, 1000)
    [time] = seconds(table(formula, fanned(data), variance="auto"), repeats=1)
    row('`variance="auto"`, 10,000 × 1,000', duration(time))
    data, formula = simulate(20_000, 5)
    posteriors = [probreg.fit(formula, data).bayes(sampler="exact", seed=0) for _ in range(3)]
    for posterior in posteriors:
        posterior.table()
    [time] = seconds(lambda: posteriors.pop().loo(), repeats=3)
    row("`loo()`, 4,000 draws", f"{1e6 * time / len(data):.0f} µs a row")

    sound, formula = simulate(10**6, 5, [8])
    for name, data in {
        "a sound model": sound,
        "whose variance changes": fanned(sound),
    }.items():
        report = partial(write_report, formula, data, folder / "report.html")
        with mock.patch.object(MaskedSource, "total", autospec=True, side_effect=TOTAL) as total:
            report()
        passes = sum(call.args[0].row_counts.used == len(data) for call in total.call_args_list)
        [time] = seconds(report, repeats=3)
        row(f"a report on 1,000,000 rows, {name}", f"{duration(time)}; {passes} passes")


def write_report(formula, data, path):
    probreg.fit(formula, data).report(path, bayes=False)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    ratios()
    with tempfile.TemporaryDirectory() as name:
        others(Path(name))
