"""What a permutation test says of itself."""

from collections.abc import Iterator

from probreg.errors import counted
from probreg.inference.permutation.fisher import Permuted, Swapping
from probreg.report.formats.document import Document
from probreg.report.formats.numbers import level, p_value, significant
from probreg.spelling import option


def permutation_document(test: Permuted) -> Document:
    swapping = test.swapping
    limits = f"{significant(test.lower)} to {significant(test.upper)}"
    studentised = f"t = {significant(test.statistic)}, with {'CR1' if swapping.cluster else 'HC1'}"
    drawn = f"{test.assignments - 1:,} at random, and the actual one"
    facts = {
        "Estimate": significant(test.estimate),
        f"{level(test.alpha)} limits": limits,
        "p-value": p_value(test.p_value),
        "Statistic": f"{studentised} errors" if test.is_studentised else "the estimate",
        "Assignments": f"all {test.assignments:,}" if test.is_enumerated else drawn,
    }
    notes = [_assumption(swapping), *_shortfalls(test), *doubts(swapping)]
    return Document(f"Permutation test of {test.term}", [facts, *notes])


def _assumption(swapping: Swapping) -> str:
    units = f"clusters of {swapping.cluster}" if swapping.cluster else "rows"
    what = f"values of {swapping.variable}"
    if swapping.periods:
        what = f"paths of {swapping.variable} along {swapping.periods}"
    where = f", within blocks of {' and '.join(swapping.within)}" if swapping.within else ""
    return (
        f"This assumes that the {swapping.units:,} {units} could have swapped their {what}{where}, "
        "as under random assignment. The limits are for an effect that is the same in all of them."
    )


def _shortfalls(test: Permuted) -> Iterator[str]:
    if test.inestimable:
        yield (
            f"This leaves out {counted(test.inestimable, 'assignment')} under which the "
            "coefficient cannot be estimated."
        )
    if test.upper - test.lower == float("inf"):
        remedy = (
            option("alpha") if test.is_enumerated else f"{option('alpha')} or {option('draws')}"
        )
        yield (
            f"The limits are infinite, as no effect, however large, gives p ≤ {test.alpha:g} with "
            f"these assignments. Raise {remedy}."
        )


def doubts(swapping: Swapping) -> Iterator[str]:
    """Give any signs that the units could not have swapped."""
    if small := swapping.small_cluster:
        yield (
            f"The lone treated cluster, {small.label}, is unusually small: {small.ratio:.2g} times "
            "the median, in rows or weight. Its estimate is noisier than the others', so unless it "
            "was chosen at random, p is too small. Compare it with clusters of its size, with "
            f"{option('within')}."
        )
    if name := swapping.followed_grouping:
        yield (
            f"{swapping.variable!r} follows {name!r} too closely to have been assigned row by row, "
            f"as this test assumes. If it was assigned to whole levels, fit with "
            f"{option('cluster')}; if within them, give {option('within')}."
        )
