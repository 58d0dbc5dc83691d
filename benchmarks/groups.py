"""Absorbed and random effects against the fastest peers, in turns. Slopes are compared too.

RSCRIPT_FIXEST and RSCRIPT_LME4 name the Rscript that has each package; the default is `Rscript`.
"""

import argparse
import gc
import importlib
import os
import shutil
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import duration, header, machine, row, simulate
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

import probreg

SLOPES = [f"x{j}" for j in range(5)]
FIXED = "y ~ " + " + ".join(SLOPES)
YEARS = 10


def with_effects(groups, random):
    """Give shuffled rows in which each grouping moves the response and every predictor."""
    data, _ = simulate(len(groups), len(SLOPES), seed=1)
    for codes in groups.to_numpy().T:
        effects = random.normal(size=(codes.max() + 1, data.shape[1]))
        data += effects[codes] * data.std().to_numpy() / 2
    return data.join(groups).sample(frac=1, random_state=random, ignore_index=True)


def panel(share, moving=0.15, reach=None):
    """Give workers by year. Each year some move: to any firm, or to one within `reach`."""
    random = np.random.default_rng(0)
    workers, firms = int(100_000 * share), int(10_000 * share)
    shape = (workers, YEARS)
    steps = random.integers(1, (reach or firms) + 1, shape) * random.choice([-1, 1], shape)
    moves = np.cumsum(steps * (random.random(shape) < moving), axis=1)
    firm = (random.integers(firms, size=(workers, 1)) + moves) % firms
    worker, year = np.indices(shape).reshape(2, -1)
    groups = pd.DataFrame({"worker": worker, "year": year, "firm": firm.ravel()})
    return with_effects(groups, random)


def panel_with_slopes(share):
    data = panel(share)
    slopes = np.random.default_rng(2).normal(scale=0.5, size=data.worker.max() + 1)
    return data.assign(y=data.y + slopes[data.worker] * (data.x0 - data.x0.mean()))


def scattered(share, **levels):
    """Give 600,000 rows of 40,000 ids, to which all the groupings are assigned at random."""
    random = np.random.default_rng(0)
    levels = {"id": int(40_000 * share)} | levels
    rows = int(600_000 * share)
    groups = pd.DataFrame({name: random.integers(levels[name], size=rows) for name in levels})
    return with_effects(groups, random)


def ratings(share):
    """Give data of InstEval's sizes: students rate lecturers, some far more often than others."""
    random = np.random.default_rng(0)
    rows, students, lecturers = (int(size * share) for size in (73_421, 2_972, 1_128))

    def uneven(levels):
        popularity = random.lognormal(sigma=0.7, size=levels)
        drawn = random.choice(levels, rows - levels, p=popularity / popularity.sum())
        return random.permutation(np.r_[:levels, drawn])

    groups = pd.DataFrame({"student": uneven(students), "lecturer": uneven(lecturers)})
    return with_effects(groups.assign(department=groups.lecturer % 14), random)


def direct_slopes(data):
    """Solve for the worker and firm dummies by sparse LU, with two steps of refinement."""
    rows = np.arange(len(data))
    dummies = sparse.hstack(
        [
            sparse.csc_array((np.ones(len(data)), (rows, pd.factorize(data[name])[0])))
            for name in ("worker", "firm")
        ]
    ).tocsc()
    _, pieces = connected_components(dummies.T @ dummies)
    redundant = np.unique(pieces, return_index=True)[1]
    dummies = dummies[:, np.delete(np.arange(len(pieces)), redundant)]
    factor = splu((dummies.T @ dummies).tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0)
    left = data[[*SLOPES, "y"]].to_numpy()
    for _ in range(3):
        left = left - dummies @ factor.solve(dummies.T @ left)
    return np.linalg.lstsq(left[:, :-1], left[:, -1])[0]


@dataclass(frozen=True)
class Case:
    """A model, its data, and the ratio that we aim at against each peer."""

    groups: str
    data: Callable
    goals: dict
    slow: tuple = ("lme4",)
    rtol: float = 1e-6
    exact: Callable | None = None
    varying: str = "~1"  # the random terms, as mixedlm-rs takes them
    cluster: str | None = None
    cov_type: str | None = None

    @property
    def is_absorbed(self):
        return self.groups.startswith("|")

    @property
    def formula(self):
        return f"{FIXED} {'' if self.is_absorbed else '+ '}{self.groups}"


ABSORBED, RANDOM = {"fixest": 2, "pyfixest": 3.5}, {"mixedlm-rs": 2, "lme4": 20}
MONTHS, SHOPS = partial(scattered, month=36), partial(scattered, shop=500)
CASES = {
    "workers": Case("| worker", panel, ABSORBED),
    "years": Case("| worker + year", panel, ABSORBED),
    "firms": Case("| worker + firm", panel, ABSORBED, rtol=1e-5),
    "years-and-firms": Case("| worker + year + firm", panel, ABSORBED, rtol=1e-5),
    "poorly-connected": Case(
        "| worker + firm",
        partial(panel, moving=0.03, reach=5),
        {"fixest": 10},
        slow=("fixest",),
        rtol=1e-2,  # fixest stops early here
        exact=direct_slopes,
    ),
    "months": Case("| id + month", MONTHS, {"fixest": 2}),
    "months-cr2": Case("| id + month", MONTHS, {"fixest": 1}, cluster="id"),
    "months-cr1": Case("| id + month", MONTHS, {"fixest": 2}, cluster="id", cov_type="cluster"),
    "ids-cr2": Case("| id", scattered, {"fixest": 1.5}, cluster="id"),
    "shops": Case("| id + shop", SHOPS, {"fixest": 2}),
    "shops-cr2": Case("| id + shop", SHOPS, {"fixest": 1.5}, cluster="id"),
    "firms-cr2": Case("| worker + firm", panel, {"fixest": 1}, rtol=1e-5, cluster="worker"),
    "intercepts": Case("(1 | worker)", panel, RANDOM | {"mixedlm": None}, rtol=1e-4),
    "slopes": Case(
        "(1 + x0 | worker)", panel_with_slopes, RANDOM | {"mixedlm": None}, rtol=1e-4, varying="~x0"
    ),
    "crossed": Case(
        "(1 | student) + (1 | lecturer) + (1 | department)",
        ratings,
        {"mixedlm": 2, "lme4": None},
        rtol=1e-4,
    ),
}


class Run(NamedTuple):
    """One timed fit."""

    seconds: float
    slopes: np.ndarray


class MissingPeer(Exception):
    """The peer is not installed."""


def ours(case, data):
    fit = probreg.fit(case.formula, data, cluster=case.cluster, cov_type=case.cov_type)
    assert fit.bse.notna().all()
    fit.table()
    return fit.params[SLOPES]


def pyfixest(module, case, data):
    fit = module.feols(case.formula, data, vcov="iid", lean=True)
    fit.se()
    return fit.coef()[SLOPES]


def mixedlm(module, case, data):
    fit = module.lmer(case.formula, data)
    fit.vcov()
    return pd.Series(fit.fixef())[SLOPES]


def mixedlm_rs(module, case, data):
    fit = module.mixedlm(FIXED, data, groups="worker", re_formula=case.varying).fit()
    assert np.isfinite(fit.bse_fe).all()
    return fit.fe_params_labelled[SLOPES]


PYTHON_PEERS = {"pyfixest": pyfixest, "mixedlm": mixedlm, "mixedlm-rs": mixedlm_rs}


def timed(function, *arguments):
    gc.collect()
    start = time.perf_counter()
    slopes = function(*arguments)
    return Run(time.perf_counter() - start, np.asarray(slopes))


def in_python(name, case, data):
    try:
        module = importlib.import_module(name.replace("-", "_"))
    except ModuleNotFoundError:
        raise MissingPeer from None
    return partial(timed, PYTHON_PEERS[name], module, case, data)


def write_columns(data, folder):
    for name, column in data.items():
        if column.dtype.kind == "f":
            column.to_numpy().tofile(folder / f"{name}.double")
        elif column.dtype.kind == "i":
            column.to_numpy(np.int32).tofile(folder / f"{name}.integer")
        else:
            (folder / f"{name}.text").write_text("\n".join(column) + "\n")


@contextmanager
def in_r(package, case, data):
    """Give a function that has one R process, which holds the data, fit and time itself."""
    rscript = shutil.which(os.environ.get(f"RSCRIPT_{package.upper()}", "Rscript"))
    loads = [rscript, "-e", f"library({package})"]
    if not rscript or subprocess.run(loads, capture_output=True).returncode:
        raise MissingPeer
    with tempfile.TemporaryDirectory() as folder:
        write_columns(data, Path(folder))
        command = [rscript, Path(__file__).with_suffix(".R"), package, case.formula, folder]
        command += filter(None, [getattr(case, "cluster", None)])
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as r:
            r.stdout.readline()  # the data is read

            def run():
                r.stdin.write(b"\n")
                r.stdin.flush()
                seconds, *slopes = map(float, r.stdout.readline().split())
                return Run(seconds, np.array(slopes))

            yield run


def in_turns(sides, slow, repeats):
    """Give each side's best run. A slow side runs once."""
    runs = {name: [] for name in sides}
    for turn in range(repeats):
        for name, side in sides.items():
            if turn == 0 or name not in slow:
                time.sleep(0.3)  # until the other side's idle threads stop spinning
                runs[name].append(side())
    return {name: min(own, key=lambda run: run.seconds) for name, own in runs.items()}


def digits(slopes, reference):
    return -np.log10(max(np.abs(slopes / reference - 1).max(), np.finfo(float).eps))


def race(work, case, data, options):
    """Print a row for each peer, and give the peers whose slopes differ from ours."""
    sides, skipped = {"probreg": partial(timed, ours, case, data)}, {}
    with ExitStack() as stack:
        for name in case.goals:
            try:
                if options.skip_slow and name in case.slow:
                    skipped[name] = "slow"
                elif name in PYTHON_PEERS:
                    sides[name] = in_python(name, case, data)
                else:
                    sides[name] = stack.enter_context(in_r(name, case, data))
            except MissingPeer:
                skipped[name] = "not installed"
        best = in_turns(sides, case.slow, options.repeats)

    mine, differing = best["probreg"], []
    lead = work, duration(mine.seconds)
    for name, goal in case.goals.items():
        aim = f"{goal}×" if goal else ""
        if name in skipped:
            row(*lead, name, f"skipped: {skipped[name]}", "", aim, "")
            continue
        seconds, shared = best[name].seconds, digits(best[name].slopes, mine.slopes)
        row(*lead, name, duration(seconds), f"{seconds / mine.seconds:.1f}×", aim, f"{shared:.1f}")
        if not shared >= -np.log10(case.rtol):
            differing.append(f"{name} on {work}")
    if case.exact:
        shared = digits(mine.slopes, case.exact(data))
        row(*lead, "a direct sparse solve", "", "", "8 digits", f"{shared:.1f}")
        if not shared >= 8:
            differing.append(f"the direct solve on {work}")
    return differing


def with_text_labels(data):
    groups = data.select_dtypes("integer")
    return data.assign(**{name: f"{name} " + groups[name].astype(str) for name in groups})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; all by default")
    parser.add_argument("--skip-slow", action="store_true", help="skip peers that take over 10 s")
    parser.add_argument("--repeats", type=int, default=4, help="the turns that each side takes")
    parser.add_argument("--share", type=float, default=1, help="of the rows and the levels")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no case is named {', '.join(sorted(unknown))}")

    warnings.simplefilter("ignore")
    installed = [name for name in PYTHON_PEERS if find_spec(name.replace("-", "_"))]
    machine(*installed)
    header("work", "probreg", "peer", "its time", "ratio", "goal", "digits shared")
    differing = []
    for name in options.cases or CASES:
        case = CASES[name]
        data = case.data(options.share)
        differing += race(f"{name}, integer labels", case, data, options)
        differing += race(f"{name}, text labels", case, with_text_labels(data), options)
    if differing:
        raise SystemExit(f"The slopes differ from ours: {'; '.join(differing)}.")


if __name__ == "__main__":
    main()
