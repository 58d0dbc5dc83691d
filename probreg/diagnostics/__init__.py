"""Checks on a fit: numbers, and typed findings."""
