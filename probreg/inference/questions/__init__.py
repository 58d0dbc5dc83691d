"""Effects, means, contrasts, curves and functions of the coefficients."""
