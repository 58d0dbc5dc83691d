"""From a formula and a source to blocks of the design matrix, under the row mask."""
