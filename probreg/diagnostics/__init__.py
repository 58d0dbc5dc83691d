"""Checks on a fit. They return records, and draw nothing."""
