"""A finding in one sentence, and its fix in a few words, for a reader who does not code."""

from typing import NamedTuple

from probreg.diagnostics.causes import records
from probreg.diagnostics.causes.records import Cause
from probreg.errors import counted, listing
from probreg.report.words.wording import joined

RESISTING = "resisting outliers"


class Headline(NamedTuple):
    """What was seen, and how a fit with the fix differs, as in "with weights"."""

    seen: str
    how: str = ""


def headline(cause: Cause) -> Headline:
    """Take a cause whose columns have the reader's words."""
    name = cause.variable
    match cause:
        case records.MissingCode():
            seen = f"Some values of {name} look like codes for missing data."
            return Headline(seen, "without those values")
        case records.Bounded():
            return Headline(f"A straight line suits values like those of {name} only roughly.")
        case records.Outliers(rows=rows):
            labels = list(dict.fromkeys(rows))
            which = (
                f"Row {listing(labels)} lies"
                if len(labels) == 1
                else f"{counted(len(labels), 'row')} lie"
            )
            how = f"without row {labels[0]}" if len(labels) == 1 else "without those rows"
            is_resistant = (cause.fix or {}).get("resistant")
            return Headline(f"{which} far from the rest.", RESISTING if is_resistant else how)
        case records.LoneRow(rows=rows):
            seen = f"Row {listing(rows)} is so far out in {name} that it has most of the say."
            return Headline(seen, f"without row {rows[0]}")
        case records.LogResponse():
            seen = f"{name} seems to change by percentages, and not by fixed amounts."
            return Headline(seen, "on a log scale")
        case records.MissingCurve():
            return Headline(f"The data bend with {name} more than the model does.", "with a curve")
        case records.Interaction(pair=(first, second)):
            return Headline(f"The effect of {first} depends on {second}.", "with an interaction")
        case records.Season():
            return Headline("The data have a season that the model lacks.", "with the season")
        case records.Between(by=by, column=column):
            seen = f"The slope of {column} within each {by} differs from that between them."
            return Headline(seen, f"within each {by}")
        case records.SharedErrors():
            seen = f"Rows of the same {name} are alike, so they are not independent evidence."
            return Headline(seen, f"allowing for likeness within {name}")
        case records.SerialErrors(is_guess=True):
            seen = "Neighbouring rows are alike. Are they in time order?"
            return Headline(seen, "if they are in time order")
        case records.SerialErrors(within=within):
            whose = f"Within each {within}, rows" if within else "Rows"
            seen = (
                f"{whose} that are close in time are alike, so they are not independent evidence."
            )
            return Headline(
                seen, f"allowing for likeness {f'within {within}' if within else 'over time'}"
            )
        case records.Levels():
            seen = "The series drift, so their levels may only seem to be related."
            return Headline(f"{seen} Their changes are safer to compare.", "of the changes")
        case records.Studies():
            seen = "The studies differ by more than their own errors explain."
            return Headline(seen, "letting studies differ")
        case records.Slopes(by=by):
            seen = f"The slope of {name} differs from one {by} to another."
            return Headline(seen, "letting slopes differ")
        case records.ChangingVariance():
            return Headline(f"The scatter about the fit changes with {name}.", "with weights")
        case records.KnownScale():
            seen = "The rows do not scatter as their weights say."
            return Headline(seen, "with mended weights")
        case records.Tails():
            return Headline("The scatter about the fit is lopsided, or has long tails.", RESISTING)
        case records.Collinear(terms=terms):
            return Headline(f"The effects of {joined(terms)} are hard to tell from the others'.")
    raise AssertionError(cause)
