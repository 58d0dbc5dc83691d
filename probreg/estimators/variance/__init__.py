"""Variance models: weights that are estimated together with the mean."""
