"""One table of the answers of many fits."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from probreg.data.threads import workers
from probreg.design.coding.design import Design
from probreg.errors import ProbregError, check_choice, listing, quietly
from probreg.estimators.by_group import GroupSolutions
from probreg.formula.expressions import Name
from probreg.inference.questions.question import answer
from probreg.inference.tables import Intervals, coefficients
from probreg.inference.topics.reading import Focus, topics_of
from probreg.inference.topics.topic import CannotAsk, Posed, Topic
from probreg.numerics.arrays import Array
from probreg.numerics.distributions import check_alpha
from probreg.numerics.significance import fdr, holm
from probreg.results.state.fit import FitState
from probreg.results.state.fits import FitsState
from probreg.terminal import progress

COLUMNS = ["estimate", "std_error", "statistic", "df", "p_value", "lower", "upper"]
MOST_REFUSALS = 20  # from fits of one design, before the fault is taken to be in the focus
ADJUSTMENTS = {"holm": holm, "fdr": fdr}
ADJUSTED = {"holm": "by Holm's method", "fdr": "for the false discovery rate"}


class _Answers(NamedTuple):
    """The same answers of some fits. The answers vary fastest."""

    numbers: Sequence[int] | Array
    nobs: Sequence[float] | Array
    names: tuple[str, ...]
    figures: Array  # rows × COLUMNS
    reasons: Mapping[str, str]  # by name


@workers()
def stacked_table(fits: FitsState, focus: Focus, adjust: str | None, alpha: float) -> pd.DataFrame:
    check_choice("adjust", adjust, (*ADJUSTMENTS, None))
    check_alpha(alpha)
    parts = list(_solved_answers(fits, focus, alpha))
    left = np.setdiff1d(fits.numbers, np.concatenate([[], *(part.numbers for part in parts)]))
    if focus is None:
        parts += [_coefficients(fits.state(number), number, alpha) for number in left.tolist()]
    else:
        parts += _focused(fits, left.tolist(), focus, alpha)
    if fits.failures:
        usual = _usual_names(parts)
        parts += [_unanswered(number, usual, error) for number, error in fits.failures.items()]
    table = _joined(fits, parts, "term" if focus is None else "answer")
    notes = list(_baseline_notes(fits)) if focus is None else []
    if adjust:
        table["p_value"] = _adjusted(table, adjust)
        notes.append(
            f"Each answer's p-values are adjusted across the fits, {ADJUSTED[adjust]}. The "
            "intervals are not."
        )
    if notes:
        table.attrs["note"] = " ".join(notes)
    return table


def _solved_answers(fits: FitsState, focus: Focus, alpha: float) -> Iterator[_Answers]:
    """Answer for the groups that were solved together, if only coefficients are asked for."""
    for solutions in fits.solved:
        design = solutions.recipe.design
        names = design.names if focus is None else _plain_slopes(design, focus)
        if names and len(solutions.groups):
            yield _of_solutions(solutions, names, alpha)


def _plain_slopes(design: Design, focus: Focus) -> list[str]:
    """Give a focus's names, if each is a number whose one column makes its slope its effect."""
    slopes = {
        name
        for name, factor in design.factors.items()
        if isinstance(root := factor.expression.root, Name) and not factor.levels
        if [design.names[column] for column in design.variable_columns[root.column]] == [name]
    }
    items = list(focus) if isinstance(focus, list | tuple) else [focus]
    names = [item for item in items if isinstance(item, str) and item in slopes]
    return list(dict.fromkeys(names)) if len(names) == len(items) else []


def _of_solutions(solutions: GroupSolutions, names: list[str], alpha: float) -> _Answers:
    columns = list(map(solutions.recipe.design.names.index, names))
    estimates = solutions.params[:, columns].ravel()
    std_errors = solutions.std_errors[:, columns].ravel()
    intervals = Intervals(estimates, std_errors, solutions.df.repeat(len(names)))
    figures = intervals.frame(pd.RangeIndex(len(estimates)), alpha).to_numpy()
    return _Answers(solutions.groups, solutions.nobs, tuple(names), figures, {})


def _coefficients(state: FitState, number: int, alpha: float) -> _Answers:
    frame = coefficients(state.covariance, alpha).frame
    names = tuple(state.estimate.names)
    return _Answers(
        [number], [state.estimate.nobs], names, frame.to_numpy(), frame.attrs["reasons"]
    )


@quietly()  # the reasons say what there is to say
def _focused(fits: FitsState, numbers: list[int], focus: Focus, alpha: float) -> list[_Answers]:
    """Ask each fit. One that cannot take the whole focus is asked the topics of one that can."""
    parts = []
    refusals: dict[int, ProbregError] = {}
    example: list[Topic] = []
    for number in progress(numbers, "Asking", "fits", len(numbers)):
        state = fits.state(number)
        try:
            topics = topics_of(state.respondent, focus)
            tables = [_answered(topic, topic.posed, state, alpha) for topic in topics]
        except ProbregError as error:
            refusals[number] = error
            if not example and len(refusals) > MOST_REFUSALS and fits.is_solved[number]:
                raise
        else:
            parts.append(_of_tables(tables, number, state))
            example = example or topics
    for number, refusal in refusals.items():
        if not example:
            raise refusal
        state = fits.state(number)
        parts.append(_of_tables([_asked(topic, state, alpha) for topic in example], number, state))
    return parts


def _answered(topic: Topic, posed: Posed, state: FitState, alpha: float) -> pd.DataFrame:
    return topic.selected(answer(posed.question, state.covariance, alpha), posed)


def _asked(topic: Topic, state: FitState, alpha: float) -> pd.DataFrame:
    try:
        return _answered(topic, topic.ask(state.respondent), state, alpha)
    except ProbregError as error:
        return pd.DataFrame(np.nan, list(topic.meanings), COLUMNS).assign(reason=_reason(error))


def _of_tables(tables: list[pd.DataFrame], number: int, state: FitState) -> _Answers:
    table = pd.concat(tables) if tables[1:] else tables[0]
    figures = table[COLUMNS].to_numpy()
    reasons = table["reason"].dropna().to_dict()
    return _Answers([number], [state.estimate.nobs], tuple(table.index), figures, reasons)


def _usual_names(parts: list[_Answers]) -> tuple[str, ...]:
    counts: Counter[tuple[str, ...]] = Counter()
    for part in parts:
        counts[part.names] += len(part.numbers)
    return counts.most_common(1)[0][0]


def _reason(error: ProbregError | str) -> str:
    """Give a clause to follow "as", without the lines that point into a formula."""
    message = str(error).partition("\n")[0].removesuffix(".")
    return message if isinstance(error, CannotAsk) else f"it was refused: {message}"


def _unanswered(number: int, names: tuple[str, ...], error: str) -> _Answers:
    figures = np.full((len(names), len(COLUMNS)), np.nan)
    return _Answers([number], [np.nan], names, figures, dict.fromkeys(names, _reason(error)))


def _joined(fits: FitsState, parts: list[_Answers], last_level: str) -> pd.DataFrame:
    """Stack answers in the order of the fits."""
    names = list(dict.fromkeys(name for part in parts for name in part.names))
    code_of = {name: code for code, name in enumerate(names)}
    codes = [np.tile([code_of[name] for name in part.names], len(part.numbers)) for part in parts]
    numbers = np.concatenate([np.repeat(part.numbers, len(part.names)) for part in parts])
    nobs = np.concatenate([np.repeat(part.nobs, len(part.names)) for part in parts])
    order = np.argsort(numbers, kind="stable")
    labels = fits.labels[numbers[order]]
    index = pd.MultiIndex(
        [*labels.levels, names],
        [*labels.codes, np.concatenate(codes)[order]],
        names=[*labels.names, last_level],
        verify_integrity=False,
    )
    table = pd.DataFrame(np.concatenate([part.figures for part in parts])[order], index, COLUMNS)
    table["nobs"] = nobs[order] if fits.failures else nobs[order].astype(np.int64)
    table.attrs["reasons"] = {
        (*fits.labels[part.numbers[0]], name): reason
        for part in sorted(parts, key=lambda part: part.numbers[0])
        for name, reason in part.reasons.items()
    }
    return table


def _adjusted(table: pd.DataFrame, adjust: str) -> Array:
    """Take each answer's p-values as a family, in which NaN does not count."""
    p_values = table["p_value"].to_numpy(copy=True)
    known = np.flatnonzero(~np.isnan(p_values))
    for family in pd.Index(known).groupby(table.index.codes[-1][known]).values():
        p_values[family] = ADJUSTMENTS[adjust](p_values[family])
    return p_values


def _baseline_notes(fits: FitsState) -> Iterator[str]:
    """Say where coefficients of one name are measured against different levels."""
    designs = (state.estimate.recipe.design for state in fits.made.values())
    baselines: dict[str, dict[object, None]] = {}
    for design in dict.fromkeys(designs):
        for name in design.factors:
            if (baseline := design.baseline(name)) is not None:
                baselines.setdefault(name, {})[baseline] = None
    for name, levels in baselines.items():
        if len(levels) > 1:
            yield (
                f"The baseline of {name!r} differs between the fits ({listing(levels)}), and so "
                "does the meaning of its coefficients. Give the variable as the focus."
            )
