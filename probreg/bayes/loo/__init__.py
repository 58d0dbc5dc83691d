"""Cross-validation of a posterior, by rows, clusters or stretches of time."""
