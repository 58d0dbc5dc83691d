"""Effective draws per second against Bambi with nutpie. Imports are not timed.

Each side runs in a new process and fits two data sets of one size. It does so twice: first with
empty compiler caches, as on a new machine, and then with the caches that this left.
"""

import json
import os
import subprocess
import sys
import tempfile
import time

from common import duration, header, machine, row, simulate


def measure(side, rows):
    import arviz as az
    import bambi

    import probreg
    import probreg.bayes.nuts

    def sample(data, formula):
        if side == "bambi":
            return bambi.Model(formula, data).fit(
                inference_method="nutpie", chains=4, draws=1000, progressbar=False, random_seed=1
            )
        return probreg.fit(formula, data).bayes(sampler=side, seed=1).idata

    for seed in (0, 1):
        data, formula = simulate(rows, 10, seed=seed)
        start = time.perf_counter()
        idata = sample(data, formula)
        elapsed = time.perf_counter() - start
        draws = idata.posterior
        slope = draws["x0"] if side == "bambi" else draws["coef"].sel(term="x0")
        least = min(float(ess.min()) for ess in az.ess(idata).data_vars.values())
        yield {
            "time": elapsed,
            "rate": least / elapsed,
            "mean": float(slope.mean()),
            "sd": float(slope.std()),
        }


def run(side, rows, cache):
    caches = {"PYTENSOR_FLAGS": f"base_compiledir={cache}", "NUMBA_CACHE_DIR": cache}
    done = subprocess.run(
        [sys.executable, __file__, side, str(rows)],
        env=os.environ | caches,
        capture_output=True,
        check=True,
    )
    return json.loads(done.stdout.splitlines()[-1])


def report(work, ours, theirs, goal):
    assert abs(ours["mean"] - theirs["mean"]) < 0.1 * theirs["sd"]
    row(
        work,
        *(f"{s['rate']:,.0f} ({duration(s['time'])})" for s in (ours, theirs)),
        f"{ours['rate'] / theirs['rate']:.1f}×",
        f"{goal}×",
    )


if __name__ == "__main__" and len(sys.argv) > 1:
    print(json.dumps(list(measure(sys.argv[1], int(sys.argv[2])))))
elif __name__ == "__main__":
    machine("pymc", "nutpie", "bambi")
    header("work", "probreg, ESS/s", "Bambi, ESS/s", "ratio", "goal")
    with tempfile.TemporaryDirectory() as mine, tempfile.TemporaryDirectory() as other:
        for caches in ("empty", "warm"):
            ours, theirs = run("nuts", 20_000, mine), run("bambi", 20_000, other)
            report(f"20,000 × 10, first model, {caches} caches", ours[0], theirs[0], 3)
        report("20,000 × 10, a later model", ours[1], theirs[1], 20)
        report("20,000 × 10, exact sampler", run("exact", 20_000, mine)[1], theirs[1], 100)
        run("bambi", 200, other)
        report("200 × 10, first model", run("nuts", 200, mine)[0], run("bambi", 200, other)[0], 1)
