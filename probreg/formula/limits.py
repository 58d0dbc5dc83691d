"""How large a formula and its design may be. Each is checked before the memory is taken."""

MOST_CHARACTERS = 200_000
MOST_NESTING = 40  # brackets in a formula, and operations in one of its expressions
MOST_COLUMNS = 10_000  # the triangular factor of so many takes 800 MB
MOST_PAIRINGS = 500_000  # of terms, in multiplying out a formula's interactions
MOST_CROSSED = 8  # categorical variables in one term; coding them costs 2^count
MOST_BASIS = 1_000  # columns of one spline
MOST_DEGREE = 30  # of a polynomial or spline
