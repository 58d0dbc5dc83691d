"""Draws from the priors alone."""
