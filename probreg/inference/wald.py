"""Wald tests under a fit's own covariance: hypotheses, the overall F, ANOVA and MANOVA.

A hypothesis is a subspace of the whitened coordinates. Each test first finds an orthonormal
basis for it, so no test inverts a matrix that is as ill-conditioned as the design.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from probreg.core.arrays import Array
from probreg.core.distributions import f_p_value
from probreg.core.factor import Triangle
from probreg.core.rank import drop_aliased
from probreg.design.balanced import Balanced, balanced
from probreg.design.design import term_name
from probreg.design.formula import Term
from probreg.design.hypotheses import constraints
from probreg.errors import ProbregError, check_choice, counted, listing
from probreg.inference.covariance import Covariance
from probreg.inference.estimate import Estimate
from probreg.inference.records import Test


def f_test(
    hypothesis: str, gaps: Array, spread: Any, covariance: Covariance, involved: Any
) -> Test:
    """Test that `gaps`, whose covariance is `spread` (a matrix, or a multiple of I), are zero."""
    if not (count := len(gaps)):
        return Test(hypothesis, df=0, reason="there is nothing to test")
    values, vectors = np.linalg.eigh(spread) if np.ndim(spread) else (np.full(count, spread), None)
    reason, df_denom = "", covariance.least_df(involved)
    if not np.max(covariance.matrix) > 0:
        reason = "the fit is perfect"
    elif 0 < covariance.clusters <= count:
        reason = (
            f"{counted(covariance.clusters, 'cluster')} allow a test of at most "
            f"{counted(covariance.clusters - 1, 'coefficient')}"
        )
    elif values[0] <= 1e-12 * np.max(covariance.matrix):
        reason = (
            "the covariance of these coefficients is singular (they vary too little between "
            "clusters)"
        )
    if reason:
        return Test(hypothesis, df=count, reason=reason)
    statistic = float(((gaps if vectors is None else gaps @ vectors) ** 2 / values).mean())
    return Test(hypothesis, statistic, count, f_p_value(statistic, count, df_denom), df_denom)


def within(covariance: Covariance, basis: Array) -> Any:
    return basis.T @ covariance.times(basis) if np.ndim(covariance.matrix) else covariance.matrix


def overall(estimate: Estimate, covariance: Covariance) -> Test:
    """Test all coefficients but the constant."""
    solution = estimate.solution
    basis = solution.slope_basis()
    is_intercept = solution.constant[solution.kept] * (solution.constant.sum() == 1)
    involved = solution.kept[is_intercept == 0]
    return f_test(
        "all slopes = 0",
        solution.fitted[:, 0] @ basis,
        within(covariance, basis),
        covariance,
        involved,
    )


def joint(estimate: Estimate, covariance: Covariance, hypothesis: str) -> Test:
    """Test a hypothesis in words. A bare name stands for its columns that are not aliased."""
    solution = estimate.solution
    forms, values, implied = constraints(hypothesis, estimate.recipe.design)
    lost = forms[:, solution.aliased].any(axis=1)
    if (lost & ~implied).any() or lost.all():
        names = [estimate.names[j] for j in solution.aliased if forms[:, j].any()]
        raise ProbregError(
            f"{listing(names)} is aliased, so it has no estimate to test. Leave it out."
        )
    forms, values = forms[~lost], values[~lost]
    lengths = np.linalg.norm(forms, axis=1)
    _, triangle, order = linalg.qr(forms.T / lengths, mode="economic", pivoting=True)
    needed = order[: np.count_nonzero(np.abs(triangle.diagonal()) > 1e-12)]
    if not np.allclose(
        forms @ linalg.lstsq(forms[needed], values[needed])[0],
        values,
        atol=1e-12 * np.abs(values).max(),
    ):
        raise ProbregError(f"The parts of {hypothesis!r} contradict each other. Remove one.")
    gaps = forms[needed] @ solution.params[:, 0] - values[needed]
    basis, gaps = _orthonormal(forms[needed] @ solution.loadings, gaps)
    return f_test(hypothesis, gaps, within(covariance, basis), covariance, forms.any(axis=0))


def by_variable(estimate: Estimate, covariance: Covariance) -> pd.DataFrame:
    """Test all the terms of each variable together."""
    solution, tests = estimate.solution, []
    for name, columns in estimate.recipe.design.variable_columns.items():
        kept = np.setdiff1d(columns, solution.aliased)
        basis, gaps = _orthonormal(solution.loadings[kept], solution.params[kept, 0])
        tests.append(f_test(name, gaps, within(covariance, basis), covariance, kept))
    return _tabulated(tests, "variable")


def _tabulated(tests: list[Test], heading: str, **first: list[Any]) -> pd.DataFrame:
    columns = {
        name: [getattr(test, name) for test in tests] for name in ("df", "statistic", "p_value")
    }
    table = pd.DataFrame(
        first | columns, pd.Index([test.hypothesis for test in tests], name=heading)
    )
    table.attrs["reasons"] = {test.hypothesis: test.reason for test in tests if test.reason}
    return table


def _orthonormal(directions: Array, gaps: Array) -> tuple[Array, Array]:
    """Give a basis for some whitened rows, taken in order, and the gaps in that basis."""
    basis, triangle = np.linalg.qr(directions.T)
    return basis, linalg.solve_triangular(triangle, gaps, trans="T")


class Space(NamedTuple):
    """A term's hypothesis, in whitened coordinates."""

    term: Term
    df: int
    columns: list[int]  # of the design, that it involves
    basis: Array  # which ends in the term's own `df` directions
    gaps: Array  # the fit in that basis, for each response
    reason: str = ""  # why it cannot be tested


def _term_spaces(estimate: Estimate, kind: int) -> Iterator[Space]:
    """Yield each term with a basis that ends in its own directions.

    The earlier directions are those of the terms that it is *not* adjusted for: later terms
    (type 1), the interactions that contain it (type 2), or none (type 3).
    """
    solution, design = estimate.solution, estimate.recipe.design
    terms = [term for term in design.terms if term in design.term_columns]
    interactions = [term for term in terms if len(term) > 1]
    if kind == 1:
        place = {term: at for at, term in enumerate(terms)}
        # As written, except that an interaction waits for the terms that it contains.
        place |= {i: max(place[t] for t in terms if set(t) <= set(i)) for i in interactions}
        yield from _in_sequence(estimate, sorted(terms, key=lambda term: (place[term], len(term))))
        return
    kept = set(solution.kept.tolist())
    columns = {term: [j for j in own if j in kept] for term, own in design.term_columns.items()}
    for term in filter(lambda term: term or kind == 3, terms):
        if kind == 3 and (hypothesis := balanced(design, term)):
            yield _balanced_space(estimate, term, hypothesis)
            continue
        above = [other for other in interactions if kind == 2 and set(term) < set(other)]
        at = [j for one in (*above, term) for j in columns[one]]
        basis, gaps = _orthonormal(solution.loadings[at], solution.params[at])
        yield Space(term, len(columns[term]), columns[term], basis, gaps)


def _balanced_space(estimate: Estimate, term: Term, hypothesis: Balanced) -> Space:
    solution, (columns, forms) = estimate.solution, hypothesis
    null = solution.null_space[:, np.isin(solution.aliased, columns)]
    null = (null - np.outer(solution.constant, solution.shift[: solution.width] @ null))[columns]
    if (np.abs(forms @ null) > 1e-8 * np.abs(forms).max() * np.abs(null).max(axis=0)).any():
        reason = "some cells of its interactions have no rows, so their average is unknown"
        nothing = np.empty((solution.rank, 0))
        return Space(term, len(forms), [], nothing, nothing.T @ solution.fitted, reason)
    directions = forms @ solution.loadings[columns]
    basis, gaps = _orthonormal(directions, forms @ solution.params[columns])
    return Space(term, len(forms), columns.tolist(), basis, gaps)


def _in_sequence(estimate: Estimate, terms: list[Term]) -> Iterator[Space]:
    """Factorise the columns again in this order, which may alias other ones."""
    solution, design = estimate.solution, estimate.recipe.design
    shift = solution.shift * (() not in terms)  # an intercept comes first, and absorbs the shifts
    both = np.hstack([solution.r, solution.fitted]) + np.outer(solution.ones, shift)
    order = np.array([j for term in terms for j in design.term_columns[term]])
    if len(solution.aliased):
        square = Triangle.of(both[:, order]).square
        lengths = np.linalg.norm(square, axis=0)
        order = order[drop_aliased(square, lengths, lengths, np.full(len(order), 1e-11))[1]]
    basis = np.linalg.qr(both[:, order])[0][:, ::-1]
    gaps, stop = basis.T @ both[:, solution.width :], basis.shape[1]
    for term in terms:
        own = np.intersect1d(design.term_columns[term], order).tolist()
        if term:
            yield Space(term, len(own), own, basis[:, :stop], gaps[:stop])
        stop -= len(own)


def anova(estimate: Estimate, covariance: Covariance, kind: int) -> pd.DataFrame:
    check_choice("type", kind, (1, 2, 3))
    tests, sums = [], []
    for term, df, columns, basis, gaps, reason in _term_spaces(estimate, kind):
        if reason:
            tests.append(Test(term_name(term), df=df, reason=reason))
            sums.append(np.nan)
            continue
        split, gaps = len(gaps) - df, gaps[:, 0]
        own, spread = gaps[split:], within(covariance, basis)
        sums.append(float(own @ own))
        if np.ndim(spread):  # condition on the earlier directions, as car::Anova does
            slopes = np.linalg.lstsq(spread[:split, :split], spread[:split, split:], rcond=1e-12)[
                0
            ].T
            own, spread = (
                own - slopes @ gaps[:split],
                spread[split:, split:] - slopes @ spread[:split, split:],
            )
        tests.append(f_test(term_name(term), own, spread, covariance, columns))
    return _tabulated(tests, "term", sum_sq=sums)


def manova(estimate: Estimate, kind: int) -> pd.DataFrame:
    """Give the four multivariate statistics of each term, with the F for Pillai's trace."""
    check_choice("type", kind, (1, 2, 3))
    products = estimate.solution.products
    lengths, m = np.sqrt(products.diagonal()), len(products)
    if not lengths.all() or np.linalg.eigvalsh(products / np.outer(lengths, lengths))[0] < 1e-12:
        raise ProbregError(
            "The responses' residuals are collinear, so there is no MANOVA. Drop one."
        )
    factor, table = linalg.cholesky(products), {}
    reasons = {}
    for term, q, _, _, gaps, reason in _term_spaces(estimate, kind):
        if reason:
            table[term_name(term)] = (np.nan,) * 8
            reasons[term_name(term)] = reason
        elif q:
            roots = linalg.svdvals(linalg.solve_triangular(factor, gaps[-q:].T, trans="T")) ** 2
            pillai, s = (roots / (1 + roots)).sum(), min(m, q)
            df, df_denom = m * q, s * (estimate.df_resid - m + s)
            statistic = df_denom / df * pillai / (1 / (1 + roots)).sum()
            measures = pillai, 1 / np.prod(1 + roots), roots.sum(), roots[0]
            table[term_name(term)] = (
                *measures,
                statistic,
                df,
                df_denom,
                f_p_value(statistic, df, df_denom),
            )
    names = ["pillai", "wilks", "hotelling_lawley", "roy", "statistic", "df", "df_denom", "p_value"]
    frame = pd.DataFrame.from_dict(table, "index", columns=names).rename_axis("term")
    frame.attrs["reasons"] = reasons
    return frame
