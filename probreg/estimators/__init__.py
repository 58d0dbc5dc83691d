"""Each way to find coefficients, under one name and in one place."""
