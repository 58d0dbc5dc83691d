"""Estimates, and inference on them, by passes over the rows."""
