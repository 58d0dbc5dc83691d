"""The exact lasso or elastic net at one penalty, from a start near it."""

import numpy as np

from probreg.errors import ProbregError
from probreg.estimators.penalised.standardised import Standardised
from probreg.numerics.arrays import EPSILON, Array
from probreg.spelling import option, per_reader

STEPS_PER_COLUMN = 20  # it seldom takes more than two
GUESSES = 8  # from the last penalty's signs, two or three are usually enough
SLACK = 1e-9  # of the penalty


def slack(problem: Standardised, beta: Array, l1: Array | float) -> Array:
    """Give how far an optimum's correlations may miss their bounds, for each column of β."""
    return SLACK * l1 + 32 * EPSILON * (problem.response_size + np.abs(beta).sum(axis=0))


def solved(problem: Standardised, beta: Array, l1: float, l2: float) -> Array:
    """Finish by an active-set method, which does not crawl on collinear columns as descent does.

    Given the signs, the optimum solves a linear system. Go towards it, stopping where a
    coefficient crosses zero; once there, admit the column that most violates optimality.
    """
    r = problem.rows[:, :-1]
    z = problem.rows[:, -1]
    beta = beta.copy()
    signs = np.sign(beta)
    for _ in range(STEPS_PER_COLUMN * (len(beta) + 10)):
        if len(active := np.flatnonzero(signs)):
            current = beta[active]
            descent = (r.T @ (z - r @ beta))[active] - l2 * current - l1 * signs[active]
            step = _newton(problem, active, l2, descent)
            to_zero = np.divide(
                -current, step, out=np.full(len(current), np.inf), where=step * signs[active] < 0
            )
            beta[active] += min(to_zero.min(), 1) * step
            if to_zero.min() <= 1:
                leaving = active[to_zero.argmin()]
                beta[leaving] = signs[leaving] = 0
                continue
        correlations = r.T @ (z - r @ beta) * (signs == 0)
        worst = np.abs(correlations).argmax()
        if abs(correlations[worst]) <= l1 + slack(problem, beta, l1):
            return beta
        signs[worst] = np.sign(correlations[worst])
    raise ProbregError(
        f"The lasso did not converge at a penalty of {l1 + l2:.3g}, as columns are too "
        f"collinear. Use {per_reader('elastic_net', '--method elastic-net')} with "
        f"{option('l1_ratio', 0.99)}, or drop duplicated columns."
    )


def guessed(problem: Standardised, beta: Array, l1: float, l2: float) -> Array:
    """Solve by changing all the wrong signs at once (Hintermüller, Ito and Kunisch 2002).

    That is quick, but it may cycle, and then `solved` takes over from the start.
    """
    guess = beta
    signs = np.sign(beta)
    correlations = problem.correlations(beta[:, None])[:, 0]
    is_entering = np.abs(correlations) > l1
    for _ in range(GUESSES):
        keeps_sign = guess * signs > 0
        signs = np.where(signs, signs * keeps_sign, np.sign(correlations) * is_entering)
        active = np.flatnonzero(signs)
        guess = guess * np.abs(signs)
        descent = problem.correlations(guess[:, None])[:, 0] - l2 * guess - l1 * signs
        guess[active] += _newton(problem, active, l2, descent[active])
        correlations = problem.correlations(guess[:, None])[:, 0]
        is_entering = (signs == 0) & (np.abs(correlations) > l1 + slack(problem, guess, l1))
        if not is_entering.any() and np.array_equal(np.sign(guess), signs):
            return guess
    return solved(problem, beta, l1, l2)


def _newton(problem: Standardised, active: Array, l2: float, descent: Array) -> Array:
    """Solve (C'C + l2·I)·step = descent for the active columns C, in its smaller form."""
    l2 = max(l2, 1e-13)  # along a null direction the step is then long, and ends at a zero
    if len(problem.rows) >= len(active):
        return np.linalg.solve(problem.gram_of(active) + l2 * np.eye(len(active)), descent)
    columns = problem.rows[:, active]
    inner = np.linalg.solve(columns @ columns.T + l2 * np.eye(len(columns)), columns @ descent)
    return (descent - columns.T @ inner) / l2
