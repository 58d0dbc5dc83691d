"""The posterior under correlated errors, which the collapsed sampler of `groups/` draws."""
