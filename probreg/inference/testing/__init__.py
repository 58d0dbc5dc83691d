"""Tests of hypotheses, of whole terms, and of one model against another."""
