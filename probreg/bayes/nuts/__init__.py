"""Running NUTS, by nutpie or PyMC."""
