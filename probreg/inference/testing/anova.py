"""Tests of whole terms: ANOVA of types 1 to 3, and MANOVA."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from probreg.design.coding.balanced import Balanced, balanced
from probreg.design.coding.design import term_name
from probreg.errors import ProbregError, check_choice
from probreg.estimators.estimate import Estimate
from probreg.formula.parsing import Term
from probreg.inference.aliasing import dependencies, estimable_part
from probreg.inference.contrasts import Contrasts, orthonormal
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.covariances.degrees import Kept, KnownTest, signature
from probreg.inference.testing.wald import (
    all_slopes,
    each_variable,
    f_tests,
    of_columns,
    tabulate_tests,
)
from probreg.numerics.arrays import Array
from probreg.numerics.distributions import f_p_value
from probreg.numerics.factor import Triangle
from probreg.numerics.rank import drop_aliased
from probreg.numerics.significance import Significance
from probreg.terminal import watched


class _Hypothesis(NamedTuple):
    """That a term is not needed, in whitened coordinates.

    The basis ends in the term's own `df` directions. The earlier ones are those of the terms that
    it is *not* adjusted for: later terms (type 1), or the interactions that contain it (type 2).
    """

    term: Term
    df: int
    columns: list[int]  # of the design, that it involves
    basis: Array
    gaps: Array  # the fit in that basis, for each response


class _Untestable(NamedTuple):
    term: Term
    df: int
    reason: str = "some cells of its interactions have no rows, so their average is unknown"


class _Multivariate(NamedTuple):
    pillai: float = np.nan
    wilks: float = np.nan
    hotelling_lawley: float = np.nan
    roy: float = np.nan
    statistic: float = np.nan
    df: float = np.nan
    df_denom: float = np.nan
    p_value: float = np.nan


@watched("Testing")
def anova(covariance: Covariance, kind: int) -> pd.DataFrame:
    hypotheses = list(_hypotheses([covariance.estimate], kind))
    contrasts = {
        term_name(hypothesis.term): _term_contrasts(hypothesis, covariance)
        for hypothesis in hypotheses
        if isinstance(hypothesis, _Hypothesis)
    }
    tested = dict(zip(contrasts, f_tests(contrasts, covariance), strict=True))
    tests = []
    sums = []
    for hypothesis in hypotheses:
        name = term_name(hypothesis.term)
        if isinstance(hypothesis, _Untestable):
            tests.append(Significance(name, df=hypothesis.df, reason=hypothesis.reason))
            sums.append(np.nan)
        else:
            tests.append(tested[name])
            sums.append(np.square(hypothesis.gaps[len(hypothesis.gaps) - hypothesis.df :]).sum())
    table = tabulate_tests(tests, "term")
    table.insert(0, "sum_sq", sums)
    return table


def known_tests(covariance: Covariance) -> list[KnownTest]:
    """Find the references of all the tests of whole terms, for a saved model to keep."""
    if isinstance(covariance.degrees, Kept):
        return list(covariance.degrees.tests)
    estimate = covariance.estimate
    candidates = [all_slopes(estimate), *each_variable(estimate).values()]
    for kind in (1, 2, 3):
        for hypothesis in _hypotheses([estimate], kind):
            if isinstance(hypothesis, _Hypothesis):
                candidates.append(_term_contrasts(hypothesis, covariance))
    for columns in estimate.recipe.design.term_columns.values():
        candidates.append(of_columns(estimate, columns))
    distinct = {
        tuple(signature(contrasts).round(9)): contrasts
        for contrasts in candidates
        if len(contrasts)
    }
    references = covariance.degrees.joint(list(distinct.values()))
    return list(map(KnownTest, map(signature, distinct.values()), references))


def manova(estimates: Sequence[Estimate], products: Array, kind: int) -> pd.DataFrame:
    """Give the four multivariate statistics of each term, with the F for Pillai's trace."""
    lengths = np.sqrt(products.diagonal())
    if not lengths.all() or np.linalg.eigvalsh(products / np.outer(lengths, lengths))[0] < 1e-12:
        raise ProbregError(
            "The responses' residuals are collinear, so there is no MANOVA. Drop one."
        )
    factor = linalg.cholesky(products)
    rows = {}
    reasons = {}
    for hypothesis in _hypotheses(estimates, kind):
        name = term_name(hypothesis.term)
        if isinstance(hypothesis, _Untestable):
            rows[name] = _Multivariate()
            reasons[name] = hypothesis.reason
        elif hypothesis.df:
            gaps = linalg.solve_triangular(factor, hypothesis.gaps[-hypothesis.df :].T, trans="T")
            rows[name] = _multivariate(gaps, estimates[0].df_resid)
    table = pd.DataFrame.from_dict(rows, "index", columns=_Multivariate._fields).rename_axis("term")
    table.attrs["reasons"] = reasons
    return table


def _multivariate(gaps: Array, df_resid: int) -> _Multivariate:
    """Take standardised gaps, as responses × directions."""
    roots = linalg.svdvals(gaps) ** 2
    pillai = (roots / (1 + roots)).sum()
    df_denom = len(roots) * (df_resid - len(gaps) + len(roots))
    statistic = df_denom / gaps.size * pillai / (1 / (1 + roots)).sum()
    return _Multivariate(
        pillai=pillai,
        wilks=1 / np.prod(1 + roots),
        hotelling_lawley=roots.sum(),
        roy=roots[0],
        statistic=statistic,
        df=gaps.size,
        df_denom=df_denom,
        p_value=f_p_value(statistic, gaps.size, df_denom),
    )


def _term_contrasts(hypothesis: _Hypothesis, covariance: Covariance) -> Contrasts:
    """Take a term's own directions.

    Under the named sandwiches, make them uncorrelated with the earlier ones, as car::Anova does.
    That makes the hypothesis depend on the estimated covariance, which no df allow for.
    """
    split = len(hypothesis.gaps) - hypothesis.df
    earlier, directions = np.hsplit(hypothesis.basis, [split])
    earlier_gaps, gaps = np.split(hypothesis.gaps[:, 0], [split])
    is_named_sandwich = not (covariance.is_model_based or covariance.is_calibrated)
    if split and np.ndim(covariance.matrix) and is_named_sandwich:
        covariances = covariance.times(earlier)
        among_earlier = earlier.T @ covariances
        slopes = np.linalg.lstsq(among_earlier, covariances.T @ directions, rcond=1e-12)[0]
        directions = directions - earlier @ slopes
        gaps = gaps - earlier_gaps @ slopes
    width = covariance.estimate.coordinates.width
    return Contrasts.of_subspace(directions, gaps, hypothesis.columns, width)


def _hypotheses(estimates: Sequence[Estimate], kind: int) -> Iterator[_Hypothesis | _Untestable]:
    check_choice("type", kind, (1, 2, 3))
    design = estimates[0].recipe.design
    terms = [term for term in design.terms if term in design.term_columns]
    interactions = [term for term in terms if len(term) > 1]
    if kind == 1:
        # As written, except that an interaction waits for the terms that it contains.
        place = {term: position for position, term in enumerate(terms)}
        place |= {i: max(place[t] for t in terms if set(t) <= set(i)) for i in interactions}
        yield from _in_sequence(estimates, sorted(terms, key=lambda term: (place[term], len(term))))
        return
    params = np.column_stack([estimate.params for estimate in estimates])
    for term in terms:
        if kind == 3 and (forms := balanced(design, term)):
            yield _under_sum_contrasts(estimates[0], params, term, forms)
        elif term or kind == 3:
            above = [other for other in interactions if kind == 2 and set(term) < set(other)]
            yield _after_the_others(estimates[0], params, term, above)


def _after_the_others(
    estimate: Estimate, params: Array, term: Term, above: list[Term]
) -> _Hypothesis:
    """Take what a term adds to all the others but those `above` it."""
    loadings = estimate.coordinates.loadings
    columns = estimate.recipe.design.term_columns
    earlier = [j for other in above for j in columns[other]]
    forms = estimable_part(estimate, [*earlier, *columns[term]])
    basis, gaps = orthonormal(forms @ loadings, forms @ params)
    directions = estimable_part(estimate, earlier) @ loadings
    if len(directions):
        rotation = np.linalg.qr((directions @ basis).T, mode="complete")[0]
        basis = basis @ rotation
        gaps = rotation.T @ gaps
    kept = np.setdiff1d(columns[term], estimate.coordinates.aliased).tolist()
    return _Hypothesis(term, len(gaps) - len(directions), kept, basis, gaps)


def _under_sum_contrasts(
    estimate: Estimate, params: Array, term: Term, hypothesis: Balanced
) -> _Hypothesis | _Untestable:
    coordinates = estimate.coordinates
    columns, forms = hypothesis
    null = dependencies(estimate, np.arange(len(coordinates.aliased)))[columns]
    departs = np.abs(forms @ null) > 1e-8 * np.abs(forms).max() * np.abs(null).max(axis=0)
    if departs[:, np.isin(coordinates.aliased, columns)].any():
        return _Untestable(term, len(forms))
    if departs.any():
        return _Untestable(term, len(forms), "other terms explain some of it")
    basis, gaps = orthonormal(forms @ coordinates.loadings[columns], forms @ params[columns])
    return _Hypothesis(term, len(forms), columns.tolist(), basis, gaps)


def _in_sequence(estimates: Sequence[Estimate], terms: list[Term]) -> Iterator[_Hypothesis]:
    """Factorise the columns again in this order, which may alias other ones."""
    coordinates = estimates[0].coordinates
    design = estimates[0].recipe.design
    x = coordinates.r
    fits = np.column_stack([estimate.whitened_fit for estimate in estimates])
    if () not in terms:  # otherwise the intercept comes first, and absorbs the shifts
        x = x + np.outer(coordinates.ones, coordinates.shift)
        fits += np.outer(coordinates.ones, [estimate.response_shift for estimate in estimates])
    order = np.array([j for term in terms for j in design.term_columns[term]])
    if len(coordinates.aliased):
        square = Triangle.of(x[:, order]).square
        lengths = np.linalg.norm(square, axis=0)
        order = order[drop_aliased(square, lengths, lengths, np.full(len(order), 1e-11))[1]]
    basis = np.linalg.qr(x[:, order])[0][:, ::-1]
    gaps = basis.T @ fits
    stop = basis.shape[1]
    for term in terms:
        columns = np.intersect1d(design.term_columns[term], order).tolist()
        if term:
            yield _Hypothesis(term, len(columns), columns, basis[:, :stop], gaps[:stop])
        stop -= len(columns)
