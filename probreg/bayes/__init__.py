"""Priors, likelihoods and samplers. The only importer of PyMC and ArviZ, and only on use."""
