"""The saved format. docs/saving.md describes it."""
