"""From a formula and a table to filled blocks. The only importer of patsy."""
