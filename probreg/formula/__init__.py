"""The formula language: parsing, the allow-list of expressions, and transforms."""
