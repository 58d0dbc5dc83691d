"""Rivals for the mean: a log, a curve, an interaction, a season, and slopes between groups."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from operator import itemgetter

import numpy as np
import scipy

from probreg.data.calendar import DatePart
from probreg.diagnostics.causes import records
from probreg.diagnostics.causes.criterion import BAR, Case, Rival, gain, own_variance_gain
from probreg.diagnostics.causes.model import (
    Model,
    Predictor,
    Within,
    dummies,
    level_means,
    standardised,
)
from probreg.diagnostics.design_effects import clustered
from probreg.formula.editing import (
    with_absorbed,
    with_factor,
    with_response,
    with_term,
    without_factor,
)
from probreg.formula.scales import scale_of
from probreg.formula.words import quoted
from probreg.numerics.arrays import Array
from probreg.numerics.groups.sums import LevelSums

MOST_VARIABLES = 10  # that are crossed; three times as many are bent
SPLINES = (3, 5)  # df
SELF_FITTED = 0.1  # a row with less of its variance left in its residual cannot check a term
COLLINEAR = 10.0  # a VIF


def scale(case: Case) -> Rival | None:
    """Try the response's log, alone and with those of all the positive predictors."""
    model = case.model
    sample = model.sample
    response = sample.recipe.responses[0]
    is_settled = sample.estimate.is_scale_known or sample.recipe.log_variance or scale_of(response)
    if is_settled or case.has(records.LogResponse) or not model.has_constant:
        return None
    if min(model.y.min(), sample.least_response) <= 0:
        return None
    logs = np.log(model.y)
    # Times their geometric mean, the logs have a Jacobian of 1 (Box and Cox 1964).
    filters = {name: whiten for name, whiten in model.filters.items() if name != "variance"}
    alone = both = replace(model, y=logs * np.exp(logs.mean()), filters=filters)
    positive = [predictor for predictor in model.numeric if predictor.can_log]
    for predictor in positive:
        both = _with_log(both, predictor)
    # Box and Cox's family has a power and a shift, and the predictors' logs are one choice more.
    scores = [case.score(gain(model, alone), 2), case.score(gain(model, both), 3)]
    best, score = (alone, both)[np.argmax(scores)], max(scores) - case.trivial
    if score <= case.bar:
        return None
    logged = positive if best is not alone else []
    formula = with_response(case.formula, f"log({response.span.text})")
    for predictor in logged:
        formula = with_factor(formula, predictor.terms[0], f"log({predictor.text})")
    mended = case.mended(best, formula=formula)
    names = [predictor.name for predictor in logged]
    return Rival(
        score, records.LogResponse(variable=response.name, logged=names, fix=mended.changes), mended
    )


def _with_log(model: Model, predictor: Predictor) -> Model:
    text, logs = f"log({predictor.text})", np.log(predictor.values)
    logged = Predictor(predictor.name, text, text, logs, True, (text,))
    return _using(model.adding(logs[None] - logs.mean(), text, predictor.terms), logged)


def _using(model: Model, *predictors: Predictor) -> Model:
    return replace(model, predictors=model.predictors | {new.name: new for new in predictors})


def curve(case: Case) -> Rival | None:
    """Find the variable that bends most, and then its best form."""
    model = case.model
    bent = {cause.variable for cause in case.causes if isinstance(cause, records.MissingCurve)}
    varied = [
        predictor
        for predictor in model.numeric
        if predictor.name not in bent and _has_three_values(predictor.values)
    ]
    varied = varied[: 3 * MOST_VARIABLES]
    screened = [
        (_added_score(case, columns, len(varied)), predictor)
        for predictor in varied
        for columns in _bends(model, predictor)
    ]
    if not screened or (top := max(screened, key=itemgetter(0)))[0] <= 0:
        return None
    predictor = top[1]
    forms = [
        # The log has two forms, which share its prior.
        (_term_score(case, larger, len(varied) * (1 + ("log" in name))), name, larger, term)
        for name, larger, term in _forms(model, predictor)
    ]
    score, name, larger, term = max(forms, key=itemgetter(0))
    if score <= case.bar:
        return None
    formula = with_term(case.formula, term)
    if name in ("log", "spline"):
        formula = case.formula
        for other in predictor.terms[1:]:
            formula = without_factor(formula, other)
        formula = with_factor(formula, predictor.terms[0], term)
    mended = case.mended(larger, formula=formula)
    share = _share(model, larger)
    cause = records.MissingCurve(
        variable=predictor.name, form=name, share=share, fix=mended.changes
    )
    return Rival(score, cause, mended)


def _share(model: Model, larger: Model) -> float:
    """Give the share of the residual variance that a term explains, under the fit's own errors."""
    return max(1 - larger.unfiltered.rss / model.unfiltered.rss, 0)


def _has_three_values(values: Array) -> bool:
    return bool(((values > values.min()) & (values < values.max())).any())


def _bends(model: Model, predictor: Predictor) -> Iterator[Array]:
    """Yield columns that span each form."""
    if predictor.factor:
        yield np.square(standardised(predictor.values))[None]
    if predictor.can_log and model.has_constant:
        yield standardised(np.log(predictor.values))[None]
    yield from _splines(model, predictor)


def _splines(model: Model, predictor: Predictor) -> Iterator[Array]:
    """Yield natural cubic bases, with the knots of `cr` (Hastie et al. 2009, equation 5.4)."""
    if not (predictor.terms and model.has_constant):
        return
    z = standardised(predictor.values)
    distinct = np.unique(z)
    for df in sorted({min(df, len(distinct) - 1) for df in SPLINES}):
        if 2 < df < model.df / 2:
            at = np.linspace(0, len(distinct) - 1, df + 1)
            knots = np.interp(at, np.arange(len(distinct)), distinct)
            past = np.maximum(z - knots[:-1, None], 0)
            cubes = past * past * past / (knots[-1] - knots[:-1, None])
            yield np.vstack([z, cubes[:-1] - cubes[-1]])


def _forms(model: Model, predictor: Predictor) -> Iterator[tuple[str, Model, str]]:
    """Yield each form's name, its model and its term."""
    term = f"I(center({predictor.text})**2)"
    squared = predictor._replace(terms=predictor.terms and (*predictor.terms, term), can_log=False)
    if predictor.factor:
        square = np.square(standardised(predictor.values))[None]
        yield "square", _using(model.adding(square, term), squared), term
    if predictor.can_log and model.has_constant:
        term = f"log({predictor.text})"
        yield "log", _with_log(model, predictor), term
        both = predictor._replace(terms=(*predictor.terms, term), can_log=False)
        yield (
            "added log",
            _using(model.adding(standardised(np.log(predictor.values))[None], term), both),
            term,
        )
    for basis in _splines(model, predictor):
        term = f"cr({predictor.text}, df={len(basis)}, constraints='center')"
        smooth = predictor._replace(factor=None, terms=(term,), can_log=False)
        yield "spline", _using(model.adding(basis, term, predictor.terms), smooth), term


def _added_score(case: Case, columns: Array, candidates: int) -> float:
    """Score more columns without fitting them, to choose which to fit."""
    model = case.model
    explained, rank = model.explained(columns)
    if not 0 < rank < model.df - 1:
        return -np.inf
    added = -(model.df - rank) / 2 * np.log(max(1 - explained / model.rss, 1e-300))
    return case.score(added, rank, candidates) - case.trivial


def _term_score(case: Case, larger: Model, candidates: int) -> float:
    """Score a term by the rows that can check it, over the design effect of any clusters.

    One that only replaces a column pays for half a parameter.
    """
    model = case.model
    before, after = model.rss, larger.rss
    row = np.where(model.has_residual, larger.one_minus_h, 1).argmin()
    if larger.one_minus_h[row] < SELF_FITTED:
        before -= model.variance * model.std_residuals[row] ** 2
        after -= larger.variance * larger.std_residuals[row] ** 2
    added = larger.df / 2 * np.log(max(before, model.least_rss) / max(after, model.least_rss))
    change = (model.e - larger.e)[None]
    change /= np.linalg.norm(change) + 1e-300
    ratios = [
        clustered(change, larger.std_residuals, codes, change).ratio
        for codes in case.clusters.values()
    ]
    return (
        case.score(added / max(ratios, default=1), max(model.df - larger.df, 1 / 2), candidates)
        - case.trivial
    )


def interaction(case: Case) -> Rival | None:
    model = case.model
    crossable = [predictor for predictor in model.predictors.values() if not predictor.is_grouping]
    columns = {
        predictor.name: standardised(predictor.values)[None]
        if predictor.is_numeric
        else dummies(predictor.values)
        for predictor in crossable[:MOST_VARIABLES]
    }

    def products(pair: tuple[Predictor, Predictor]) -> Array:
        return (columns[pair[0].name][:, None] * columns[pair[1].name]).reshape(-1, model.n)

    pairs = [
        (first, second)
        for first, second in combinations(crossable[:MOST_VARIABLES], 2)
        if (first.factor and second.factor) or (first.is_numeric and second.is_numeric)
    ]
    scores = [_added_score(case, products(pair), len(pairs)) for pair in pairs]
    if max(scores, default=-np.inf) <= case.bar:
        return None
    first, second = pair = pairs[int(np.argmax(scores))]
    crossed = (predictor._replace(terms=(), can_log=False) for predictor in pair)
    larger = _using(model.adding(products(pair)), *crossed)
    mended = case.mended(larger, formula=with_term(case.formula, f"{first.text}:{second.text}"))
    cause = records.Interaction(
        variable=f"{first.name}:{second.name}",
        pair=(first.name, second.name),
        share=_share(model, larger),
        fix=mended.changes,
    )
    return Rival(_term_score(case, larger, len(pairs)), cause, mended)


def season(case: Case) -> Rival | None:
    """Score a season as one random effect, though its fix gives each level a coefficient."""
    model = case.model
    seasons = case.layout.seasons
    gains = {
        name: own_variance_gain(model, *model.explained(dummies(codes)))
        for name, codes in seasons.items()
    }
    if not gains:
        return None
    name = max(gains, key=gains.__getitem__)
    if (score := case.score(gains[name], 1, len(gains)) - case.trivial) <= case.bar:
        return None
    larger = model.adding(dummies(seasons[name]))
    term = f"C({quoted(name)})" if name in case.layout.columns else name
    formula = with_term(case.formula, term)
    if (line := model.predictors.get(name)) and line.is_alone:  # which the levels would repeat
        formula = with_factor(case.formula, line.terms[0], term)
    part = DatePart.named(name) if name not in case.layout.columns else None
    can_write = not (part and case.layout.is_text(part.dates))
    mended = case.mended(larger, formula=formula) if can_write else case.mended(larger)
    fix = mended.changes if can_write else None
    return Rival(score, records.Season(variable=name, share=_share(model, larger), fix=fix), mended)


def between(case: Case) -> Rival | None:
    """Add the groups' means of the columns (Mundlak 1978), and test them with clustered errors."""
    model = case.model.unfiltered
    recipe = model.sample.recipe
    known = {*case.clusters, *(grouping.name for grouping in recipe.random)}
    groups = {name: codes for name, codes in case.layout.groupings.items() if name in known}
    if not groups or case.has(records.Between):
        return None
    if recipe.random:  # whose fitted variance holds the very difference that is sought
        model = replace(model, within=Within(model.sample, is_pooled=True))
    by, codes = max(groups.items(), key=lambda group: group[1].max())
    names = {
        predictor.factor: predictor.name
        for predictor in model.predictors.values()
        if predictor.is_alone
    }
    single = [
        j for j, term in enumerate(model.terms) if term in names and model.terms.count(term) == 1
    ]
    means = {j: level_means(codes, model.x[j]) for j in single}
    varied = [j for j in means if 1e-6 < np.var(means[j]) / np.var(model.x[j]) < 1 - 1e-6]
    if not 0 < len(varied) < min(codes.max(), model.df) / 2:
        return None
    added = np.array([means[j] for j in varied])
    larger = model.adding(added)
    columns = {
        mean: column
        for mean, column in enumerate(varied, start=len(model.x))
        if {mean, column} <= larger.directions.keys()
    }
    if not columns:
        return None
    p_value, mean = _clustered_test(larger, list(columns), codes)
    # The test takes half of alpha, as the bar stands at log(BAR / alpha).
    if (score := np.log(BAR / 2 / max(p_value, 1e-300))) <= case.bar:
        return None
    column = columns[mean]
    within, difference = larger.slope(column)[0], larger.slope(mean)[0]
    mended, fix = case.mended(case.model.adding(added)), None
    if not (case.spec.resistant or recipe.correlation or case.spec.variance == "mean"):
        mended = mended.mended(mended.model, formula=with_absorbed(case.formula, by))
        fix = mended.changes if case.spec.cluster else mended.clustering(by)
    cause = records.Between(
        variable=names[model.terms[column]],
        by=by,
        column=model.names[column],
        slopes=(within, within + difference),
        fix=fix,
    )
    return Rival(score, cause, mended)


def _clustered_test(model: Model, columns: list[int], codes: Array) -> tuple[float, int]:
    """Give the p-value of Hotelling's test that some coefficients are zero, and the clearest."""
    levels, count = int(codes.max()) + 1, len(columns)
    directions = np.array([model.directions[j][: model.n] for j in columns])
    scores = LevelSums.of(codes, directions * model.std_residuals, levels).total()
    shares = LevelSums.of(codes, directions**2, levels).total()
    scores /= np.sqrt(np.maximum(1 - shares, 0.1))  # by which the fit shrinks a cluster's score
    ratios = np.array([np.divide(*model.slope(j)) for j in columns])
    sandwich = scores @ scores.T
    df = max(levels - 2 * count - 1, 1)  # the means and the constant have used some up
    statistic = ratios @ np.linalg.lstsq(sandwich, ratios, rcond=None)[0] * df / (levels * count)
    clearest = columns[int(np.argmax(ratios**2 / sandwich.diagonal()))]
    return float(scipy.special.fdtrc(count, df, statistic)), clearest


def collinear(case: Case) -> records.Collinear | None:
    """Find numbers whose VIF is surely over 10, unless that is only from sharing a variable."""
    model = case.model.unfiltered
    alone = {predictor.factor for predictor in model.numeric if predictor.is_alone}
    columns = [j for j in model.directions if model.terms[j] in alone]
    if not columns or len(model.basis) < 2 or case.has(records.Between):  # which adds their means
        return None
    x = model.whitened(model.x[columns])
    unexplained = np.einsum("ij,ij->i", x, [model.directions[j] for j in columns])
    ones = model.whitened(np.ones((1, model.n)))[0]
    squares = np.square(x).sum(axis=1)
    if model.has_constant and not model.within.rank:  # absorbed groups have centred them already
        squares -= np.square(x @ ones) / (ones @ ones)
    vifs = squares / unexplained**2
    # What the others leave of a column is χ² on the residual df.
    if vifs.max() <= COLLINEAR * scipy.special.fdtri(model.n, model.df, 1 - case.alpha / 8):
        return None
    terms = [model.terms[columns[j]] for j in np.argsort(-vifs) if vifs[j] > COLLINEAR]
    return records.Collinear(variable=terms[0], terms=terms, widening=float(np.sqrt(vifs.max())))
