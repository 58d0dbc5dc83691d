"""Priors, samplers and the posterior. The only importer of PyMC and ArviZ, and only on use."""
