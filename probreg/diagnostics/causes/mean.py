"""Terms that the mean lacks: a curve in one variable, or the interaction of two."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np

from probreg.diagnostics.causes.allowance import Allowance
from probreg.diagnostics.causes.case import Case, Rival
from probreg.diagnostics.causes.dependence import suspected
from probreg.diagnostics.causes.records import Interaction, MissingCurve
from probreg.diagnostics.causes.spread import reweighted
from probreg.diagnostics.causes.trial import Addition, Predictor, Trial, dummies, standardised
from probreg.formula.editing import with_factor, with_term
from probreg.numerics.arrays import Array
from probreg.numerics.significance import Significance

DEPENDENT = "a straight mean, allowing for dependence"
LEAST_SHARE = 0.01  # of the residual variance, that a term must explain to matter
MOST_CURVED = 30  # variables
MOST_CROSSED = 10
MOST_COLUMNS = 40  # of an interaction
MOST_CONFIRMED = 3
SQUARE_SHARE = 0.6  # of a variable's significance level; the other forms share the rest
SPLINES = (6, 10)  # df
ROWS_PER_DF = 5  # that a spline needs, of residual df
HIGHEST_POWER = 5
WITHOUT_A_ROW = 0.05  # the level that a term must still reach without the row that favours it most


class TriedTerm(NamedTuple):
    """Columns to try, with their share of the check's significance level."""

    predictors: tuple[Predictor, ...]
    columns: Array
    alpha_share: float


class _CurveForm(NamedTuple):
    name: Literal["log", "square", "polynomial", "spline"]
    trial: Trial
    formula: str


def curve(case: Case, skipped: frozenset[str] = frozenset()) -> Rival | None:
    trial = case.trial
    terms = [term for term in _bends(trial) if term.predictors[0].name not in skipped]
    if not (confirmed := _confirmed(case, terms, case.alphas.curve)):
        return None
    [predictor] = confirmed.term.predictors

    def penalised_llf(form: _CurveForm) -> float:
        """Neither the noisiest rows nor errors that wander should choose the form."""
        transform, slopes = confirmed.weighted.transform, confirmed.weighted.variance_slopes
        weighted = replace(form.trial, transform=transform, variance_slopes=slopes)
        return max(case.penalised_llf(weighted), case.penalised_llf(form.trial))

    form = max(_forms(case, predictor), key=penalised_llf)
    mended = case.mended(form.trial, formula=form.formula)
    share, gain = _size(trial, form.trial, confirmed.weighted)
    cause = MissingCurve(
        variable=predictor.name,
        form=form.name,
        share=share,
        gain=gain,
        p_value=confirmed.p_value,
        fix=mended.changes,
    )
    return Rival(cause, mended, case.penalised_llf(form.trial) - case.penalised_llf(trial))


def interaction(case: Case) -> Rival | None:
    trial = case.trial
    if not (confirmed := _confirmed(case, list(_products(trial)), case.alphas.interaction)):
        return None
    first, second = confirmed.term.predictors
    larger = trial.adding(confirmed.term.columns)
    crossed = {predictor.name: predictor._replace(is_alone=False) for predictor in (first, second)}
    mended = case.mended(
        replace(larger, predictors=trial.predictors | crossed),
        formula=with_term(case.formula, f"{first.text}:{second.text}"),
    )
    share, gain = _size(trial, larger, confirmed.weighted)
    cause = Interaction(
        variable=f"{first.name}:{second.name}",
        pair=(first.name, second.name),
        share=share,
        gain=gain,
        p_value=confirmed.p_value,
        fix=mended.changes,
    )
    return Rival(cause, mended, case.penalised_llf(larger) - case.penalised_llf(trial))


def allowed_curvature(trial: Trial, allowance: Allowance) -> Significance:
    """Test the fitted values' square and cube and each variable's square, under dependence."""
    fitted = standardised(trial.fitted)
    numeric = [predictor.values for predictor in trial.numeric_predictors[:MOST_CURVED]]
    columns = np.array([fitted**2, fitted**3, *(standardised(values) ** 2 for values in numeric)])
    if trial.transform.members:  # whose effects are in the fitted values
        columns = columns[2:]
    addition = trial.addition(columns) if len(columns) else None
    if addition is None or not addition.rank or addition.df <= 0:
        return Significance(DEPENDENT, reason="no curve can be added")
    larger = trial.adding(columns)
    inflations = allowance.inflations(addition.basis, larger.std_residuals, larger.basis)
    ratio, df = max(inflations, key=lambda inflation: addition.p_value(*inflation))
    statistic = addition.explained / addition.rank / (addition.rss / addition.df) / ratio
    p_value = addition.p_value(ratio, df)
    return Significance(DEPENDENT, statistic, addition.rank, p_value, min(df, addition.df))


def _size(before: Trial, after: Trial, weighted: Trial) -> tuple[float, float]:
    """Give the share of the variance that a repair explains, and its gain, under some weights."""
    before, after = (replace(trial, transform=weighted.transform) for trial in (before, after))
    return max(1 - after.rss / before.rss, 0.0), (before.deviance - after.deviance) / 2


def _bends(trial: Trial) -> list[TriedTerm]:
    numeric = _strongest(trial, trial.numeric_predictors)
    varied = [predictor for predictor in numeric if _has_three_values(predictor.values)]
    varied = varied[:MOST_CURVED]
    terms = []
    for predictor in varied:
        z = standardised(predictor.values)
        others = [np.log(predictor.values)[None]] if trial.can_log(predictor) else []
        if trial.df >= 3 * ROWS_PER_DF:
            others.append(np.array([z * z, z * z * z]))
        if _suits_spline(trial, predictor, SPLINES[0]):
            others.append(_spline(z, SPLINES[0]))
        square_share = SQUARE_SHARE if others else 1
        terms.append(TriedTerm((predictor,), (z * z)[None], square_share / len(varied)))
        for columns in others:
            share = (1 - SQUARE_SHARE) / len(others) / len(varied)
            terms.append(TriedTerm((predictor,), columns, share))
    return terms


def _has_three_values(values: Array) -> bool:
    return bool(((values > values.min()) & (values < values.max())).any())


def _strongest(trial: Trial, predictors: list[Predictor]) -> list[Predictor]:
    """Where there are too many to try, put first those with the clearest slopes."""
    if len(predictors) <= MOST_CROSSED:
        return predictors
    y = trial.transform.apply(trial.y[None] - trial.y.mean())[0]
    slopes = {name: abs(direction @ y) for name, direction in trial.directions.items()}
    return sorted(predictors, key=lambda predictor: -slopes.get(predictor.factor or "", np.inf))


def _suits_spline(trial: Trial, predictor: Predictor, df: int) -> bool:
    if not predictor.is_alone or trial.df < ROWS_PER_DF * df or not trial.has_constant:
        return False
    knots = np.quantile(predictor.values, np.linspace(0, 1, 2 * df))
    return bool(np.diff(knots).all())


def _spline(z: Array, df: int) -> Array:
    """Give columns that, with 1 and z, span `bs(z, df)`. Each knot faces the nearer end."""
    knots = np.quantile(z, np.linspace(0, 1, df - 1)[1:-1])[:, None]
    hinges = np.maximum((z - knots) * np.where(knots < 0, -1, 1), 0)
    return np.vstack([z * z, z * z * z, hinges * hinges * hinges])


def _forms(case: Case, predictor: Predictor) -> Iterator[_CurveForm]:
    trial = case.trial
    text = predictor.text
    if trial.can_log(predictor):
        formula = _swapped(case, predictor, f"log({text})")
        yield _CurveForm("log", trial.with_log_of(predictor), formula)
    z = standardised(predictor.values)
    trial = replace(
        trial, predictors=trial.predictors | {predictor.name: predictor._replace(is_alone=False)}
    )
    for df in SPLINES:
        if _suits_spline(trial, predictor, df):
            formula = _swapped(case, predictor, f"bs({text}, df={df})")
            yield _CurveForm("spline", trial.adding(_spline(z, df)), formula)
    formula = case.formula
    for power in range(2, (3 if predictor.is_alone else HIGHEST_POWER) + 1):
        if (power == 2 or trial.df > ROWS_PER_DF) and trial.addition(z[None] ** power).rank:
            trial = trial.adding(z[None] ** power)
            formula = with_term(formula, f"I(center({text})**{power})")
            yield _CurveForm("square" if power == 2 else "polynomial", trial, formula)


def _swapped(case: Case, predictor: Predictor, text: str) -> str:
    assert predictor.factor is not None
    return with_factor(case.formula, predictor.factor, text)


def _products(trial: Trial) -> Iterator[TriedTerm]:
    design = trial.sample.recipe.design
    terms = design.terms
    crossed = {
        frozenset(column for name in term for column in design.factors[name].expression.columns)
        for term in terms
        if len(term) == 2
    }
    main = [
        predictor
        for predictor in trial.predictors.values()
        if (predictor.factor,) in terms
        or predictor.factor in (*trial.names, None)  # None, for a spline
        if predictor.is_numeric or predictor.values.max() <= MOST_COLUMNS
    ]
    main = _strongest(trial, main)[:MOST_CROSSED]
    columns = {predictor.name: _columns_of(predictor) for predictor in main}
    most_columns = min(MOST_COLUMNS, trial.df / 2)
    pairs = [
        (first, second)
        for first, second in combinations(main, 2)
        if frozenset((first.name, second.name)) not in crossed
        if 0 < len(columns[first.name]) * len(columns[second.name]) <= most_columns
    ]
    for first, second in pairs:
        products = columns[first.name][:, None] * columns[second.name]
        yield TriedTerm((first, second), products.reshape(-1, trial.n), 1 / len(pairs))


def _columns_of(predictor: Predictor) -> Array:
    values = predictor.values
    return standardised(values)[None] if predictor.is_numeric else dummies(values)[1:]


class _Confirmed(NamedTuple):
    term: TriedTerm
    weighted: Trial
    p_value: float  # adjusted for the terms that were tried


def _confirmed(case: Case, terms: list[TriedTerm], level: float) -> _Confirmed | None:
    """Screen by the classical test, and retest the best for changing variance and dependence."""
    trial = case.trial
    screened = [
        (term, addition)
        for term in terms
        if (addition := trial.addition(term.columns)).p_value() < level * term.alpha_share
        if addition.share - addition.rank / trial.df > LEAST_SHARE
    ]
    screened.sort(key=lambda pair: -_gain(trial, pair[1]))
    for term, _ in screened[:MOST_CONFIRMED]:
        larger = trial.adding(term.columns)
        if larger.is_exact:
            return _Confirmed(term, larger, 0.0)
        weighted = reweighted(larger)
        p_value = _allowed_p_value(case, term, weighted, weighted is not larger) / term.alpha_share
        if p_value < level:
            return _Confirmed(term, weighted, p_value)
    return None


def _gain(trial: Trial, addition: Addition) -> float:
    return trial.df / 2 * np.log(trial.rss / addition.rss) - trial.penalty * addition.rank


def _allowed_p_value(case: Case, term: TriedTerm, larger: Trial, is_reweighted: bool) -> float:
    """Test under the variance and the dependence that the residuals show with the term in."""
    smaller = replace(case.trial, transform=larger.transform)
    addition = smaller.addition(term.columns)
    if not addition.rank:
        return 1.0
    basis = addition.basis[:, : larger.n]
    most_favourable = int(np.argmax(addition.basis @ smaller.residuals @ basis * smaller.e))
    if smaller.with_dummies_for([most_favourable]).addition(term.columns).p_value() > WITHOUT_A_ROW:
        return 1.0
    inflations = suspected(case, larger).inflations(basis, larger.std_residuals, larger.basis)
    p_value = max(addition.p_value(*inflation) for inflation in inflations)
    if is_reweighted:  # in case the weights are wrong
        ratio = np.square(basis * larger.std_residuals).sum() / addition.rank
        p_value = max(p_value, addition.p_value(ratio))
    return max(p_value, _serial_p_value(case, term))


def _serial_p_value(case: Case, term: TriedTerm) -> float:
    """Test by the likelihood ratio under AR(1) errors, if any persistence outlasts the term."""
    smaller = case.trial
    larger = smaller.adding(term.columns)
    if not (after := case.allowance.serial_gain(larger)):
        return 0.0
    gain = (smaller.deviance - larger.deviance) / 2 + after - case.allowance.serial_gain(smaller)
    addition = smaller.addition(term.columns)
    explained = addition.rss * np.expm1(2 * max(gain, 0) / (larger.n - larger.transform.rank))
    return addition._replace(explained=explained).p_value()
