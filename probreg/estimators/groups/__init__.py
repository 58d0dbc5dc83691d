"""Absorbed and random effects: the linear model with its groups' columns eliminated first."""
