"""The permutation test: what can swap, the ways in which it can, and the refit under each."""
