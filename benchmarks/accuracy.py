"""Correct digits on NIST's certified sets, beside statsmodels. Needs PROBREG_REFERENCE."""

import json
import os
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from common import header, row

import probreg


def digits(actual, certified):
    """Count those of the worst entry; where the certified value is 0, of the absolute error."""
    certified = np.array(certified, float)
    errors = np.abs(actual.to_numpy() - certified) / np.where(certified == 0, 1, np.abs(certified))
    return f"{max(-np.log10(max(errors.max(), 1e-15)), 0):.1f}"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder = Path(os.environ.get("PROBREG_REFERENCE") or sys.exit(__doc__)) / "nist"
    header("set", "coefficients", "statsmodels", "standard errors", "statsmodels", "solver")
    for name, case in json.loads((folder / "certified.json").read_text()).items():
        data = pd.read_csv(folder / f"{name}.csv", dtype=str).astype(float)
        fits = probreg.fit(case["formula"], data), smf.ols(case["formula"], data).fit()
        row(
            name,
            *(digits(f.params, case["coef"]) for f in fits),
            *(digits(f.bse, case["se"]) for f in fits),
            fits[0].solver,
        )
