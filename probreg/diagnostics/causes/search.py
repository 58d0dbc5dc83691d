"""Take the rival with the best score, and ask again under its model."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from probreg.diagnostics.causes import dependence, mean, response, rows, series, spread
from probreg.diagnostics.causes.criterion import Case, Rival
from probreg.diagnostics.causes.records import (
    Cause,
    Season,
    SerialErrors,
    SharedErrors,
    is_order_guessed,
)

FEWEST_DF = 3
MOST_ROUNDS = 12

Family = Callable[[Case], Rival | None]  # gives its best member, if that clears the bar

OF_MEAN = (rows.outliers, mean.scale, mean.curve, mean.interaction, mean.season, mean.between)
OF_GROUPS = (dependence.shared, series.serial, series.levels)
OF_ERRORS = (*OF_GROUPS, dependence.slopes, dependence.studies, spread.variance)
SETTLED_BY_DESIGN = (mean.between, series.serial, series.levels, dependence.slopes)  # of a survey


def find_causes(case: Case) -> list[Cause]:
    """Give what is worth acting on, the root cause first, without symptoms of those before."""
    codes: list[Cause] = []
    while _has_residuals(case) and len(codes) < MOST_ROUNDS and (coded := response.code(case)):
        cause, case = coded
        codes.append(cause)
    if not _has_residuals(case):
        return codes
    families: list[Family] = [*OF_MEAN, *OF_ERRORS]
    if bounded := response.bounded(case):  # which bends the mean, and shapes the errors
        families = [rows.outliers, mean.season, mean.between, *OF_GROUPS]
    if case.spec.is_survey:
        families = [family for family in families if family not in SETTLED_BY_DESIGN]
    first = bounded or spread.known_scale(case)
    case = _searched(replace(case, causes=(*codes, *filter(None, [first]))), families)
    causes = list(case.causes)
    guesses = list(filter(is_order_guessed, causes))
    if _has_residuals(case):
        tails = None if bounded or guesses else spread.tails(case)
        causes += filter(None, [rows.lone_row(case), mean.collinear(case), tails])
    return sorted(causes, key=is_order_guessed)


def _has_residuals(case: Case) -> bool:
    model = case.model
    return min(model.df, model.has_residual.sum()) >= FEWEST_DF and model.rss > model.least_rss


def _searched(case: Case, families: Sequence[Family]) -> Case:
    declared = list(case.clusters)
    taken: list[tuple[Family, Cause | None]] = []  # of the errors
    for _ in range(MOST_ROUNDS):
        if not (_has_residuals(case) and (best := _best(case, families))):
            break
        family, rival = best
        case = _accepted(rival)
        if family in OF_ERRORS:
            taken.append((family, rival.cause))
        elif taken:
            clusters = {name: case.clusters[name] for name in declared}
            case, taken = _with_errors_refitted(replace(case, clusters=clusters), taken)
    return case


def _best(case: Case, families: Sequence[Family]) -> tuple[Family, Rival] | None:
    """Rank by the score with the errors' shape free. A rival must also win under normal errors."""
    rivals = {family: rival for family in families if (rival := family(case))}
    scores = {
        family: rival.score + (rival.judged or rival.mended).shape - case.shape
        for family, rival in rivals.items()
        if rival.score > case.bar
    }
    winners = [family for family in scores if scores[family] > case.bar]
    best = max(winners, key=lambda won: (_overstates(rivals[won].cause), scores[won]), default=None)
    return (best, rivals[best]) if best else None


def _overstates(cause: Cause | None) -> bool:
    """Tell groups whose rows are so alike that every other gain is overstated until they are in."""
    match cause:
        case SharedErrors() | SerialErrors(within=str(), is_guess=False):
            return cause.correlation >= series.STRONG
    return False


def _accepted(rival: Rival) -> Case:
    return replace(rival.mended, causes=(*rival.mended.causes, *filter(None, [rival.cause])))


def _with_errors_refitted(
    case: Case, taken: list[tuple[Family, Cause | None]]
) -> tuple[Case, list[tuple[Family, Cause | None]]]:
    """After a change to the mean, drop what was only its symptom. The rest keep their places.

    What must follow the change is dropped too, and so is found anew: a guess at the order, and
    anything that was found without the season.
    """
    before = case.causes
    earlier = {id(cause) for _, cause in taken}
    of_mean = tuple(cause for cause in before if id(cause) not in earlier)
    case = replace(case, model=case.model.unfiltered, causes=of_mean)
    kept: list[tuple[Family, Cause | None]] = []
    for family, cause in taken:
        if isinstance(before[-1], Season) or (cause and is_order_guessed(cause)):
            continue
        if _has_residuals(case) and (again := _best(case, [family])):
            case = _accepted(again[1])
            kept.append((family, cause))
    standing = {id(cause) for cause in (*of_mean, *(cause for _, cause in kept))}
    return replace(case, causes=tuple(cause for cause in before if id(cause) in standing)), kept
