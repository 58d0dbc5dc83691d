"""Whether random effects reach lme4's likelihood on small, awkward data. It needs R with lme4."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import header, row

import probreg

TERMS = [
    "(1 | g)",
    "(1 + x | g)",
    "(1 + x + z | g)",
    "(1 | g) + (0 + x | g)",
    "(1 | top/g)",
    "(1 | g) + (1 | h)",
    "(1 + x | g) + (1 + z | h)",
]
SLACK = 1e-6
SCRIPT = """
suppressMessages(library(lme4))
arguments <- commandArgs(TRUE)
for (one in split(read.csv(arguments[1]), ~run)) {
  fit <- function(reml) suppressMessages(suppressWarnings(lmer(arguments[2], one, REML = reml)))
  cat(sprintf("%.10f %.10f\\n", logLik(fit(FALSE)), logLik(fit(TRUE))))
}
"""


def simulate(seed):
    """Give 4 to 30 uneven groups, whose sds run from 0 to 30 times the residuals'."""
    random = np.random.default_rng(seed)
    levels = random.choice([4, 6, 12, 30])
    g = np.repeat(np.arange(levels), 1 + random.geometric(0.2, levels))
    g = np.r_[g, random.integers(2, size=max(3 * levels + 5 - len(g), 4))]
    h = random.permutation(len(g)) % 5
    x, z, noise = random.normal(size=(3, len(g)))
    x = x * 10.0 ** random.integers(-2, 3) + random.choice([0, 5])
    effects = random.normal(size=(5, 30)) * random.choice([0, 0.3, 1, 30], size=(5, 1))
    y = noise + effects[0, g] + effects[1, g] * x / x.std() + effects[2, g // 2] + effects[3, h]
    columns = {"y": y + effects[4, h] * z, "x": x, "z": z, "g": g, "top": g // 2, "h": h}
    return pd.DataFrame(columns).assign(run=seed)


def likelihoods(formula, data):
    fit = probreg.fit(formula, data)
    return fit.llf, -fit._estimate.deviance(is_restricted=True) / 2


def main(runs):
    header(
        "random terms", "likelihoods", "below lme4's", "by at most", "above it by 0.01", "refused"
    )
    samples = list(map(simulate, range(runs)))
    with tempfile.TemporaryDirectory() as folder:
        pd.concat(samples).to_csv(path := Path(folder) / "samples.csv", float_format="%.17g")
        (script := Path(folder) / "fit.R").write_text(SCRIPT)
        for terms in TERMS:
            formula = f"y ~ x + z + {terms}"
            command = [os.environ.get("RSCRIPT_LME4", "Rscript"), script, path, formula]
            theirs = np.loadtxt(subprocess.check_output(command, text=True).splitlines())
            ours = np.full_like(theirs, np.nan)
            for run, data in enumerate(samples):
                try:
                    ours[run] = likelihoods(formula, data)
                except probreg.ProbregError as error:
                    print(run, error, file=sys.stderr)
            gaps = ours - theirs
            counts = (gaps < -SLACK).sum(), (gaps > 0.01).sum(), np.isnan(gaps).sum()
            worst = f"{max(-np.nanmin(gaps), 0):.1g}"
            row(terms.replace("|", r"\|"), gaps.size, counts[0], worst, *counts[1:])


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100)
