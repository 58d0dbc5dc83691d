"""Covariances, contrasts, tests and predictions, written once for any `Estimate`."""
