"""Generalised least squares with AR(1) or unstructured errors."""
