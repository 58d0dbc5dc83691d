"""Forecasts: their means step by step, and the errors that pass from one to the next."""
