"""How often the 80% interval for a total of new rows, from `predictive_draws`, holds that total.

Beside it is the same with each row's draws shuffled, which is all that marginal draws could give.
Usage: python benchmarks/predictive_totals.py [data sets]
"""

import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import probreg

UNITS = 30  # that are fitted; the next two are new
VISITS = 4
ROWS = pd.DataFrame(
    [(unit, visit) for unit in range(UNITS + 2) for visit in range(VISITS)],
    columns=["unit", "visit"],
)
PANEL = {"time": "visit", "panel": "unit"}
LAGS = np.abs(np.subtract.outer(np.arange(VISITS), np.arange(VISITS)))
Random = np.random.Generator


class Design(NamedTuple):
    """A true model, and how it is fitted."""

    formula: str
    errors: Callable[[Random, pd.DataFrame], Any]
    options: dict[str, Any]
    sampler: str = "nuts"


def independent(random: Random, rows: pd.DataFrame) -> Any:
    return random.standard_normal(len(rows))


def by_unit(random: Random, rows: pd.DataFrame) -> Any:
    return random.standard_normal(UNITS + 2)[rows["unit"]]


def within_units(covariance: Any) -> Callable[[Random, pd.DataFrame], Any]:
    return lambda random, _: random.multivariate_normal([0] * VISITS, covariance, UNITS + 2).ravel()


SDS = np.linspace(1, 2, VISITS)
DESIGNS = {
    "normal": Design("y ~ x", independent, {}, "exact"),
    "Student-t, 4 df": Design("y ~ x", lambda r, d: r.standard_t(4, len(d)), {"resistant": True}),
    "variance model": Design(
        "y ~ x", lambda r, d: independent(r, d) * np.exp(d["x"] / 2), {"variance": "~ x"}
    ),
    "absorbed": Design("y ~ x | unit", lambda r, d: by_unit(r, d) + independent(r, d), {}, "exact"),
    "new levels": Design("y ~ x + (1 | unit)", lambda r, d: by_unit(r, d) + independent(r, d), {}),
    "AR(1), ρ = 0.7": Design("y ~ x", within_units(0.7**LAGS), {"correlation": "ar1", **PANEL}),
    "unstructured": Design(
        "y ~ x",
        within_units(np.where(LAGS, 0.6, 1) * np.outer(SDS, SDS)),
        {"correlation": "unstructured", **PANEL},
    ),
}


def covers(design: Design, seed: int) -> list[bool]:
    random = np.random.default_rng([seed, 7])
    rows = ROWS.assign(x=random.standard_normal(len(ROWS)))
    is_new = rows["unit"] >= UNITS
    if design.formula.endswith("| unit"):  # absorbed levels cannot be new, so reuse two
        rows["unit"] %= UNITS
    rows["y"] = 1 + rows["x"] + design.errors(random, rows)
    fit = probreg.fit(design.formula, rows[~is_new], **design.options)
    posterior = fit.bayes(sampler=design.sampler, draws=400, chains=1, seed=seed)
    joint = posterior.predictive_draws(rows[is_new], seed=seed).to_numpy()
    total = rows["y"][is_new].sum()
    shuffled = random.permuted(joint, axis=0)
    return [0.1 < np.mean(draws.sum(axis=1) < total) <= 0.9 for draws in (joint, shuffled)]


def main(count: int) -> None:
    warnings.simplefilter("ignore", probreg.ProbregWarning)  # one chain has no R-hat
    print("| errors | joint draws | shuffled |\n| --- | --- | --- |")
    for name, design in DESIGNS.items():
        joint, shuffled = np.mean([covers(design, seed) for seed in range(count)], axis=0)
        print(f"| {name} | {joint:.1%} | {shuffled:.1%} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 300)
