"""What must be said wherever a resistant fit is shown. Any other fit gets none of these."""

from probreg.errors import counted
from probreg.estimators.estimate import Estimate

TYPICAL = (
    "A resistant fit estimates a typical row, and not the mean. The two differ if the errors are "
    "skewed, so do not use it for averages or totals."
)
TYPICAL_REMARK = "A typical row is estimated, which under skewed errors is not the mean,"


MAJORITY_INTERVALS = (
    "These normal intervals are for rows like the majority. Empirical ones allow for wild rows too."
)
LEFT_THE_FIT = (
    "This posterior has left the resistant fit: it takes the wild rows for ordinary scatter, as "
    "Student-t errors do when those are many and on one side. Use the fit's own intervals."
)
FOLLOW_THE_MAJORITY = "Use the line and intervals of the fit with resistant=True."
LEFT_THE_MAJORITY = (
    "Most rows follow a line far from this posterior's. Student-t errors do not resist wild rows "
    f"that are many and on one side, or whose predictors are far out too. {FOLLOW_THE_MAJORITY}"
)
WILD_OR_CHANGING = (
    "Least squares' residuals change in size, which may be the wild rows alone. This posterior "
    "assumes that the other rows scatter alike; the fit with resistant=True does not."
)


def typical_notes(estimate: Estimate) -> list[str]:
    return [TYPICAL] if estimate.description.resistance else []


def centre_name(estimate: Estimate) -> str:
    return "centre" if estimate.description.resistance else "mean"


def resistance_notes(estimate: Estimate) -> list[str]:
    """Name the rows that count for nothing, and say what is estimated."""
    if not (resistance := estimate.description.resistance):
        return []
    rejected, named, _ = resistance
    if not rejected:
        return ["No row lies so far from the fit that it counts for nothing.", TYPICAL]
    labels = ", ".join(named)
    if rejected > len(named):
        labels = f"the furthest are {labels}"
    verbs = "lies so far from the fit that it counts"
    if rejected > 1:
        verbs = "lie so far from the fit that they count"
    used = estimate.row_counts.used
    return [f"{rejected:,} of the {used:,} rows {verbs} for nothing: {labels}.", TYPICAL]


def posterior_notes(estimate: Estimate) -> list[str]:
    """Say how a Student-t posterior is kept with the majority of the rows."""
    if not (resistance := estimate.description.resistance):
        return []
    note = "The sampler starts at the resistant fit, and would not find a mode far from it."
    if count := resistance.bad_leverage:
        note += (
            " Student-t errors cannot resist a wild row whose predictors are far out too, so such "
            f"rows ({count:,} here) bear on sigma and nu, and not on the coefficients."
        )
    return [note]


def checked_rows_notes(estimate: Estimate) -> list[str]:
    """Say which model a diagnosis is of."""
    if not (resistance := estimate.description.resistance):
        return []
    rows = counted(estimate.row_counts.used - resistance.rejected, "row")
    return [f"The checks are of least squares on the {rows} that count in the resistant fit."]
