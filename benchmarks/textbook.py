"""The first finding on real data, against lists of those that an expert would accept.

Usage: textbook.py FOLDER [LIST.csv] [-v]

The folder holds <data>.csv for each row of the list, which has the columns data, formula and first.
The list defaults to textbook.csv in the folder that PROBREG_REFERENCE names. Every fix is refitted,
and checked against the rules for fixes. -v prints every model, and not only those that fail.
"""

import os
import re
import sys
import warnings
from pathlib import Path

import pandas as pd
from common import header, row

import probreg


def broken_rules(fit, finding, data):
    """Yield the rules that a finding's fix breaks."""
    try:
        refitted = fit.refit(**finding.fix)
    except probreg.ProbregError as error:
        yield f"it does not run: {error}"
        return
    before, after = (set(model._state.estimate.recipe.predictors) for model in (fit, refitted))
    if finding.kind == "season" or finding.kind == "between":
        return
    formula = finding.fix.get("formula", "")
    for name in (after - before) & set(data):
        if not re.search(rf"C\({name}\)|\| {name}", formula):
            yield f"it adds {name}"
    if len(re.findall(r"\*\*\s*[3-9]|poly\(|bs\(", formula)) > len(
        re.findall(r"\*\*\s*[3-9]|poly\(|bs\(", fit.formula)
    ):
        yield "it adds a high power"
    clusters = finding.fix.get("cluster") or []
    for name in [clusters] if isinstance(clusters, str) else clusters:
        is_fractional = data[name].dtype.kind == "f" and (data[name].dropna() % 1).any()
        if is_fractional or data[name].value_counts(normalize=True).max() > 0.5:
            yield f"it clusters by {name}"


def main(folder, listing, is_verbose):
    models = pd.read_csv(listing)
    accepted = broken = 0
    header("data", "formula", "accepted", "found", "rules broken")
    for model in models.itertuples():
        data = pd.read_csv(folder / f"{model.data}.csv")
        fit = probreg.fit(model.formula, data)
        findings = fit._state.advised()
        is_accepted = (findings[0].kind if findings else "none") in model.first.split()
        faults = [
            rule for finding in findings if finding.fix for rule in broken_rules(fit, finding, data)
        ]
        accepted += is_accepted
        broken += bool(faults)
        if is_verbose or faults or not is_accepted:
            found = ", ".join(f"{finding.kind} ({finding.variable})" for finding in findings)
            mark = "" if is_accepted else "MISS: "
            row(model.data, model.formula[:50], model.first, mark + found, "; ".join(faults))
    share = accepted / len(models)
    print(f"\n{accepted} of {len(models)} accepted ({share:.0%}); {broken} with a faulty fix")


if __name__ == "__main__":
    warnings.simplefilter("ignore", probreg.ProbregWarning)
    paths = [Path(argument) for argument in sys.argv[1:] if argument != "-v"]
    if not paths:
        sys.exit(__doc__)
    listing = paths[1] if paths[1:] else Path(os.environ["PROBREG_REFERENCE"]) / "textbook.csv"
    main(paths[0], listing, "-v" in sys.argv)
