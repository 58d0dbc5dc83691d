"""Numerics on arrays alone: no formulas, no labels, no files."""
